//! An endless, seeded feed of events for the streams `orders` and `payments`.

use surmise_event::{Duration, Timestamp};

pub(crate) const ORDERS: &str = "orders";
pub(crate) const PAYMENTS: &str = "payments";
pub(crate) const STREAMS: [&str; 2] = [ORDERS, PAYMENTS];

/// Events are shuffled within batches of this size. A batch spans less than the default lateness.
pub(super) const BATCH: usize = 50;
/// The time between events. No two events share a time, so their order does not depend on their partitions.
const STEP_MILLIS: i64 = 10;
pub(super) const BATCH_SPAN: Duration = Duration::from_micros(BATCH as i64 * STEP_MILLIS * 1_000);
const FIRST_MILLIS: i64 = 1_700_000_000_000;
const DAY_MILLIS: i64 = 86_400_000;

/// A generated event, with the stream that it belongs to.
#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) stream: &'static str,
    pub(crate) shop: u8,
    pub(crate) json: String,
}

/// Generates events, and remembers them so that a test can give the same events to `surmise run`.
pub(crate) struct Feed {
    rng: fastrand::Rng,
    next_millis: i64,
    /// All the events that have been taken from the feed.
    pub(crate) events: Vec<Event>,
}

impl Feed {
    pub(crate) fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), next_millis: FIRST_MILLIS, events: Vec::new() }
    }

    /// The time of the next event. Every event so far is earlier.
    pub(crate) fn time(&self) -> Timestamp {
        Timestamp::EPOCH.plus(Duration::from_micros(self.next_millis * 1_000))
    }

    /// Generates the next `count` events, slightly out of order.
    pub(crate) fn take(&mut self, count: usize) -> Vec<Event> {
        let mut events: Vec<_> = (0..count).map(|_| self.random_event()).collect();
        for batch in events.chunks_mut(BATCH) {
            self.rng.shuffle(batch);
        }
        self.events.extend_from_slice(&events);
        events
    }

    /// Generates the next event. `fields` is the JSON text of its fields other than the time.
    pub(crate) fn take_one(&mut self, stream: &'static str, fields: &str) -> Event {
        let event = self.next_event(stream, 0, fields);
        self.events.push(event.clone());
        event
    }

    /// An event that matches nothing, and moves its partition's time past every deadline.
    pub(crate) fn closing_event(&self) -> String {
        format!(r#"{{"ts":{}}}"#, self.next_millis + 2 * DAY_MILLIS)
    }

    fn random_event(&mut self) -> Event {
        let shop = self.rng.u8(..12);
        let item = self.rng.u8(..5);
        let amount = self.rng.u8(..100);
        let trust = self.rng.choice([1.0, 1.0, 0.9, 0.7]).unwrap();
        let stream = self.rng.choice(STREAMS).unwrap();
        self.next_event(stream, shop, &format!(r#""shop":{shop},"item":{item},"amount":{amount},"trust":{trust}"#))
    }

    fn next_event(&mut self, stream: &'static str, shop: u8, fields: &str) -> Event {
        let json = format!(r#"{{"ts":{},{fields}}}"#, self.next_millis);
        self.next_millis += STEP_MILLIS;
        Event { stream, shop, json }
    }
}
