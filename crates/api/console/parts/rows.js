// A table of rows, newest first, beside the lineage of the row that is open. The table does not update while it has the
// keyboard focus.

/** @import { Explanation, Row } from "../wire.js" */
import { card, fill, h, header, errorMessage, mutedText, scroller, tableRow } from "../dom.js";
import { formatProbability, formatFields, formatTime, formatValue, shortened } from "../format.js";
import { lineageOf } from "./lineage.js";

const MAX_ROWS_SHOWN = 100;

/**
 * Creates the table. The caller passes the latest rows to `update` whenever they change.
 * @param {string[] | null} columns The columns to show, or null for the rows of several statements.
 * @param {(row: Row) => Promise<Explanation>} explain
 */
export function createRows(columns, explain) {
  const body = h("tbody");
  const notice = h("div");
  const lineageBox = h(
    "div",
    { "aria-live": "polite" },
    mutedText("Open a row to see its events, and the factors of its probability."),
  );
  const newerButton = h("button", { hidden: true, onclick: () => draw() }, "Show newer rows");
  /** @type {Row[]} */
  let latest = [];
  /** @type {Row | null} */
  let opened = null;

  /** @param {Row} row */
  async function open(row) {
    opened = row;
    element.classList.add("pair");
    const parts = await explain(row).then((explanation) => lineageOf(row, explanation), errorMessage);
    if (opened !== row) return;
    fill(lineageBox, h("p", { class: "data" }, formatFields(row.data)), parts);
    // In a narrow window the lineage is below the rows.
    if (lineageBox.getBoundingClientRect().top > innerHeight - 80) lineageBox.scrollIntoView();
  }

  /** @param {Row} row */
  function lineOf(row) {
    const values = columns?.map((name) => shortened(formatValue(row.data[name], true), 200)) ?? [
      row.stream,
      formatFields(row.data),
    ];
    const line = tableRow([
      h("button", { class: "link", tabindex: -1 }, formatTime(row.time)),
      formatProbability(row.probability),
      ...values,
    ]);
    line.ariaCurrent = row.id === opened?.id ? "true" : null;
    line.addEventListener("click", () => {
      for (const other of body.rows) other.ariaCurrent = other === line ? "true" : null;
      focus(line);
      open(row);
    });
    return line;
  }

  /**
   * Moves the focus to a line. The table is one stop for Tab, and the arrow keys move within it.
   * @param {Element | null | undefined} line
   */
  function focus(line) {
    const lineButton = line?.querySelector("button");
    if (!lineButton) return;
    for (const button of body.querySelectorAll("button")) button.tabIndex = button === lineButton ? 0 : -1;
    lineButton.focus();
  }

  function draw() {
    const hadFocus = document.activeElement === newerButton;
    body.replaceChildren(...latest.slice(-MAX_ROWS_SHOWN).reverse().map(lineOf));
    body.querySelector("button")?.setAttribute("tabindex", "0");
    if (hadFocus) focus(body.rows[0]);
    newerButton.hidden = true;
    fill(notice, latest.length === 0 && mutedText("No rows yet."));
  }

  body.addEventListener("keydown", (event) => {
    const line = /** @type {Element} */ (event.target).closest("tr");
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    event.preventDefault();
    focus(event.key === "ArrowDown" ? line?.nextElementSibling : line?.previousElementSibling);
  });

  /** @param {Row[]} rows Oldest first. */
  function update(rows) {
    latest = rows;
    if (body.contains(document.activeElement) || body.matches(":active")) newerButton.hidden = false;
    else draw();
  }

  const names = ["Time (UTC)", "Probability", ...(columns ?? ["Statement", "Data"])];
  const rows = card(
    "Rows",
    newerButton,
    scroller("Rows, newest first", h("table", { class: "rows" }, header(names), body)),
    notice,
  );
  const element = h("div", {}, rows, card("Why it matched", lineageBox));
  return { element, update };
}
