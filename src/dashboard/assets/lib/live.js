// Keeps what is on the page fresh, and tells the shell what stands in the way.

const INTERVAL_MS = 2000;
/** After a slow reply, wait this many times as long as it took: an open page must not keep the broker busy. */
const REST_FACTOR = 5;

/** @type {Set<() => Promise<void>>} */
const running = new Set();
/** @type {Map<unknown, unknown>} */
const failures = new Map();

/** Fires `change` after each poll. */
export const health = new EventTarget();

/** The errors of the polls whose last attempt failed. */
export const currentFailures = () => [...failures.values()];

/**
 * Loads and shows something now and then every few seconds, until `signal` is aborted.
 * Gives a function that does so at once. A reply that a later request has overtaken is dropped.
 * @template Data
 * @param {AbortSignal} signal
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => void} show
 */
export function poll(signal, load, show) {
  let timer = 0;
  let latest = 0;
  async function run() {
    if (signal.aborted) return;
    clearTimeout(timer);
    const turn = ++latest;
    const isStale = () => signal.aborted || turn !== latest;
    const started = performance.now();
    try {
      const data = await load();
      if (isStale()) return;
      show(data);
      failures.delete(run);
    } catch (error) {
      if (isStale()) return;
      failures.set(run, error);
    }
    health.dispatchEvent(new Event("change"));
    const rest = Math.max(INTERVAL_MS, Math.min(30_000, REST_FACTOR * (performance.now() - started)));
    timer = setTimeout(() => document.hidden || run(), rest);
  }
  if (signal.aborted) return run;
  running.add(run);
  signal.addEventListener("abort", () => {
    running.delete(run);
    failures.delete(run);
    health.dispatchEvent(new Event("change"));
  });
  run();
  return run;
}

/** Runs every poll now, as after a change. */
export function refresh() {
  for (const run of running) run();
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
