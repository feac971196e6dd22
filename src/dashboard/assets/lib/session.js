// Who is logged in, and what their tags let them see. The broker checks every request itself.

import { get, request, send, setToken } from "./api.js";
import { parse } from "./json.js";

/** @type {{user: User, vhosts: string[]}} */
export const session = { user: { name: "", tags: [] }, vhosts: [] };

/** @param {string} tag */
export const may = (tag) => session.user.tags.includes(tag) || session.user.tags.includes("administrator");

export async function loadSession() {
  session.user = await get("whoami");
  /** @type {Vhost[]} */
  const vhosts = await get("vhosts", { columns: "name" });
  session.vhosts = vhosts.map(({ name }) => name);
}

/**
 * @param {string} name
 * @param {string} password
 */
export async function logIn(name, password) {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  const authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  setToken(parse(await request("POST", "session", { authorization })).token);
}

export async function logOut() {
  try {
    await send("DELETE", "session");
  } finally {
    setToken(null);
  }
}
