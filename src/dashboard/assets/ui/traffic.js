// The two charts of the broker or of a queue: message rates and backlog.

import { count, perSecond, rate } from "../lib/format.js";
import { chart, LONGEST_MS } from "./chart.js";
import { card, sideBySide } from "./parts.js";

/** @typedef {{time: number, rates: number[], backlog: number[]}[]} History */

const COUNTERS = ["publish", "deliver_get", "ack"];
const LENGTHS = ["messages_ready", "messages_unacknowledged"];
const [AGE_SECONDS, STEP_SECONDS] = [LONGEST_MS / 1000, 5];

/** Asks the overview for the samples that `pastOf` reads. */
export const PAST = {
  lengths_age: AGE_SECONDS,
  lengths_incr: STEP_SECONDS,
  msg_rates_age: AGE_SECONDS,
  msg_rates_incr: STEP_SECONDS,
};

/**
 * What the broker recalls of the time since it started, moved to this browser's clock.
 * @param {Overview} overview
 * @param {number} uptime In milliseconds.
 * @returns {History}
 */
export function pastOf({ message_stats, queue_totals }, uptime) {
  // Samples come newest first, and a rate takes two of them.
  const counters = COUNTERS.map((name) => message_stats?.[`${name}_details`]?.samples ?? []);
  const lengths = LENGTHS.map((name) => queue_totals?.[`${name}_details`]?.samples ?? []);
  const past = (lengths[0] ?? []).slice(0, -1).map((_, age) => ({
    time: Date.now() - 1000 * STEP_SECONDS * (age + 0.5),
    rates: counters.map(
      (samples) => Math.max(0, (samples[age]?.sample ?? 0) - (samples[age + 1]?.sample ?? Infinity)) / STEP_SECONDS,
    ),
    backlog: lengths.map((samples) => samples[age]?.sample ?? 0),
  }));
  return past.filter(({ time }) => time > Date.now() - uptime).reverse();
}

/**
 * @param {History} history
 * @param {Traffic} traffic
 */
export function record(history, { message_stats, messages_ready = 0, messages_unacknowledged = 0 }) {
  const time = Date.now();
  const rates = COUNTERS.map((counter) => rate(message_stats, counter));
  history.push({ time, rates, backlog: [messages_ready, messages_unacknowledged] });
  history.splice(
    0,
    history.findIndex((sample) => sample.time >= time - LONGEST_MS),
  );
}

/** @param {AbortSignal} signal */
export function trafficCharts(signal) {
  const rates = chart(signal, ["Published", "Delivered", "Acknowledged"], perSecond);
  const backlog = chart(signal, ["Ready", "Unacknowledged"], count);
  return {
    element: sideBySide(card("Message rates", rates.element), card("Backlog", backlog.element)),
    /** @param {History} history */
    show(history) {
      rates.show(history.map(({ time, rates }) => ({ time, values: rates })));
      backlog.show(history.map(({ time, backlog }) => ({ time, values: backlog })));
    },
  };
}
