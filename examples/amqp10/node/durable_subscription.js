// A durable subscription gathers messages while its subscriber is away.

import { once } from "node:events";
import { close, connect, receive, send } from "./common.js";

// The container id and the link's name together identify the subscription.
const subscription = { name: "prices", source: { address: "/prices/>", durable: 2, expiry_policy: "never" } };

let subscriber = connect("shop");
await receive(subscriber, subscription);
await close(subscriber);

const publisher = connect("market");
await send(publisher, "/prices/tea", "tea costs 3");
await close(publisher);

subscriber = connect("shop");
const { receiver, next } = await receive(subscriber, subscription);
console.log("while away:", await next());
// Closing the link unsubscribes.
receiver.close();
await once(receiver, "receiver_close");
await close(subscriber);
