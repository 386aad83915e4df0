// Follows a paged route. A page cannot keep up with every stream, so when it falls behind it skips to the latest.

import { poll, request, Refusal } from "../api.js";

const PAUSE = 700;

/**
 * @template T
 * @param {string} route
 * @param {{ query?: Record<string, string>, most: number, signal: AbortSignal }} options
 * @param {(latest: T[]) => void} take Is given the latest, oldest first, whenever they change.
 * @param {(error: unknown) => void} report
 */
export function follow(route, { query = {}, most, signal }, take, report) {
  /** @type {T[]} */
  let latest = [];
  /** @type {string | null} */
  let after = null;
  /** @type {(from: Record<string, string | number>) => Promise<{ events: T[], next: string }>} */
  const read = (from) => request(route, { signal, query: { ...query, ...from, limit: most } });
  const expired = (/** @type {unknown} */ error) => {
    if (error instanceof Refusal && error.status === 410) return null;
    throw error;
  };
  async function step() {
    const more = after === null ? null : await read({ after }).catch(expired);
    const isBehind = more === null || more.events.length === most;
    const { events, next } = isBehind ? await read({ last: most }) : more;
    after = next;
    if (isBehind || events.length > 0) take((latest = [...(isBehind ? [] : latest), ...events].slice(-most)));
  }
  poll(PAUSE, signal, step, report);
}
