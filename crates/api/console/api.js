// Sends requests to the node that served the page. The token is kept for as long as the tab is open, and is never part
// of a URL.

/** @import { Diagnostic, Published } from "./wire.js" */

const TOKEN_KEY = "surmise.token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ text) => sessionStorage.setItem(TOKEN_KEY, text),
  // This also clears drafts and pasted events, since the next user of the tab may be someone else.
  forget: () => sessionStorage.clear(),
};

/** A request that the node refused or did not answer. `remarks` holds each error of the answer. */
export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {Diagnostic & { errors?: Diagnostic[], warnings?: string[] }} body
   */
  constructor(status, body) {
    super([body.cause, body.help, ...(body.warnings ?? [])].filter(Boolean).join("; "));
    this.status = status;
    this.remarks = body.errors ?? [body];
  }
}

/**
 * A reviver for `JSON.parse` that keeps all digits of a large integer. An INT has 64 bits, and a number only 53.
 * @param {string} _name
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function reviveBigInt(_name, value, context) {
  const digits = typeof value === "number" && !Number.isSafeInteger(value) ? context?.source : undefined;
  return digits && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}

/**
 * @typedef {object} Options
 * @property {AbortSignal} signal
 * @property {string} [method]
 * @property {string} [body]
 * @property {string} [idempotencyKey]
 * @property {Record<string, string | number | null | undefined>} [query] Empty values are left out.
 */

/**
 * Calls a route under `/v1`, and returns its JSON. A failure throws an `ApiError`, and a 401 also raises the event
 * `unauthorized` on the window.
 * @template T
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<T>}
 */
export async function request(path, { signal, method = "GET", body, idempotencyKey, query = {} }) {
  const given = Object.entries(query).flatMap(([name, value]) => (value || value === 0 ? [[name, String(value)]] : []));
  const headers = new Headers(body === undefined ? {} : { "Content-Type": "text/plain; charset=utf-8" });
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  if (idempotencyKey) headers.set("Idempotency-Key", `"${idempotencyKey}"`);
  let status = 0;
  let answer;
  try {
    const response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, { method, body, headers, signal });
    const text = await response.text();
    status = response.status;
    answer = text ? JSON.parse(text, reviveBigInt) : {};
    if (response.ok) return answer;
  } catch {
    signal.throwIfAborted();
  }
  if (status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(
    status,
    answer?.cause ? answer : { cause: `The node does not answer${status ? ` (${status})` : ""}.` },
  );
}

/**
 * Returns a function that publishes a text to one stream. A text keeps its idempotency key until it has been stored, so
 * sending it again after a failure, or while it is under way, does not store it twice.
 * @param {string} route
 * @param {AbortSignal} signal
 * @returns {(body: string, isComplete?: boolean) => Promise<Published>}
 */
export function publisher(route, signal) {
  /** @type {Map<string, string>} */
  const keys = new Map();
  return async (body, isComplete = false) => {
    // `randomUUID` is not available on a page that was served by plain HTTP.
    const idempotencyKey = keys.get(body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    keys.set(body, idempotencyKey);
    try {
      const answer = await request(route, {
        signal,
        method: "POST",
        query: { complete: `${isComplete}` },
        body,
        idempotencyKey,
      });
      keys.delete(body);
      return answer;
    } catch (error) {
      // The user may change the stream to fit the text, so a refused text needs a new key to get a new answer.
      if (error instanceof ApiError && error.status === 400) keys.delete(body);
      throw error;
    }
  };
}

/**
 * A template tag that builds a route, and percent-encodes the names in it.
 * @param {TemplateStringsArray} parts
 * @param {...string} names
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/**
 * Calls `work` now and after each delay, while the tab is visible. It stops when the signal aborts, or on an error that
 * retrying cannot mend.
 * @param {number} delay In milliseconds.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} report Gets each error, and null after each success.
 */
export async function poll(delay, signal, work, report) {
  while (!signal.aborted) {
    try {
      if (!document.hidden) await work().then(() => report(null));
    } catch (error) {
      if (!signal.aborted) report(error);
      if (error instanceof ApiError && [400, 401, 403, 404, 409].includes(error.status)) return;
    }
    await new Promise((resume) => setTimeout(resume, delay));
  }
}

/**
 * Debounces `work`. Each call of the returned function aborts the previous call, and starts `work` after a delay.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<void>} work
 * @param {(error: unknown) => void} report
 */
export function latestOnly(signal, work, report) {
  let last = new AbortController();
  return (delay = 0) => {
    last.abort();
    last = new AbortController();
    const callSignal = AbortSignal.any([signal, last.signal]);
    setTimeout(() => {
      if (callSignal.aborted) return;
      work(callSignal).catch((error) => {
        if (!callSignal.aborted) report(error);
      });
    }, delay);
  };
}
