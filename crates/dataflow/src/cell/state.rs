//! All that a cell's rows depend on: its engine, and what it has taken from its shard log. This is what a snapshot
//! holds, and it changes only by taking the log's next record.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Cell, Change, Engine, Output, Overlap, SnapshotInput, Watermarks};
use surmise_event::{Batch, Header, StreamId, Value, Version};
use surmise_runtime::{Barrier, CellDriver, CellHead, CellShare};

use super::inputs::Inputs;
use crate::context::Context;
use crate::error::NodeError;
use crate::frame::{
    BatchHeader, Content, Format1Frame, Frame, KeptContent, Reader, ShippedLetter, read_columns, read_entries,
    read_lists,
};
use crate::records::{encode_as, split_format};

/// A snapshot of format 1 lacks the [`Inputs`] and the catch-ups.
const SNAPSHOT_FORMAT: u8 = 2;

/// The totals of one statement in this cell.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct RowCounts {
    pub(super) rows: u64,
    /// How many of the rows a reader skipped because its key was null.
    pub(super) null_keys: u64,
}

/// What a record has brought, besides the work that it has queued in the driver.
#[derive(Default)]
pub(super) struct Intake<'a> {
    pub(super) events: u64,
    pub(super) dead_letters: Vec<ShippedLetter<'a>>,
    /// Whether the record's dispatcher had more records waiting.
    pub(super) is_behind: bool,
}

/// The start of a snapshot, which any thread can write.
pub(super) struct StateHead(Vec<u8>, CellHead);

impl StateHead {
    pub(super) fn write(self, out: &mut impl Write) -> postcard::Result<()> {
        out.write_all(&self.0).map_err(|_| postcard::Error::SerializeBufferFull)?;
        self.1.write(out)
    }
}

/// What a cell leaves to one cell of the next layout. Any thread can encode it.
pub(super) struct StateShare(Vec<u8>, CellShare);

impl StateShare {
    pub(super) fn encode(self) -> postcard::Result<Vec<u8>> {
        self.1.encode(self.0)
    }
}

pub(super) struct CellState {
    pub(super) driver: CellDriver,
    /// The catalog version of the last barrier.
    pub(super) version: Version,
    pub(super) counts: BTreeMap<StreamId, RowCounts>,
    inputs: Inputs,
}

impl CellState {
    /// Builds the state from the catalog's changes up to a snapshot, and the snapshot or the cell's shares.
    pub(super) fn restore(
        context: &Context,
        cell: Cell,
        changes: &[Arc<Change>],
        snapshots: Vec<SnapshotInput>,
    ) -> Result<Self, NodeError> {
        let settings = &context.settings;
        let mut engine = Engine::for_cell(context.grid(), cell, Budget::default());
        engine.set_meter(context.resources.meter(context.grid().index(cell)).clone());
        engine.enable_inspection(settings.lineage_bytes / 2);
        engine.set_slice_rows(settings.batching.slice_rows);
        if let Some(job_pool) = &settings.job_pool {
            engine.set_job_pool(job_pool.clone());
        }
        let driver = CellDriver::new(engine);
        let mut state =
            Self { driver, version: Version::default(), counts: BTreeMap::new(), inputs: Inputs::default() };
        for change in changes {
            state.apply(change, None, &mut Output::default());
        }
        let is_merging = snapshots.len() > 1;
        for snapshot in snapshots.into_iter().filter(|snapshot| snapshot.unread_bytes() > 0) {
            state.load(snapshot)?;
        }
        if is_merging {
            state.driver.finish_merging();
        }
        Ok(state)
    }

    fn load(&mut self, mut snapshot: SnapshotInput) -> Result<(), NodeError> {
        let (format, _) = split_format(&[snapshot.read()?], SNAPSHOT_FORMAT)?;
        for (id, RowCounts { rows, null_keys }) in snapshot.read::<BTreeMap<StreamId, _>>()? {
            let counts = self.counts.entry(id).or_default();
            *counts = RowCounts { rows: counts.rows + rows, null_keys: counts.null_keys + null_keys };
        }
        let restored = if format == 1 {
            let engine = self.driver.shared_engine();
            engine.restore_head(&mut snapshot).and_then(|head| engine.restore_sections(head, &mut snapshot))
        } else {
            if let Some(inputs) = snapshot.read()? {
                self.inputs = inputs;
            }
            self.driver.restore(&mut snapshot)
        };
        restored.map_err(|error| NodeError::Damaged(error.to_string()))
    }

