// Numbers, times and values as people read them.

/** @param {number | null | undefined} number */
export const count = (number) => number?.toLocaleString("en") ?? "–";

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number */
export const brief = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3, notation: "compact" });

/**
 * Only what is certain is shown as 1.
 * @param {number} probability
 */
export function chance(probability) {
  const rounded = Number(probability.toPrecision(3));
  return rounded === 1 && probability < 1 ? ">0.999" : String(rounded);
}

/** @param {string} time */
export const moment = (time) => time.replace("T", " ").replace(/(\.000)?Z$/, "");

/** @param {number} millis */
export const clock = (millis) => new Date(millis).toISOString().slice(11, 19);

/** @param {number} millis */
export function duration(millis) {
  /** @type {[number, string][]} */
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "m"],
    [1_000, "s"],
  ];
  const [size, unit] = units.find(([size]) => Math.abs(millis) >= size) ?? [1, "ms"];
  return `${Number((millis / size).toPrecision(3))}${unit}`;
}

/**
 * @param {unknown} value
 * @param {boolean} isBrief A long fraction is then cut short, which an ellipsis shows. It is never rounded.
 * @returns {string}
 */
export function plain(value, isBrief = false) {
  if (typeof value === "number" && isBrief) return String(value).replace(/(\.\d{4})\d{5,}/, "$1…");
  if (value === null || typeof value !== "object") return String(value ?? null);
  const inner = (/** @type {unknown} */ item) =>
    typeof item === "string" ? JSON.stringify(item) : plain(item, isBrief);
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  const fields = Object.entries(value).map(([name, item]) => `${name}: ${inner(item)}`);
  return `{${fields.join(", ")}}`;
}

/**
 * @param {string} text
 * @param {number} most
 */
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** @param {Record<string, unknown>} data */
export const fields = (data) => shortened(plain(data).slice(1, -1), 2_000);
