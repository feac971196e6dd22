// Requests to the HTTP API. Addresses are relative, so that a proxy may serve the broker under a prefix.

import { parse } from "./json.js";

const TOKEN = "leveret.token";
const READ_TIMEOUT_MS = 20_000;

/** Fires `expired` when the broker no longer accepts the token. */
export const login = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 if the broker did not answer.
   * @param {string} reason
   * @param {string[]} problems
   */
  constructor(status, reason, problems = []) {
    super(reason);
    this.status = status;
    this.problems = problems;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * A template tag that makes each value one segment of a path.
 * @param {TemplateStringsArray} fixed
 * @param {string[]} names
 */
export function path(fixed, ...names) {
  // Browsers resolve these even when they are percent-encoded, so the request would reach some other object.
  const dots = names.find((name) => name === "." || name === "..");
  if (dots) throw new Error(`A browser cannot put the name “${dots}” in an address. Use the command line for it.`);
  return String.raw(fixed, ...names.map(encodeURIComponent));
}

/** @param {Query} query Empty values are left out. */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const pairs = given.map(([name, value]) => `${name}=${encodeURIComponent(String(value))}`);
  return pairs.length > 0 ? `?${pairs.join("&")}` : "";
}

/**
 * Gives the text of a successful reply.
 * @param {string} method
 * @param {string} target
 * @param {{body?: BodyInit, authorization?: string}} options
 */
export async function request(method, target, { body, authorization } = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = {
    Authorization: authorization ?? `Bearer ${token}`,
    "Content-Type": "application/json",
    // Keeps the browser's own password prompt away.
    "X-Requested-With": "dashboard",
  };
  const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null;
  let response, text;
  try {
    response = await fetch(`api/${target}`, { method, headers, body, signal, credentials: "omit", cache: "no-store" });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The broker did not answer.");
  }
  if (response.ok) return text;
  const isCurrent = !authorization && token === sessionStorage.getItem(TOKEN);
  // As in RabbitMQ, a missing permission is a 401 too. Only `whoami` tells that the login itself has ended.
  if (response.status === 401 && isCurrent && target === "whoami") login.dispatchEvent(new Event("expired"));
  else if (response.status === 401 && isCurrent) await request("GET", "whoami");
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const { reason, problems } = isJson ? parse(text) : { reason: undefined, problems: undefined };
  throw new ApiError(response.status, reason ?? `The request failed with status ${response.status}.`, problems);
}

/**
 * @param {string} target
 * @param {Query} query
 * @returns {Promise<any>}
 */
export async function get(target, query = {}) {
  return parse(await request("GET", target + queryString(query)));
}

/**
 * Gives nothing for an object that does not exist.
 * @param {string} target
 */
export function getIfAny(target) {
  return get(target).catch((error) => {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
  });
}

/**
 * @param {"PUT" | "POST" | "DELETE"} method
 * @param {string} target
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function send(method, target, body) {
  const text = await request(method, target, { body: body && JSON.stringify(body) });
  return text === "" ? undefined : parse(text);
}

/**
 * Makes an object that must be new: a bare PUT would overwrite one that has the name already.
 * @param {string} target
 * @param {object} body
 */
export async function create(target, body) {
  if (await getIfAny(target)) throw new Error("That name is taken.");
  await send("PUT", target, body);
}

/**
 * The address of a collection in one virtual host, or in all of them.
 * @param {string} collection
 * @param {string} vhost Empty for all.
 */
export const within = (collection, vhost) => (vhost ? collection + path`/${vhost}` : collection);

/** @param {Named} queue */
export const queuePath = ({ vhost, name }) => path`queues/${vhost}/${name}`;

/** @param {Named} exchange */
export const exchangePath = ({ vhost, name }) => path`exchanges/${vhost}/${name || "amq.default"}`;

/**
 * The first few names that contain `text`.
 * @param {"queues" | "exchanges"} collection
 * @param {string} vhost
 * @param {string} text
 */
export async function suggest(collection, vhost, text) {
  /** @type {Paged<Named>} */
  const found = await get(within(collection, vhost), { page: 1, page_size: 20, name: text, columns: "name" });
  return found.items.map(({ name }) => name).filter((name) => name !== "");
}
