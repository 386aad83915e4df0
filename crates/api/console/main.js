// The console's entry point. It shows the view for the URL's fragment, asks for a token when the node wants one, and
// remembers the theme.

/** @import { View } from "./wire.js" */
import { token } from "./api.js";
import { card, field, h, errorMessage, mutedText } from "./dom.js";
import { cluster } from "./views/cluster.js";
import { graph } from "./views/graph.js";
import { letters } from "./views/letters.js";
import { statement } from "./views/statement.js";
import { statements } from "./views/statements.js";
import { usage } from "./views/usage.js";
import { write } from "./views/write.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const forgetButton = /** @type {HTMLButtonElement} */ (document.getElementById("forget"));
const theme = /** @type {HTMLSelectElement} */ (document.getElementById("theme"));
const VIEWS = new Map(Object.entries({ statements, write, graph, usage, cluster, "dead-letters": letters }));
/** Aborts the current view's requests when the user leaves it. */
let viewAborter = new AbortController();

/**
 * Replaces the current view.
 * @param {View} view
 * @param {URLSearchParams} query
 */
async function show(view, query) {
  viewAborter.abort();
  viewAborter = new AbortController();
  const { signal } = viewAborter;
  const page = h("div");
  main.replaceChildren(page);
  forgetButton.hidden = !token.get();
  try {
    await view(page, query, signal);
  } catch (error) {
    page.append(page.querySelector("h1") ? "" : h("h1", {}, "Nothing to show"), errorMessage(error));
  }
  if (!signal.aborted) document.title = `${page.querySelector("h1")?.textContent} · Surmise`;
  /** Shows the view that the URL's fragment names. */
}

function route() {
  const [path, search] = location.hash.slice("#/".length).split("?");
  const name = VIEWS.has(path) ? path : "statements";
  const query = new URLSearchParams(search);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  }
  show(name === "statements" && query.has("name") ? statement : (VIEWS.get(name) ?? statements), query);
}

/** @type {View} */
async function signIn(page) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: " *[!-~]+ *" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    token.set(input.value.trim());
    route();
  };
  const form = h(
    "form",
    { class: "controls", onsubmit },
    field("Token", input),
    h("button", { class: "main" }, "Go on"),
  );
  const help = mutedText(
    "An operator makes one with ",
    h("code", {}, "surmise token"),
    ". It is kept until this tab closes.",
  );
  page.append(
    h("h1", {}, "Sign in"),
    card("This node needs a token", token.get() && errorMessage("This node does not know that token."), form, help),
  );
  token.forget();
  forgetButton.hidden = true;
  input.focus();
}

function applyTheme() {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem("surmise.theme", theme.value);
}

theme.value = localStorage.getItem("surmise.theme") ?? "system";
theme.addEventListener("change", applyTheme);
forgetButton.addEventListener("click", () => {
  token.forget();
  route();
});
document.getElementById("skip")?.addEventListener("click", () => main.focus());
addEventListener("unauthorized", () => show(signIn, new URLSearchParams()));
addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  route();
});
applyTheme();
route();
