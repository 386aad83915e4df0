//! Reads one filterable stream for the edge controller, and passes its readings and its edges' statuses to the
//! filtering logic. Nothing is decoded until the first edge status appears, so a stream without edges costs little.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use surmise_edge::{Command, EdgeStatus};
use surmise_engine::Statement;
use surmise_event::Timestamp;
use surmise_format::{Decoder, Record, RecordContext};
use surmise_log::{ConnectionState, Feed, LogError, MetadataKey, OffsetSpec, Reader};
use surmise_spmon::{EdgeController, ObjectCommand};

use crate::error::NodeError;
use crate::metadata::SourcePlan;
use crate::shared::{Shared, now};

const MAX_STEP_BYTES: usize = 1 << 20;
/// How often the edges' timeouts are checked.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How far a stream has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ListenerPosition {
    /// For each partition: its epoch in the plan, and the next offset.
    partitions: Vec<(u64, u64)>,
    /// When the position was taken.
    saved_at: Timestamp,
}

/// One open partition of the stream.
struct PartitionFeed {
    feed: Box<dyn Feed>,
    epoch: u64,
    /// The records before this offset have been responded to. Reading them again only shows which edges exist.
    next_offset: u64,
}

/// The listener of one stream. The edge controller calls `poll` in each step, and stores `position`.
pub(super) struct EdgeListener {
    pub(super) stream: Arc<Statement>,
    /// The logic that decides the stream's filters and probes.
    controller: EdgeController,
    decoder: Decoder,
    partitions: Vec<PartitionFeed>,
    /// Where the stream's previous listener stopped.
    inherited: Option<ListenerPosition>,
    /// Whether any edge has published to the stream.
    has_edges: bool,
    /// Whether records were removed before they were read. The listener then stops, and must be replaced.
    has_gap: bool,
    /// Whether the stream's edges may be suppressing readings.
    pub(super) is_suppressed: bool,
    last_timeout_check: Instant,
}

/// The result of one poll.
#[derive(Default)]
pub(super) struct PollOutcome {
    /// The commands to send to edges.
    pub(super) directives: Vec<ObjectCommand>,
    /// Whether any records were read.
    pub(super) has_read: bool,
    pub(super) has_gap: bool,
}

/// The field that an edge adds to the records that it publishes.
#[derive(Deserialize)]
struct RecordWithStatus {
    #[serde(rename = "$edge")]
    status: EdgeStatus,
}

impl EdgeListener {
    pub(super) fn new(stream: Arc<Statement>, controller: EdgeController, inherited: Option<ListenerPosition>) -> Self {
        let decoder = Decoder::new(stream.definition.schema().clone());
        let has_edges = inherited.is_some();
        let partitions = Vec::new();
        let last_timeout_check = Instant::now();
        Self {
            stream,
            controller,
            decoder,
            partitions,
            inherited,
            has_edges,
            has_gap: false,
            is_suppressed: has_edges,
            last_timeout_check,
        }
    }

    /// The position to store. `None` if the stream has no edges, has a gap, or has no open partition yet.
    pub(super) fn position(&self) -> Option<ListenerPosition> {
        let partitions =
            Vec::from_iter(self.partitions.iter().map(|partition| (partition.epoch, partition.next_offset)));
        (self.has_edges && !self.has_gap && !partitions.is_empty())
            .then(|| ListenerPosition { partitions, saved_at: now() })
    }

