// The pages about queues, exchanges, messages and connections.

import assert from "node:assert/strict";
import { test } from "node:test";

import { fill, SHARDS } from "./broker.js";
import { broker, eventually, loggedIn } from "./browser.js";

const numbered = (prefix, count) => Array.from({ length: count }, (_, n) => prefix + String(n).padStart(3, "0"));

test("the overview follows the backlog, and shows each shard", async (t) => {
  const ui = await loggedIn(t);
  await eventually(() => ui.figure("Messages"), "0");
  await fill(await broker.channel(t), "backlog", numbered("m", 7));
  await eventually(() => ui.figure("Messages"), "7");
  await eventually(() => ui.card("Backlog").locator("dd").allTextContents(), ["7", "0"]);
  const line = await ui.card("Backlog").locator(".series-0 .line").getAttribute("d");
  const heights = line.split("L").map((point) => Number(point.split(" ")[1]));
  assert.ok(heights.at(-1) < heights[0], `the line does not rise: ${line}`);
  await eventually(() => ui.card("Shards").getByRole("progressbar").count(), SHARDS);
});

test("the broker searches, sorts and pages the list, and the address recalls how", async (t) => {
  const names = numbered("list-", 120);
  await broker.api("POST", "definitions/%2F", { queues: names.map((name) => ({ name, durable: true })) });
  await fill(await broker.channel(t), "list-077", ["a", "b"]);
  const ui = await loggedIn(t);
  await ui.open("queues");
  await ui.fill({ "Search queues": "list-" });
  await eventually(() => ui.column(1), names.slice(0, 50));
  await ui.click("Next");
  await eventually(() => ui.column(1), names.slice(50, 100));
  await ui.page.reload();
  await ui.sees("51–100 of 120");
  await ui.click("Ready");
  await eventually(async () => (await ui.column(1))[0], "list-077");
  await ui.open("queues", { search: "list-11", page: 9 });
  await eventually(() => ui.column(1), names.slice(110));
});

test("a queue is created, bound, moved, purged and deleted", async (t) => {
  const ui = await loggedIn(t);
  await ui.open("queues");
  await ui.click("New queue");
  await ui.fill({ Name: "life", Arguments: { "x-max-length": "many" } }, ui.dialog);
  await ui.click("Create queue");
  await ui.sees("x-max-length", ui.dialog.getByRole("alert"));
  await ui.answer("Create queue", { Value: "10" });
  const { arguments: declared, shard } = await broker.queue("life");
  assert.equal(declared["x-max-length"], 10);

  const keys = async () => (await broker.get("bindings/%2F/e/amq.topic/q/life")).map((it) => it.routing_key);
  await ui.click("New binding");
  await ui.answer("Bind", { "From exchange": "amq.topic", "Binding key": "a/b.#" });
  assert.deepEqual(await keys(), ["a/b.#"]);
  await ui.click("Remove", ui.row("amq.topic"));
  await ui.answer("Remove binding");
  assert.deepEqual(await keys(), []);

  const channel = await broker.channel(t);
  await fill(channel, "life", ["a", "b"], { maxLength: 10 });
  const target = (shard + 1) % SHARDS;
  await ui.click("Move to shard");
  await ui.answer("Move queue", { Shard: String(target) });
  assert.equal((await broker.queue("life")).shard, target);

  await ui.click("Purge");
  await ui.click("Cancel");
  assert.deepEqual(await broker.bodies("life"), ["a", "b"]);
  await ui.click("Purge");
  await ui.answer("Purge queue");
  assert.deepEqual(await broker.bodies("life"), []);

  await channel.consume("life", () => {}, { consumerTag: "worker-1" });
  await ui.refresh();
  await ui.sees("worker-1", ui.card("Consumers"));
  await ui.click("Delete");
  await ui.answer("Delete queue");
  assert.equal(await broker.queue("life"), undefined);
  await ui.open("queue", { vhost: "/", name: "life" });
  await ui.sees("does not exist");
});

