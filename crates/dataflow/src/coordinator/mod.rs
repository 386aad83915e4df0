//! The coordinator, which makes the decisions that all shards must share: which partitions each source has, where each
//! catalog change falls, and how far time moves while sources are idle. It is on no live event's path. Its
//! historian reads kept records for catch-ups and tables, and its rescaler changes the grid.
//!
//! It works in **rounds**. A round reads the dispatchers' saved progress, looks for new partitions, decides, commits
//! the decisions to the metadata store, and only then appends them to the shard logs. So a successor knows all that a
//! cell may have been told, and tells the cells again.
//!
//! A catalog change falls at a barrier. Each partition that the change affects is read up to where it ended when the
//! change was noticed, and stops there. When all have stopped, the coordinator places the barrier, and they continue.

mod historian;
mod pausing;
mod pending_change;
mod reading_job;
mod rescaler;
mod rounds;
mod source_tracker;
mod starts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Change, LiveTime, Statement, Timeline, WatermarkHoldback, Watermarks};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Operation, Topic, Transaction};

use crate::context::{Context, MAX_STEP_GAP};
use crate::dispatcher::has_inherited;
use crate::error::{NodeError, if_available};
use crate::frame::{Frame, FrameWriter};
use crate::io::{Io, Now, Pending, Worker};
use crate::metadata::{APPLIED, AppliedState, PROGRESS, SOURCE_PLANS, START_TIMES, StartTimes, TIMELINES};
use crate::payloads::{source_of, topic_of};
use historian::Historian;
use pausing::SourceReaders;
use pending_change::{PendingChange, Starts};
use rescaler::Rescaler;
use rounds::Barrier;
use source_tracker::SourceTracker;
pub use starts::{MAX_LEAD, first_needed_offsets, offsets_at_birth};

/// A round that nobody waits for starts this long after the one before.
const ROUND_INTERVAL: Duration = Duration::from_millis(90);
/// How often every source's topic is checked for new partitions.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);
const MAX_ROUND_CHANGES: usize = 1_000;

enum Round {
    /// No round is under way, and none starts before this time.
    Resting(Instant),
    /// The partitions of these sources are being counted. The progress was read before, so that no watermark passes an
    /// event that was published earlier to an unknown partition.
    Discovering(Vec<StreamId>, Pending<Vec<Option<u32>>>),
    /// The decisions are being committed. These frames then go to the shard logs, and the rest lasts until this time.
    Committing(Vec<Frame>, Instant),
}

/// The cluster's one coordinator.
pub struct Coordinator {
    context: Context,
    round: Round,
    applied: AppliedState,
    /// Computes the watermarks from the sources' progress and the clock.
    time: LiveTime,
    /// Holds a timeline's watermark back until all the partitions that it concerns have reached it.
    holdback: WatermarkHoldback,
    readers: SourceReaders,
    /// The timelines' watermarks, as the metadata store has them.
    saved_timelines: Vec<(Arc<Timeline>, Timestamp)>,
    sources: BTreeMap<StreamId, SourceTracker>,
    pending_change: Option<PendingChange>,
    historian: Historian,
    rescaler: Rescaler,
    /// When the historian last cleared old records.
    last_cleanup: Option<Instant>,
    /// How many order-dependent statements of each catalog version still exist. The version's start times are kept
    /// until none does.
    ordered_counts: BTreeMap<Version, usize>,
    /// How far the changes of the metadata store have been read.
    metadata_cursor: u64,
    last_tick: Timestamp,
    last_round: Instant,
    last_full_discovery: Option<Instant>,
    /// Whether something waits for the next round.
    is_urgent: bool,
}

fn sources_in(statements: &[Arc<Statement>]) -> impl Iterator<Item = &Arc<Statement>> {
    statements.iter().filter(|statement| statement.source().is_some())
}

impl Coordinator {
    /// Applies a catalog change. Returns the versions whose last order-dependent statement it removes.
    fn apply(&mut self, change: &Change, now: Now) -> Vec<Version> {
        self.applied.version = change.version;
        self.time.apply(change, now.wall);
        self.readers.apply(change);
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
        let Context { layout, metadata, settings, .. } = &self.context;
        for (key, bytes) in metadata.changes_since(&mut self.metadata_cursor, |key| PROGRESS.key_of(key).is_some()) {
            if let Some(key) = PROGRESS.key_of(key).filter(|key| key.layout == layout.epoch)
                && let Some(tracker) = self.sources.get_mut(&key.source)
            {
                let progress = PROGRESS.decode(&bytes)?;
                self.is_urgent |= tracker.observe_progress(key.partition, progress, settings.max_waiting_events);
            }
        }
        Ok(())
    }

