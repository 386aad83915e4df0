//! How a partition's reader writes its batches: new ones, those that it redoes, and those with only a watermark.

use std::time::Duration;

use surmise_event::Timestamp;
use surmise_log::Fetched;

use super::{Mode, PartitionReader};
use crate::context::Context;
use crate::dispatcher::batch_writer::{BatchInput, BatchWriter};
use crate::dispatcher::catalog_follower::CatalogFollower;
use crate::dispatcher::topic_check::TopicCheck;
use crate::frame::{BatchHeader, Conditions};
use crate::io::{Io, Now};
use crate::metadata::PartitionProgress;
use crate::report::Report;

/// Events ahead of the clock wait for the clock, so pausing their stream would not release them. When too many events
/// are waiting, the limit on future events therefore drops to what clock skew can explain.
const MAX_FUTURE_WHEN_CROWDED: surmise_event::Duration = surmise_event::Duration::from_secs(10);
/// A watermark that no event waits for only lets the cells forget things, so it goes to all shards this seldom.
const BROADCAST_INTERVAL: Duration = Duration::from_secs(1);

impl PartitionReader {
    /// Whether the records of the next batch are all here, checked, and have their schemas.
    fn is_ready(&mut self) -> bool {
        // A redo moves no watermark anew, and the coordinator adds partitions only after it.
        let is_counted = |check: &TopicCheck| self.is_redoing() || check.has_counted(self.plan.partitions.len());
        let is_checked = self.topic_check.as_ref().is_none_or(|check| check.is_same_topic() && is_counted(check));
        let is_whole = match self.mode {
            Mode::Reading => !self.held.is_empty() && !self.flow.is_paused() && !self.is_stopped,
            Mode::Redoing(_) => !self.wants_records(),
            Mode::ReportingLoss { .. } | Mode::SavingLoss => false,
        };
        let name = self.statement.name();
        is_whole && is_checked && self.held.iter().all(|held| self.decoder.is_ready_for(held, name, self.partition))
    }

