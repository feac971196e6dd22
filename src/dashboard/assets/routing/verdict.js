// Says in words where a message would go, and why.

import { html } from "../lib/dom.js";
import { count, counted, exchangeName } from "../lib/format.js";
import { card, link, muted, padded, quoted, sideBySide } from "../ui/parts.js";
import { STEPS_SHOWN } from "./graph.js";

/** @param {Step} step */
const explained = ({ source, destination, reason }) =>
  html("p", {}, quoted(exchangeName(source)), " → ", quoted(destination), " ", muted(reason));

/**
 * @template Item
 * @param {Item[]} items
 * @param {number} total The broker lists only so many.
 * @param {(item: Item) => Child} show
 */
function firstOf(items, total, show) {
  const rest = total - Math.min(items.length, STEPS_SHOWN);
  const shown = items.slice(0, STEPS_SHOWN).map((item) => html("li", {}, show(item)));
  return html(
    "ul",
    { class: "reasons", tabindex: 0 },
    shown,
    rest > 0 && html("li", {}, muted(`and ${count(rest)} more`)),
  );
}

/**
 * @param {string} vhost
 * @param {Route} route
 */
export function verdict(vhost, { queues, queue_count, missed, missed_count }) {
  const reached =
    queues.length > 0
      ? card(
          `Reaches ${counted(queue_count, "queue")}`,
          firstOf(queues, queue_count, ({ name, path }) => [link("queue", { vhost, name }), path.map(explained)]),
        )
      : card("Reaches no queue", padded(muted("The message would be dropped, or returned if it were mandatory.")));
  return sideBySide(reached, missed.length > 0 && card("Not matched", firstOf(missed, missed_count, explained)));
}
