// Makes and updates elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...nodesOf(children));
  return element;
}

/**
 * @param {Child[]} children
 * @returns {Node[]}
 */
function nodesOf(children) {
  return children.flatMap((child) => (!child ? [] : [typeof child === "string" ? document.createTextNode(child) : child]));
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byID(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`The page has no #${id}.`);
  return element;
}

/**
 * Gives an element these children, and touches only what differs, so that focus, scrolling
 * and a selection outlive an update. A child with a data-key is matched by it.
 * @param {Node} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const spare = [...parent.childNodes];
  const wanted = nodesOf(children).map((fresh) => {
    const i = spare.findIndex((old) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh));
    return i < 0 ? fresh : update(spare.splice(i, 1)[0], fresh);
  });
  for (const old of spare) old.remove();
  wanted.forEach((child, i) => {
    if (parent.childNodes[i] !== child) parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof HTMLElement ? node.dataset.key : undefined;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 * @returns {Node}
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patch(old, ...fresh.childNodes);
  } else {
    old.textContent = fresh.textContent;
  }
  return old;
}
