// A table of rows, newest first, beside the reason for the one that is open. It stands still while it has the keyboard.

/** @import { Explanation, Row } from "../wire.js" */
import { card, fill, h, header, problem, quiet, scroller, tableRow } from "../dom.js";
import { chance, fields, moment, plain, shortened } from "../format.js";
import { lineageOf } from "./lineage.js";

const MOST_SHOWN = 100;

/**
 * @param {string[] | null} columns Null for the rows of several statements.
 * @param {(row: Row) => Promise<Explanation>} explain
 */
export function createRows(columns, explain) {
  const [body, notice] = [h("tbody"), h("div")];
  const reason = h(
    "div",
    { "aria-live": "polite" },
    quiet("Open a row to see its events, and the factors of its probability."),
  );
  const more = h("button", { hidden: true, onclick: () => draw() }, "Show newer rows");
  /** @type {Row[]} */
  let latest = [];
  /** @type {Row | null} */
  let opened = null;

  /** @param {Row} row */
  async function open(row) {
    opened = row;
    element.classList.add("pair");
    const parts = await explain(row).then((explanation) => lineageOf(row, explanation), problem);
    if (opened !== row) return;
    fill(reason, h("p", { class: "data" }, fields(row.data)), parts);
    // In a narrow window it is below the rows.
    if (reason.getBoundingClientRect().top > innerHeight - 80) reason.scrollIntoView();
  }

  /** @param {Row} row */
  function lineOf(row) {
    const values = columns?.map((name) => shortened(plain(row.data[name], true), 200)) ?? [
      row.stream,
      fields(row.data),
    ];
    const line = tableRow([
      h("button", { class: "link", tabindex: -1 }, moment(row.time)),
      chance(row.probability),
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
   * The table is one stop for Tab, and the arrows move within it.
   * @param {Element | null | undefined} line
   */
  function focus(line) {
    const own = line?.querySelector("button");
    if (!own) return;
    for (const button of body.querySelectorAll("button")) button.tabIndex = button === own ? 0 : -1;
    own.focus();
  }

  function draw() {
    const hadKeyboard = document.activeElement === more;
    body.replaceChildren(...latest.slice(-MOST_SHOWN).reverse().map(lineOf));
    body.querySelector("button")?.setAttribute("tabindex", "0");
    if (hadKeyboard) focus(body.rows[0]);
    more.hidden = true;
    fill(notice, latest.length === 0 && quiet("No rows yet."));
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
    if (body.contains(document.activeElement) || body.matches(":active")) more.hidden = false;
    else draw();
  }

  const names = ["Time (UTC)", "Probability", ...(columns ?? ["Statement", "Data"])];
  const rows = card(
    "Rows",
    more,
    scroller("Rows, newest first", h("table", { class: "rows" }, header(names), body)),
    notice,
  );
  const element = h("div", {}, rows, card("Why it matched", reason));
  return { element, update };
}
