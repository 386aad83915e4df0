//! The coordinator's state for one source: its plan, and the progress that the dispatchers have saved for its
//! partitions.
//!
//! A cell's watermark for a source is the least over the source's partitions. So the set of partitions changes only
//! once all of them have stopped, and a new one starts from a watermark that no cell has passed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Completeness, LiveTime, PartitionReport, PartitionWatermark, SourceReport, Statement};
use surmise_event::{Timestamp, Version};
use surmise_log::OffsetSpec;

use crate::context::{Context, MAX_STEP_GAP};
use crate::error::{NodeError, if_available};
use crate::io::{Io, Now, Pending};
use crate::metadata::{COMPLETIONS, Completion, PartitionProgress, PartitionStart, SourcePlan};
use crate::payloads::{source_of, topic_of};

/// Partitions count as gone only after they have been missing for this long. A broker may briefly not know of a topic,
/// and treating that as a deletion would have the topic read again.
const PARTITION_LOSS_TIMEOUT: Duration = Duration::from_secs(10);

/// What the latest discovery found of the source's topic.
enum TopicState {
    Readable,
    /// Kafka denies access to the topic.
    Forbidden,
    /// The topic has had fewer partitions than the plan since this time.
    Shrunk(Instant),
    /// The topic can be read at last, and the offsets of the plan's pending start time are being looked up.
    Locating(Pending<Vec<u64>>),
}

/// Tracks one source. In each round the coordinator passes it new progress and partition counts, calls
/// `update_live_time` and `repartition`, and stores the plan that `take_update` returns.
pub(super) struct SourceTracker {
    pub(super) statement: Arc<Statement>,
    pub(super) plan: SourcePlan,
    /// The plan as the metadata store has it.
    saved: Option<SourcePlan>,
    partitions: Vec<PartitionProgress>,
    topic: TopicState,
    /// Whether the topic's partitions must be counted before the source's time moves again.
    pub(super) needs_discovery: bool,
    /// Set if there was activity since the last `update_live_time`. It ends the idleness of every timeline that has not
    /// passed this time.
    activity_time: Option<Timestamp>,
    /// Set while all partitions are idle and have not adopted the wanted watermark: the watermark that they have, and
    /// since when.
    stuck_watermark: Option<(PartitionWatermark, Instant)>,
}

impl SourceTracker {
    /// `is_saved` says whether the metadata store already has this plan.
    pub(super) fn new(
        statement: Arc<Statement>,
        plan: SourcePlan,
        is_saved: bool,
        context: &Context,
    ) -> Result<Self, NodeError> {
        Ok(Self {
            partitions: plan.all_progress(&context.metadata, statement.id)?,
            saved: is_saved.then(|| plan.clone()),
            statement,
            plan,
            topic: TopicState::Readable,
            needs_discovery: true,
            activity_time: None,
            stuck_watermark: None,
        })
    }

    /// Takes the topic's partition count, which is `None` if access is denied, and begins any change that it calls for.
    pub(super) fn observe_count(&mut self, count: Option<u32>, context: &Context, now: Now, io: &mut Io) {
        self.needs_discovery = false;
        let Some(count) = count else {
            if !matches!(std::mem::replace(&mut self.topic, TopicState::Forbidden), TopicState::Forbidden) {
                let topic = &source_of(&self.statement).topic;
                tracing::error!(stream = self.statement.name(), %topic, "Kafka does not let this user read the topic");
            }
            return;
        };
        // A topic that does not exist yet has no events to skip.
        self.plan.pending_start_time.take_if(|_| count == 0);
        let known = self.partitions.len() as u32;
        self.topic = match (&self.topic, self.plan.pending_start_time) {
            (TopicState::Locating(_), Some(_)) => return,
            (_, Some(time)) => {
                let topics = Vec::from_iter((0..count).map(|index| topic_of(&context.log, &self.statement, index)));
                TopicState::Locating(io.ask(move |log| Ok(log.offsets(&topics, OffsetSpec::Time(time.micros()))?)))
            }
            (&TopicState::Shrunk(since), None) if count < known => TopicState::Shrunk(since),
            (_, None) if count < known => TopicState::Shrunk(now.steady),
            (_, None) => TopicState::Readable,
        };
        let has_changed = match self.topic {
            TopicState::Readable => count > known,
            TopicState::Shrunk(since) => now.since(since) > PARTITION_LOSS_TIMEOUT,
            TopicState::Forbidden | TopicState::Locating(_) => false,
        };
        // Some partitions may have stopped for a change that is no longer needed, so it must still be finished.
        self.plan.next_count = if has_changed { Some(count) } else { self.plan.next_count.map(|_| known) };
    }

