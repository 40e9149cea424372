// Fills the panels from a snapshot.

import { byID, h, patch } from "./dom.js";
import { matching } from "./snapshot.js";
import { age, badge, code, count, number, Pages, table } from "./widgets.js";
import { causeButtons, zoneButtons } from "./groups.js";

/** @typedef {import("./snapshot.js").Snapshot} Snapshot */
/** @typedef {import("./snapshot.js").State} State */
/** @typedef {import("./snapshot.js").Problem} Problem */
/** @typedef {import("./snapshot.js").Activity} Activity */

const entriesPerPage = 5;
/** @type {Pages<Problem>} */
const problems = new Pages("problems", entriesPerPage, problemList);
/** @type {Pages<Problem>} */
const held = new Pages("held", entriesPerPage, problemList);
/** @type {Pages<Activity>} */
const repairs = new Pages("repairs", entriesPerPage, activityList);
/** @type {Pages<Activity>} */
const warnings = new Pages("warnings", entriesPerPage, activityList);
/** @type {Pages<import("./snapshot.js").ClusterNode>} */
const nodes = new Pages("nodes", 10, table("Nodes", {
  "Node": (node) => node.name,
  "State": (node) => badge(node),
  "Route": (node) => badge(node.route),
  "Pod ranges": (node) => code(node.podRanges),
  "Zone": (node) => node.zone || code(),
  "Type": (node) => node.type || code(),
  "Address": (node) => code(node.address),
  "Instance": (node) => instance(node.providerID),
}));
/** @type {Pages<import("./snapshot.js").Balancer>} */
const balancers = new Pages("balancers", 8, table("Load balancers", {
  "Service": (balancer) => balancer.name,
  "State": (balancer) => badge(balancer),
  "Address": (balancer) => code(balancer.addresses),
  "Ports": (balancer) => code(balancer.ports),
}));
/** @type {Pages<import("./snapshot.js").Volume>} */
const volumes = new Pages("volumes", 8, table("Volumes", {
  "Claim": (volume) => volume.name,
  "State": (volume) => badge(volume),
  "Size": (volume) => volume.size,
  "Node": (volume) => volume.nodes?.join(", ") ?? code(),
  "Disk": (volume) => instance(volume.disk),
}));
const panels = [problems, held, repairs, warnings, nodes, balancers, volumes];

/** @type {{snapshot: Snapshot, filter: string} | undefined} */
let shown;
/** @type {{zones?: string, causes?: string}} The key of the button that is pressed in each group. */
let chosen = {};

for (const [group, panel] of /** @type {const} */ ([["zones", nodes], ["causes", problems]])) {
  byID(group).addEventListener("click", ({ target }) => {
    const button = target instanceof Element && target.closest("button");
    if (!button || !shown) return;
    chosen[group] = button.dataset.key === chosen[group] ? undefined : button.dataset.key;
    panel.rewind();
    showCluster(shown.snapshot, shown.filter);
  });
}

/**
 * @param {Snapshot} snapshot
 * @param {string} filter
 */
export function showCluster(snapshot, filter) {
  if (filter !== shown?.filter) panels.forEach((panel) => panel.rewind());
  shown = { snapshot, filter };
  /**
   * @template {object} Row
   * @param {Pages<Row>} panel
   * @param {Row[] | undefined} rows
   * @param {string} none
   */
  const fill = (panel, rows, none) => panel.show(matching(rows, filter), rows?.length ? "Nothing matches the filter." : none);

  showOverview(snapshot);
  showLoops(snapshot);
  // A choice of what has since gone would hide all the rest.
  if (!snapshot.nodes?.some(({ zone }) => zone === chosen.zones)) chosen.zones = undefined;
  if (!snapshot.problems?.some(({ label }) => label === chosen.causes)) chosen.causes = undefined;
  const { zones: zone, causes: cause } = chosen;
  const found = matching(snapshot.problems, filter);
  patch(byID("zones"), ...zoneButtons(matching(snapshot.nodes, filter), zone));
  patch(byID("causes"), ...(found.length > entriesPerPage || cause !== undefined ? causeButtons(found, cause) : []));
  fill(problems, snapshot.problems?.filter(({ label }) => cause === undefined || label === cause), "Nothing needs attention.");
  fill(nodes, snapshot.nodes?.filter((node) => zone === undefined || node.zone === zone), "There are no Nodes.");
  fill(balancers, snapshot.balancers, "No Service has the type LoadBalancer.");
  fill(volumes, snapshot.volumes, "No claim uses this provider's disks.");
  fill(repairs, snapshot.repairs, "Nothing has needed repair lately.");
  fill(warnings, snapshot.warnings, "No loop has warned of anything lately.");
  fill(held, snapshot.held, "No deletion is held, and no orphan has been found.");
}

