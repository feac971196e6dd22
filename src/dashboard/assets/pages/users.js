import { go } from "../lib/address.js";
import { create, path } from "../lib/api.js";
import { ask } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { button, heading, link, quoted } from "../ui/parts.js";
import { chosenTags, tagFields, tagsOf } from "./user.js";

function newUser() {
  ask("New user", {
    fields: [
      { name: "name", label: "Name", required: true },
      { name: "password", label: "Password", type: "password", required: true, autocomplete: "new-password" },
      ...tagFields([]),
    ],
    action: "Create user",
    async submit(values) {
      const { name, password } = values;
      await create(path`users/${name}`, { password, tags: chosenTags(values, []) });
      go("user", { name });
      return ["Created ", quoted(name), ", who has no permissions yet."];
    },
  });
}

/** @param {Visit} visit */
export function usersPage(visit) {
  const users = list(visit, {
    label: "Users",
    empty: "No users.",
    source: () => "users",
    key: (/** @type {User} */ user) => user.name,
    columns: [
      { label: "Name", sort: "name", cell: (user) => link("user", user) },
      { label: "Tags", cell: tagsOf },
    ],
  });
  return [heading("Users", { actions: button("New user", newUser, "primary") }), users];
}
