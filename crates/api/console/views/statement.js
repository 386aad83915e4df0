// The view of one statement, with its text, its rows as they come and its step counts. For a stream, it shows the
// latest events and a form to publish more.

/** @import { Data, StatementDetail, StepCounts, StreamTime, Row, View } from "../wire.js" */
import { path, poll, publisher, request } from "../api.js";
import { badge, card, field, fill, h, errorMessage, mutedText, errorReporter, scroller, table } from "../dom.js";
import { count, counted, duration, formatFields, formatTime } from "../format.js";
import { follow } from "../parts/feed.js";
import { highlighted } from "../parts/highlight.js";
import { createHistory } from "../parts/history.js";
import { createRows } from "../parts/rows.js";
import { stepsOf } from "../parts/steps.js";

const POLL_INTERVAL = 2_000;

/**
 * The line of status and counts under the heading, and any suspension or webhook failure.
 * @param {StatementDetail} detail
 */
function facts({ name, kind, status, reason, owner, counts, time_mark, held_up_by, webhook, time, catch_up }) {
  const link = (/** @type {string} */ to, /** @type {Record<string, string>} */ query, /** @type {string} */ text) =>
    h("a", { href: `#/${to}?${new URLSearchParams(query)}` }, text);
  const all = [
    kind,
    owner && `of ${owner}`,
    counts.rows !== null && counted(counts.rows, kind === "stream" ? "event" : "row"),
    !!counts.partial_matches && `${count(counts.partial_matches)} held`,
    counts.readers > 0 && link("statements", { reads: name }, counted(counts.readers, "reader")),
    counts.dead_letters > 0 && link("dead-letters", { stream: name }, counted(counts.dead_letters, "dead letter")),
    time_mark && `late before ${formatTime(time_mark)}`,
    held_up_by && `held up by ${held_up_by}`,
    catch_up &&
      catch_up.phase !== "joining" &&
      `catching up: ${count(catch_up.read)} of ${counted(catch_up.total, catch_up.phase === "reading" ? "record" : "table record")}`,
    webhook && `${count(webhook.delivered)} delivered to its webhook`,
  ];
  const failure =
    (reason && `It was suspended: ${reason}`) ||
    (catch_up?.failure && `It cannot catch up: ${catch_up.failure}`) ||
    (webhook?.failure && `Its webhook fails: ${webhook.failure}`);
  return [
    h(
      "p",
      { class: "facts" },
      badge(status),
      all.map((fact) => fact && h("span", {}, fact)),
    ),
    time && timeFacts(time),
    failure && errorMessage(failure),
  ];
}

/**
 * What has been learned of a stream's time, what holds it back, and any fast clock.
 * @param {StreamTime} time
 */
function timeFacts(time) {
  const length = (/** @type {number} */ seconds) => duration(Math.round(seconds * 10) * 100);
  const learned = (/** @type {boolean} */ isLearned) => (isLearned ? " (learned)" : "");
  const { idle_seconds: idle, delay_seconds: delay, behind_seconds: behind, clock_ahead_seconds: lead } = time;
  const all = [
    `lateness ${length(time.lateness_seconds)}${learned(time.lateness_is_learned)}`,
    idle === null ? "never idle" : `idle after ${length(idle)}${learned(time.idle_is_learned)}`,
    delay !== null && `events arrive up to ${length(delay)} old`,
    time.is_complete ? "complete" : time.is_history && "in history",
    behind !== null && `time is ${length(Math.abs(behind))} ${behind < 0 ? "ahead of" : "behind"} the clock`,
    time.waits_for && `waits for ${time.waits_for.text}`,
  ];
  const facts = all.map((fact) => fact && h("span", {}, fact));
  const fastClock =
    lead !== null &&
    errorMessage(`A clock is fast: partition ${time.clock_ahead_partition} has events dated ${length(lead)} ahead.`);
  return h("div", {}, h("p", { class: "facts" }, facts), fastClock);
}

/**
 * A stream's latest events, and the form that publishes to it.
 * @param {StatementDetail} detail
 * @param {AbortSignal} signal
 */
