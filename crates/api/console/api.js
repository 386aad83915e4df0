// Requests to the node that served the page. The token lasts as long as the tab, and is in no address.

/** @import { Remark } from "./wire.js" */

const TOKEN = "surmise.token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ text) => sessionStorage.setItem(TOKEN, text),
  // Drafts and pasted events go with the token, since the next user of the tab may be someone else.
  forget: () => sessionStorage.clear(),
};

export class Refusal extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {Remark & { errors?: Remark[] }} body
   */
  constructor(status, body) {
    super(body.help ? `${body.cause}; ${body.help}` : body.cause);
    this.status = status;
    this.remarks = body.errors ?? [body];
  }
}

/**
 * An INT has 64 bits, and a number only 53.
 * @param {string} _name
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function exactly(_name, value, context) {
  const digits = typeof value === "number" && !Number.isSafeInteger(value) ? context?.source : undefined;
  return digits && /^-?\d+$/.test(digits) ? BigInt(digits) : value;
}

/**
 * @typedef {object} Options
 * @property {AbortSignal} signal
 * @property {string} [method]
 * @property {string} [body]
 * @property {string} [idempotencyKey]
 * @property {Record<string, string | number | null | undefined>} [query] Empty ones are left out.
 */

/**
 * @template T
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<T>}
 */
export async function request(path, { signal, method = "GET", body, idempotencyKey, query = {} }) {
  const given = Object.entries(query).flatMap(([name, it]) => (it || it === 0 ? [[name, String(it)]] : []));
  const headers = new Headers(body === undefined ? {} : { "Content-Type": "text/plain; charset=utf-8" });
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  if (idempotencyKey) headers.set("Idempotency-Key", `"${idempotencyKey}"`);
  let status = 0;
  let answer;
  try {
    const response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, { method, body, headers, signal });
    const text = await response.text();
    status = response.status;
    answer = text ? JSON.parse(text, exactly) : {};
    if (response.ok) return answer;
  } catch {
    signal.throwIfAborted();
  }
  if (status === 401) dispatchEvent(new Event("unauthorized"));
  throw new Refusal(
    status,
    answer?.cause ? answer : { cause: `The node does not answer${status ? ` (${status})` : ""}.` },
  );
}

/**
 * Publishes to one stream. A text keeps its key until it has been stored, so sending it again after a failure, or
 * while it is under way, does not store it twice.
 * @param {string} route
 * @param {AbortSignal} signal
 * @returns {(body: string) => Promise<{ accepted: number, errors: Remark[], warnings?: string[] }>}
 */
export function publisher(route, signal) {
  /** @type {Map<string, string>} */
  const keys = new Map();
  return async (body) => {
    // `randomUUID` is missing from a page that came by plain HTTP.
    const idempotencyKey = keys.get(body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    keys.set(body, idempotencyKey);
    try {
      const answer = await request(route, { signal, method: "POST", body, idempotencyKey });
      keys.delete(body);
      return answer;
    } catch (error) {
      // The stream may be changed to fit the text, which must then get a new answer.
      if (error instanceof Refusal && error.status === 400) keys.delete(body);
      throw error;
    }
  };
}

/**
 * @param {TemplateStringsArray} parts
 * @param {...string} names
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/**
 * Does the work now and after each pause, until the page is left or the node says that it is of no use.
 * @param {number} pause In milliseconds.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} report Is given null when all is well.
 */
export async function poll(pause, signal, work, report) {
  while (!signal.aborted) {
    try {
      if (!document.hidden) await work().then(() => report(null));
    } catch (error) {
      if (!signal.aborted) report(error);
      if (error instanceof Refusal && [400, 401, 403, 404, 409].includes(error.status)) return;
    }
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/**
 * For typing: each call takes the place of the one before, which is aborted.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<void>} work
 * @param {(error: unknown) => void} report
 */
export function latestOnly(signal, work, report) {
  let last = new AbortController();
  return (pause = 0) => {
    last.abort();
    last = new AbortController();
    const own = AbortSignal.any([signal, last.signal]);
    setTimeout(() => own.aborted || work(own).catch((error) => own.aborted || report(error)), pause);
  };
}
