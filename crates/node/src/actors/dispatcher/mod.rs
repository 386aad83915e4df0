//! The dispatcher, which reads one task slot's share of the source partitions. It decodes each event once, checks its
//! time against the partition watermark, and writes it to the shards that need it. In the same transaction it reports
//! each partition's progress to the coordinator.

mod partition_decoder;
mod partition_reader;
mod recreation;
mod step_output;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Change, ColumnReaders, Router, Statement};
use surmise_event::{StreamId, Version};
use surmise_log::{ConnectionState, Log, LogError, MetadataKey, OffsetSpec, Operation, Reader, Topic, Transaction};

use super::{ActorContext, MAX_STEP_GAP, Worker};
use crate::dead_letter::{DeadLetter, DeadLetterReason, RecordOrigin};
use crate::error::NodeError;

use crate::history::sources_touched;
use crate::metadata::{self, AppliedState, SourcePlan, task_slot_of};
use crate::records::decode;
use crate::shared::now;
use crate::status::{cell_offsets, live_nodes};
use partition_reader::PartitionReader;
use recreation::TopicIdentity;
use step_output::{EventCounts, StepOutput};

const MAX_STEP_BYTES: usize = 4 << 20;
/// The log is asked for the partitions' end offsets at least this often, which also shows that it is reachable.
const END_OFFSET_INTERVAL: Duration = Duration::from_millis(500);
/// Reading stops while a cell is this many records behind in its shard log.
const MAX_LAG: u64 = 1_024;
/// The limit is higher in a cluster, where the cells' offsets are known less promptly.
const MAX_LAG_IN_A_CLUSTER: u64 = 16_384;

/// What one step has done. It is added to the metrics and backlogs once the step is committed.
#[derive(Default)]
struct StepTotals {
    counts: EventCounts,
    /// Whether the step reached a size limit, so that more records may be waiting.
    is_full: bool,
    /// The reason of each dead letter.
    reasons: Vec<DeadLetterReason>,
    /// The bytes read, by the stream that they were published to and the stream or replay that read them.
    bytes: BTreeMap<(StreamId, StreamId), u64>,
}

/// The actor that reads one task slot's partitions. Each step follows the coordinator's plans and barriers, refreshes
/// the end offsets, reads if the cells keep up, and writes the progress that has changed.
pub(crate) struct Dispatcher {
    context: ActorContext,
    task_slot: u32,
    log_reader: Box<dyn Reader>,
    /// The catalog version that the router has, and that events are stamped with.
    version: Version,
    /// The latest catalog version whose barrier is in the shard logs.
    applied_version: Version,
    router: Router,
    column_readers: ColumnReaders,
    sources: BTreeMap<StreamId, Arc<Statement>>,
    /// The catalog changes up to this version are reflected in `due_barriers` and `deleted`.
    noticed_version: Version,
    /// For each source, the latest catalog version whose barrier it must stop at.
    due_barriers: BTreeMap<StreamId, Version>,
    /// The streams, other than replays, that a noticed change deletes.
    deleted: BTreeSet<StreamId>,
    /// How far the changes of the metadata store have been read.
    metadata_cursor: u64,
    plans: BTreeMap<StreamId, Arc<SourcePlan>>,
    /// The sources whose partition readers may not match their plans and definitions.
    stale_sources: BTreeSet<StreamId>,
    /// The streams whose edges may be suppressing readings.
    suppressed_streams: BTreeSet<StreamId>,
    /// By source and partition.
    partition_readers: BTreeMap<(StreamId, u32), PartitionReader>,
    /// Rotates which partition is read first, so that none is starved.
    turn: usize,
    last_end_request: Instant,
    last_step: Instant,
    /// How many more records may be written before the cells' lag is checked again.
    record_allowance: u64,
    /// The operations that clear the progress of deleted sources, for the next transaction.
    pending_clears: Transaction,
    totals: StepTotals,
}

