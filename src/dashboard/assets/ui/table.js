// A table whose rows can change under the reader without taking away the focus.

import { html, update } from "../lib/dom.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: Row) => Child} cell
 * @property {string} [sort] The API's name for the field, if the table can be sorted by it.
 * @property {"number" | "controls" | "wide"} [kind]
 * @property {boolean} [minor] Left out on a narrow screen.
 */

/** @typedef {{field: string, reverse: boolean}} Order */

/**
 * @template Row
 * @typedef {object} Layout
 * @property {string} label
 * @property {(Column<Row> | false)[]} columns
 * @property {(row: Row) => unknown} key
 * @property {string} empty
 */

/**
 * @template Row
 * @param {Layout<Row>} layout
 * @param {{order: Order, change: (order: Order) => void}} [sorting]
 */
export function table(layout, sorting) {
  const columns = layout.columns.filter((column) => column !== false);
  const element = html("div", { class: "table", role: "group", tabindex: 0, "aria-label": layout.label });
  element.append(html("p", { class: "empty" }, "Loading…"));

  /** @param {Column<Row>} column */
  const classes = ({ kind, minor }) => [kind, minor && "minor"].filter(Boolean).join(" ") || undefined;

  /** @param {Column<Row>} column */
  function header(column) {
    const { label, sort, kind } = column;
    const attributes = { scope: "col", class: classes(column) };
    if (!sort || !sorting)
      return html("th", attributes, html("span", { class: kind === "controls" && "unseen" }, label));
    const { field, reverse } = sorting.order;
    const direction = field === sort && (reverse ? "descending" : "ascending");
    const onclick = () => sorting.change({ field: sort, reverse: field === sort ? !reverse : kind === "number" });
    return html("th", { ...attributes, "aria-sort": direction }, html("button", { type: "button", onclick }, label));
  }

  /** @param {Row} row */
  function line(row) {
    const cells = columns.map((column) => html("td", { class: classes(column) }, column.cell(row)));
    return html("tr", { "data-key": JSON.stringify(layout.key(row)) }, cells);
  }

  /** @param {Row[]} rows */
  function show(rows, empty = layout.empty) {
    if (rows.length === 0) return update(element, html("p", { class: "empty" }, empty));
    const head = html("thead", {}, html("tr", {}, columns.map(header)));
    update(element, html("table", {}, head, html("tbody", {}, rows.map(line))));
  }

  return { element, show };
}
