// Keeps the viewer's token, and asks the server for snapshots.

/** @typedef {import("./snapshot.js").Snapshot} Snapshot */
/**
 * @typedef {{kind: "snapshot", snapshot: Snapshot, tag: string} | {kind: "unchanged"} | {kind: "loading"}
 *   | {kind: "denied", message: string} | {kind: "failed", message: string}} Answer
 */

const timeoutMillis = 15000;
// Behind a proxy, one origin may serve several dashboards.
const storageKey = `tropopause-token:${location.pathname}`;

let token = withStorage((storage) => storage.getItem(storageKey)) ?? "";
let clockOffset = 0;

/**
 * A browser may forbid storage, and then a reload asks for the token again.
 * @template T
 * @param {(storage: Storage) => T} use
 * @returns {T | undefined}
 */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

export function hasToken() {
  return token !== "";
}

/** @param {string} value An empty one signs out. */
export function setToken(value) {
  // A terminal may have wrapped it.
  token = value.replace(/^\s*Bearer\s/i, "").replace(/\s+/g, "");
  withStorage((storage) => (token ? storage.setItem(storageKey, token) : storage.removeItem(storageKey)));
}

/** Moves a token from the link to the tab, so that no bookmark or copied address has it. */
export function takeTokenFromLink() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (given === null) return false;
  history.replaceState(null, "", location.pathname + location.search);
  setToken(given);
  return true;
}

/** The server's time, in milliseconds, so that ages are right on a machine whose clock is not. */
export function now() {
  return Date.now() + clockOffset;
}

/**
 * @param {string} tag That of the snapshot which the page has, if any.
 * @returns {Promise<Answer>}
 */
export async function ask(tag) {
  if (/[^!-~]/.test(token)) return { kind: "denied", message: "That has characters which no token has." };
  const headers = new Headers();
  if (token) headers.set("X-Tropopause-Token", token);
  if (tag) headers.set("If-None-Match", tag);
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), timeoutMillis);
  try {
    // A redirect would take the token with it.
    const response = await fetch("snapshot", { headers, cache: "no-store", redirect: "error", signal: deadline.signal });
    return await interpret(response);
  } catch {
    return { kind: "failed", message: "The manager does not answer. If you use kubectl proxy, check that it still runs." };
  } finally {
    clearTimeout(timer);
  }
}

/**
 * @param {Response} response
 * @returns {Promise<Answer>}
 */
async function interpret(response) {
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  // The header has only whole seconds.
  clockOffset = Math.abs(offset) > 5000 ? offset : 0;
  switch (response.status) {
    case 200:
      return { kind: "snapshot", snapshot: await response.json(), tag: response.headers.get("ETag") ?? "" };
    case 202:
      return { kind: "loading" };
    case 304:
      return { kind: "unchanged" };
  }
  // The API server's own errors have a message too, and a kind.
  const body = await response.json().catch(() => null);
  const message = String(body?.message ?? `The server answers with status ${response.status}.`);
  const ofToken = (response.status === 401 || response.status === 403) && body && !body.kind;
  return { kind: ofToken ? "denied" : "failed", message };
}
