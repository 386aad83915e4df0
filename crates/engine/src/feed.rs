//! Takes events from a batch, where they lie side by side. One that no run or window keeps is never copied.

use smallvec::SmallVec;
use surmise_event::{Batch, EventRef, StreamId, Version};

use crate::engine::Engine;
use crate::output::Output;
use crate::readers::Destination;
use crate::stage::{Overruns, ROWS_IN_A_SLICE};

/// How many events are looked up in a large index together.
const LOOK_AHEAD: usize = 32;

/// What the caller knows of the events that it feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// They wait for a mark.
    Unknown,
    /// They are in order, and no event of any source that is before one of them is still to come.
    /// They need not wait, so a snapshot may be taken only after a mark that is past them all.
    Now,
}

/// Who reads the events of one stream and catalog version.
#[derive(Default)]
struct Audience {
    of: Option<(StreamId, Version)>,
    destinations: SmallVec<[Destination; 4]>,
}

impl Engine {
    /// Has the effect of `push` for the picked events of the batch. Returns how many it took, which is fewer than
    /// all once the output has a slice's worth of rows.
    pub fn feed(&mut self, batch: &Batch, picked: &[u32], turn: Turn, output: &mut Output) -> usize {
        let (mut audience, mut taken) = (Audience::default(), 0);
        for some in picked.chunks(LOOK_AHEAD) {
            let events = || some.iter().map(|&index| batch.get(index as usize));
            for &destination in audience.destinations.iter().filter(|it| turn == Turn::Now || it.is_none()) {
                let matcher = self.matcher_at(destination);
                if matcher.is_large() {
                    matcher.look_ahead(events());
                }
            }
            for event in events() {
                self.take(&event, &mut audience, turn, output);
                taken += 1;
                if output.rows.len() >= ROWS_IN_A_SLICE {
                    return taken;
                }
            }
        }
        taken
    }

    #[inline(always)]
    fn take(&mut self, event: &EventRef<'_>, audience: &mut Audience, turn: Turn, output: &mut Output) {
        let of = Some((event.stream(), event.header().version));
        if audience.of != of {
            *audience = Audience { of, destinations: self.readers.of(event.header()).collect() };
        }
        for &destination in &audience.destinations {
            let Some(place) = destination else {
                self.filter(event, true, output);
                self.deliver_derived(true, output);
                continue;
            };
            let Some(stage) = self.stages[place].as_mut().filter(|stage| stage.is_in_time(event.header())) else {
                continue;
            };
            if turn == Turn::Unknown || stage.reads_rows {
                stage.inbox.push(event.keep());
                continue;
            }
            let mut overruns = Overruns::new();
            stage.take_now(event, self.budget, &mut self.operators, &mut overruns);
            if !(overruns.is_empty() && self.operators.fresh.is_empty()) {
                self.conclude(overruns, output);
                audience.of = None;
            }
        }
    }
}
