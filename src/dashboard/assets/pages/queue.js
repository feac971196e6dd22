import { address, named } from "../lib/address.js";
import { get, queuePath } from "../lib/api.js";
import { html, update } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { may } from "../lib/session.js";
import { deleteQueue, moveToShard, purge } from "../queue/actions.js";
import { messageBrowser } from "../queue/browser.js";
import { bindingsCard } from "../routing/bindings.js";
import { report } from "../ui/dialog.js";
import {
  badge,
  button,
  buttonLink,
  card,
  facts,
  features,
  figures,
  heading,
  link,
  padded,
  pairs,
} from "../ui/parts.js";
import { table } from "../ui/table.js";
import { record, trafficCharts } from "../ui/traffic.js";

const CONSUMERS_SHOWN = 100;

function consumerTable() {
  return table({
    label: "Consumers of the queue",
    empty: "No consumers.",
    key: (/** @type {Consumer} */ { channel_details: channel, consumer_tag }) => [
      channel.connection_name,
      channel.number,
      consumer_tag,
    ],
    columns: [
      {
        label: "Connection",
        kind: "wide",
        cell: (consumer) => link("connection", { name: consumer.channel_details.connection_name }),
      },
      { label: "Tag", minor: true, cell: (consumer) => consumer.consumer_tag },
      { label: "Acks", minor: true, cell: (consumer) => (consumer.ack_required ? "manual" : "automatic") },
      { label: "Prefetch", kind: "number", cell: (consumer) => consumer.prefetch_count || "no limit" },
      { label: "State", cell: (consumer) => (consumer.active ? badge("active", "good") : badge("waiting")) },
    ],
  });
}

/** @param {Queue} queue */
const totalsOf = (queue) =>
  figures([
    ["Ready", count(queue.messages_ready)],
    ["Unacknowledged", count(queue.messages_unacknowledged)],
    ["Delayed", queue.messages_delayed ? count(queue.messages_delayed) : ""],
    ["Dead letters leaving", queue.messages_outgoing ? count(queue.messages_outgoing) : ""],
    ["Consumers", count(queue.consumers)],
    ["Size", bytes(queue.message_bytes)],
    ["Shard", count(queue.shard)],
  ]);

/** @param {Queue} queue */
const settingsOf = (queue) =>
  facts([
    ["Type", queue.type],
    ["Features", features(queue)],
    ["Arguments", pairs(queue.arguments)],
    ["Policy", queue.policy],
    ["Operator policy", queue.operator_policy],
    ["Set by policy", pairs(queue.effective_policy_definition)],
  ]);

/**
 * @param {Queue} queue
 * @param {() => void} emptied
 */
function actionsOn(queue, emptied) {
  const chooseShard = () =>
    get("shards").then(
      (shards) => moveToShard(queue, shards),
      (error) => report("Move to another shard", error),
    );
  return [
    buttonLink("Publish", address("publish", { vhost: queue.vhost, key: queue.name })),
    may("administrator") && button("Move to shard", chooseShard),
    button("Purge", () => purge(queue, emptied), "danger"),
    button("Delete", () => deleteQueue(queue), "danger"),
  ];
}

/** @param {Visit} visit */
export function queuePage({ query, signal }) {
  const queue = named(query);
  const source = queuePath(queue);
  const actions = html("div", { class: "actions" });
  const [totals, settings, more] = [html("div"), padded(), html("span", { class: "muted" })];
  const charts = trafficCharts(signal);
  const consumers = consumerTable();
  const messages = messageBrowser(signal, queue);
  /** @type {import("../ui/traffic.js").History} */
  const history = [];

  /** @param {Queue} latest */
  function show(latest) {
    const all = latest.consumer_details ?? [];
    record(history, latest);
    charts.show(history);
    consumers.show(all.slice(0, CONSUMERS_SHOWN));
    update(more, all.length > CONSUMERS_SHOWN && `The first ${CONSUMERS_SHOWN} of ${count(all.length)}`);
    update(totals, totalsOf(latest));
    update(settings, settingsOf(latest));
    update(actions, actionsOn(latest, messages.reload));
    body.hidden = false;
  }

  const body = html(
    "div",
    { class: "page", hidden: true },
    [totals, charts.element, messages.element, card("Consumers", consumers.element, more)],
    [bindingsCard(signal, queue, "queue"), card("Settings", settings)],
  );
  poll(signal, () => get(source), show);
  return [heading(queue.name, { parent: ["Queues", "queues"], about: `Virtual host ${queue.vhost}`, actions }), body];
}
