// The broker's totals, which are followed on every page so that the overview's charts have no holes.

import { PAST, pastOf, record } from "./ui/traffic.js";
import { get } from "./lib/api.js";
import { poll } from "./lib/live.js";
import { may } from "./lib/session.js";

/** @type {{overview?: Overview, node?: BrokerNode, history: import("./ui/traffic.js").History}} */
export const broker = { history: [] };

/** Fires `change` when `broker` does. */
export const brokerNews = new EventTarget();

/** @param {AbortSignal} signal */
export function followBroker(signal) {
  Object.assign(broker, { overview: undefined, node: undefined, history: [] });
  poll(
    signal,
    () => Promise.all([get("overview", broker.overview ? {} : PAST), may("monitoring") ? get("nodes") : []]),
    (/** @type {[Overview, BrokerNode[]]} */ [overview, [node]]) => {
      if (!broker.overview) broker.history = pastOf(overview, node?.uptime ?? Infinity);
      Object.assign(broker, { overview, node });
      record(broker.history, { ...overview.queue_totals, message_stats: overview.message_stats });
      brokerNews.dispatchEvent(new Event("change"));
    },
  );
}
