// Buttons that each sum up a group of rows, and show only that group while pressed.

import { h } from "./dom.js";
import { levelOf } from "./snapshot.js";
import { badge, count, number } from "./widgets.js";

/** @typedef {import("./snapshot.js").ClusterNode} ClusterNode */

// In a larger zone, a cell stands for several nodes.
const maxCells = 48;
const maxCauses = 12;

/**
 * The chosen group is there even if it is empty, so that its button can be released.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {string | undefined} chosen
 */
function group(rows, keyOf, chosen) {
  /** @type {Map<string, Row[]>} */
  const groups = new Map();
  for (const row of rows) {
    const members = groups.get(keyOf(row)) ?? [];
    members.push(row);
    groups.set(keyOf(row), members);
  }
  if (chosen !== undefined && !groups.has(chosen)) groups.set(chosen, []);
  return [...groups];
}

/**
 * With these, a thousand problems of one kind do not bury one of another.
 * @param {import("./snapshot.js").Problem[]} problems Worst first.
 * @param {string | undefined} chosen
 */
export function causeButtons(problems, chosen) {
  return group(problems, ({ label }) => label, chosen)
    .filter(([label], i) => i < maxCauses || label === chosen)
    .map(([label, members]) => h("button", { type: "button", "data-key": label, "aria-pressed": String(label === chosen) },
      badge({ level: members[0]?.level ?? "idle", label }), ` ${number(members.length)}`));
}

/**
 * @param {ClusterNode[]} nodes Worst first.
 * @param {string | undefined} chosen
 */
export function zoneButtons(nodes, chosen) {
  return group(nodes, ({ zone }) => zone, chosen)
    .sort(([a], [b]) => Number(a === "") - Number(b === "") || a.localeCompare(b, "en", { numeric: true }))
    .map(([zone, members]) => zoneButton(zone, members, zone === chosen));
}

/**
 * @param {string} zone
 * @param {ClusterNode[]} nodes
 * @param {boolean} pressed
 */
function zoneButton(zone, nodes, pressed) {
  const perCell = Math.ceil(nodes.length / maxCells);
  // A cell takes after its first node, which is its worst, so no problem is averaged away.
  const cells = nodes.filter((_, i) => i % perCell === 0).map((node) =>
    h("i", { class: levelOf(node), title: perCell === 1 ? node.name : `Up to ${perCell} nodes` }));
  const troubled = nodes.filter((node) => ["error", "warning"].includes(levelOf(node))).length;
  const routed = nodes.filter((node) => node.route.level === "ok").length;
  return h("button", { type: "button", class: "zone", "data-key": zone, "aria-pressed": String(pressed) },
    h("strong", {}, zone || "No zone"),
    troubled > 0 && h("span", { class: "troubled" }, `${number(troubled)} with problems`),
    h("span", { class: "cells", "aria-hidden": "true" }, ...cells),
    h("span", { class: "facts" }, count(nodes.length, "node"), routed > 0 && ` · ${number(routed)} routed`));
}
