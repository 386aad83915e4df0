// Values over time, as SVG.

import { h, svg } from "../dom.js";
import { brief, clock, moment } from "../format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [640, 170, 48, 12, 10, 24];
export const COLOURS = 6;

/** @typedef {{ name: string, points: [number, number | null][] }} Series */

/**
 * @param {number} from
 * @param {number} to
 */
function timeAxis(from, to) {
  const x = (/** @type {number} */ time) => LEFT + ((time - from) / (to - from || 1)) * (WIDTH - LEFT - RIGHT);
  const label = (/** @type {number} */ time) =>
    to - from < 43_200_000 ? clock(time) : moment(new Date(time).toISOString()).slice(0, 16);
  const labels = (/** @type {number} */ y) => [
    svg("text", { x: LEFT, y }, label(from)),
    svg("text", { x: WIDTH - RIGHT, y, "text-anchor": "end" }, `${label(to)} UTC`),
  ];
  return { x, labels };
}

/**
 * @param {string} label
 * @param {string[]} names
 * @param {SVGElement} picture
 */
function figure(label, names, picture) {
  const key = (/** @type {string} */ name, /** @type {number} */ place) =>
    h("span", { class: `key colour-${place % COLOURS}` }, name);
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", label);
  return h("figure", { class: "chart" }, h("figcaption", {}, h("b", {}, label), names.map(key)), picture);
}

/**
 * @param {string} label
 * @param {Series[]} all A null leaves a gap.
 * @param {number} [top] By default, a little over the greatest value.
 */
export function lineChart(label, all, top) {
  const points = all.flatMap((series) => series.points);
  const [times, values] = [points.map(([time]) => time), points.map(([, value]) => value ?? 0)];
  const axis = timeAxis(Math.min(...times), Math.max(...times));
  const [low, high] = [1.1 * Math.min(0, ...values), top ?? (1.1 * Math.max(0, ...values) || 1)];
  const y = (/** @type {number} */ value) => HEIGHT - BOTTOM - ((value - low) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const rule = (/** @type {number} */ value) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
  ];
  const line = (/** @type {Series} */ { points }, /** @type {number} */ place) => {
    const moves = points.map(([time, value], index) => {
      const joins = (points[index - 1]?.[1] ?? null) !== null;
      return value === null ? "" : `${joins ? "L" : "M"}${axis.x(time).toFixed(1)} ${y(value).toFixed(1)}h0`;
    });
    return svg("path", { class: `line colour-${place % COLOURS}`, d: moves.join("") });
  };
  const parts = [[low, (low + high) / 2, high].flatMap(rule), all.map(line), axis.labels(HEIGHT - 6)];
  const names = all.length > 1 ? all.map(({ name }) => name) : [];
  return figure(label, names, svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, parts));
}

/**
 * Which of some states held at each time.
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
