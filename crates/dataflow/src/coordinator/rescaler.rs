//! The part of the coordinator that changes the grid.
//!
//! 1. If the nodes have the memory, the log makes room for the new grid, and the readings of kept records end.
//! 2. The dispatchers stop. From here on the coordinator places no barrier, and changes no source's partitions.
//! 3. The coordinator **seals** the shard logs with a last watermark, which the cells relay depth by depth. A cell that
//!    has it at every depth has had all its input, and leaves its shares.
//! 4. One transaction stores the new layout, and each node starts its workers again.
//!
//! All the cells end at the same watermarks, so an event that waits in one has been processed by none.

use std::time::{Duration, Instant};

use surmise_engine::{Grid, Watermarks};
use surmise_event::Version;
use surmise_log::{OffsetSpec, Operation, Topic, Transaction};

use crate::cell::{ORIGIN, Origin};
use crate::context::Context;
use crate::dispatcher::have_stopped;
use crate::error::{NodeError, if_available};
use crate::io::{Io, Now, Pending};
use crate::metadata::{
    GRID_CHOICE, LAYOUT, Layout, MAX_CELLS, PROGRESS, Phase, RESCALE, Rescale, size_of_grid, task_slot_of,
};
use crate::role::Role;

/// A dispatcher that cannot stop, since it must first finish a batch that it cannot read, holds all others up this long.
/// That is long enough for a dead node's task slots to move.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(30);
/// How often the nodes are counted.
const GROWTH_INTERVAL: Duration = Duration::from_secs(1);
/// How often the cells are checked for having recovered.
const MEASURE_DELAY: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

enum State {
    /// No rescale begins before this time.
    Idle(Instant),
    /// The log is making room for this grid.
    Preparing(Grid, Pending<()>),
    Stopping {
        rescale: Rescale,
        since: Instant,
        have_stopped: bool,
    },
    /// The answer has the ends of the shard logs, which are asked for once every cell has left its shares.
    Sealed(Rescale, Option<Pending<Vec<u64>>>),
    Done,
}

/// In each round the coordinator calls `observe` and then `decide`. Once the shard logs are sealed, it has no more
/// rounds, and calls `finish` instead.
pub(super) struct Rescaler {
    context: Context,
    state: State,
    /// The coordinator's epoch, and how many rescales it has begun.
    epoch: u64,
    attempts: u32,
    /// The grid that the nodes call for, and when they were counted.
    grown: Option<(Grid, Instant)>,
    /// The last grid that the nodes had no memory for.
    unfit: Option<Grid>,
    has_trimmed_shares: bool,
}

impl Rescaler {
    pub(super) fn recover(context: &Context, epoch: u64, now: Now) -> Result<Self, NodeError> {
        let state = match context.layout.rescale(&context.metadata)? {
            None => State::Idle(now.steady),
            Some(rescale) if rescale.is_sealed() => State::Sealed(rescale, None),
            Some(rescale) => State::Stopping { rescale, since: now.steady, have_stopped: false },
        };
        Ok(Self {
            context: context.clone(),
            state,
            epoch,
            attempts: 0,
            grown: None,
            unfit: None,
            has_trimmed_shares: false,
        })
    }

    /// Whether the catalog and the sources' partitions must stay as they are.
    pub(super) fn is_under_way(&self) -> bool {
        !matches!(self.state, State::Idle(_) | State::Preparing(..))
    }

    pub(super) fn is_sealed(&self) -> bool {
        matches!(self.state, State::Sealed(..) | State::Done)
    }

    /// The last watermarks of the layout, if they have been decided.
    pub(super) fn seal(&self) -> Option<Watermarks> {
        let State::Sealed(Rescale { phase: Phase::Sealed(watermarks), .. }, _) = &self.state else { return None };
        Some(watermarks.clone())
    }

    /// Notes whether the dispatchers have stopped. Call it before their progress is read, which is then their last.
    pub(super) fn observe(&mut self) -> Result<(), NodeError> {
        if let State::Stopping { rescale, have_stopped: answer, .. } = &mut self.state {
            *answer = have_stopped(self.context.layout, rescale.attempt, &self.context.metadata)?;
        }
        Ok(())
    }

    /// The grid that the operator has pinned, or else one with a cell for each node.
    fn wanted(&mut self, now: Now) -> Result<Grid, NodeError> {
        if let Some(pinned) = GRID_CHOICE.get(&self.context.metadata, ())?.and_then(|choice| choice.pinned) {
            return Ok(pinned);
        }
        self.grown.take_if(|(_, counted_at)| now.since(*counted_at) >= GROWTH_INTERVAL);
        let grow = || {
            let Grid { shards, statement_groups } = self.context.grid();
            let needed = self.context.node.usable_cells().div_ceil(statement_groups).min(MAX_CELLS / statement_groups);
            (Grid { shards: shards.max(needed), statement_groups }, now.steady)
        };
        Ok(self.grown.get_or_insert_with(grow).0)
    }

