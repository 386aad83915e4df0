//! Runs one cell. A cell is a pure function of its row log, so rows and position are committed often and state
//! seldom: to recover, it loads a snapshot and replays in silence up to the committed position.

mod archive;
mod delivery;
mod timesheet;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use surmise_engine::{Advance, Budget, Cell, Engine, Output};
use surmise_event::{Event, StreamId, Value, Version};
use surmise_log::{Feed, Fetched, LogError, Operation, Position, Record, Refusal, Topic, Transaction};

use super::snapshots::{CellPosition, Manifest};
use super::{Post, Worker};
use crate::error::NodeError;
use crate::frame::{EventReader, Frame};
use crate::inspect::lineage_of;
use crate::news::{Answer, CellStatus, Question, Tally};
use crate::notes::{self, Suspended};
use crate::records::{decode_first, encode};
use crate::shared::Shared;
use archive::Archive;
use delivery::Delivery;
use timesheet::Timesheet;

const BYTES_IN_A_STEP: usize = 4 << 20;
/// A step also ends once it has this many rows, or about this many bytes of them.
const ROWS_IN_A_STEP: usize = 20_000;
const ROW_BYTES_IN_A_STEP: u64 = 16 << 20;
/// Or once it has taken this long, so that the rows so far come out and questions are answered.
const LONGEST_STEP: Duration = Duration::from_millis(500);

/// What is left of one record. One can give any number of rows, so it is done in slices: the events up to one that
/// gives rows, or a stretch of time.
enum Work {
    Events(EventReader),
    Advance(Advance),
    Nothing,
}

/// By statement: its rows, and those of them that a reader skipped for a null in its key. A snapshot begins with it.
type Counts = BTreeMap<StreamId, (u64, u64)>;

pub(crate) struct Matcher {
    post: Post,
    cell: Cell,
    engine: Engine,
    counts: Counts,
    version: Version,
    feed: Box<dyn Feed>,
    /// What has been read, and how many of its records are done.
    fetched: Fetched,
    done: usize,
    /// The records before this are done.
    offset: u64,
    /// The next record if it has been begun, and how many of its slices are done.
    begun: Option<Work>,
    slices: u64,
    position: CellPosition,
    /// Those of the event at hand.
    values: Vec<Value>,
    /// How many this step has taken.
    events: u64,
    output: Output,
    archive: Archive,
    delivery: Delivery,
    timesheet: Timesheet,
    /// The statements that this step has seen deleted.
    dropped: Vec<StreamId>,
    has_other_suspensions: bool,
    has_worked: bool,
    last_snapshot: (Instant, usize),
    bytes_since_snapshot: usize,
    wants_snapshot: bool,
}

impl Matcher {
    /// `None` until it has recovered.
    pub(crate) fn answer(&self, question: &Question) -> Option<Answer> {
        match *question {
            _ if !self.is_recovered() => None,
            Question::Tally(statement) => {
                let (rows, null_keys) = self.counts.get(&statement).copied().unwrap_or_default();
                Some(Answer::Tally(Tally { rows, held: self.engine.held_by(statement), null_keys }))
            }
            Question::Funnel(statement, version) => Some(Answer::Funnel(self.engine.funnel(statement, version))),
            Question::Lineage(statement, id) => Some(Answer::Lineage(self.archive.find(statement, id).map(lineage_of))),
            Question::Portrait { model, version, ref key, skipped_rows, .. } => {
                self.engine.portrait(model, version, key.as_ref(), skipped_rows).map(Answer::Portrait)
            }
        }
    }

    fn seat(&self) -> u32 {
        self.post.shared.grid.index(self.cell)
    }

    fn place(&self) -> (u64, u64) {
        (self.offset, self.slices)
    }

    fn is_recovered(&self) -> bool {
        self.place() >= self.position.committed
    }

    fn load(shared: &Shared, cell: Cell, manifest: &Manifest) -> Result<(Engine, Counts, usize), NodeError> {
        let mut engine = Engine::for_cell(shared.grid, cell, Budget::default());
        engine.watch(shared.settings.lineage_bytes / 2);
        engine.hand_out_to(shared.staff.clone());
        shared.changes_up_to(manifest.version)?.iter().for_each(|change| engine.apply(change, &mut Output::default()));
        let Some(bytes) = manifest.load(&*shared.log, shared.grid.index(cell))? else {
            return Ok((engine, Counts::new(), 0));
        };
        let (counts, state) = decode_first(&bytes)?;
        engine.restore(state).map_err(|error| NodeError::Damaged(error.to_string()))?;
        Ok((engine, counts, bytes.len()))
    }

