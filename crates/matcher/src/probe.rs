//! Probes the indexes for a batch of events at once. A probe is a chain of reads that mostly miss the processor's
//! cache, and the misses of different events can overlap.
//!
//! The events of a batch move runs, so what is learnt of the waiting index in advance is only a hint. Each event reads
//! that index again when its turn comes, unless the hint is known to be still valid and empty.

use smallvec::SmallVec;
use surmise_event::{EventRef, Timestamp, Value};

use crate::index::Addresses;
use crate::matcher::Matcher;
use crate::predicate_groups::GroupHit;
use crate::waiting::TableProbe;

/// The most events that are probed together. Sets of them are held as the bits of a `u64`.
pub const MAX_PROBE_BATCH: usize = 64;

/// A batch that evaluates fewer guards than this lets the next batch be twice as large.
const FEW_GUARDS: usize = 256;

/// The time and values of an event that will probably be pushed soon. It must have the same stream and version as the
/// event that is being pushed.
pub type UpcomingEvent<'a> = (Timestamp, &'a [Value]);

/// The caller's record of which events a matcher has probed in advance. Start with the default, and pass the same one
/// to each `Matcher::push` of a series.
///
/// Events are recognised by the address of their values. The borrow keeps other events from reusing those addresses.
#[derive(Default)]
pub struct ProbeBatch<'a> {
    events: SmallVec<[&'a [Value]; MAX_PROBE_BATCH]>,
    /// The index in `events` of the event that is expected next.
    next: usize,
    /// Equals the serial of the matcher's `ProbeResults` while those are for this batch.
    serial: u64,
}

impl ProbeBatch<'_> {
    /// Passes over events that `Matcher::skippable_after` has counted, which are then not pushed.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        self.next += count;
    }
}

/// What the indexes gave for the latest probe batch.
#[derive(Default)]
pub(crate) struct ProbeResults {
    /// Counts the batches.
    serial: u64,
    /// How often `MAX_PROBE_BATCH` is halved for the next batch. It grows when a batch has too many hits.
    halvings: u32,
    pub(crate) addresses: Addresses,
    /// One for each list table of the waiting index that was in use on the batch's stream.
    pub(crate) tables: Vec<TableProbe>,
    /// The hits in the start index. The last event's come first, so each event pops its own.
    pub(crate) starts: Vec<GroupHit>,
    /// A bit for each event that had a hit in the start index or in a list table when it was probed.
    has_hits: u64,
}

impl Matcher {
    /// How many of the batch's events after `event` can neither start nor move a run, and so need not be pushed. It is
    /// 0 unless `event` was the last to be pushed with this batch.
    #[inline(always)]
    pub fn skippable_after(&self, event: &EventRef<'_>, batch: &ProbeBatch<'_>) -> usize {
        let was_last = batch.events[..batch.next].last().is_some_and(|values| std::ptr::eq(*values, event.values()));
        if !was_last || batch.serial != self.probes.serial || batch.next == batch.events.len() {
            return 0;
        }
        let has_hits = (self.probes.has_hits | self.runs.waiting.stale_events()) >> batch.next;
        (has_hits.trailing_zeros() as usize).min(batch.events.len() - batch.next)
    }

    /// Returns the event's index in the probe batch. If the batch does not expect this event, a new batch is probed
    /// first.
    #[inline(always)]
    pub(crate) fn probe<'a, I: Iterator<Item = UpcomingEvent<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        batch: &mut ProbeBatch<'a>,
        upcoming: impl FnOnce() -> I,
    ) -> usize {
        let is_expected = |values: &&[Value]| std::ptr::eq(*values, event.values());
        if !(batch.serial == self.probes.serial && batch.events.get(batch.next).is_some_and(is_expected)) {
            self.probe_batch(event, batch, upcoming());
        }
        batch.next += 1;
        batch.next - 1
    }

    /// Makes a new batch of `event` and those upcoming, and probes the start index and then the waiting index for it.
    #[inline(never)]
    fn probe_batch<'a>(
        &mut self,
        event: &EventRef<'a>,
        batch: &mut ProbeBatch<'a>,
        upcoming: impl Iterator<Item = UpcomingEvent<'a>>,
    ) {
        let stream = event.stream();
        let mut until = event.time();
        let later = upcoming.take((MAX_PROBE_BATCH >> self.probes.halvings) - 1);
        batch.events.clear();
        batch.events.push(event.values());
        for (time, values) in later {
            until = time;
            batch.events.push(values);
        }
        let ProbeResults { serial, halvings, addresses, starts, .. } = &mut self.probes;
        *serial += 1;
        batch.serial = *serial;
        batch.next = 0;
        // The batch is halved until its hits fit. A single event always fits.
        loop {
            addresses.clear();
            if let Some(evaluated) = self.predicate_groups.find(
                stream,
                &batch.events,
                &self.runs.waiting.hasher,
                addresses,
                &self.subscribers,
                starts,
            ) {
                *halvings = halvings.saturating_sub(u32::from(evaluated < FEW_GUARDS));
                self.visits += evaluated as u64;
                break;
            }
            *halvings = (*halvings + 1).min(MAX_PROBE_BATCH.ilog2());
            batch.events.truncate(batch.events.len() / 2);
        }
        self.runs.probe_batch(stream, &batch.events, until, &mut self.probes, &self.subscribers);
        let ProbeResults { tables, starts, has_hits, .. } = &mut self.probes;
        let hits = tables.iter().map(|probe| probe.hits);
        let started = starts.iter().map(|(index, _)| 1 << index);
        *has_hits = hits.chain(started).fold(0, |all, bits| all | bits);
    }
}
