// A queue keeps each message until one consumer has accepted it.

import { close, connect, receive, send } from "./common.js";

const connection = connect("work-queue");
for (const number of [0, 1, 2]) {
  await send(connection, "queue://jobs", `job ${number}`);
}

const jobs = await receive(connection, "queue://jobs");
for (let done = 0; done < 3; done++) {
  console.log("did", await jobs.next());
}
await close(connection);
