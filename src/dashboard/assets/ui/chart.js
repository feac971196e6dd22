// A line chart of the last few minutes. Its legend gives the latest values, or those under the pointer.

import { html, svg, update } from "../lib/dom.js";
import { clock, compact } from "../lib/format.js";

/** @typedef {{time: number, values: number[]}} Sample */

const HEIGHT = 190;
const MARGIN = { top: 10, right: 8, bottom: 24, left: 44 };
const SHORTEST_MS = 60_000;
export const LONGEST_MS = 600_000;
/** Samples further apart than this are not joined: nothing is known of the time between them. */
const GAP_MS = 35_000;

/**
 * A round number, such that four such steps reach `highest`.
 * @param {number} highest
 */
function gridStep(highest) {
  const least = Math.max(1, highest / 4);
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 3, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * Splits samples at their gaps.
 * @param {Sample[]} samples
 */
function runs(samples) {
  /** @type {Sample[][]} */
  const found = [];
  let previous = -Infinity;
  for (const sample of samples) {
    if (sample.time - previous > GAP_MS) found.push([]);
    found.at(-1)?.push(sample);
    previous = sample.time;
  }
  return found;
}

/**
 * @param {Sample[]} samples
 * @param {number} width
 */
function scales(samples, width) {
  const end = samples.at(-1)?.time ?? Date.now();
  const span = Math.max(SHORTEST_MS, end - (samples[0]?.time ?? end));
  const step = gridStep(Math.max(0, ...samples.flatMap((sample) => sample.values)));
  const [across, up] = [width - MARGIN.left - MARGIN.right, HEIGHT - MARGIN.top - MARGIN.bottom];
  return {
    times: [end - span, end - span / 2, end],
    levels: [0, 1, 2, 3, 4].map((level) => level * step),
    x: (/** @type {number} */ time) => Math.round(MARGIN.left + across * (1 - (end - time) / span)),
    y: (/** @type {number} */ value) => Math.round(MARGIN.top + up * (1 - value / (4 * step))),
  };
}

/** @typedef {ReturnType<typeof scales>} Scales */

/**
 * @param {Scales} scales
 * @param {number} width
 */
function axes({ times, levels, x, y }, width) {
  const anchors = ["start", "middle", "end"];
  return [
    levels.map((level) => [
      svg("path", { class: "grid", d: `M${MARGIN.left} ${y(level) + 0.5}H${width - MARGIN.right}` }),
      svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, compact(level)),
    ]),
    times.map((time, index) => svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchors[index] }, clock(time))),
  ];
}

/**
 * @param {Scales} scales
 * @param {Sample[]} samples
 * @param {number} index
 * @param {Sample} marked
 */
function series({ x, y }, samples, index, marked) {
  const lines = runs(samples).map((run) => {
    const points = run.map(({ time, values }) => `${x(time)} ${y(values[index] ?? 0)}`).join("L");
    const base = `V${y(0)}H${x(run[0]?.time ?? 0)}z`;
    return [svg("path", { class: "area", d: `M${points}${base}` }), svg("path", { class: "line", d: `M${points}` })];
  });
  const dot = svg("circle", { cx: x(marked.time), cy: y(marked.values[index] ?? 0), r: 3 });
  return svg("g", { class: `series-${index}` }, dot, lines);
}

/**
 * @param {AbortSignal} signal
 * @param {string[]} labels One for each of a sample's values.
 * @param {(value: number) => string} format
 */
export function chart(signal, labels, format) {
  const legend = html("dl", { class: "legend" });
  const plot = svg("svg", { height: HEIGHT, role: "img", "aria-label": `Chart over time: ${labels.join(", ")}` });
  const frame = html("div", {}, plot);
  /** @type {Sample[]} */
  let samples = [];
  /** @type {number | undefined} */
  let pointer;

  function draw() {
    const width = frame.clientWidth;
    const scale = scales(samples, width);
    const distance = (/** @type {Sample} */ sample) => Math.abs(scale.x(sample.time) - (pointer ?? width));
    const marked = samples.toSorted((one, other) => distance(one) - distance(other))[0];
    const entries = labels.map((label, index) =>
      html(
        "div",
        { class: `series-${index}` },
        html("dt", {}, label),
        html("dd", {}, marked ? format(marked.values[index] ?? 0) : "–"),
      ),
    );
    update(legend, entries);
    if (!marked || width === 0) return;
    const cursor = pointer !== undefined && [
      svg("path", { class: "cursor", d: `M${scale.x(marked.time)} ${MARGIN.top}V${scale.y(0)}` }),
      svg("text", { x: width - MARGIN.right, y: MARGIN.top - 1, "text-anchor": "end" }, clock(marked.time)),
    ];
    update(
      plot,
      axes(scale, width),
      labels.map((_, index) => series(scale, samples, index, marked)),
      cursor,
    );
  }

  frame.onpointermove = frame.onpointerleave = (event) => {
    pointer = event.type === "pointermove" ? event.clientX - frame.getBoundingClientRect().left : undefined;
    draw();
  };
  const sizes = new ResizeObserver(draw);
  sizes.observe(frame);
  signal.addEventListener("abort", () => sizes.disconnect());

  /** @param {Sample[]} latest */
  function show(latest) {
    samples = latest;
    draw();
  }
  return { element: html("div", { class: "chart" }, legend, frame), show };
}
