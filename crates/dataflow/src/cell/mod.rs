//! The matcher, which runs the engine of one cell over its shard log.
//!
//! A cell's rows are a pure function of its shard log. So the matcher commits rows and its position often, in the data
//! path's only transaction, and its state seldom. It goes on matching while a commit runs. To recover, it loads a
//! snapshot and replays the log up to the committed position, discarding the output.

mod barriers;
mod budgets;
mod chunks;
mod commits;
mod enforcement;
mod inputs;
mod lineage_cache;
mod output_writer;
mod pacing;
mod position;
mod queries;
mod recovery;
mod repeats;
mod replies;
mod shard_reader;
mod shares;
mod snapshot_writer;
mod snapshots;
mod state;

use std::time::Duration;

use surmise_engine::{Cell, CopiedBytes, Engine, EngineStats, Output};
use surmise_event::Timestamp;
use surmise_event::Version;
use surmise_log::{LogError, Record};

use crate::context::Context;
use crate::error::NodeError;
use crate::frame::Frame;
use crate::io::{Io, Now, Refused, Worker};
use crate::metadata::Rescale;
use crate::report::{CellLoad, CellTotals, Report};
use barriers::Barriers;
use budgets::Budgets;
pub use budgets::{Usage, UsageReport};
use commits::{InFlight, Unsettled};
use lineage_cache::LineageCache;
use output_writer::OutputWriter;
use pacing::{Pace, Pacer};
use position::CellPosition;
pub(crate) use position::{ORIGIN, Origin};
pub use queries::{CellQuery, CellReply, ORDERS_KEY, Reach, StatementCounts, lineage_json};
use recovery::{Recovered, Recovery};
use repeats::{CommittedRows, OpenRecord};
use shard_reader::ShardReader;
use shares::ShareWriter;
use snapshots::Snapshots;
use state::CellState;

/// A step ends after this much of the shard log, so that commits start and queries get replies on time.
const MAX_STEP_BYTES: usize = 32 << 10;
/// How often a cell that may not match for lack of memory asks again.
const HOLD_INTERVAL: Duration = Duration::from_millis(2);

/// The worker of one cell.
pub struct Matcher {
    context: Context,
    cell: Cell,
    state: CellState,
    reader: ShardReader,
    /// Set from when a record is taken until its work is done.
    open_record: Option<OpenRecord>,
    /// The engine's latest slice. It stays here only while `committed_rows` cannot judge it.
    output: Output,
    barriers: Barriers,
    /// The floor of a slice that has stayed in `output`.
    unjudged_floor: Option<Timestamp>,
    /// The position that was last handed to a commit.
    position: CellPosition,
    /// Set until the record that the cell recovered within has been replayed.
    committed_rows: Option<CommittedRows>,
    writer: OutputWriter,
    unsettled: Option<Unsettled>,
    in_flight: Option<InFlight>,
    pacer: Pacer,
    snapshots: Snapshots,
    /// Set once the layout has ended, and `state` has been divided and is empty.
    share_writer: Option<ShareWriter>,
    budgets: Budgets,
    /// The last estimate, after what it was based on.
    copied: Option<((Version, u32, usize), CopiedBytes)>,
    lineage_cache: LineageCache,
    /// Whether the set of suspended statements may differ from the one in the metadata store.
    suspensions_changed: bool,
    /// Whether this step has run a slice that was no replay.
    has_matched: bool,
}

impl Matcher {
    fn task_slot(&self) -> u32 {
        self.context.grid().index(self.cell)
    }

    /// Whether all the output of the current record was committed before the cell last started.
    fn is_replaying(&self) -> bool {
        self.reader.offset < self.position.offset
    }

    /// Whether the output that the current record gives when it is taken has yet to be committed.
    fn is_new_record(&self) -> bool {
        !self.is_replaying() && self.committed_rows.is_none()
    }

    /// Whether the cell has taken the last record of its layout.
    fn is_sealed(&self) -> bool {
        self.open_record.is_none() && self.state.driver.shared().is_sealed()
    }