    /// Opens the partitions that are new in the plan, or have a new epoch.
    fn open_partitions(
        &mut self,
        plan: &SourcePlan,
        shared: &Shared,
        reader: &mut dyn Reader,
    ) -> Result<(), NodeError> {
        let is_same = |(known, partition_start): &(&PartitionFeed, &crate::metadata::PartitionStart)| {
            known.epoch == partition_start.epoch
        };
        let same = self.partitions.iter().zip(&plan.partitions).take_while(is_same).count();
        self.partitions.truncate(same);
        for (number, partition_start) in (0..).zip(&plan.partitions).skip(same) {
            let topic = crate::topic_of(&*shared.log, &self.stream, number);
            let inherited = self.inherited.as_ref().and_then(|position| {
                let &(_, offset) =
                    position.partitions.get(number as usize).filter(|(epoch, _)| *epoch == partition_start.epoch)?;
                Some((offset, position.saved_at))
            });
            let (start, next_offset) = match inherited {
                Some((offset, saved_at)) => {
                    // Every live edge has published within two heartbeats, so reading from there finds them all.
                    let heartbeat = self.controller.policy().heartbeat;
                    let earlier = OffsetSpec::Time(saved_at.minus(heartbeat).minus(heartbeat).micros());
                    (shared.log.offset(&topic, earlier).map_or(offset, |start| start.min(offset)), offset)
                }
                None if self.has_edges && same > 0 => (partition_start.offset, partition_start.offset),
                None => {
                    let offset = plan.progress(shared.log.metadata(), self.stream.id, number)?.offset;
                    (offset, offset)
                }
            };
            self.partitions.push(PartitionFeed {
                feed: reader.open(topic, start)?,
                epoch: partition_start.epoch,
                next_offset,
            });
        }
        Ok(())
    }

    /// Reads the stream's new records, and returns the commands that they and the timeouts call for. `version` is the
    /// version number of the latest message, and grows with each command.
    pub(super) fn poll(
        &mut self,
        shared: &Shared,
        reader: &mut dyn Reader,
        version: &mut u64,
    ) -> Result<PollOutcome, NodeError> {
        let plan = shared.metadata::<SourcePlan>(MetadataKey::SourcePlan(self.stream.id.0))?;
        let Some(plan) = plan.filter(|_| !self.has_gap) else { return Ok(PollOutcome::default()) };
        self.open_partitions(&plan, shared, reader)?;
        self.controller.set_late_before(plan.wanted_watermark.late_before());
        let now = now();
        let mut outcome = PollOutcome::default();
        let mut is_behind = false;
        for index in 0..self.partitions.len() {
            let fetched = match self.partitions[index].feed.read(MAX_STEP_BYTES) {
                Err(LogError::Gap { .. }) => {
                    self.has_gap = true;
                    outcome.has_gap = true;
                    return Ok(outcome);
                }
                fetched => fetched?,
            };
            let next_offset = self.partitions[index].next_offset;
            for record in fetched.records() {
                self.observe_record(record.bytes, record.offset < next_offset, now, shared);
            }
            self.partitions[index].next_offset = next_offset.max(fetched.next_offset);
            outcome.has_read |= !fetched.is_empty();
            is_behind |= fetched.byte_len() >= MAX_STEP_BYTES;
        }
        outcome.directives = self.controller.decide(now, version);
        self.is_suppressed |=
            outcome.directives.iter().any(|directive| matches!(directive.command, Command::Filter(_)));
        // An edge cannot be judged silent while records are unread, or while the log is unreachable.
        if is_behind || shared.log.connection_state() != ConnectionState::Up {
            self.controller.reset_timeouts(now);
        } else if self.last_timeout_check.elapsed() > POLL_INTERVAL {
            self.last_timeout_check = Instant::now();
            outcome.directives.append(&mut self.controller.check_timeouts(now, version));
            self.is_suppressed = self.controller.may_be_suppressed();
        }
        Ok(outcome)
    }

    /// Passes one record to the controller. `is_replayed` says that an earlier listener has already responded to it.
    fn observe_record(&mut self, record: &[u8], is_replayed: bool, now: Timestamp, shared: &Shared) {
        let with_status =
            memmem::find(record, EdgeStatus::FIELD.as_bytes()).and_then(|_| serde_json::from_slice(record).ok());
        let status = with_status.map(|RecordWithStatus { status }| status);
        self.has_edges |= status.is_some();
        if !self.has_edges || is_replayed && status.is_none() {
            return;
        }
        // A record that does not decode, or is too far ahead, is skipped. The dispatcher makes it a dead letter.
        let event = self.decoder.decode_event(&Record::json(record), RecordContext::NONE).ok().map(|(event, _)| event);
        let Some(event) = event.filter(|event| event.time() <= now.plus(shared.settings.max_future)) else { return };
        match &status {
            Some(status) if is_replayed => self.controller.observe_replayed(event.values(), status, now),
            status => self.controller.observe(event.time(), event.values(), status.as_ref(), now),
        }
    }
}
