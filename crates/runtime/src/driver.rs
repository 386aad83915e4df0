//! The one way in which events and watermarks reach an engine.
//! Invariant: work is done in the order in which it was queued, and nothing else changes the engine while any remains.
//! Reads no clock and starts no thread. The caller bounds the queue, by stepping until the driver is idle.

use std::collections::VecDeque;

use surmise_engine::{Advance, Engine, FeedOrder, Output, Watermarks};
use surmise_event::{Batch, Event, Timestamp};

/// How many used batches are kept for their memory.
const MAX_SPARE_BATCHES: usize = 16;
/// The most events that [`Driver::feed_event`] puts in one batch.
const MAX_GATHERED_EVENTS: usize = 1_024;

/// Owns an engine and the work that is queued for it.
///
/// Queue work with [`feed`](Self::feed) and [`advance`](Self::advance). Then call [`step`](Self::step) until the driver
/// [is idle](Self::is_idle), and drain the output between steps.
pub struct Driver {
    engine: Engine,
    queue: VecDeque<Work>,
    spare_batches: Vec<Batch>,
    /// The numbers from 0 up to the length of the longest batch so far. A range of them selects a batch's events.
    indexes: Vec<u32>,
}

pub(crate) enum Work {
    /// A batch that is not empty, of which the engine has taken the first `fed` events.
    Events { batch: Batch, order: FeedOrder, fed: usize },
    /// Watermarks that the engine has not seen.
    Watermarks(Watermarks),
    /// Watermarks that the engine has begun to process. Only the first work in the queue can be in this state.
    Advancing(Advance),
}

impl Driver {
    pub fn new(engine: Engine) -> Self {
        Self { engine, queue: VecDeque::new(), spare_batches: Vec::new(), indexes: Vec::new() }
    }

    /// The engine, for inspection at any time.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine, for a catalog change, a new budget or a snapshot. Returns `None` while work is queued.
    pub fn idle_engine(&mut self) -> Option<&mut Engine> {
        self.is_idle().then_some(&mut self.engine)
    }

    /// The engine, for what may be done between any two slices.
    pub(crate) fn busy_engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    pub(crate) fn into_engine(self) -> Engine {
        self.engine
    }

    /// Takes out the work from the first watermarks on, so that more events can go before it.
    pub(crate) fn take_queue(&mut self) -> VecDeque<Work> {
        let events = self.queue.iter().take_while(|work| matches!(work, Work::Events { .. })).count();
        self.queue.split_off(events)
    }

    pub(crate) fn requeue(&mut self, work: VecDeque<Work>) {
        self.queue.extend(work);
    }

    /// Returns an empty batch for events of `width` columns. It reuses the memory of a batch that has been fed.
    pub fn spare_batch(&mut self, width: usize) -> Batch {
        let mut batch = self.spare_batches.pop().unwrap_or_default();
        batch.reset(width);
        batch
    }

    /// Queues events. Plain filters process them when they are fed, and other statements when a watermark passes them.
    pub fn feed(&mut self, batch: Batch) {
        if batch.is_empty() {
            return self.recycle(batch);
        }
        self.queue.push_back(Work::Events { batch, order: FeedOrder::Unordered, fed: 0 });
    }

    /// Queues a copy of one event. Consecutive events of one width and order are gathered into batches.
    pub fn feed_event(&mut self, event: &Event, order: FeedOrder) {
        // A restricted event has one value more than its stream has columns.
        let width = event.values().len() - usize::from(event.header().is_restricted());
        match self.queue.back_mut() {
            Some(Work::Events { batch, order: batch_order, .. })
                if batch.values(0).len() == width && *batch_order == order && batch.len() < MAX_GATHERED_EVENTS =>
            {
                batch.push(*event.header(), event.values());
            }
            _ => {
                let mut batch = self.spare_batch(width);
                batch.push(*event.header(), event.values());
                self.queue.push_back(Work::Events { batch, order, fed: 0 });
            }
        }
    }

    /// Feeds one slice of the events at `indexes`, which must ascend, from a batch that others may read too. Returns
    /// how many it consumed: call it again with the rest. Queued work comes first, so while there is any, this does a
    /// step of that and returns 0.
    #[must_use]
    pub fn feed_borrowed(&mut self, batch: &Batch, indexes: &[u32], order: FeedOrder, output: &mut Output) -> usize {
        if self.is_idle() {
            return self.engine.feed(batch, indexes, order, output);
        }
        self.step(output);
        0
    }

    /// Queues watermarks, which declare that every earlier event has been queued. [`Timestamp::END`] closes every open
    /// window and deadline.
    pub fn advance(&mut self, watermarks: Watermarks) {
        self.queue.push_back(Work::Watermarks(watermarks));
    }

    /// Whether all queued work is done.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Does one bounded slice of the queued work, and appends the results to `output`. It makes progress however many
    /// rows `output` already has.
    ///
    /// Returns a time before which the queued work will give no more rows, apart from a statement's lag. That is
    /// [`Timestamp::BEGINNING`] if no such time is known, and [`Timestamp::END`] once the driver is idle.
    pub fn step(&mut self, output: &mut Output) -> Timestamp {
        self.engine.meter().begin_slice(self.engine.is_private());
        let paused_at = match self.queue.pop_front() {
            None => None,
            Some(Work::Events { batch, order, fed }) => {
                self.feed_slice(batch, order, fed, output);
                None
            }
            Some(Work::Watermarks(watermarks)) => {
                let advance = self.engine.begin_advance(&watermarks);
                self.advance_slice(advance, output)
            }
            Some(Work::Advancing(advance)) => self.advance_slice(advance, output),
        };
        self.engine.meter().end_slice();
        match (self.queue.len(), paused_at) {
            (0, _) => Timestamp::END,
            (1, Some(paused_at)) => paused_at,
            // Work that has not begun may be for another timeline, which can be at any time.
            _ => Timestamp::BEGINNING,
        }
    }

    /// Does all the queued work. Nothing bounds the rows that this appends to `output`.
    pub fn run_until_idle(&mut self, output: &mut Output) {
        while !self.is_idle() {
            self.step(output);
        }
    }

    /// Feeds one slice of the events after the first `fed`, and puts any others back at the front of the queue.
    fn feed_slice(&mut self, batch: Batch, order: FeedOrder, mut fed: usize, output: &mut Output) {
        self.indexes.extend(self.indexes.len() as u32..batch.len() as u32);
        fed += self.engine.feed(&batch, &self.indexes[fed..batch.len()], order, output);
        if fed < batch.len() {
            self.queue.push_front(Work::Events { batch, order, fed });
        } else {
            self.recycle(batch);
        }
    }

    /// Does one slice of an advance. If that does not finish it, puts it back at the front of the queue and returns the
    /// time at which it paused.
    fn advance_slice(&mut self, mut advance: Advance, output: &mut Output) -> Option<Timestamp> {
        let paused_at = self.engine.continue_advance(&mut advance, output)?;
        self.queue.push_front(Work::Advancing(advance));
        Some(paused_at)
    }

    fn recycle(&mut self, batch: Batch) {
        if self.spare_batches.len() < MAX_SPARE_BATCHES {
            self.spare_batches.push(batch);
        }
    }
}
