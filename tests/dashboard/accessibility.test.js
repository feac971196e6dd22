// The keyboard, labels, contrast, themes and narrow screens.

import assert from "node:assert/strict";
import { test } from "node:test";

import axe from "axe-core";

import { fill } from "./broker.js";
import { broker, eventually, loggedIn, visitor } from "./browser.js";

const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

async function tabTo(page, name) {
  for (let presses = 0; (await focused(page)) !== name; presses++) {
    assert.ok(presses < 60, `Tab never reaches ${name}`);
    await page.keyboard.press("Tab");
  }
}

test("the keyboard alone purges a queue, and refreshes leave the focus where it is", async (t) => {
  const channel = await broker.channel(t);
  await fill(channel, "keys-a", ["1"]);
  await fill(channel, "keys-b", ["1", "2"]);
  const ui = await visitor(t);
  const { page } = ui;
  await ui.sees("User name");
  for (const key of ["Tab", "Enter"]) await page.keyboard.type("guest").then(() => page.keyboard.press(key));
  await eventually(() => focused(page), "Overview");
  await tabTo(page, "Queues");
  await page.keyboard.press("Enter");
  await ui.sees("keys-a");
  await tabTo(page, "Ready");
  await page.keyboard.press("Enter");
  await eventually(() => ui.column(1), ["keys-b", "keys-a"]);
  assert.equal(await focused(page), "Ready");

  await tabTo(page, "keys-a");
  await fill(channel, "keys-a", ["2", "3"]);
  await eventually(() => ui.column(1), ["keys-a", "keys-b"]);
  assert.equal(await focused(page), "keys-a");

  await page.keyboard.press("Enter");
  await ui.sees("Purge");
  await tabTo(page, "Purge");
  await page.keyboard.press("Enter");
  assert.equal(await focused(page), "Cancel");
  await page.keyboard.press("Escape");
  assert.equal(await focused(page), "Purge");
  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await eventually(() => ui.figure("Ready"), "0");
  assert.equal(await focused(page), "Purge");
  assert.deepEqual(await broker.bodies("keys-a"), []);
});

test("the theme follows the system until it is switched", async (t) => {
  const ui = await loggedIn(t, "guest", { colorScheme: "dark" });
  const red = () => ui.page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]));
  assert.ok((await red()) < 50);
  await ui.click("Switch between light and dark");
  await ui.page.reload();
  assert.ok((await red()) > 200);
});

test("pages pass axe's checks in both themes, and fit a phone", async (t) => {
  const name = `long-${"x".repeat(200)}`;
  const channel = await broker.channel(t);
  await fill(channel, name, ["body ".repeat(100)]);
  await channel.bindQueue(name, "amq.topic", "#");
  const ui = await loggedIn(t);
  const { page } = ui;
  await page.evaluate(axe.source);

  async function check(label) {
    await eventually(() => page.getByText("Loading…").count(), 0);
    const passes = [
      ["light", 1280, {}],
      ["dark", 360, { runOnly: ["color-contrast"] }],
    ];
    for (const [colorScheme, width, rules] of passes) {
      await Promise.all([page.emulateMedia({ colorScheme }), page.setViewportSize({ width, height: 900 })]);
      const { violations } = await page.evaluate((rules) => window.axe.run({ preload: false, ...rules }), rules);
      assert.deepEqual(
        violations.map(({ id, nodes }) => `${label}, ${colorScheme}: ${id} at ${nodes[0].html}`),
        [],
      );
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${label} is too wide`);
    }
  }

  const queries = { queue: { vhost: "/", name }, user: { name: "guest" } };
  for (const label of ["overview", "queues", "queue", "connections", "publish", "user", "definitions"]) {
    await ui.open(label, queries[label]);
    await check(label);
  }
  await ui.open("routing", { exchange: "amq.topic" });
  await ui.click("Test route");
  await ui.sees("Reaches 1 queue");
  await check("routing");
  await ui.click("Menu");
  await page.getByRole("link", { name: "Policies" }).click();
  await ui.click("New policy");
  await check("a dialog");
});
