// The dashboard's own addresses, such as `#/queue?vhost=%2F&name=orders`. Opening one never changes anything.

import { queryString } from "./api.js";

/**
 * @param {string} page
 * @param {Query} query
 */
export const address = (page, query = {}) => `#/${page}${queryString(query)}`;

export function currentAddress() {
  const [page = "", ...query] = location.hash.slice("#/".length).split("?");
  return { page, query: new URLSearchParams(query.join("?")) };
}

/**
 * @param {string} page
 * @param {Query} query
 */
export function go(page, query = {}) {
  location.hash = address(page, query);
}

/**
 * Records a page's state in its address, for reloads, links and the back button.
 * @param {Query} state
 */
export function remember(state) {
  const { page, query } = currentAddress();
  history.replaceState(null, "", address(page, { ...Object.fromEntries(query), ...state }));
}

/**
 * The queue or exchange that an address names.
 * @param {URLSearchParams} query
 * @returns {Named}
 */
export const named = (query) => ({ vhost: query.get("vhost") ?? "", name: query.get("name") ?? "" });
