// Each subscriber gets a copy of what matches its pattern, in either dialect.

import { close, connect, receive, send } from "./common.js";

const connection = connect("wildcard");
const subscribers = [];
for (const [pattern, expected] of Object.entries({ "/orders/*": 1, "/orders/>": 2, "orders.#": 3 })) {
  subscribers.push({ pattern, expected, inbox: await receive(connection, pattern) });
}

for (const topic of ["/orders", "/orders/created/v1", "/orders/created"]) {
  await send(connection, topic, topic);
}

for (const { pattern, expected, inbox } of subscribers) {
  for (let heard = 0; heard < expected; heard++) {
    console.log(pattern, "heard", await inbox.next());
  }
}
await close(connection);