    /// `None` if it names a catalog version that this node has yet to read.
    fn begin(&mut self, record: &[u8]) -> Result<Option<Work>, NodeError> {
        let (frame, rest) = decode_first(record)?;
        match frame {
            Frame::Events => return Ok(Some(Work::Events(EventReader::of_last(rest.len())))),
            Frame::Marks(marks) => return Ok(Some(Work::Advance(self.engine.begin_advance(&marks)))),
            Frame::Budget(budget) => self.engine.set_budget(budget),
            Frame::Catalog(version) => {
                let Some(change) = self.post.shared.change_after(self.version)? else { return Ok(None) };
                if change.version != version {
                    return Err(NodeError::Damaged(format!("the catalog log has no version {}", version.0)));
                }
                self.has_other_suspensions |= !change.removed.is_empty() && self.engine.suspended().next().is_some();
                let begun = Instant::now();
                self.engine.apply(&change, &mut self.output);
                self.timesheet.aside += begun.elapsed();
                self.version = version;
                self.dropped.extend(change.dropped().map(|statement| statement.id));
            }
        }
        Ok(Some(Work::Nothing))
    }

    /// Does the next slice of a record, and moves on if that was its last. Returns false if it must wait.
    fn do_slice(&mut self, record: Record<'_>) -> Result<bool, NodeError> {
        if self.begun.is_none() {
            (self.offset, self.begun) = (record.offset, self.begin(record.bytes)?);
        }
        let has_more = match &mut self.begun {
            Some(Work::Events(events)) => {
                let (rows, before) = (self.output.rows.len(), self.events);
                while events.has_more() && self.output.rows.len() == rows {
                    let header = events.read(record.bytes, &mut self.values)?;
                    self.engine.push(Event::new(header, self.values.drain(..)), &mut self.output);
                    self.events += 1;
                }
                self.timesheet.note_events(self.events - before, record.time);
                events.has_more()
            }
            Some(Work::Advance(advance)) => self.engine.continue_advance(advance, &mut self.output).is_some(),
            Some(Work::Nothing) => false,
            None => return Ok(false),
        };
        self.slices += 1;
        if !has_more {
            (self.begun, self.offset, self.slices, self.done) = (None, record.offset + 1, 0, self.done + 1);
            self.bytes_since_snapshot += record.bytes.len();
        }
        if self.place() <= self.position.committed {
            self.count();
            (self.output, self.dropped, self.has_other_suspensions, self.events) = Default::default();
        }
        Ok(true)
    }

    fn work(&mut self) -> Result<(), NodeError> {
        if self.done == self.fetched.len() {
            (self.fetched, self.done) = (self.feed.read(BYTES_IN_A_STEP).map_err(explain_gap)?, 0);
        }
        let fetched = std::mem::take(&mut self.fetched);
        let (most_row_bytes, begun) = (self.engine.row_bytes() + ROW_BYTES_IN_A_STEP, Instant::now());
        self.has_worked = false;
        while let Some(record) = fetched.get(self.done)
            && self.output.rows.len() < ROWS_IN_A_STEP
            && self.engine.row_bytes() < most_row_bytes
            && begun.elapsed() < LONGEST_STEP
            && self.do_slice(record)?
        {
            self.has_worked = true;
        }
        if self.done == fetched.len() {
            self.offset = self.offset.max(fetched.next);
        }
        self.fetched = fetched;
        Ok(())
    }

    /// Must be called once for each output, before it is taken.
    fn count(&mut self) {
        self.output.rows.iter_mut().for_each(|row| self.archive.add(row));
        for rows in self.output.rows.chunk_by(|a, b| a.statement.id == b.statement.id) {
            self.counts.entry(rows[0].statement.id).or_default().0 += rows.len() as u64;
        }
        self.output.null_keys.iter().for_each(|(id, count)| self.counts.entry(*id).or_default().1 += count);
        self.dropped.iter().for_each(|id| _ = self.counts.remove(id));
    }

    fn write_output(&mut self) -> Transaction {
        self.count();
        let mut transaction = self.delivery.write(&mut self.output);
        // Every cell deletes a dropped statement's rows, so the slowest leaves none behind.
        transaction.extend(self.dropped.drain(..).map(|id| Operation::Delete(Topic::Output(id.0))));
        for (statement, overrun) in self.output.suspended.drain(..) {
            tracing::warn!(statement = statement.name(), %overrun, "suspended");
            self.has_other_suspensions = true;
        }
        if std::mem::take(&mut self.has_other_suspensions) {
            let suspended = Suspended { version: self.version, statements: self.engine.suspended().collect() };
            transaction.push(notes::set(Position::Suspended(self.seat()), &suspended));
        }
        transaction
    }

    fn is_due_for_snapshot(&self) -> bool {
        let (Shared { settings, log, .. }, (taken, size)) = (&*self.post.shared, self.last_snapshot);
        // Waiting for as much log as the state is large keeps snapshots from costing more than the events do.
        let is_long = self.bytes_since_snapshot > size.max(settings.bytes_between_snapshots(&**log));
        let is_old = taken.elapsed().as_secs_f64() >= settings.snapshot_interval.seconds();
        self.begun.is_none()
            && self.bytes_since_snapshot > 0
            && self.is_recovered()
            && (is_long || is_old || self.wants_snapshot)
    }

