// Formats numbers, times and values for people to read.

/**
 * Formats a count with commas, or a dash if it is unknown.
 * @param {number | null | undefined} number
 */
export const count = (number) => number?.toLocaleString("en") ?? "–";

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * Formats a number to three significant digits, as in 12.3K.
 * @param {number} number
 */
export const formatCompact = (number) =>
  number.toLocaleString("en", { maximumSignificantDigits: 3, notation: "compact" });

/**
 * Formats a size in its largest binary unit, as in 1.5 MiB.
 * @param {number} bytes
 */
export function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.max(0, Math.floor(Math.log2(bytes) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(power ? 1 : 0))} ${units[power]}`;
}

/**
 * Formats a probability to three significant digits. Only a probability of exactly 1 is shown as 1.
 * @param {number} probability
 */
export function formatProbability(probability) {
  const rounded = Number(probability.toPrecision(3));
  return rounded === 1 && probability < 1 ? ">0.999" : String(rounded);
}

/**
 * Formats an RFC 3339 time in UTC without its `T`, its `Z` and a zero fraction.
 * @param {string} time
 */
export const formatTime = (time) => time.replace("T", " ").replace(/(\.000)?Z$/, "");

/**
 * Formats the time of day in UTC.
 * @param {number} millis
 */
export const clock = (millis) => new Date(millis).toISOString().slice(11, 19);

/**
 * Formats a duration in its largest unit, as in 1.5h.
 * @param {number} millis
 */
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
 * Formats a JSON value on one line.
 * @param {unknown} value
 * @param {boolean} isBrief Whether to truncate long fractions with an ellipsis. They are never rounded.
 * @returns {string}
 */
export function formatValue(value, isBrief = false) {
  if (typeof value === "number" && isBrief) return String(value).replace(/(\.\d{4})\d{5,}/, "$1…");
  if (value === null || typeof value !== "object") return String(value ?? null);
  const inner = (/** @type {unknown} */ item) =>
    typeof item === "string" ? JSON.stringify(item) : formatValue(item, isBrief);
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  const pairs = Object.entries(value).map(([name, item]) => `${name}: ${inner(item)}`);
  return `{${pairs.join(", ")}}`;
}

/**
 * Truncates a text to `maxLength` characters, with an ellipsis.
 * @param {string} text
 * @param {number} maxLength
 */
export const shortened = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);

/**
 * Formats an event's or a row's data as `name: value` pairs.
 * @param {Record<string, unknown>} data
 */
export const formatFields = (data) => shortened(formatValue(data).slice(1, -1), 2_000);
