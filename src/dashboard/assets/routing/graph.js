// The part of a virtual host's topology that fits in a picture.
//
// However large the topology, a graph takes a bounded number of small requests. It counts what it leaves out, and a
// tested route is added whether or not its bindings were among those fetched.

import { exchangePath, get, getIfAny, within } from "../lib/api.js";

const EXCHANGES_FETCHED = 40;
const BINDINGS_OF_EACH = 6;
const BINDINGS_OF_CHOSEN = 24;
/** How many of a route's queues, and of the bindings that it missed, are drawn and explained. */
export const STEPS_SHOWN = 24;

/**
 * @typedef {object} Vertex
 * @property {"queue" | "exchange"} kind
 * @property {string} name
 * @property {string} [type] Of an exchange.
 * @property {number} [bindings] How many lead from an exchange, if they were fetched.
 * @property {boolean} [reached]
 * @property {Map<Vertex, Edge>} edges
 */

/**
 * Every known binding from one vertex to another, by label.
 * @typedef {{labels: Set<string>, taken: Set<string>, isAlternate?: boolean}} Edge
 */

/** @param {Link} link */
function labelOf({ routing_key, arguments: conditions }) {
  const pairs = Object.entries(conditions ?? {}).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  return [routing_key, ...pairs].filter(Boolean).join(" ");
}

export class Graph {
  /** @type {Map<string, Vertex>} */
  vertices = new Map();
  /** How many of the virtual host's exchanges were not looked at. */
  exchangesLeftOut = 0;
  isTested = false;

  /**
   * @param {Vertex["kind"]} kind
   * @param {string} name
   */
  vertex(kind, name) {
    /** @type {Vertex} */
    const vertex = this.vertices.get(`${kind} ${name}`) ?? { kind, name, edges: new Map() };
    this.vertices.set(`${kind} ${name}`, vertex);
    return vertex;
  }

  /**
   * @param {Vertex} from
   * @param {Vertex} to
   */
  edge(from, to) {
    /** @type {Edge} */
    const edge = from.edges.get(to) ?? { labels: new Set(), taken: new Set() };
    from.edges.set(to, edge);
    return edge;
  }

  /** @param {Link} link */
  add(link, isTaken = false) {
    const [from, to] = [this.vertex("exchange", link.source), this.vertex(link.destination_type, link.destination)];
    const edge = this.edge(from, to);
    edge.labels.add(labelOf(link));
    if (isTaken) {
      edge.taken.add(labelOf(link));
      from.reached = to.reached = true;
    }
  }

  /**
   * @param {string} exchange
   * @param {Route} route
   */
  addRoute(exchange, route) {
    this.isTested = true;
    this.vertex("exchange", exchange).reached = true;
    for (const { path } of route.queues.slice(0, STEPS_SHOWN)) for (const step of path) this.add(step, true);
  }
}

/**
 * @param {Graph} graph
 * @param {Exchange} exchange
 * @param {number} most
 */
async function addBindings(graph, exchange, most) {
  /** @type {Paged<Binding>} */
  const found = await get(`${exchangePath(exchange)}/bindings/source`, { page: 1, page_size: most });
  const vertex = Object.assign(graph.vertex("exchange", exchange.name), {
    type: exchange.type,
    bindings: found.filtered_count,
  });
  for (const binding of found.items) graph.add(binding);
  const alternate = exchange.arguments["alternate-exchange"];
  if (typeof alternate === "string") graph.edge(vertex, graph.vertex("exchange", alternate)).isAlternate = true;
}

/**
 * The first exchanges by name, and where they lead.
 * @param {string} vhost
 */
export async function loadAll(vhost) {
  const graph = new Graph();
  /** @type {Paged<Exchange>} */
  const found = await get(within("exchanges", vhost), { page: 1, page_size: EXCHANGES_FETCHED });
  const exchanges = found.items.filter(({ name }) => name !== "");
  // Vertices are drawn in the order that they were added, which must not depend on which reply comes first.
  for (const { name } of exchanges) graph.vertex("exchange", name);
  await Promise.all(exchanges.map((exchange) => addBindings(graph, exchange, BINDINGS_OF_EACH)));
  const bound = new Set([...graph.vertices.values()].flatMap((vertex) => [...vertex.edges.keys()]));
  for (const [key, vertex] of graph.vertices) {
    if (vertex.name.startsWith("amq.") && vertex.edges.size === 0 && !bound.has(vertex)) graph.vertices.delete(key);
  }
  graph.exchangesLeftOut = found.filtered_count - found.items.length;
  return graph;
}

/**
 * One exchange and what lies beyond it, nearest first.
 * @param {Named} chosen
 */
export async function loadFrom({ vhost, name }) {
  const graph = new Graph();
  await addBindings(graph, await get(exchangePath({ vhost, name })), BINDINGS_OF_CHOSEN);
  let fetched = 1;
  // The loop also visits the vertices that it adds.
  for (const vertex of graph.vertices.values()) {
    if (vertex.kind === "queue" || vertex.name === name || vertex.name === "" || ++fetched > EXCHANGES_FETCHED)
      continue;
    const exchange = await getIfAny(exchangePath({ vhost, name: vertex.name }));
    if (exchange) await addBindings(graph, exchange, BINDINGS_OF_EACH);
  }
  return graph;
}
