// The bindings that lead to a queue, or from an exchange.

import { exchangePath, path, queuePath, send } from "../lib/api.js";
import { controlsColumn } from "../ui/columns.js";
import { ask, confirm } from "../ui/dialog.js";
import { namesOf } from "../ui/fields.js";
import { pagedTable } from "../ui/list.js";
import { badge, button, card, code, inline, link, pairs, quoted } from "../ui/parts.js";

/**
 * @param {string} vhost
 * @param {Pick<Link, "source" | "destination" | "destination_type">} ends
 */
function between(vhost, { source, destination, destination_type }) {
  return path`bindings/${vhost}/e/${source}/${destination_type === "queue" ? "q" : "e"}/${destination}`;
}

/** @param {Binding} binding */
function unbind(binding) {
  const text = [quoted(binding.source), " will stop routing to ", quoted(binding.destination), " by this binding."];
  confirm("Remove binding", text, async () => {
    await send("DELETE", between(binding.vhost, binding) + path`/${binding.properties_key}`);
    return "Removed the binding.";
  });
}

/**
 * @param {Named} owner
 * @param {boolean} isQueue
 */
function bind({ vhost, name }, isQueue) {
  /** @type {import("../ui/fields.js").Field[]} */
  const otherEnd = isQueue
    ? [{ name: "source", label: "From exchange", required: true, suggest: namesOf("exchanges", vhost) }]
    : [
        {
          name: "destination_type",
          label: "Bind to",
          options: [
            ["queue", "A queue"],
            ["exchange", "An exchange"],
          ],
        },
        {
          name: "destination",
          label: "Name",
          required: true,
          suggest: (text, values) =>
            namesOf(values.destination_type === "queue" ? "queues" : "exchanges", vhost)(text, values),
        },
      ];
  ask("New binding", {
    fields: [
      ...otherEnd,
      { name: "key", label: "Binding key" },
      { name: "arguments", label: "Arguments", type: "pairs", keys: ["x-match"] },
    ],
    action: "Bind",
    async submit(values) {
      const { source = name, destination = name, destination_type = "queue" } = values;
      const ends = between(vhost, { source, destination, destination_type });
      await send("POST", ends, { routing_key: values.key, arguments: values.arguments });
      return "Added the binding.";
    },
  });
}

/**
 * @param {AbortSignal} signal
 * @param {Named} owner
 * @param {"queue" | "exchange"} kind
 */
export function bindingsCard(signal, owner, kind) {
  const isQueue = kind === "queue";
  const { vhost } = owner;
  const remove = controlsColumn({ Remove: unbind });
  /** @param {Binding} binding */
  const otherEnd = ({ source, destination: name, destination_type: type }) =>
    isQueue
      ? link("exchange", { vhost, name: source })
      : inline(link(type, { vhost, name }), type === "exchange" && badge(type));
  /** @type {import("../ui/table.js").Layout<Binding>} */
  const layout = {
    label: `Bindings of the ${kind}`,
    empty: "No bindings.",
    key: (binding) => [binding.source, binding.destination_type, binding.destination, binding.properties_key],
    columns: [
      { label: isQueue ? "From" : "To", cell: otherEnd },
      { label: "Key", cell: (binding) => binding.routing_key !== "" && code(binding.routing_key) },
      { label: "Arguments", minor: true, cell: (binding) => pairs(binding.arguments) },
      { ...remove, cell: (binding) => binding.source !== "" && remove.cell(binding) },
    ],
  };
  const source = isQueue ? `${queuePath(owner)}/bindings` : `${exchangePath(owner)}/bindings/source`;
  const add = owner.name !== "" && button("New binding", () => bind(owner, isQueue), "small");
  return card("Bindings", pagedTable(signal, layout, () => source).element, add);
}