    /// Notices the next catalog change, unless one is pending. Returns false if its sources must be discovered first.
    fn notice_change(&mut self) -> Result<bool, NodeError> {
        if self.pending_change.is_some() {
            return Ok(true);
        }
        let Some(change) = self.context.node.change_after(self.applied.version)? else { return Ok(true) };
        let pending = self.pending_change.insert(PendingChange::new(change));
        // A missing topic may have been created since the last discovery. Its events come before the change.
        let mut is_discovered = true;
        for (_, tracker) in self.sources.iter_mut().filter(|(id, it)| it.is_missing() && pending.touches(**id)) {
            tracker.needs_discovery = true;
            is_discovered = false;
        }
        self.is_urgent = true;
        Ok(is_discovered)
    }

    /// Starts a round if one is due. Returns whether it can go straight on to its decisions.
    fn begin_round(&mut self, now: Now, io: &mut Io) -> Result<bool, NodeError> {
        self.rescaler.observe()?;
        self.read_progress()?;
        self.notice_change()?;
        let has_answers = self.pending_change.as_ref().is_some_and(PendingChange::has_answer)
            || self.sources.values().any(SourceTracker::has_answer);
        let can_go_on = has_answers && !self.rescaler.is_under_way();
        if !(std::mem::take(&mut self.is_urgent) || can_go_on || now.since(self.last_round) >= ROUND_INTERVAL) {
            return Ok(false);
        }
        self.last_round = now.steady;
        let is_full = now.is_past(self.last_full_discovery, DISCOVERY_INTERVAL);
        let has_news = self.sources.values().any(|tracker| tracker.needs_discovery);
        let is_wanted = |it: &&SourceTracker| is_full || it.needs_discovery || has_news && it.is_missing();
        let wanted = Vec::from_iter(self.sources.values().filter(is_wanted).map(|tracker| &tracker.statement));
        if wanted.is_empty() || !self.context.log.has_user_topics {
            return Ok(true);
        }
        if is_full {
            self.last_full_discovery = Some(now.steady);
        }
        let topics = Vec::from_iter(wanted.iter().map(|source| source_of(source).topic.clone()));
        let counts = io.ask(move |log| Ok(log.partitions(&Vec::from_iter(topics.iter().map(|name| name.as_str())))?));
        self.round = Round::Discovering(wanted.iter().map(|source| source.id).collect(), counts);
        Ok(false)
    }

    /// Returns the timelines' watermarks that can be released. A stall of this node, a jump of the clock or an outage
    /// of the log resets the idle timers.
    fn advance_time(&mut self, now: Now) -> Result<Watermarks, NodeError> {
        let gap = now.wall.since(std::mem::replace(&mut self.last_tick, now.wall)).seconds();
        if !(0.0..MAX_STEP_GAP.as_secs_f64()).contains(&gap) || !self.context.node.is_connected() {
            self.time.note_outage();
        }
        for tracker in self.sources.values_mut() {
            tracker.update_live_time(&mut self.time, &self.context, now)?;
        }
        let wanted = self.time.tick(now.wall);
        Ok(self.holdback.release(wanted, |id| self.sources.get(&id).map(SourceTracker::min_watermark)))
    }

    /// Changes the sources' partitions and places barriers, where the dispatchers are ready for that.
    fn change_sources(&mut self, transaction: &mut Transaction, now: Now, io: &mut Io) -> Result<(), NodeError> {
        for tracker in self.sources.values_mut() {
            self.is_urgent |= tracker.repartition(&self.time, self.applied.version, &self.context)?;
        }
        for _ in 0..MAX_ROUND_CHANGES {
            if !self.notice_change()? {
                break;
            }
            let Some(pending) = &mut self.pending_change else { break };
            let Some(starts) = pending.poll(&self.sources, &self.context, now, io)? else { break };
            let change = pending.change.clone();
            self.pending_change = None;
            self.apply_at_barrier(&change, starts, now, transaction)?;
            self.is_urgent = true;
        }
        Ok(())
    }

    /// Makes the round's decisions, and commits them. Returns the frames that tell the cells.
    fn decide(&mut self, now: Now, io: &mut Io) -> Result<Vec<Frame>, NodeError> {
        let version_before = self.applied.version;
        let mut transaction = Transaction::new();
        let mut watermarks = self.advance_time(now)?;
        if !self.rescaler.is_under_way() {
            self.change_sources(&mut transaction, now, io)?;
        }
        self.write_plans(&mut transaction);
        if now.is_past(self.last_cleanup, CLEANUP_INTERVAL) {
            self.last_cleanup = Some(now.steady);
            self.historian.forget_rounds(&self.context)?;
            transaction.extend(self.rescaler.clean_up()?);
        }
        transaction.extend(self.historian.take_operations());
        let has_barrier = self.applied.version != version_before;
        if has_barrier {
            transaction.push(APPLIED.set((), &self.applied));
        }
        self.rescaler.decide(self.historian.is_reading(), &mut watermarks, &mut transaction, now, io)?;
        io.commit(transaction);
        let mut frames = Vec::new();
        // The watermarks were made under the old catalog, so the cells take them before the barrier.
        if !watermarks.is_empty() {
            frames.push(self.control_frame(version_before, watermarks));
        }
        if has_barrier {
            frames.push(self.control_frame(self.applied.version, Watermarks::of_sources(Vec::new())));
        }
        Ok(frames)
    }