/** Leaves nothing of the cluster in the document. */
export function clearCluster() {
  shown = undefined;
  chosen = {};
  document.title = "Tropopause";
  for (const panel of panels) panel.show([], "");
  for (const id of ["subject", "verdict", "verdict-detail", "totals", "leader", "loops", "zones", "causes"]) patch(byID(id));
}

/** @param {Snapshot} snapshot */
function showOverview({ cluster, provider, problems = [], nodes = [], balancers = [], volumes = [] }) {
  const errors = problems.filter(({ level }) => level === "error").length;
  const level = errors > 0 ? "error" : problems.length > 0 ? "warning" : "ok";
  document.title = `${problems.length > 0 ? `(${number(problems.length)}) ` : ""}${cluster} · Tropopause`;
  patch(byID("subject"), h("strong", {}, cluster), ` on ${provider}`);
  patch(byID("verdict"), badge({ level, label: problems.length > 0 ? count(problems.length, "problem") : "All is well" }));
  patch(byID("verdict-detail"), problems.length > 0 ? `${count(errors, "error")}, ${count(problems.length - errors, "warning")}` : "No object reports a problem");
  patch(byID("totals"),
    total("Nodes ready", nodes),
    total("Nodes routed", nodes.map((node) => node.route)),
    total("Balancers ready", balancers),
    total("Volumes ready", volumes));
}

/**
 * @param {string} title
 * @param {State[]} states
 */
function total(title, states) {
  const all = states.filter(({ level }) => level !== "idle").length;
  const well = states.filter(({ level }) => level === "ok").length;
  const worst = ["error", "warning", "busy"].find((level) => states.some((state) => state.level === level)) ?? (all > 0 ? "ok" : "idle");
  return h("div", { class: `card total ${worst}` },
    h("p", {}, title),
    h("p", {}, h("strong", {}, all > 0 ? number(well) : "–"), all > 0 && ` of ${number(all)}`),
    h("progress", { value: String(well), max: String(all || 1), "aria-hidden": "true" }));
}

/** @param {Snapshot} snapshot */
function showLoops({ leader, loops = [] }) {
  patch(byID("leader"),
    h("p", {}, badge(leader), leader.holder && h("strong", {}, leader.holder),
      leader.since && h("span", { class: "when" }, "elected ", age(leader.since))),
    h("p", {}, leader.lease ? code(leader.lease) : "Leader election is off, so this replica runs the loops."));
  patch(byID("loops"), ...loops.map(({ name, summary, warnings }) => h("li", { "data-key": name, title: summary },
    h("span", {}, name),
    warnings > 0 ? badge({ level: "warning", label: count(warnings, "warning") }) : h("span", { class: "none" }, "No warnings"))));
}

/**
 * A cloud's ID differs from the next only in its last part.
 * @param {string} id
 */
function instance(id) {
  return id ? h("code", { title: id }, id.split("/").pop() || id) : code();
}

/** @param {Problem[]} rows */
function problemList(rows) {
  return h("ul", { class: "entries" }, ...rows.map((row) => entry(row, age(row.since))));
}

/** @param {Activity[]} rows */
function activityList(rows) {
  return h("ul", { class: "entries" }, ...rows.map((row) => entry(row, row.count > 1 && `${count(row.count, "time")} · `, age(row.at))));
}

/**
 * @param {Problem | Activity} row
 * @param {...import("./dom.js").Child} when
 */
function entry(row, ...when) {
  return h("li", { "data-key": `${row.kind}/${row.name}/${row.label}` },
    h("p", { class: "headline" },
      badge(row),
      h("span", { class: "object" }, h("span", { class: "kind" }, `${row.kind} `), h("strong", {}, row.name)),
      h("span", { class: "when" }, ...when)),
    row.message && h("p", { class: "message" }, row.message));
}