    /// Call this only between records.
    pub(super) fn begin_snapshot(&mut self) -> StateHead {
        StateHead(encode_as(SNAPSHOT_FORMAT, &(&self.counts, Some(&self.inputs))), self.driver.begin_snapshot())
    }

    /// As [`CellDriver::divide`]. The first share gets the totals, and none the inputs, which are of this layout alone.
    pub(super) fn divide(mut self, heirs: &Overlap) -> Vec<StateShare> {
        let shares = self.driver.divide(heirs).into_iter();
        let mut start = || encode_as(SNAPSHOT_FORMAT, &(std::mem::take(&mut self.counts), None::<Inputs>));
        shares.map(|share| StateShare(start(), share)).collect()
    }

    /// How many partial matches the cell has.
    pub(super) fn runs(&self) -> usize {
        self.driver.engines().map(|engine| engine.stats().runs).sum()
    }

    /// As [`CellDriver::apply`].
    pub(super) fn apply(
        &mut self,
        change: &Change,
        barrier: Option<Barrier<'_>>,
        output: &mut Output,
    ) -> Vec<(StreamId, u64)> {
        let left = self.driver.apply(change, barrier, output);
        self.inputs.apply(change);
        self.version = change.version;
        for statement in change.dropped() {
            self.counts.remove(&statement.id);
        }
        left
    }

    /// Adds a slice's output to the statements' totals.
    pub(super) fn count(&mut self, output: &Output) {
        for rows in output.rows.chunk_by(|a, b| a.statement.id == b.statement.id) {
            self.counts.entry(rows[0].statement.id).or_default().rows += rows.len() as u64;
        }
        for (id, count) in &output.null_keys {
            self.counts.entry(*id).or_default().null_keys += count;
        }
    }

