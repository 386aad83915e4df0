//! The matcher, which runs the engine of one cell over its shard log.
//!
//! A cell's rows are a pure function of its shard log. So the matcher commits rows and its position often, and its
//! state seldom. To recover, it loads a snapshot and replays the log up to the committed position, discarding the
//! output.

mod lineage_cache;
mod output_writer;
mod step_timer;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_engine::{Advance, Budget, Cell, Engine, Output};
use surmise_event::{Event, StreamId, Value, Version};
use surmise_log::{Feed, Fetched, LogError, MetadataKey, Operation, Record, Refusal, Topic, Transaction};

use super::snapshots::{CellPosition, SlicePosition, SnapshotManifest};
use super::{ActorContext, Worker};
use crate::error::NodeError;
use crate::frame::{EventReader, Frame};
use crate::lineage::cell_lineage_json;
use crate::metadata::{self, CellSuspensions};
use crate::peer_messages::{CellQuery, CellReply, CellStatus, StatementCounts};
use crate::records::{decode_first, encode};
use crate::shared::Shared;
use lineage_cache::LineageCache;
use output_writer::OutputWriter;
use step_timer::StepTimer;

/// A step reads about this much of the shard log at most.
const MAX_STEP_BYTES: usize = 4 << 20;
/// A step ends once it has this many rows.
const MAX_STEP_ROWS: usize = 20_000;
/// A step ends once its rows take about this many bytes.
const MAX_STEP_ROW_BYTES: u64 = 16 << 20;
/// A step ends after this long, so that the rows so far are committed and queries get replies.
const MAX_STEP_DURATION: Duration = Duration::from_millis(500);

/// What is left to do of one record. A record can give any number of rows, so it is processed in slices.
enum RecordWork {
    /// A slice is the events up to and including the first that gives rows.
    Events(EventReader),
    /// A slice is one stretch of event time on the way to the new watermarks.
    Advance(Advance),
    /// The record took effect when it was begun.
    Nothing,
}

/// The totals of one statement in this cell.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct RowCounts {
    rows: u64,
    /// How many of the rows a reader skipped because its key was null.
    null_keys: u64,
}

/// The totals of every statement. A snapshot stores them before the engine's state.
type RowCountsById = BTreeMap<StreamId, RowCounts>;

/// The actor of one cell. Each step either takes a snapshot, or processes records and writes their rows.
pub(crate) struct Matcher {
    context: ActorContext,
    cell: Cell,
    engine: Engine,
    counts: RowCountsById,
    /// The catalog version of the last barrier that was processed.
    version: Version,
    feed: Box<dyn Feed>,
    /// The records of the latest read.
    fetched: Fetched,
    /// How many of the fetched records are done.
    records_done: usize,
    /// The records before this offset are done.
    offset: u64,
    /// What is left of the record at `offset`, if it has been begun.
    record_work: Option<RecordWork>,
    /// How many slices of that record are done.
    slices: u64,
    /// The position and snapshots that were last written to the metadata store.
    position: CellPosition,
    /// A reused buffer for the values of the current event.
    values: Vec<Value>,
    /// How many events this step has processed.
    events: u64,
    output: Output,
    lineage_cache: LineageCache,
    output_writer: OutputWriter,
    step_timer: StepTimer,
    /// The statements that were deleted during this step.
    dropped: Vec<StreamId>,
    /// Whether the set of suspended statements may differ from the one in the metadata store.
    suspensions_changed: bool,
    /// Whether this step has processed a slice or taken a snapshot.
    has_worked: bool,
    /// When the latest snapshot was taken or loaded, and its size in bytes.
    last_snapshot: (Instant, usize),
    bytes_since_snapshot: usize,
    /// Set at shutdown, so that the last step takes a snapshot.
    wants_snapshot: bool,
}

impl Matcher {
    /// Replies to a query about a statement. Returns `None` until the cell has recovered.
    pub(crate) fn reply(&self, query: &CellQuery) -> Option<CellReply> {
        match *query {
            _ if !self.is_recovered() => None,
            CellQuery::Counts(statement) => {
                let RowCounts { rows, null_keys } = self.counts.get(&statement).copied().unwrap_or_default();
                Some(CellReply::Counts(StatementCounts {
                    rows,
                    state_size: self.engine.state_size(statement),
                    null_keys,
                }))
            }
            CellQuery::StepCounts(statement, version) => {
                Some(CellReply::StepCounts(self.engine.step_counts(statement, version)))
            }
            CellQuery::Lineage(statement, id) => {
                Some(CellReply::Lineage(self.lineage_cache.find(statement, id).map(cell_lineage_json)))
            }
            CellQuery::ModelView { model, version, ref key, skipped_distributions, .. } => {
                self.engine.model_view(model, version, key.as_ref(), skipped_distributions).map(CellReply::ModelView)
            }
        }
    }

