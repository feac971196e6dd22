// What can be done to a queue as a whole.

import { go } from "../lib/address.js";
import { queuePath, send } from "../lib/api.js";
import { counted } from "../lib/format.js";
import { ask, confirm } from "../ui/dialog.js";
import { quoted } from "../ui/parts.js";

/**
 * @param {Queue} queue
 * @param {() => void} done
 */
export function purge(queue, done) {
  const waiting = counted((queue.messages_ready ?? 0) + (queue.messages_delayed ?? 0), "message");
  const text = ["Every message that waits in ", quoted(queue.name), ` will be lost: ${waiting} now.`];
  confirm("Purge queue", text, async () => {
    await send("DELETE", `${queuePath(queue)}/contents`);
    done();
    return ["Purged ", quoted(queue.name), "."];
  });
}

/** @param {Queue} queue */
export function deleteQueue(queue) {
  const held = (queue.messages ?? 0) + (queue.messages_delayed ?? 0) + (queue.messages_outgoing ?? 0);
  const text = [quoted(queue.name), ` will be deleted, with its bindings and ${counted(held, "message")}.`];
  confirm("Delete queue", text, async () => {
    await send("DELETE", queuePath(queue));
    go("queues");
    return ["Deleted ", quoted(queue.name), "."];
  });
}

/**
 * @param {Queue} queue
 * @param {Shard[]} shards
 */
export function moveToShard(queue, shards) {
  const others = shards.filter(({ id }) => id !== queue.shard).sort((one, other) => one.load - other.load);
  /** @type {[string, string][]} */
  const options = others.map(({ id, load, queues }) => [
    `${id}`,
    `Shard ${id}: ${Math.round(100 * load)}% load, ${counted(queues, "queue")}`,
  ]);
  ask("Move to another shard", {
    text: [quoted(queue.name), ` is on shard ${queue.shard}. It stays in use while it moves.`],
    fields: [{ name: "shard", label: "Shard", options, required: true }],
    action: "Move queue",
    async submit({ shard }) {
      await send("PUT", `${queuePath(queue)}/shard`, { shard: Number(shard) });
      return ["Moved ", quoted(queue.name), ` to shard ${shard}.`];
    },
  });
}
