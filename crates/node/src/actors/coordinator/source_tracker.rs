//! The coordinator's state for one source: its plan, and the progress that the dispatchers have reported for its
//! partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{LiveTime, PartitionWatermark, Statement};
use surmise_event::{Timestamp, Version};
use surmise_lang::plan::Start;
use surmise_log::{Log, LogError, MetadataStore, OffsetSpec};

use crate::actors::MAX_STEP_GAP;
use crate::error::NodeError;
use crate::metadata::{PartitionProgress, PartitionStart, SourcePlan};
use crate::shared::now;
use crate::source_of;

/// Partitions count as gone only after they have been missing for this long. A broker may briefly not know of a topic,
/// and treating that as a deletion would have the topic read again.
const PARTITION_LOSS_TIMEOUT: Duration = Duration::from_secs(10);

/// Tracks one source. The coordinator passes it new progress and partition counts, calls `update_live_time` in each
/// step, and stores the plan that `take_update` returns.
pub(super) struct SourceTracker {
    pub(super) statement: Arc<Statement>,
    pub(super) plan: SourcePlan,
    /// The plan as the metadata store has it.
    saved: Option<SourcePlan>,
    partitions: Vec<PartitionProgress>,
    /// Whether something has changed since the last `update_live_time`.
    pub(super) has_new_progress: bool,
    /// Set if there was activity since the last `update_live_time`. It ends the idleness of every timeline that has not
    /// passed this time.
    activity_time: Option<Timestamp>,
    /// Set while all partitions are idle and have not adopted the wanted watermark: the watermark that they have, and
    /// since when.
    stuck_watermark: Option<(PartitionWatermark, Instant)>,
    /// Set while the topic has fewer partitions than are being read.
    shrunk_since: Option<Instant>,
    /// Whether Kafka denies access to the topic.
    is_forbidden: bool,
    /// Whether the topic has new partitions whose start offsets could not be fetched yet.
    has_unopened_partitions: bool,
}

impl SourceTracker {
    /// `is_saved` says whether the metadata store already has this plan.
    pub(super) fn new(
        statement: Arc<Statement>,
        plan: SourcePlan,
        is_saved: bool,
        store: &MetadataStore,
    ) -> Result<Self, NodeError> {
        let partitions = plan.all_progress(store, statement.id)?;
        let saved = is_saved.then(|| plan.clone());
        Ok(Self {
            statement,
            plan,
            saved,
            partitions,
            has_new_progress: true,
            activity_time: None,
            stuck_watermark: None,
            shrunk_since: None,
            is_forbidden: false,
            has_unopened_partitions: false,
        })
    }

    /// Makes the plan of a new source, or of one that has switched topics and had the plan `old`. If the topic is
    /// unreachable, this fails, unless `must_not_wait` is set. The start offsets are then found later, by time.
    pub(super) fn first_plan(
        log: &dyn Log,
        statement: &Statement,
        version: Version,
        old: Option<&SourcePlan>,
        must_not_wait: bool,
    ) -> Result<SourcePlan, LogError> {
        let source = source_of(statement);
        let (start, start_time) = match source.start {
            Start::Now => (OffsetSpec::LastStable, Some(now())),
            Start::Earliest => (OffsetSpec::Start, None),
            Start::At(time) => (OffsetSpec::Time(time.micros()), Some(time)),
            Start::Ago(length) => {
                (OffsetSpec::Time(now().minus(length).micros()), Some(now().minus(length).max(Timestamp::EARLIEST)))
            }
        };
        let find = || {
            let Some(count) = log.partitions(&[&source.topic])?[0] else { return Ok(None) };
            log.offsets(&Vec::from_iter((0..count).map(|partition| crate::topic_of(log, statement, partition))), start)
                .map(Some)
        };
        let found = match find() {
            Err(LogError::Unavailable(_)) if must_not_wait => None,
            found => found?,
        };
        let is_start_unknown = found.is_none();
        let offsets = found.unwrap_or_default();
        let partition_watermark = old.map_or(PartitionWatermark::NONE, |old| old.wanted_watermark);
        let epoch = old.map_or(0, |old| old.epoch + 1);
        Ok(SourcePlan {
            epoch,
            version,
            pending_start_time: is_start_unknown.then(|| start_time.unwrap_or(Timestamp::EARLIEST)),
            start_time: start_time.filter(|_| is_start_unknown || offsets.iter().any(|&offset| offset > 0)),
            partitions: offsets
                .into_iter()
                .map(|offset| PartitionStart { epoch, offset, watermark: partition_watermark, version })
                .collect(),
            wanted_watermark: partition_watermark,
            max_event_time: Timestamp::BEGINNING,
            waits_for: None,
        })
    }