    fn task_slot(&self) -> u32 {
        self.context.shared.grid.index(self.cell)
    }

    fn current_position(&self) -> SlicePosition {
        SlicePosition { offset: self.offset, slices: self.slices }
    }

    fn is_recovered(&self) -> bool {
        self.current_position() >= self.position.committed
    }

    /// Builds the cell's engine from a snapshot. Also returns the snapshot's counts and its size in bytes.
    fn load(
        shared: &Shared,
        cell: Cell,
        manifest: &SnapshotManifest,
    ) -> Result<(Engine, RowCountsById, usize), NodeError> {
        let mut engine = Engine::for_cell(shared.grid, cell, Budget::default());
        engine.enable_inspection(shared.settings.lineage_bytes / 2);
        engine.set_job_pool(shared.job_pool.clone());
        for change in shared.changes_up_to(manifest.version)? {
            engine.apply(&change, &mut Output::default());
        }
        let Some(bytes) = manifest.load(&*shared.log, shared.grid.index(cell))? else {
            return Ok((engine, RowCountsById::new(), 0));
        };
        let (counts, state) = decode_first(&bytes)?;
        engine.restore(state).map_err(|error| NodeError::Damaged(error.to_string()))?;
        Ok((engine, counts, bytes.len()))
    }

    /// Starts on a record, and returns what is left to do of it. Returns `None` if the record is the barrier of a
    /// catalog version that this node has not read yet.
    fn begin_record(&mut self, record: &[u8]) -> Result<Option<RecordWork>, NodeError> {
        let (frame, rest) = decode_first(record)?;
        match frame {
            Frame::Events => return Ok(Some(RecordWork::Events(EventReader::new(rest.len())))),
            Frame::Watermarks(watermarks) => {
                return Ok(Some(RecordWork::Advance(self.engine.begin_advance(&watermarks))));
            }
            Frame::Budget(budget) => self.engine.set_budget(budget),
            Frame::Barrier(version) => {
                let Some(change) = self.context.shared.change_after(self.version)? else { return Ok(None) };
                if change.version != version {
                    return Err(NodeError::Damaged(format!("the catalog log has no version {}", version.0)));
                }
                self.suspensions_changed |= !change.removed.is_empty() && self.engine.suspended().next().is_some();
                let started = Instant::now();
                self.engine.apply(&change, &mut self.output);
                self.step_timer.catalog_time += started.elapsed();
                self.version = version;
                self.dropped.extend(change.dropped().map(|statement| statement.id));
            }
        }
        Ok(Some(RecordWork::Nothing))
    }

    /// Processes the next slice of a record, and moves to the next record after the last slice. Returns false if the
    /// record must wait for the catalog.
    fn do_slice(&mut self, record: Record<'_>) -> Result<bool, NodeError> {
        if self.record_work.is_none() {
            self.record_work = self.begin_record(record.bytes)?;
            self.offset = record.offset;
        }
        let has_more = match &mut self.record_work {
            Some(RecordWork::Events(events)) => {
                let rows = self.output.rows.len();
                let before = self.events;
                while events.has_more() && self.output.rows.len() == rows {
                    let header = events.read(record.bytes, &mut self.values)?;
                    self.engine.push(Event::new(header, self.values.drain(..)), &mut self.output);
                    self.events += 1;
                }
                self.step_timer.record_events(self.events - before, record.time);
                events.has_more()
            }
            Some(RecordWork::Advance(advance)) => self.engine.continue_advance(advance, &mut self.output).is_some(),
            Some(RecordWork::Nothing) => false,
            None => return Ok(false),
        };
        self.slices += 1;
        if !has_more {
            self.record_work = None;
            self.offset = record.offset + 1;
            self.slices = 0;
            self.records_done += 1;
            self.bytes_since_snapshot += record.bytes.len();
        }
        if self.current_position() <= self.position.committed {
            self.discard_replayed_output();
        }
        Ok(true)
    }

