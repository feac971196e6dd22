// What surrounds every page: the navigation, and the banner that says what is wrong.

import { broker, followBroker } from "./broker.js";
import { address, currentAddress } from "./lib/address.js";
import { ApiError } from "./lib/api.js";
import { html, replace, update } from "./lib/dom.js";
import { currentFailures, health } from "./lib/live.js";
import { loadSession, may, session } from "./lib/session.js";
import { switchTheme } from "./lib/theme.js";
import { SECTIONS } from "./pages.js";
import { closeDialogs } from "./ui/dialog.js";
import { icon } from "./ui/icons.js";
import { brand, heading, iconButton, problem } from "./ui/parts.js";
import { toasts } from "./ui/toast.js";

/** @import { Section } from "./pages.js" */

/** @param {Section} section */
const isAllowed = ({ tag }) => !tag || may(tag);

function troubles() {
  const failures = currentFailures();
  const statuses = failures.map((error) => error instanceof ApiError && error.status);
  if (statuses.includes(0)) return ["The broker is not answering, so what you see may be out of date. Trying again…"];
  const reasons = failures.map((error, index) =>
    statuses[index] === 404
      ? "This does not exist, or no longer does."
      : error instanceof Error
        ? error.message
        : String(error),
  );
  if (broker.node?.disk_free_alarm)
    reasons.push("The disk is nearly full. Publishers are blocked until there is room.");
  return [...new Set(reasons)];
}

/**
 * @param {Section | undefined} section
 * @param {string} name
 * @param {Visit} visit
 */
function pageOf(section, name, visit) {
  if (!section) return heading("No such page");
  if (!isAllowed(section))
    return heading(section.label, { about: `This page is for users with the ${section.tag} tag.` });
  try {
    return (section.item?.name === name ? section.item : section).page(visit);
  } catch (error) {
    return [heading(section.label), problem(error)];
  }
}

/** @param {Section | undefined} current */
function links(current) {
  return SECTIONS.filter(isAllowed).map((section) => {
    const attributes = { href: address(section.name), "aria-current": section === current && "page" };
    return html("a", attributes, icon(section.name), section.label);
  });
}

/**
 * @param {AbortSignal} signal
 * @param {() => void} logOut
 */
export function showShell(signal, logOut) {
  const navigation = html("nav", { "aria-label": "Pages" });
  const menu = iconButton("menu", "Menu", () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true")));
  const account = html(
    "footer",
    {},
    html("span", { class: "name", title: session.user.name }, session.user.name),
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("logout", "Log out", logOut),
  );
  const banner = html("div", { class: "banner" });
  const content = html("div", { class: "page" });
  const sidebar = html("aside", {}, html("header", {}, brand(), menu), navigation, account);
  replace(document.body, html("div", { class: "shell" }, sidebar, html("main", {}, banner, content)), toasts);

  let visit = new AbortController();
  function open() {
    visit.abort();
    visit = new AbortController();
    closeDialogs();
    const { page, query } = currentAddress();
    const name = page || "overview";
    const section = SECTIONS.find((section) => section.name === name || section.item?.name === name);
    menu.ariaExpanded = "false";
    update(navigation, links(section));
    replace(content, pageOf(section, name, { query, signal: visit.signal }));
    const title = content.querySelector("h1");
    document.title = `${title?.textContent} · Leveret`;
    title?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("hashchange", open, { signal });
  // Others may change the user's tags and virtual hosts. The polls report whatever makes this fail.
  addEventListener("hashchange", () => loadSession().catch(() => {}), { signal });
  health.addEventListener("change", () => update(banner, troubles().map(problem)), { signal });
  signal.addEventListener("abort", () => {
    visit.abort();
    replace(toasts);
  });
  followBroker(signal);
  open();
}
