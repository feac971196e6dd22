// Line icons on a grid of 20 by 20.

import { svg } from "../lib/dom.js";

const PATHS = {
  overview: "M2 11h3.5l2.5-7 4 12 2.5-6H18",
  queues: "M3 5v10M7 5v10M11 5v10M14 10h4m-2-2.5 2.5 2.5-2.5 2.5",
  exchanges: "M10 2.5 17.5 10 10 17.5 2.5 10zM7.5 10h5",
  routing: "M2 8h4v4H2zM14 3h4v4h-4zM14 13h4v4h-4zM6 10c5 0 3-5 8-5M6 10c5 0 3 5 8 5",
  publish: "M17.5 2.5 12 17.5 9 11 2.5 8zM17.5 2.5 9 11",
  connections: "M7 2v4M13 2v4M4.5 6h11v3a5.5 5.5 0 0 1-11 0zM10 14.5V18",
  policies: "M3 6h8m4 0h2M3 14h2m4 0h8M13 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4M7 12a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  vhosts: "M10 2.5 18 7l-8 4.5L2 7zM2 12.5 10 17l8-4.5",
  users: "M10 3a3.3 3.3 0 1 0 0 6.6A3.3 3.3 0 0 0 10 3M3.5 17.5c.5-6 12.5-6 13 0",
  definitions: "M4.5 2.5h7l4 4v11h-11zM7.5 10.5h5M7.5 13.5h5",
  theme: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14v14M10 7l5-2M10 11l6.5-2.6M10 15l6.5-2.6",
  logout: "M8 3H4v14h4M8.5 10H17m-3-3 3 3-3 3",
  menu: "M3 5h14M3 10h14M3 15h14",
  remove: "m5 5 10 10M15 5 5 15",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
