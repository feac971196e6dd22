import { create, path, send, within } from "../lib/api.js";
import { POLICY_KEYS } from "../queue/settings.js";
import { controlsColumn, vhostColumn } from "../ui/columns.js";
import { ask, confirm } from "../ui/dialog.js";
import { vhostField } from "../ui/fields.js";
import { list } from "../ui/list.js";
import { button, code, heading, pairs, quoted } from "../ui/parts.js";

const TARGETS = ["queues", "exchanges", "all", "classic_queues", "quorum_queues"];

/** @param {Policy} [policy] */
function edit(policy) {
  ask(policy ? "Edit policy" : "New policy", {
    text: [
      policy && [quoted(policy.name), ". "],
      "It applies at once. A lower length limit can drop messages that are waiting.",
    ],
    fields: [
      !policy && { name: "name", label: "Name", required: true },
      !policy && vhostField(),
      {
        name: "pattern",
        label: "Pattern",
        required: true,
        value: policy?.pattern,
        hint: "A regular expression that names must match.",
      },
      {
        name: "apply-to",
        label: "Applies to",
        options: [...new Set([...TARGETS, policy?.["apply-to"] ?? "all"])],
        value: policy?.["apply-to"],
      },
      {
        name: "priority",
        label: "Priority",
        type: "number",
        value: policy?.priority ?? 0,
        hint: "Of the policies that match, only the highest applies.",
      },
      {
        name: "definition",
        label: "Definition",
        type: "pairs",
        value: policy?.definition,
        required: true,
        keys: [...POLICY_KEYS, "alternate-exchange"],
      },
    ],
    action: "Save policy",
    async submit({ vhost = policy?.vhost, name = policy?.name, ...body }) {
      const target = path`policies/${vhost}/${name}`;
      await (policy ? send("PUT", target, body) : create(target, body));
      return ["Saved ", quoted(name), "."];
    },
  });
}

/** @param {Policy} policy */
function deletePolicy({ vhost, name }) {
  confirm("Delete policy", [quoted(name), " will stop applying at once."], async () => {
    await send("DELETE", path`policies/${vhost}/${name}`);
    return ["Deleted ", quoted(name), "."];
  });
}

/** @param {Visit} visit */
export function policiesPage(visit) {
  const policies = list(visit, {
    label: "Policies",
    empty: "No policies yet.",
    source: (vhost) => within("policies", vhost),
    byVhost: true,
    key: (/** @type {Policy} */ policy) => [policy.vhost, policy.name],
    columns: [
      { label: "Name", sort: "name", cell: (policy) => quoted(policy.name) },
      vhostColumn(),
      { label: "Pattern", cell: (policy) => code(policy.pattern) },
      { label: "Applies to", minor: true, cell: (policy) => policy["apply-to"] },
      { label: "Definition", minor: true, cell: (policy) => pairs(policy.definition) },
      { label: "Priority", sort: "priority", kind: "number", minor: true, cell: (policy) => policy.priority },
      controlsColumn({ Edit: edit, Delete: deletePolicy }),
    ],
  });
  const about = "Set limits, TTLs and dead-lettering on every queue whose name matches.";
  return [heading("Policies", { about, actions: button("New policy", () => edit(), "primary") }), policies];
}