impl Dispatcher {
    /// Applies a catalog change to the router and the sources.
    fn apply(&mut self, change: &Change) {
        let store = self.context.shared.log.metadata();
        let task_slots = self.context.shared.task_slot_count();
        self.version = change.version;
        self.router.apply(change);
        self.column_readers.apply(change);
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            let id = source.id;
            self.context.shared.streams.entry(source.original()).and_modify(|stats| {
                stats.backlogs.remove(&id);
            });
            self.sources.remove(&id);
            self.plans.remove(&id);
            self.due_barriers.remove(&id);
            self.deleted.remove(&id);
            self.partition_readers.retain(|(source, _), _| *source != id);
            self.context.shared.streams.remove(&id);
            let all = store.range(MetadataKey::Progress(id.0, 0)..=MetadataKey::Progress(id.0, u32::MAX));
            let is_own = |key: &MetadataKey| matches!(*key, MetadataKey::Progress(_, partition) if task_slot_of(id, partition, task_slots) == self.task_slot);
            self.pending_clears.extend(all.into_iter().map(|(key, _)| key).filter(is_own).map(Operation::Clear));
        }
        for source in change.added.iter().filter(|statement| statement.source().is_some()) {
            self.sources.insert(source.id, source.clone());
            self.stale_sources.insert(source.id);
        }
    }

    /// Reads the coordinator's new plans, applies the changes whose barriers are written, and tells the partition
    /// readers of the barriers to come.
    fn follow_coordinator(&mut self) -> Result<(), NodeError> {
        let shared = self.context.shared.clone();
        let is_wanted = |key| {
            matches!(key, MetadataKey::SourcePlan(_) | MetadataKey::AppliedVersion | MetadataKey::SuppressedStreams)
        };
        for (key, bytes) in shared.log.metadata().changes_since(&mut self.metadata_cursor, is_wanted) {
            match key {
                MetadataKey::SourcePlan(id) => {
                    self.plans.insert(StreamId(id), Arc::new(decode(&bytes)?));
                    self.stale_sources.insert(StreamId(id));
                }
                MetadataKey::SuppressedStreams => self.suppressed_streams = decode(&bytes)?,
                _ => self.applied_version = decode::<AppliedState>(&bytes)?.version,
            }
        }
        while self.version < self.applied_version
            && let Some(change) = shared.change_after(self.version)?
        {
            self.apply(&change);
        }
        for id in std::mem::take(&mut self.stale_sources) {
            self.sync_partition_readers(id)?;
        }
        self.noticed_version = self.noticed_version.max(self.version);
        while let Some(change) = shared.change_after(self.noticed_version)? {
            self.due_barriers.extend(sources_touched(&change).into_iter().map(|source| (source, change.version)));
            let streams = change.dropped().filter(|dropped| dropped.source().is_some() && dropped.replay.is_none());
            self.deleted.extend(streams.map(|stream| stream.id));
            self.noticed_version = change.version;
        }
        for ((source, _), reader) in &mut self.partition_readers {
            let barrier = self.due_barriers.get(source).copied().unwrap_or_default();
            if self.deleted.contains(&reader.statement.original()) {
                reader.stop_at_once(barrier);
            }
            reader.notice_barrier(barrier, self.version);
            reader.set_suppressed(self.suppressed_streams.contains(source));
        }
        Ok(())
    }

    /// Opens, updates and closes a source's partition readers to match its plan.
    fn sync_partition_readers(&mut self, id: StreamId) -> Result<(), NodeError> {
        let log = &self.context.shared.log;
        let plan = self.plans.get(&id).filter(|plan| plan.version <= self.version);
        let Some((statement, plan)) = self.sources.get(&id).zip(plan) else { return Ok(()) };
        let epoch = |partition: u32| plan.partitions.get(partition as usize).map(|start| start.epoch);
        self.partition_readers
            .extract_if((id, 0)..=(id, u32::MAX), |(_, partition), reader| {
                epoch(*partition) != Some(reader.progress.epoch)
            })
            .for_each(drop);
        let partitions = 0..plan.partitions.len() as u32;
        let schemas = &self.context.shared.settings.schemas;
        for partition in
            partitions.filter(|&partition| task_slot_of(id, partition, log.grid_size().cells()) == self.task_slot)
        {
            if let Some(reader) = self.partition_readers.get_mut(&(id, partition)) {
                reader.plan = plan.clone();
                reader.redefine(statement, schemas);
                continue;
            }
            let topic = crate::topic_of(&**log, statement, partition);
            let saved = plan.progress(log.metadata(), id, partition)?;
            let reader = PartitionReader::open(
                statement.clone(),
                partition,
                topic,
                plan.clone(),
                saved,
                schemas,
                &mut *self.log_reader,
            )?;
            self.partition_readers.insert((id, partition), reader);
        }
        Ok(())
    }

    /// Requests the partitions' end offsets if they are due. Also resets the idle timers after a stall of this node or
    /// an outage of the log.
    fn refresh_end_offsets(&mut self) -> Result<(), NodeError> {
        let log = &*self.context.shared.log;
        let previous_step = std::mem::replace(&mut self.last_step, Instant::now());
        let mut readers: Vec<_> =
            self.partition_readers.values_mut().filter(|reader| !reader.is_unreachable()).collect();
        if self.last_end_request.elapsed() > END_OFFSET_INTERVAL
            || readers.iter().any(|reader| reader.needs_end_offset())
        {
            self.last_end_request = Instant::now();
            // If the joint request fails, ask for each source, so that one missing or forbidden topic does not block
            // the others.
            if !request_end_offsets(log, &mut readers)? && log.connection_state() == ConnectionState::Up {
                for source in readers.chunk_by_mut(|a, b| a.statement.id == b.statement.id) {
                    if self.last_end_request.elapsed() > 2 * MAX_STEP_GAP || !request_end_offsets(log, source)? {
                        for reader in source {
                            reader.mark_unreachable();
                        }
                    }
                }
            }
        }
        if previous_step.elapsed() > MAX_STEP_GAP || log.connection_state() != ConnectionState::Up {
            self.partition_readers.values_mut().for_each(PartitionReader::reset_idle_timer);
        }
        Ok(())
    }

    /// Back-pressure: whether the slowest cell is close enough to the end of its shard log for more to be written.
    fn cells_keep_up(&mut self) -> Result<bool, NodeError> {
        let shared = &*self.context.shared;
        if self.record_allowance == 0 {
            let shard_logs: Vec<_> = shared.grid.cells().map(|cell| Topic::Shard(cell.shard)).collect();
            let ends = match shared.log.offsets(&shard_logs, OffsetSpec::LastStable) {
                Err(LogError::Unavailable(_)) => return Ok(false),
                ends => ends?,
            };
            let offsets = cell_offsets(shared, &live_nodes(shared));
            let lags = ends.into_iter().zip(offsets).map(|(end, offset)| end.saturating_sub(offset));
            let max_lag = if shared.log.cluster().is_some() { MAX_LAG_IN_A_CLUSTER } else { MAX_LAG };
            self.record_allowance = max_lag.saturating_sub(lags.max().unwrap_or(0)).min(max_lag / 4);
        }
        Ok(self.record_allowance > 0)
    }

    /// Reads the partitions in turn, up to the step's size limit, and adds their frames and dead letters to the
    /// transaction.
    fn read_partitions(&mut self, transaction: &mut Transaction) -> Result<(), NodeError> {
        let shared = &*self.context.shared;
        let mut bytes = 0;
        let mut step_output = StepOutput::new(&*shared.log, &self.router, &self.column_readers, self.version);
        let mut readers: Vec<_> = self.partition_readers.values_mut().collect();
        let first = self.turn % readers.len();
        readers.rotate_left(first);
        let bytes_per_partition = MAX_STEP_BYTES / readers.len().min(4);
        let mut visited = 0;
        while visited < readers.len() && bytes < MAX_STEP_BYTES {
            let fetched = readers[visited].fetch(
                bytes_per_partition,
                &shared.settings,
                &mut *self.log_reader,
                &mut step_output,
            )?;
            bytes += fetched;
            visited += 1;
            self.totals.is_full |= fetched >= bytes_per_partition || bytes >= MAX_STEP_BYTES;
        }
        readers.truncate(visited);
        self.turn += visited;
        for (identity, reader) in recreation::check_identities(&*shared.log, &mut readers)?.into_iter().zip(readers) {
            match identity {
                TopicIdentity::Same => {
                    let sent_bytes = reader.dispatch(&shared.settings, &mut step_output) as u64;
                    if sent_bytes > 0 {
                        let streams = (reader.statement.original(), reader.statement.id);
                        *self.totals.bytes.entry(streams).or_default() += sent_bytes;
                    }
                }
                TopicIdentity::Recreated => {
                    reader.skip_gap(reader.progress.offset, 0..0, &mut *self.log_reader, &mut step_output)?
                }
                TopicIdentity::Unknown => {}
            }
        }
        let StepOutput { frames, mut dead_letters, counts, .. } = step_output;
        self.totals.counts = counts;
        let (frames, too_large) = frames.finish();
        for origin in too_large.iter().map(|order| order.origin) {
            dead_letters.push(DeadLetter {
                stream: self.sources.get(&origin.source).map(|source| &**source),
                reason: DeadLetterReason::TooLarge,
                cause: "its columns together are too large for a record of the shard log",
                received: now(),
                origin: RecordOrigin::Topic { partition: origin.partition, offset: origin.offset },
                record: &[],
            });
        }
        for operation in frames.chain(dead_letters.finish(&mut self.totals.reasons)) {
            if let Operation::Append(Topic::Shard(_), batch) = &operation {
                self.record_allowance = self.record_allowance.saturating_sub(batch.len());
            }
            transaction.push(operation);
        }
        Ok(())
    }
}

