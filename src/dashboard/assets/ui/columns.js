// Columns that several tables have.

import { count, perSecond, rate } from "../lib/format.js";
import { session } from "../lib/session.js";
import { button, inline, muted } from "./parts.js";

/** @import { Column } from "./table.js" */

/** @returns {Column<{vhost: string}> | false} */
export const vhostColumn = () =>
  session.vhosts.length > 1 && { label: "Virtual host", sort: "vhost", cell: (row) => row.vhost };

/**
 * @template {string} Field
 * @param {string} label
 * @param {Field} field
 * @returns {Column<{[name in Field]?: number}>}
 */
export function countColumn(label, field, minor = false) {
  const cell = (/** @type {{[name in Field]?: number}} */ row) =>
    row[field] ? count(row[field]) : muted(count(row[field]));
  return { label, sort: field, kind: "number", minor, cell };
}

/**
 * @param {string} label
 * @param {string} counter
 * @returns {Column<{message_stats?: Stats}>}
 */
export function rateColumn(label, counter) {
  /** @param {{message_stats?: Stats}} row */
  function cell(row) {
    const value = rate(row.message_stats, counter);
    return value > 0 ? perSecond(value) : muted(perSecond(0));
  }
  return { label, sort: `message_stats.${counter}_details.rate`, kind: "number", minor: true, cell };
}

/**
 * Buttons that act on a row. The last one is the destructive one.
 * @template Row
 * @param {Record<string, (row: Row) => unknown>} actions
 * @returns {Column<Row>}
 */
export function controlsColumn(actions) {
  /** @param {Row} row */
  const buttons = (row) =>
    Object.entries(actions).map(([label, act], index, all) =>
      button(label, () => act(row), index === all.length - 1 ? "small danger" : "small"),
    );
  return { label: "Actions", kind: "controls", cell: (row) => inline(buttons(row)) };
}
