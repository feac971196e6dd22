// Places a graph from left to right, as a forest: each vertex has rows within those of the first exchange that leads to it.

/** @import { Edge, Graph, Vertex } from "./graph.js" */

export const BOX = { width: 180, height: 40 };
/** Each edge ends at a port of its own, so that its label has room. */
export const PORT_HEIGHT = 20;
export const COLUMN_WIDTH = BOX.width + 204;
const GAP = 10;

/**
 * `more` stands for the bindings of `vertex` that are not drawn.
 * @typedef {{vertex: Vertex, more?: number, x: number, y: number, height: number, inputs: Input[], parent?: Box}} Box
 * @typedef {{from: Box, edge?: Edge}} Input
 */

/** @param {Vertex} vertex */
function undrawn({ bindings = 0, edges }) {
  return bindings - [...edges.values()].reduce((sum, edge) => sum + edge.labels.size, 0);
}

/** @param {Graph} graph */
export function layOut(graph) {
  const vertices = [...graph.vertices.values()];
  /** @type {Map<Vertex, number>} */
  const inputs = new Map();
  for (const { edges } of vertices) for (const to of edges.keys()) inputs.set(to, (inputs.get(to) ?? 0) + 1);
  /** @type {Map<Vertex, Box>} */
  const placed = new Map();
  /** @type {Box[]} */
  const boxes = [];
  let bottom = 0;

  /**
   * @param {Vertex} vertex
   * @param {Box} [parent]
   */
  function place(vertex, parent) {
    const x = parent ? parent.x + COLUMN_WIDTH : 0;
    const height = Math.max(BOX.height, PORT_HEIGHT * (inputs.get(vertex) ?? 0));
    const top = bottom;
    /** @type {Box} */
    const box = { vertex, x, y: top, height, inputs: [], parent };
    placed.set(vertex, box);
    boxes.push(box);
    // The route comes first, so that it is in sight.
    const targets = [...vertex.edges.keys()].sort(
      (one, other) => Number(other.reached ?? 0) - Number(one.reached ?? 0),
    );
    for (const to of targets) if (!placed.has(to)) place(to, box);
    const more = undrawn(vertex);
    if (more > 0) {
      boxes.push({ vertex, more, x: x + COLUMN_WIDTH, y: bottom, height: BOX.height, inputs: [{ from: box }] });
      bottom += BOX.height + GAP;
    }
    bottom = Math.max(bottom, top + height + GAP);
    box.y = top + Math.min(2 * (BOX.height + GAP), (bottom - GAP - top - height) / 2);
  }

  // Whatever is left after the sources is on a cycle.
  for (const vertex of [...vertices.filter((vertex) => !inputs.has(vertex)), ...vertices]) {
    if (placed.has(vertex)) continue;
    place(vertex);
    bottom += GAP;
  }
  for (const from of [...placed.values()].sort((one, other) => one.y - other.y)) {
    for (const [to, edge] of from.vertex.edges) placed.get(to)?.inputs.push({ from, edge });
  }
  // Nothing stands to the right of a queue, so it can move beyond all of its exchanges.
  for (const box of placed.values()) {
    if (box.vertex.kind === "queue") box.x = COLUMN_WIDTH + Math.max(...box.inputs.map(({ from }) => from.x));
  }
  return { boxes, width: Math.max(...boxes.map(({ x }) => x)) + BOX.width, height: bottom - 2 * GAP };
}
