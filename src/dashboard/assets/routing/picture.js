// Draws a graph. Every box is a link.

import { address } from "../lib/address.js";
import { svg } from "../lib/dom.js";
import { counted, exchangeName, shorten } from "../lib/format.js";
import { BOX, COLUMN_WIDTH, layOut, PORT_HEIGHT } from "./layout.js";

/** @import { Graph } from "./graph.js" */
/** @import { Box, Input } from "./layout.js" */

const MARGIN = 6;
/** The straight end of an edge, which carries its label. */
const LANE = 136;

/**
 * @param {Box} to
 * @param {Input} input
 * @param {number} port
 */
function drawEdge(to, { from, edge }, port) {
  const [startX, startY] = [from.x + BOX.width, from.y + from.height / 2];
  const endY = to.y + to.height / 2 + PORT_HEIGHT * (port - (to.inputs.length - 1) / 2);
  // The rows of a box are clear all the way back to its parent.
  const laneX = (to.parent === from ? from.x + COLUMN_WIDTH : to.x) - LANE;
  const curve = `M${startX} ${startY}C${startX + 44} ${startY} ${laneX - 44} ${endY} ${laneX} ${endY}H${to.x - 1}`;
  const isTaken = edge !== undefined && edge.taken.size > 0;
  const labels = [...(isTaken ? edge.taken : (edge?.labels ?? [])), edge?.isAlternate && "if unrouted"];
  const label = labels.filter(Boolean).join(", ");
  return svg(
    "g",
    { class: `edge${isTaken ? " taken" : ""}` },
    svg("title", {}, label),
    svg("path", { d: curve, class: (!edge || edge.isAlternate) && "dashed" }),
    svg("path", { d: `M${to.x - 6} ${endY - 4}l5 4-5 4` }),
    svg("text", { x: to.x - 12, y: endY - 5, "text-anchor": "end" }, shorten(label, 20)),
  );
}

/**
 * @param {string} vhost
 * @param {Box} box
 */
function drawBox(vhost, { vertex, more, x, y, height }) {
  const { kind, name, type, reached } = vertex;
  const title = more ? counted(more, "more binding") : exchangeName(name);
  const note = more ? "Open the list" : [type, kind].filter(Boolean).join(" ");
  const href =
    kind === "exchange" && !more ? address("routing", { vhost, exchange: name }) : address(kind, { vhost, name });
  const middle = y + height / 2;
  return svg(
    "a",
    { href, class: more ? "box more" : `box ${kind}${reached ? " reached" : ""}` },
    svg("title", {}, `${title} (${note}${reached && !more ? ", on the route" : ""})`),
    svg("rect", { x, y, width: BOX.width, height, rx: kind === "exchange" && !more ? 20 : 6 }),
    svg("text", { x: x + 16, y: middle - 2 }, shorten(title, 20)),
    svg("text", { x: x + 16, y: middle + 12, class: "note" }, note),
  );
}

/**
 * @param {string} vhost
 * @param {Graph} graph
 */
export function picture(vhost, graph) {
  const { boxes, ...size } = layOut(graph);
  const [width, height] = [size.width + 2 * MARGIN, size.height + 2 * MARGIN];
  const edges = boxes.flatMap((box) => box.inputs.map((input, port) => drawEdge(box, input, port)));
  edges.sort((one, other) => one.classList.length - other.classList.length);
  const attributes = {
    width,
    height,
    viewBox: `${-MARGIN} ${-MARGIN} ${width} ${height}`,
    class: graph.isTested && "tested",
  };
  return svg(
    "svg",
    attributes,
    edges,
    boxes.map((box) => drawBox(vhost, box)),
  );
}
