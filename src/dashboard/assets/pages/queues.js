import { go } from "../lib/address.js";
import { create, queuePath, within } from "../lib/api.js";
import { ARGUMENTS } from "../queue/settings.js";
import { countColumn, rateColumn, vhostColumn } from "../ui/columns.js";
import { ask } from "../ui/dialog.js";
import { vhostField } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { badge, button, heading, inline, link, quoted } from "../ui/parts.js";

function newQueue() {
  ask("New queue", {
    fields: [
      { name: "name", label: "Name", required: true },
      vhostField(),
      { name: "durable", label: "Durable", type: "checkbox", value: true, hint: "Survives a restart." },
      { name: "auto_delete", label: "Auto-delete", type: "checkbox", hint: "Goes when its last consumer does." },
      { name: "arguments", label: "Arguments", type: "pairs", keys: ARGUMENTS },
    ],
    action: "Create queue",
    async submit({ vhost, name, ...declaration }) {
      await create(queuePath({ vhost, name }), declaration);
      go("queue", { vhost, name });
      return ["Created ", quoted(name), "."];
    },
  });
}

/** @param {Queue} queue */
function name(queue) {
  const notes = [queue.exclusive ? "exclusive" : !queue.durable && "transient", queue.policy];
  return inline(
    link("queue", queue),
    notes.map((note) => (note ? badge(note) : undefined)),
  );
}

/** @param {Visit} visit */
export function queuesPage(visit) {
  const queues = list(visit, {
    label: "Queues",
    empty: "No queues yet.",
    source: (vhost) => within("queues", vhost),
    byVhost: true,
    key: (/** @type {Queue} */ queue) => [queue.vhost, queue.name],
    columns: [
      { label: "Name", sort: "name", kind: "wide", cell: name },
      vhostColumn(),
      countColumn("Ready", "messages_ready"),
      countColumn("Unacked", "messages_unacknowledged", true),
      countColumn("Consumers", "consumers", true),
      rateColumn("In", "publish"),
      rateColumn("Out", "deliver_get"),
      { label: "Shard", sort: "shard", kind: "number", minor: true, cell: (queue) => queue.shard },
    ],
  });
  return [heading("Queues", { actions: button("New queue", newQueue, "primary") }), queues];
}