    /// Discards the output of a slice that was already committed before a restart, so that each row is written exactly
    /// once. The counts and the lineage cache are still rebuilt from it.
    fn discard_replayed_output(&mut self) {
        self.record_output();
        self.output = Output::default();
        self.dropped.clear();
        self.suspensions_changed = false;
        self.events = 0;
    }

    /// Processes slices until the fetched records run out, or the step reaches one of its limits.
    fn process_records(&mut self) -> Result<(), NodeError> {
        if self.records_done == self.fetched.len() {
            self.fetched = self.feed.read(MAX_STEP_BYTES).map_err(explain_gap)?;
            self.records_done = 0;
        }
        let fetched = std::mem::take(&mut self.fetched);
        let max_row_bytes = self.engine.row_bytes() + MAX_STEP_ROW_BYTES;
        let started = Instant::now();
        self.has_worked = false;
        while let Some(record) = fetched.get(self.records_done)
            && self.output.rows.len() < MAX_STEP_ROWS
            && self.engine.row_bytes() < max_row_bytes
            && started.elapsed() < MAX_STEP_DURATION
            && self.do_slice(record)?
        {
            self.has_worked = true;
        }
        if self.records_done == fetched.len() {
            self.offset = self.offset.max(fetched.next_offset);
        }
        self.fetched = fetched;
        Ok(())
    }

    /// Adds the current output to the counts and the lineage cache. It must be called exactly once before the output is
    /// written or discarded.
    fn record_output(&mut self) {
        for row in &mut self.output.rows {
            self.lineage_cache.add(row);
        }
        for rows in self.output.rows.chunk_by(|a, b| a.statement.id == b.statement.id) {
            self.counts.entry(rows[0].statement.id).or_default().rows += rows.len() as u64;
        }
        for (id, count) in &self.output.null_keys {
            self.counts.entry(*id).or_default().null_keys += count;
        }
        for id in &self.dropped {
            self.counts.remove(id);
        }
    }

    /// Returns the operations that store this step's rows, deletions and suspensions.
    fn write_output(&mut self) -> Transaction {
        self.record_output();
        let mut transaction = self.output_writer.write(&mut self.output);
        // Every cell deletes a dropped statement's rows, so the slowest leaves none behind.
        transaction.extend(self.dropped.drain(..).map(|id| Operation::Delete(Topic::Output(id.0))));
        for (statement, overrun) in self.output.suspended.drain(..) {
            tracing::warn!(statement = statement.name(), %overrun, "suspended");
            self.suspensions_changed = true;
        }
        if std::mem::take(&mut self.suspensions_changed) {
            let suspended = CellSuspensions { version: self.version, statements: self.engine.suspended().collect() };
            transaction.push(metadata::set(MetadataKey::Suspended(self.task_slot()), &suspended));
        }
        transaction
    }

    fn is_due_for_snapshot(&self) -> bool {
        let Shared { settings, log, .. } = &*self.context.shared;
        let (taken_at, size) = self.last_snapshot;
        // Waiting for as much log as the state is large keeps snapshots from costing more than the events do.
        let has_read_enough = self.bytes_since_snapshot > size.max(settings.bytes_between_snapshots(&**log));
        let is_old = taken_at.elapsed().as_secs_f64() >= settings.snapshot_interval.seconds();
        self.record_work.is_none()
            && self.bytes_since_snapshot > 0
            && self.is_recovered()
            && (has_read_enough || is_old || self.wants_snapshot)
    }

    /// Takes a snapshot and trims the shard log. The snapshot has a transaction to itself, so that no reader of rows
    /// waits while it is written. The transaction is empty if the log is unavailable.
    fn snapshot(&mut self) -> Result<Transaction, NodeError> {
        let task_slot = self.task_slot();
        let shared = &*self.context.shared;
        let mut size = 0;
        let take = || {
            let state = shared.metrics.snapshot_duration.observe_closure_duration(|| self.engine.snapshot());
            let bytes = [encode(&self.counts), state].concat();
            size = bytes.len();
            bytes
        };
        let mut transaction = match self.position.add_snapshot(take, self.offset, self.version, &*shared.log, task_slot)
        {
            Err(LogError::Unavailable(_)) => return Ok(Vec::new()),
            operations => operations?.to_vec(),
        };
        tracing::debug!(bytes = size, offset = self.offset, "took a snapshot");
        // All the cells of a shard read one log, so it is kept from the oldest snapshot of any of them.
        let mut keep_from = self.position.older.offset;
        for other in shared.grid.cells().filter(|cell| cell.shard == self.cell.shard && *cell != self.cell) {
            let position: Option<CellPosition> = shared.metadata(MetadataKey::Cell(shared.grid.index(other)))?;
            keep_from = keep_from.min(position.unwrap_or_default().older.offset);
        }
        transaction.push(Operation::Trim(Topic::Shard(self.cell.shard), keep_from));
        self.last_snapshot = (Instant::now(), size);
        self.bytes_since_snapshot = 0;
        self.has_worked = true;
        Ok(transaction)
    }
}

