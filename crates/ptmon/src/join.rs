//! The operator of one `JOIN` statement. It buffers each side's events, and pairs an arriving event with the other
//! side's events that probably occurred within the window of it. Times are microseconds.
//!
//! A key's events are buffered in order of detection, so binary search finds the possible partners. In the **satisfied
//! range** of gaps, two events are certainly within the window. Only in the **probing ranges** at its ends must their
//! delays be compared. The probing ranges are as wide as the delays, however long the window is.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use surmise_event::{Event, EventDelay, Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Join, Member, Output, Query};
use surmise_prob::{Formula, min_probability_reaching, round_probability};

use crate::ranges::GapTable;

/// Two events that join, of which the engine makes a row.
#[derive(Debug)]
pub struct Pair<'a> {
    /// The first side's event, and then the second side's.
    pub events: [&'a Event; 2],
    /// The rounded probability that both events happened, met their conditions and occurred within the window.
    pub probability: f64,
}

/// Counts of the work that a joiner has done since it was made or restored, for tests and benchmarks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JoinCounts {
    /// Pairs in a satisfied range, whose delays did not need comparing.
    pub satisfied: u64,
    /// Pairs in a probing range.
    pub probed: u64,
    /// The probed pairs that no cheaper test ruled out, so that their delays were compared.
    pub compared: u64,
}

/// An event that waits for partners.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct BufferedEvent {
    /// The event's number in order of buffering.
    serial: u64,
    time: i64,
    delay: EventDelay,
    /// The probability that the event happened and met its own side's condition.
    probability: f64,
    event: Event,
}

/// Runs one `JOIN`. The engine passes events to `process` in order, and calls `advance` when the watermark passes
/// `next_due`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Joiner {
    /// Each key's events, for each side, in order of detection.
    buffers: KeyedStore<Key, [VecDeque<BufferedEvent>; 2]>,
    /// The serial, side and key of each buffered event, at the last time at which it can find a partner.
    expiries: Timers<(u64, usize, Key)>,
    /// The serial of the last event that was buffered.
    last_serial: u64,
    /// A table for each side, built at the first event.
    #[serde(skip)]
    gap_tables: Option<Box<[GapTable; 2]>>,
    /// Scratch space for the values that the join's condition reads from the first side's event.
    #[serde(skip)]
    slots: Vec<Value>,
    #[serde(skip)]
    counts: JoinCounts,
}

/// A clone has only what is stored.
impl Clone for Joiner {
    fn clone(&self) -> Self {
        let Self { buffers, expiries, last_serial, .. } = self;
        Self { buffers: buffers.clone(), expiries: expiries.clone(), last_serial: *last_serial, ..Self::default() }
    }
}

