// One message in full.

import { html } from "../lib/dom.js";
import { bytes, exchangeName } from "../lib/format.js";
import { toTyped } from "../lib/json.js";
import { dialog } from "../ui/dialog.js";
import { button, facts } from "../ui/parts.js";

/** How much of a body is fetched. */
export const BODY_BYTES = 65_536;

/**
 * Why and where a dead letter last died.
 * @param {Message} message
 * @returns {{reason: unknown, queue: unknown} | undefined}
 */
export function lastDeath({ properties }) {
  const deaths = properties.headers?.["x-death"];
  return Array.isArray(deaths) && deaths[0]?.reason && deaths[0].queue ? deaths[0] : undefined;
}

/**
 * @param {string} title
 * @param {string} text
 */
const block = (title, text) => [
  html("h3", {}, title),
  html("pre", { tabindex: 0, role: "group", "aria-label": title }, text),
];

/** @param {Message} message */
export function showMessage(message) {
  const { headers = {}, ...properties } = message.properties;
  const death = lastDeath(message);
  const notes = [
    bytes(message.payload_bytes),
    message.payload_encoding === "base64" && "binary, shown as Base64",
    message.payload_bytes > BODY_BYTES && `the first ${bytes(BODY_BYTES)} shown`,
  ];
  const summary = facts([
    ["Exchange", exchangeName(message.exchange)],
    ["Routing key", message.routing_key],
    ["State", `${message.state}${message.redelivered ? ", delivered before" : ""}`],
    ["Dead letter", death && `${toTyped(death.reason)} in ${toTyped(death.queue)}`],
    ...Object.entries(properties).map(([name, value]) => /** @type {[string, string]} */ ([name, String(value)])),
  ]);
  /** @param {() => void} close */
  const content = (close) => [
    summary,
    block(`Body (${notes.filter(Boolean).join("; ")})`, message.payload),
    Object.keys(headers).length > 0 && block("Headers", JSON.stringify(headers, null, 2)),
    html("footer", { class: "actions" }, button("Close", close)),
  ];
  dialog("Message", content, "large");
}
