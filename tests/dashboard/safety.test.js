// Users' text stays text, and other sites cannot use a browser that is logged in.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";

import { fill, path } from "./broker.js";
import { broker, eventually, loggedIn } from "./browser.js";

const HOSTILE = `<img id=planted src=x onerror=alert(1)>"'&amp;/?#%2F+\\ ‮x`;

test("every file is served as it is in the source, with the protective headers", async () => {
  const source = new URL("../../src/dashboard/", import.meta.url);
  const assets = readdirSync(new URL("assets", source), { recursive: true }).filter((name) => name.includes("."));
  for (const name of ["", ...assets.map((name) => `assets/${name}`)]) {
    const response = await fetch(`${broker.origin}/${name}`);
    assert.equal(await response.text(), readFileSync(new URL(name || "index.html", source), "utf8"), name);
    assert.match(response.headers.get("Content-Security-Policy"), /^default-src 'none';.*frame-ancestors 'none'/);
    assert.equal(response.headers.get("X-Content-Type-Options"), "nosniff");
    const again = await fetch(response.url, { headers: { "If-None-Match": response.headers.get("ETag") } });
    assert.equal(again.status, 304);
  }
});

test("hostile names and bodies are shown as text on every page", async (t) => {
  const channel = await broker.channel(t, { connection_name: HOSTILE });
  await channel.assertExchange(HOSTILE, "direct");
  await fill(channel, HOSTILE, [], { arguments: { [HOSTILE]: HOSTILE } });
  await channel.bindQueue(HOSTILE, HOSTILE, HOSTILE);
  channel.publish(HOSTILE, HOSTILE, Buffer.from(HOSTILE), {
    headers: { "x-death": HOSTILE },
    contentType: "text/html",
  });
  channel.publish(HOSTILE, HOSTILE, Buffer.from([0xff, 0xfe]));
  await channel.waitForConfirms();
  await broker.addUser(HOSTILE, [HOSTILE]);
  await broker.api("PUT", path`vhosts/${HOSTILE}`, { description: HOSTILE });
  await broker.api("PUT", path`policies/%2F/${HOSTILE}`, {
    pattern: "^$",
    definition: { "dead-letter-exchange": HOSTILE },
  });

  const ui = await loggedIn(t);
  async function showsText(within = ui.page.getByRole("main")) {
    await within.getByText(HOSTILE).filter({ visible: true }).first().waitFor();
    assert.equal(await ui.page.locator("#planted").count(), 0);
  }
  for (const name of ["vhosts", "policies", "connections", "users", "exchanges", "queues"]) {
    await ui.open(name);
    await showsText();
    if (!["users", "exchanges", "queues"].includes(name)) continue;
    await ui.page.getByRole("link", { name: HOSTILE }).click();
    await eventually(() => ui.page.locator("h1").textContent(), HOSTILE);
  }
  await showsText(ui.card("Bindings"));
  await ui.click("(binary)");
  await ui.sees("//4=", ui.dialog);
  await ui.click("Close");
  await ui.click(HOSTILE);
  await showsText(ui.dialog);

  await ui.open("routing", { vhost: "/", exchange: HOSTILE, key: HOSTILE });
  await ui.click("Test route");
  await showsText(ui.card("Reaches 1 queue"));
  await ui.page.locator(".box.queue").click();
  await ui.click("Delete");
  await showsText(ui.dialog);
  await ui.answer("Delete queue");
  assert.equal(await broker.queue(HOSTILE), undefined);
});

test("a queue whose name is a dot is never taken for another", async (t) => {
  // A browser would turn the purge of `.`, at `queues/%2F/./contents`, into the deletion of `contents`.
  await fill(await broker.channel(t), ".", []);
  const ui = await loggedIn(t);
  await ui.open("queue", { vhost: "/", name: "." });
  await ui.sees("A browser cannot put the name “.” in an address.");
  assert.equal(await ui.page.getByRole("button", { name: "Purge" }).count(), 0);
});

test("the browser itself refuses to turn a string into markup", async (t) => {
  const ui = await loggedIn(t);
  const page = await ui.page.context().newPage();
  await page.goto(broker.origin);
  await assert.rejects(
    page.evaluate(() => (document.body.innerHTML = "<b>x</b>")),
    /TrustedHTML/,
  );
});

test("a page on another origin can neither act, read nor frame", async (t) => {
  await fill(await broker.channel(t), "precious", ["kept"]);
  const ui = await loggedIn(t);
  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end("<body>"));
  await once(site.listen(0, "127.0.0.1"), "listening");
  t.after(() => site.close().closeAllConnections());
  const page = await ui.page.context().newPage();
  await page.goto(`http://127.0.0.1:${site.address().port}`);

  const publish = `${broker.origin}/api/exchanges/%2F/amq.default/publish`;
  const body = JSON.stringify({
    routing_key: "precious",
    payload: "forged",
    payload_encoding: "string",
    properties: {},
  });
  const arrived = page.waitForResponse(publish);
  await page.evaluate(
    ([target, body]) =>
      void fetch(target, { method: "POST", mode: "no-cors", credentials: "include", body }).catch(() => {}),
    [publish, body],
  );
  assert.equal((await arrived).status(), 403);

  // The default password is no secret, so a page that knows it must get no further.
  for (const options of [{ credentials: "include" }, { headers: { Authorization: `Basic ${btoa("guest:guest")}` } }]) {
    for (const method of ["GET", "DELETE"]) {
      const request = [`${broker.origin}/api/queues/%2F/precious`, { method, ...options }];
      await assert.rejects(
        page.evaluate((request) => fetch(...request), request),
        /Failed to fetch/,
      );
    }
  }
  assert.deepEqual(await broker.bodies("precious"), ["kept"]);

  const blocked = page.waitForEvent("requestfailed");
  await page.evaluate(
    (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
    broker.origin,
  );
  assert.match((await blocked).failure().errorText, /BLOCKED_BY_RESPONSE/);
});
