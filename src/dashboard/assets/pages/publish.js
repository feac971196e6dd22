import { exchangePath, send } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { namesOf, vhostField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { heading, padded } from "../ui/parts.js";
import { toast } from "../ui/toast.js";

const PROPERTIES = [
  "content_type",
  "message_id",
  "correlation_id",
  "reply_to",
  "expiration",
  "priority",
  "type",
  "app_id",
];
const NUMERIC = ["priority", "timestamp", "delivery_mode"];

/** @param {import("../ui/fields.js").Values} values */
async function publish({ vhost, exchange, routing_key, payload, is_base64, is_persistent, headers, properties }) {
  // An id or an expiration is text, even when it looks like a number.
  const typed = Object.entries(properties).map(([name, value]) => [
    name,
    NUMERIC.includes(name) || typeof value === "string" ? value : JSON.stringify(value),
  ]);
  const { routed } = await send("POST", `${exchangePath({ vhost, name: exchange })}/publish`, {
    routing_key,
    payload,
    payload_encoding: is_base64 ? "base64" : "string",
    properties: { delivery_mode: is_persistent ? 2 : 1, headers, ...Object.fromEntries(typed) },
  });
  if (!routed) throw new Error("The message reached no queue, so it was dropped.");
  toast("Published.");
}

/** @param {Visit} visit */
export function publishPage({ query }) {
  const message = form({
    fields: [
      vhostField(),
      {
        name: "exchange",
        label: "Exchange",
        value: query.get("exchange"),
        suggest: namesOf("exchanges"),
        hint: "Leave empty to send straight to the queue that the routing key names.",
      },
      { name: "routing_key", label: "Routing key", value: query.get("key") },
      { name: "payload", label: "Body", type: "lines" },
      {
        name: "is_base64",
        label: "The body is Base64",
        type: "checkbox",
        hint: "The bytes that it stands for are sent.",
      },
      {
        name: "is_persistent",
        label: "Persistent",
        type: "checkbox",
        value: true,
        hint: "Survives a restart in a durable queue.",
      },
      { name: "headers", label: "Headers", type: "pairs" },
      { name: "properties", label: "Properties", type: "pairs", keys: PROPERTIES },
    ],
    action: "Publish",
    submit: publish,
  });
  return [heading("Publish a message"), html("div", { class: "card narrow" }, padded(message))];
}
