// Pages through and searches a queue's messages without consuming them. It holds still until the user asks for more.

import { get, queuePath } from "../lib/api.js";
import { html, replace, update } from "../lib/dom.js";
import { bytes, counted, shorten } from "../lib/format.js";
import { toTyped } from "../lib/json.js";
import { pagerButton } from "../ui/list.js";
import { badge, button, card, inline, problem } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { BODY_BYTES, lastDeath, showMessage } from "./message.js";
import { move, replay } from "./transfer.js";

const PAGE_SIZE = 20;
/** A search gives back what it has after this long. Next carries on from there. */
const SEARCH_MS = 3000;

/** @typedef {{items: Message[], next: string | null, examined: number}} Found */

/**
 * @param {Named} queue
 * @param {string} search
 * @param {string | undefined} after
 * @param {() => boolean} isWanted
 */
async function find(queue, search, after, isWanted) {
  const deadline = performance.now() + SEARCH_MS;
  /** @type {Found} */
  const found = { items: [], next: after ?? null, examined: 0 };
  do {
    const query = {
      count: PAGE_SIZE - found.items.length,
      after: found.next ?? undefined,
      search,
      truncate: BODY_BYTES,
    };
    /** @type {Found} */
    const more = await get(`${queuePath(queue)}/messages`, query);
    found.items.push(...more.items);
    found.next = more.next;
    found.examined += more.examined;
  } while (found.next !== null && found.items.length < PAGE_SIZE && performance.now() < deadline && isWanted());
  return found;
}

/**
 * @param {Set<string>} chosen
 * @param {() => void} changed
 */
function messageTable(chosen, changed) {
  /** @param {Message} message */
  function choice({ id, state }) {
    const onclick = () => (chosen.delete(id) || chosen.add(id), changed());
    return html("input", {
      type: "checkbox",
      "aria-label": `Choose message ${id}`,
      disabled: state !== "ready",
      onclick,
    });
  }
  /** @param {Message} message */
  function body(message) {
    const text = message.payload_encoding === "base64" ? "(binary)" : message.payload.slice(0, 200).trim() || "(empty)";
    return html("button", { type: "button", class: "preview", onclick: () => showMessage(message) }, text);
  }
  /** @param {Message} message */
  function state(message) {
    const death = lastDeath(message);
    return inline(badge(message.state), death && badge(shorten(toTyped(death.reason), 20), "warning"));
  }
  return table({
    label: "Messages in the queue",
    empty: "No messages are waiting.",
    key: (/** @type {Message} */ message) => message.id,
    columns: [
      { label: "Choose", kind: "controls", cell: choice },
      { label: "Body", kind: "wide", cell: body },
      { label: "Routing key", minor: true, cell: (message) => shorten(message.routing_key, 32) },
      { label: "State", minor: true, cell: state },
      { label: "Size", kind: "number", cell: (message) => bytes(message.payload_bytes) },
    ],
  });
}

/**
 * @param {AbortSignal} signal
 * @param {Named} queue
 */
export function messageBrowser(signal, queue) {
  /** @type {Set<string>} */
  const chosen = new Set();
  /** The id after which each page so far began, but for the first. @type {string[]} */
  let trail = [];
  let search = "";
  let latest = 0;
  const actions = html("div", { class: "actions" });
  const rows = messageTable(chosen, showActions);
  const failure = html("div", { class: "outcome" });
  const pager = html("footer", { class: "pager" });
  const input = html("input", { type: "search", placeholder: "Search messages", "aria-label": "Search messages" });

  function showActions() {
    const choice = { queue, search, ids: chosen.size > 0 ? [...chosen] : undefined, done: () => load([]) };
    const which = chosen.size > 0 ? chosen.size : search ? "matches" : "all";
    update(
      actions,
      button(`Replay ${which}`, () => replay(choice), "small"),
      button(`Move ${which}`, () => move(choice), "small"),
    );
  }

  /** @param {Found} found */
  function show({ items, next, examined }) {
    const unfinished = "No match so far. Next carries on the search.";
    rows.show([]);
    rows.show(
      items,
      next !== null ? unfinished : search ? "No message matches." : trail.length > 0 ? "No more messages." : undefined,
    );
    pager.hidden = !search && next === null && trail.length === 0;
    update(
      pager,
      html(
        "span",
        { role: "status" },
        `Page ${trail.length + 1}`,
        search ? `, ${counted(examined, "message")} searched` : "",
      ),
      pagerButton("Previous", trail.length > 0, () => load(trail.slice(0, -1))),
      pagerButton("Next", next !== null, () => load([...trail, next ?? ""])),
    );
  }

  /** @param {string[]} wanted */
  async function load(wanted, text = search) {
    const turn = ++latest;
    const isWanted = () => turn === latest && !signal.aborted;
    rows.element.ariaBusy = "true";
    try {
      const found = await find(queue, text, wanted.at(-1), isWanted);
      if (!isWanted()) return;
      [trail, search] = [wanted, text];
      chosen.clear();
      replace(failure);
      show(found);
      showActions();
    } catch (error) {
      if (!isWanted()) return;
      replace(failure, problem(error));
      rows.show([], "No messages to show.");
    }
    rows.element.ariaBusy = null;
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    load([], input.value);
  }
  input.oninput = () => input.value === "" && load([], "");
  const reload = button("Reload", () => load([], input.value));
  const toolbar = html(
    "form",
    { class: "toolbar", role: "search", onsubmit },
    input,
    html("button", {}, "Search"),
    reload,
  );
  load([]);
  return { element: card("Messages", [toolbar, failure, rows.element, pager], actions), reload: () => load([]) };
}
