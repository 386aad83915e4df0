// The grid of cells with their owners and lag, and throughput and latency since the page was opened.

/** @import { Capacity, Cluster, View } from "../wire.js" */
import { poll, request } from "../api.js";
import { badge, bar, card, fill, h, quiet, reportIn, statementLink, table } from "../dom.js";
import { brief, count, counted, duration } from "../format.js";
import { COLOURS, lineChart } from "../parts/chart.js";

const PAUSE = 2_000;
const MOST_SAMPLES = 150;

/** @typedef {{ time: number, offsets: number, read: number | null, matched: number, observed: number | null, predicted: number | null }} Sample */

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/**
 * @param {Cluster} view
 * @param {Capacity} capacity
 * @param {Sample | undefined} last
 * @returns {Sample}
 */
function sampleOf({ sources, columns }, { cells }, last) {
  const [time, offsets] = [Date.now(), sum(sources.map(({ offset }) => offset))];
  const worst = (/** @type {(number | null)[]} */ seconds) =>
    seconds.some((it) => it !== null) ? 1_000 * Math.max(...seconds.map((it) => it ?? 0)) : null;
  return {
    time,
    offsets,
    read: last && offsets >= last.offsets ? (1_000 * (offsets - last.offsets)) / (time - last.time) : null,
    // Each column reads all of its row's events.
    matched: sum(cells.map((cell) => cell.arrival_rate)) / columns,
    observed: worst(cells.map((cell) => cell.observed_latency_seconds)),
    predicted: worst(cells.map((cell) => cell.predicted_latency_seconds)),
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
      figure(read === null ? "Measuring…" : `${brief(read)} events/s`),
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
 * @param {Cluster} view
 * @param {Capacity} capacity
 */
function grid({ rows, columns, nodes, cells }, capacity) {
  const boxes = cells.map(({ node, state, lag, partial_matches }, place) => {
    const colour = nodes.findIndex(({ name }) => name === node) % COLOURS;
    const load = capacity.cells[place]?.load ?? 0;
    return h(
      "div",
      { class: `cell colour-${colour}` },
      h("div", {}, h("b", {}, node ?? "no owner"), " ", badge(state)),
      quiet(`lag ${count(lag)} · ${count(partial_matches)} held · load ${Math.round(100 * load)}%`),
      bar(Math.min(1, load)),
    );
  });
  const names = ["Row", ...Array.from({ length: columns }, (_, column) => `Column ${column}`)];
  const line = (/** @type {number} */ row) => [String(row), ...boxes.filter((_, place) => cells[place].row === row)];
  return table(
    "Cells",
    names,
    Array.from({ length: rows }, (_, row) => line(row)),
  );
}

/** @type {View} */
export async function cluster(page, _query, signal) {
  const [trouble, body] = [h("div"), h("div")];
  /** @type {Sample[]} */
  let samples = [];
  async function refresh() {
    /** @type {[Cluster, Capacity]} */
    const [view, capacity] = await Promise.all([request("cluster", { signal }), request("capacity", { signal })]);
    samples = [...samples, sampleOf(view, capacity, samples.at(-1))].slice(-MOST_SAMPLES);
    const memory = (/** @type {number} */ place) => capacity.nodes[place]?.memory_bytes ?? 0;
    const nodes = view.nodes.map((it, place) => [
      it.name,
      it.version,
      count(it.cells),
      `${count(Math.round(memory(place) / 2 ** 20))} MiB`,
    ]);
    const sources = view.sources.map((it) => [
      statementLink(it.stream),
      `${it.topic}/${it.partition}`,
      it.node ?? "–",
      count(it.lag),
      badge(it.held_up ? "held_up" : it.idle ? "idle" : "running"),
    ]);
    const shape = `${counted(view.rows, "row")} by ${counted(view.columns, "column")}`;
    fill(
      body,
      quiet(view.name === null ? `One server, without Kafka: ${shape}.` : `${view.name}, on Kafka: ${shape}.`),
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
  page.append(h("h1", {}, "Cluster"), trouble, body);
  poll(PAUSE, signal, refresh, reportIn(trouble));
}