    fn control_frame(&self, version: Version, watermarks: Watermarks) -> Frame {
        Frame::Control { epoch: self.applied.epoch, version, budget: self.context.settings.budget, watermarks }
    }

    /// Applies a change to the tracked sources, and adds the operations that clean up after deleted statements and
    /// store the start times of new ones.
    fn apply_at_barrier(
        &mut self,
        change: &Change,
        mut starts: Starts,
        now: Now,
        transaction: &mut Transaction,
    ) -> Result<(), NodeError> {
        let mut plans = BTreeMap::new();
        for source in sources_in(&change.added) {
            let old = self.sources.get(&source.id).map(|old| (&old.plan, old.start_watermark(&self.time)));
            plans.extend(starts.remove(&source.id).map(|start| (source.id, start.into_plan(change.version, old))));
        }
        transaction.extend(self.apply(change, now).into_iter().map(|version| START_TIMES.clear(version)));
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.sources.remove(&source.id);
            transaction.extend([SOURCE_PLANS.clear(source.id), Operation::Delete(Topic::Filters(source.id.0))]);
            if source.replay.is_none() {
                transaction.push(Operation::Delete(topic_of(&self.context.log, source, 0)));
            }
        }
        for source in sources_in(&change.added) {
            if let Some(plan) = plans.remove(&source.id) {
                self.sources.insert(source.id, SourceTracker::new(source.clone(), plan, false, &self.context)?);
            } else if let Some(tracker) = self.sources.get_mut(&source.id) {
                tracker.statement = source.clone();
            }
        }
        let Self { sources, time, context, .. } = self;
        let barrier = Barrier { version: change.version, sources, time, context, now: now.wall };
        self.historian.apply_at_barrier(change, &barrier)?;
        let mut timelines = BTreeSet::new();
        for added in change.added.iter().filter(|added| added.needs_order() && added.version == change.version) {
            timelines.insert(&added.timeline);
        }
        let start_times: StartTimes = Vec::from_iter(timelines.into_iter().filter_map(|timeline| {
            let start_time = timeline.sources.iter().filter_map(|id| self.sources.get(id)?.plan.start_time).max();
            Some((timeline.clone(), self.time.horizon(timeline).max(start_time)?))
        }));
        if !start_times.is_empty() {
            transaction.push(START_TIMES.set(change.version, &start_times));
        }
        Ok(())
    }

    /// Updates each source's plan, and stores the plans and the timelines' watermarks that have changed.
    fn write_plans(&mut self, transaction: &mut Transaction) {
        let watermark_of = |id| self.sources.get(&id).map(SourceTracker::min_watermark);
        let waits = self.time.waits(watermark_of, |_, _| true);
        let pauses = self.time.waits(watermark_of, |source, slowest| {
            // Two histories that are read side by side must keep pace, and have no live reader to delay.
            let is_merging = self.sources.get(&source).is_some_and(SourceTracker::is_history)
                && self.sources.get(&slowest).is_some_and(SourceTracker::is_catching_up);
            is_merging || self.readers.all_wait_for(source, slowest, self.context.log.is_on_local_disk)
        });
        let has_idle_partition = |id: &StreamId| self.sources.get(id).is_some_and(SourceTracker::has_idle_partition);
        let followed = self.time.in_use().filter(|timeline| timeline.sources.iter().any(has_idle_partition));
        let followed = BTreeSet::from_iter(followed.flat_map(|timeline| timeline.sources.iter().copied()));
        for (&id, tracker) in &mut self.sources {
            tracker.plan.is_followed = followed.contains(&id);
            tracker.plan.wanted_watermark = self.time.required_watermark(id);
            tracker.plan.min_timeline_watermark = self.time.min_timeline_watermark(id);
            tracker.plan.max_event_time = self.time.newest(id);
            tracker.plan.waits_for = waits.get(&id).copied();
            tracker.plan.pauses_for = pauses.get(&id).copied();
            transaction.extend(tracker.take_update().map(|plan| SOURCE_PLANS.set(id, plan)));
        }
        let timelines = self.time.save_timelines();
        if timelines != self.saved_timelines {
            transaction.push(TIMELINES.set((), &timelines));
            self.saved_timelines = timelines;
        }
    }
}

