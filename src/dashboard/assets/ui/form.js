// A form that is sent once at a time, and shows the broker's refusal beside what was typed.

import { html, replace } from "../lib/dom.js";
import { control } from "./fields.js";
import { problem } from "./parts.js";

/** @import { Field, Values } from "./fields.js" */

/**
 * @typedef {object} Form
 * @property {(Field | false)[]} [fields]
 * @property {string} action The label of the button that sends it.
 * @property {boolean} [destructive]
 * @property {(values: Values) => Promise<unknown>} submit
 * @property {Child} [buttons] Shown before that button.
 * @property {(values: Values) => void} [change]
 */

/** @param {Form} description */
export function form({ fields = [], action, destructive, submit, buttons, change }) {
  /** @returns {Values} */
  const values = () => Object.fromEntries(controls.map(({ field, read }) => [field.name, read()]));
  const controls = fields.filter((field) => field !== false).map((field) => ({ field, ...control(field, values) }));
  const outcome = html("div", { class: "outcome" });
  const send = html("button", { class: destructive ? "primary danger" : "primary" }, action);
  const footer = html("footer", { class: "actions" }, buttons, send);
  const element = html(
    "form",
    {},
    controls.map((made) => made.element),
    outcome,
    footer,
  );

  function showWhatApplies() {
    const now = values();
    for (const { field, element } of controls) {
      element.hidden = field.when?.(now) === false;
      element.toggleAttribute("disabled", element.hidden);
    }
  }

  element.oninput = showWhatApplies;
  element.onchange = () => change?.(values());
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (send.ariaDisabled) return;
    send.ariaDisabled = "true";
    replace(outcome);
    try {
      await submit(values());
    } catch (error) {
      replace(outcome, problem(error));
    }
    send.ariaDisabled = null;
  };
  showWhatApplies();
  return element;
}
