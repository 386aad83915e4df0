// Shows a row's lineage: its events on a timeline, and the factors of its probability.

/** @import { Explanation, Lineage, Row } from "../wire.js" */
import { bar, h, mutedText, scroller, svg, table } from "../dom.js";
import { formatProbability, duration, formatFields, formatTime, shortened } from "../format.js";

const WIDTH = 600;
// The margins beside the timeline.
const LEFT = 110;
const RIGHT = 24;
const STEP_HEIGHT = 30;
/** A timeline with more events than this shows them as small dots without numbers. */
const MAX_NUMBERED_EVENTS = 9;
const DATE_LENGTH = "2026-01-05T".length;

/**
 * The description of each kind of factor.
 * @type {Record<string, string>}
 */
const FACTORS = {
  happened: "happened",
  satisfied: "satisfied its step, given the noise",
  passed_over: "No other event got in the way",
  related: "Its other rows matched too, and no other event got in the way",
  unlisted: "The events that are not listed, and those passed over",
  in_time: "The two occurred close enough together",
  predicted: "The model's belief in this state",
  window: "The window opened, and HAVING held",
  lasted: "The episode began here, and lasted",
};

/**
 * Draws a line for each step, with a dot for each of its events.
 * @param {Row} row
 * @param {Lineage["events"]} events
 */
function timeline(row, events) {
  const times = events.map(({ time }) => Date.parse(time));
  const end = Date.parse(row.time);
  const from = Math.min(end, ...times);
  const to = Math.max(end, ...times);
  const steps = [...new Set(events.map(({ step }) => step))];
  const x = (/** @type {number} */ time) =>
    LEFT + (to > from ? (time - from) / (to - from) : 1) * (WIDTH - LEFT - RIGHT);
  const y = (/** @type {string} */ step) => 34 + STEP_HEIGHT * steps.indexOf(step);
  const bottom = 24 + STEP_HEIGHT * steps.length;
  const stepLines = steps.map((step) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH - RIGHT, y1: y(step), y2: y(step) }),
    svg("text", { class: "name", x: LEFT - 18, y: y(step) + 4, "text-anchor": "end" }, shortened(step, 12)),
  ]);
  const dots = events.map(({ step, time, probability }, index) =>
    svg(
      "g",
      { class: probability < 1 ? "dot is-doubtful" : "dot", transform: `translate(${x(times[index])} ${y(step)})` },
      svg("title", {}, formatTime(time)),
      svg("circle", { r: events.length > MAX_NUMBERED_EVENTS ? 5 : 10 }),
      events.length <= MAX_NUMBERED_EVENTS && svg("text", { y: 4, "text-anchor": "middle" }, String(index + 1)),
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
    stepLines,
    svg("polyline", { class: "thread", points: events.map(({ step }, i) => `${x(times[i])},${y(step)}`).join(" ") }),
    svg("line", { class: "mark", x1: x(end), x2: x(end), y1: 16, y2: bottom }),
    svg("text", { x: x(end), y: 11, "text-anchor": "middle" }, "row"),
    dots,
    to > from && svg("text", { x: LEFT - 10, y: bottom + 16 }, `${duration(to - from)} before`),
    svg("text", { x: WIDTH, y: bottom + 16, "text-anchor": "end" }, formatTime(new Date(to).toISOString())),
  );
}

/**
 * A table of the factors whose product is the row's probability.
 * @param {Row} row
 * @param {Lineage} lineage
 */
function factors(row, { events, factors }) {
  if (factors.length === 0) return mutedText("Its probability is 1: nothing that it rests on is in doubt.");
  const rows = factors.map(({ kind, event, probability }, index) => [
    `${event === null ? "" : `Event ${event + 1} (${events[event].step}) `}${FACTORS[kind] ?? kind}`,
    `${index > 0 ? "× " : ""}${formatProbability(probability)}`,
    bar(probability),
  ]);
  const product = [h("b", {}, "The row"), h("b", {}, `= ${formatProbability(row.probability)}`), bar(row.probability)];
  return table("The factors of its probability", ["Factor", "Chance", "Share"], [...rows, product]);
}

/**
 * The contents of the card "Why it matched" for one row.
 * @param {Row} row
 * @param {Explanation} explanation
 */
export function lineageOf(row, { lineage, recomputed }) {
  if (!lineage) return [mutedText("Its event gave too many rows for each to be traced.")];
  const { events, partial } = lineage;
  const cells = events.map(({ step, time, data }, index) => [
    String(index + 1),
    step,
    formatTime(time).slice(time.slice(0, DATE_LENGTH) === row.time.slice(0, DATE_LENGTH) ? DATE_LENGTH : 0),
    h(
      "span",
      { class: "data" },
      data
        ? formatFields(Object.fromEntries(Object.entries(data).filter(([, value]) => value !== time)))
        : "(too large to show)",
    ),
  ]);
  return [
    events.length > 0
      ? scroller("The timeline", timeline(row, events))
      : mutedText(partial ? "Its events are no longer kept." : "It had no events."),
    factors(row, lineage),
    events.length > 0 && table("The row's events", ["#", "Step", "Time", "Event"], cells),
    events.length > 0 && partial && mutedText("It rests on more events than these."),
    recomputed && mutedText("This was worked out again from the streams' latest events."),
  ];
}
