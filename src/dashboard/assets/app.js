// Shows the login page or the shell, as the session requires.

import { hasToken, login, setToken } from "./lib/api.js";
import { replace } from "./lib/dom.js";
import { loadSession, logOut } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { loginPage } from "./pages/login.js";
import { showShell } from "./shell.js";

let shell = new AbortController();

/** @param {unknown} [reason] */
function showLogin(reason) {
  shell.abort();
  document.title = "Log in · Leveret";
  replace(document.body, loginPage(enter, reason));
  document.querySelector("input")?.focus();
}

async function enter() {
  await loadSession();
  shell = new AbortController();
  showShell(shell.signal, () => {
    shell.abort();
    logOut().then(showLogin, showLogin);
  });
}

login.addEventListener("expired", () => {
  setToken(null);
  showLogin("Your session has ended. Log in again.");
});

applyTheme();
if (hasToken()) enter().catch((error) => hasToken() && showLogin(error));
else showLogin();