function streamParts({ name }, signal) {
  const route = path`streams/${name}/events`;
  const events = h("div");
  const errorBox = h("div");
  const outcome = h("div", { role: "status" });
  const show = (/** @type {Data[]} */ latest) => {
    const rows = latest.toReversed().map((event) => [h("span", { class: "data" }, formatFields(event))]);
    fill(events, rows.length > 0 ? table("Events", ["Newest first"], rows) : mutedText("No events yet."));
  };
  follow(route, { maxItems: 15, signal }, show, errorReporter(errorBox));
  const text = h("textarea", { class: "code", rows: 8, spellcheck: "false" });
  const complete = h("input", { type: "checkbox" });
  const send = publisher(route, signal);
  async function publish() {
    const { accepted, late = 0, errors, warnings = [] } = await send(text.value, complete.checked);
    const remarks = [...errors.map(({ line, cause }) => `Line ${line}: ${cause}`), ...warnings];
    fill(
      outcome,
      h("p", {}, `Published ${counted(accepted, "event")}${late > 0 ? `, ${count(late)} late` : ""}.`),
      remarks.map(errorMessage),
    );
  }
  const button = h("button", { class: "main", onclick: () => publish().catch(errorReporter(outcome)) }, "Publish");
  const controls = h("div", { class: "controls" }, button, h("label", {}, complete, " This completes the history"));
  const form = card("Publish events", field("CSV or JSON", text), controls, outcome);
  return h("div", { class: "pair" }, card("Latest events", errorBox, events), form);
}

/**
 * A statement's latest rows, below their charts if it is a model or a recovery.
 * @param {StatementDetail} detail
 * @param {AbortSignal} signal
 */
function rowParts(detail, signal) {
  const { name, kind, columns } = detail;
  const explain = (/** @type {Row} */ { id }) => request(path`streams/${name}/events/${id}/lineage`, { signal });
  const shownColumns = columns.filter((column) => !column.is_row_time).map((column) => column.name);
  const rows = createRows(shownColumns, explain);
  const errorBox = h("div");
  const history = kind === "model" || kind === "recovery" ? createHistory(detail) : null;
  const show = (/** @type {Row[]} */ latest) => {
    rows.update(latest);
    history?.update(latest);
  };
  follow(path`streams/${name}/events`, { maxItems: history ? 1_000 : 100, signal }, show, errorReporter(errorBox));
  return h("div", {}, errorBox, history?.element, rows.element);
}

/** @type {View} */
export async function statement(page, query, signal) {
  const route = path`statements/${query.get("name") ?? ""}`;
  /** @type {StatementDetail} */
  let detail = await request(route, { signal });
  const isStream = detail.kind === "stream";
  const summary = h("div");
  const actionErrorBox = h("div");
  const errorBox = h("div");
  const steps = h("div");
  const text = h("pre", { class: "code" });
  const pause = h("button", { onclick: () => togglePause().catch(errorReporter(actionErrorBox)) });

  function show() {
    fill(summary, facts(detail));
    fill(text, highlighted(detail.text));
    fill(pause, detail.status === "running" ? "Pause" : "Resume");
  }
  async function refresh() {
    detail = await request(route, { signal });
    show();
  }
  async function togglePause() {
    const isRunning = detail.status === "running";
    if (isRunning && !confirm(`Pause ${detail.name}? It gives no rows until it is resumed.`)) return;
    await request(`${route}/${isRunning ? "pause" : "resume"}`, { signal, method: "POST" });
    await refresh();
  }
  async function remove() {
    if (!confirm(`Delete ${detail.name}, with its ${isStream ? "events" : "rows"}?`)) return;
    await request(route, { signal, method: "DELETE" });
    location.hash = "#/statements";
  }
  async function showSteps() {
    if (detail.status !== "running") return fill(steps, mutedText(`It is ${detail.status}, so it sees no events.`));
    /** @type {StepCounts} */
    const progress = await request(`${route}/steps`, { signal });
    fill(steps, stepsOf(progress, detail.counts.rows === 0));
  }

  const edit = h("a", { class: "button", href: `#/write?${new URLSearchParams({ edit: detail.name })}` }, "Edit");
  const drop = h("button", { onclick: () => remove().catch(errorReporter(actionErrorBox)) }, "Delete");
  const definition = card("Definition", scroller("Definition", text));
  page.append(
    h("div", { class: "heading" }, h("h1", {}, detail.name), detail.may_change && [edit, !isStream && pause, drop]),
    summary,
    actionErrorBox,
    errorBox,
    isStream ? definition : h("div", { class: "pair" }, definition, card("How far events get", steps)),
    isStream ? streamParts(detail, signal) : rowParts(detail, signal),
  );
  show();
  poll(POLL_INTERVAL, signal, refresh, errorReporter(errorBox));
  if (!isStream) poll(POLL_INTERVAL, signal, showSteps, (error) => error && fill(steps, errorMessage(error)));
}
