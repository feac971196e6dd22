import { create, get, path, send } from "../lib/api.js";
import { counted } from "../lib/format.js";
import { loadSession } from "../lib/session.js";
import { controlsColumn, countColumn } from "../ui/columns.js";
import { ask, report } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { button, heading, quoted } from "../ui/parts.js";

const LIMITS = { "max-connections": "Most connections", "max-queues": "Most queues" };

function newVhost() {
  ask("New virtual host", {
    fields: [
      { name: "name", label: "Name", required: true },
      { name: "description", label: "Description" },
    ],
    action: "Create virtual host",
    async submit({ name, description }) {
      await create(path`vhosts/${name}`, { description });
      await loadSession();
      return ["Created ", quoted(name), "."];
    },
  });
}

/** @param {Vhost} vhost */
async function setLimits({ name }) {
  /** @type {VhostLimits[]} */
  const [limits] = await get(path`vhost-limits/${name}`);
  ask("Limits", {
    text: ["For ", quoted(name), ". Leave a field empty for no limit."],
    fields: Object.entries(LIMITS).map(([limit, label]) => {
      const value = limits?.value[limit] ?? -1;
      return { name: limit, label, type: "number", min: 0, value: value < 0 ? undefined : value };
    }),
    action: "Save limits",
    async submit(values) {
      for (const [limit, value] of Object.entries(values)) {
        const target = path`vhost-limits/${name}/${limit}`;
        if (value !== limits?.value[limit])
          await (value === undefined ? send("DELETE", target) : send("PUT", target, { value }));
      }
      return "Saved the limits.";
    },
  });
}

/** @param {Vhost} vhost */
function deleteVhost({ name, messages = 0 }) {
  ask("Delete virtual host?", {
    text: [
      quoted(name),
      ` will be deleted with everything in it: queues, exchanges, policies, permissions and ${counted(messages, "message")}.`,
    ],
    fields: [{ name: "typed", label: "Type its name to confirm", required: true }],
    action: "Delete virtual host",
    destructive: true,
    async submit({ typed }) {
      if (typed !== name) throw new Error("That is not its name.");
      await send("DELETE", path`vhosts/${name}`);
      await loadSession();
      return ["Deleted ", quoted(name), "."];
    },
  });
}

/** @param {Visit} visit */
export function vhostsPage(visit) {
  const vhosts = list(visit, {
    label: "Virtual hosts",
    empty: "No virtual hosts.",
    source: () => "vhosts",
    key: (/** @type {Vhost} */ vhost) => vhost.name,
    columns: [
      { label: "Name", sort: "name", cell: (vhost) => quoted(vhost.name) },
      { label: "Description", kind: "wide", minor: true, cell: (vhost) => vhost.description },
      countColumn("Ready", "messages_ready"),
      countColumn("Unacked", "messages_unacknowledged", true),
      controlsColumn({
        Limits: (vhost) => setLimits(vhost).catch((error) => report("Limits", error)),
        Delete: deleteVhost,
      }),
    ],
  });
  return [heading("Virtual hosts", { actions: button("New virtual host", newVhost, "primary") }), vhosts];
}
