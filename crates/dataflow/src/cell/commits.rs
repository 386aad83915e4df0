//! How a cell commits its output with its position.

use std::collections::BTreeMap;
use std::time::Instant;

use surmise_engine::Overrun;
use surmise_event::{StreamId, Timestamp};
use surmise_log::Transaction;

use super::Matcher;
use super::chunks::{Chunks, Kind};
use super::pacing::Pace;
use super::position::{CELL_POSITIONS, Within};
use crate::error::NodeError;
use crate::io::{Io, Now};
use crate::metadata::{CellSuspensions, SUSPENSIONS};
use crate::report::{CellLoad, CellTotals, Report};

/// The output that has yet to be handed to a commit.
pub(super) struct Unsettled {
    since: Instant,
    /// How many rows each statement has in it.
    pub(super) rows: BTreeMap<StreamId, u64>,
}

/// The transaction that is under way.
pub(super) struct InFlight {
    pub(super) totals: CellTotals,
    pub(super) load: CellLoad,
    pub(super) rows: BTreeMap<StreamId, u64>,
}

impl Matcher {
    pub(super) fn unsettle(&mut self, now: Now) {
        self.unsettled.get_or_insert_with(|| Unsettled { since: now.steady, rows: BTreeMap::new() });
    }

    /// Commits the output if it is due. Records that gave none need no commit, since a replay of them gives none
    /// either.
    pub(super) fn settle(&mut self, pace: Pace, now: Now, io: &mut Io) -> Result<(), NodeError> {
        if self.snapshots.can_finish() {
            self.unsettle(now);
        }
        let Some(unsettled) = &self.unsettled else { return Ok(()) };
        let time_left = self.pacer.time_left(unsettled.since, pace, self.open_record.is_some(), now);
        if time_left.is_zero() || pace == Pace::Drained {
            self.writer.send_frames(self.state.version, io);
        }
        if !time_left.is_zero() {
            io.wake_after(time_left);
            return Ok(());
        }
        let has_suspensions = self.suspensions_changed && !self.is_replaying();
        let has_output =
            !self.writer.is_empty() || has_suspensions || self.has_readiness() || self.snapshots.can_finish();
        let needs_chunks = has_output && self.open_record.is_some() && matches!(self.within_record(), Within::Start);
        if io.is_committing() || needs_chunks && !self.snapshots.can_begin_chunks() {
            return Ok(());
        }
        let chunk_offset = self.snapshots.chunk_offset();
        let (mut transaction, totals) = self.writer.take_transaction(now);
        self.budgets.count_output(&transaction, &self.state.driver, now);
        if has_suspensions {
            self.suspensions_changed = false;
            let statements = self.state.driver.suspended().filter(|(_, it)| *it != Overrun::Withdrawn).collect();
            transaction
                .push(SUSPENSIONS.set(self.task_slot(), &CellSuspensions { version: self.state.version, statements }));
        }
        if self.has_readiness() {
            transaction.push(self.barriers.report_readiness());
        }
        let rows = self.unsettled.take().map(|unsettled| unsettled.rows).unwrap_or_default();
        if has_output {
            if self.snapshots.can_finish() {
                transaction.extend(self.snapshots.finish(&mut self.position, self.cell, &self.context, now, io)?);
                transaction.extend(self.budgets.stops.trim(self.position.older.offset));
            }
            self.move_position(&mut transaction, chunk_offset);
            // A cell that commits without a pause leaves its snapshot no other turn.
            transaction.extend((pace == Pace::Blocked).then(|| self.snapshots.take_parts()).flatten());
            self.commit(transaction, totals, rows, io);
        } else {
            io.report(Report::Settled(totals, self.load()));
        }
        if pace == Pace::Blocked {
            io.step_again();
        }
        Ok(())
    }

    fn has_readiness(&self) -> bool {
        self.barriers.has_readiness() && !self.is_replaying()
    }

    /// Which rows of the current record the position covers.
    fn within_record(&self) -> Within {
        if self.position.offset == self.reader.offset { self.position.within } else { Within::Start }
    }

    /// Moves the position past all the output so far. New chunks begin at `chunk_offset`.
    fn move_position(&mut self, transaction: &mut Transaction, chunk_offset: Option<u64>) {
        let within = self.within_record();
        self.position.offset = self.reader.offset;
        self.position.within = within;
        let (floor, keys) = match within {
            Within::Start => (Timestamp::BEGINNING, chunk_offset.map(Chunks::starting_at)),
            Within::Partial { floor, keys } => (floor, Some(keys)),
            Within::InOutput => return,
        };
        if let Some(open_record) = &mut self.open_record {
            let mut keys = keys.expect("the caller has waited for the offset");
            transaction.push(self.snapshots.write_chunks(&mut keys, Kind::RowKeys, &open_record.take_keys()));
            self.position.within = Within::Partial { floor: floor.max(open_record.floor), keys };
        }
    }

    fn commit(&mut self, mut transaction: Transaction, totals: CellTotals, rows: BTreeMap<StreamId, u64>, io: &mut Io) {
        transaction.push(CELL_POSITIONS.set(self.task_slot(), &self.position));
        self.in_flight = Some(InFlight { totals, load: self.load(), rows });
        io.commit(transaction);
    }
}
