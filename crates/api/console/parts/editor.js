// The CEPSL editor. It is a plain text area, so that the browser's own editing and keys work, over a highlighted copy
// of its text.

/** @import { Diagnostic } from "../wire.js" */
import { fill, h } from "../dom.js";
import { highlighted } from "./highlight.js";

/**
 * The index in `source` of a diagnostic's line and column. The node counts code points, whereas a string counts UTF-16
 * units.
 * @param {string} source
 * @param {Diagnostic} diagnostic
 */
function offsetOf(source, { line = 1, column = 1 }) {
  const lines = source.split("\n");
  const before = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  return before + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
}

/**
 * Creates the editor. Returns its `element`, its text area as `input`, and `mark`, which shows diagnostics.
 * @param {string} text
 * @param {() => void} onChange
 */
export function createEditor(text, onChange) {
  const highlightedCopy = h("pre", { class: "code", "aria-hidden": "true" });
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
  const paint = (marks) => fill(highlightedCopy, highlighted(input.value, marks), "\n");
  input.addEventListener("input", () => {
    paint([]);
    onChange();
  });
  paint([]);

  /**
   * Underlines the diagnostics in the text, and lists them below it.
   * @param {Diagnostic[]} remarks
   * @param {"error" | "warning"} severity
   */
  function mark(remarks, severity) {
    const item = (/** @type {Diagnostic} */ diagnostic) => {
      const onclick = () => {
        input.focus();
        input.selectionStart = input.selectionEnd = offsetOf(input.value, diagnostic);
      };
      const jumpButton = diagnostic.line
        ? h("button", { class: "link", onclick }, `line ${diagnostic.line}:${diagnostic.column}`)
        : null;
      const help = diagnostic.help && h("span", { class: "quiet" }, ` (${diagnostic.help})`);
      return h("li", { class: `is-${severity}` }, h("b", {}, severity), " ", jumpButton, " ", diagnostic.cause, help);
    };
    paint(
      remarks.filter(({ line }) => line).map((diagnostic) => ({ offset: offsetOf(input.value, diagnostic), severity })),
    );
    input.ariaInvalid = String(severity === "error");
    fill(list, remarks.map(item));
  }
  return { element: h("div", {}, h("div", { class: "editor" }, highlightedCopy, input), list), input, mark };
}
