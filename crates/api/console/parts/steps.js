// Why a statement is silent: how far events have come, and the likeliest cause.

/** @import { Progress } from "../wire.js" */
import { bar, h, statementLink, table } from "../dom.js";
import { count, counted } from "../format.js";

/** @type {Record<string, string>} */
const ROLES = { forbids: "NOT ", precedes: "UNLESS ", looks_up: "LOOKUP " };

/** @param {Progress} progress */
function diagnosis({ steps, waiting_events, inputs = [] }) {
  const needs = [
    ...Map.groupBy(
      steps.filter(({ need }) => need !== null),
      ({ need }) => need,
    ).values(),
  ];
  const named = (/** @type {Progress["steps"]} */ members) => members.map(({ name }) => name).join(" or ");
  const [empty, unfilled] = [
    inputs.find(({ events }) => events === 0),
    steps.find((it) => it.role === "looks_up" && !it.events),
  ];
  const stuck = needs.find((members) => members.every(({ events }) => events === 0));
  const waiting = steps.findLast(({ waiting }) => waiting > 0);
  const forbidding = steps.find(({ role, events }) => (role === "forbids" || role === "precedes") && events > 0);
  const skipped = inputs.find(({ dead_letters, null_keys }) => dead_letters || null_keys);
  const causes = [
    empty && `${empty.name} has had no events.`,
    skipped?.dead_letters && `${skipped.name} has ${counted(skipped.dead_letters, "dead letter")}.`,
    skipped?.null_keys && `${skipped.name} has had ${counted(skipped.null_keys, "event")} with a null key.`,
    waiting_events > 0 && `Time has yet to pass ${counted(waiting_events, "event")}.`,
    unfilled && `The lookup ${unfilled.name} has had no events since the statement began.`,
    stuck &&
      `No event has satisfied ${named(stuck)}${stuck === needs[0] ? " since the statement began" : " in its turn"}, or none surely enough for the CONFIDENCE.`,
    forbidding && `${counted(forbidding.events, "event")} of ${forbidding.name} ruled matches out.`,
    waiting && `Partial matches are waiting at ${waiting.name}.`,
  ];
  return (
    causes.filter(Boolean).join(" ") ||
    "Events get through. A window may still be open, or HAVING or CONFIDENCE holds the rows back."
  );
}

/**
 * @param {Progress} progress
 * @param {boolean} isSilent
 */
export function stepsOf(progress, isSilent) {
  const most = Math.max(1, ...progress.steps.map(({ events }) => events));
  const steps = progress.steps.map(({ name, stream, role, condition, events, waiting }) => [
    h("b", {}, `${ROLES[role] ?? ""}${name}`),
    h("span", { class: "data" }, condition ? `${stream} WHERE ${condition}` : stream),
    count(events),
    bar(events / most),
    count(waiting),
  ]);
  const inputs = progress.inputs?.map(({ name, events, dead_letters, late, null_keys }) => [
    statementLink(name),
    count(events),
    dead_letters
      ? h("a", { href: `#/dead-letters?${new URLSearchParams({ stream: name })}` }, count(dead_letters))
      : "0",
    count(late),
    count(null_keys),
  ]);
  return [
    isSilent && h("p", { class: "notice" }, h("b", {}, "Why no rows? "), diagnosis(progress)),
    table("Steps", ["Step", "Takes", "Events", "Share", "Waiting"], steps),
    inputs && table("Inputs", ["Input", "Events", "Dead letters", "Of them late", "Null keys"], inputs),
    h(
      "p",
      { class: "quiet" },
      `Waiting for their stream's time to pass: ${counted(progress.waiting_events, "event")}.`,
    ),
  ];
}