test("dead letters are browsed, searched, replayed and moved", async (t) => {
  const channel = await broker.channel(t);
  const bodies = numbered("job ", 25);
  await fill(channel, "dead", []);
  await fill(channel, "parked", []);
  await fill(channel, "work", bodies, { deadLetterExchange: "", deadLetterRoutingKey: "dead" });
  for (let left = bodies.length; left > 0; left--) channel.reject(await channel.get("work"), false);
  await eventually(() => broker.bodies("dead"), bodies);

  const ui = await loggedIn(t);
  await ui.open("queue", { vhost: "/", name: "dead" });
  const messages = ui.card("Messages");
  await eventually(() => ui.column(2, messages), bodies.slice(0, 20));
  await ui.click("Next", messages);
  await eventually(() => ui.column(2, messages), bodies.slice(20));
  await ui.click("job 021");
  await ui.sees("rejected in work", ui.dialog);
  await ui.click("Close");

  await ui.row("job 023").getByRole("checkbox").check();
  await ui.click("Replay 1");
  await ui.answer("Replay");
  await eventually(() => broker.bodies("work"), ["job 023"]);

  await ui.fill({ "Search messages": "job 01" });
  await ui.click("Search");
  await eventually(() => ui.column(2, messages), bodies.slice(10, 20));
  await ui.click("Move matches");
  await ui.answer("Move", { Queue: "parked", "At most": "4" });
  await ui.sees("Moved 4 messages.");
  await eventually(() => broker.bodies("parked"), bodies.slice(10, 14));
  await eventually(() => ui.column(2, messages), bodies.slice(14, 20));
});

test("an exchange is created, bound, published to and deleted", async (t) => {
  const channel = await broker.channel(t);
  await fill(channel, "inbox", []);
  const ui = await loggedIn(t);
  await ui.open("exchanges");
  await ui.click("New exchange");
  await ui.answer("Create exchange", { Name: "mail", Type: "topic" });
  await ui.click("New binding");
  await ui.answer("Bind", { Name: "inbox", "Binding key": "to.*" });

  await ui.page.getByRole("main").getByRole("link", { name: "Publish" }).click();
  const [Headers, Properties] = [{ id: "9007199254740993", n: "5", text: '"5"' }, { message_id: "17" }];
  await ui.fill({ "Routing key": "nobody", Body: "héllo", Headers, Properties });
  await ui.click("Publish");
  await ui.sees("reached no queue");
  await ui.fill({ "Routing key": "to.me" });
  await ui.click("Publish");
  await ui.sees("Published.");
  await ui.open("queue", { vhost: "/", name: "inbox" });
  await ui.click("héllo");
  await ui.sees('"id": 9007199254740993', ui.dialog);
  const { content, properties } = await channel.get("inbox");
  const { headers, messageId, deliveryMode } = properties;
  assert.deepEqual([content.toString(), headers.n, headers.text, messageId, deliveryMode], ["héllo", 5, "5", "17", 2]);

  await ui.open("exchange", { vhost: "/", name: "mail" });
  await ui.click("Delete");
  await ui.answer("Delete exchange");
  assert.equal(await broker.get("exchanges/%2F/mail"), undefined);
});

test("the picture stays small, and shows a route that it had left out", async (t) => {
  const names = numbered("tenant-", 500);
  const bind = (source, destination_type, destination, routing_key) => ({
    source,
    destination_type,
    destination,
    routing_key,
  });
  await broker.api("POST", "definitions/%2F", {
    exchanges: [
      { name: "front", type: "topic" },
      { name: "tenants", type: "direct" },
    ],
    queues: ["audit", ...names].map((name) => ({ name, durable: true })),
    bindings: [
      bind("front", "exchange", "tenants", "*"),
      bind("front", "queue", "audit", "audit.#"),
      bind("tenants", "exchange", "front", "loop"),
      ...names.map((name) => bind("tenants", "queue", name, name)),
    ],
  });
  const ui = await loggedIn(t);
  await ui.open("routing");
  await ui.page.getByRole("link", { name: "495 more bindings" }).waitFor();
  await ui.fill({ Exchange: "front", "Routing key": "tenant-321" });
  await ui.click("Test route");

  const { queues, missed } = await broker.api("POST", "exchanges/%2F/front/route", { routing_key: "tenant-321" });
  await ui.sees(queues[0].path[1].reason, ui.card("Reaches 1 queue"));
  await ui.sees(missed.find((step) => step.destination === "audit").reason, ui.card("Not matched"));
  const reached = await ui.page.locator(".box.reached text:not(.note)").allTextContents();
  assert.deepEqual(reached, ["front", "tenants", "tenant-321"]);
  assert.equal(await ui.page.locator(".edge.taken").count(), 2);
  assert.ok((await ui.page.locator(".box").count()) < 20);
});

test("a connection is looked at and closed", async (t) => {
  const channel = await broker.channel(t, { connection_name: "billing" });
  const ui = await loggedIn(t);
  await ui.open("connections");
  await ui.row("billing").getByRole("link").click();
  await ui.sees("connection_name: billing");
  await ui.sees("confirms", ui.card("Channels"));
  await ui.click("Close");
  await ui.answer("Close connection");
  assert.match((await channel.closed).message, /320/);
});
