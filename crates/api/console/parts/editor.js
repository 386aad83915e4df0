// A plain text area, so that the browser's own editing and keys work, over a coloured copy of its text.

/** @import { Remark } from "../wire.js" */
import { fill, h } from "../dom.js";
import { highlighted } from "./highlight.js";

/**
 * The node counts columns in characters, and a string counts halves of some.
 * @param {string} source
 * @param {Remark} remark
 */
function offsetOf(source, { line = 1, column = 1 }) {
  const lines = source.split("\n");
  const before = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  return before + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
}

/**
 * @param {string} text
 * @param {() => void} onChange
 */
export function createEditor(text, onChange) {
  const copy = h("pre", { class: "code", "aria-hidden": "true" });
  const list = h("ul", { id: "remarks", class: "remarks", "aria-live": "polite" });
  const input = h(
    "textarea",
    {
      class: "code",
      "aria-label": "Statements",
      "aria-describedby": "remarks",
      spellcheck: "false",
      autocapitalize: "off",
    },
    text,
  );
  /** @param {{ offset: number, severity: string }[]} marks */
  const paint = (marks) => fill(copy, highlighted(input.value, marks), "\n");
  input.addEventListener("input", () => {
    paint([]);
    onChange();
  });
  paint([]);

  /**
   * @param {Remark[]} remarks
   * @param {"error" | "warning"} severity
   */
  function mark(remarks, severity) {
    const item = (/** @type {Remark} */ remark) => {
      const onclick = () => {
        input.focus();
        input.selectionStart = input.selectionEnd = offsetOf(input.value, remark);
      };
      const place = remark.line
        ? h("button", { class: "link", onclick }, `line ${remark.line}:${remark.column}`)
        : null;
      const help = remark.help && h("span", { class: "quiet" }, ` (${remark.help})`);
      return h("li", { class: `is-${severity}` }, h("b", {}, severity), " ", place, " ", remark.cause, help);
    };
    paint(remarks.filter(({ line }) => line).map((remark) => ({ offset: offsetOf(input.value, remark), severity })));
    input.ariaInvalid = String(severity === "error");
    fill(list, remarks.map(item));
  }
  return { element: h("div", {}, h("div", { class: "editor" }, copy, input), list), input, mark };
}
