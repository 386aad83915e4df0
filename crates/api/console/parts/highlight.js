// Highlights CEPSL. Most keywords are also legal names, so a word that is not reserved is coloured only when it is in
// capitals.

import { h } from "../dom.js";

const RESERVED = /^(and|as|case|create|distinct|else|false|from|not|null|or|select|then|true|where)$/i;
const TOKEN = /--.*|'(?:[^']|'')*'?|"(?:[^"]|"")*"?|\d[\w.]*|[\p{L}_][\p{L}\p{N}_]*|\s+|[^]/gu;
/** Text beyond this length is not highlighted, so that typing stays quick. */
const MAX_HIGHLIGHTED_LENGTH = 50_000;

/** @param {string} token */
function kindOf(token) {
  if (token.startsWith("--")) return "comment";
  if (token.startsWith("'")) return "text";
  if (/^\d/.test(token)) return "number";
  return RESERVED.test(token) || /^[A-Z][A-Z_0-9]+$/.test(token) ? "keyword" : "";
}

/**
 * Splits the source into coloured spans and plain text.
 * @param {string} source
 * @param {{ offset: number, severity: string }[]} marks Each mark underlines the token at its offset.
 */
export function highlighted(source, marks = []) {
  const tokens = [...source.slice(0, MAX_HIGHLIGHTED_LENGTH).matchAll(TOKEN)];
  const lastWord = Math.max(0, source.trimEnd().length - 1);
  const spans = tokens.map(({ 0: token, index }) => {
    const mark = marks.find(
      ({ offset }) => index <= Math.min(offset, lastWord) && Math.min(offset, lastWord) < index + token.length,
    );
    const classes = [kindOf(token), mark ? `has-${mark.severity}` : ""].join(" ").trim();
    return classes ? h("span", { class: classes }, token) : token;
  });
  return [...spans, source.slice(MAX_HIGHLIGHTED_LENGTH)];
}
