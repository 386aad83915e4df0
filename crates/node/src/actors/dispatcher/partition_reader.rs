//! Reads one partition of one source for the dispatcher, and tracks whether the partition is idle, is too far ahead of
//! the others, or has reached a catalog barrier.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{PartitionWatermark, Statement};
use surmise_event::{Timestamp, Version};
use surmise_log::{Feed, Fetched, LogError, Reader, Topic};
use surmise_payload::SchemaCache;

use super::partition_decoder::PartitionDecoder;
use super::recreation::RecreationDetector;
use super::step_output::{PartitionInput, StepOutput};
use crate::dead_letter::{DeadLetter, DeadLetterReason, RecordOrigin};
use crate::error::NodeError;
use crate::metadata::{PartitionProgress, SourcePlan};
use crate::settings::Settings;
use crate::shared::now;
use crate::source_of;

/// Events ahead of the clock wait for the clock, so pausing their stream would not release them. When too many events
/// are waiting, the limit on future events therefore drops to what clock skew can explain.
const MAX_FUTURE_WHEN_CROWDED: surmise_event::Duration = surmise_event::Duration::from_secs(10);
/// A barrier waits this long for the events that were published before its change. After that, the partition stops
/// where it is, and the events not yet read come after the barrier.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// A paused partition is reported as held up after this long. A shorter pause is only the delay of the coordinator's
/// next plan.
const HELD_UP_AFTER: Duration = Duration::from_secs(1);

/// After a request for the partition's end offset has failed, it is not repeated for this long.
const UNREACHABLE_RETRY_DELAY: Duration = Duration::from_secs(3);

/// An end offset that the log reported while the partition had no activity. Once the partition is read up to it, the
/// partition is idle and adopts the `wanted` watermark.
#[derive(Clone, Copy)]
struct IdleCheck {
    end_offset: u64,
    /// The watermark that the coordinator wanted when the end offset was requested.
    wanted: PartitionWatermark,
}

/// A catalog barrier that the partition is to stop at.
struct Barrier {
    version: Version,
    noticed_at: Instant,
    /// The offset to read up to first. `None` until the log has reported the partition's end.
    end_offset: Option<u64>,
}

/// The reader of one partition. In each step the dispatcher calls `notice_barrier`, `observe_end_offset` if it has
/// asked the log, `fetch` and `dispatch` if the cells keep up, and then `update_progress` and `take_update`.
pub(super) struct PartitionReader {
    pub(super) statement: Arc<Statement>,
    partition: u32,
    pub(super) topic: Topic,
    pub(super) partition_decoder: PartitionDecoder,
    feed: Box<dyn Feed>,
    /// The records that have been read and not yet dispatched.
    fetched: Option<Fetched>,
    /// Whether the fetched records may be dispatched in this step.
    may_dispatch: bool,
    pub(super) recreation: RecreationDetector,
    /// The coordinator's plan for the source stream: its partitions, the watermark that an idle partition adopts, and
    /// what its events wait for.
    pub(super) plan: Arc<SourcePlan>,
    pub(super) progress: PartitionProgress,
    /// The progress as the metadata store has it.
    saved: PartitionProgress,
    /// When the idle timer was last reset.
    last_activity: Instant,
    /// Whether the stream is thinned, so that its edges may suppress readings. The idle timeout is then longer by one
    /// heartbeat.
    is_suppressed: bool,
    /// The idle check that is waiting for the partition to be read up to its end offset.
    idle_check: Option<IdleCheck>,
    /// The partition's end offset, as far as it is known.
    pub(super) end_offset: u64,
    barrier: Option<Barrier>,
    /// How many events of each dispatched batch may still wait in the cells, by the batch's latest event time.
    waiting_by_time: BTreeMap<Timestamp, u64>,
    /// Whether more events wait in the cells than this partition's share of the limit.
    is_crowded: bool,
    /// Set while the partition is not read, because it is crowded and ahead of the others.
    paused_since: Option<Instant>,
    /// Set after a request for the end offset has failed, until one succeeds.
    unreachable_since: Option<Instant>,
}

