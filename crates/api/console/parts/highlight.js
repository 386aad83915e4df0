// Colours CEPSL. Most of its keywords are also legal names, so a common one is marked only when it is in capitals.

import { h } from "../dom.js";

const RESERVED = /^(and|as|case|create|distinct|else|false|from|not|null|or|select|then|true|where)$/i;
const TOKEN = /--.*|'(?:[^']|'')*'?|"(?:[^"]|"")*"?|\d[\w.]*|[\p{L}_][\p{L}\p{N}_]*|\s+|[^]/gu;
/** A longer text is shown plain, so that typing stays quick. */
const MOST_COLOURED = 50_000;

/** @param {string} token */
function kindOf(token) {
  if (token.startsWith("--")) return "comment";
  if (token.startsWith("'")) return "text";
  if (/^\d/.test(token)) return "number";
  return RESERVED.test(token) || /^[A-Z][A-Z_0-9]+$/.test(token) ? "keyword" : "";
}

/**
 * @param {string} source
 * @param {{ offset: number, severity: string }[]} marks Each underlines the token at its offset.
 */
export function highlighted(source, marks = []) {
  const tokens = [...source.slice(0, MOST_COLOURED).matchAll(TOKEN)];
  const lastWord = Math.max(0, source.trimEnd().length - 1);
  const spans = tokens.map(({ 0: token, index }) => {
    const mark = marks.find(
      ({ offset }) => index <= Math.min(offset, lastWord) && Math.min(offset, lastWord) < index + token.length,
    );
    const classes = [kindOf(token), mark ? `has-${mark.severity}` : ""].join(" ").trim();
    return classes ? h("span", { class: classes }, token) : token;
  });
  return [...spans, source.slice(MOST_COLOURED)];
}
