// Draws charts of values over time, as SVG.

import { h, svg } from "../dom.js";
import { formatCompact, clock, formatTime } from "../format.js";

const WIDTH = 640;
const HEIGHT = 170;
// The margins around the plot.
const LEFT = 48;
const RIGHT = 12;
const TOP = 10;
const BOTTOM = 24;
/** The number of `colour-N` classes in the style sheet. */
export const COLOURS = 6;

/** @typedef {{ name: string, points: [number, number | null][] }} Series */

/**
 * Returns `x`, which maps a time in milliseconds to a position, and `labels`, which draws the axis's two ends.
 * @param {number} from
 * @param {number} to
 */
function timeAxis(from, to) {
  const x = (/** @type {number} */ time) => LEFT + ((time - from) / (to - from || 1)) * (WIDTH - LEFT - RIGHT);
  const label = (/** @type {number} */ time) =>
    to - from < 43_200_000 ? clock(time) : formatTime(new Date(time).toISOString()).slice(0, 16);
  const labels = (/** @type {number} */ y) => [
    svg("text", { x: LEFT, y }, label(from)),
    svg("text", { x: WIDTH - RIGHT, y, "text-anchor": "end" }, `${label(to)} UTC`),
  ];
  return { x, labels };
}

/**
 * Wraps a chart with its caption, and a legend of `names`.
 * @param {string} label
 * @param {string[]} names
 * @param {SVGElement} picture
 */
function figure(label, names, picture) {
  const key = (/** @type {string} */ name, /** @type {number} */ position) =>
    h("span", { class: `key colour-${position % COLOURS}` }, name);
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", label);
  return h("figure", { class: "chart" }, h("figcaption", {}, h("b", {}, label), names.map(key)), picture);
}

/**
 * @param {string} label
 * @param {Series[]} all The lines. A null value leaves a gap.
 * @param {number} [top] The top of the y axis. By default it is a little over the greatest value.
 */
export function lineChart(label, all, top) {
  const points = all.flatMap((series) => series.points);
  const times = points.map(([time]) => time);
  const values = points.map(([, value]) => value ?? 0);
  const axis = timeAxis(Math.min(...times), Math.max(...times));
  const low = 1.1 * Math.min(0, ...values);
  const high = top ?? (1.1 * Math.max(0, ...values) || 1);
  const y = (/** @type {number} */ value) => HEIGHT - BOTTOM - ((value - low) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const rule = (/** @type {number} */ value) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, formatCompact(value)),
  ];
  const line = (/** @type {Series} */ { points }, /** @type {number} */ position) => {
    const moves = points.map(([time, value], index) => {
      const joins = (points[index - 1]?.[1] ?? null) !== null;
      return value === null ? "" : `${joins ? "L" : "M"}${axis.x(time).toFixed(1)} ${y(value).toFixed(1)}h0`;
    });
    return svg("path", { class: `line colour-${position % COLOURS}`, d: moves.join("") });
  };
  const parts = [[low, (low + high) / 2, high].flatMap(rule), all.map(line), axis.labels(HEIGHT - 6)];
  const names = all.length > 1 ? all.map(({ name }) => name) : [];
  return figure(label, names, svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, parts));
}

/**
 * Draws a strip whose colour shows which of the states held at each time.
 * @param {string} label
 * @param {string[]} states
 * @param {[number, string][]} points
 */
export function ribbon(label, states, points) {
  const last = points[points.length - 1][0];
  const axis = timeAxis(points[0][0], last);
  const changes = points.filter(([, state], index) => points[index - 1]?.[1] !== state);
  const stretches = changes.map(([time, state], index) => {
    const width = Math.max(2, axis.x(changes[index + 1]?.[0] ?? last) - axis.x(time));
    const shape = { class: `fill colour-${states.indexOf(state) % COLOURS}`, x: axis.x(time), width, y: 4, height: 26 };
    return svg("rect", shape, svg("title", {}, `${state} from ${clock(time)}`));
  });
  return figure(label, states, svg("svg", { viewBox: `0 0 ${WIDTH} 52` }, stretches, axis.labels(46)));
}