/// Asks the log for the partitions' end offsets, and passes them to their readers. Returns false if the log is
/// unavailable.
fn request_end_offsets(log: &dyn Log, readers: &mut [&mut PartitionReader]) -> Result<bool, LogError> {
    let topics: Vec<_> = readers.iter().map(|reader| reader.topic.clone()).collect();
    let requested_at = Instant::now();
    let ends = match log.offsets(&topics, OffsetSpec::End) {
        Err(LogError::Unavailable(_)) => return Ok(false),
        ends => ends?,
    };
    for (reader, end) in readers.iter_mut().zip(ends) {
        reader.observe_end_offset(end, requested_at);
    }
    Ok(true)
}

impl Worker for Dispatcher {
    type Args = u32;

    fn recover(context: ActorContext, task_slot: u32) -> Result<Self, NodeError> {
        let applied_version =
            context.shared.metadata::<AppliedState>(MetadataKey::AppliedVersion)?.unwrap_or_default().version;
        let changes = context.shared.changes_up_to(applied_version)?;
        let mut dispatcher = Self {
            log_reader: context.reader(),
            router: Router::new(context.shared.grid),
            column_readers: ColumnReaders::default(),
            context,
            task_slot,
            version: Version::default(),
            applied_version,
            sources: BTreeMap::new(),
            noticed_version: applied_version,
            due_barriers: BTreeMap::new(),
            deleted: BTreeSet::new(),
            metadata_cursor: 0,
            plans: BTreeMap::new(),
            stale_sources: BTreeSet::new(),
            suppressed_streams: BTreeSet::new(),
            partition_readers: BTreeMap::new(),
            turn: 0,
            last_end_request: Instant::now(),
            last_step: Instant::now(),
            record_allowance: 0,
            pending_clears: Vec::new(),
            totals: StepTotals::default(),
        };
        for change in &changes {
            dispatcher.apply(change);
        }
        Ok(dispatcher)
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        self.follow_coordinator()?;
        let mut transaction = std::mem::take(&mut self.pending_clears);
        if self.partition_readers.is_empty() {
            return Ok(transaction);
        }
        self.refresh_end_offsets()?;
        if self.cells_keep_up()? {
            self.read_partitions(&mut transaction)?;
        }
        for (&(source, partition), reader) in &mut self.partition_readers {
            reader.update_progress();
            if let Some(progress) = reader.take_update() {
                transaction.push(metadata::set(MetadataKey::Progress(source.0, partition), &progress));
            }
        }
        Ok(transaction)
    }

