//! Reads one partition of one source for the dispatcher, and decides what the partition's next batch is.

mod batches;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use surmise_engine::{ReaderState, Statement};
use surmise_event::Timestamp;
use surmise_log::{Fetched, LogError, Topic};

use super::activity::Activity;
use super::barrier::Barrier;
use super::catalog_follower::CatalogFollower;
use super::end_offset::EndOffset;
use super::flow::Flow;
use super::partition_decoder::PartitionDecoder;
use super::takeover::PartitionInheritance;
use super::topic_check::TopicCheck;
use crate::context::Context;
use crate::error::NodeError;
use crate::frame::BatchHeader;
use crate::io::{FeedHandle, Io, Now, SharedAnswer};
use crate::metadata::{PartitionProgress, SourcePlan};
use crate::payloads::{source_of, topic_of};
use crate::report::Report;

/// What the partition's next batch will be.
enum Mode {
    /// New records.
    Reading,
    /// The first of these batches of a predecessor, which some cell lacks.
    Redoing(VecDeque<BatchHeader>),
    /// A dead letter for the records from the offset `wanted`, after which reading goes on at `resume`.
    ReportingLoss { wanted: u64, resume: u64 },
    /// None until a checkpoint covers that dead letter, since a successor could not write it again.
    SavingLoss,
}

/// The reader of one partition. In each step the dispatcher calls `follow_catalog`, `update` and `write_batch`, passes
/// the reader to its surveyor, and may save its progress.
pub(super) struct PartitionReader {
    pub(super) statement: Arc<Statement>,
    partition: u32,
    pub(super) topic: Topic,
    plan: Arc<SourcePlan>,
    mode: Mode,
    /// The progress after the last batch, even if that is still to be redone.
    progress: PartitionProgress,
    /// The progress of the latest checkpoint.
    saved: PartitionProgress,
    /// Whether the partition has stopped at a barrier, or for a change of partitions or of the grid, and must not be read.
    is_stopped: bool,
    /// Opened when records are first wanted.
    feed: Option<FeedHandle>,
    /// The records that have been read and not yet dispatched. Only a redo needs more than one read.
    held: Vec<Fetched>,
    decoder: PartitionDecoder,
    /// `None` if only this node can change the topic.
    pub(super) topic_check: Option<TopicCheck>,
    activity: Activity,
    barrier: Option<Barrier>,
    flow: Flow,
    pub(super) end: EndOffset,
    /// The watermark that all shards have from this reader under the current plan, and when it was sent.
    broadcast: Option<(Timestamp, Instant)>,
}

impl PartitionReader {
    /// Goes on from the `saved` progress, and from what the dispatcher's predecessors wrote after it.
    pub(super) fn new(
        statement: &Arc<Statement>,
        partition: u32,
        plan: &Arc<SourcePlan>,
        saved: PartitionProgress,
        PartitionInheritance { progress, redo }: PartitionInheritance,
        context: &Context,
        now: Now,
    ) -> Self {
        let mut progress = progress.unwrap_or(saved);
        let activity = Activity::new(&mut progress, context.log.has_peers, now);
        if !redo.is_empty() {
            tracing::info!(stream = statement.name(), partition, "finishing a batch");
        }
        Self {
            statement: statement.clone(),
            partition,
            topic: topic_of(&context.log, statement, partition),
            plan: plan.clone(),
            mode: if redo.is_empty() { Mode::Reading } else { Mode::Redoing(redo.into()) },
            progress,
            saved,
            is_stopped: false,
            feed: None,
            held: Vec::new(),
            decoder: PartitionDecoder::new(statement, &context.settings.schemas),
            topic_check: context.log.has_user_topics.then(TopicCheck::default),
            activity,
            barrier: None,
            flow: Flow::new(progress.waiting_events, progress.time.newest),
            end: EndOffset::new(saved.offset),
            broadcast: None,
        }
    }

    /// Takes the source's current definition and plan.
    pub(super) fn replan(&mut self, statement: &Arc<Statement>, plan: &Arc<SourcePlan>, context: &Context) {
        if !Arc::ptr_eq(&self.statement, statement) {
            self.decoder = PartitionDecoder::new(statement, &context.settings.schemas);
            self.statement = statement.clone();
        }
        if plan.revision != self.plan.revision {
            self.broadcast = None;
        }
        self.plan = plan.clone();
    }