    /// Begins to leave the state to the cells of the next layout, once all the rows are committed.
    fn divide_state(&mut self, io: &mut Io) -> Result<(), NodeError> {
        let Context { layout, metadata, .. } = &self.context;
        let rescale = layout.rescale(metadata)?.filter(Rescale::is_sealed);
        let is_settled = self.unsettled.is_none() && !io.is_committing() && !io.is_stopping();
        let Some((rescale, start)) = rescale.zip(self.snapshots.chunk_offset()).filter(|_| is_settled) else {
            return Ok(());
        };
        tracing::info!(runs = self.state.runs(), "leaves its state to the cells of {}", rescale.to);
        self.snapshots.cancel(&mut self.state);
        let empty = CellState::restore(&self.context, self.cell, &[], Vec::new())?;
        let state = std::mem::replace(&mut self.state, empty);
        self.share_writer = Some(ShareWriter::new(state, self.cell, [layout.grid, rescale.to], start, io));
        self.context.resources.release();
        Ok(())
    }

    fn wants_snapshot(&self, now: Now, io: &Io) -> bool {
        self.open_record.is_none()
            && !self.barriers.has_output()
            && self.is_new_record()
            && self.snapshots.is_due(&self.position, &self.context, io.is_stopping(), now)
    }

    /// Takes records and runs their work, up to the limits of one step.
    fn match_records(&mut self, now: Now, io: &mut Io) -> Result<Pace, NodeError> {
        let mut bytes = 0;
        while bytes < MAX_STEP_BYTES {
            self.obey_stops(now);
            if self.wants_snapshot(now, io) && self.snapshots.can_begin_chunks() {
                self.snapshots.begin(&mut self.state, self.reader.offset, now, io);
                io.step_again();
            }
            if self.writer.is_full() || io.is_stopping() || self.budgets.stops.is_pending() {
                return Ok(Pace::Blocked);
            }
            if self.open_record.is_some() {
                return self.run_slice(now, io);
            }
            if self.is_sealed() {
                return Ok(Pace::Drained);
            }
            let offset = self.reader.offset;
            let next = self.reader.next_record()?;
            if self.reader.offset > offset {
                self.unsettle(now);
            }
            let Some(record) = next.as_ref().and_then(|(fetched, index)| fetched.get(*index)) else {
                // A feed whose read was taken in this step may have more.
                return Ok(if bytes == 0 && self.reader.offset == offset { Pace::Drained } else { Pace::Busy });
            };
            self.obey_stops(now);
            let Some((frame, body)) = Frame::decode(record.bytes, self.context.layout)? else {
                bytes += record.bytes.len();
                self.reader.finish_record();
                continue;
            };
            if frame.version() > self.state.version {
                // A catalog change gets a step to itself, so that its time does not count as that of events.
                return if bytes == 0 { self.pass_barrier(record) } else { Ok(Pace::Busy) };
            }
            self.budgets.note_record(&frame, Timestamp::clamped(record.time), now);
            self.take_record(frame, body, record)?;
            bytes += record.bytes.len().max(1);
            // Most records take two slices: one for their events, and one for their watermark.
            for _ in 0..2 {
                if self.open_record.is_some() && self.run_slice(now, io)? == Pace::Drained {
                    return Ok(Pace::Drained);
                }
            }
            // Slices that are slow end the step, so that the guards and the commits keep their pace.
            if self.context.resources.meter(self.task_slot()).has_samples() {
                break;
            }
        }
        Ok(Pace::Busy)
    }

    /// Applies the next catalog change, which `record` calls for, if this node has read all that it needs for that.
    fn pass_barrier(&mut self, record: Record<'_>) -> Result<Pace, NodeError> {
        let has_suspended = self.state.driver.suspended().next().is_some();
        let written = Timestamp::clamped(record.time);
        let Some(removed_bytes) = self.barriers.pass(&mut self.state, written, &self.context)? else {
            return Ok(Pace::Drained);
        };
        // The catalog log keeps those statements until every cell has later snapshots, even a cell with no events.
        self.snapshots.log_bytes += removed_bytes;
        self.suspensions_changed |= has_suspended && !self.is_replaying();
        Ok(Pace::Busy)
    }

