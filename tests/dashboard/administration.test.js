// Logging in, and the pages about virtual hosts, users, policies and definitions.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { fill } from "./broker.js";
import { broker, eventually, loggedIn, visitor } from "./browser.js";

test("a login survives a reload, sets no cookie, and ends on the broker too", async (t) => {
  await broker.api("PUT", "users/zo%C3%AB", { password: "pä:ss", tags: ["management"] });
  const ui = await visitor(t);
  await ui.logIn("zoë", "wrong");
  await ui.sees("The user name or password is wrong.");
  await ui.logIn("zoë", "pä:ss");
  await ui.sees("Message rates");
  await ui.page.reload();
  await ui.sees("Message rates");
  assert.deepEqual(await ui.page.context().cookies(), []);

  const headers = { Authorization: `Bearer ${await ui.page.evaluate(() => sessionStorage.getItem("leveret.token"))}` };
  const status = async () => (await fetch(`${broker.origin}/api/whoami`, { headers })).status;
  assert.equal(await status(), 200);
  await ui.click("Log out");
  await ui.sees("User name");
  assert.equal(await status(), 401);
});

test("tags decide what is shown", async (t) => {
  const common = ["Overview", "Queues", "Exchanges", "Routing", "Publish", "Connections"];
  const more = {
    management: [],
    monitoring: [],
    policymaker: ["Policies"],
    administrator: ["Policies", "Virtual hosts", "Users", "Definitions"],
  };
  const ui = await visitor(t);
  for (const [tag, pages] of Object.entries(more)) {
    await broker.addUser(tag, [tag]);
    await ui.logIn(tag, "secret");
    await eventually(() => ui.figure("Queues"), "0");
    assert.deepEqual(await ui.page.getByRole("navigation").getByRole("link").allTextContents(), [...common, ...pages]);
    assert.equal(await ui.card("Shards").count(), Number(tag === "monitoring" || tag === "administrator"), tag);
    assert.deepEqual(await ui.page.getByRole("alert").allTextContents(), [], tag);
    await ui.click("Log out");
  }
});

test("a missing permission is explained, and only a lost login logs out", async (t) => {
  await fill(await broker.channel(t), "guarded", ["kept"]);
  await broker.addUser("limited", ["management"], "^mine$");
  const ui = await loggedIn(t, "limited");
  await ui.open("users");
  await ui.sees("for users with the administrator tag");
  await ui.open("queue", { vhost: "/", name: "guarded" });
  await ui.click("Purge");
  await ui.click("Purge queue");
  await ui.sees("refused", ui.dialog.getByRole("alert"));
  assert.deepEqual(await broker.bodies("guarded"), ["kept"]);
  await broker.api("DELETE", "users/limited");
  await ui.sees("Your session has ended.");
});

test("a virtual host is created, limited, used and deleted", async (t) => {
  const ui = await loggedIn(t);
  await ui.open("vhosts");
  await ui.click("New virtual host");
  await ui.answer("Create virtual host", { Name: "shop/eu", Description: "Europe" });
  assert.equal((await broker.get("vhosts/shop%2Feu")).description, "Europe");
  await ui.click("Limits", ui.row("shop/eu"));
  await ui.answer("Save limits", { "Most queues": "3" });
  assert.deepEqual((await broker.get("vhost-limits/shop%2Feu"))[0].value, { "max-queues": 3 });

  await broker.api("PUT", "queues/shop%2Feu/only", {});
  await ui.open("queues");
  await ui.fill({ "Virtual host": "shop/eu" });
  await eventually(() => ui.column(2), ["shop/eu"]);

  await ui.open("vhosts");
  await ui.click("Delete", ui.row("shop/eu"));
  await ui.fill({ "Type its name to confirm": "shop" });
  await ui.click("Delete virtual host");
  await ui.sees("That is not its name.");
  await ui.answer("Delete virtual host", { "Type its name to confirm": "shop/eu" });
  assert.equal(await broker.get("vhosts/shop%2Feu"), undefined);
});