    /// Starts to read up to a barrier if one is due, and stops at it once it is reached. With `is_ending`, it stops
    /// where it is.
    pub(super) fn follow_catalog(&mut self, catalog: &CatalogFollower, is_ending: bool, now: Now) {
        self.activity.set_suppressed(catalog.is_suppressed(self.statement.id), &mut self.progress, now);
        let due = catalog.due_barrier(self.statement.id);
        let is_removed = self.plan.next_count.is_some_and(|count| count <= self.partition);
        if catalog.is_doomed(self.statement.original()) {
            // The stream stops at once. Otherwise an unreadable partition would block the change that removes it.
            self.progress.barrier_version = self.progress.barrier_version.max(due);
            self.barrier = None;
            self.mode = Mode::Reading;
            self.close_feed();
        } else if is_removed && self.is_redoing() {
            self.begin_loss(self.next_offset(), 0..0);
        } else if self.barrier.is_none() && self.progress.barrier_version <= catalog.version && due > catalog.version {
            self.barrier = Some(Barrier::new(due, now));
        }
        if self.is_redoing() && self.barrier.as_mut().is_some_and(|barrier| barrier.becomes_overdue(now)) {
            let (stream, partition) = (self.statement.name(), self.partition);
            tracing::warn!(
                stream,
                partition,
                "a change of the catalog waits until a half-written batch can be read again"
            );
        }
        if matches!(self.mode, Mode::Reading) {
            let PartitionProgress { offset, is_held_up, .. } = self.progress;
            if let Some(barrier) = self.barrier.take_if(|barrier| is_held_up || barrier.is_reached(offset, now)) {
                self.progress.barrier_version = barrier.version;
            }
            if self.plan.next_count.is_some() {
                self.progress.stopped_revision = Some(self.plan.revision);
            }
        }
        let is_at_stop = is_ending
            || self.progress.barrier_version > catalog.version
            || self.progress.stopped_revision >= Some(self.plan.revision);
        self.is_stopped = is_at_stop && matches!(self.mode, Mode::Reading);
    }

