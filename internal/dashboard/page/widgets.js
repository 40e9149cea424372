// The parts that several panels are made of.

import { byID, h, patch } from "./dom.js";
import { now } from "./source.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {number} n */
export function number(n) {
  return n.toLocaleString("en");
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function count(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/**
 * A state in words, with a mark whose shape repeats its colour.
 * @param {import("./snapshot.js").State} state
 */
export function badge({ level, label }) {
  return h("span", { class: `state ${level}` }, label);
}

/** @param {string | undefined} time */
export function age(time) {
  if (!time) return undefined;
  const minutes = Math.floor((now() - Date.parse(time)) / 60000);
  let words = `${Math.floor(minutes / 1440)} d ago`;
  if (minutes < 1) words = "just now";
  else if (minutes < 120) words = `${minutes} min ago`;
  else if (minutes < 2880) words = `${Math.floor(minutes / 60)} h ago`;
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, words);
}

/**
 * Identifiers, which are cut short where there is no room.
 * @param {string | string[] | undefined} value
 */
export function code(value = "") {
  const text = [value].flat().join(", ");
  return text ? h("code", { title: text }, text) : h("span", { class: "none" }, "—");
}

/**
 * Lays rows out as a table. The first column names the row.
 * @template {{name: string}} Row
 * @param {string} title
 * @param {Record<string, (row: Row) => Child>} columns
 * @returns {(rows: Row[]) => Node}
 */
export function table(title, columns) {
  const [name, ...cells] = Object.values(columns);
  // It may scroll sideways, which a keyboard can do only to what has focus.
  return (rows) => h("div", { class: "scroller", tabindex: "0", role: "group", "aria-label": title },
    h("table", { "aria-label": title },
      h("thead", {}, h("tr", {}, ...Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading)))),
      h("tbody", {}, ...rows.map((row) => h("tr", { "data-key": row.name },
        h("th", { scope: "row", title: row.name }, name(row)),
        ...cells.map((cell) => h("td", {}, cell(row))))))));
}

/**
 * A panel that shows a page of rows at a time, so the document is small however large the cluster is.
 * @template Row
 */
export class Pages {
  /** @type {Row[]} */
  #rows = [];
  #empty = "";
  #first = 0;
  #size;
  #layOut;
  #body = h("div", { class: "rows" });
  #range = h("span", { class: "range" });
  #previous;
  #next;

  /**
   * @param {string} id That of the panel, and the rows' name.
   * @param {number} size
   * @param {(rows: Row[]) => Node} layOut
   */
  constructor(id, size, layOut) {
    this.#size = size;
    this.#layOut = layOut;
    this.#previous = this.#button(`Previous page of ${id}`, "previous", -size);
    this.#next = this.#button(`Next page of ${id}`, "next", size);
    byID(`${id}-title`).after(h("div", { class: "pager" }, this.#range, this.#previous, this.#next));
    byID(id).append(this.#body);
  }

  /**
   * @param {Row[]} rows
   * @param {string} empty What to say if there are none.
   */
  show(rows, empty) {
    this.#rows = rows;
    this.#empty = empty;
    this.#draw();
  }

  rewind() {
    this.#first = 0;
  }

  /**
   * @param {string} label
   * @param {string} direction
   * @param {number} step
   */
  #button(label, direction, step) {
    const button = h("button", { type: "button", class: direction, "aria-label": label });
    button.addEventListener("click", () => {
      this.#first += step;
      this.#draw();
    });
    return button;
  }

  #draw() {
    const total = this.#rows.length;
    const lastPage = Math.floor((total - 1) / this.#size) * this.#size;
    this.#first = Math.max(0, Math.min(this.#first, lastPage));
    const page = this.#rows.slice(this.#first, this.#first + this.#size);
    const paged = total > this.#size;
    patch(this.#body, total > 0 ? this.#layOut(page) : h("p", { class: "empty" }, this.#empty));
    patch(this.#range, paged && `${number(this.#first + 1)}–${number(this.#first + page.length)} of `, total > 0 && number(total));
    this.#previous.hidden = this.#next.hidden = !paged;
    // A disabled button would lose the focus.
    this.#previous.setAttribute("aria-disabled", String(this.#first === 0));
    this.#next.setAttribute("aria-disabled", String(this.#first === lastPage));
  }
}
