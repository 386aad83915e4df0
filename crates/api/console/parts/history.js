// A model's belief and a recovery's modes over time, one key at a time, from the statement's latest rows.

/** @import { Detail, Row } from "../wire.js" */
import { bar, card, field, fill, h, quiet, table } from "../dom.js";
import { chance, counted, plain } from "../format.js";
import { COLOURS, lineChart, ribbon } from "./chart.js";

/**
 * @param {Row} row
 * @param {string} column
 */
const chances = (row, column) => /** @type {Record<string, number>} */ (row.data[column] ?? {});

/**
 * @template T
 * @param {Row[]} rows
 * @param {(row: Row) => T} value
 * @returns {[number, T][]}
 */
const over = (rows, value) => rows.map((row) => [Date.parse(row.time), value(row)]);

/** @param {Row[]} rows */
function belief(rows) {
  const peak = (/** @type {string} */ state) => Math.max(...rows.map((row) => chances(row, "distribution")[state]));
  const now = chances(rows[rows.length - 1], "distribution");
  const highest = Object.keys(now)
    .map((state) => ({ state, peak: peak(state) }))
    .sort((a, b) => b.peak - a.peak);
  const states = Object.keys(now).filter((state) => highest.slice(0, COLOURS).some((it) => it.state === state));
  const series = states.map((name) => ({ name, points: over(rows, (row) => chances(row, "distribution")[name]) }));
  const cells = states.map((state) => [state, chance(now[state]), bar(now[state])]);
  return [lineChart("Belief", series, 1), table("The latest belief", ["State", "At the last row", "Share"], cells)];
}

/** @param {Row[]} rows */
function modes(rows) {
  const points = over(rows, (row) => String(row.data.mode));
  const names = [...new Set([...Object.keys(chances(rows[0], "likelihoods")), ...points.map(([, mode]) => mode)])];
  const errors = over(rows, ({ data }) => (typeof data.error === "number" ? data.error : null));
  return [ribbon("Mode", names, points), lineChart("Error", [{ name: "error", points: errors }])];
}

/** @param {Detail} detail */
export function createHistory({ kind, key, columns }) {
  const [keys, picture] = [h("select", { onchange: () => draw() }), h("div", { class: "pair" })];
  const note = quiet();
  const keyOf = (/** @type {Row} */ row) =>
    columns
      .slice(0, key.length)
      .map(({ name }) => plain(row.data[name]))
      .join(", ");
  /** @type {Row[]} */
  let latest = [];
  function draw() {
    const rows = latest.filter((row) => keyOf(row) === keys.value);
    fill(picture, rows.length > 0 && (kind === "model" ? belief(rows) : modes(rows)));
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