    /// Queues a record's work. Its dead letters are committed by the first cell of its shard.
    fn take_record(&mut self, frame: Frame, body: &[u8], record: Record<'_>) -> Result<(), NodeError> {
        let intake = self.state.take(frame, body)?;
        self.open_record = Some(OpenRecord::new());
        self.snapshots.log_bytes += record.bytes.len();
        self.pacer.is_behind = intake.is_behind;
        if self.is_new_record() {
            self.writer.totals.events += intake.events;
            self.writer.totals.written_micros += i128::from(intake.events) * i128::from(record.time);
            for letter in intake.dead_letters.iter().filter(|_| self.cell.statement_group == 0) {
                self.writer.dead_letters.push_encoded(letter.reason, letter.json);
            }
        }
        Ok(())
    }

    /// Runs one slice of the open record's work, and passes its new rows on.
    fn run_slice(&mut self, now: Now, io: &mut Io) -> Result<Pace, NodeError> {
        let is_replaying = self.is_replaying();
        let floor = self.unjudged_floor.take().unwrap_or_else(|| {
            self.barriers.take_output(&mut self.output);
            self.state.driver.step(&mut self.output)
        });
        let mut committed_rows = self.committed_rows.as_mut().filter(|_| !is_replaying);
        if let Some(committed_rows) = &mut committed_rows
            && !committed_rows.prepare(&self.output.rows, io)?
        {
            self.unjudged_floor = Some(floor);
            return Ok(Pace::Drained);
        }
        // The counts and the lineage cache are rebuilt from replayed rows too.
        let output = &mut self.output;
        output.rows.iter_mut().for_each(|row| self.lineage_cache.add(row));
        self.state.count(output);
        if let Some(committed_rows) = committed_rows {
            committed_rows.remove_from(output);
        }
        self.note_overruns();
        if !is_replaying {
            self.write_slice(floor, now);
            self.has_matched = true;
        }
        let Output { rows, forwards, suspended, null_keys, omitted, stalled_skips } = &mut self.output;
        *omitted = Default::default();
        rows.clear();
        forwards.clear();
        suspended.clear();
        null_keys.clear();
        stalled_skips.clear();
        self.unsettle(now);
        if self.state.driver.is_idle() {
            self.open_record = None;
            self.committed_rows.take_if(|_| !is_replaying);
            let dropped = self.barriers.finish_record(&mut self.state);
            self.writer.dropped.extend(dropped.into_iter().filter(|_| !is_replaying));
            self.reader.finish_record();
        }
        Ok(Pace::Busy)
    }

    fn write_slice(&mut self, floor: Timestamp, now: Now) {
        self.unsettle(now);
        let Output { rows, forwards, null_keys, omitted, stalled_skips, .. } = &mut self.output;
        if let Some(open_record) = self.open_record.as_mut().filter(|_| !self.state.driver.is_idle()) {
            open_record.add(rows, floor);
        }
        if let Some(unsettled) = &mut self.unsettled {
            for rows in rows.chunk_by(|a, b| a.statement.id == b.statement.id) {
                *unsettled.rows.entry(rows[0].statement.id).or_default() += rows.len() as u64;
            }
        }
        self.writer.add_rows(rows);
        self.writer.add_forwards(forwards, self.reader.offset, self.state.version, now);
        self.writer.totals.null_keys += null_keys.values().sum::<u64>();
        self.writer.totals.stalled_skips += stalled_skips.values().sum::<u64>();
        self.writer.totals.omitted.iter_mut().zip(omitted).for_each(|(total, more)| *total += *more);
    }

    fn load(&mut self) -> CellLoad {
        let stats = Vec::from_iter(self.state.driver.engines().map(Engine::stats));
        let sum = |count: fn(&EngineStats) -> usize| stats.iter().map(count).sum();
        let table_keys: usize = sum(|stats| stats.table_keys);
        // The estimate is too costly for every commit, so it is kept until the tables have grown or shrunk by 4%.
        let basis = (self.state.version, ((table_keys as f64).log2() * 16.0) as u32, self.snapshots.bytes);
        self.copied.take_if(|(earlier, _)| *earlier != basis);
        let &mut (_, copied) = self.copied.get_or_insert_with(|| (basis, self.state.driver.shared().copied_bytes()));
        CellLoad {
            copied,
            is_recovered: !self.is_replaying(),
            offset: self.reader.offset,
            partial_matches: sum(|stats| stats.runs),
            waiting_events: sum(|stats| stats.waiting_events),
            predicate_groups: sum(|stats| stats.predicate_groups),
            table_keys,
            snapshot_bytes: self.snapshots.bytes,
        }
    }
}

