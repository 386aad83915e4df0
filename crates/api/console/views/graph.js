// The view of the graph: the streams and the statements that read them, from left to right.

/** @import { Graph, View } from "../wire.js" */
import { request } from "../api.js";
import { h, mutedText, scroller, statementPath, svg } from "../dom.js";
import { count, counted, shortened } from "../format.js";

// The size of a node's box.
const WIDTH = 200;
const HEIGHT = 48;
// The distances from one box's corner to the next.
const COLUMN_STEP = 280;
const LINE_STEP = 62;
const MARGIN = 8;

/** @typedef {Graph["nodes"][number] & { column: number, x: number, y: number }} Placed */

/**
 * Places each node to the right of all its inputs, and as near as possible to their mean height. Each node must come
 * after its inputs in `nodes`.
 * @param {Graph["nodes"]} nodes
 */
function layOut(nodes) {
  /** @type {Map<string, Placed>} */
  const placed = new Map();
  const inputs = (/** @type {{ reads: string[] }} */ { reads }) => reads.flatMap((name) => placed.get(name) ?? []);
  for (const node of nodes) {
    const column = Math.max(-1, ...inputs(node).map((input) => input.column)) + 1;
    placed.set(node.name, { ...node, column, x: MARGIN + column * COLUMN_STEP, y: 0 });
  }
  const all = [...placed.values()];
  const middle = (/** @type {Placed} */ node) =>
    inputs(node).reduce((sum, { y }) => sum + y, 0) / (inputs(node).length || 1);
  for (let column = 0; all.some((node) => node.column === column); column++) {
    let nextFreeY = MARGIN;
    for (const node of all.filter((node) => node.column === column).sort((a, b) => middle(a) - middle(b))) {
      node.y = Math.max(nextFreeY, middle(node));
      nextFreeY = node.y + LINE_STEP;
    }
  }
  return { all, edges: all.flatMap((node) => inputs(node).map((input) => [input, node])) };
}

/**
 * Draws an arrow from an input to its reader.
 * @param {Placed[]} ends
 */
function edge([from, to]) {
  const x1 = from.x + WIDTH;
  const y1 = from.y + HEIGHT / 2;
  const x2 = to.x;
  const y2 = to.y + HEIGHT / 2;
  return svg("path", { class: "edge", d: `M${x1} ${y1}C${x1 + 44} ${y1} ${x2 - 44} ${y2} ${x2} ${y2}m-7 -4l7 4l-7 4` });
}

/**
 * Draws a node as a link. A node that stands for several similar statements links to their list.
 * @param {Placed} node
 */
function box({ name, kind, count: alike, reads, x, y }) {
  const href = alike > 1 ? `#/statements?${new URLSearchParams({ kind, reads: reads[0] ?? "" })}` : statementPath(name);
  const [title, subtitle] = alike > 1 ? [`${count(alike)} × ${kind}`, `such as ${name}`] : [name, kind];
  return svg(
    "a",
    { href, class: `node is-${kind}`, transform: `translate(${x} ${y})` },
    svg("title", {}, `${title}: ${subtitle}${reads.length > 0 ? `, reads ${reads.join(", ")}` : ""}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: kind === "stream" ? 24 : 8 }),
    svg("text", { class: "name", x: 18, y: 21 }, shortened(title, 21)),
    svg("text", { x: 18, y: 38 }, shortened(subtitle, 26)),
  );
}

/** @type {View} */
export async function graph(page, _query, signal) {
  page.append(h("h1", {}, "Graph"));
  /** @type {Graph} */
  const { nodes, omitted } = await request("graph", { signal });
  if (nodes.length === 0) return page.append(mutedText("There are no statements yet."));
  const { all, edges } = layOut(nodes);
  const size = {
    width: Math.max(...all.map(({ x }) => x)) + WIDTH + MARGIN,
    height: Math.max(...all.map(({ y }) => y)) + LINE_STEP,
  };
  const picture = svg("svg", { class: "graph", ...size }, edges.map(edge), all.map(box));
  const rest = omitted > 0 && mutedText(`Not drawn: ${counted(omitted, "statement")}.`);
  page.append(h("div", { class: "card" }, scroller("The graph of streams", picture), rest));
}