impl PartitionReader {
    pub(super) fn open(
        statement: Arc<Statement>,
        partition: u32,
        topic: Topic,
        plan: Arc<SourcePlan>,
        saved: PartitionProgress,
        schemas: &Arc<SchemaCache>,
        reader: &mut dyn Reader,
    ) -> Result<Self, NodeError> {
        Ok(Self {
            partition_decoder: PartitionDecoder::new(&statement, schemas),
            feed: reader.open(topic.clone(), saved.offset)?,
            fetched: None,
            may_dispatch: false,
            recreation: RecreationDetector::default(),
            statement,
            partition,
            topic,
            plan,
            // Nothing watched the partition while it had no reader, so it is not known to be idle.
            progress: PartitionProgress { is_idle: false, ..saved },
            saved,
            last_activity: Instant::now(),
            is_suppressed: false,
            idle_check: None,
            end_offset: saved.offset,
            barrier: None,
            waiting_by_time: [(saved.time.newest, saved.waiting_events)].into(),
            is_crowded: false,
            paused_since: None,
            unreachable_since: None,
        })
    }

    /// Takes a new definition of the stream, if it has been replaced.
    pub(super) fn redefine(&mut self, statement: &Arc<Statement>, schemas: &Arc<SchemaCache>) {
        if !Arc::ptr_eq(&self.statement, statement) {
            self.partition_decoder = PartitionDecoder::new(statement, schemas);
            self.statement = statement.clone();
        }
    }

    /// Drops the batches that the watermark has passed from the count of waiting events, and updates `is_crowded`.
    fn count_waiting(&mut self, settings: &Settings) {
        let watermark = self.plan.waits_for.map_or(Timestamp::END, |(watermark, _)| watermark);
        while let Some(batch) = self.waiting_by_time.first_entry().filter(|batch| *batch.key() < watermark) {
            self.progress.waiting_events -= batch.remove();
        }
        self.is_crowded =
            self.progress.waiting_events > (settings.max_waiting_events / self.plan.partitions.len().max(1)) as u64;
    }

    /// Reads a batch unless the partition is paused, is at a barrier or already has one. Returns the size in bytes of
    /// the batch that it holds, or 0 if that waits for a schema.
    pub(super) fn fetch(
        &mut self,
        max_bytes: usize,
        settings: &Settings,
        reader: &mut dyn Reader,
        step_output: &mut StepOutput<'_>,
    ) -> Result<usize, NodeError> {
        self.count_waiting(settings);
        // The slowest partition is never ahead, so one is always read.
        let is_ahead =
            self.plan.waits_for.is_some_and(|(watermark, _)| self.progress.time.watermark.watermark > watermark);
        self.paused_since = (self.is_crowded && is_ahead).then(|| self.paused_since.unwrap_or_else(Instant::now));
        let is_held_up = self.paused_since.is_some_and(|since| since.elapsed() > HELD_UP_AFTER);
        if is_held_up && !self.progress.is_held_up {
            let stream = self.statement.name();
            let partition = self.partition;
            tracing::warn!(stream, partition, "too many events wait for slower ones, so a partition is held up");
        }
        self.progress.is_held_up = is_held_up;
        // While this partition was idle, some statements may have advanced to `max_overtaken_to`. An earlier event is
        // late for those statements alone, and `timeline_watermark` records that. The plan's value caps it, since they
        // may have been deleted.
        self.progress.time.watermark.timeline_watermark =
            self.progress.max_overtaken_to.min(self.plan.wanted_watermark.timeline_watermark);
        self.may_dispatch = self.paused_since.is_none() && self.progress.barrier_version <= step_output.version;
        if self.may_dispatch && self.fetched.is_none() {
            match self.feed.read(max_bytes) {
                Err(LogError::Gap { wanted, kept }) => self.skip_gap(wanted, kept, reader, step_output)?,
                fetched => self.fetched = Some(fetched?).filter(|fetched| fetched.next_offset > self.progress.offset),
            }
        }
        if let Some(fetched) = self.fetched.as_ref().filter(|_| self.may_dispatch)
            && !self.partition_decoder.is_ready_for(fetched, self.statement.name(), self.partition)
        {
            self.may_dispatch = false;
            self.end_offset = self.end_offset.max(fetched.next_offset);
            return Ok(0);
        }
        Ok(self.fetched.as_ref().map_or(0, Fetched::byte_len))
    }

