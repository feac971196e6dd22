// What the examples share.

import { on, once } from "node:events";
import rhea from "rhea";

const url = new URL(process.env.AMQP_URL ?? "amqp://guest:guest@127.0.0.1:5672");

/** A durable subscription belongs to the container id that made it. */
export function connect(containerId) {
  return rhea.create_container({ id: containerId }).connect({
    host: url.hostname,
    port: url.port || 5672,
    username: decodeURIComponent(url.username),
    password: decodeURIComponent(url.password),
    reconnect: false,
  });
}

export async function close(connection) {
  connection.close();
  await once(connection, "connection_close");
}

/** Resolves once the broker has accepted the message. */
export async function send(connection, address, body) {
  const sender = connection.open_sender(address);
  await once(sender, "sendable");
  sender.send({ body, durable: true });
  await once(sender, "accepted");
  sender.close();
}

/** Resolves once the link is attached. rhea accepts each message as it arrives. */
export async function receive(connection, options) {
  const receiver = connection.open_receiver(options);
  const messages = on(receiver, "message");
  await once(receiver, "receiver_open");
  return { receiver, next: async () => (await messages.next()).value[0].message.body };
}
