import { go } from "../lib/address.js";
import { get, path, send } from "../lib/api.js";
import { html, update } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { session } from "../lib/session.js";
import { ask, confirm } from "../ui/dialog.js";
import { badge, button, heading, inline, muted, quoted } from "../ui/parts.js";
import { permissionCards } from "./permissions.js";

/** @import { Field, Values } from "../ui/fields.js" */

const TAGS = {
  management: "Uses the dashboard and the HTTP API in their own virtual hosts.",
  policymaker: "Also sets policies there.",
  monitoring: "Sees every virtual host, connection and shard.",
  administrator: "Does everything, and manages users.",
};

/**
 * @param {string[]} held
 * @returns {Field[]}
 */
export const tagFields = (held) =>
  Object.entries(TAGS).map(([tag, hint]) => ({
    name: tag,
    label: tag,
    type: "checkbox",
    value: held.includes(tag),
    hint,
  }));

/**
 * Tags that the form has no box for are kept.
 * @param {Values} values
 * @param {string[]} held
 */
export const chosenTags = (values, held) => [
  ...Object.keys(TAGS).filter((tag) => values[tag]),
  ...held.filter((tag) => !Object.hasOwn(TAGS, tag)),
];

/** @param {User} user */
export const tagsOf = ({ tags }) =>
  tags.length > 0 ? inline(tags.map((tag) => badge(tag))) : muted("No tags: AMQP only");

/** @param {User} user */
function edit({ name, tags }) {
  ask("Edit user", {
    fields: [
      {
        name: "password",
        label: "New password",
        type: "password",
        autocomplete: "new-password",
        hint: "Leave empty to keep the password.",
      },
      ...tagFields(tags),
    ],
    action: "Save user",
    async submit(values) {
      const target = path`users/${name}`;
      // A PUT with neither a password nor its hash would clear the password.
      const { password_hash, hashing_algorithm } = await get(target);
      const secret = values.password ? { password: values.password } : { password_hash, hashing_algorithm };
      await send("PUT", target, { ...secret, tags: chosenTags(values, tags) });
      return ["Saved ", quoted(name), "."];
    },
  });
}

/** @param {User} user */
function deleteUser({ name }) {
  const text = [
    quoted(name),
    " will be deleted, and their connections closed.",
    name === session.user.name && " You are this user.",
  ];
  confirm("Delete user", text, async () => {
    await send("DELETE", path`users/${name}`);
    go("users");
    return ["Deleted ", quoted(name), "."];
  });
}

/** @param {Visit} visit */
export function userPage({ query, signal }) {
  const name = query.get("name") ?? "";
  const source = path`users/${name}`;
  const [about, actions] = [html("span"), html("div", { class: "actions" })];
  /** @param {User} user */
  function show(user) {
    update(about, tagsOf(user));
    update(
      actions,
      button("Edit", () => edit(user)),
      button("Delete", () => deleteUser(user), "danger"),
    );
  }
  poll(signal, () => get(source), show);
  return [heading(name, { parent: ["Users", "users"], about, actions }), permissionCards(signal, name)];
}