    pub(super) fn has_answer(&self) -> bool {
        matches!(&self.topic, TopicState::Locating(offsets) if offsets.is_answered())
    }

    /// The watermark from which a new partition must start.
    pub(super) fn start_watermark(&self, time: &LiveTime) -> PartitionWatermark {
        let required = time.required_watermark(self.statement.id);
        let reached = self.partitions.iter().map(|partition| partition.time.watermark.watermark).min();
        PartitionWatermark { watermark: required.watermark.max(reached.unwrap_or(required.watermark)), ..required }
    }

    /// Changes the plan's partitions, if a change is ready. Returns whether one was.
    pub(super) fn repartition(
        &mut self,
        time: &LiveTime,
        version: Version,
        context: &Context,
    ) -> Result<bool, NodeError> {
        let stream = self.statement.name();
        let topic = &source_of(&self.statement).topic;
        let have_stopped = self.partitions.iter().all(|it| it.stopped_revision >= Some(self.plan.revision));
        let offsets = match (&self.topic, self.plan.next_count) {
            (TopicState::Locating(offsets), _) => {
                let Some(answer) = offsets.get() else { return Ok(false) };
                let offsets = if_available(answer)?.cloned();
                self.topic = TopicState::Readable;
                let Some(offsets) = offsets else {
                    tracing::warn!(stream, "a partition is out of reach, so the stream's time waits");
                    return Ok(false);
                };
                offsets
            }
            (_, Some(count)) if have_stopped => vec![0; count as usize],
            _ => return Ok(false),
        };
        let watermark = self.start_watermark(time);
        // A lower count means that the topic was deleted or recreated.
        if offsets.len() < self.partitions.len() {
            let left = offsets.len();
            tracing::warn!(stream, %topic, left, "partitions are gone; should they come back, they are read from their start");
            self.plan.epoch += 1;
            self.plan.partitions.truncate(left);
            self.partitions.truncate(left);
        }
        for (partition, offset) in (0..).zip(offsets).skip(self.partitions.len()) {
            self.plan.partitions.push(PartitionStart { epoch: self.plan.epoch, offset, watermark, version });
            self.partitions.push(self.plan.progress(&context.metadata, self.statement.id, partition)?);
        }
        if !self.is_missing() {
            tracing::info!(stream, %topic, partitions = self.partitions.len(), "reading a topic");
        }
        self.plan.revision += 1;
        self.plan.next_count = None;
        self.plan.pending_start_time = None;
        self.topic = TopicState::Readable;
        Ok(true)
    }

    /// Where each partition has been read to.
    pub(super) fn offsets(&self) -> Vec<u64> {
        self.partitions.iter().map(|partition| partition.offset).collect()
    }

    pub(super) fn has_had_events(&self) -> bool {
        self.partitions.iter().any(|partition| partition.events > 0)
    }

