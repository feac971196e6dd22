// Says for a few seconds what an action did.

import { html, replace } from "../lib/dom.js";

const SHOWN_MS = 6000;

export const toasts = html("div", { class: "toasts", role: "status" });
let timer = 0;

/** @param {Child} message */
export function toast(message) {
  replace(toasts, html("p", {}, message));
  clearTimeout(timer);
  timer = setTimeout(() => replace(toasts), SHOWN_MS);
}