    /// Takes a rescale a step further, in the round's transaction. `watermarks` are those that the round releases.
    pub(super) fn decide(
        &mut self,
        is_reading: bool,
        watermarks: &mut Watermarks,
        transaction: &mut Transaction,
        now: Now,
        io: &mut Io,
    ) -> Result<(), NodeError> {
        let (layout, wanted) = (self.context.layout, self.wanted(now)?);
        self.state = match &self.state {
            &State::Idle(until) if wanted != layout.grid && now.steady >= until => {
                match self.context.node.check_fit(layout, wanted) {
                    None => State::Idle(now.steady + MEASURE_DELAY),
                    Some(Err(cause)) => {
                        if self.unfit.replace(wanted) != Some(wanted) {
                            tracing::warn!(cause, "the grid stays as it is");
                        }
                        State::Idle(now.steady + GROWTH_INTERVAL)
                    }
                    Some(Ok(())) => {
                        State::Preparing(wanted, io.ask(move |log| Ok(log.make_room(size_of_grid(wanted))?)))
                    }
                }
            }
            State::Preparing(to, _) if *to != wanted => State::Idle(now.steady),
            State::Preparing(_, room) if let Some(Err(error)) = room.get() => {
                tracing::warn!(%error, "the grid cannot become {wanted} yet");
                State::Idle(now.steady + RETRY_DELAY)
            }
            State::Preparing(_, room) if room.is_answered() && !is_reading => {
                tracing::info!("the grid of {} is to become {wanted}", layout.grid);
                self.attempts += 1;
                let attempt = (self.epoch, self.attempts);
                let rescale = Rescale { from: layout.epoch, to: wanted, attempt, phase: Phase::Stopping };
                transaction.push(RESCALE.set((), &rescale));
                State::Stopping { rescale, since: now.steady, have_stopped: false }
            }
            State::Stopping { rescale, have_stopped: true, .. } => {
                tracing::info!("sealed the grid of {}", layout.grid);
                watermarks.seal();
                let rescale = Rescale { phase: Phase::Sealed(watermarks.clone()), ..*rescale };
                transaction.push(RESCALE.set((), &rescale));
                State::Sealed(rescale, None)
            }
            State::Stopping { rescale, since, .. } if now.since(*since) > STOP_TIMEOUT || rescale.to != wanted => {
                tracing::warn!("the rescale to {} is given up before all dispatchers have stopped", rescale.to);
                transaction.push(RESCALE.set((), &Rescale { phase: Phase::Abandoned, ..*rescale }));
                State::Idle(now.steady + if rescale.to == wanted { RETRY_DELAY } else { Duration::ZERO })
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    /// Stores the next layout, once every cell has left its shares. `version` is the catalog version that they have.
    pub(super) fn finish(&mut self, version: Version, io: &mut Io) -> Result<(), NodeError> {
        let State::Sealed(rescale, ends) = &mut self.state else { return Ok(()) };
        let Context { layout, metadata, .. } = &self.context;
        let shares = layout.positions(metadata)?.into_iter().map(|position| position.shares).collect();
        let Some(shares) = shares else {
            io.wake_after(POLL_INTERVAL);
            return Ok(());
        };
        let shard_logs = Vec::from_iter((0..layout.grid.shards.max(rescale.to.shards)).map(Topic::Shard));
        ends.get_or_insert_with(|| io.ask(move |log| Ok(log.offsets(&shard_logs, OffsetSpec::End)?)));
        let Some(ends) = ends.take_if(|ends| ends.is_answered()) else { return Ok(()) };
        let Some(starts) = if_available(ends.get().transpose())?.flatten().cloned() else { return Ok(()) };
        let next = Layout { epoch: layout.epoch + 1, grid: rescale.to };
        let origin = Origin { layout: *layout, attempt: rescale.attempt, version, starts, shares };
        let mut transaction = vec![ORIGIN.set((), &origin), LAYOUT.set((), &next)];
        let of_old_layout = (0..layout.grid.shards).zip(&origin.starts);
        transaction.extend(of_old_layout.map(|(shard, &start)| Operation::Trim(Topic::Shard(shard), start)));
        if let Some(earlier) = layout.origin(metadata)? {
            transaction.extend(trim_shares(&earlier, *layout));
            let stale = PROGRESS.all(metadata).into_iter().filter(|(key, _)| key.layout == earlier.layout.epoch);
            transaction.extend(stale.map(|(key, _)| {
                let task_slot = task_slot_of(key.source, key.partition, earlier.layout.grid.cell_count());
                Operation::ClearFor(Role::Dispatcher(task_slot).writer().scope, PROGRESS.key(key))
            }));
        }
        io.commit(transaction);
        self.state = State::Done;
        Ok(())
    }

    /// The operations that remove the shares which no cell needs any longer.
    pub(super) fn clean_up(&mut self) -> Result<Transaction, NodeError> {
        let Context { layout, metadata, .. } = &self.context;
        let Some(origin) = layout.origin(metadata)?.filter(|_| !self.has_trimmed_shares) else { return Ok(Vec::new()) };
        self.has_trimmed_shares = !layout.positions(metadata)?.iter().any(|position| position.needs_shares());
        Ok(trim_shares(&origin, *layout).filter(|_| self.has_trimmed_shares).collect())
    }
}

/// Trims the snapshot topics of the task slots that the layout no longer has. The cells trim the others.
fn trim_shares(origin: &Origin, layout: Layout) -> impl Iterator<Item = Operation> {
    let gone = (0..).zip(&origin.shares).skip(layout.grid.cell_count() as usize);
    gone.map(|(task_slot, shares)| Operation::Trim(Topic::Snapshots(task_slot), shares.index.end()))
}
