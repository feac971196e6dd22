import { ApiError } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { logIn } from "../lib/session.js";
import { form } from "../ui/form.js";
import { brand, padded, problem } from "../ui/parts.js";

/**
 * @param {() => Promise<void>} enter
 * @param {unknown} [reason] Why the user is here again.
 */
export function loginPage(enter, reason) {
  const notice = reason ? problem(reason) : undefined;
  const login = form({
    fields: [
      { name: "name", label: "User name", required: true, autocomplete: "username" },
      { name: "password", label: "Password", type: "password", required: true, autocomplete: "current-password" },
    ],
    action: "Log in",
    async submit({ name, password }) {
      notice?.remove();
      await logIn(name, password).catch((error) => {
        const isUnexplained = error instanceof ApiError && error.message === "Not_Authorized";
        throw isUnexplained ? new Error("The user name or password is wrong.") : error;
      });
      await enter();
    },
  });
  return html(
    "main",
    { class: "login" },
    html("h1", {}, brand()),
    html("div", { class: "card" }, padded(notice, login)),
  );
}
