//! How an engine takes events from a batch, which stores them contiguously. An event is copied only if something keeps
//! it, such as a run, a window or an inbox.

use surmise_event::{Batch, EventRef, Header};
use surmise_matcher::{MAX_PROBE_BATCH, ProbeBatch, UpcomingEvent};

use crate::engine::Engine;
use crate::output::Output;
use crate::readers::Destination;
use crate::stage::{MAX_SLICE_BYTES, Overruns};

/// How many events are prefetched at once. More would fill the processor's queue of loads and stall it.
const PREFETCH_GROUP: usize = 8;

/// What the caller knows about the order of the events that it feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedOrder {
    /// Earlier events may still come, so these events are buffered until a watermark passes them.
    Unordered,
    /// The events are in order, and no earlier event of any source is still to come. They need no buffering, so a
    /// snapshot may be taken only after a watermark that is past them all.
    InOrder,
}

/// The totals at which a slice of feeding ends.
#[derive(Clone, Copy)]
struct SliceEnd {
    /// The number of rows in the output.
    rows: usize,
    /// The value of [`Engine::row_bytes`].
    row_bytes: u64,
}

impl Engine {
    /// Takes the batch's events at `indexes`, which must ascend. Plain filters process them at once. Each stage that
    /// reads their stream buffers them, unless they are flagged late or are before the stage's watermark.
    ///
    /// Returns how many it consumed. That is fewer than all, but at least one, if they gave a slice's worth of rows:
    /// feed the rest in another call.
    pub fn feed(&mut self, batch: &Batch, indexes: &[u32], order: FeedOrder, output: &mut Output) -> usize {
        let mut consumed = 0;
        self.operators.collector.burst_guard.begin_slice();
        if let Some(latest_times) = &mut self.latest_times {
            latest_times.note(batch);
        }
        let end = SliceEnd {
            rows: output.rows.len() + self.operators.slice_rows(),
            row_bytes: self.row_bytes() + MAX_SLICE_BYTES,
        };
        while let Some(&first) = indexes.get(consumed) {
            let (header, segment) = batch.header_group(first as usize);
            let count = indexes[consumed..].partition_point(|&index| (index as usize) < segment.end);
            let segment = &indexes[consumed..][..count];
            if !self.tables.is_empty() {
                self.note_arrivals(batch, segment);
            }
            let count = self.feed_segment(batch, header, segment, order, end, output);
            *self.filtered_counts.entry(header.order.stream).or_default() += count as u64;
            consumed += count;
            if self.is_slice_full(output, end) {
                break;
            }
        }
        consumed
    }

    #[inline(always)]
    fn is_slice_full(&self, output: &Output, end: SliceEnd) -> bool {
        output.rows.len() >= end.rows || self.row_bytes() >= end.row_bytes || self.meter().is_interrupted()
    }

    /// Does the work of `feed` for events that all have the stream and catalog version of `header`. It also stops once
    /// a statement is suspended, because that changes the stream's readers.
    fn feed_segment(
        &mut self,
        batch: &Batch,
        header: &Header,
        indexes: &[u32],
        order: FeedOrder,
        end: SliceEnd,
        output: &mut Output,
    ) -> usize {
        let mut readers: Vec<_> = self.readers.of(header).map(|reader| (reader, ProbeBatch::default())).collect();
        let mut consumed = 0;
        let mut prefetched = 0;
        let suspended_before = self.operators.suspended.len();
        while let Some(&index) = indexes.get(consumed) {
            while prefetched < indexes.len().min(consumed + 2 * MAX_PROBE_BATCH) {
                let last = indexes.len().min(prefetched + PREFETCH_GROUP) - 1;
                batch.prefetch(&indexes[prefetched..=last]);
                prefetched = last + 1;
            }
            consumed += 1;
            let event = batch.get_in_group(index as usize, header);
            // A restricted event's values are not those in the batch, so a probe in advance would not be recognised.
            let later = if header.is_restricted() { &[] } else { &indexes[consumed..] };
            let upcoming = || later.iter().map(|&index| (batch.time(index as usize), batch.values(index as usize)));
            for (destination, preview) in &mut readers {
                self.deliver_to(&event, *destination, preview, upcoming, order, output);
            }
            if self.is_slice_full(output, end) || self.operators.suspended.len() != suspended_before {
                break;
            }
            // Skip the events that concern no reader. Time moves past them with the next event or watermark.
            let skippable =
                readers.iter().map(|(destination, preview)| self.skippable_after(&event, *destination, preview));
            let skippable = skippable.min().unwrap_or(0);
            for (_, preview) in &mut readers {
                preview.skip(skippable);
            }
            consumed += skippable;
        }
        consumed
    }

    /// How many of the events after `event` can neither start nor move a run at the destination.
    #[inline(always)]
    fn skippable_after(&self, event: &EventRef<'_>, destination: Destination, preview: &ProbeBatch<'_>) -> usize {
        match destination.map(|index| &self.stages[index]) {
            None => self.filters.skippable_after(event, preview),
            Some(Some(stage)) if stage.inbox.len() == 0 => stage.matcher.skippable_after(event, preview),
            Some(_) => 0,
        }
    }

    /// Gives one event to the plain filters or to one stage. `upcoming` lists the events that follow, so that the
    /// matcher can probe its index for them in advance and keep the results in `preview`.
    #[inline(always)]
    fn deliver_to<'a, I: Iterator<Item = UpcomingEvent<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        destination: Destination,
        preview: &mut ProbeBatch<'a>,
        upcoming: impl FnOnce() -> I,
        order: FeedOrder,
        output: &mut Output,
    ) {
        let Some(index) = destination else {
            self.run_filters(event, preview, upcoming, true, output);
            return self.deliver_derived(true, output);
        };
        let Some(stage) = self.stages[index].as_mut().filter(|stage| stage.is_in_time(event.header())) else { return };
        // The caller's order covers only the sources, so a stage that reads rows must still buffer.
        if order == FeedOrder::Unordered || stage.reads_rows {
            return stage.inbox.push(event.to_event());
        }
        let mut overruns = Overruns::new();
        stage.process_in_order(event, preview, upcoming, self.budget, &mut self.operators, &mut overruns);
        if !(overruns.is_empty() && self.operators.collector.pending.is_empty()) {
            self.finish_slice(overruns, output);
        }
    }
}
