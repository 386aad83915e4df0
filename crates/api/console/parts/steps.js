// Shows a statement's step counts: how far events have come, and the likeliest reasons if it gives no rows.

/** @import { StepCounts } from "../wire.js" */
import { bar, h, statementLink, table } from "../dom.js";
import { count, counted } from "../format.js";

/** @type {Record<string, string>} */
const ROLES = { forbids: "NOT ", precedes: "UNLESS ", looks_up: "LOOKUP " };

/**
 * Sentences that say why the statement may have given no rows.
 * @param {StepCounts} progress
 */
function diagnosis({ steps, waiting_events, inputs = [] }) {
  // Steps with the same `need` are alternatives, of which a match needs one.
  const needs = [
    ...Map.groupBy(
      steps.filter(({ need }) => need !== null),
      ({ need }) => need,
    ).values(),
  ];
  const named = (/** @type {StepCounts["steps"]} */ members) => members.map(({ name }) => name).join(" or ");
  const emptyInput = inputs.find(({ events }) => events === 0);
  const emptyLookup = steps.find((step) => step.role === "looks_up" && !step.events);
  const stuck = needs.find((members) => members.every(({ events }) => events === 0));
  const waiting = steps.findLast(({ waiting }) => waiting > 0);
  const forbidding = steps.find(({ role, events }) => (role === "forbids" || role === "precedes") && events > 0);
  const skipped = inputs.find(({ dead_letters, null_keys }) => dead_letters || null_keys);
  const causes = [
    emptyInput && `${emptyInput.name} has had no events.`,
    skipped?.dead_letters && `${skipped.name} has ${counted(skipped.dead_letters, "dead letter")}.`,
    skipped?.null_keys && `${skipped.name} has had ${counted(skipped.null_keys, "event")} with a null key.`,
    waiting_events > 0 && `Time has yet to pass ${counted(waiting_events, "event")}.`,
    emptyLookup && `The lookup ${emptyLookup.name} has had no events since the statement began.`,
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
 * Tables of the steps and the inputs, after a diagnosis if the statement has no rows.
 * @param {StepCounts} progress
 * @param {boolean} hasNoRows
 */
export function stepsOf(progress, hasNoRows) {
  const maxEvents = Math.max(1, ...progress.steps.map(({ events }) => events));
  const steps = progress.steps.map(({ name, stream, role, condition, events, waiting }) => [
    h("b", {}, `${ROLES[role] ?? ""}${name}`),
    h("span", { class: "data" }, condition ? `${stream} WHERE ${condition}` : stream),
    count(events),
    bar(events / maxEvents),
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
    hasNoRows && h("p", { class: "notice" }, h("b", {}, "Why no rows? "), diagnosis(progress)),
    table("Steps", ["Step", "Takes", "Events", "Share", "Waiting"], steps),
    inputs && table("Inputs", ["Input", "Events", "Dead letters", "Of them late", "Null keys"], inputs),
    h(
      "p",
      { class: "quiet" },
      `Waiting for their stream's time to pass: ${counted(progress.waiting_events, "event")}.`,
    ),
  ];
}
