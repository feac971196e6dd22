import { broker, brokerNews } from "../broker.js";
import { get } from "../lib/api.js";
import { html, update } from "../lib/dom.js";
import { bytes, count, duration } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { may } from "../lib/session.js";
import { countColumn, rateColumn } from "../ui/columns.js";
import { card, figures, heading } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { trafficCharts } from "../ui/traffic.js";

const BUSY = 0.85;

/** @param {Shard} shard */
function load({ id, load }) {
  const meter = html("progress", { value: load, class: load > BUSY && "busy", "aria-label": `Load of shard ${id}` });
  return html("span", { class: "load" }, meter, html("span", {}, `${Math.round(100 * load)}%`));
}

/** @param {AbortSignal} signal */
function shardsCard(signal) {
  const shards = table({
    label: "Load by shard",
    empty: "No shards.",
    key: (/** @type {Shard} */ shard) => shard.id,
    columns: [
      { label: "Shard", cell: (shard) => shard.id },
      { label: "Core", minor: true, cell: (shard) => shard.core },
      { label: "Load", kind: "wide", cell: load },
      countColumn("Queues", "queues"),
      countColumn("Connections", "connections", true),
      countColumn("Messages", "messages"),
      { label: "In memory", kind: "number", minor: true, cell: (shard) => bytes(shard.memory_bytes) },
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
    ],
  });
  poll(signal, () => get("shards"), shards.show);
  return card("Shards", shards.element);
}

/** @param {Visit} visit */
export function overviewPage({ signal }) {
  const about = html("span", {}, "Loading…");
  const totals = html("div");
  const charts = trafficCharts(signal);

  function show() {
    const { overview, node, history } = broker;
    if (!overview) return;
    const { queues, connections, consumers } = overview.object_totals;
    update(
      about,
      `${overview.cluster_name} · version ${overview.leveret_version}`,
      node && ` · up ${duration(node.uptime)}`,
    );
    update(
      totals,
      figures([
        ["Messages", count(overview.queue_totals?.messages ?? 0)],
        ["Queues", count(queues)],
        ["Connections", count(connections)],
        ["Consumers", count(consumers)],
        ["Memory", node ? bytes(node.mem_used) : ""],
        ["Free disk", node ? bytes(node.disk_free) : ""],
      ]),
    );
    charts.show(history);
  }

  brokerNews.addEventListener("change", show, { signal });
  show();
  return [heading("Overview", { about }), totals, charts.element, may("monitoring") && shardsCard(signal)];
}
