// Moving and replaying messages.

import { queuePath, send } from "../lib/api.js";
import { count, counted } from "../lib/format.js";
import { ask } from "../ui/dialog.js";
import { namesOf } from "../ui/fields.js";
import { quoted } from "../ui/parts.js";

/** @import { Field, Values } from "../ui/fields.js" */

/**
 * Which messages: those with the ids, those that the search finds, or else all.
 * @typedef {{queue: Named, ids?: string[], search?: string, done: () => void}} Choice
 */

/** @param {Choice} choice */
function described({ queue, ids, search }) {
  const which = ids
    ? `The ${ids.length > 1 ? `${count(ids.length)} chosen messages` : "chosen message"}`
    : "Every ready message";
  return [which, " in ", quoted(queue.name), !ids && search ? [" that contains ", quoted(search)] : ""];
}

/**
 * @param {Choice} choice
 * @returns {Field | false}
 */
const limitField = ({ ids }) =>
  !ids && { name: "count", label: "At most", type: "number", min: 1, hint: "Leave empty for all." };

/**
 * @param {Choice} choice
 * @param {object} request
 * @param {string} verb
 */
async function transfer({ queue, ids, search, done }, request, verb) {
  const chosen = ids ? { ids } : { search: search || undefined };
  const { moved, left } = await send("POST", `${queuePath(queue)}/move`, { ...request, ...chosen });
  done();
  return [`${verb} ${counted(moved, "message")}.`, left > 0 && ` ${count(left)} had nowhere to go and stayed.`];
}

/** @param {Choice} choice */
export function replay(choice) {
  ask("Replay dead letters", {
    text: [described(choice), " will go back to the queue that it died in. Messages that are not dead letters stay."],
    fields: [limitField(choice)],
    action: "Replay",
    submit: ({ count }) => transfer(choice, { replay: true, count }, "Replayed"),
  });
}

/** @param {Choice} choice */
export function move(choice) {
  const { vhost } = choice.queue;
  const toQueue = (/** @type {Values} */ values) => values.kind === "queue";
  const toExchange = (/** @type {Values} */ values) => !toQueue(values);
  ask("Move messages", {
    text: [described(choice), " will leave it."],
    fields: [
      {
        name: "kind",
        label: "Send to",
        options: [
          ["queue", "A queue"],
          ["exchange", "An exchange"],
        ],
      },
      { name: "queue", label: "Queue", required: true, suggest: namesOf("queues", vhost), when: toQueue },
      { name: "exchange", label: "Exchange", required: true, suggest: namesOf("exchanges", vhost), when: toExchange },
      { name: "key", label: "Routing key", hint: "Leave empty to keep each message's own.", when: toExchange },
      limitField(choice),
    ],
    action: "Move",
    submit({ kind, queue, exchange, key, count }) {
      const target = kind === "queue" ? { queue } : { exchange, routing_key: key || undefined };
      return transfer(choice, { ...target, count }, "Moved");
    },
  });
}