    /// Whether there is a batch that may be dispatched in this step.
    pub(super) fn has_fetched(&self) -> bool {
        self.may_dispatch && self.fetched.is_some()
    }

    /// Decodes and routes the fetched batch, and returns its size in bytes.
    pub(super) fn dispatch(&mut self, settings: &Settings, step_output: &mut StepOutput<'_>) -> usize {
        let may_dispatch = self.may_dispatch;
        let Some(fetched) = self.fetched.take_if(|_| may_dispatch) else { return 0 };
        for &offset in &fetched.unreadable {
            let cause = "its batch cannot be decompressed: it is damaged, or larger than receive.message.max.bytes";
            self.report_loss(DeadLetterReason::Malformed, offset, cause, step_output);
        }
        if !fetched.is_empty() {
            self.partition_decoder.choose_columns(&self.statement, step_output.column_readers, step_output.version);
            let max_future = if self.is_crowded { MAX_FUTURE_WHEN_CROWDED } else { settings.max_future };
            let Self {
                statement: stream,
                partition,
                partition_decoder: PartitionDecoder { decoder, .. },
                progress,
                ..
            } = self;
            let max_future = max_future.min(settings.max_future);
            let (sent, latest) = step_output
                .process(&fetched, PartitionInput { stream, partition: *partition, decoder, progress, max_future });
            progress.waiting_events += sent;
            *self.waiting_by_time.entry(latest).or_default() += sent;
            // Events that are too old for the statements that moved on do not end an idle period.
            if progress.time.activity_time >= Some(progress.time.watermark.timeline_watermark) {
                self.reset_idle_timer();
            }
        }
        self.progress.offset = fetched.next_offset;
        self.end_offset = self.end_offset.max(fetched.next_offset);
        fetched.byte_len()
    }

    /// Reports that the records from the offset `wanted` are lost, and continues from the start of the `kept` offsets.
    pub(super) fn skip_gap(
        &mut self,
        wanted: u64,
        kept: std::ops::Range<u64>,
        reader: &mut dyn Reader,
        step_output: &mut StepOutput<'_>,
    ) -> Result<(), NodeError> {
        let cause = if wanted < kept.start {
            format!("the records from offset {wanted} to {} were removed before they were read", kept.start - 1)
        } else {
            format!("the topic was made anew or cut short at offset {wanted}, so it is read from {}", kept.start)
        };
        self.report_loss(DeadLetterReason::Lost, wanted, &cause, step_output);
        self.feed = reader.open(self.topic.clone(), kept.start)?;
        self.progress.offset = kept.start;
        self.end_offset = kept.end;
        self.idle_check = None;
        self.progress.had_records_by = None;
        self.fetched = None;
        Ok(())
    }

    /// Writes a dead letter for records whose bytes cannot be read.
    fn report_loss(&mut self, reason: DeadLetterReason, offset: u64, cause: &str, step_output: &mut StepOutput<'_>) {
        tracing::error!(stream = self.statement.name(), partition = self.partition, offset, "{cause}");
        step_output.dead_letters.push(DeadLetter {
            stream: Some(&self.statement),
            reason,
            cause,
            received: now(),
            origin: RecordOrigin::Topic { partition: self.partition, offset },
            record: &[],
        });
        self.progress.dead_letters += 1;
    }

    /// Marks the partition as active. This is also called when the log could not have delivered events, since such time
    /// must not count as idle.
    pub(super) fn reset_idle_timer(&mut self) {
        self.last_activity = Instant::now();
        self.idle_check = None;
        self.progress.is_idle = false;
    }

    /// Records that a request for the end offset has failed.
    pub(super) fn mark_unreachable(&mut self) {
        self.unreachable_since = Some(Instant::now());
        self.reset_idle_timer();
    }

    pub(super) fn is_unreachable(&self) -> bool {
        self.unreachable_since.is_some_and(|since| since.elapsed() < UNREACHABLE_RETRY_DELAY)
    }

