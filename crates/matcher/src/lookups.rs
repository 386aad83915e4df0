//! Looks up several events at once. A lookup is a chain of reads that mostly miss the processor's cache, and those of
//! different events can overlap. What is found ahead does not depend on the runs, which the events between will move.

use smallvec::SmallVec;
use surmise_event::{EventRef, Timestamp, Value};

use crate::clusters::Hit;
use crate::index::Addresses;
use crate::matcher::Matcher;
use crate::waiting::ShelfVisit;

/// How many events are looked up together.
pub const MOST_AHEAD: usize = 64;

/// The time and values of an event that has the stream and version of the one at hand.
pub type Upcoming<'a> = (Timestamp, &'a [Value]);

/// The events that a matcher has looked up for one caller. Borrowing them keeps others from passing for them.
#[derive(Default)]
pub struct Preview<'a> {
    rows: SmallVec<[&'a [Value]; MOST_AHEAD]>,
    next: usize,
    serial: u64,
}

impl Preview<'_> {
    /// For events that `Matcher::idle_after` has counted, which need not be pushed.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        self.next += count;
    }
}

/// What was found for the latest preview.
#[derive(Default)]
pub(crate) struct Lookups {
    serial: u64,
    /// Halves `MOST_AHEAD` this often, after events that each concerned very many subscriptions.
    caution: u32,
    pub(crate) addresses: Addresses,
    pub(crate) shelves: Vec<ShelfVisit>,
    /// The last event's are first.
    pub(crate) starts: Vec<Hit>,
    /// A bit for each event that has a start, or that fitted a run when it was looked up.
    concerned: u64,
}

impl Matcher {
    /// How many of the events after this one, if it was the last to be pushed, can neither start nor move a run.
    #[inline(always)]
    pub fn idle_after(&self, event: &EventRef<'_>, preview: &Preview<'_>) -> usize {
        let was_last = preview.rows[..preview.next].last().is_some_and(|row| std::ptr::eq(*row, event.values()));
        if !was_last || preview.serial != self.lookups.serial || preview.next == preview.rows.len() {
            return 0;
        }
        let concerned = (self.lookups.concerned | self.runs.waiting.unforeseen()) >> preview.next;
        (concerned.trailing_zeros() as usize).min(preview.rows.len() - preview.next)
    }

    /// Returns the event's place among those that have been looked up.
    #[inline(always)]
    pub(crate) fn look_up<'a, I: Iterator<Item = Upcoming<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        preview: &mut Preview<'a>,
        upcoming: impl FnOnce() -> I,
    ) -> usize {
        let is_expected = |row: &&[Value]| std::ptr::eq(*row, event.values());
        if !(preview.serial == self.lookups.serial && preview.rows.get(preview.next).is_some_and(is_expected)) {
            self.look_ahead(event, preview, upcoming());
        }
        preview.next += 1;
        preview.next - 1
    }

    #[inline(never)]
    fn look_ahead<'a>(
        &mut self,
        event: &EventRef<'a>,
        preview: &mut Preview<'a>,
        upcoming: impl Iterator<Item = Upcoming<'a>>,
    ) {
        let stream = event.stream();
        let mut until = event.time();
        let later = upcoming.take((MOST_AHEAD >> self.lookups.caution) - 1);
        preview.rows.clear();
        preview.rows.push(event.values());
        preview.rows.extend(later.inspect(|(time, _)| until = *time).map(|(_, values)| values));
        let Lookups { serial, caution, addresses, starts, .. } = &mut self.lookups;
        *serial += 1;
        preview.serial = *serial;
        preview.next = 0;
        loop {
            addresses.clear();
            if let Some(evaluated) = self.clusters.reach(
                stream,
                &preview.rows,
                (&self.runs.waiting.addresser, addresses),
                &self.subscribers,
                starts,
            ) {
                *caution = caution.saturating_sub(u32::from(evaluated < 256));
                self.visits += evaluated as u64;
                break;
            }
            *caution = (*caution + 1).min(MOST_AHEAD.ilog2());
            preview.rows.truncate(preview.rows.len() / 2);
        }
        self.runs.look_ahead(stream, &preview.rows, until, &mut self.lookups, &self.subscribers);
        let Lookups { shelves, starts, concerned, .. } = &mut self.lookups;
        let fitted = shelves.iter().map(|visit| visit.fitted);
        let started = starts.iter().map(|(place, _)| 1 << place);
        *concerned = fitted.chain(started).fold(0, |all, bits| all | bits);
    }
}
