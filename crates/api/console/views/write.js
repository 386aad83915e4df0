// Writing statements: the node checks them as they are typed, tries them on events, and registers them.

/** @import { Created, Detail, Listing, Trial, View } from "../wire.js" */
import { latestOnly, path, Refusal, request } from "../api.js";
import { card, field, fill, h, problem, quiet, statementPath } from "../dom.js";
import { counted } from "../format.js";
import { createEditor } from "../parts/editor.js";
import { createRows } from "../parts/rows.js";
import { stepsOf } from "../parts/steps.js";

const PASTED = "surmise.pasted";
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
 * For as long as the tab lasts. What is too large for the browser is only not kept.
 * @param {string} name
 * @param {string} text
 */
function keep(name, text) {
  try {
    sessionStorage.setItem(name, text);
  } catch {
    sessionStorage.removeItem(name);
  }
}

/** @param {string} name */
const spelt = (name) => (/^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`);

/**
 * @param {string | null} edited
 * @param {string[]} streams
 * @param {AbortSignal} signal
 */
async function firstText(edited, streams, signal) {
  if (edited !== null) {
    /** @type {Detail} */
    const { text } = await request(path`statements/${edited}`, { signal });
    return `${text.replace(/^CREATE\s+(OR\s+REPLACE\s+)?/i, "CREATE OR REPLACE ")};\n`;
  }
  return streams.length > 0 ? `CREATE SUBSCRIPTION mine AS\nSELECT * FROM ${spelt(streams[0])};\n` : EXAMPLE;
}

/** @param {Map<string, string>} texts By stream. */
function createSample(texts) {
  const [streams, text] = [h("select"), h("textarea", { class: "code", rows: 7, spellcheck: "false" })];
  const radio = (/** @type {boolean} */ checked) =>
    h("input", { type: "radio", name: "source", checked, onchange: () => sync() });
  const [recent, pasted] = [radio(texts.size === 0), radio(texts.size > 0)];
  const entry = h("div", {}, field("Stream", streams), field("Its events as CSV or JSON", text));
  function sync() {
    entry.hidden = recent.checked;
    text.value = texts.get(streams.value) ?? "";
  }
  streams.addEventListener("change", sync);
  text.addEventListener("input", () => keep(PASTED, JSON.stringify([...texts.set(streams.value, text.value)])));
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
    recent.checked ? null : Object.fromEntries([...texts].filter(([name, it]) => it.trim() && isOffered(name)));
  const hint = quiet("Nothing is stored or sent. After the last event, time runs on until every deadline has passed.");
  const labels = [
    h("label", {}, recent, " The streams' latest events"),
    h("label", {}, pasted, " Events that I paste"),
  ];
  return { element: card("Try it on", h("div", { class: "controls" }, labels), entry, hint), offer, events };
}

/** @param {Trial} trial */
function outcomeOf({ statements, remarks, events, complete, row_count, rows }) {
  const table = createRows(null, async ({ lineage }) => ({ lineage: lineage ?? null, recomputed: false }));
  table.update(rows);
  const steps = statements.map(({ name, kind, progress, suspended }) => {
    const isSilent = row_count === rows.length && rows.every(({ stream }) => stream !== name);
    const otherwise = suspended
      ? problem(`The trial suspended it: ${suspended}`)
      : quiet("A later definition takes its place.");
    return (
      kind !== "stream" && card(`How far events got in ${name}`, progress ? stepsOf(progress, isSilent) : otherwise)
    );
  });
  const summary = `${counted(row_count, "row")} from ${counted(events, "event")}${complete ? "" : ", before the trial's time was up"}. Nothing was stored.`;
  return [h("p", { class: "notice", role: "status" }, summary), ...remarks.map(problem), table.element, ...steps];
}

/** @type {View} */
export async function write(page, query, signal) {
  /** @type {Listing} */
  const listing = await request("statements", { signal, query: { kind: "stream" } });
  const known = listing.statements.map(({ name }) => name);
  const first = await firstText(query.get("edit"), known, signal);
  // The draft of an edit is of no use once the statement has changed.
  const draft = `surmise.draft.${query.has("edit") ? first : ""}`;
  const text = sessionStorage.getItem(draft) ?? first;
  const pasted = sessionStorage.getItem(PASTED);
  const sample = createSample(
    new Map(pasted ? JSON.parse(pasted) : first === EXAMPLE ? [["racks", EXAMPLE_EVENTS]] : []),
  );
  const [verdict, outcome] = [h("span", { class: "quiet", role: "status" }), h("div")];
  const editor = createEditor(text, () => {
    keep(draft, editor.input.value);
    fill(verdict);
    check(300);
  });

  /** @param {unknown} error */
  function refuse(error) {
    fill(verdict);
    if (error instanceof Refusal && error.remarks[0].line) editor.mark(error.remarks, "error");
    else fill(outcome, problem(error));
  }
  /** @param {AbortSignal} signal */
  async function propose(signal) {
    if (!editor.input.value.trim()) return editor.mark([], "warning");
    /** @type {Created} */
    const answer = await request("statements", {
      signal,
      method: "POST",
      body: editor.input.value,
      query: { dry_run: "true" },
    });
    editor.mark(answer.warnings, "warning");
    sample.offer(answer.streams ?? []);
    const effects = answer.statements.map(
      ({ name, outcome }) => `${name} ${outcome === "unchanged" ? "is" : "would be"} ${outcome}`,
    );
    fill(verdict, effects.length > 4 ? `${counted(effects.length, "statement")}, no errors` : effects.join("; "));
  }
  /** @param {AbortSignal} signal */
  async function rehearse(signal) {
    fill(outcome, quiet("Trying…"));
    await propose(signal).finally(() => fill(outcome));
    const body = JSON.stringify({ statements: editor.input.value, events: sample.events() });
    outcome.replaceChildren(h("div", {}, outcomeOf(await request("trials", { signal, method: "POST", body }))));
  }
  async function register() {
    /** @type {Created} */
    const { statements } = await request("statements", { signal, method: "POST", body: editor.input.value });
    [draft, PASTED].forEach((name) => sessionStorage.removeItem(name));
    location.hash = statementPath(statements[statements.length - 1].name);
  }
  const check = latestOnly(signal, propose, (error) =>
    editor.mark(error instanceof Refusal ? error.remarks : [], "error"),
  );
  const attempt = latestOnly(signal, rehearse, refuse);

  page.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && attempt());
  const buttons = [
    h("button", { class: "main", onclick: () => attempt(), "aria-keyshortcuts": "Control+Enter" }, "Try it"),
    h("button", { onclick: () => register().catch(refuse) }, "Register"),
    h("kbd", {}, "Ctrl+Enter tries it"),
  ];
  const program = card("CEPSL", editor.element, h("div", { class: "controls" }, buttons, verdict));
  page.append(h("h1", {}, "Write"), h("div", { class: "pair is-uneven" }, program, sample.element), outcome);
  sample.offer(known);
  editor.input.focus();
  check();
}
