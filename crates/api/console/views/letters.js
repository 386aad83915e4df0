// The latest dead letters.

/** @import { Letter, View } from "../wire.js" */
import { latestOnly } from "../api.js";
import { badge, choice, field, fill, h, quiet, reportIn, statementLink, table } from "../dom.js";
import { moment, shortened } from "../format.js";
import { follow } from "../parts/feed.js";

const REASONS = ["", "malformed", "too_large", "late", "future", "lost", "undeliverable"];

/** @param {Letter[]} latest */
function listOf(latest) {
  const rows = latest
    .toReversed()
    .map(({ received, stream, reason, cause, record, record_base64 }) => [
      moment(received),
      statementLink(stream),
      badge(reason),
      h("span", { class: "wraps" }, cause),
      h("span", { class: "data" }, shortened(record ?? `Base64: ${record_base64}`, 500)),
    ]);
  const names = ["Received (UTC)", "Stream", "Reason", "Cause", "Record"];
  return rows.length > 0 ? table("Dead letters, newest first", names, rows) : quiet("There are none.");
}

/** @type {View} */
export async function letters(page, query, signal) {
  const stream = h("input", { value: query.get("stream") ?? "", placeholder: "any" });
  const reason = choice(REASONS, query.get("reason"));
  const [trouble, list] = [h("div"), h("div", { class: "card" })];
  const report = reportIn(trouble);
  /** @param {AbortSignal} signal */
  async function start(signal) {
    const query = { stream: stream.value, reason: reason.value };
    follow(
      "dead-letters",
      { query, most: 100, signal },
      (/** @type {Letter[]} */ latest) => fill(list, listOf(latest)),
      report,
    );
  }
  const restart = latestOnly(signal, start, report);
  page.append(
    h("h1", {}, "Dead letters"),
    quiet("Events that were bad or late, and rows that could not be delivered: the latest 100."),
    h(
      "div",
      { class: "controls", role: "search", oninput: () => restart(300) },
      field("Stream", stream),
      field("Reason", reason),
    ),
    trouble,
    list,
  );
  restart();
}
