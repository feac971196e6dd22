// A live table that the broker searches, sorts and pages, so that its cost here does not grow with the list.

import { remember } from "../lib/address.js";
import { ApiError, get } from "../lib/api.js";
import { html, update } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { session } from "../lib/session.js";
import { table } from "./table.js";

/** @import { Layout } from "./table.js" */

const TYPING_PAUSE_MS = 150;

/**
 * Calls `act` once the user pauses.
 * @param {() => unknown} act
 */
export function afterTyping(act) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, TYPING_PAUSE_MS);
  };
}

/**
 * @param {string} label
 * @param {boolean} enabled
 * @param {() => unknown} act
 */
export function pagerButton(label, enabled, act) {
  // A button that is really disabled would lose the focus on the last page.
  const attributes = { type: "button", class: "small", "aria-disabled": !enabled && "true" };
  return html("button", { ...attributes, onclick: () => enabled && act() }, label);
}

/**
 * A table with a pager.
 * @template Row
 * @param {AbortSignal} signal
 * @param {Layout<Row>} layout
 * @param {() => string} source
 * @param {{query: URLSearchParams, name: () => string}} [whole] For a list that is a page of its own.
 */
export function pagedTable(signal, layout, source, whole) {
  const pageSize = whole ? 50 : 10;
  let page = Math.max(1, Number.parseInt(whole?.query.get("page") ?? "") || 1);
  const order = { field: whole?.query.get("sort") ?? "", reverse: whole?.query.has("reverse") ?? false };
  const rows = table(layout, whole && { order, change: (next) => (Object.assign(order, next), turnTo(1)) });
  const pager = html("footer", { class: "pager" });

  /** @returns {Promise<Paged<Row>>} */
  async function load() {
    const sorted = { sort: order.field, sort_reverse: order.reverse || undefined };
    try {
      return await get(source(), { page, page_size: pageSize, name: whole?.name(), ...sorted });
    } catch (error) {
      // The list has shrunk, and the page is no longer there.
      if (page === 1 || !(error instanceof ApiError) || error.status !== 400) throw error;
      page = 1;
      return load();
    }
  }

  /** @param {Paged<Row>} found */
  function show({ items, page: shown, page_count, filtered_count }) {
    rows.show(items, whole?.name() ? "Nothing matches the search." : layout.empty);
    const before = (shown - 1) * pageSize;
    pager.hidden = whole ? items.length === 0 : page_count <= 1;
    update(
      pager,
      html("span", {}, `${count(before + 1)}–${count(before + items.length)} of ${count(filtered_count)}`),
      page_count > 1 && pagerButton("Previous", shown > 1, () => turnTo(shown - 1)),
      page_count > 1 && pagerButton("Next", shown < page_count, () => turnTo(shown + 1)),
    );
  }

  /** @param {number} number */
  function turnTo(number) {
    if (signal.aborted) return;
    page = number;
    if (whole)
      remember({ search: whole.name(), page: page > 1 ? page : "", sort: order.field, reverse: order.reverse || "" });
    reload();
  }

  const reload = poll(signal, load, show);
  return { element: html("div", {}, rows.element, pager), turnTo };
}

/**
 * The body of a list's page, with its state in the address.
 * @template Row
 * @param {Visit} visit
 * @param {Layout<Row> & {source: (vhost: string) => string, byVhost?: boolean}} layout
 */
export function list({ query, signal }, layout) {
  const label = `Search ${layout.label.toLowerCase()}`;
  const search = html("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: query.get("search") ?? "",
  });
  const options = session.vhosts.map((name) =>
    html("option", { value: name, selected: name === query.get("vhost") }, name),
  );
  const vhost = html(
    "select",
    { "aria-label": "Virtual host" },
    html("option", { value: "" }, "All virtual hosts"),
    options,
  );
  const rows = pagedTable(signal, layout, () => layout.source(vhost.value), { query, name: () => search.value });
  search.oninput = afterTyping(() => rows.turnTo(1));
  vhost.onchange = () => {
    remember({ vhost: vhost.value });
    rows.turnTo(1);
  };
  const toolbar = html("div", { class: "toolbar" }, search, layout.byVhost && options.length > 1 && vhost);
  return html("div", { class: "card" }, toolbar, rows.element);
}