    fn may_linger(&self) -> bool {
        !self.totals.is_full
    }

    fn committed(&mut self) -> bool {
        let shared = &*self.context.shared;
        let totals = std::mem::take(&mut self.totals);
        shared.metrics.events_dispatched.inc_by(totals.counts.events);
        shared.metrics.events_unneeded.inc_by(totals.counts.unneeded);
        shared.metrics.tombstones.inc_by(totals.counts.tombstones);
        shared.metrics.null_keys.inc_by(totals.counts.null_keys);
        shared.count_dead_letters(&totals.reasons);
        // On an embedded log, take what was read off the backlogs that hold publishers back.
        for reader in self.partition_readers.values().filter(|_| shared.log.cluster().is_none()) {
            let original = reader.statement.original();
            let id = reader.statement.id;
            // A drained partition clears its backlog, which may include a failed commit's bytes that will never be
            // read.
            let is_drained =
                reader.end_offset == reader.progress.offset && !reader.progress.is_held_up && totals.bytes.is_empty();
            let read = if is_drained { u64::MAX } else { totals.bytes.get(&(original, id)).copied().unwrap_or(0) };
            let mut stats = shared.streams.entry(original).or_default();
            stats.backlogs.entry(id).and_modify(|bytes| *bytes = bytes.saturating_sub(read)).or_default();
        }
        let lags =
            self.partition_readers.values().map(|reader| reader.end_offset.saturating_sub(reader.progress.offset));
        let mut stats = self.context.health.stats.lock();
        stats.source_lag = lags.sum();
        stats.awaiting_schemas =
            self.partition_readers.values().filter(|reader| reader.partition_decoder.is_stalled()).count();
        !totals.bytes.is_empty()
    }
}
