// Follows a paged route by polling. A browser cannot keep up with every stream, so the feed skips to the latest items
// when it falls behind.

import { poll, request, ApiError } from "../api.js";

const POLL_INTERVAL = 700;

/**
 * Keeps the latest `maxItems` items of the route, until the signal aborts.
 * @template T
 * @param {string} route
 * @param {{ query?: Record<string, string>, maxItems: number, signal: AbortSignal }} options
 * @param {(latest: T[]) => void} onChange Gets the latest items, oldest first, whenever they change.
 * @param {(error: unknown) => void} report
 */
export function follow(route, { query = {}, maxItems, signal }, onChange, report) {
  /** @type {T[]} */
  let latest = [];
  /** @type {string | null} */
  let after = null;
  /** @type {(from: Record<string, string | number>) => Promise<{ events: T[], next: string }>} */
  const read = (from) => request(route, { signal, query: { ...query, ...from, limit: maxItems } });
  const nullIfExpired = (/** @type {unknown} */ error) => {
    if (error instanceof ApiError && error.status === 410) return null;
    throw error;
  };
  async function step() {
    const more = after === null ? null : await read({ after }).catch(nullIfExpired);
    const isBehind = more === null || more.events.length === maxItems;
    const { events, next } = isBehind ? await read({ last: maxItems }) : more;
    after = next;
    if (isBehind || events.length > 0) {
      latest = [...(isBehind ? [] : latest), ...events].slice(-maxItems);
      onChange(latest);
    }
  }
  poll(POLL_INTERVAL, signal, step, report);
}