    /// Takes the answers and the records that have come. `was_blind` says that events could not have been read lately.
    pub(super) fn update(
        &mut self,
        was_blind: bool,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> Result<(), NodeError> {
        if self.end.update(now)? || was_blind {
            self.end.is_confirmed = false;
            self.activity.restart(&mut self.progress, now);
        }
        if !self.is_stopped
            && let Some(check) = &mut self.topic_check
            && check.update(&mut self.progress.had_records_by, now)?
        {
            self.begin_loss(self.next_offset(), 0..0);
        }
        if matches!(self.mode, Mode::Reading) {
            self.update_time(context, now);
        }
        if !self.is_stopped && self.wants_records() {
            self.take_records(context, now, io)?;
        }
        if context.log.is_on_local_disk && self.held.is_empty() && self.lag() == 0 && !self.progress.is_held_up {
            io.report(Report::Drained { stream: self.statement.original(), reader: self.statement.id });
        }
        Ok(())
    }

    /// Moves the partition's watermark, and pauses the partition if it is too far ahead.
    fn update_time(&mut self, context: &Context, now: Now) {
        let is_drained = self.end.is_confirmed && self.held.is_empty() && self.lag() == 0;
        let state = ReaderState { is_drained, is_crowded: self.flow.is_crowded(), ..ReaderState::default() };
        self.progress.has_backlog = self.lag() > 0;
        let progress = &mut self.progress;
        self.activity.update(source_of(&self.statement), &self.plan, state, progress, now);
        self.flow.update(&self.plan, progress.time.watermark.watermark, context.settings.max_waiting_events, now);
        progress.waiting_events = self.flow.waiting_events;
        if !std::mem::replace(&mut progress.is_held_up, self.flow.is_held_up(now)) && progress.is_held_up {
            let stream = self.statement.name();
            let partition = self.partition;
            tracing::warn!(stream, partition, "too many events wait for slower ones, so a partition is held up");
        }
    }

    /// The offset of the first record of the next batch.
    fn next_offset(&self) -> u64 {
        match &self.mode {
            Mode::Redoing(batches) => batches[0].conditions.map_or(0, |conditions| conditions.first_offset),
            _ => self.progress.offset,
        }
    }

    fn wants_records(&self) -> bool {
        match &self.mode {
            Mode::Reading => self.held.is_empty() && !self.flow.is_paused(),
            Mode::Redoing(batches) => self.held.last().is_none_or(|last| last.next_offset < batches[0].progress.offset),
            Mode::ReportingLoss { .. } | Mode::SavingLoss => false,
        }
    }

    fn take_records(&mut self, context: &Context, now: Now, io: &mut Io) -> Result<(), NodeError> {
        let from = self.next_offset();
        let read_bytes = context.settings.batching.read_bytes;
        match self.feed.get_or_insert_with(|| io.open(self.topic.clone(), from, read_bytes)).take() {
            Ok(None) => {}
            Ok(Some(fetched)) => {
                if let Some(check) = &mut self.topic_check {
                    check.note_arrival(self.progress.had_records_by, now);
                }
                self.end.known = self.end.known.max(fetched.next_offset);
                self.held.push(fetched);
                io.step_again();
            }
            Err(LogError::Gap { wanted, kept }) => self.begin_loss(wanted.min(from), kept),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Gives up on the records from the offset `wanted`, since the topic now has only the `kept` offsets.
    fn begin_loss(&mut self, wanted: u64, kept: Range<u64>) {
        // A batch that cannot be redone whole is skipped whole, since some cells have the rest of its events.
        let resume = if wanted < kept.start { kept.start.max(self.progress.offset) } else { kept.start };
        self.mode = Mode::ReportingLoss { wanted, resume };
        self.end.known = kept.end;
        self.close_feed();
    }

    fn close_feed(&mut self) {
        self.feed = None;
        self.held.clear();
        self.activity.cancel_check();
        if let Some(check) = &mut self.topic_check {
            *check = TopicCheck::default();
        }
    }

    pub(super) fn progress(&self) -> &PartitionProgress {
        &self.progress
    }

    /// Whether the progress covers a batch that some cell lacks.
    pub(super) fn is_redoing(&self) -> bool {
        matches!(self.mode, Mode::Redoing(_))
    }

    /// Whether the partition has stopped, and every shard has all its batches and its watermark.
    pub(super) fn is_at_rest(&self) -> bool {
        let sent = self.broadcast.map_or(Timestamp::BEGINNING, |(sent, _)| sent);
        self.is_stopped && matches!(self.mode, Mode::Reading) && sent >= self.progress.time.watermark.watermark
    }

    pub(super) fn lag(&self) -> u64 {
        self.end.known.saturating_sub(self.progress.offset)
    }

    pub(super) fn has_unsaved_records(&self) -> bool {
        self.progress.offset != self.saved.offset
    }

    pub(super) fn is_followed(&self) -> bool {
        self.plan.is_followed
    }

    pub(super) fn awaits_schema(&self) -> bool {
        self.decoder.is_stalled()
    }

    pub(super) fn has_urgent_progress(&self, max_waiting_events: usize) -> bool {
        match self.mode {
            Mode::Reading => self.progress.is_urgent(&self.saved, self.plan.max_waiting(max_waiting_events)),
            Mode::SavingLoss => true,
            Mode::Redoing(_) | Mode::ReportingLoss { .. } => false,
        }
    }

    /// The progress to save, if it has changed. A change in the count of waiting events alone is not worth a commit.
    pub(super) fn take_progress(&mut self) -> Option<PartitionProgress> {
        let has_changed =
            PartitionProgress { waiting_events: self.saved.waiting_events, ..self.progress } != self.saved;
        (has_changed && !self.is_redoing()).then(|| {
            self.saved = self.progress;
            self.progress
        })
    }

    /// Notes that the latest checkpoint is durable.
    pub(super) fn note_checkpoint(&mut self) {
        if matches!(self.mode, Mode::SavingLoss) && self.saved.sequence == self.progress.sequence {
            self.mode = Mode::Reading;
        }
    }
}

/// The reader's questions for the log, which the surveyor asks.
impl PartitionReader {
    /// Whether a barrier or an idle check is waiting for the partition's end offset.
    pub(super) fn needs_end_offset(&self) -> bool {
        let PartitionProgress { is_idle, time, .. } = self.progress;
        let has_wanted_watermark = is_idle && time.watermark.covers(self.plan.wanted_watermark);
        let needs_idle_check = !has_wanted_watermark && self.activity.may_check();
        self.end.is_reachable() && (needs_idle_check || self.barrier.as_ref().is_some_and(Barrier::needs_end))
    }

    pub(super) fn begin_end_request(&mut self, end: SharedAnswer<u64>) {
        if let Some(barrier) = self.barrier.as_mut().filter(|barrier| barrier.needs_end()) {
            barrier.set_end(end.clone());
        }
        if self.activity.may_check() {
            self.activity.begin_check(end.clone(), self.plan.wanted_watermark);
        }
        self.end.begin_request(end);
    }

    pub(super) fn needs_search(&self, now: Now) -> bool {
        self.topic_check.as_ref().is_some_and(|check| check.needs_search(now))
    }

    pub(super) fn is_due_for_search(&self, now: Now) -> bool {
        let may_have_had_records = self.progress.offset > 0 && self.end.is_reachable();
        may_have_had_records && self.topic_check.as_ref().is_some_and(|check| check.is_due_for_search(now))
    }

    pub(super) fn needs_count(&self, now: Now) -> bool {
        self.topic_check.as_ref().is_some_and(|check| check.needs_count(self.plan.partitions.len(), now))
    }
}
