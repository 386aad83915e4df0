//! Runs one cell. A cell is a pure function of its row log, so rows and position are committed often and state
//! seldom: to recover, it loads a snapshot and replays in silence up to the committed position.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use surmise_engine::{Advance, Budget, Cell, Engine, Forward, Output};
use surmise_event::{Event, StreamId, Version};
use surmise_log::{Batch, Operation, Position, Topic, Transaction};

use super::Worker;
use super::snapshots::{CellPosition, Manifest};
use crate::error::NodeError;
use crate::frame::{Frame, FrameWriter, decode, encode, stored};
use crate::shared::{CellProgress, Shared};

const BYTES_IN_A_STEP: usize = 1 << 20;
/// A step also ends once it has this many rows.
const ROWS_IN_A_STEP: usize = 20_000;

/// What is left of one record. One can give any number of rows, so it is done in slices: an event, or a stretch of time.
enum Work {
    Events(std::vec::IntoIter<Event>),
    Advance(Advance),
}

pub(crate) struct Matcher {
    shared: Arc<Shared>,
    cell: Cell,
    engine: Engine,
    version: Version,
    /// The next record of the row log, and its end when last read.
    offset: u64,
    end: u64,
    /// The record at `offset` if it has been begun, and how many of its slices are done.
    begun: Option<Work>,
    slices: u64,
    position: CellPosition,
    output: Output,
    /// The statements that this step has seen deleted.
    dropped: Vec<StreamId>,
    rows: u64,
    last_snapshot: (Instant, usize),
    bytes_since_snapshot: usize,
    wants_snapshot: bool,
}

impl Matcher {
    pub(crate) fn held_by(&self, statement: StreamId) -> usize {
        self.engine.held_by(statement)
    }

    /// Has the next step end with a snapshot, if anything has happened since the last.
    pub(crate) fn snapshot_soon(&mut self) {
        self.wants_snapshot = true;
    }

    fn index(&self) -> u32 {
        self.shared.grid.index(self.cell)
    }

    fn load(shared: &Shared, cell: Cell, manifest: &Manifest) -> Result<(Engine, usize), NodeError> {
        let mut engine = Engine::for_cell(shared.grid, cell, Budget::default());
        let changes = shared.history.lock().up_to(manifest.version)?;
        changes.iter().for_each(|change| engine.apply(change, &mut Output::default()));
        let Some(bytes) = manifest.load(&*shared.log, shared.grid.index(cell))? else { return Ok((engine, 0)) };
        engine.restore(&bytes).map_err(|error| NodeError::Damaged(error.to_string()))?;
        Ok((engine, bytes.len()))
    }

    fn begin(&mut self, frame: Frame) -> Result<Option<Work>, NodeError> {
        match frame {
            Frame::Events(events) => return Ok(Some(Work::Events(events.into_iter()))),
            Frame::Marks(marks) => return Ok(Some(Work::Advance(self.engine.begin_advance(&marks)))),
            Frame::Budget(budget) => self.engine.set_budget(budget),
            Frame::Catalog(version) => {
                let change = self.shared.history.lock().after(self.version)?.filter(|change| change.version == version);
                let change = change
                    .ok_or_else(|| NodeError::Damaged(format!("the catalog log has no version {}", version.0)))?;
                self.engine.apply(&change, &mut self.output);
                self.version = version;
                self.dropped.extend(change.dropped().map(|statement| statement.id));
                for removed in &change.removed {
                    self.shared.suspended.remove_if(&removed.id, |_, (suspended, _)| *suspended < version);
                }
            }
        }
        Ok(None)
    }

    /// Does the next slice of the record at `offset`, and moves on if that was its last.
    fn do_slice(&mut self, record: &[u8]) -> Result<(), NodeError> {
        if self.begun.is_none() {
            self.begun = self.begin(decode(record)?)?;
        }
        let has_more = match &mut self.begun {
            Some(Work::Events(events)) => {
                events.next().into_iter().for_each(|event| self.engine.push(event, &mut self.output));
                events.len() > 0
            }
            Some(Work::Advance(advance)) => self.engine.continue_advance(advance, &mut self.output).is_some(),
            None => false,
        };
        self.slices += 1;
        if !has_more {
            (self.begun, self.offset, self.slices) = (None, self.offset + 1, 0);
            self.bytes_since_snapshot += record.len();
        }
        for (statement, overrun) in self.output.suspended.drain(..) {
            tracing::warn!(statement = statement.name(), %overrun, "suspended");
            self.shared.suspended.insert(statement.id, (self.version, overrun));
        }
        if self.place() <= self.position.committed {
            (self.output, self.dropped) = Default::default();
        }
        Ok(())
    }

    fn place(&self) -> (u64, u64) {
        (self.offset, self.slices)
    }

    fn write_output(&mut self) -> Transaction {
        let mut by_statement = BTreeMap::<_, Batch>::new();
        self.rows = self.output.rows.len() as u64;
        for row in std::mem::take(&mut self.output.rows) {
            by_statement.entry(row.statement.id).or_default().push_with(|out| row.write_json(out));
        }
        let mut frames = FrameWriter::new(self.shared.grid);
        for forward in std::mem::take(&mut self.output.forwards) {
            match forward {
                Forward::Event(row, event) => frames.send(row, event),
                Forward::Marks(marks) => frames.send_to_all(&Frame::Marks(marks)),
            }
        }
        let rows = by_statement.into_iter().map(|(id, batch)| Operation::Append(Topic::Output(id.0), batch));
        // Every cell deletes a dropped statement's rows, so the slowest leaves none behind.
        let deletions = self.dropped.iter().map(|id| Operation::Delete(Topic::Output(id.0)));
        rows.chain(frames.finish()).chain(deletions).collect()
    }