    /// Whether no partition of the topic is known.
    pub(super) fn is_missing(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Whether a partition is idle, or the topic has none.
    pub(super) fn has_idle_partition(&self) -> bool {
        self.is_missing() || self.partitions.iter().any(|partition| partition.is_idle)
    }

    /// Whether the latest events are well behind the clock.
    pub(super) fn is_history(&self) -> bool {
        self.partitions.iter().max_by_key(|it| it.profile.latest()).is_some_and(|it| it.profile.is_history())
    }

    /// Whether a partition is being read, and has more records.
    pub(super) fn is_catching_up(&self) -> bool {
        self.partitions.iter().any(|partition| partition.has_backlog && !partition.is_held_up)
    }

    /// Takes a dispatcher's report, and returns whether it is urgent. A report from an earlier epoch is ignored.
    pub(super) fn observe_progress(&mut self, partition: u32, progress: PartitionProgress, max_waiting: usize) -> bool {
        let Some(known) = self.partitions.get_mut(partition as usize).filter(|known| known.epoch == progress.epoch)
        else {
            return false;
        };
        if known.is_idle && !progress.is_idle {
            self.activity_time = Some(Timestamp::END);
        } else if progress.events > known.events {
            self.activity_time = self.activity_time.max(progress.time.activity_time);
        }
        self.needs_discovery = true;
        progress.is_urgent(&std::mem::replace(known, progress), self.plan.max_waiting(max_waiting))
    }

    /// Passes the partitions' reports to `time`, and puts what they have in common in the plan.
    pub(super) fn update_live_time(
        &mut self,
        time: &mut LiveTime,
        context: &Context,
        now: Now,
    ) -> Result<(), NodeError> {
        let partition_watermark = self.min_watermark();
        let is_behind =
            self.partitions.iter().all(|it| it.is_idle) && !partition_watermark.covers(self.plan.wanted_watermark);
        self.stuck_watermark = is_behind.then(|| {
            self.stuck_watermark
                .filter(|(last, _)| *last == partition_watermark)
                .unwrap_or((partition_watermark, now.steady))
        });
        // An idle partition adopts the wanted watermark promptly. If it does not, its dispatcher is down, and the
        // stream is not known to be idle.
        let is_dispatcher_down = self.stuck_watermark.is_some_and(|(_, since)| now.since(since) > MAX_STEP_GAP);
        let disorders = self.partitions.iter().map(|partition| partition.profile.disorder());
        self.plan.disorder = disorders.max().unwrap_or_default();
        let completeness = self.completeness(context)?;
        self.plan.is_complete = completeness.is_some();
        let max_waiting = self.plan.max_waiting(context.settings.max_waiting_events);
        let report = SourceReport {
            activity_time: self.activity_time.take().max(is_dispatcher_down.then_some(Timestamp::END)),
            may_have_unread: is_dispatcher_down || matches!(self.topic, TopicState::Forbidden),
            has_unopened_partitions: self.plan.next_count.is_some() || self.plan.pending_start_time.is_some(),
            is_crowded: self.partitions.iter().any(|partition| partition.waiting_events > max_waiting / 2),
            completeness,
        };
        let partitions = self.partitions.iter();
        let partitions = partitions.map(|&PartitionProgress { time, profile, is_idle, .. }| PartitionReport {
            time,
            profile,
            is_idle,
        });
        time.observe(self.statement.id, &Vec::from_iter(partitions), report, now.wall);
        Ok(())
    }

    /// What a publisher has said of the history, if the partitions have been read to its end and no further event.
    fn completeness(&self, context: &Context) -> Result<Option<Completeness>, NodeError> {
        let holds = |Completion { topic, ends, .. }: &Completion| {
            *topic == source_of(&self.statement).topic
                && ends.len() == self.partitions.len()
                && self.partitions.iter().zip(ends).all(|(it, end)| (it.events_end..=it.offset).contains(end))
        };
        let completion = COMPLETIONS.get(&context.metadata, self.statement.original())?;
        Ok(completion.filter(holds).map(|completion| completion.completeness))
    }

    /// The watermark that every partition has reached.
    pub(super) fn min_watermark(&self) -> PartitionWatermark {
        self.partitions.iter().fold(PartitionWatermark::ALL, |min, partition| min.min(partition.time.watermark))
    }

    /// Whether every partition has stopped at the barrier of this version, or a later one.
    pub(super) fn has_reached_barrier(&self, version: Version) -> bool {
        self.partitions.iter().all(|partition| partition.barrier_version >= version)
    }

    /// The plan to store, if it has changed.
    pub(super) fn take_update(&mut self) -> Option<&SourcePlan> {
        (self.saved.as_ref() != Some(&self.plan)).then(|| &*self.saved.insert(self.plan.clone()))
    }
}
