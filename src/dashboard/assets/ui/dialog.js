// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and then gives the focus back.

import { html } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { newId } from "./fields.js";
import { form } from "./form.js";
import { button, problem } from "./parts.js";
import { toast } from "./toast.js";

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 */
export function dialog(title, content, kind = "") {
  const heading = html("h2", { id: newId() }, title);
  const element = html(
    "dialog",
    { class: kind, "aria-labelledby": heading.id },
    heading,
    content(() => element.close()),
  );
  element.onclose = () => element.remove();
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * Shows a failure that has no form to appear in.
 * @param {string} title
 * @param {unknown} error
 */
export function report(title, error) {
  dialog(title, (close) => [problem(error), html("footer", { class: "actions" }, button("Close", close))]);
}

export function closeDialogs() {
  for (const element of document.querySelectorAll("dialog")) element.close();
}

/**
 * Asks before a change. `submit` makes it and gives a sentence that says what was done.
 * Without fields the focus starts on Cancel, so that a stray Enter does no harm.
 * @param {string} title
 * @param {Omit<import("./form.js").Form, "submit"> & {text?: Child, submit: (values: import("./fields.js").Values) => Promise<Child>}} description
 */
export function ask(title, { text, submit, ...rest }) {
  const element = dialog(title, (close) => [
    text && html("p", {}, text),
    form({
      ...rest,
      buttons: button("Cancel", close),
      async submit(values) {
        try {
          toast(await submit(values));
        } catch (error) {
          if (element.open) throw error;
          // The user has closed the dialog while waiting, and must still learn of it.
          report(title, error);
        }
        close();
        refresh();
      },
    }),
  ]);
}

/**
 * Asks before something is removed for good.
 * @param {string} action Such as "Delete queue".
 * @param {Child} text
 * @param {() => Promise<Child>} submit
 */
export function confirm(action, text, submit) {
  ask(`${action}?`, { text, action, destructive: true, submit });
}