/// A cell cannot skip records, so a gap in its shard log is damage.
fn explain_gap(error: LogError) -> NodeError {
    match error {
        LogError::Gap { .. } => NodeError::Damaged(format!("the shard log has a gap: {error}")),
        other => other.into(),
    }
}

impl Worker for Matcher {
    type Args = Cell;

    fn recover(context: ActorContext, cell: Cell) -> Result<Self, NodeError> {
        let shared = context.shared.clone();
        context.health.stats.lock().cell.is_recovered = false;
        let mut position: CellPosition =
            shared.metadata(MetadataKey::Cell(shared.grid.index(cell)))?.unwrap_or_default();
        let (engine, counts, size) = match Self::load(&shared, cell, &position.newer) {
            Err(error) if !error.is_transient() => {
                tracing::warn!(%error, "the newest snapshot is of no use; starting from the one before");
                position.newer = position.older.clone();
                Self::load(&shared, cell, &position.newer)?
            }
            loaded => loaded?,
        };
        Ok(Self {
            feed: context.reader().open(Topic::Shard(cell.shard), position.newer.offset)?,
            context,
            cell,
            engine,
            counts,
            version: position.newer.version,
            fetched: Fetched::default(),
            records_done: 0,
            offset: position.newer.offset,
            record_work: None,
            slices: 0,
            position,
            values: Vec::new(),
            events: 0,
            output: Output::default(),
            lineage_cache: LineageCache::new(shared.settings.lineage_bytes / 2),
            output_writer: OutputWriter::new(shared),
            step_timer: StepTimer::default(),
            dropped: Vec::new(),
            suspensions_changed: false,
            has_worked: false,
            last_snapshot: (Instant::now(), size),
            bytes_since_snapshot: 0,
            wants_snapshot: false,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let mut transaction = if self.is_due_for_snapshot() { self.snapshot()? } else { Vec::new() };
        if transaction.is_empty() {
            let started = Instant::now();
            self.process_records()?;
            transaction = self.write_output();
            self.step_timer.record_work(started);
        }
        // Records that gave no output need no commit, since a replay of them gives none either.
        if !transaction.is_empty() {
            self.position.committed = self.current_position();
            transaction.push(metadata::set(MetadataKey::Cell(self.task_slot()), &self.position));
        }
        Ok(transaction)
    }

    fn remove_refused(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        self.output_writer.handle_refusal(transaction, refusal)
    }

    fn may_linger(&self) -> bool {
        self.records_done == self.fetched.len() && self.fetched.byte_len() < MAX_STEP_BYTES
    }

    fn committed(&mut self) -> bool {
        self.output_writer.committed();
        self.context.shared.metrics.cell_events.inc_by(std::mem::take(&mut self.events));
        self.context.shared.metrics.null_keys.inc_by(std::mem::take(&mut self.output.null_keys).into_values().sum());
        let is_measured = self.has_worked && self.context.health.stats.lock().cell.is_recovered;
        let load = self.engine.stats();
        let rates = self.step_timer.finish_step(is_measured, &self.context.shared.metrics);
        self.context.health.stats.lock().cell = CellStatus {
            is_recovered: self.is_recovered(),
            offset: self.offset,
            partial_matches: load.runs,
            waiting_events: load.waiting_events,
            predicate_groups: load.predicate_groups,
            snapshot_bytes: self.last_snapshot.1,
            rates,
        };
        self.has_worked
    }

    /// A last snapshot is not needed for correctness, but makes the next start quicker.
    fn shut_down(&mut self) {
        self.wants_snapshot = true;
    }
}
