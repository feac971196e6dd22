import { currentAddress, go } from "../lib/address.js";
import { get, path, send } from "../lib/api.js";
import { update } from "../lib/dom.js";
import { duration, shorten } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { countColumn, rateColumn } from "../ui/columns.js";
import { confirm } from "../ui/dialog.js";
import { pagedTable } from "../ui/list.js";
import { badge, button, card, facts, heading, inline, padded, pairs, quoted } from "../ui/parts.js";

/**
 * What the client calls itself.
 * @param {Connection} connection
 */
export function clientName({ client_properties }) {
  const name = client_properties?.connection_name;
  return typeof name === "string" ? shorten(name, 60) : "";
}

/** @param {{name: string}} connection */
export function closeConnection({ name }) {
  confirm(
    "Close connection",
    [quoted(name), " will be closed, and its unacknowledged messages requeued."],
    async () => {
      await send("DELETE", path`connections/${name}`);
      if (currentAddress().page === "connection") go("connections");
      return "Closed the connection.";
    },
  );
}

/** @param {Connection} connection */
function detailsOf(connection) {
  const client = Object.entries(connection.client_properties ?? {}).filter(([name]) => name !== "capabilities");
  return facts([
    ["State", badge(connection.state, connection.state === "running" ? "good" : "warning")],
    ["User", `${connection.user} (${connection.auth_mechanism})`],
    ["Virtual host", connection.vhost],
    ["Protocol", connection.protocol],
    ["TLS", connection.ssl ? connection.ssl_protocol : "no"],
    ["Heartbeat", connection.timeout ? `${connection.timeout} s` : "none"],
    ["Shard", connection.shard],
    ["Age", duration(Date.now() - connection.connected_at)],
    ["Client", pairs(Object.fromEntries(client))],
  ]);
}

/** @type {import("../ui/table.js").Layout<Channel>} */
const CHANNELS = {
  label: "Channels of the connection",
  empty: "No channels.",
  key: (channel) => channel.number,
  columns: [
    { label: "Channel", cell: (channel) => channel.number },
    {
      label: "Mode",
      kind: "wide",
      cell: (channel) => inline(channel.confirm && badge("confirms"), channel.transactional && badge("transactions")),
    },
    countColumn("Consumers", "consumer_count"),
    countColumn("Prefetch", "prefetch_count", true),
    countColumn("Unacked", "messages_unacknowledged"),
    rateColumn("In", "publish"),
    rateColumn("Out", "deliver_get"),
  ],
};

/** @param {Visit} visit */
export function connectionPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const source = path`connections/${name}`;
  const details = padded();
  poll(
    signal,
    () => get(source),
    (latest) => update(details, detailsOf(latest)),
  );
  const actions = button("Close", () => closeConnection({ name }), "danger");
  return [
    heading(name, { parent: ["Connections", "connections"], actions }),
    card("Details", details),
    card("Channels", pagedTable(signal, CHANNELS, () => `${source}/channels`).element),
  ];
}
