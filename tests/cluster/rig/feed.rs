//! An endless seeded feed of events for two streams.

use surmise_event::{Duration, Timestamp};

pub(crate) const ORDERS: &str = "orders";
pub(crate) const PAYMENTS: &str = "payments";
pub(crate) const STREAMS: [&str; 2] = [ORDERS, PAYMENTS];

/// Events are shuffled within a batch, which spans less than the default lateness.
pub(super) const BATCH: usize = 50;
/// No two events share a time, so their order does not depend on their partitions.
const STEP_MILLIS: i64 = 10;
pub(super) const BATCH_SPAN: Duration = Duration::from_micros(BATCH as i64 * STEP_MILLIS * 1_000);
const FIRST_MILLIS: i64 = 1_700_000_000_000;
const DAY_MILLIS: i64 = 86_400_000;

#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) stream: &'static str,
    pub(crate) shop: u8,
    pub(crate) json: String,
}

pub(crate) struct Feed {
    dice: fastrand::Rng,
    next_millis: i64,
    /// All that has been taken.
    pub(crate) events: Vec<Event>,
}

impl Feed {
    pub(crate) fn new(seed: u64) -> Self {
        Self { dice: fastrand::Rng::with_seed(seed), next_millis: FIRST_MILLIS, events: Vec::new() }
    }

    /// Every event so far is before this time, and none to come is.
    pub(crate) fn time(&self) -> Timestamp {
        Timestamp::EPOCH.plus(Duration::from_micros(self.next_millis * 1_000))
    }

    pub(crate) fn take(&mut self, count: usize) -> Vec<Event> {
        let mut events: Vec<_> = (0..count).map(|_| self.roll()).collect();
        events.chunks_mut(BATCH).for_each(|batch| self.dice.shuffle(batch));
        self.events.extend_from_slice(&events);
        events
    }

    /// The next event, with these fields beside its time.
    pub(crate) fn take_one(&mut self, stream: &'static str, fields: &str) -> Event {
        let event = self.stamp(stream, 0, fields);
        self.events.push(event.clone());
        event
    }

    /// An event that matches nothing, and moves its partition's time past every deadline.
    pub(crate) fn closing_event(&self) -> String {
        format!(r#"{{"ts":{}}}"#, self.next_millis + 2 * DAY_MILLIS)
    }

    fn roll(&mut self) -> Event {
        let (shop, item, amount) = (self.dice.u8(..12), self.dice.u8(..5), self.dice.u8(..100));
        let trust = self.dice.choice([1.0, 1.0, 0.9, 0.7]).unwrap();
        let stream = self.dice.choice(STREAMS).unwrap();
        self.stamp(stream, shop, &format!(r#""shop":{shop},"item":{item},"amount":{amount},"trust":{trust}"#))
    }

    fn stamp(&mut self, stream: &'static str, shop: u8, fields: &str) -> Event {
        let json = format!(r#"{{"ts":{},{fields}}}"#, self.next_millis);
        self.next_millis += STEP_MILLIS;
        Event { stream, shop, json }
    }
}
