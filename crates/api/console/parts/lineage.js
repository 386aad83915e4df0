// Why a row came: its events on a timeline, and the factors of its probability.

/** @import { Explanation, Lineage, Row } from "../wire.js" */
import { bar, h, quiet, scroller, svg, table } from "../dom.js";
import { chance, duration, fields, moment, shortened } from "../format.js";

const [WIDTH, LEFT, RIGHT, LANE] = [600, 110, 24, 30];
const MOST_NUMBERED = 9;
const DATE = "2026-01-05T".length;

/** @type {Record<string, string>} */
const FACTORS = {
  happened: "happened",
  satisfied: "satisfied its step, given the noise",
  passed_over: "No other event got in the way",
  unlisted: "The events that are not listed, and those passed over",
  in_time: "The two occurred close enough together",
  predicted: "The model's belief in this state",
  window: "The window opened, and HAVING held",
  lasted: "The episode began here, and lasted",
};

/**
 * @param {Row} row
 * @param {Lineage["events"]} events
 */
function timeline(row, events) {
  const [times, end] = [events.map(({ time }) => Date.parse(time)), Date.parse(row.time)];
  const [from, to] = [Math.min(end, ...times), Math.max(end, ...times)];
  const steps = [...new Set(events.map(({ step }) => step))];
  const x = (/** @type {number} */ time) =>
    LEFT + (to > from ? (time - from) / (to - from) : 1) * (WIDTH - LEFT - RIGHT);
  const y = (/** @type {string} */ step) => 34 + LANE * steps.indexOf(step);
  const bottom = 24 + LANE * steps.length;
  const lanes = steps.map((step) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH - RIGHT, y1: y(step), y2: y(step) }),
    svg("text", { class: "name", x: LEFT - 18, y: y(step) + 4, "text-anchor": "end" }, shortened(step, 12)),
  ]);
  const dots = events.map(({ step, time, probability }, place) =>
    svg(
      "g",
      { class: probability < 1 ? "dot is-doubtful" : "dot", transform: `translate(${x(times[place])} ${y(step)})` },
      svg("title", {}, moment(time)),
      svg("circle", { r: events.length > MOST_NUMBERED ? 5 : 10 }),
      events.length <= MOST_NUMBERED && svg("text", { y: 4, "text-anchor": "middle" }, String(place + 1)),
    ),
  );
  return svg(
    "svg",
    {
      class: "timeline",
      viewBox: `0 0 ${WIDTH} ${bottom + 22}`,
      role: "img",
      "aria-label": "The row's events in time",
    },
    lanes,
    svg("polyline", { class: "thread", points: events.map(({ step }, i) => `${x(times[i])},${y(step)}`).join(" ") }),
    svg("line", { class: "mark", x1: x(end), x2: x(end), y1: 16, y2: bottom }),
    svg("text", { x: x(end), y: 11, "text-anchor": "middle" }, "row"),
    dots,
    to > from && svg("text", { x: LEFT - 10, y: bottom + 16 }, `${duration(to - from)} before`),
    svg("text", { x: WIDTH, y: bottom + 16, "text-anchor": "end" }, moment(new Date(to).toISOString())),
  );
}

/**
 * @param {Row} row
 * @param {Lineage} lineage
 */
function factors(row, { events, factors }) {
  if (factors.length === 0) return quiet("Its probability is 1: nothing that it rests on is in doubt.");
  const rows = factors.map(({ kind, event, probability }, place) => [
    `${event === null ? "" : `Event ${event + 1} (${events[event].step}) `}${FACTORS[kind] ?? kind}`,
    `${place > 0 ? "× " : ""}${chance(probability)}`,
    bar(probability),
  ]);
  const product = [h("b", {}, "The row"), h("b", {}, `= ${chance(row.probability)}`), bar(row.probability)];
  return table("The factors of its probability", ["Factor", "Chance", "Share"], [...rows, product]);
}

/**
 * @param {Row} row
 * @param {Explanation} explanation
 */
export function lineageOf(row, { lineage, recomputed }) {
  if (!lineage) return [quiet("Its event gave too many rows for each to be traced.")];
  const { events, partial } = lineage;
  const cells = events.map(({ step, time, data }, place) => [
    String(place + 1),
    step,
    moment(time).slice(time.slice(0, DATE) === row.time.slice(0, DATE) ? DATE : 0),
    h(
      "span",
      { class: "data" },
      data ? fields(Object.fromEntries(Object.entries(data).filter(([, it]) => it !== time))) : "(too large to show)",
    ),
  ]);
  return [
    events.length > 0
      ? scroller("The timeline", timeline(row, events))
      : quiet(partial ? "Its events are no longer kept." : "It had no events."),
    factors(row, lineage),
    events.length > 0 && table("The row's events", ["#", "Step", "Time", "Event"], cells),
    events.length > 0 && partial && quiet("It rests on more events than these."),
    recomputed && quiet("This was worked out again from the streams' latest events."),
  ];
}
