import { address, go, named } from "../lib/address.js";
import { exchangePath, get, send } from "../lib/api.js";
import { update } from "../lib/dom.js";
import { exchangeName } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { bindingsCard } from "../routing/bindings.js";
import { confirm } from "../ui/dialog.js";
import { button, buttonLink, card, facts, features, heading, padded, pairs, quoted } from "../ui/parts.js";

/** @param {Named} exchange */
function deleteExchange(exchange) {
  confirm(
    "Delete exchange",
    [quoted(exchange.name), " will be deleted, with its bindings. Publishing to it will fail."],
    async () => {
      await send("DELETE", exchangePath(exchange));
      go("exchanges");
      return ["Deleted ", quoted(exchange.name), "."];
    },
  );
}

/** @param {Exchange} exchange */
const settingsOf = (exchange) =>
  facts([
    ["Type", exchange.type],
    ["Features", features(exchange)],
    ["Arguments", pairs(exchange.arguments)],
    ["Policy", exchange.policy],
    ["Routes", exchange.name === "" && "To the queue that the routing key names"],
  ]);

/** @param {Visit} visit */
export function exchangePage({ query, signal }) {
  const exchange = named(query);
  const { vhost, name } = exchange;
  const source = exchangePath(exchange);
  const settings = padded();
  poll(
    signal,
    () => get(source),
    (latest) => update(settings, settingsOf(latest)),
  );
  const actions = [
    name !== "" && buttonLink("Test a route", address("routing", { vhost, exchange: name })),
    buttonLink("Publish", address("publish", { vhost, exchange: name })),
    name !== "" && !name.startsWith("amq.") && button("Delete", () => deleteExchange(exchange), "danger"),
  ];
  return [
    heading(exchangeName(name), { parent: ["Exchanges", "exchanges"], about: `Virtual host ${vhost}`, actions }),
    card("Settings", settings),
    name !== "" && bindingsCard(signal, exchange, "exchange"),
  ];
}