    /// Takes the topic's partition count, which is `None` if access is denied. Returns the count if `repartition` must
    /// be called with it.
    pub(super) fn changed_partition_count(&mut self, count: Option<u32>) -> Option<u32> {
        let was_forbidden = self.is_forbidden;
        self.is_forbidden = count.is_none();
        if self.is_forbidden && !was_forbidden {
            let stream = self.statement.name();
            let topic = &source_of(&self.statement).topic;
            tracing::error!(stream, %topic, "Kafka does not let this user read the topic");
        }
        // A topic that does not exist yet has no events to skip.
        if count == Some(0) {
            self.plan.pending_start_time = None;
        }
        let known = self.partitions.len() as u32;
        self.has_unopened_partitions &= count > Some(known);
        self.shrunk_since =
            count.filter(|&count| count < known).map(|_| self.shrunk_since.unwrap_or_else(Instant::now));
        count.filter(|&count| {
            count > known || self.shrunk_since.is_some_and(|since| since.elapsed() > PARTITION_LOSS_TIMEOUT)
        })
    }

    /// Changes the plan to `count` partitions. New partitions are read from their start, or from the pending start
    /// time. A lower count means that the topic was deleted or recreated.
    pub(super) fn repartition(&mut self, log: &dyn Log, count: u32, version: Version) -> Result<(), NodeError> {
        let stream = self.statement.name();
        let topic = &source_of(&self.statement).topic;
        if (count as usize) < self.partitions.len() {
            tracing::warn!(stream, %topic, left = count, "partitions are gone; should they come back, they are read from their start");
            self.plan.epoch += 1;
            self.plan.partitions.truncate(count as usize);
            self.partitions.truncate(count as usize);
        }
        let new = self.partitions.len() as u32..count;
        let topics: Vec<_> = new.clone().map(|partition| crate::topic_of(log, &self.statement, partition)).collect();
        let offsets = match log.offsets(
            &topics,
            self.plan.pending_start_time.map_or(OffsetSpec::Start, |time| OffsetSpec::Time(time.micros())),
        ) {
            Err(LogError::Unavailable(cause)) => {
                if !std::mem::replace(&mut self.has_unopened_partitions, true) {
                    tracing::warn!(stream, cause, "a partition is out of reach, so the stream's time waits");
                }
                return Ok(());
            }
            offsets => offsets?,
        };
        self.has_unopened_partitions = false;
        self.plan.pending_start_time = None;
        for (partition, offset) in new.zip(offsets) {
            self.plan.partitions.push(PartitionStart {
                epoch: self.plan.epoch,
                offset,
                watermark: self.plan.wanted_watermark,
                version,
            });
            self.partitions.push(self.plan.progress(log.metadata(), self.statement.id, partition)?);
        }
        if count > 0 {
            tracing::info!(stream, %topic, partitions = count, "reading a topic");
        }
        self.has_new_progress = true;
        self.shrunk_since = None;
        Ok(())
    }

    /// Whether no partition of the topic is known.
    pub(super) fn is_missing(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Takes a dispatcher's report. A report from an earlier epoch is ignored.
    pub(super) fn observe_progress(&mut self, partition: u32, progress: PartitionProgress) {
        let Some(known) = self.partitions.get_mut(partition as usize).filter(|known| known.epoch == progress.epoch)
        else {
            return;
        };
        if known.is_idle && !progress.is_idle {
            self.activity_time = Some(Timestamp::END);
        } else if progress.events > known.events {
            self.activity_time = self.activity_time.max(progress.time.activity_time);
        }
        *known = progress;
        self.has_new_progress = true;
    }

    /// Passes the source's watermark and activity to `time`. The watermark is the min over the active partitions, or
    /// the max over all if every partition is idle.
    pub(super) fn update_live_time(&mut self, time: &mut LiveTime) {
        let watermarks = |is_idle| {
            let partitions = self.partitions.iter().filter(move |partition| partition.is_idle == is_idle);
            partitions.map(|partition| partition.time.watermark.watermark)
        };
        let min_active = watermarks(false).min();
        let max_idle = watermarks(true).max();
        let partition_watermark = self.min_watermark();
        let is_behind = min_active.is_none() && !partition_watermark.covers(self.plan.wanted_watermark);
        self.stuck_watermark = is_behind.then(|| {
            self.stuck_watermark
                .filter(|(last, _)| *last == partition_watermark)
                .unwrap_or((partition_watermark, Instant::now()))
        });
        // An idle partition adopts the wanted watermark promptly. If it does not, its dispatcher is down, and the
        // stream is not known to be idle.
        let is_dispatcher_down = self.stuck_watermark.is_some_and(|(_, since)| since.elapsed() > MAX_STEP_GAP);
        let newest = self.partitions.iter().map(|partition| partition.time.newest).max();
        let id = self.statement.id;
        let none_yet = Timestamp::BEGINNING;
        let activity_time = self.activity_time.take().max(is_dispatcher_down.then_some(Timestamp::END));
        let watermark = min_active.or(max_idle).filter(|_| !self.has_unopened_partitions);
        let max_watermark = self.partitions.iter().map(|partition| partition.time.watermark.watermark).max();
        time.observe_partitions(
            id,
            [watermark, max_watermark].map(|watermark| watermark.unwrap_or(none_yet)),
            newest.unwrap_or(none_yet),
            activity_time,
        );
        if min_active.is_some()
            || self.is_forbidden
            || self.has_unopened_partitions
            || self.plan.pending_start_time.is_some()
        {
            time.note_unread_events(id);
        }
        self.has_new_progress = false;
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