    /// It has a transaction to itself, so that no reader of rows waits while it is written.
    fn snapshot(&mut self) -> Result<Transaction, NodeError> {
        let (seat, shared, mut size) = (self.seat(), &*self.post.shared, 0);
        let take = || {
            let state = shared.metrics.snapshot_duration.observe_closure_duration(|| self.engine.snapshot());
            let bytes = [encode(&self.counts), state].concat();
            size = bytes.len();
            bytes
        };
        let mut transaction = match self.position.add(take, self.offset, self.version, &*shared.log, seat) {
            Err(LogError::Unavailable(_)) => return Ok(Vec::new()),
            operations => operations?.to_vec(),
        };
        tracing::debug!(bytes = size, offset = self.offset, "took a snapshot");
        let mut needed = self.position.older.offset;
        for other in shared.grid.cells().filter(|cell| cell.row == self.cell.row && *cell != self.cell) {
            let position: Option<CellPosition> = shared.note(Position::Cell(shared.grid.index(other)))?;
            needed = needed.min(position.unwrap_or_default().older.offset);
        }
        transaction.push(Operation::Trim(Topic::Row(self.cell.row), needed));
        (self.last_snapshot, self.bytes_since_snapshot, self.has_worked) = ((Instant::now(), size), 0, true);
        Ok(transaction)
    }
}

fn explain_gap(error: LogError) -> NodeError {
    match error {
        LogError::Gap { .. } => NodeError::Damaged(format!("the row log has a gap: {error}")),
        other => other.into(),
    }
}

impl Worker for Matcher {
    type Seat = Cell;

    fn recover(post: Post, cell: Cell) -> Result<Self, NodeError> {
        let shared = post.shared.clone();
        post.vitals.figures.lock().cell.is_recovered = false;
        let mut position: CellPosition = shared.note(Position::Cell(shared.grid.index(cell)))?.unwrap_or_default();
        let (engine, counts, size) = match Self::load(&shared, cell, &position.newer) {
            Err(error) if !error.is_passing() => {
                tracing::warn!(%error, "the newest snapshot is of no use; starting from the one before");
                position.newer = position.older.clone();
                Self::load(&shared, cell, &position.newer)?
            }
            loaded => loaded?,
        };
        Ok(Self {
            feed: post.reader().open(Topic::Row(cell.row), position.newer.offset)?,
            post,
            cell,
            engine,
            counts,
            version: position.newer.version,
            fetched: Fetched::default(),
            done: 0,
            offset: position.newer.offset,
            begun: None,
            slices: 0,
            position,
            values: Vec::new(),
            events: 0,
            output: Output::default(),
            archive: Archive::new(shared.settings.lineage_bytes / 2),
            delivery: Delivery::new(shared),
            timesheet: Timesheet::default(),
            dropped: Vec::new(),
            has_other_suspensions: false,
            has_worked: false,
            last_snapshot: (Instant::now(), size),
            bytes_since_snapshot: 0,
            wants_snapshot: false,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let mut transaction = if self.is_due_for_snapshot() { self.snapshot()? } else { Vec::new() };
        if transaction.is_empty() {
            let begun = Instant::now();
            self.work()?;
            transaction = self.write_output();
            self.timesheet.note_work(begun);
        }
        // Records that gave nothing need no commit: read again, they give nothing again.
        if !transaction.is_empty() {
            self.position.committed = self.place();
            transaction.push(notes::set(Position::Cell(self.seat()), &self.position));
        }
        Ok(transaction)
    }

    fn amend(&mut self, transaction: &mut Transaction, refusal: &Refusal) -> bool {
        self.delivery.note_refusal(transaction, refusal)
    }

    fn may_rest(&self) -> bool {
        self.done == self.fetched.len() && self.fetched.byte_len() < BYTES_IN_A_STEP
    }

    fn committed(&mut self) -> bool {
        self.delivery.committed();
        self.post.shared.metrics.cell_events.inc_by(std::mem::take(&mut self.events));
        self.post.shared.metrics.null_keys.inc_by(std::mem::take(&mut self.output.null_keys).into_values().sum());
        let counts = self.has_worked && self.post.vitals.figures.lock().cell.is_recovered;
        let (load, rates) = (self.engine.load(), self.timesheet.close(counts, &self.post.shared.metrics));
        self.post.vitals.figures.lock().cell = CellStatus {
            is_recovered: self.is_recovered(),
            offset: self.offset,
            partial_matches: load.runs,
            waiting_events: load.waiting_events,
            clusters: load.clusters,
            snapshot_bytes: self.last_snapshot.1,
            rates,
        };
        self.has_worked
    }

    /// A last snapshot only makes the next start quicker.
    fn wind_up(&mut self) {
        self.wants_snapshot = true;
    }
}
