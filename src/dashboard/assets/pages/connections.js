import { path } from "../lib/api.js";
import { bytes, duration, rate } from "../lib/format.js";
import { controlsColumn, countColumn, vhostColumn } from "../ui/columns.js";
import { list } from "../ui/list.js";
import { badge, heading, inline, link, muted } from "../ui/parts.js";
import { clientName, closeConnection } from "./connection.js";

/**
 * @param {string} label
 * @param {string} counter
 * @returns {import("../ui/table.js").Column<Connection>}
 */
function trafficColumn(label, counter) {
  const cell = (/** @type {Connection} */ connection) => `${bytes(Math.round(rate(connection, counter)))}/s`;
  return { label, sort: `${counter}_details.rate`, kind: "number", minor: true, cell };
}

/** @param {Connection} connection */
function name(connection) {
  const { name, state, ssl } = connection;
  return inline(
    link("connection", { name }),
    muted(clientName(connection)),
    ssl && badge("TLS"),
    state !== "running" && badge(state, "warning"),
  );
}

/** @param {Visit} visit */
export function connectionsPage(visit) {
  const connections = list(visit, {
    label: "Connections",
    empty: "No client is connected.",
    source: (vhost) => (vhost ? path`vhosts/${vhost}/connections` : "connections"),
    byVhost: true,
    key: (/** @type {Connection} */ connection) => connection.name,
    columns: [
      { label: "Name", sort: "name", kind: "wide", cell: name },
      { label: "User", sort: "user", minor: true, cell: (connection) => connection.user },
      vhostColumn(),
      countColumn("Channels", "channels", true),
      trafficColumn("In", "recv_oct"),
      trafficColumn("Out", "send_oct"),
      {
        label: "Age",
        kind: "number",
        minor: true,
        cell: (connection) => duration(Date.now() - connection.connected_at),
      },
      controlsColumn({ Close: closeConnection }),
    ],
  });
  return [heading("Connections"), connections];
}
