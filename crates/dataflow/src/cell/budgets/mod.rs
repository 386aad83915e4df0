//! Keeps each statement from hurting its node or another owner. Four guards measure what statements take, and choose
//! the ones to suspend: for memory, for work, for output, and for killing the cell.
//!
//! A measurement cannot be repeated, so every suspension is stored as a stop, which a replay obeys.

mod crashes;
mod output;
mod stops;
mod usage;
mod waits;
mod work;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use surmise_engine::{Activity, Instance, Overrun};
use surmise_event::{StreamId, Text, Timestamp};
use surmise_log::{Operation, Topic, Transaction};
use surmise_runtime::CellDriver;

use super::position::SnapshotManifest;
use super::snapshots::Snapshots;
use crate::context::Context;
use crate::error::NodeError;
use crate::frame::Frame;
use crate::io::{Io, Now};
use crate::resources::{Holding, Ruling, Seat};
use crashes::CrashGuard;
use output::OutputGuard;
pub(super) use stops::Stop;
use stops::Stops;
use usage::UsageLedger;
pub use usage::{Usage, UsageReport};
use work::WorkGuard;

/// No meter sees rows being written and committed, so each of their bytes is charged this much time.
const TIME_PER_BYTE: Duration = Duration::from_nanos(10);
/// A cell that has no record to take has caught up if its last one is this young, or once this long has passed.
const RECENT: Duration = Duration::from_millis(200);
/// How often a cell that keeps up gives freed memory back.
const RELEASE_INTERVAL: Duration = Duration::from_secs(5);

type Victims = Vec<(Instance, Overrun)>;

/// What the guards want of a cell.
#[derive(Default)]
pub(super) struct Verdict {
    pub(super) victims: Victims,
    /// Whether the cell must then give up its snapshot and call `free_memory`.
    pub(super) needs_memory: bool,
    /// Whether the cell must match nothing in this step.
    pub(super) holds: bool,
}

/// One cell's guards. The cell calls `check` before each step, and commits what `take_updates` returns.
pub(super) struct Budgets {
    context: Context,
    task_slot: u32,
    pub(super) stops: Stops,
    seat: Seat,
    work: WorkGuard,
    output: OutputGuard,
    crashes: CrashGuard,
    usage: UsageLedger,
    /// When the latest record was appended to the shard log.
    written: Option<Timestamp>,
    /// The same for the batches of each task slot's dispatcher.
    dispatched: BTreeMap<u32, Timestamp>,
    /// Since when the cell has had no record to take.
    drained_since: Option<Instant>,
    disconnected_since: Option<Instant>,
    /// When freed memory was last given back, and whether the cell has taken a record since.
    released: (Instant, bool),
    checked_at: Instant,
}

impl Budgets {
    /// Makes the guards of a cell that has loaded this snapshot.
    pub(super) fn new(
        context: &Context,
        task_slot: u32,
        snapshot: &SnapshotManifest,
        seat: Seat,
        now: Now,
    ) -> Result<Self, NodeError> {
        context.resources.release();
        seat.begin_running();
        Ok(Self {
            context: context.clone(),
            task_slot,
            stops: Stops::load(context, task_slot, snapshot.offset)?,
            seat,
            work: WorkGuard::default(),
            output: OutputGuard::load(context, task_slot, now.wall)?,
            crashes: CrashGuard::load(context, task_slot)?,
            usage: UsageLedger::new(now),
            written: snapshot.parts.map(|parts| parts.taken_at),
            dispatched: BTreeMap::new(),
            drained_since: None,
            disconnected_since: None,
            released: (now.steady, false),
            checked_at: now.steady,
        })
    }

    /// Notes a record that was appended at this time. The gap before a dispatcher's claim is taken for an outage.
    pub(super) fn note_record(&mut self, frame: &Frame, written: Timestamp, now: Now) {
        if let Frame::Claim(sender) = frame
            && let Some(before) = self.dispatched.get(&sender.task_slot).copied().or(self.written)
        {
            self.work.excuse(Duration::try_from_secs_f64(written.since(before).seconds()).unwrap_or_default(), now);
        }
        if let Frame::Part { batch, .. } = frame {
            self.dispatched.insert(batch.sender.task_slot, written);
        }
        self.written = Some(written);
        self.released.1 = true;
    }

