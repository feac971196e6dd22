// The kinds of field that a form can have.

import { currentAddress } from "../lib/address.js";
import { suggest } from "../lib/api.js";
import { html, replace } from "../lib/dom.js";
import { fromTyped, toTyped } from "../lib/json.js";
import { session } from "../lib/session.js";
import { afterTyping } from "./list.js";
import { button, iconButton } from "./parts.js";

/** @typedef {Record<string, any>} Values */

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {"text" | "password" | "number" | "checkbox" | "lines" | "file" | "pairs"} [type]
 * @property {any} [value]
 * @property {string} [hint]
 * @property {boolean} [required]
 * @property {number} [min]
 * @property {string} [autocomplete]
 * @property {(string | [value: string, label: string])[]} [options] Makes the field a choice among these.
 * @property {string[]} [keys] The usual keys of pairs.
 * @property {(text: string, values: Values) => Promise<string[]>} [suggest]
 * @property {(values: Values) => boolean} [when] Whether the field applies.
 */

/** @typedef {{element: HTMLElement, read: () => unknown}} Control */

let ids = 0;
export const newId = () => `id-${++ids}`;

/**
 * @param {string | null} [chosen]
 * @returns {Field}
 */
export function vhostField(chosen = currentAddress().query.get("vhost")) {
  const only = session.vhosts.length === 1;
  return {
    name: "vhost",
    label: "Virtual host",
    options: session.vhosts,
    value: chosen,
    required: true,
    when: () => !only,
  };
}

/**
 * @param {"queues" | "exchanges"} collection
 * @param {string} [vhost] By default, the form's own.
 * @returns {NonNullable<Field["suggest"]>}
 */
export const namesOf = (collection, vhost) => (text, values) => suggest(collection, vhost ?? values.vhost, text);

/**
 * @param {Field} field
 * @param {() => Values} values
 * @returns {Control}
 */
export function control(field, values) {
  if (field.type === "pairs") return pairsControl(field);
  const hint = field.hint ? html("small", { id: newId() }, field.hint) : undefined;
  const { input, read } = inputOf(field);
  input.id = newId();
  input.required = field.required ?? false;
  if (hint) input.setAttribute("aria-describedby", hint.id);
  const label = html("label", { for: input.id }, field.label);
  const kind = field.type === "checkbox" ? "field check" : "field";
  return {
    element: html("fieldset", { class: kind, role: "none" }, label, input, hint, suggestions(field, input, values)),
    read,
  };
}

/** @param {Field} field */
function inputOf({ type = "text", value, options, min, autocomplete = "off" }) {
  if (options) {
    const choices = options.map((option) => (typeof option === "string" ? [option, option] : option));
    const input = html(
      "select",
      {},
      choices.map(([key, label]) => html("option", { value: key, selected: key === value }, label)),
    );
    return { input, read: () => input.value };
  }
  if (type === "lines") {
    const input = html("textarea", { rows: 8, spellcheck: "false" }, value);
    return { input, read: () => input.value };
  }
  const input = html("input", { type, min, autocomplete, spellcheck: "false", autocapitalize: "off" });
  if (type === "file") return { input, read: () => input.files?.[0] };
  if (type === "checkbox") {
    input.checked = value ?? false;
    return { input, read: () => input.checked };
  }
  input.value = value ?? "";
  if (type === "number") return { input, read: () => (input.value === "" ? undefined : input.valueAsNumber) };
  return { input, read: () => input.value };
}

/**
 * @param {Field} field
 * @param {HTMLElement & {value: string}} input
 * @param {() => Values} values
 */
function suggestions({ suggest }, input, values) {
  if (!suggest) return undefined;
  const list = html("datalist", { id: newId() });
  input.setAttribute("list", list.id);
  input.onfocus = input.oninput = afterTyping(async () => {
    // Suggestions are a convenience. What keeps them away will be reported when the form is sent.
    const names = await suggest(input.value, values()).catch(() => []);
    replace(
      list,
      names.map((value) => html("option", { value })),
    );
  });
  return list;
}

/**
 * Edits an AMQP table as rows of key and value.
 * @param {Field} field
 * @returns {Control}
 */
function pairsControl({ label, value = {}, keys = [], required }) {
  const known = html(
    "datalist",
    { id: newId() },
    keys.map((key) => html("option", { value: key })),
  );
  const rows = html("div", { class: "pairs" });
  /** @type {Set<[HTMLInputElement, HTMLInputElement]>} */
  const entries = new Set();

  function addRow(key = "", text = "") {
    const plain = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
    /** @type {[HTMLInputElement, HTMLInputElement]} */
    const entry = [
      html("input", { ...plain, value: key, list: known.id, placeholder: "Key", "aria-label": "Key" }),
      html("input", { ...plain, value: text, placeholder: "Value", "aria-label": "Value" }),
    ];
    entry[1].oninput = () => (entry[0].required = entry[1].value !== "");
    const remove = iconButton("remove", "Remove", () => {
      entries.delete(entry);
      row.remove();
      add.focus();
    });
    const row = html("div", {}, entry, remove);
    entries.add(entry);
    rows.append(row);
    return entry[0];
  }

  const add = button("Add", () => addRow().focus(), "small");
  for (const [key, held] of Object.entries(value)) addRow(key, toTyped(held));
  if (required && entries.size === 0) addRow();
  const hint = html("small", {}, 'Values such as 5, true and "5" are read as JSON, and others as text.');
  const element = html("fieldset", { class: "field" }, html("legend", {}, label), rows, hint, add, known);
  const filled = () => [...entries].filter(([key]) => key.value !== "");
  return { element, read: () => Object.fromEntries(filled().map(([key, text]) => [key.value, fromTyped(text.value)])) };
}
