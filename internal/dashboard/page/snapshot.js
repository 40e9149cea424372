// The server's answer, as ../snapshot.go defines it. An empty list is left out.

/** @typedef {"error" | "warning" | "busy" | "idle" | "ok"} Level */
/** @typedef {{level: Level, label: string}} State */
/** @typedef {State & {kind: string, name: string, message: string, since?: string}} Problem */
/** @typedef {State & {lease: string, holder: string, since?: string}} Leader */
/** @typedef {{name: string, summary: string, warnings: number}} Loop */
/** @typedef {State & {name: string, zone: string, type: string, providerID: string, address: string, podRanges?: string[], route: State}} ClusterNode */
/** @typedef {State & {name: string, addresses?: string[], ports?: string[]}} Balancer */
/** @typedef {State & {name: string, disk: string, size: string, nodes?: string[]}} Volume */
/** @typedef {State & {kind: string, name: string, loop: string, message: string, count: number, at?: string}} Activity */

/**
 * @typedef {object} Snapshot
 * @property {string} cluster
 * @property {string} provider
 * @property {string[]} [stale]
 * @property {Problem[]} [problems]
 * @property {Leader} leader
 * @property {Loop[]} [loops]
 * @property {ClusterNode[]} [nodes]
 * @property {Balancer[]} [balancers]
 * @property {Volume[]} [volumes]
 * @property {Problem[]} [held]
 * @property {Activity[]} [repairs]
 * @property {Activity[]} [warnings]
 */

/** @type {Level[]} */
export const worstFirst = ["error", "warning", "busy", "ok", "idle"];

/**
 * The worse of a node's own state and its route's.
 * @param {ClusterNode} node
 * @returns {Level}
 */
export function levelOf(node) {
  return worstFirst.indexOf(node.route.level) < worstFirst.indexOf(node.level) ? node.route.level : node.level;
}

/** @type {WeakMap<object, string>} */
const searchable = new WeakMap();

/**
 * The rows that have every word of a filter somewhere in their text.
 * @template {object} Row
 * @param {Row[] | undefined} rows
 * @param {string} filter
 * @returns {Row[]}
 */
export function matching(rows = [], filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return rows;
  return rows.filter((row) => {
    const text = searchable.get(row) ?? textOf(row).toLowerCase();
    searchable.set(row, text);
    return words.every((word) => text.includes(word));
  });
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function textOf(value) {
  if (typeof value !== "object" || value === null) return typeof value === "string" ? value : "";
  // Times are shown as ages, and their digits would match the digits of a name.
  return Object.entries(value).map(([key, part]) => (key === "since" || key === "at" ? "" : textOf(part))).join(" ");
}
