import { go } from "../lib/address.js";
import { create, exchangePath, within } from "../lib/api.js";
import { vhostColumn } from "../ui/columns.js";
import { ask } from "../ui/dialog.js";
import { vhostField } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { button, features, heading, link, quoted } from "../ui/parts.js";

const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash", "x-delayed-message"];

function newExchange() {
  ask("New exchange", {
    fields: [
      { name: "name", label: "Name", required: true },
      vhostField(),
      { name: "type", label: "Type", options: TYPES },
      { name: "durable", label: "Durable", type: "checkbox", value: true, hint: "Survives a restart." },
      { name: "auto_delete", label: "Auto-delete", type: "checkbox", hint: "Goes when its last binding does." },
      { name: "internal", label: "Internal", type: "checkbox", hint: "Takes messages only from other exchanges." },
      { name: "arguments", label: "Arguments", type: "pairs", keys: ["alternate-exchange", "x-delayed-type"] },
    ],
    action: "Create exchange",
    async submit({ vhost, name, ...declaration }) {
      await create(exchangePath({ vhost, name }), declaration);
      go("exchange", { vhost, name });
      return ["Created ", quoted(name), "."];
    },
  });
}

/** @param {Visit} visit */
export function exchangesPage(visit) {
  const exchanges = list(visit, {
    label: "Exchanges",
    empty: "No exchanges.",
    source: (vhost) => within("exchanges", vhost),
    byVhost: true,
    key: (/** @type {Exchange} */ exchange) => [exchange.vhost, exchange.name],
    columns: [
      { label: "Name", sort: "name", kind: "wide", cell: (exchange) => link("exchange", exchange) },
      vhostColumn(),
      { label: "Type", sort: "type", cell: (exchange) => exchange.type },
      { label: "Features", minor: true, cell: features },
      { label: "Policy", minor: true, cell: (exchange) => exchange.policy },
    ],
  });
  return [heading("Exchanges", { actions: button("New exchange", newExchange, "primary") }), exchanges];
}
