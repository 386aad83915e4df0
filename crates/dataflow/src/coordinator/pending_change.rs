//! The next catalog change, while it waits for its sources to stop and for the start offsets of its new sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Change, PartitionWatermark, Statement};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_lang::plan::Start;
use surmise_log::{Log, LogError, OffsetSpec};

use super::source_tracker::SourceTracker;
use super::sources_in;
use crate::context::Context;
use crate::error::NodeError;
use crate::history::sources_touched;
use crate::io::{Io, Now, Pending};
use crate::metadata::{PartitionStart, SourcePlan};
use crate::payloads::{source_of, topic_of};

/// A change waits at most this long for the start offsets of unreachable partitions, since every later change waits
/// behind it. They are then found later, by time.
const START_OFFSET_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a source starts in a topic that is new to it.
#[derive(Clone)]
pub(super) struct SourceStart {
    /// The time before which the source's options skip events, if they skip any.
    time: Option<Timestamp>,
    /// The offset in each partition, or `None` if the topic is forbidden or out of reach.
    offsets: Option<Vec<u64>>,
    is_unreachable: bool,
}

pub(super) type Starts = BTreeMap<StreamId, SourceStart>;

impl SourceStart {
    /// Blocks on the log.
    fn find(log: &dyn Log, statement: &Statement, now: Timestamp) -> Result<Self, LogError> {
        let source = source_of(statement);
        let (at, time) = match source.start {
            Start::Now => (OffsetSpec::LastStable, Some(now)),
            Start::Earliest => (OffsetSpec::Start, None),
            Start::At(time) => (OffsetSpec::Time(time.micros()), Some(time)),
            Start::Ago(age) => {
                (OffsetSpec::Time(now.minus(age).micros()), Some(now.minus(age).max(Timestamp::EARLIEST)))
            }
        };
        let find = || {
            let Some(count) = log.partitions(&[&source.topic])?[0] else { return Ok(None) };
            let topics = Vec::from_iter((0..count).map(|partition| topic_of(log.capabilities(), statement, partition)));
            log.offsets(&topics, at).map(Some)
        };
        match find() {
            Err(LogError::Unavailable(_)) => Ok(Self { time, offsets: None, is_unreachable: true }),
            offsets => Ok(Self { time, offsets: offsets?, is_unreachable: false }),
        }
    }

    /// Makes the source's plan. A source that has switched topics had an `old` plan, and goes on from a watermark.
    pub(super) fn into_plan(self, version: Version, old: Option<(&SourcePlan, PartitionWatermark)>) -> SourcePlan {
        let watermark = old.map_or(PartitionWatermark::NONE, |(_, watermark)| watermark);
        let epoch = old.map_or(0, |(old, _)| old.epoch + 1);
        let has_skipped = self.offsets.as_ref().is_none_or(|offsets| offsets.iter().any(|&offset| offset > 0));
        let start = |offset| PartitionStart { epoch, offset, watermark, version };
        SourcePlan {
            epoch,
            revision: old.map_or(0, |(old, _)| old.revision + 1),
            next_count: None,
            version,
            pending_start_time: self.offsets.is_none().then(|| self.time.unwrap_or(Timestamp::EARLIEST)),
            start_time: self.time.filter(|_| has_skipped),
            partitions: self.offsets.into_iter().flatten().map(start).collect(),
            wanted_watermark: watermark,
            min_timeline_watermark: Timestamp::BEGINNING,
            is_followed: false,
            max_event_time: Timestamp::BEGINNING,
            waits_for: None,
            pauses_for: None,
            disorder: surmise_event::Duration::ZERO,
            is_complete: false,
        }
    }
}

pub(super) struct PendingChange {
    pub(super) change: Arc<Change>,
    /// The sources that must stop at the change's barrier.
    touched: BTreeSet<StreamId>,
    starts: Option<Pending<Starts>>,
    /// When the start offsets were first asked for.
    asked_at: Option<Instant>,
}

impl PendingChange {
    pub(super) fn new(change: Arc<Change>) -> Self {
        Self { touched: sources_touched(&change), change, starts: None, asked_at: None }
    }

    pub(super) fn touches(&self, source: StreamId) -> bool {
        self.touched.contains(&source)
    }

    pub(super) fn has_answer(&self) -> bool {
        self.starts.as_ref().is_some_and(Pending::is_answered)
    }

    /// If the barrier can be placed now, returns the start of each source that gets a new topic.
    pub(super) fn poll(
        &mut self,
        sources: &BTreeMap<StreamId, SourceTracker>,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Starts>, NodeError> {
        let mut touched = self.touched.iter().filter_map(|id| sources.get(id));
        if !touched.all(|tracker| tracker.has_reached_barrier(self.change.version)) {
            self.starts = None;
            return Ok(None);
        }
        if let Some(answer) = self.starts.take_if(|starts| starts.is_answered()) {
            let may_wait = !now.is_past(self.asked_at, START_OFFSET_TIMEOUT);
            let starts = answer.get().transpose()?.cloned();
            return Ok(starts.filter(|starts| !(may_wait && starts.values().any(|start| start.is_unreachable))));
        }
        let topic = |source: &Statement| topic_of(&context.log, source, 0);
        let has_new_topic =
            |source: &&Arc<Statement>| sources.get(&source.id).is_none_or(|old| topic(&old.statement) != topic(source));
        let new = Vec::from_iter(sources_in(&self.change.added).filter(has_new_topic).cloned());
        if new.is_empty() {
            return Ok(Some(Starts::new()));
        }
        self.asked_at.get_or_insert(now.steady);
        self.starts.get_or_insert_with(|| {
            io.ask(move |log| new.iter().map(|it| Ok((it.id, SourceStart::find(log, it, now.wall)?))).collect())
        });
        Ok(None)
    }
}
