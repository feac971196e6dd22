import { request, within } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { loadSession, session } from "../lib/session.js";
import { ask } from "../ui/dialog.js";
import { form } from "../ui/form.js";
import { card, heading, padded, quoted, sideBySide } from "../ui/parts.js";

/**
 * @param {string} label
 * @returns {import("../ui/fields.js").Field}
 */
const scopeField = (label) => ({
  name: "vhost",
  label,
  options: [
    ["", "The whole broker"],
    ...session.vhosts.map((name) => /** @type {[string, string]} */ ([name, `Virtual host ${name}`])),
  ],
});

/** @param {import("../ui/fields.js").Values} values */
async function download({ vhost }) {
  const text = await request("GET", within("definitions", vhost));
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  html("a", { href, download: "leveret-definitions.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {import("../ui/fields.js").Values} values */
async function upload({ vhost, file }) {
  ask("Import definitions?", {
    text: [
      quoted(file.name),
      " will be imported. It replaces users, permissions and policies that have the same names.",
    ],
    action: "Import definitions",
    async submit() {
      await request("POST", within("definitions", vhost), { body: await file.text() });
      await loadSession();
      return ["Imported ", quoted(file.name), "."];
    },
  });
}

export function definitionsPage() {
  const exporting = form({ fields: [scopeField("What to export")], action: "Download", submit: download });
  const importing = form({
    fields: [scopeField("Import into"), { name: "file", label: "File", type: "file", required: true }],
    action: "Import",
    submit: upload,
  });
  /** @param {string} text */
  const note = (text) => html("p", { class: "muted" }, text);
  return [
    heading("Definitions", {
      about: "Virtual hosts, users, permissions, policies, exchanges, queues and bindings, as one JSON file.",
    }),
    sideBySide(
      card(
        "Export",
        padded(note("The file holds no messages. It does hold password hashes, so keep it private."), exporting),
      ),
      card("Import", padded(note("Takes a file from Leveret or RabbitMQ. All of it is imported, or none."), importing)),
    ),
  ];
}
