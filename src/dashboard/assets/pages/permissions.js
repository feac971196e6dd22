// A user's permissions and topic permissions.

import { get, path, send } from "../lib/api.js";
import { poll } from "../lib/live.js";
import { controlsColumn } from "../ui/columns.js";
import { ask, confirm } from "../ui/dialog.js";
import { namesOf, vhostField } from "../ui/fields.js";
import { button, card, code, muted, quoted } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @typedef {{vhost: string, exchange?: string} & Record<string, string | undefined>} Grant */

/**
 * @typedef {object} Kind
 * @property {"permissions" | "topic-permissions"} collection
 * @property {string} title
 * @property {string} noun
 * @property {string} empty
 * @property {string} removal What removing one does.
 * @property {[name: string, label: string, hint: string][]} patterns
 */

/** @type {Kind[]} */
const KINDS = [
  {
    collection: "permissions",
    title: "Permissions",
    noun: "permission",
    empty: "This user can use no virtual host.",
    removal: " will lose access to ",
    patterns: [
      ["configure", "Configure", "Names that they may declare and delete."],
      ["write", "Write", "Exchanges that they may publish to, and queues that they may bind."],
      ["read", "Read", "Queues that they may consume and purge, and exchanges that they may bind to."],
    ],
  },
  {
    collection: "topic-permissions",
    title: "Topic permissions",
    noun: "topic permission",
    empty: "Routing keys are not restricted.",
    removal: " will be free to use any routing key on ",
    patterns: [
      ["write", "Write", "Routing keys that they may publish with."],
      ["read", "Read", "Keys that they may bind with."],
    ],
  },
];

/**
 * @param {Kind} kind
 * @param {string} user
 * @param {Grant} [held]
 */
function grant({ collection, noun, patterns }, user, held) {
  const isTopic = collection === "topic-permissions";
  ask(`Set ${noun}`, {
    text: [
      held && ["In ", quoted(held.vhost), ". "],
      "Each pattern is a regular expression. An empty one allows nothing.",
    ],
    fields: [
      !held && vhostField(),
      !held && isTopic && { name: "exchange", label: "Topic exchange", required: true, suggest: namesOf("exchanges") },
      ...patterns.map(([name, label, hint]) => ({ name, label, hint, value: held?.[name] ?? ".*" })),
    ],
    action: `Save ${noun}`,
    async submit({ vhost = held?.vhost, ...body }) {
      await send("PUT", path`${collection}/${vhost}/${user}`, { exchange: held?.exchange, ...body });
      return `Saved the ${noun}.`;
    },
  });
}

/**
 * @param {Kind} kind
 * @param {string} user
 * @param {Grant} held
 */
function remove({ collection, noun, removal }, user, { vhost, exchange }) {
  confirm(`Remove ${noun}`, [quoted(user), removal, quoted(exchange ?? vhost), "."], async () => {
    await send("DELETE", path`${collection}/${vhost}/${user}` + (exchange === undefined ? "" : path`/${exchange}`));
    return `Removed the ${noun}.`;
  });
}

/**
 * @param {AbortSignal} signal
 * @param {string} user
 */
export function permissionCards(signal, user) {
  return KINDS.map((kind) => {
    const grants = table({
      label: `${kind.title} of the user`,
      empty: kind.empty,
      key: (/** @type {Grant} */ held) => [held.vhost, held.exchange],
      columns: [
        { label: "Virtual host", cell: (held) => held.vhost },
        kind.collection === "topic-permissions" && { label: "Exchange", cell: (held) => held.exchange },
        ...kind.patterns.map(([name, label]) => ({
          label,
          cell: (/** @type {Grant} */ held) => (held[name] ? code(held[name]) : muted("nothing")),
        })),
        controlsColumn({ Edit: (held) => grant(kind, user, held), Remove: (held) => remove(kind, user, held) }),
      ],
    });
    poll(signal, () => get(path`users/${user}/${kind.collection}`), grants.show);
    return card(
      kind.title,
      grants.element,
      button(`Set ${kind.noun}`, () => grant(kind, user), "small"),
    );
  });
}
