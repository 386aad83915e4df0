// The view of what the running statements and their owners take: memory, work and output.

/** @import { Usage, UsageAmounts, View } from "../wire.js" */
import { poll, request } from "../api.js";
import { card, dropdown, errorReporter, field, fill, h, mutedText, statementLink, table } from "../dom.js";
import { formatBytes, formatCompact } from "../format.js";

const POLL_INTERVAL = 2_000;
const MEASURES = ["memory", "work", "output"];
const AMOUNTS = ["Memory", "Work", "Rows a second", "Output a second"];

/** @param {UsageAmounts} amounts */
const cells = ({ memory_bytes, work, rows_per_second, bytes_per_second }) => [
  formatBytes(memory_bytes),
  `${(100 * work).toFixed(1)}%`,
  formatCompact(rows_per_second),
  formatBytes(bytes_per_second),
];

/** @type {View} */
export async function usage(page, query, signal) {
  const errorBox = h("div");
  const body = h("div");
  const measure = dropdown(MEASURES, MEASURES.find((name) => name === query.get("by")) ?? MEASURES[0]);
  async function refresh() {
    const by = measure.value;
    /** @type {Usage} */
    const { statements, owners } = await request("usage", { signal, query: { by, limit: 50 } });
    if (by !== measure.value) return;
    const lines = statements.map((item) => [statementLink(item.name), item.owner ?? "–", ...cells(item)]);
    const totals = owners.map((item) => [item.owner ?? "No owner", ...cells(item)]);
    fill(
      body,
      card("Statements", table("Statements", ["Name", "Owner", ...AMOUNTS], lines)),
      card("Owners", table("Owners", ["Owner", ...AMOUNTS], totals)),
    );
  }
  measure.addEventListener("change", () => {
    history.replaceState(null, "", `#/usage?by=${measure.value}`);
    refresh().catch(errorReporter(errorBox));
  });
  page.append(
    h("h1", {}, "Usage"),
    mutedText("These are estimates for the running statements. Work is a share of one cell's time."),
    h("div", { class: "controls" }, field("Rank by", measure)),
    errorBox,
    body,
  );
  poll(POLL_INTERVAL, signal, refresh, errorReporter(errorBox));
}
