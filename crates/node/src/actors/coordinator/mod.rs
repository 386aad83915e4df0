//! The coordinator, which makes the decisions that all shards must share: how far the watermarks have come, and where
//! each catalog change falls. It decides from the progress that the dispatchers have committed, and writes the result
//! to the shard logs, so cells never need a clock.
//!
//! A catalog change falls at a barrier. Each partition that the change affects is read up to where it ended when the
//! change was noticed, and stops there. When all have stopped, the coordinator writes the barrier, and they continue.

mod source_tracker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Change, LiveTime, Statement, Timeline, WatermarkHoldback};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{ConnectionState, LogError, MetadataKey, Operation, Topic, Transaction};

use super::{ActorContext, MAX_STEP_GAP, Worker};
use crate::error::NodeError;
use crate::frame::{Frame, FrameWriter};
use crate::history::sources_touched;
use crate::metadata::{self, AppliedState, SourcePlan, StartTimes};
use crate::records::decode;
use crate::shared::{Shared, now};
use crate::source_of;
use source_tracker::SourceTracker;

/// How often every source's topic is checked for new partitions.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// A change waits at most this long for the start offsets of unreachable partitions, since every later change waits
/// behind it.
const START_OFFSET_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STEP_CHANGES: usize = 1_000;

type Plans = BTreeMap<StreamId, SourcePlan>;

/// The cluster's one coordinator. Each step reads the dispatchers' progress, discovers partitions, advances the
/// watermarks, writes the barriers that are ready, and stores the plans that have changed.
pub(crate) struct Coordinator {
    shared: Arc<Shared>,
    /// The catalog version and budget that the shard logs have.
    applied: AppliedState,
    /// Computes the watermarks from the sources' progress and the clock.
    time: LiveTime,
    /// Holds each watermark back until all the partitions that it concerns have reached it.
    holdback: WatermarkHoldback,
    /// The timelines' watermarks, as the metadata store has them.
    saved_timelines: Vec<(Arc<Timeline>, Timestamp)>,
    sources: BTreeMap<StreamId, SourceTracker>,
    /// The next catalog change, and the sources that must stop at its barrier.
    pending_change: Option<(Arc<Change>, BTreeSet<StreamId>)>,
    /// Set while the next change waits for the start offsets of a new source.
    postponed_since: Option<Instant>,
    /// How many order-dependent statements of each catalog version still exist. The version's start times are kept
    /// until none does.
    ordered_counts: BTreeMap<Version, usize>,
    /// How far the changes of the metadata store have been read.
    metadata_cursor: u64,
    last_tick: Timestamp,
    last_full_discovery: Instant,
    /// No step does any work before this time, so that discovery over many topics takes at most a fifth of the time.
    next_discovery: Instant,
    /// Whether another step should follow at once.
    has_more: bool,
}