test("a user is created, given permissions, edited and deleted", async (t) => {
  const ui = await loggedIn(t);
  await ui.open("users");
  await ui.click("New user");
  await ui.fill({ Name: "guest", Password: "first" }, ui.dialog);
  await ui.click("Create user");
  await ui.sees("That name is taken.");
  await ui.answer("Create user", { Name: "app", management: true });

  await ui.click("Set permission");
  await ui.answer("Save permission", { Configure: "", Write: "^app\\." });
  await ui.click("Edit", ui.card("Permissions"));
  await ui.answer("Save permission", { Read: "^in$" });
  const { configure, write, read } = await broker.get("permissions/%2F/app");
  assert.deepEqual([configure, write, read], ["", "^app\\.", "^in$"]);

  for (const exchange of ["amq.topic", "other"]) {
    await ui.click("Set topic permission");
    await ui.answer("Save topic permission", { "Topic exchange": exchange, Write: "^eu" });
  }
  await ui.click("Remove", ui.row("other"));
  await ui.answer("Remove topic permission");
  const topics = await broker.get("users/app/topic-permissions");
  assert.deepEqual(
    topics.map((it) => [it.exchange, it.write]),
    [["amq.topic", "^eu"]],
  );

  await ui.click("Edit", ui.page.locator(".heading"));
  await ui.answer("Save user", { monitoring: true });
  assert.deepEqual((await broker.get("users/app")).tags, ["management", "monitoring"]);
  assert.ok(await broker.logIn("app", "first"), "editing the tags changed the password");
  await ui.click("Delete");
  await ui.answer("Delete user");
  assert.equal(await broker.get("users/app"), undefined);
});

test("a policy is created, edited and deleted", async (t) => {
  await fill(await broker.channel(t), "capped", []);
  const effective = async () => (await broker.queue("capped")).effective_policy_definition;
  const ui = await loggedIn(t);
  await ui.open("policies");
  await ui.click("New policy");
  await ui.answer("Save policy", { Name: "cap", Pattern: "^capped$", Key: "max-length", Value: "5" });
  assert.deepEqual(await effective(), { "max-length": 5 });
  await ui.click("Edit");
  await ui.answer("Save policy", { Definition: { "dead-letter-exchange": "amq.fanout" } });
  assert.deepEqual(await effective(), { "max-length": 5, "dead-letter-exchange": "amq.fanout" });
  await ui.click("Delete");
  await ui.answer("Delete policy");
  assert.deepEqual(await broker.get("policies"), []);
});

test("definitions are exported and imported, and a bad file has its problems listed", async (t) => {
  await broker.api("PUT", "queues/%2F/exported", { durable: true });
  const ui = await loggedIn(t);
  await ui.open("definitions");
  const [download] = await Promise.all([ui.page.waitForEvent("download"), ui.click("Download")]);
  const exported = readFileSync(await download.path());
  await broker.api("DELETE", "queues/%2F/exported");

  async function choose(buffer) {
    await ui.page.getByLabel("File").setInputFiles({ name: "all.json", mimeType: "application/json", buffer });
    await ui.click("Import");
  }
  const queues = ["a", "b"].map((name) => ({ name, vhost: "/", durable: true, arguments: { "x-max-length": "?" } }));
  await choose(Buffer.from(JSON.stringify({ queues })));
  await ui.click("Import definitions");
  await eventually(() => ui.dialog.getByRole("listitem").count(), 2);
  await ui.click("Cancel");
  await choose(exported);
  await ui.answer("Import definitions");
  assert.equal((await broker.queue("exported")).durable, true);
});

test("a lost broker is announced, and so is its return", async (t) => {
  const ui = await loggedIn(t);
  await broker.stop();
  await ui.sees("The broker is not answering");
  await broker.start();
  await ui.sees("Your session has ended.");
  await ui.logIn("guest", "guest");
  await ui.sees("Message rates");
  assert.deepEqual(await ui.page.getByRole("alert").allTextContents(), []);
});
