//! The workload that measures latency: quotes in bursts, a filter and a pattern.
//!
//! Event time runs at the speed of the clock, and every quote of a burst has the time at which the burst is due. So no
//! quote moves the watermark past another of its burst, and each row of the pattern has to wait for the next burst.

use std::collections::HashSet;
use std::time::Duration;

use super::quotes::{FIRST_TS, PRICE_CENTS, VENUES, dollars};
use super::{Quote, Quotes, Shape, Subscription};

pub(crate) const INTERVAL: Duration = Duration::from_millis(20);
pub(crate) const QUOTES_PER_BURST: usize = 400;
pub(crate) const FILTER: &str = "filtered";
pub(crate) const PATTERN: &str = "matched";
/// The filter passes the quotes of at most this volume, which are one in twenty.
pub(crate) const MAX_FILTERED_VOLUME: i32 = 500;

/// The quotes of all the bursts that are due within `length`. No symbol occurs twice in a burst, so that the rows do
/// not depend on how an engine orders quotes of the same time.
pub(crate) fn quotes(length: Duration) -> Vec<Quote> {
    let mut source = Quotes::new(false);
    let mut quotes = Vec::new();
    for due_ms in (0..length.as_millis() as i64).step_by(INTERVAL.as_millis() as usize) {
        let mut symbols = HashSet::new();
        let burst = source.by_ref().filter(|quote| symbols.insert(quote.symbol)).take(QUOTES_PER_BURST);
        quotes.extend(burst.map(|quote| Quote { ts: FIRST_TS + due_ms, ..quote }));
    }
    quotes
}

/// How long after the first burst the quotes with this `ts` are due.
pub(crate) fn due(ts: i64) -> Duration {
    Duration::from_millis(ts.abs_diff(FIRST_TS))
}

/// The filter and the pattern. Each gives a row for about one quote in twenty.
pub(crate) fn subscriptions() -> [Subscription; 2] {
    let prices = PRICE_CENTS.map(dollars);
    let filter = Shape::Screen { venues: VENUES.map(String::from).into(), prices, volumes: [1, MAX_FILTERED_VOLUME] };
    let pattern = Shape::Ranges {
        prices,
        volumes: [9_501, 10_000],
        then_prices: prices,
        then_volumes: [1, 5_000],
        within_ms: 1_000,
    };
    [(FILTER, filter), (PATTERN, pattern)].map(|(name, shape)| Subscription {
        name: name.into(),
        query: shape.query(),
        shape,
    })
}
