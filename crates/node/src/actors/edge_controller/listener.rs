//! Reads one filterable stream for the edge controller, and passes its readings and its edges' statuses to the
//! filtering logic. Nothing is decoded until the first edge status appears, so a stream without edges costs little.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use surmise_dataflow::{FeedHandle, Io, NodeError, Now, PartitionStart, Pending, SOURCE_PLANS, SourcePlan, topic_of};
use surmise_edge::{Command, EdgeStatus};
use surmise_engine::Statement;
use surmise_event::Timestamp;
use surmise_format::{Decoder, Record, RecordContext};
use surmise_log::{ConnectionState, LogError, OffsetSpec};
use surmise_spmon::{EdgeController, ObjectCommand};

use crate::shared::Shared;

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
    feed: FeedHandle,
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
    /// For each inherited partition, the offset from which reading finds every live edge.
    rewound: Option<Pending<Vec<u64>>>,
    /// Whether any edge has published to the stream.
    has_edges: bool,
    /// Whether records were removed before they were read. The listener then stops, and must be replaced.
    has_gap: bool,
    /// Whether the stream's edges may be suppressing readings.
    pub(super) is_suppressed: bool,
    last_timeout_check: Option<Instant>,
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
        Self {
            stream,
            controller,
            decoder,
            partitions,
            inherited,
            rewound: None,
            has_edges,
            has_gap: false,
            is_suppressed: has_edges,
            last_timeout_check: None,
        }
    }

    /// The position to store. `None` if the stream has no edges, has a gap, or has no open partition yet.
    pub(super) fn position(&self, now: Now) -> Option<ListenerPosition> {
        let partitions =
            Vec::from_iter(self.partitions.iter().map(|partition| (partition.epoch, partition.next_offset)));
        (self.has_edges && !self.has_gap && !partitions.is_empty())
            .then_some(ListenerPosition { partitions, saved_at: now.wall })
    }

    /// Opens the partitions that are new in the plan, or have a new epoch. Returns false if that must wait for the log.
    fn open_partitions(&mut self, plan: &SourcePlan, shared: &Shared, io: &mut Io) -> Result<bool, NodeError> {
        let topic = |number| topic_of(shared.log.capabilities(), &self.stream, number);
        let mut rewound = &[][..];
        if let Some(ListenerPosition { partitions, saved_at }) = &self.inherited {
            let pending = self.rewound.get_or_insert_with(|| {
                // Every live edge has published within two heartbeats, so reading from there finds them all.
                let heartbeat = self.controller.policy().heartbeat;
                let earlier = OffsetSpec::Time(saved_at.minus(heartbeat).minus(heartbeat).micros());
                let topics = Vec::from_iter((0..partitions.len() as u32).map(topic));
                io.ask(move |log| Ok(log.offsets(&topics, earlier).unwrap_or_default()))
            });
            let Some(offsets) = pending.get().transpose()? else { return Ok(false) };
            rewound = offsets;
        }
        let is_same = |(known, start): &(&PartitionFeed, &PartitionStart)| known.epoch == start.epoch;
        let same = self.partitions.iter().zip(&plan.partitions).take_while(is_same).count();
        self.partitions.truncate(same);
        for (number, partition_start) in (0..).zip(&plan.partitions).skip(same) {
            let inherited = self.inherited.as_ref().and_then(|position| position.partitions.get(number as usize));
            let (start, next_offset) = match inherited.filter(|(epoch, _)| *epoch == partition_start.epoch) {
                Some(&(_, offset)) => (rewound.get(number as usize).map_or(offset, |&start| start.min(offset)), offset),
                None if self.has_edges && same > 0 => (partition_start.offset, partition_start.offset),
                None => {
                    let offset = plan.progress(shared.log.metadata(), self.stream.id, number)?.offset;
                    (offset, offset)
                }
            };
            self.partitions.push(PartitionFeed {
                feed: io.open(topic(number), start, MAX_STEP_BYTES),
                epoch: partition_start.epoch,
                next_offset,
            });
        }
        Ok(true)
    }

    /// Reads the stream's new records, and returns the commands that they and the timeouts call for. `version` is the
    /// version number of the latest message, and grows with each command.
    pub(super) fn poll(
        &mut self,
        shared: &Shared,
        version: &mut u64,
        time: Now,
        io: &mut Io,
    ) -> Result<PollOutcome, NodeError> {
        let plan = SOURCE_PLANS.get(shared.metadata(), self.stream.id)?;
        let Some(plan) = plan.filter(|_| !self.has_gap) else { return Ok(PollOutcome::default()) };
        if !self.open_partitions(&plan, shared, io)? {
            return Ok(PollOutcome::default());
        }
        self.controller.set_late_before(plan.wanted_watermark.late_before());
        let now = time.wall;
        let mut outcome = PollOutcome::default();
        let mut is_behind = false;
        for index in 0..self.partitions.len() {
            let fetched = match self.partitions[index].feed.take() {
                Err(LogError::Gap { .. }) => {
                    self.has_gap = true;
                    outcome.has_gap = true;
                    return Ok(outcome);
                }
                fetched => fetched?,
            };
            let Some(fetched) = fetched else { continue };
            let next_offset = self.partitions[index].next_offset;
            for record in fetched.records() {
                self.observe_record(record.bytes, record.offset < next_offset, now, shared);
            }
            self.partitions[index].next_offset = next_offset.max(fetched.next_offset);
            outcome.has_read = true;
            is_behind |= fetched.byte_len() >= MAX_STEP_BYTES;
        }
        outcome.directives = self.controller.decide(now, version);
        self.is_suppressed |=
            outcome.directives.iter().any(|directive| matches!(directive.command, Command::Filter(_)));
        // An edge cannot be judged silent while records are unread, or while the log is unreachable.
        if is_behind || shared.log.connection_state() != ConnectionState::Up {
            self.controller.reset_timeouts(now);
        } else if time.since(*self.last_timeout_check.get_or_insert(time.steady)) > POLL_INTERVAL {
            self.last_timeout_check = Some(time.steady);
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