    /// Notes whether a step has ended with no record to take.
    pub(super) fn note_pace(&mut self, is_drained: bool, driver: &mut CellDriver, now: Now) {
        self.drained_since = is_drained.then(|| self.drained_since.unwrap_or(now.steady));
        let is_recent = self.written.is_some_and(|written| now.wall.since(written).seconds() < RECENT.as_secs_f64());
        if self.drained_since.is_some_and(|since| is_recent || now.since(since) >= RECENT) {
            self.work.clear(driver, now);
            self.crashes.clear(&self.context);
            if self.released.1 && now.since(self.released.0) >= RELEASE_INTERVAL {
                self.context.resources.release();
                self.released = (now.steady, false);
            }
        }
    }

    /// Counts the rows of a transaction.
    pub(super) fn count_output(&mut self, transaction: &Transaction, driver: &CellDriver, now: Now) {
        for operation in transaction {
            let Operation::Append(topic @ (Topic::Output(id) | Topic::Outbox(id)), batch) = operation else { continue };
            let statement = StreamId(*id);
            let mut instances = [true, false].map(|is_private| Instance { statement, is_private }).into_iter();
            let Some((instance, (_, running))) = instances.find_map(|it| Some((it, driver.running(it)?))) else {
                continue;
            };
            self.output.count(running, topic, batch.byte_len(), &self.context, now.wall);
            let time = TIME_PER_BYTE * batch.byte_len() as u32;
            self.work.charge(Some((instance, Activity::MakingRows)), time);
            let totals = self.usage.of(statement);
            totals.time += time;
            if matches!(topic, Topic::Output(_)) {
                totals.rows += batch.len();
                totals.bytes += batch.byte_len() as u64;
            }
        }
    }

    pub(super) fn check(
        &mut self,
        driver: &mut CellDriver,
        snapshots: &Snapshots,
        now: Now,
        io: &mut Io,
    ) -> Result<Verdict, NodeError> {
        self.checked_at = now.steady;
        self.usage.update(now);
        for (work, time) in self.context.resources.meter(self.task_slot).take_samples() {
            self.work.charge(work, time);
            work.into_iter().for_each(|(instance, _)| self.usage.of(instance.statement).time += time);
        }
        self.disconnected_since =
            (!self.context.node.is_connected()).then(|| self.disconnected_since.unwrap_or(now.steady));
        if let Some(since) = self.disconnected_since {
            self.work.excuse(now.since(since), now);
        }
        let mut verdict = self.check_memory(driver, snapshots, now);
        let written = self.written.unwrap_or(now.wall);
        verdict.victims.extend(self.work.check(driver, written, &self.context, now, io)?);
        self.output.check(&self.context, now.wall, &mut verdict.victims);
        if io.is_stopping() {
            self.crashes.clear(&self.context);
        }
        self.crashes.check(driver, &self.context, &mut verdict.victims);
        Ok(verdict)
    }

    fn check_memory(&mut self, driver: &mut CellDriver, snapshots: &Snapshots, now: Now) -> Verdict {
        let mut ruling = self.seat.ruling(now);
        if ruling == Ruling::Post {
            if !snapshots.is_saving() {
                driver.reclaim_memory();
            }
            self.context.resources.release();
            let holdings =
                driver.memory().map(|(instance, it, bytes)| Holding { instance, owner: it.owner.clone(), bytes });
            self.seat.post(holdings.collect(), snapshots.is_copying(), now);
            ruling = self.seat.ruling(now);
        }
        match ruling {
            Ruling::Proceed | Ruling::Post => Verdict::default(),
            Ruling::Hold => Verdict { holds: true, ..Verdict::default() },
            Ruling::Suspend(victims) => Verdict { victims, needs_memory: true, holds: false },
        }
    }

    /// Frees the memory of the victims, which have been suspended. No snapshot may be under way.
    pub(super) fn free_memory(&mut self, driver: &mut CellDriver) {
        driver.reclaim_memory();
        self.context.resources.release();
        self.seat.end_round();
    }

    /// The records that the guards need stored. They do not depend on the cell's position.
    pub(super) fn take_updates(&mut self) -> Transaction {
        [self.stops.take_update(), self.crashes.take_update(), self.output.take_update()]
            .into_iter()
            .flatten()
            .collect()
    }

    pub(super) fn is_saved(&self) -> bool {
        !self.stops.is_pending() && !self.crashes.is_unsaved()
    }

    /// As [`UsageLedger::report`].
    pub(super) fn usage(&self, driver: &CellDriver, owner: Option<&Text>, count: usize) -> UsageReport {
        self.usage.report(driver, owner, count, self.checked_at)
    }
}