    /// Writes the partition's next batch, if it has one. Without `may_dispatch`, the batch has no records. Returns the
    /// size of its records in bytes.
    pub(in crate::dispatcher) fn write_batch(
        &mut self,
        may_dispatch: bool,
        writer: &mut BatchWriter,
        catalog: &CatalogFollower,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> usize {
        let is_ready = self.is_ready() && may_dispatch;
        let bytes = if is_ready { self.held.iter().map(Fetched::byte_len).sum() } else { 0 };
        let needs_broadcast = self.needs_broadcast(now);
        match &mut self.mode {
            Mode::Reading if is_ready => self.dispatch(writer, catalog, context, now, io),
            Mode::Reading if needs_broadcast => self.seal(None, true, false, writer, catalog, now),
            Mode::Redoing(batches) if is_ready => {
                let Some(header) = batches.pop_front() else { return 0 };
                if batches.is_empty() {
                    self.mode = Mode::Reading;
                }
                self.redo(header, writer, catalog);
            }
            &mut Mode::ReportingLoss { wanted, resume } => {
                writer.add_loss(&self.statement, self.partition, wanted, resume, now.wall);
                self.progress.dead_letters += 1;
                self.progress.offset = resume;
                self.progress.events_end = resume;
                self.progress.had_records_by = None;
                self.mode = Mode::SavingLoss;
                self.seal(None, false, false, writer, catalog, now);
            }
            Mode::Reading | Mode::Redoing(_) | Mode::SavingLoss => return 0,
        }
        io.step_again();
        bytes
    }

    /// Makes a batch of the held records.
    fn dispatch(
        &mut self,
        writer: &mut BatchWriter,
        catalog: &CatalogFollower,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) {
        let settings = &context.settings;
        let crowded_limit = Some(MAX_FUTURE_WHEN_CROWDED).filter(|_| self.flow.is_crowded());
        let conditions = Conditions {
            first_offset: self.progress.offset,
            clock: now.wall,
            max_future: settings.max_future.min(crowded_limit.unwrap_or(settings.max_future)),
            watermark: self.progress.time.watermark,
            min_timeline_watermark: self.plan.min_timeline_watermark,
            min_assigned_time: self
                .progress
                .profile
                .latest()
                .min(now.wall)
                .max(self.progress.time.watermark.late_before()),
        };
        let held = std::mem::take(&mut self.held);
        let end_offset = held.last().map_or(conditions.first_offset, |last| last.next_offset);
        let input =
            BatchInput { stream: &self.statement, partition: self.partition, held: &held, end_offset, conditions };
        let times = self.activity.begin_batch(&self.progress, conditions.clock);
        let outcome = writer.add_records(&input, self.progress.time.newest, times, &mut self.decoder, catalog);
        outcome.add_to(&mut self.progress, self.saved.events);
        self.progress.offset = end_offset;
        self.flow.add(outcome.sent, outcome.latest_sent);
        self.progress.waiting_events = self.flow.waiting_events;
        let bytes: usize = held.iter().map(Fetched::byte_len).sum();
        // Events that are too old for the statements that moved on do not end an idle period.
        let is_active = outcome.time.activity_time >= Some(conditions.watermark.timeline_watermark);
        let known_lead = self.progress.profile.lead();
        self.activity.note_batch(&outcome, is_active, bytes, &mut self.progress, now);
        if let Some(lead) = self.progress.profile.lead().filter(|_| known_lead.is_none()) {
            let (stream, partition) = (self.statement.name(), self.partition);
            tracing::warn!(stream, partition, "an event is dated {:.1} s ahead of this node's clock", lead.seconds());
        }
        let is_behind = bytes >= settings.batching.read_bytes / 2;
        self.seal(Some(conditions), self.needs_broadcast(now), is_behind, writer, catalog, now);
        let (stream, reader) = (self.statement.original(), self.statement.id);
        io.report(Report::Dispatched { stream, reader, bytes: bytes as u64, counts: outcome.counts });
    }

    /// Writes a predecessor's batch again. The cells drop what they already have.
    fn redo(&mut self, header: BatchHeader, writer: &mut BatchWriter, catalog: &CatalogFollower) {
        let end_offset = header.progress.offset;
        if let Some(conditions) = header.conditions {
            let input = BatchInput {
                stream: &self.statement,
                partition: self.partition,
                held: &self.held,
                end_offset,
                conditions,
            };
            // The header's profile has learned from the batch already.
            let times = self.activity.begin_batch(&header.progress, conditions.clock);
            writer.add_records(&input, header.progress.time.newest, times, &mut self.decoder, catalog);
        }
        let header = BatchHeader { sender: writer.sender, version: catalog.version, ..header };
        writer.frames.seal_batch(Box::new(header), &self.decoder.columns, false);
        self.held.retain(|held| held.next_offset > end_offset);
        if !self.is_redoing() {
            self.close_feed();
        }
    }

    /// Whether every shard should get the partition's watermark now.
    fn needs_broadcast(&self, now: Now) -> bool {
        let (sent, sent_at) = self.broadcast.unzip();
        let is_awaited = self.plan.waits_for.is_some() || self.is_stopped;
        self.progress.time.watermark.watermark > sent.unwrap_or(Timestamp::BEGINNING)
            && (is_awaited || now.is_past(sent_at, BROADCAST_INTERVAL))
    }

    /// Ends a new batch. A batch that no shard needs is not written, and takes no sequence number.
    fn seal(
        &mut self,
        conditions: Option<Conditions>,
        is_broadcast: bool,
        is_behind: bool,
        writer: &mut BatchWriter,
        catalog: &CatalogFollower,
        now: Now,
    ) {
        let header = BatchHeader {
            sender: writer.sender,
            version: catalog.version,
            source: self.statement.id,
            partition: self.partition,
            revision: self.plan.revision,
            partition_count: self.plan.partitions.len() as u32,
            shard_count: 0,
            is_behind,
            conditions,
            progress: PartitionProgress { sequence: self.progress.sequence + 1, ..self.progress },
        };
        let is_written = writer.frames.seal_batch(Box::new(header), &self.decoder.columns, is_broadcast);
        self.progress.sequence += u64::from(is_written);
        if is_broadcast {
            self.broadcast = Some((self.progress.time.watermark.watermark, now.steady));
        }
    }
}
