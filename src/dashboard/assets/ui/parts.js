// The small pieces that pages are made of.

import { address } from "../lib/address.js";
import { ApiError } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { exchangeName } from "../lib/format.js";
import { toTyped } from "../lib/json.js";
import { icon } from "./icons.js";

/**
 * @param {string} title
 * @param {{about?: Child, parent?: [label: string, page: string], actions?: Child}} options
 */
export function heading(title, { about, parent, actions } = {}) {
  return html(
    "header",
    { class: "heading" },
    html(
      "div",
      {},
      parent && html("a", { class: "parent", href: address(parent[1]) }, parent[0]),
      html("h1", { tabindex: -1 }, title),
      about && html("p", { class: "muted" }, about),
    ),
    html("div", { class: "actions" }, actions),
  );
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {Child} [actions]
 */
export function card(title, body, actions) {
  const header = html("header", {}, html("h2", {}, title), html("div", { class: "actions" }, actions));
  return html("section", { class: "card", "aria-label": title }, header, body);
}

/** @param {Child[]} children */
export const padded = (...children) => html("div", { class: "padded" }, children);

/** @param {Child[]} cards */
export const sideBySide = (...cards) => html("div", { class: "side-by-side" }, cards);

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {"primary" | "danger" | "small" | "small danger"} [kind]
 */
export const button = (label, onclick, kind) => html("button", { type: "button", class: kind, onclick }, label);

/**
 * @param {import("./icons.js").IconName} name
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const iconButton = (name, label, onclick) =>
  html("button", { type: "button", class: "icon-only", "aria-label": label, title: label, onclick }, icon(name));

/**
 * @param {string} label
 * @param {string} href
 */
export const buttonLink = (label, href) => html("a", { class: "button", href }, label);

/**
 * @param {string} text
 * @param {"good" | "warning"} [tone]
 */
export const badge = (text, tone) => html("span", { class: `badge ${tone ?? ""}` }, text);

/** @param {Child[]} children */
export const inline = (...children) => html("span", { class: "inline" }, children);

/** @param {string} text */
export const muted = (text) => html("span", { class: "muted" }, text);

/** @param {string} text */
export const code = (text) => html("code", {}, text);

/**
 * A name within a sentence, which cannot turn the sentence's direction.
 * @param {string} name
 */
export const quoted = (name) => html("strong", {}, html("bdi", {}, name));

/**
 * @param {string} page
 * @param {{vhost?: string, name: string}} target
 */
export function link(page, { vhost, name }, label = page === "exchange" ? exchangeName(name) : name) {
  return html("a", { class: "name", href: address(page, { vhost, name }), title: label }, label);
}

/** @param {[label: string, value: string][]} entries */
export const figures = (entries) => definitions("figures", entries);

/** @param {[label: string, value: Child][]} entries Those without a value are left out. */
export const facts = (entries) => definitions("facts", entries);

/**
 * @param {string} kind
 * @param {[label: string, value: Child][]} entries
 */
function definitions(kind, entries) {
  const known = entries.filter(([, value]) => value || value === 0);
  const rows = known.map(([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value)));
  return html("dl", { class: kind }, rows);
}

/** @param {Arguments | null | undefined} table */
export function pairs(table) {
  const shown = Object.entries(table ?? {}).map(([key, value]) => code(`${key}: ${toTyped(value)}`));
  return shown.length > 0 && inline(shown);
}

/** @param {Declared & {exclusive?: boolean, internal?: boolean}} declared */
export function features({ durable, auto_delete, exclusive, internal }) {
  const flags = [durable ? "durable" : "transient", auto_delete && "auto-delete", exclusive && "exclusive"];
  return inline([...flags, internal && "internal"].map((flag) => flag && badge(flag)));
}

/** @param {unknown} error */
export function problem(error) {
  const problems = error instanceof ApiError ? error.problems.map((text) => html("li", {}, text)) : [];
  const reason = error instanceof Error ? error.message : String(error);
  return html("div", { class: "problem", role: "alert" }, reason, problems.length > 0 && html("ul", {}, problems));
}

export const brand = () =>
  html("span", { class: "brand" }, html("img", { src: "assets/icon.svg", alt: "" }), "Leveret");
