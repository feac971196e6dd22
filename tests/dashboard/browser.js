// One broker and one Chromium for a file of tests, and a user's view of the dashboard for each test.
//
// Every test fails if its page throws, breaks its security policy, or asks another origin for anything.

import assert from "node:assert/strict";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

import { Broker } from "./broker.js";

const PATIENCE_MS = 20_000;

export const broker = new Broker();
let browser;

before(async () => {
  const launch = async () => (browser = await chromium.launch({ executablePath: process.env.CHROMIUM }));
  await Promise.all([launch(), broker.start()]);
});

after(async () => {
  await browser?.close();
  broker.remove();
});

/** Waits until `read` gives `expected`. */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(30)) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

class Dashboard {
  constructor(page) {
    this.page = page;
    this.dialog = page.getByRole("dialog");
  }

  async open(name, query = {}) {
    const old = await this.page.$("h1");
    await this.page.goto(`${broker.origin}/#/${name}?${new URLSearchParams(query)}`);
    await old?.waitForElementState("hidden");
    await this.page.locator("h1").waitFor();
  }

  card = (name) => this.page.getByRole("region", { name, exact: true });

  click = (name, within = this.page) => within.getByRole("button", { name, exact: true }).click();

  sees = (text, within = this.page) => within.getByText(text).first().waitFor();

  row = (text) => this.page.getByRole("row").filter({ hasText: text });

  column = (number, within = this.page) => within.locator(`td:nth-child(${number})`).allTextContents();

  figure = (label) => this.page.locator(`.figures dt:text-is("${label}") + dd`).textContent();

  /** Fills fields by their labels. An object stands for rows of key and value. */
  async fill(fields, within = this.page) {
    for (const [label, value] of Object.entries(fields)) {
      const field = within.getByLabel(label, { exact: true }).filter({ visible: true });
      if (typeof value === "object") await this.#fillPairs(within.getByRole("group", { name: label }), value);
      else if (typeof value === "boolean") await field.setChecked(value);
      else if (await field.evaluate((element) => element.tagName === "SELECT")) await field.selectOption(value);
      else await field.fill(value);
    }
  }

  async #fillPairs(group, pairs) {
    for (const [key, value] of Object.entries(pairs)) {
      await this.click("Add", group);
      await group.getByLabel("Key").last().fill(key);
      await group.getByLabel("Value").last().fill(value);
    }
  }

  /** Fills in the open dialog, sends it, and waits for it to succeed. */
  async answer(action, fields = {}) {
    await this.fill(fields, this.dialog);
    await this.click(action, this.dialog);
    const refusal = this.dialog.getByRole("alert");
    await eventually(async () => (await this.dialog.count()) === 0 || (await refusal.count()) > 0, true);
    assert.deepEqual(await refusal.allTextContents(), []);
  }

  async logIn(name, password) {
    await this.fill({ "User name": name, Password: password });
    await this.click("Log in");
  }

  /** Has the page poll now, as it does when its tab comes back, and waits for the replies. */
  async refresh() {
    const answered = this.page.waitForResponse(/\/api\/overview/);
    await this.page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
    await answered;
  }
}

/** Opens the login page. */
export async function visitor(test, options = {}) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => new URL(request.url()).origin === broker.origin || faults.push(request.url()));
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(broker.origin);
  return new Dashboard(page);
}

export async function loggedIn(test, name = "guest", options = {}) {
  const dashboard = await visitor(test, options);
  await dashboard.logIn(name, name === "guest" ? "guest" : "secret");
  await dashboard.page.getByRole("heading", { name: "Overview" }).waitFor();
  return dashboard;
}