    fn is_due_for_snapshot(&self) -> bool {
        let (settings, (taken, size)) = (&self.shared.settings, self.last_snapshot);
        // Waiting for as much log as the state is large keeps snapshots from costing more than the events do.
        let is_long = self.bytes_since_snapshot > size.max(settings.bytes_between_snapshots(self.shared.grid));
        let is_old = taken.elapsed().as_secs_f64() >= settings.snapshot_interval.seconds();
        self.begun.is_none()
            && self.offset > self.position.newer.offset
            && self.place() >= self.position.committed
            && (is_long || is_old || self.wants_snapshot)
    }

    fn snapshot(&mut self, transaction: &mut Transaction) -> Result<(), NodeError> {
        let bytes = self.shared.metrics.snapshot_duration.observe_closure_duration(|| self.engine.snapshot());
        tracing::debug!(bytes = bytes.len(), offset = self.offset, "took a snapshot");
        let index = self.index();
        transaction.extend(self.position.add(&bytes, self.offset, self.version, &*self.shared.log, index)?);
        let progress = self.shared.cells.lock().clone();
        let others =
            self.shared.grid.cells().zip(progress).filter(|(cell, _)| cell.row == self.cell.row && *cell != self.cell);
        let needed = others.map(|(_, progress)| progress.oldest_needed.0).fold(self.position.older.offset, u64::min);
        transaction.push(Operation::Trim(Topic::Row(self.cell.row), needed));
        (self.last_snapshot, self.bytes_since_snapshot, self.wants_snapshot) =
            ((Instant::now(), bytes.len()), 0, false);
        Ok(())
    }
}

impl Worker for Matcher {
    type Seat = Cell;

    fn recover(shared: &Arc<Shared>, cell: Cell) -> Result<Self, NodeError> {
        let index = shared.grid.index(cell);
        shared.cells.lock()[index as usize].is_recovered = false;
        let mut position: CellPosition = stored(&*shared.log, Position::Cell(index))?.unwrap_or_default();
        let (engine, size) = Self::load(shared, cell, &position.newer).or_else(|error| {
            tracing::warn!(%error, "the newest snapshot is of no use; starting from the one before");
            position.newer = position.older.clone();
            Self::load(shared, cell, &position.newer)
        })?;
        for (id, overrun) in engine.suspended() {
            shared.suspended.insert(id, (position.newer.version, overrun));
        }
        Ok(Self {
            shared: shared.clone(),
            cell,
            engine,
            version: position.newer.version,
            offset: position.newer.offset,
            end: 0,
            begun: None,
            slices: 0,
            position,
            output: Output::default(),
            dropped: Vec::new(),
            rows: 0,
            last_snapshot: (Instant::now(), size),
            bytes_since_snapshot: 0,
            wants_snapshot: false,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let fetched = self.shared.log.read(Topic::Row(self.cell.row), self.offset, BYTES_IN_A_STEP)?;
        if fetched.kept.start > self.offset {
            return Err(NodeError::Damaged(format!(
                "the row log starts at {}, but is needed from {}",
                fetched.kept.start, self.offset
            )));
        }
        for record in fetched.records() {
            while self.offset == record.offset && self.output.rows.len() < ROWS_IN_A_STEP {
                self.do_slice(record.bytes)?;
            }
        }
        self.end = fetched.kept.end;
        let mut transaction = self.write_output();
        if self.is_due_for_snapshot() {
            self.snapshot(&mut transaction)?;
        }
        // Records that gave nothing need no commit: read again, they give nothing again.
        if !transaction.is_empty() {
            self.position.committed = self.place();
            transaction.push(Operation::Set(Position::Cell(self.index()), encode(&self.position)));
        }
        Ok(transaction)
    }

    fn committed(&mut self) -> bool {
        let (shared, load) = (&*self.shared, self.engine.load());
        shared.cells.lock()[self.index() as usize] = CellProgress {
            is_recovered: self.place() >= self.position.committed,
            offset: self.offset,
            waiting_events: load.waiting_events,
            oldest_needed: (self.position.older.offset, self.position.older.version),
        };
        std::mem::take(&mut self.output.null_keys)
            .into_iter()
            .for_each(|(stream, count)| shared.count_null_keys(stream, count));
        self.dropped.drain(..).for_each(|id| _ = shared.streams.remove(&id));
        let (metrics, labels) = (&shared.metrics, [self.cell.row.to_string(), self.cell.column.to_string()]);
        metrics.rows.inc_by(self.rows);
        metrics.suspended.set(shared.suspended.len() as i64);
        for (gauge, value) in [
            (&metrics.partial_matches, load.runs),
            (&metrics.waiting_events, load.waiting_events),
            (&metrics.clusters, load.clusters),
            (&metrics.lag, self.end.saturating_sub(self.offset) as usize),
            (&metrics.snapshot_bytes, self.last_snapshot.1),
        ] {
            gauge.with_label_values(&labels).set(value as i64);
        }
        self.offset < self.end
    }
}
