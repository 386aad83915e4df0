// The streams and the statements that read them, from left to right.

/** @import { Graph, View } from "../wire.js" */
import { request } from "../api.js";
import { h, quiet, scroller, statementPath, svg } from "../dom.js";
import { count, counted, shortened } from "../format.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [200, 48, 280, 62, 8];

/** @typedef {Graph["nodes"][number] & { column: number, x: number, y: number }} Placed */

/**
 * Each stands right of all that it reads, and as near as it can to their middle.
 * @param {Graph["nodes"]} nodes
 */
function layOut(nodes) {
  /** @type {Map<string, Placed>} */
  const placed = new Map();
  const inputs = (/** @type {{ reads: string[] }} */ { reads }) => reads.flatMap((name) => placed.get(name) ?? []);
  for (const node of nodes) {
    const column = Math.max(-1, ...inputs(node).map((input) => input.column)) + 1;
    placed.set(node.name, { ...node, column, x: MARGIN + column * ACROSS, y: 0 });
  }
  const all = [...placed.values()];
  const middle = (/** @type {Placed} */ node) =>
    inputs(node).reduce((sum, { y }) => sum + y, 0) / (inputs(node).length || 1);
  for (let column = 0; all.some((node) => node.column === column); column++) {
    let free = MARGIN;
    for (const node of all.filter((node) => node.column === column).sort((a, b) => middle(a) - middle(b))) {
      node.y = Math.max(free, middle(node));
      free = node.y + DOWN;
    }
  }
  return { all, edges: all.flatMap((node) => inputs(node).map((input) => [input, node])) };
}

/** @param {Placed[]} ends */
function edge([from, to]) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  return svg("path", { class: "edge", d: `M${x1} ${y1}C${x1 + 44} ${y1} ${x2 - 44} ${y2} ${x2} ${y2}m-7 -4l7 4l-7 4` });
}

/** @param {Placed} node */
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
  if (nodes.length === 0) return page.append(quiet("There are no statements yet."));
  const { all, edges } = layOut(nodes);
  const size = {
    width: Math.max(...all.map(({ x }) => x)) + WIDTH + MARGIN,
    height: Math.max(...all.map(({ y }) => y)) + DOWN,
  };
  const picture = svg("svg", { class: "graph", ...size }, edges.map(edge), all.map(box));
  const rest = omitted > 0 && quiet(`Not drawn: ${counted(omitted, "statement")}.`);
  page.append(h("div", { class: "card" }, scroller("The graph of streams", picture), rest));
}