impl Joiner {
    /// Emits the pairs that an event of `side` (0 or 1) makes, and buffers the event if it can find later partners.
    /// `event_probability` is the probability that the event happened and met that side's condition.
    pub fn process(
        &mut self,
        query: &Query,
        key: &Key,
        side: usize,
        event: &Event,
        event_probability: f64,
        emit: &mut dyn FnMut(Pair<'_>),
    ) {
        self.advance(event.time());
        let Output::Join(join) = &query.template.output else { return };
        let members = [0, 1].map(|side| &query.template.patterns[side].members[0]);
        let own_delay = members[side].delay();
        let other_delay = members[1 - side].delay();
        // An event without a valid delay has already become a dead letter.
        let Ok(delay) = own_delay.of(event.values()) else { return };
        let time = event.time().micros();
        let window = query.within.micros();
        let gap_tables = self.gap_tables.get_or_insert_with(|| {
            let table_of =
                |side: usize| GapTable::new(members[side].delay(), members[1 - side].delay(), window, query.confidence);
            Box::new([table_of(0), table_of(1)])
        });
        let retention = gap_tables[side].retention(&delay);
        let ranges = gap_tables[side].ranges(own_delay, other_delay, &delay);
        let candidates = self
            .buffers
            .get(key)
            .into_iter()
            .flat_map(|sides| events_at_gaps(&sides[1 - side], time, &ranges.possible));
        for buffered in candidates {
            let gap = time - buffered.time;
            let mut probability = event_probability * buffered.probability;
            let is_satisfied = ranges.satisfied.contains(&gap);
            if is_satisfied {
                self.counts.satisfied += 1;
            } else {
                self.counts.probed += 1;
                if !ranges.families_allow(&buffered.delay, gap) {
                    continue;
                }
            }
            if gap == 0 && members[side].input.is_related(event, &members[1 - side].input, &buffered.event) {
                continue;
            }
            let events = if side == 0 { [event, &buffered.event] } else { [&buffered.event, event] };
            probability *= condition_probability(join, members[1], &query.constants, events, &mut self.slots);
            if !is_satisfied && probability > 0.0 {
                self.counts.compared += 1;
                let needed = min_probability_reaching(query.confidence) / probability;
                probability *= other_delay
                    .shape(&buffered.delay)
                    .probability_within(own_delay.shape(&delay), gap, window, needed)
                    .unwrap_or(0.0);
            }
            if round_probability(probability) >= query.confidence {
                emit(Pair { events, probability: round_probability(probability) });
            }
        }
        if retention >= 0 {
            self.last_serial += 1;
            self.expiries.set(time + retention, (self.last_serial, side, key.clone()));
            self.buffers.get_or_insert_with(key, Default::default)[side].push_back(BufferedEvent {
                serial: self.last_serial,
                time,
                delay,
                probability: event_probability,
                event: event.clone(),
            });
        }
    }

    /// Drops the events that no event at or after `watermark` can pair with.
    pub fn advance(&mut self, watermark: Timestamp) {
        while let Some((_, (serial, side, key))) = self.expiries.pop_before(watermark.micros()) {
            let Some(sides) = self.buffers.get_mut(&key) else { continue };
            sides[side].remove(sides[side].partition_point(|buffered| buffered.serial < serial));
            shrink_if_sparse(&mut sides[side]);
            if sides.iter().all(VecDeque::is_empty) {
                self.buffers.remove(&key);
            }
        }
    }

    /// The time, in microseconds since the epoch, that the watermark must pass before `advance` has work to do.
    pub fn next_due(&self) -> Option<i64> {
        self.expiries.next_due()
    }

    /// How many events are buffered.
    pub fn state_size(&self) -> usize {
        self.expiries.len()
    }

    pub fn counts(&self) -> JoinCounts {
        self.counts
    }
}

/// The buffered events whose distance before `now` is in the range `gaps`.
fn events_at_gaps<'a>(
    buffer: &'a VecDeque<BufferedEvent>,
    now: i64,
    gaps: &RangeInclusive<i64>,
) -> impl Iterator<Item = &'a BufferedEvent> + use<'a> {
    let start = buffer.partition_point(|buffered| now - buffered.time > *gaps.end());
    let end = buffer.partition_point(|buffered| now - buffered.time >= *gaps.start());
    buffer.range(start..end.max(start))
}

/// The probability of the part of the join's condition that reads both events. `second` is the second side's member.
#[inline]
fn condition_probability(
    join: &Join,
    second: &Member,
    constants: &[Value],
    events: [&Event; 2],
    slots: &mut Vec<Value>,
) -> f64 {
    if join.condition.is_empty() {
        return 1.0;
    }
    join.registers.compute_all(&[(0, events[0].clone())], constants, slots);
    let scope = Scope { slots, ..Scope::of(events[1], constants) };
    let condition = Formula::all(join.condition.iter().map(|part| part.formula(&second.input.schema, &scope)));
    second.input.probability_of(events[1].values(), condition)
}

/// Frees a buffer's unused capacity after a burst of events.
fn shrink_if_sparse<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 16 * queue.len() + 64 {
        queue.shrink_to(2 * queue.len());
    }
}

impl Divisible for Joiner {
    fn divide(mut self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.buffers.divide_field(shares, |share| &mut share.buffers, share_of);
        while let Some((due, expiry)) = self.expiries.pop() {
            shares[share_of(&expiry.2)].expiries.set(due, expiry);
        }
        for share in shares {
            share.last_serial = share.last_serial.max(self.last_serial);
        }
    }
}