    /// Takes a frame, whose catalog version the cell must have, and queues its work. `body` is the rest of its record.
    pub(super) fn take<'a>(&mut self, frame: Frame, body: &'a [u8]) -> Result<Intake<'a>, NodeError> {
        let mut intake = Intake::default();
        match frame {
            Frame::Claim(sender) => _ = self.inputs.admits_dispatcher(sender),
            Frame::Part { batch, content, is_last } => return self.take_part(&batch, &content, is_last, body),
            Frame::Control { epoch, budget, watermarks, .. } => {
                if self.inputs.admits_coordinator(epoch) {
                    self.driver.set_budget(budget);
                    self.driver.advance(watermarks);
                }
            }
            Frame::Derived { cell, offset, .. } => {
                if let Some(taken) = self.inputs.admit_rows(cell, offset) {
                    let batches = batches_of(body, |header| taken.take(None, &header.order))?;
                    intake.events = self.feed_all(batches);
                }
            }
            Frame::PrivateDerived { catch_up, cell, offset, .. } => {
                if let Some((taken, driver)) = self.inputs.admit_rows(cell, offset).zip(self.driver.private(catch_up)) {
                    let batches = batches_of(body, |header| taken.take(Some(catch_up), &header.order))?;
                    batches.into_iter().for_each(|batch| driver.feed(batch));
                }
            }
            Frame::PrivateRelay { catch_up, watermarks, .. } => {
                self.driver.private(catch_up).into_iter().for_each(|driver| driver.advance(watermarks.clone()));
            }
            Frame::Kept { reader, round, content } => {
                intake.is_behind = !matches!(content, KeptContent::End);
                self.take_kept(reader, round, content, body)?;
            }
            Frame::Relay { watermarks, .. } | Frame::Format1(Format1Frame::Watermarks(watermarks)) => {
                self.driver.advance(watermarks);
            }
            Frame::Format1(Format1Frame::Events) => intake.events = self.feed_all(batches_of(body, |_| true)?),
            Frame::Format1(Format1Frame::Budget(budget)) => self.driver.set_budget(budget),
            Frame::Format1(Format1Frame::Barrier(_)) => {}
        }
        Ok(intake)
    }

    /// Returns how many events the batches have.
    fn feed_all(&mut self, batches: Vec<Batch>) -> u64 {
        let count = batches.iter().map(|batch| batch.len() as u64).sum();
        batches.into_iter().for_each(|batch| self.driver.feed(batch));
        count
    }

    fn take_kept(
        &mut self,
        reader: Reader,
        round: Version,
        content: KeptContent,
        body: &[u8],
    ) -> Result<(), NodeError> {
        let id = match reader {
            Reader::CatchUp(id) => id,
            Reader::Table(table) => {
                let is_last = matches!(content, KeptContent::End);
                self.driver.shared_engine().load_entries(table, round, &read_entries(body)?, is_last);
                return Ok(());
            }
        };
        let Some(driver) = self.driver.private(id) else { return Ok(()) };
        match content {
            KeptContent::Events(block, columns) => {
                let mut batch = driver.spare_batch(columns.width);
                let is_new = |event: &Header| self.inputs.take_kept(id, (round, block, event.order.origin.offset));
                read_columns(body, &columns, &mut batch, is_new)?;
                driver.feed(batch);
            }
            KeptContent::Entries => {
                let entries = read_entries(body)?;
                driver.idle_engine().into_iter().for_each(|engine| engine.feed_entries(&entries));
            }
            KeptContent::Watermark(time) => driver.advance(Watermarks::of_history(time)),
            KeptContent::End => self.driver.go_live(id),
        }
        Ok(())
    }

    fn take_part<'a>(
        &mut self,
        header: &BatchHeader,
        content: &Content,
        is_last: bool,
        mut body: &'a [u8],
    ) -> Result<Intake<'a>, NodeError> {
        let mut intake = Intake { is_behind: header.is_behind, ..Intake::default() };
        let Some(taken) = self.inputs.admit_part(header) else { return Ok(intake) };
        match content {
            Content::Nothing => {}
            Content::Events(columns) => {
                let mut batch = self.driver.spare_batch(columns.width);
                read_columns(body, columns, &mut batch, |event| {
                    let is_new = event.order.origin.offset >= taken.next_event;
                    taken.next_event = taken.next_event.max(event.order.origin.offset + 1);
                    is_new
                })?;
                intake.events = batch.len() as u64;
                self.driver.feed(batch);
            }
            Content::Entries => {
                let mut entries = read_entries(body)?;
                entries.retain(|entry| entry.event.order().origin.offset >= taken.next_entry);
                taken.next_entry = entries.last().map_or(taken.next_entry, |last| last.event.order().origin.offset + 1);
                self.driver.feed_entries(&entries);
            }
            Content::DeadLetters => {
                let first_new = taken.next_letter;
                while !body.is_empty() {
                    let letter: ShippedLetter<'_>;
                    (letter, body) = postcard::take_from_bytes(body)?;
                    taken.next_letter = taken.next_letter.max(letter.offset + 1);
                    intake.dead_letters.extend(Some(letter).filter(|letter| letter.offset >= first_new));
                }
            }
        }
        if is_last && let Some(watermark) = self.inputs.finish_batch(header) {
            self.driver.advance(Watermarks::of_sources(vec![(header.source, watermark)]));
        }
        Ok(intake)
    }
}

/// The events that pass `is_new`, in a batch for each run of events of one width.
fn batches_of(body: &[u8], mut is_new: impl FnMut(&Header) -> bool) -> Result<Vec<Batch>, NodeError> {
    let mut batches = Vec::<Batch>::new();
    let mut open_width = None;
    read_lists(body, |header, values: &[Value]| {
        if is_new(&header) {
            let width = values.len().saturating_sub(header.is_restricted().into());
            if open_width.replace(width) != Some(width) {
                batches.push_mut(Batch::default()).reset(width);
            }
            batches.last_mut().into_iter().for_each(|batch| batch.push(header, values));
        }
    })?;
    Ok(batches)
}
