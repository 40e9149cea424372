// Polls the server, and shows one of three things: a notice, the sign-in form or the cluster.

import { byID, h, patch } from "./dom.js";
import { ask, hasToken, now, setToken, takeTokenFromLink } from "./source.js";
import { clearCluster, showCluster } from "./view.js";
import { age } from "./widgets.js";

const pollMillis = 2000;
const loadingPollMillis = 300;
// One failure is usually a replica that is restarting, and the next request reaches another.
const toleratedFailures = 1;
// Data is not live if nothing has confirmed it for this long, whatever the reason.
const liveMillis = 5 * pollMillis;

const filter = /** @type {HTMLInputElement} */ (byID("filter"));
const tokenField = /** @type {HTMLInputElement} */ (byID("token"));

/** @type {{snapshot: import("./snapshot.js").Snapshot, tag: string, confirmed: number} | undefined} */
let latest;
let failures = 0;
let timer = 0;
let overdue = 0;
// An answer to an earlier request, made with another token, is dropped.
let generation = 0;

async function poll() {
  clearTimeout(timer);
  const asked = ++generation;
  clearTimeout(overdue);
  if (latest) overdue = setTimeout(showCatchingUp, latest.confirmed + liveMillis - now());
  const answer = await ask(latest?.tag ?? "");
  if (asked !== generation) return;
  if (answer.kind === "denied") {
    showSignIn(hasToken() ? answer.message : "");
    return;
  }
  // A tab that nobody sees lets the manager drop its caches.
  timer = setTimeout(() => document.hidden || poll(), answer.kind === "loading" && !latest ? loadingPollMillis : pollMillis);
  failures = answer.kind === "failed" ? failures + 1 : 0;
  if (answer.kind === "snapshot") latest = { snapshot: answer.snapshot, tag: answer.tag, confirmed: now() };
  if (answer.kind === "unchanged" && latest) latest.confirmed = now();
  if (answer.kind === "snapshot" || answer.kind === "unchanged") clearTimeout(overdue);

  if (!latest) {
    showNotice(answer.kind === "failed" ? answer.message : "");
    return;
  }
  show("cluster");
  showCluster(latest.snapshot, filter.value);
  if (answer.kind === "failed") {
    if (failures > toleratedFailures) showFreshness([answer.message], latest.confirmed);
  } else if (answer.kind !== "loading") {
    showFreshness(latest.snapshot.stale ?? []);
  }
}

/** @param {"loading" | "sign-in" | "cluster"} part */
function show(part) {
  for (const id of ["loading", "sign-in", "cluster"]) byID(id).hidden = id !== part;
  byID("search").hidden = part !== "cluster";
  byID("sign-out").hidden = !hasToken();
}

/**
 * @param {import("./snapshot.js").Level} level
 * @param {string} label
 */
function showConnection(level, label) {
  patch(byID("connection"), h("span", { class: `state ${level}` }, label));
}

/** What was last known stays up meanwhile. A page that is stale already says more. */
function showCatchingUp() {
  if (latest && !byID("cluster").classList.contains("stale")) showConnection("busy", "Catching up");
}

/** @param {string} failure Empty while all is well. */
function showNotice(failure) {
  show("loading");
  showConnection(failure ? "error" : "busy", failure ? "Retrying" : "Loading");
  patch(byID("loading-title"), failure ? "The cluster cannot be shown yet" : "Reading the cluster…");
  patch(byID("loading-reason"), failure || "The manager watches it for the dashboard only while someone is looking.");
}

/**
 * @param {string[]} reasons Why the page may be out of date.
 * @param {number} [confirmed] When it was last known not to be.
 */
function showFreshness(reasons, confirmed) {
  const stale = reasons.length > 0;
  showConnection(stale ? "warning" : "ok", stale ? "Stale" : "Live");
  byID("cluster").classList.toggle("stale", stale);
  patch(byID("stale"), stale && h("div", { class: "banner" },
    h("strong", {}, "This may be out of date."),
    // A screen reader would repeat the alert each time that the age changed.
    confirmed !== undefined && h("span", { "aria-live": "off" }, " Last updated ", age(new Date(confirmed).toISOString()), "."),
    ...reasons.map((reason) => h("p", {}, reason))));
}

/** @param {string} denial Empty if no token was tried. */
function showSignIn(denial) {
  setToken("");
  latest = undefined;
  clearCluster();
  show("sign-in");
  showConnection(denial ? "error" : "idle", denial ? "Denied" : "Signed out");
  patch(byID("denial"), denial);
  tokenField.focus();
}

byID("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(tokenField.value);
  tokenField.value = "";
  poll();
});
byID("sign-out").addEventListener("click", () => {
  showSignIn("");
  poll();
});
filter.addEventListener("input", () => latest && showCluster(latest.snapshot, filter.value));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement || !latest) return;
  event.preventDefault();
  filter.select();
});
document.addEventListener("visibilitychange", () => document.hidden || !byID("sign-in").hidden || poll());
window.addEventListener("hashchange", () => takeTokenFromLink() && poll());

takeTokenFromLink();
showNotice("");
poll();
