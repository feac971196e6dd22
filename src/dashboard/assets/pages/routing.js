import { address, go, remember } from "../lib/address.js";
import { exchangePath, send } from "../lib/api.js";
import { html, replace } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { session } from "../lib/session.js";
import { loadAll, loadFrom } from "../routing/graph.js";
import { picture } from "../routing/picture.js";
import { verdict } from "../routing/verdict.js";
import { namesOf, vhostField } from "../ui/fields.js";
import { form } from "../ui/form.js";
import { buttonLink, card, heading, muted, padded, problem } from "../ui/parts.js";

/** @param {Visit} visit */
export function routingPage({ query, signal }) {
  const vhost = query.get("vhost") ?? session.vhosts[0];
  if (vhost === undefined) return heading("Routing", { about: "You have access to no virtual host." });
  const chosen = query.get("exchange");
  const drawing = html("div", { class: "picture", role: "group", "aria-label": "Picture", tabindex: 0 });
  const notes = html("div", { class: "actions" });
  const outcome = html("div", { class: "outcome", "aria-live": "polite" });
  let latest = 0;

  /**
   * @param {string | null} name Of the exchange to start from.
   * @param {Route} [route]
   */
  const draw = async (name, route) => {
    const turn = ++latest;
    const graph = await (name ? loadFrom({ vhost, name }) : loadAll(vhost));
    if (turn !== latest) return;
    if (name && route) graph.addRoute(name, route);
    const empty = html("p", { class: "empty" }, "Nothing is bound yet. Exchanges and their bindings will appear here.");
    replace(drawing, graph.vertices.size > 0 ? picture(vhost, graph) : empty);
    replace(outcome, route && verdict(vhost, route));
    replace(
      notes,
      graph.exchangesLeftOut > 0 &&
        muted(`${counted(graph.exchangesLeftOut, "more exchange")}: test a route from one to see it.`),
      name && [
        buttonLink("Open exchange", address("exchange", { vhost, name })),
        buttonLink("Show all", address("routing", { vhost })),
      ],
    );
  };

  const tester = form({
    fields: [
      vhostField(vhost),
      { name: "exchange", label: "Exchange", value: chosen, required: true, suggest: namesOf("exchanges", vhost) },
      { name: "routing_key", label: "Routing key", value: query.get("key") },
      { name: "headers", label: "Headers", type: "pairs" },
    ],
    action: "Test route",
    change: (values) => values.vhost !== vhost && go("routing", { vhost: values.vhost }),
    async submit({ exchange, routing_key, headers }) {
      replace(outcome);
      const route = await send("POST", `${exchangePath({ vhost, name: exchange })}/route`, { routing_key, headers });
      if (signal.aborted) return;
      remember({ vhost, exchange, key: routing_key });
      await draw(exchange, route);
    },
  });
  tester.classList.add("across");
  draw(chosen).catch((error) => replace(drawing, problem(error)));
  return [
    heading("Routing", { about: "See where a message would go, and why. Nothing is published." }),
    html("div", { class: "card" }, padded(tester)),
    outcome,
    card("Exchanges, bindings and queues", drawing, notes),
  ];
}
