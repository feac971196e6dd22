// Every page, and the tag that it takes.

import { connectionPage } from "./pages/connection.js";
import { connectionsPage } from "./pages/connections.js";
import { definitionsPage } from "./pages/definitions.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { publishPage } from "./pages/publish.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { routingPage } from "./pages/routing.js";
import { userPage } from "./pages/user.js";
import { usersPage } from "./pages/users.js";
import { vhostsPage } from "./pages/vhosts.js";

/**
 * An entry of the navigation. `item` is the page of one of the things that it lists.
 * @typedef {object} Section
 * @property {import("./ui/icons.js").IconName} name
 * @property {string} label
 * @property {(visit: Visit) => Child} page
 * @property {{name: string, page: (visit: Visit) => Child}} [item]
 * @property {string} [tag]
 */

/** @type {Section[]} */
export const SECTIONS = [
  { name: "overview", label: "Overview", page: overviewPage },
  { name: "queues", label: "Queues", page: queuesPage, item: { name: "queue", page: queuePage } },
  { name: "exchanges", label: "Exchanges", page: exchangesPage, item: { name: "exchange", page: exchangePage } },
  { name: "routing", label: "Routing", page: routingPage },
  { name: "publish", label: "Publish", page: publishPage },
  {
    name: "connections",
    label: "Connections",
    page: connectionsPage,
    item: { name: "connection", page: connectionPage },
  },
  { name: "policies", label: "Policies", page: policiesPage, tag: "policymaker" },
  { name: "vhosts", label: "Virtual hosts", page: vhostsPage, tag: "administrator" },
  { name: "users", label: "Users", page: usersPage, item: { name: "user", page: userPage }, tag: "administrator" },
  { name: "definitions", label: "Definitions", page: definitionsPage, tag: "administrator" },
];
