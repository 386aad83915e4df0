//! Takes events from a batch, where they lie side by side. One that no run or window keeps is never copied.

use surmise_event::{Batch, Event, EventRef, Header};
use surmise_matcher::{MOST_AHEAD, Preview, Upcoming};

use crate::engine::Engine;
use crate::output::Output;
use crate::readers::Destination;
use crate::stage::{BYTES_IN_A_SLICE, Overruns, ROWS_IN_A_SLICE};

/// Asking for more at once would fill the processor's queue, and make it wait.
const FETCHED_TOGETHER: usize = 8;

/// What the caller knows of the events that it feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// They wait for a mark.
    Unknown,
    /// They are in order, and no event of any source that is before one of them is still to come.
    /// They need not wait, so a snapshot may be taken only after a mark that is past them all.
    Now,
}

impl Engine {
    /// Has the effect of `push` for the picked events of the batch, whose places must rise. Returns how many it took,
    /// which is fewer than all once the output has a slice's worth of rows.
    pub fn feed(&mut self, batch: &Batch, picked: &[u32], turn: Turn, output: &mut Output) -> usize {
        let (mut taken, most_bytes) = (0, self.row_bytes() + BYTES_IN_A_SLICE);
        while let Some(&first) = picked.get(taken) {
            let (header, places) = batch.alike(first as usize);
            let count = picked[taken..].partition_point(|&place| (place as usize) < places.end);
            taken += self.feed_alike(batch, header, &picked[taken..][..count], (turn, most_bytes), output);
            if self.is_full(output, most_bytes) {
                break;
            }
        }
        taken
    }

    /// Feeds one event whose turn is `Now`.
    pub fn push_now(&mut self, event: &Event, output: &mut Output) {
        for destination in self.readers.of(event.header()).collect::<smallvec::SmallVec<[_; 4]>>() {
            self.give(&event.lend(), destination, (&mut Preview::default(), std::iter::empty), Turn::Now, output);
        }
    }

    #[inline(always)]
    fn is_full(&self, output: &Output, most_bytes: u64) -> bool {
        output.rows.len() >= ROWS_IN_A_SLICE || self.row_bytes() >= most_bytes
    }

    /// For events with one stream and version. It also stops once a statement has been suspended.
    fn feed_alike(
        &mut self,
        batch: &Batch,
        alike: &Header,
        picked: &[u32],
        (turn, most_bytes): (Turn, u64),
        output: &mut Output,
    ) -> usize {
        let mut readers: Vec<_> = self.readers.of(alike).map(|reader| (reader, Preview::default())).collect();
        let (mut taken, mut fetched, suspended) = (0, 0, self.operators.suspended.len());
        while let Some(&place) = picked.get(taken) {
            while fetched < picked.len().min(taken + 2 * MOST_AHEAD) {
                let last = picked.len().min(fetched + FETCHED_TOGETHER) - 1;
                batch.prefetch(&picked[fetched..=last]);
                fetched = last + 1;
            }
            taken += 1;
            let event = batch.get_among(place as usize, alike);
            let upcoming =
                || picked[taken..].iter().map(|&place| (batch.time(place as usize), batch.row(place as usize)));
            for (destination, preview) in &mut readers {
                self.give(&event, *destination, (preview, upcoming), turn, output);
            }
            if self.is_full(output, most_bytes) || self.operators.suspended.len() != suspended {
                break;
            }
            // Their time passes with the next event or mark.
            let idle = readers.iter().map(|(destination, preview)| self.idle_after(&event, *destination, preview));
            let idle = idle.min().unwrap_or(0);
            readers.iter_mut().for_each(|(_, preview)| preview.skip(idle));
            taken += idle;
        }
        taken
    }

    #[inline(always)]
    fn idle_after(&self, event: &EventRef<'_>, destination: Destination, preview: &Preview<'_>) -> usize {
        match destination.map(|place| &self.stages[place]) {
            None => self.filters.idle_after(event, preview),
            Some(Some(stage)) if stage.inbox.len() == 0 => stage.matcher.idle_after(event, preview),
            Some(_) => 0,
        }
    }

    #[inline(always)]
    fn give<'a, I: Iterator<Item = Upcoming<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        destination: Destination,
        ahead: (&mut Preview<'a>, impl FnOnce() -> I),
        turn: Turn,
        output: &mut Output,
    ) {
        let Some(place) = destination else {
            self.filter(event, ahead, true, output);
            return self.deliver_derived(true, output);
        };
        let Some(stage) = self.stages[place].as_mut().filter(|stage| stage.is_in_time(event.header())) else { return };
        if turn == Turn::Unknown || stage.reads_rows {
            return stage.inbox.push(event.keep());
        }
        let mut overruns = Overruns::new();
        stage.take_now(event, ahead, self.budget, &mut self.operators, &mut overruns);
        if !(overruns.is_empty() && self.operators.outlet.fresh.is_empty()) {
            self.conclude(overruns, output);
        }
    }
}