impl Worker for Coordinator {
    type Args = Context;
    type Recovery = ();

    /// The first round only commits a new epoch, and gives the cells the budget before any event can need it.
    fn recover(context: &Context, (): &mut (), now: Now, io: &mut Io) -> Result<Option<Self>, NodeError> {
        if !has_inherited(context)? {
            return Ok(None);
        }
        let applied = APPLIED.get(&context.metadata, ())?.unwrap_or_default();
        let Some(changes) = context.node.changes_up_to(applied.version)? else { return Ok(None) };
        let mut coordinator = Self {
            context: context.clone(),
            round: Round::Resting(now.steady),
            applied: AppliedState { epoch: applied.epoch + 1, ..applied },
            time: LiveTime::default(),
            holdback: WatermarkHoldback::default(),
            readers: SourceReaders::default(),
            saved_timelines: TIMELINES.get(&context.metadata, ())?.unwrap_or_default(),
            sources: BTreeMap::new(),
            pending_change: None,
            historian: Historian::default(),
            rescaler: Rescaler::recover(context, applied.epoch + 1, now)?,
            last_cleanup: None,
            ordered_counts: BTreeMap::new(),
            metadata_cursor: 0,
            last_tick: now.wall,
            last_round: now.steady,
            last_full_discovery: None,
            is_urgent: true,
        };
        let mut sources = BTreeMap::new();
        for change in changes {
            coordinator.apply(&change, now);
            coordinator.historian.apply(&change);
            for source in sources_in(&change.removed) {
                sources.remove(&source.id);
            }
            sources.extend(sources_in(&change.added).map(|source| (source.id, source.clone())));
        }
        for (id, source) in sources {
            let missing = || NodeError::Damaged(format!("the stream `{}` has no position", source.name()));
            let plan = SOURCE_PLANS.get(&context.metadata, id)?.ok_or_else(missing)?;
            coordinator.time.load_source(id, plan.wanted_watermark.watermark, plan.max_event_time);
            coordinator.sources.insert(id, SourceTracker::new(source, plan, true, context)?);
        }
        coordinator.historian.recover(context);
        coordinator.time.load_timelines(&coordinator.saved_timelines);
        io.commit(vec![APPLIED.set((), &coordinator.applied)]);
        let watermarks = coordinator.rescaler.seal().unwrap_or_else(|| Watermarks::of_sources(Vec::new()));
        let first_frame = coordinator.control_frame(applied.version, watermarks);
        coordinator.round = Round::Committing(vec![first_frame], now.steady);
        Ok(Some(coordinator))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        if self.rescaler.is_sealed() && matches!(self.round, Round::Resting(_)) {
            return self.rescaler.finish(self.applied.version, io);
        }
        self.is_urgent |= self.historian.step(&self.sources, &mut self.time, &self.context, now, io);
        let may_decide = match &self.round {
            &Round::Resting(until) => now.steady >= until && !io.is_stopping() && self.begin_round(now, io)?,
            Round::Discovering(ids, counts) => {
                let Some(counts) = counts.get() else { return Ok(()) };
                let counts = if_available(counts)?;
                for (id, &count) in ids.iter().zip(counts.into_iter().flatten()) {
                    if let Some(tracker) = self.sources.get_mut(id) {
                        tracker.observe_count(count, &self.context, now, io);
                    }
                }
                // Discovery over many topics takes at most a fifth of the time.
                let rest = match counts {
                    None => ROUND_INTERVAL,
                    Some(_) if ids.len() > 8 => (4 * now.since(self.last_round)).min(DISCOVERY_INTERVAL),
                    Some(_) => Duration::ZERO,
                };
                let is_discovered = counts.is_some();
                self.round = Round::Resting(now.steady + rest);
                is_discovered
            }
            Round::Committing(..) => false,
        };
        let rest_until = if let Round::Resting(until) = self.round { until } else { now.steady };
        if may_decide {
            let frames = self.decide(now, io)?;
            self.round = Round::Committing(frames, rest_until);
        }
        if let Round::Committing(frames, rest_until) = &self.round
            && !io.is_committing()
        {
            let mut writer = FrameWriter::new(&self.context);
            frames.iter().for_each(|frame| writer.broadcast(frame));
            io.append(writer.take());
            self.historian.committed();
            // Progress may have come during the commit.
            io.wake_after(rest_until.saturating_duration_since(now.steady));
            self.round = Round::Resting(*rest_until);
        }
        Ok(())
    }
}
