// Charts a model's belief or a recovery's modes over time, for one key at a time, from the statement's latest rows.

/** @import { StatementDetail, Row } from "../wire.js" */
import { bar, card, field, fill, h, mutedText, table } from "../dom.js";
import { formatProbability, counted, formatValue } from "../format.js";
import { COLOURS, lineChart, ribbon } from "./chart.js";

/**
 * A column of the row that maps states or modes to numbers.
 * @param {Row} row
 * @param {string} column
 */
const numbersByState = (row, column) => /** @type {Record<string, number>} */ (row.data[column] ?? {});

/**
 * The points of a chart: each row's time in milliseconds, with a value of the row.
 * @template T
 * @param {Row[]} rows
 * @param {(row: Row) => T} value
 * @returns {[number, T][]}
 */
const overTime = (rows, value) => rows.map((row) => [Date.parse(row.time), value(row)]);

/**
 * A chart and a table of a model's belief, in the states whose probabilities have been highest.
 * @param {Row[]} rows
 */
function beliefCharts(rows) {
  const peak = (/** @type {string} */ state) =>
    Math.max(...rows.map((row) => numbersByState(row, "distribution")[state]));
  const now = numbersByState(rows[rows.length - 1], "distribution");
  const highest = Object.keys(now)
    .map((state) => ({ state, peak: peak(state) }))
    .sort((a, b) => b.peak - a.peak);
  const states = Object.keys(now).filter((state) => highest.slice(0, COLOURS).some((entry) => entry.state === state));
  const series = states.map((name) => ({
    name,
    points: overTime(rows, (row) => numbersByState(row, "distribution")[name]),
  }));
  const cells = states.map((state) => [state, formatProbability(now[state]), bar(now[state])]);
  return [lineChart("Belief", series, 1), table("The latest belief", ["State", "At the last row", "Share"], cells)];
}

/**
 * Charts of a recovery's mode and its error.
 * @param {Row[]} rows
 */
function modeCharts(rows) {
  const points = overTime(rows, (row) => String(row.data.mode));
  const names = [
    ...new Set([...Object.keys(numbersByState(rows[0], "likelihoods")), ...points.map(([, mode]) => mode)]),
  ];
  const errors = overTime(rows, ({ data }) => (typeof data.error === "number" ? data.error : null));
  return [ribbon("Mode", names, points), lineChart("Error", [{ name: "error", points: errors }])];
}

/**
 * Creates the card. The caller passes the statement's latest rows to `update` whenever they change.
 * @param {StatementDetail} detail
 */
export function createHistory({ kind, key, columns }) {
  const keys = h("select", { onchange: () => draw() });
  const picture = h("div", { class: "pair" });
  const note = mutedText();
  const keyOf = (/** @type {Row} */ row) =>
    columns
      .slice(0, key.length)
      .map(({ name }) => formatValue(row.data[name]))
      .join(", ");
  /** @type {Row[]} */
  let latest = [];
  function draw() {
    const rows = latest.filter((row) => keyOf(row) === keys.value);
    fill(picture, rows.length > 0 && (kind === "model" ? beliefCharts(rows) : modeCharts(rows)));
    fill(note, `From ${counted(rows.length, "recent row")}.`);
  }
  /** @param {Row[]} rows */
  function update(rows) {
    latest = rows;
    const known = new Set([...keys.options].map(({ value }) => value));
    const more = [...new Set(rows.map(keyOf))].filter((value) => !known.has(value)).sort();
    keys.append(...more.slice(0, Math.max(0, 500 - known.size)).map((value) => h("option", { value }, value)));
    draw();
  }
  const title = kind === "model" ? "Belief over time" : "Modes over time";
  return { element: card(title, key.length > 0 && field(key.join(", "), keys), picture, note), update };
}
