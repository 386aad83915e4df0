// The view for writing statements. The node checks them as they are typed, runs trials of them, and registers them.

/** @import { Created, StatementDetail, Listing, Trial, View } from "../wire.js" */
import { latestOnly, path, ApiError, request } from "../api.js";
import { card, field, fill, h, errorMessage, mutedText, statementPath } from "../dom.js";
import { counted } from "../format.js";
import { createEditor } from "../parts/editor.js";
import { createRows } from "../parts/rows.js";
import { stepsOf } from "../parts/steps.js";

const PASTED_EVENTS_KEY = "surmise.pasted";
const EXAMPLE = `-- The thermometer is off by about a degree.
CREATE STREAM racks (ts TIMESTAMP, rack TEXT, fan BOOL, temp FLOAT NOISE GAUSSIAN(1));

-- A fan stops, and then the rack is probably hot.
CREATE SUBSCRIPTION heating AS
SELECT rack, hot.temp
FROM racks stop WHERE NOT fan THEN racks hot WHERE temp > 30
PARTITION BY rack WITHIN 10m CONFIDENCE 0.5;
`;
const EXAMPLE_EVENTS = `ts,rack,fan,temp
2026-01-05 09:00,north,off,23.9
2026-01-05 09:01,south,on,22.0
2026-01-05 09:03,north,on,28.8
2026-01-05 09:06,north,on,31.5
2026-01-05 09:07,south,on,26.0
`;

/**
 * Saves a text for as long as the tab is open. A text that is too large for the browser is not saved.
 * @param {string} name
 * @param {string} text
 */
function saveInSession(name, text) {
  try {
    sessionStorage.setItem(name, text);
  } catch {
    sessionStorage.removeItem(name);
  }
}

/**
 * Writes a name as CEPSL needs it.
 * @param {string} name
 */
