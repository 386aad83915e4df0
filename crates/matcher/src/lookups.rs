//! Looks up several events at once. A lookup is a chain of reads that mostly miss the processor's cache, and those of
//! different events can overlap. What is found ahead does not depend on the runs, which the events between will move.

use smallvec::SmallVec;
use surmise_event::{EventRef, Value};

use crate::clusters::Hit;
use crate::index::Addresses;
use crate::matcher::Matcher;
use crate::waiting::ShelfVisit;

/// How many events are looked up together.
pub const MOST_AHEAD: usize = 64;

/// The events that a matcher has looked up for one caller. Borrowing them keeps others from passing for them.
#[derive(Default)]
pub struct Preview<'a> {
    rows: SmallVec<[&'a [Value]; MOST_AHEAD]>,
    next: usize,
    serial: u64,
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
}

impl Matcher {
    /// Returns the event's place among those that have been looked up.
    #[inline(always)]
    pub(crate) fn look_up<'a, I: Iterator<Item = EventRef<'a>>>(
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
        upcoming: impl Iterator<Item = EventRef<'a>>,
    ) {
        let (stream, mut until) = (event.stream(), event.time());
        preview.rows.clear();
        preview.rows.push(event.values());
        for later in upcoming.take((MOST_AHEAD >> self.lookups.caution) - 1).take_while(|it| it.stream() == stream) {
            preview.rows.push(later.values());
            until = later.time();
        }
        let Lookups { serial, caution, addresses, starts, .. } = &mut self.lookups;
        *serial += 1;
        (preview.serial, preview.next) = (*serial, 0);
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
    }
}