impl Worker for Matcher {
    type Args = (Context, Cell);
    type Recovery = Recovery;

    fn recover(
        &(ref context, cell): &Self::Args,
        recovery: &mut Recovery,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Self>, NodeError> {
        let Some(recovered) = recovery.step(context, cell, now, io)? else { return Ok(None) };
        let Recovered { position, state, snapshot_bytes, seat, committed_rows } = recovered;
        let task_slot = context.grid().index(cell);
        // The cell that suspended a statement may have been one of the layout before.
        let suspensions_changed = position.needs_shares() && state.driver.suspended().next().is_some();
        let mut matcher = Self {
            context: context.clone(),
            cell,
            state,
            reader: ShardReader::open(cell.shard, position.newer.offset, context, io),
            open_record: None,
            output: Output::default(),
            barriers: Barriers::new(context, task_slot)?,
            copied: None,
            budgets: Budgets::new(context, task_slot, &position.newer, seat, now)?,
            unjudged_floor: None,
            position,
            committed_rows,
            writer: OutputWriter::new(context, task_slot),
            unsettled: None,
            in_flight: None,
            pacer: Pacer::default(),
            snapshots: Snapshots::new(task_slot, snapshot_bytes, now),
            share_writer: None,
            lineage_cache: LineageCache::new(context.settings.lineage_bytes / 2),
            suspensions_changed,
            has_matched: false,
        };
        io.report(Report::Settled(CellTotals::default(), matcher.load()));
        Ok(Some(matcher))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        self.snapshots.update(now, io)?;
        let may_match = self.enforce_budgets(now, io)?;
        if !io.is_committing() {
            io.commit(self.budgets.take_updates());
        }
        if self.budgets.stops.is_pending() {
            return Ok(());
        }
        if let Some(share_writer) = &self.share_writer {
            return share_writer.step(&mut self.position, io);
        }
        self.snapshots.step(&mut self.state, io)?;
        let pace = if may_match { self.match_records(now, io)? } else { Pace::Drained };
        if std::mem::take(&mut self.has_matched) {
            io.report(Report::Matched);
        }
        if !may_match {
            io.wake_after(HOLD_INTERVAL);
        } else if pace == Pace::Busy || self.budgets.stops.is_pending() {
            io.step_again();
        }
        self.budgets.note_pace(may_match && pace == Pace::Drained, &mut self.state.driver, now);
        if !self.budgets.stops.is_pending() {
            self.settle(pace, now, io)?;
        }
        if self.is_sealed() && !self.budgets.stops.is_pending() {
            self.divide_state(io)?;
        }
        // Rows that are about to be committed go first.
        if !io.is_committing() && (self.unsettled.is_none() || pace != Pace::Drained) {
            self.snapshots.commit_parts(now, io);
        }
        Ok(())
    }

    fn committed(&mut self, now: Now, io: &mut Io) {
        self.budgets.stops.committed();
        self.snapshots.committed(now);
        if let Some(InFlight { totals, load, .. }) = self.in_flight.take() {
            self.pacer.committed_at = Some(now.steady);
            io.report(Report::Settled(totals, load));
        }
    }

    fn refused(
        &mut self,
        Refused { refusal, mut transaction }: Refused,
        now: Now,
        io: &mut Io,
    ) -> Result<(), NodeError> {
        let totals = self.in_flight.as_mut().map(|in_flight| &mut in_flight.totals);
        if !totals.is_some_and(|totals| self.writer.handle_refusal(&mut transaction, totals, &refusal, now)) {
            return Err(LogError::Refused(refusal).into());
        }
        io.commit(transaction);
        Ok(())
    }

    fn is_finished(&self) -> bool {
        let may_snapshot = self.share_writer.is_none()
            && self.open_record.is_none()
            && !self.barriers.has_output()
            && self.is_new_record()
            && self.snapshots.log_bytes > 0;
        self.unsettled.is_none() && !may_snapshot && !self.snapshots.is_saving() && self.budgets.is_saved()
    }
}
