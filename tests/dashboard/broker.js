// A broker of the test's own, and clients for its HTTP API and for AMQP.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

import amqplib from "amqplib";

export const SHARDS = 3;

export const path = (fixed, ...names) => String.raw(fixed, ...names.map(encodeURIComponent));

export class Broker {
  #folder = mkdtempSync(join(tmpdir(), "leveret-dashboard-"));
  #process;
  #addresses = { http: "127.0.0.1:0" };
  #token;

  get origin() {
    return `http://${this.#addresses.http}`;
  }

  /** A second start takes the same HTTP port as the first. */
  async start() {
    const flags = ["--amqp-listen", "127.0.0.1:0", "--http-listen", this.#addresses.http, "--shards", SHARDS];
    flags.push("--data-dir", join(this.#folder, "data"), "--log-format", "json", "--log-level", "info");
    this.#process = spawn(process.env.LEVERET, flags, { stdio: ["ignore", "ignore", "pipe"] });
    this.#addresses = await new Promise((resolve, reject) => {
      const log = [];
      createInterface(this.#process.stderr).on("line", (line) => {
        log.push(line);
        if (line.includes('"message":"ready"')) resolve(JSON.parse(line));
      });
      this.#process.on("close", () => reject(new Error(`the broker did not start:\n${log.join("\n")}`)));
    });
    this.#token = await this.logIn("guest", "guest");
  }

  async stop() {
    assert.ok(this.#process.kill(), "the broker had died");
    assert.deepEqual(await once(this.#process, "exit"), [0, null]);
  }

  remove() {
    this.#process?.kill("SIGKILL");
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 5 });
  }

  /** Gives a token, or nothing if the login is refused. */
  async logIn(name, password) {
    const headers = { Authorization: `Basic ${Buffer.from(`${name}:${password}`).toString("base64")}` };
    const response = await fetch(`${this.origin}/api/session`, { method: "POST", headers });
    return (await response.json()).token;
  }

  /** Gives the reply's JSON, or nothing for an object that is not there. */
  async api(method, target, body) {
    const headers = { Authorization: `Bearer ${this.#token}`, "Content-Type": "application/json" };
    const response = await fetch(`${this.origin}/api/${target}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (method === "GET" && response.status === 404) return undefined;
    assert.ok(response.ok, `${method} ${target}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : undefined;
  }

  get = (target) => this.api("GET", target);

  queue = (name) => this.get(path`queues/%2F/${name}`);

  async bodies(queue) {
    const { items } = await this.get(path`queues/%2F/${queue}/messages?count=100`);
    return items.map((message) => message.payload);
  }

  async addUser(name, tags, pattern = ".*") {
    await this.api("PUT", path`users/${name}`, { password: "secret", tags });
    await this.api("PUT", path`permissions/%2F/${name}`, { configure: pattern, write: pattern, read: pattern });
  }

  /** Gives a channel with confirms, on a connection that ends with the test. */
  async channel(test, clientProperties = {}) {
    const connection = await amqplib.connect(`amqp://guest:guest@${this.#addresses.amqp}`, { clientProperties });
    const closed = new Promise((resolve) => connection.on("close", resolve).on("error", () => {}));
    test.after(() => Promise.race([closed, connection.close().catch(() => {})]));
    return Object.assign(await connection.createConfirmChannel(), { closed });
  }
}

/** Declares a queue that holds `bodies`. */
export async function fill(channel, queue, bodies, options = {}) {
  await channel.assertQueue(queue, options);
  for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body));
  await channel.waitForConfirms();
}
