// The view that lists and searches statements. The node does the searching, so the browser holds one page of statements
// however many there are.

/** @import { Listing, View } from "../wire.js" */
import { latestOnly, request } from "../api.js";
import { badge, card, dropdown, field, fill, h, errorMessage, mutedText, statementLink, table } from "../dom.js";
import { count, counted } from "../format.js";

const PAGE_SIZE = 50;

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
  const kind = dropdown(["", "stream", "subscription", "model", "timing", "monitor", "recovery"], query.get("kind"));
  const status = dropdown(["", "running", "paused", "suspended"], query.get("status"));
  const reads = h("input", { value: query.get("reads") ?? "", placeholder: "a stream's name" });
  const results = h("div", {}, mutedText("Loading…"));
  const summary = h("span", { role: "status" });
  /**
   * The cursor of each page so far, and of the next page. It is null if there is no next page.
   * @type {(string | null)[]}
   */
  let starts = history.state?.starts ?? [""];
  /** The index of the current page. */
  let number = history.state?.number ?? 0;
  const canTurn = (/** @type {number} */ by) => typeof starts[number + by] === "string";
  const turn = (/** @type {number} */ by) => () => {
    if (!canTurn(by)) return;
    number += by;
    load();
  };
  const previousButton = h("button", { onclick: turn(-1) }, "Previous");
  const nextButton = h("button", { onclick: turn(1) }, "Next");
  function updateButtons() {
    previousButton.ariaDisabled = String(!canTurn(-1));
    nextButton.ariaDisabled = String(!canTurn(1));
  }

  /** @param {AbortSignal} signal */
  async function show(signal) {
    const filters = { search: search.value, kind: kind.value, status: status.value, reads: reads.value };
    const given = Object.entries(filters).filter(([, value]) => value);
    history.replaceState({ starts, number }, "", `#/statements?${new URLSearchParams(given)}`);
    updateButtons();
    /** @type {Listing} */
    const found = await request("statements", {
      signal,
      query: { ...filters, after: starts[number], limit: PAGE_SIZE },
    });
    starts[number + 1] = found.next;
    updateButtons();
    const shown = `${count(number * PAGE_SIZE + 1)} to ${count(number * PAGE_SIZE + found.statements.length)} of `;
    fill(summary, found.total > PAGE_SIZE && shown, counted(found.total, "statement"));
    const rows = found.statements.map((statement) => [
      statementLink(statement.name),
      statement.kind,
      badge(statement.status),
      statement.owner ?? "",
    ]);
    const isCatalogEmpty = found.total === 0 && given.length === 0;
    fill(
      results,
      isCatalogEmpty
        ? welcome()
        : h("div", { class: "card" }, table("Statements", ["Name", "Kind", "Status", "Owner"], rows)),
    );
  }
  const load = latestOnly(signal, show, (error) => fill(results, errorMessage(error)));
  const oninput = () => {
    starts = [""];
    number = 0;
    load(200);
  };
  const filters = [field("Search", search), field("Kind", kind), field("Status", status), field("Reads", reads)];
  updateButtons();
  page.append(
    h(
      "div",
      { class: "heading" },
      h("h1", {}, "Statements"),
      h("a", { class: "button main", href: "#/write" }, "Write a statement"),
    ),
    h("div", { class: "controls", role: "search", oninput }, filters),
    results,
    h("div", { class: "controls" }, previousButton, nextButton, summary),
  );
  load();
}
