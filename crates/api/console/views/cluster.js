// The view of the cluster: the grid of cells with their nodes and lag, and throughput and latency since the page was
// opened. The API calls shards `rows`, and statement groups `columns`.

/** @import { Capacity, Cluster, View } from "../wire.js" */
import { poll, request } from "../api.js";
import { badge, bar, card, fill, h, mutedText, errorReporter, statementLink, table } from "../dom.js";
import { formatBytes, formatCompact, count, counted, duration } from "../format.js";
import { COLOURS, lineChart } from "../parts/chart.js";

const POLL_INTERVAL = 2_000;
const MAX_SAMPLES = 150;

/**
 * One point of the charts. `offsets` is the sum of the sources' offsets, `read` and `matched` are events a second, and
 * the latencies are in milliseconds.
 * @typedef {{ time: number, offsets: number, read: number | null, matched: number, observed: number | null, predicted: number | null }} Sample
 */

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/**
 * Makes a sample from the node's answers. The rate of reading is measured since the `last` sample.
 * @param {Cluster} view
 * @param {Capacity} capacity
 * @param {Sample | undefined} last
 * @returns {Sample}
 */
function sampleOf({ sources, columns }, { cells }, last) {
  const time = Date.now();
  const offsets = sum(sources.map(({ offset }) => offset));
  const maxMillis = (/** @type {(number | null)[]} */ seconds) =>
    seconds.some((item) => item !== null) ? 1_000 * Math.max(...seconds.map((item) => item ?? 0)) : null;
  return {
    time,
    offsets,
    read: last && offsets >= last.offsets ? (1_000 * (offsets - last.offsets)) / (time - last.time) : null,
    // Each statement group reads all of its shard's events.
    matched: sum(cells.map((cell) => cell.arrival_rate)) / columns,
    observed: maxMillis(cells.map((cell) => cell.observed_latency_seconds)),
    predicted: maxMillis(cells.map((cell) => cell.predicted_latency_seconds)),
  };
}

/** @param {Sample[]} samples */
function charts(samples) {
  /** @type {(name: string, part: keyof Sample) => import("../parts/chart.js").Series} */
  const series = (name, part) => ({ name, points: samples.map((sample) => [sample.time, sample[part]]) });
  const { read, observed } = samples[samples.length - 1];
  const figure = (/** @type {string} */ text) => h("p", { class: "figure" }, text);
  return [
    card(
      "Throughput",
      figure(read === null ? "Measuring…" : `${formatCompact(read)} events/s`),
      lineChart("Events a second", [series("read", "read"), series("needed by cells", "matched")]),
    ),
    card(
      "Latency",
      figure(observed === null ? "No recent events" : duration(observed)),
      lineChart("The slowest cell's mean, in ms", [series("observed", "observed"), series("predicted", "predicted")]),
    ),
  ];
}

/**
 * A table of the cells, with a line for each shard and a column for each statement group.
 * @param {Cluster} view
 * @param {Capacity} capacity
 */
function grid({ rows, columns, nodes, cells }, capacity) {
  const boxes = cells.map(({ node, state, lag, partial_matches }, index) => {
    const colour = nodes.findIndex(({ name }) => name === node) % COLOURS;
    const load = capacity.cells[index]?.load ?? 0;
    return h(
      "div",
      { class: `cell colour-${colour}` },
      h("div", {}, h("b", {}, node ?? "no owner"), " ", badge(state)),
      mutedText(`lag ${count(lag)} · ${count(partial_matches)} held · load ${Math.round(100 * load)}%`),
      bar(Math.min(1, load)),
    );
  });
  const names = ["Shard", ...Array.from({ length: columns }, (_, group) => `Statement group ${group}`)];
  const line = (/** @type {number} */ shard) => [
    String(shard),
    ...boxes.filter((_, index) => cells[index].row === shard),
  ];
  return table(
    "Cells",
    names,
    Array.from({ length: rows }, (_, shard) => line(shard)),
  );
}

/** @type {View} */
export async function cluster(page, _query, signal) {
  const errorBox = h("div");
  const body = h("div");
  /** @type {Sample[]} */
  let samples = [];
  async function refresh() {
    /** @type {[Cluster, Capacity]} */
    const [view, capacity] = await Promise.all([request("cluster", { signal }), request("capacity", { signal })]);
    samples = [...samples, sampleOf(view, capacity, samples.at(-1))].slice(-MAX_SAMPLES);
    const memory = capacity.nodes.map(
      (node) => `${formatBytes(node.memory_bytes)} of ${formatBytes(node.memory_limit_bytes)}`,
    );
    const nodes = view.nodes.map((item, index) => [item.name, item.version, count(item.cells), memory[index] ?? "–"]);
    const sources = view.sources.map((item) => [
      statementLink(item.stream),
      `${item.topic}/${item.partition}`,
      item.node ?? "–",
      count(item.lag),
      badge(item.held_up ? "held_up" : item.idle ? "idle" : "running"),
    ]);
    const gridSize = `${counted(view.rows, "shard")} by ${counted(view.columns, "statement group")}`;
    fill(
      body,
      mutedText(
        view.name === null ? `One server, without Kafka: ${gridSize}.` : `${view.name}, on Kafka: ${gridSize}.`,
      ),
      h("div", { class: "pair" }, charts(samples)),
      card("Grid", grid(view, capacity)),
      h(
        "div",
        { class: "pair" },
        card("Nodes", table("Nodes", ["Name", "Version", "Cells", "Memory"], nodes)),
        card("Sources", table("Sources", ["Stream", "Partition", "Node", "Lag", "State"], sources)),
      ),
    );
  }
  page.append(h("h1", {}, "Cluster"), errorBox, body);
  poll(POLL_INTERVAL, signal, refresh, errorReporter(errorBox));
}
