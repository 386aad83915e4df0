// Helpers that build the page. They create only elements and text nodes, so no text is ever parsed as markup.

/** @typedef {Node | string | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * Flattens the children, and leaves out those that are null, undefined, false or empty.
 * @param {Child[]} children
 */
const flatten = (children) => children.flat(2).flatMap((child) => (child ? [child] : []));

/**
 * Gives the element its attributes and children. An attribute whose value is a function becomes an event listener.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...flatten(children));
  return element;
}

/**
 * Creates an HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/**
 * Creates an SVG element.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Replaces an element's contents, unless they are unchanged. The keyboard focus keeps its position among them.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const fresh = build(document.createElement("div"), {}, children);
  const old = element.childNodes;
  if (old.length === fresh.childNodes.length && [...old].every((child, i) => child.isEqualNode(fresh.childNodes[i])))
    return;
  const focusable = () => /** @type {Element[]} */ ([...element.querySelectorAll("a, button, [tabindex]")]);
  const focusIndex = document.activeElement ? focusable().indexOf(document.activeElement) : -1;
  element.replaceChildren(...fresh.childNodes);
  /** @type {HTMLElement | undefined} */ (focusable()[focusIndex])?.focus({ preventScroll: true });
}

/**
 * A scrollable box, which the keyboard can scroll too.
 * @param {string} label
 * @param {...Child} children
 */
export const scroller = (label, ...children) =>
  h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": label }, ...children);

/** @param {string[]} names */
export const header = (names) => h("thead", {}, h("tr", {}, ...names.map((name) => h("th", { scope: "col" }, name))));

/** @param {Child[]} cells */
export const tableRow = (cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell)));

/**
 * A scrollable table with the column headings `names`. `label` names it for screen readers.
 * @param {string} label
 * @param {string[]} names
 * @param {Child[][]} rows
 */
export const table = (label, names, rows) =>
  scroller(label, h("table", {}, header(names), h("tbody", {}, rows.map(tableRow))));

/**
 * @param {string} title
 * @param {...Child} children
 */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), ...children);

/** @param {...Child} children */
export const mutedText = (...children) => h("p", { class: "quiet" }, ...children);

/**
 * A coloured label for a status or a reason.
 * @param {string} word
 */
export const badge = (word) => h("span", { class: `badge is-${word}` }, word.replace("_", " "));

/** @param {string} name */
export const statementPath = (name) => `#/statements?${new URLSearchParams({ name })}`;

/** @param {string} name */
export const statementLink = (name) => h("a", { href: statementPath(name) }, name);

/** @param {unknown} error */
export const errorMessage = (error) =>
  h("p", { class: "problem", role: "alert" }, error instanceof Error ? error.message : String(error));

/**
 * Returns a function that shows an error in `place`, or clears `place` if it gets no error.
 * @param {Element} place
 */
export const errorReporter = (place) => (/** @type {unknown} */ error) =>
  fill(place, error ? errorMessage(error) : null);

/**
 * A form control with its label.
 * @param {string} label
 * @param {Element} control
 */
export function field(label, control) {
  control.id ||= `field-${label.replaceAll(" ", "-")}`;
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control);
}

/**
 * @param {string[]} values The options. The empty string is shown as "any".
 * @param {string | null} chosen
 */
export const dropdown = (values, chosen) =>
  h(
    "select",
    {},
    values.map((value) => h("option", { value, selected: value === chosen }, value.replace("_", " ") || "any")),
  );

/**
 * A horizontal bar, for a cell of a table.
 * @param {number} share From 0 to 1.
 */
export const bar = (share) =>
  svg(
    "svg",
    { class: "bar", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("rect", { width: share > 0 ? Math.max(1, 100 * share) : 0, height: 1 }),
  );