const quoteIfNeeded = (name) => (/^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`);

/**
 * The text that the editor starts with: the statement named `edited`, or else a template or the example.
 * @param {string | null} edited
 * @param {string[]} streams
 * @param {AbortSignal} signal
 */
async function initialText(edited, streams, signal) {
  if (edited !== null) {
    /** @type {StatementDetail} */
    const { text } = await request(path`statements/${edited}`, { signal });
    return `${text.replace(/^CREATE\s+(OR\s+REPLACE\s+)?/i, "CREATE OR REPLACE ")};\n`;
  }
  return streams.length > 0 ? `CREATE SUBSCRIPTION mine AS\nSELECT * FROM ${quoteIfNeeded(streams[0])};\n` : EXAMPLE;
}

/**
 * Creates the card that chooses a trial's events. `offer` sets the streams to choose from, and `events` returns the
 * pasted events by stream, or null for the streams' latest events.
 * @param {Map<string, string>} texts The pasted events, by stream.
 */
function createEventChooser(texts) {
  const streams = h("select");
  const text = h("textarea", { class: "code", rows: 7, spellcheck: "false" });
  const radio = (/** @type {boolean} */ checked) =>
    h("input", { type: "radio", name: "source", checked, onchange: () => sync() });
  const recent = radio(texts.size === 0);
  const pasted = radio(texts.size > 0);
  const entry = h("div", {}, field("Stream", streams), field("Its events as CSV or JSON", text));
  function sync() {
    entry.hidden = recent.checked;
    text.value = texts.get(streams.value) ?? "";
  }
  streams.addEventListener("change", sync);
  text.addEventListener("input", () => {
    texts.set(streams.value, text.value);
    saveInSession(PASTED_EVENTS_KEY, JSON.stringify([...texts]));
  });
  /** @param {string[]} names */
  function offer(names) {
    const chosen = streams.value;
    fill(
      streams,
      names.map((value) => h("option", { value }, value)),
    );
    if (names.includes(chosen)) streams.value = chosen;
    else sync();
  }
  const isOffered = (/** @type {string} */ name) => [...streams.options].some(({ value }) => value === name);
  const events = () =>
    recent.checked
      ? null
      : Object.fromEntries([...texts].filter(([name, pastedText]) => pastedText.trim() && isOffered(name)));
  const hint = mutedText(
    "Nothing is stored or sent. After the last event, time runs on until every deadline has passed.",
  );
  const labels = [
    h("label", {}, recent, " The streams' latest events"),
    h("label", {}, pasted, " Events that I paste"),
  ];
  return { element: card("Try it on", h("div", { class: "controls" }, labels), entry, hint), offer, events };
}

/**
 * Shows a trial's result: a summary, its rows, and each statement's step counts.
 * @param {Trial} trial
 */
function outcomeOf({ statements, remarks, events, complete, row_count, rows }) {
  const table = createRows(null, async ({ lineage }) => ({ lineage: lineage ?? null, recomputed: false }));
  table.update(rows);
  const steps = statements.map(({ name, kind, progress, suspended }) => {
    const hasNoRows = row_count === rows.length && rows.every(({ stream }) => stream !== name);
    const otherwise = suspended
      ? errorMessage(`The trial suspended it: ${suspended}`)
      : mutedText("A later definition takes its place.");
    return (
      kind !== "stream" && card(`How far events got in ${name}`, progress ? stepsOf(progress, hasNoRows) : otherwise)
    );
  });
  const summary = `${counted(row_count, "row")} from ${counted(events, "event")}${complete ? "" : ", before the trial's time was up"}. Nothing was stored.`;
  return [h("p", { class: "notice", role: "status" }, summary), ...remarks.map(errorMessage), table.element, ...steps];
}

/** @type {View} */
export async function write(page, query, signal) {
  /** @type {Listing} */
  const listing = await request("statements", { signal, query: { kind: "stream" } });
  const known = listing.statements.map(({ name }) => name);
  const first = await initialText(query.get("edit"), known, signal);
  // The key of an edit's draft includes the statement's text, since the draft is of no use once that has changed.
  const draftKey = `surmise.draft.${query.has("edit") ? first : ""}`;
  const text = sessionStorage.getItem(draftKey) ?? first;
  const pasted = sessionStorage.getItem(PASTED_EVENTS_KEY);
  const eventChooser = createEventChooser(
    new Map(pasted ? JSON.parse(pasted) : first === EXAMPLE ? [["racks", EXAMPLE_EVENTS]] : []),
  );
  const checkSummary = h("span", { class: "quiet", role: "status" });
  const outcome = h("div");
  const editor = createEditor(text, () => {
    saveInSession(draftKey, editor.input.value);
    fill(checkSummary);
    check(300);
  });

  /** @param {unknown} error */
  function showError(error) {
    fill(checkSummary);
    if (error instanceof ApiError && error.remarks[0].line) editor.mark(error.remarks, "error");
    else fill(outcome, errorMessage(error));
  }
  /**
   * Has the node check the text without storing it, and shows the warnings and what would change.
   * @param {AbortSignal} signal
   */
  async function dryRun(signal) {
    if (!editor.input.value.trim()) return editor.mark([], "warning");
    /** @type {Created} */
    const answer = await request("statements", {
      signal,
      method: "POST",
      body: editor.input.value,
      query: { dry_run: "true" },
    });
    editor.mark(answer.warnings, "warning");
    eventChooser.offer(answer.streams ?? []);
    const effects = answer.statements.map(
      ({ name, outcome }) => `${name} ${outcome === "unchanged" ? "is" : "would be"} ${outcome}`,
    );
    fill(checkSummary, effects.length > 4 ? `${counted(effects.length, "statement")}, no errors` : effects.join("; "));
  }
  /** @param {AbortSignal} signal */
  async function runTrial(signal) {
    fill(outcome, mutedText("Trying…"));
    await dryRun(signal).finally(() => fill(outcome));
    const body = JSON.stringify({ statements: editor.input.value, events: eventChooser.events() });
    outcome.replaceChildren(h("div", {}, outcomeOf(await request("trials", { signal, method: "POST", body }))));
  }
  async function register() {
    /** @type {Created} */
    const { statements } = await request("statements", { signal, method: "POST", body: editor.input.value });
    sessionStorage.removeItem(draftKey);
    sessionStorage.removeItem(PASTED_EVENTS_KEY);
    location.hash = statementPath(statements[statements.length - 1].name);
  }
  const check = latestOnly(signal, dryRun, (error) =>
    editor.mark(error instanceof ApiError ? error.remarks : [], "error"),
  );
  const startTrial = latestOnly(signal, runTrial, showError);

  page.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) startTrial();
  });
  const buttons = [
    h("button", { class: "main", onclick: () => startTrial(), "aria-keyshortcuts": "Control+Enter" }, "Try it"),
    h("button", { onclick: () => register().catch(showError) }, "Register"),
    h("kbd", {}, "Ctrl+Enter tries it"),
  ];
  const program = card("CEPSL", editor.element, h("div", { class: "controls" }, buttons, checkSummary));
  page.append(h("h1", {}, "Write"), h("div", { class: "pair is-uneven" }, program, eventChooser.element), outcome);
  eventChooser.offer(known);
  editor.input.focus();
  check();
}