/// Turns an unavailable log into `None`, since that only postpones the work.
fn if_available<T>(outcome: Result<T, impl Into<NodeError>>) -> Result<Option<T>, NodeError> {
    match outcome.map_err(Into::into) {
        Err(NodeError::Log(LogError::Unavailable(cause))) => {
            tracing::debug!(cause, "postponed");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn sources_in(statements: &[Arc<Statement>]) -> impl Iterator<Item = &Arc<Statement>> {
    statements.iter().filter(|statement| statement.source().is_some())
}

impl Coordinator {
    /// Applies a catalog change. Returns the versions whose last order-dependent statement it removes.
    fn apply(&mut self, change: &Change) -> Vec<Version> {
        self.applied.version = change.version;
        self.time.apply(change, now());
        for added in change.added.iter().filter(|added| added.needs_order()) {
            *self.ordered_counts.entry(added.version).or_default() += 1;
        }
        let mut emptied = Vec::new();
        for version in change.removed.iter().filter(|removed| removed.needs_order()).map(|removed| removed.version) {
            if *self.ordered_counts.entry(version).and_modify(|count| *count -= 1).or_default() == 0 {
                self.ordered_counts.remove(&version);
                emptied.push(version);
            }
        }
        emptied
    }

    /// Passes the dispatchers' new progress to the source trackers.
    fn read_progress(&mut self) -> Result<(), NodeError> {
        for (key, bytes) in self
            .shared
            .log
            .metadata()
            .changes_since(&mut self.metadata_cursor, |key| matches!(key, MetadataKey::Progress(..)))
        {
            if let MetadataKey::Progress(id, partition) = key
                && let Some(tracker) = self.sources.get_mut(&StreamId(id))
            {
                tracker.observe_progress(partition, decode(&bytes)?);
            }
        }
        Ok(())
    }

    /// Looks for new partitions. This runs after the progress is read and before the watermarks move, so that no
    /// watermark passes an event that was published earlier to an unknown partition.
    fn discover_partitions(&mut self) -> Result<(), NodeError> {
        let is_full = self.last_full_discovery.elapsed() > DISCOVERY_INTERVAL;
        let has_new_progress = self.sources.values().any(|tracker| tracker.has_new_progress);
        let needs_discovery = |tracker: &&mut SourceTracker| {
            is_full || tracker.has_new_progress || has_new_progress && tracker.is_missing()
        };
        let mut trackers: Vec<_> = self.sources.values_mut().filter(needs_discovery).collect();
        let log = &*self.shared.log;
        let started = Instant::now();
        let topics: Vec<_> = trackers.iter().map(|tracker| source_of(&tracker.statement).topic.as_str()).collect();
        let counts = log.partitions(&topics)?;
        if topics.len() > 8 {
            self.next_discovery = Instant::now() + (4 * started.elapsed()).min(DISCOVERY_INTERVAL);
        }
        for (tracker, count) in trackers.iter_mut().zip(counts) {
            if let Some(count) = tracker.changed_partition_count(count) {
                tracker.repartition(log, count, self.applied.version)?;
            }
        }
        if is_full {
            self.last_full_discovery = started;
        }
        Ok(())
    }

    /// Writes the watermarks that have advanced. A stall of this node, a jump of the clock or an outage of the log
    /// resets the idle timers.
    fn advance_watermarks(&mut self, frames: &mut FrameWriter) {
        let now = now();
        let gap = now.since(std::mem::replace(&mut self.last_tick, now)).seconds();
        if !(0.0..MAX_STEP_GAP.as_secs_f64()).contains(&gap)
            || self.shared.log.connection_state() != ConnectionState::Up
        {
            self.time.reset_idle_timers();
        }
        for tracker in self.sources.values_mut() {
            tracker.update_live_time(&mut self.time);
        }
        let watermarks =
            self.holdback.release(self.time.tick(now), |id| self.sources.get(&id).map(SourceTracker::min_watermark));
        if !watermarks.is_empty() {
            frames.send_to_all(&Frame::Watermarks(watermarks));
        }
    }

    /// The next change if its barrier can be written now, with a plan for each source that gets a new topic.
    fn next_change(&mut self) -> Result<Option<(Arc<Change>, Plans)>, NodeError> {
        if self.pending_change.is_none() {
            self.pending_change = self
                .shared
                .change_after(self.applied.version)?
                .map(|change| (change.clone(), sources_touched(&change)));
            // A missing topic may have been created since the last discovery. Its events come before the change, so
            // look again first.
            let is_touched =
                |id: &StreamId| self.pending_change.as_ref().is_some_and(|(_, touched)| touched.contains(id));
            let mut missing =
                self.sources.iter_mut().filter(|(id, tracker)| tracker.is_missing() && is_touched(id)).peekable();
            if missing.peek().is_some() {
                for (_, tracker) in missing {
                    tracker.has_new_progress = true;
                }
                self.has_more = true;
                return Ok(None);
            }
        }
        let Some((change, touched)) = &self.pending_change else { return Ok(None) };
        if !touched
            .iter()
            .filter_map(|id| self.sources.get(id))
            .all(|tracker| tracker.has_reached_barrier(change.version))
        {
            return Ok(None);
        }
        let log = &*self.shared.log;
        let mut plans = BTreeMap::new();
        for source in sources_in(&change.added) {
            let old = self.sources.get(&source.id);
            if old.is_none_or(|old| crate::topic_of(log, &old.statement, 0) != crate::topic_of(log, source, 0)) {
                let must_not_wait = self.postponed_since.is_some_and(|since| since.elapsed() > START_OFFSET_TIMEOUT);
                let plan =
                    SourceTracker::first_plan(log, source, change.version, old.map(|old| &old.plan), must_not_wait);
                let Some(plan) = if_available(plan)? else {
                    self.postponed_since.get_or_insert_with(Instant::now);
                    return Ok(None);
                };
                plans.insert(source.id, plan);
            }
        }
        self.postponed_since = None;
        Ok(self.pending_change.take().map(|(change, _)| (change, plans)))
    }

    /// Applies a change to the tracked sources, and adds the operations that clean up after deleted statements and
    /// store the start times of new ones.
    fn apply_at_barrier(
        &mut self,
        change: &Change,
        mut plans: Plans,
        transaction: &mut Transaction,
    ) -> Result<(), NodeError> {
        transaction
            .extend(self.apply(change).into_iter().map(|version| Operation::Clear(MetadataKey::StartTimes(version.0))));
        let log = &*self.shared.log;
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.sources.remove(&source.id);
            transaction.extend([
                Operation::Clear(MetadataKey::SourcePlan(source.id.0)),
                Operation::Delete(Topic::Filters(source.id.0)),
            ]);
            if source.replay.is_none() {
                transaction.push(Operation::Delete(crate::topic_of(log, source, 0)));
            }
        }
        for source in sources_in(&change.added) {
            if let Some(plan) = plans.remove(&source.id) {
                self.sources.insert(source.id, SourceTracker::new(source.clone(), plan, false, log.metadata())?);
            } else if let Some(tracker) = self.sources.get_mut(&source.id) {
                tracker.statement = source.clone();
            }
        }
        let mut timelines = BTreeSet::new();
        for added in change.added.iter().filter(|added| added.needs_order()) {
            timelines.insert(&added.timeline);
        }
        let start_times: StartTimes = Vec::from_iter(timelines.into_iter().filter_map(|timeline| {
            let start_time = timeline.sources.iter().filter_map(|id| self.sources.get(id)?.plan.start_time).max();
            Some((timeline.clone(), self.time.horizon(timeline).max(start_time)?))
        }));
        if !start_times.is_empty() {
            transaction.push(metadata::set(MetadataKey::StartTimes(change.version.0), &start_times));
        }
        Ok(())
    }

    /// Updates each source's plan, and stores the plans and the timelines' watermarks that have changed.
    fn write_plans(&mut self, transaction: &mut Transaction) {
        let waits = self.time.waits(|id| self.sources.get(&id).map(SourceTracker::min_watermark));
        for (&id, tracker) in &mut self.sources {
            tracker.plan.wanted_watermark = self.time.required_watermark(id);
            tracker.plan.max_event_time = self.time.newest(id);
            tracker.plan.waits_for = waits.get(&id).copied();
            if let Some(plan) = tracker.take_update() {
                transaction.push(metadata::set(MetadataKey::SourcePlan(id.0), plan));
            }
        }
        let timelines = self.time.save_timelines();
        if timelines != self.saved_timelines {
            transaction.push(metadata::set(MetadataKey::Timelines, &timelines));
            self.saved_timelines = timelines;
        }
    }
}

impl Worker for Coordinator {
    type Args = ();

    fn recover(ActorContext { shared, .. }: ActorContext, (): ()) -> Result<Self, NodeError> {
        let mut coordinator = Self {
            shared: shared.clone(),
            applied: shared.metadata(MetadataKey::AppliedVersion)?.unwrap_or_default(),
            time: LiveTime::default(),
            holdback: WatermarkHoldback::default(),
            saved_timelines: shared.metadata(MetadataKey::Timelines)?.unwrap_or_default(),
            sources: BTreeMap::new(),
            pending_change: None,
            postponed_since: None,
            ordered_counts: BTreeMap::new(),
            metadata_cursor: 0,
            last_tick: now(),
            last_full_discovery: Instant::now(),
            next_discovery: Instant::now(),
            has_more: false,
        };
        let mut sources = BTreeMap::new();
        for change in shared.changes_up_to(coordinator.applied.version)? {
            coordinator.apply(&change);
            for source in sources_in(&change.removed) {
                sources.remove(&source.id);
            }
            sources.extend(sources_in(&change.added).map(|source| (source.id, source.clone())));
        }
        for (id, source) in sources {
            let missing = || NodeError::Damaged(format!("the stream `{}` has no position", source.name()));
            let plan: SourcePlan = shared.metadata(MetadataKey::SourcePlan(id.0))?.ok_or_else(missing)?;
            coordinator.time.observe_partitions(id, [plan.wanted_watermark.watermark; 2], plan.max_event_time, None);
            coordinator.sources.insert(id, SourceTracker::new(source, plan, true, shared.log.metadata())?);
        }
        coordinator.time.load_timelines(&coordinator.saved_timelines);
        Ok(coordinator)
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let mut frames = FrameWriter::new(&*self.shared.log);
        let mut transaction = Transaction::new();
        let applied_before = self.applied;
        self.has_more = false;
        self.read_progress()?;
        if Instant::now() < self.next_discovery || if_available(self.discover_partitions())?.is_none() {
            return Ok(transaction);
        }
        let budget = self.shared.settings.budget;
        if self.applied.budget.replace(budget) != Some(budget) {
            frames.send_to_all(&Frame::Budget(budget));
        }
        self.advance_watermarks(&mut frames);
        for _ in 0..MAX_STEP_CHANGES {
            let Some((change, plans)) = self.next_change()? else { break };
            self.apply_at_barrier(&change, plans, &mut transaction)?;
            frames.send_to_all(&Frame::Barrier(change.version));
            self.has_more = true;
        }
        self.write_plans(&mut transaction);
        transaction.extend(frames.finish().0);
        if self.applied != applied_before {
            transaction.push(metadata::set(MetadataKey::AppliedVersion, &self.applied));
        }
        Ok(transaction)
    }

    fn may_linger(&self) -> bool {
        self.pending_change.is_none() && !self.has_more
    }

    fn committed(&mut self) -> bool {
        self.has_more
    }
}
