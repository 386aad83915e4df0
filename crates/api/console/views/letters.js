// The view of the latest dead letters, filtered by stream and by reason.

/** @import { DeadLetter, View } from "../wire.js" */
import { latestOnly } from "../api.js";
import { badge, dropdown, field, fill, h, mutedText, errorReporter, statementLink, table } from "../dom.js";
import { formatTime, shortened } from "../format.js";
import { follow } from "../parts/feed.js";

const REASONS = ["", "malformed", "too_large", "late", "future", "lost", "undeliverable"];

/** @param {DeadLetter[]} latest */
function listOf(latest) {
  const rows = latest
    .toReversed()
    .map(({ received, stream, reason, cause, record, record_base64 }) => [
      formatTime(received),
      statementLink(stream),
      badge(reason),
      h("span", { class: "wraps" }, cause),
      h("span", { class: "data" }, shortened(record ?? `Base64: ${record_base64}`, 500)),
    ]);
  const names = ["Received (UTC)", "Stream", "Reason", "Cause", "Record"];
  return rows.length > 0 ? table("Dead letters, newest first", names, rows) : mutedText("There are none.");
}

/** @type {View} */
export async function letters(page, query, signal) {
  const stream = h("input", { value: query.get("stream") ?? "", placeholder: "any" });
  const reason = dropdown(REASONS, query.get("reason"));
  const errorBox = h("div");
  const list = h("div", { class: "card" });
  const report = errorReporter(errorBox);
  /** @param {AbortSignal} signal */
  async function start(signal) {
    const query = { stream: stream.value, reason: reason.value };
    follow(
      "dead-letters",
      { query, maxItems: 100, signal },
      (/** @type {DeadLetter[]} */ latest) => fill(list, listOf(latest)),
      report,
    );
  }
  const restart = latestOnly(signal, start, report);
  page.append(
    h("h1", {}, "Dead letters"),
    mutedText("Events that were bad or late, and rows that could not be delivered: the latest 100."),
    h(
      "div",
      { class: "controls", role: "search", oninput: () => restart(300) },
      field("Stream", stream),
      field("Reason", reason),
    ),
    errorBox,
    list,
  );
  restart();
}