    pub(super) fn set_suppressed(&mut self, is_suppressed: bool) {
        if std::mem::replace(&mut self.is_suppressed, is_suppressed) != is_suppressed {
            self.reset_idle_timer();
        }
    }

    /// Whether the partition's idle timeout has expired at this moment.
    fn is_idle_at(&self, moment: Instant) -> bool {
        let source = source_of(&self.statement);
        let idle_seconds = moment.saturating_duration_since(self.last_activity).as_secs_f64();
        let heartbeat_seconds = if self.is_suppressed { source.heartbeat.seconds() } else { 0.0 };
        source.idle.is_some_and(|idle| idle_seconds >= idle.seconds() + heartbeat_seconds)
    }

    /// Whether a barrier or an idle check is waiting for the partition's end offset.
    pub(super) fn needs_end_offset(&self) -> bool {
        let has_wanted_watermark =
            self.progress.is_idle && self.progress.time.watermark.covers(self.plan.wanted_watermark);
        self.barrier.as_ref().is_some_and(|barrier| barrier.end_offset.is_none())
            || self.idle_check.is_none() && !has_wanted_watermark && self.is_idle_at(Instant::now())
    }

    /// Takes the end offset that the log returned for a request made at `requested_at`.
    pub(super) fn observe_end_offset(&mut self, end_offset: u64, requested_at: Instant) {
        if self.unreachable_since.take().is_some() {
            self.reset_idle_timer();
        }
        self.end_offset = end_offset;
        if let Some(barrier) = &mut self.barrier {
            barrier.end_offset.get_or_insert(end_offset);
        }
        if self.is_idle_at(requested_at) {
            self.idle_check.get_or_insert(IdleCheck { end_offset, wanted: self.plan.wanted_watermark });
        }
    }

    /// Starts to read up to a barrier if one is due. `due` is the latest catalog version that affects this source, and
    /// `version` is the dispatcher's.
    pub(super) fn notice_barrier(&mut self, due: Version, version: Version) {
        if self.barrier.is_none()
            && due > self.progress.barrier_version
            && self.progress.barrier_version <= version
            && due > version
        {
            self.barrier = Some(Barrier { version: due, noticed_at: Instant::now(), end_offset: None });
        }
    }

    /// Stops at the barrier of `version` without reading up to it, for a stream that is being deleted. Otherwise an
    /// unreadable partition would block the change that removes it, and every later change.
    pub(super) fn stop_at_once(&mut self, version: Version) {
        self.progress.barrier_version = self.progress.barrier_version.max(version);
        self.barrier = None;
    }

    /// Marks the partition as idle, or as stopped at its barrier, once it has been read far enough.
    pub(super) fn update_progress(&mut self) {
        let progress = &mut self.progress;
        // The watermark was wanted before the end offset was requested, so every event published before the watermark
        // moved has been read.
        if let Some(IdleCheck { wanted, .. }) =
            self.idle_check.take_if(|idle_check| idle_check.end_offset <= progress.offset)
        {
            progress.is_idle = true;
            progress.time.watermark =
                PartitionWatermark { watermark: wanted.watermark.max(progress.time.watermark.watermark), ..wanted };
            progress.max_overtaken_to = progress.max_overtaken_to.max(wanted.timeline_watermark);
        }
        let is_reached = |barrier: &mut Barrier| {
            barrier.end_offset.is_some_and(|end_offset| end_offset <= progress.offset)
                || progress.is_held_up
                || barrier.noticed_at.elapsed() > BARRIER_TIMEOUT
        };
        if let Some(barrier) = self.barrier.take_if(is_reached) {
            progress.barrier_version = barrier.version;
        }
    }

    /// The progress to store, if it has changed. A change in the count of waiting events alone is not worth a commit.
    pub(super) fn take_update(&mut self) -> Option<PartitionProgress> {
        let has_changed =
            PartitionProgress { waiting_events: self.saved.waiting_events, ..self.progress } != self.saved;
        has_changed.then(|| {
            self.saved = self.progress;
            self.progress
        })
    }
}
