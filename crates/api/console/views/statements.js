// Browsing and searching. The node does the searching, so the page holds one page of statements however many there are.

/** @import { Listing, View } from "../wire.js" */
import { latestOnly, request } from "../api.js";
import { badge, card, choice, field, fill, h, problem, quiet, statementLink, table } from "../dom.js";
import { count, counted } from "../format.js";

const PAGE = 50;

const welcome = () =>
  card(
    "Nothing is registered yet",
    h(
      "p",
      {},
      "A stream takes events, and a subscription finds patterns in them. You can try both before you keep them.",
    ),
    h("a", { class: "button main", href: "#/write" }, "Write the first"),
  );

/** @type {View} */
export async function statements(page, query, signal) {
  const search = h("input", {
    type: "search",
    value: query.get("search") ?? "",
    placeholder: "in names and text",
    maxlength: 250,
  });
  const kind = choice(["", "stream", "subscription", "model", "timing", "monitor", "recovery"], query.get("kind"));
  const status = choice(["", "running", "paused", "suspended"], query.get("status"));
  const reads = h("input", { value: query.get("reads") ?? "", placeholder: "a stream's name" });
  const [results, summary] = [h("div", {}, quiet("Loading…")), h("span", { role: "status" })];
  /** Where each page so far begins, and the next. @type {(string | null)[]} */
  let starts = history.state?.starts ?? [""];
  let number = history.state?.number ?? 0;
  const canTurn = (/** @type {number} */ by) => typeof starts[number + by] === "string";
  const turn = (/** @type {number} */ by) => () => {
    if (!canTurn(by)) return;
    number += by;
    load();
  };
  const [back, on] = [h("button", { onclick: turn(-1) }, "Previous"), h("button", { onclick: turn(1) }, "Next")];
  const markButtons = () => ([back.ariaDisabled, on.ariaDisabled] = [String(!canTurn(-1)), String(!canTurn(1))]);

  /** @param {AbortSignal} signal */
  async function show(signal) {
    const filters = { search: search.value, kind: kind.value, status: status.value, reads: reads.value };
    const given = Object.entries(filters).filter(([, value]) => value);
    history.replaceState({ starts, number }, "", `#/statements?${new URLSearchParams(given)}`);
    markButtons();
    /** @type {Listing} */
    const found = await request("statements", { signal, query: { ...filters, after: starts[number], limit: PAGE } });
    starts[number + 1] = found.next;
    markButtons();
    const shown = `${count(number * PAGE + 1)} to ${count(number * PAGE + found.statements.length)} of `;
    fill(summary, found.total > PAGE && shown, counted(found.total, "statement"));
    const rows = found.statements.map((it) => [statementLink(it.name), it.kind, badge(it.status), it.owner ?? ""]);
    const isBare = found.total === 0 && given.length === 0;
    fill(
      results,
      isBare ? welcome() : h("div", { class: "card" }, table("Statements", ["Name", "Kind", "Status", "Owner"], rows)),
    );
  }
  const load = latestOnly(signal, show, (error) => fill(results, problem(error)));
  const oninput = () => {
    [starts, number] = [[""], 0];
    load(200);
  };
  const filters = [field("Search", search), field("Kind", kind), field("Status", status), field("Reads", reads)];
  markButtons();
  page.append(
    h(
      "div",
      { class: "heading" },
      h("h1", {}, "Statements"),
      h("a", { class: "button main", href: "#/write" }, "Write a statement"),
    ),
    h("div", { class: "controls", role: "search", oninput }, filters),
    results,
    h("div", { class: "controls" }, back, on, summary),
  );
  load();
}
