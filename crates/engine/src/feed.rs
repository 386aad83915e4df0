//! Takes events from a batch, where they lie side by side. One that no run or window keeps is never copied.

use surmise_event::{Batch, EventRef};
use surmise_matcher::{MOST_AHEAD, Preview};

use crate::engine::Engine;
use crate::output::Output;
use crate::readers::Destination;
use crate::stage::{Overruns, ROWS_IN_A_SLICE};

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
    /// Has the effect of `push` for the picked events of the batch. Returns how many it took, which is fewer than
    /// all once the output has a slice's worth of rows.
    pub fn feed(&mut self, batch: &Batch, picked: &[u32], turn: Turn, output: &mut Output) -> usize {
        let (mut readers, mut read) = (Vec::new(), None);
        picked.iter().take(MOST_AHEAD).for_each(|&place| batch.prefetch(place as usize));
        for (taken, &place) in (1..).zip(picked) {
            if let Some(&later) = picked.get(taken - 1 + MOST_AHEAD) {
                batch.prefetch(later as usize);
            }
            let event = batch.get(place as usize);
            let kind = Some((event.stream(), event.header().version, self.operators.suspended.len()));
            if read != kind {
                readers.clear();
                readers.extend(self.readers.of(event.header()).map(|destination| (destination, Preview::default())));
                read = kind;
            }
            let upcoming = || picked[taken..].iter().map(|&place| batch.get(place as usize));
            for (destination, preview) in &mut readers {
                self.give(&event, *destination, (preview, upcoming), turn, output);
            }
            if output.rows.len() >= ROWS_IN_A_SLICE {
                return taken;
            }
        }
        picked.len()
    }

    #[inline(always)]
    fn give<'a, I: Iterator<Item = EventRef<'a>>>(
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
        if !(overruns.is_empty() && self.operators.fresh.is_empty()) {
            self.conclude(overruns, output);
        }
    }
}
