//! The dispatcher, which reads one task slot's share of the source partitions. It decodes each event once, checks its
//! time against the partition's watermark, and appends it to the shard logs that need it, outside any transaction.
//!
//! Invariants:
//!
//! - A step writes at most one batch of each partition, and all of it is durable before the next step. So if a part of
//!   a batch is in some shard log, all the partition's earlier batches are in all of theirs.
//! - The saved progress covers only whole batches, and every later batch is in the tails of the shard logs. It may
//!   therefore be saved lazily, by a **checkpoint** that no row waits for.
//! - Once it has stopped for a rescale, every shard has its partitions' last watermarks, and it writes nothing more.

mod activity;
mod barrier;
mod batch_writer;
mod catalog_follower;
mod end_offset;
mod flow;
mod partition_decoder;
mod partition_reader;
mod shard_ends;
mod survey;
mod takeover;
mod topic_check;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use surmise_event::StreamId;
use surmise_log::Transaction;

use crate::context::{Context, MAX_STEP_GAP};
use crate::error::NodeError;
use crate::frame::Sender;
use crate::io::{Io, Now, Worker};
use crate::metadata::{Attempt, DISPATCHERS, DispatcherState, PROGRESS, PartitionProgress, ProgressKey, task_slot_of};
use crate::report::Report;
use batch_writer::BatchWriter;
use catalog_follower::CatalogFollower;
use partition_reader::PartitionReader;
use shard_ends::ShardEnds;
use survey::Surveyor;
use takeover::{Inheritance, Takeover};
pub(crate) use takeover::{has_inherited, have_stopped};

const MAX_STEP_BYTES: usize = 4 << 20;
/// Progress is saved this often if time moves by it, or once records have paused.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);
/// A publish to a table is answered once the saved progress shows that its entries are in the shard logs.
const TABLE_CHECKPOINT_INTERVAL: Duration = Duration::from_millis(50);
/// Other progress only bounds what a successor must read, and each commit loads the brokers and all nodes.
const LAZY_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// The worker that reads one task slot's partitions.
pub struct Dispatcher {
    context: Context,
    catalog: CatalogFollower,
    /// By source and partition.
    readers: BTreeMap<(StreamId, u32), PartitionReader>,
    writer: BatchWriter,
    surveyor: Surveyor,
    shard_ends: ShardEnds,
    /// The dispatcher's state as it was last committed.
    saved: DispatcherState,
    last_checkpoint: Option<Instant>,
    /// When records were last dispatched.
    last_records: Option<Instant>,
    /// The operations that clear the progress of deleted sources, for the next checkpoint.
    pending_clears: Transaction,
    /// Rotates which partition is read first, so that none is starved.
    turn: usize,
    last_step: Instant,
}

impl Dispatcher {
    /// The progress of this dispatcher's partitions of the source, up to their last batches.
    pub fn progress(&self, source: StreamId) -> Vec<(u32, PartitionProgress)> {
        let readers = self.readers.range((source, 0)..=(source, u32::MAX));
        readers.map(|(&(_, partition), reader)| (partition, *reader.progress())).collect()
    }

    /// Follows the catalog and the coordinator's plans. Readers that this opens go on from `inheritance`.
    /// With `is_ending`, they take no more records.
    fn follow_coordinator(
        &mut self,
        mut inheritance: Inheritance,
        is_ending: bool,
        now: Now,
        io: &mut Io,
    ) -> Result<(), NodeError> {
        let Context { layout, metadata, .. } = &self.context;
        let task_slot = self.writer.sender.task_slot;
        let is_own = |source, partition| task_slot_of(source, partition, layout.grid.cell_count()) == task_slot;
        let update = self.catalog.follow(&self.context)?;
        for source in update.dropped {
            self.readers.retain(|(id, _), _| *id != source.id);
            let key = |partition| ProgressKey { layout: layout.epoch, source: source.id, partition };
            let stored = PROGRESS.range(metadata, key(0)..=key(u32::MAX))?;
            let own = stored.into_iter().filter(|(key, _)| is_own(key.source, key.partition));
            self.pending_clears.extend(own.map(|(key, _)| PROGRESS.clear(key)));
            io.report(Report::SourceDropped { stream: source.original(), reader: source.id });
        }
        for (source, plan) in update.replanned {
            let id = source.id;
            let epoch = |partition: u32| plan.partitions.get(partition as usize).map(|start| start.epoch);
            self.readers
                .extract_if((id, 0)..=(id, u32::MAX), |(_, partition), reader| {
                    epoch(*partition) != Some(reader.progress().epoch)
                })
                .for_each(drop);
            for partition in (0..plan.partitions.len() as u32).filter(|&partition| is_own(id, partition)) {
                if let Some(reader) = self.readers.get_mut(&(id, partition)) {
                    reader.replan(&source, &plan, &self.context);
                    continue;
                }
                let saved = plan.progress(metadata, id, partition)?;
                let inherited = inheritance.take(id, partition, &saved);
                let reader = PartitionReader::new(&source, partition, &plan, saved, inherited, &self.context, now);
                self.readers.insert((id, partition), reader);
            }
        }
        for reader in self.readers.values_mut() {
            reader.follow_catalog(&self.catalog, is_ending, now);
        }
        Ok(())
    }

    /// Lets each partition write a batch. Records are dispatched in turn up to the step's limit, if the cells keep up.
    fn write_batches(&mut self, now: Now, io: &mut Io) {
        let mut readers = Vec::from_iter(self.readers.values_mut());
        let first = self.turn % readers.len().max(1);
        readers.rotate_left(first);
        // An event that was published after an entry should find it.
        readers.sort_by_key(|reader| !self.catalog.router.has_table(reader.statement.id));
        let mut bytes = 0;
        for reader in readers {
            let may_dispatch = bytes < MAX_STEP_BYTES && self.shard_ends.cells_keep_up();
            self.turn += usize::from(may_dispatch);
            bytes += reader.write_batch(may_dispatch, &mut self.writer, &self.catalog, &self.context, now, io);
        }
        if bytes > 0 {
            self.last_records = Some(now.steady);
        }
        self.shard_ends.count_written(self.writer.frames.len());
        io.append(self.writer.frames.take());
    }

    /// Commits the progress that has changed, if that is urgent or due.
    fn checkpoint(&mut self, now: Now, io: &mut Io) {
        if io.is_committing() {
            return;
        }
        let max_waiting = self.context.settings.max_waiting_events;
        let is_lazy = self.context.log.has_peers
            && !now.is_past(self.last_records, CHECKPOINT_INTERVAL / 2)
            && !self.readers.iter().any(|((id, _), reader)| reader.is_followed() || self.catalog.is_suppressed(*id));
        let has_entries =
            self.readers.iter().any(|((id, _), it)| it.has_unsaved_records() && self.catalog.router.has_table(*id));
        let interval = match (has_entries, is_lazy) {
            (true, _) => TABLE_CHECKPOINT_INTERVAL,
            (false, true) => LAZY_CHECKPOINT_INTERVAL,
            (false, false) => CHECKPOINT_INTERVAL,
        };
        let is_due = io.is_stopping()
            || now.is_past(self.last_checkpoint, interval)
            || self.readers.values().any(|reader| reader.has_urgent_progress(max_waiting));
        if !is_due {
            return;
        }
        let mut transaction = std::mem::take(&mut self.pending_clears);
        for (&(source, partition), reader) in &mut self.readers {
            let key = ProgressKey { layout: self.saved.layout, source, partition };
            transaction.extend(reader.take_progress().map(|progress| PROGRESS.set(key, &progress)));
        }
        // A batch that is still to be redone must stay in the tails, in case this instance fails too.
        if !self.readers.values().any(PartitionReader::is_redoing)
            && let Some(ends) = self.shard_ends.take_new_tails(!transaction.is_empty(), now)
            && ends != self.saved.tail_offsets
        {
            self.saved = DispatcherState { tail_offsets: ends, tail_epoch: self.writer.sender.epoch, ..self.saved };
            transaction.push(DISPATCHERS.set(self.writer.sender.task_slot, &self.saved));
        }
        if !transaction.is_empty() {
            self.last_checkpoint = Some(now.steady);
            io.commit(transaction);
        }
    }

    /// Commits the last progress of every partition for this rescale, if each has written its last batch.
    fn stop_for(&mut self, attempt: Attempt, io: &mut Io) {
        if io.is_committing() || !self.catalog.is_current() || !self.readers.values().all(PartitionReader::is_at_rest) {
            return;
        }
        let mut transaction = std::mem::take(&mut self.pending_clears);
        for (&(source, partition), reader) in &mut self.readers {
            reader.take_progress();
            let key = ProgressKey { layout: self.saved.layout, source, partition };
            transaction.push(PROGRESS.set(key, reader.progress()));
        }
        self.saved.stopped_for = Some(attempt);
        transaction.push(DISPATCHERS.set(self.writer.sender.task_slot, &self.saved));
        io.commit(transaction);
    }
}

impl Worker for Dispatcher {
    /// The number is the task slot.
    type Args = (Context, u32);
    type Recovery = Takeover;

    fn recover(
        (context, task_slot): &Self::Args,
        takeover: &mut Takeover,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Self>, NodeError> {
        let Some(saved) = takeover.step(context, *task_slot, io)? else { return Ok(None) };
        let Some(catalog) = CatalogFollower::new(context)? else { return Ok(None) };
        let sender = Sender { task_slot: *task_slot, epoch: saved.epoch };
        let mut dispatcher = Self {
            context: context.clone(),
            catalog,
            readers: BTreeMap::new(),
            writer: BatchWriter::new(context, sender),
            surveyor: Surveyor::default(),
            shard_ends: ShardEnds::default(),
            saved,
            last_checkpoint: None,
            last_records: None,
            pending_clears: Transaction::new(),
            turn: 0,
            last_step: now.steady,
        };
        dispatcher.follow_coordinator(takeover.take_inheritance(), false, now, io)?;
        Ok(Some(dispatcher))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        // This is read before the plans, so that a dispatcher that stops has all the plans from before the rescale.
        let rescale = self.context.layout.rescale(&self.context.metadata)?;
        if rescale.as_ref().is_some_and(|it| it.from > self.saved.layout || Some(it.attempt) == self.saved.stopped_for)
        {
            return Ok(());
        }
        if !io.is_stopping() {
            self.follow_coordinator(Inheritance::default(), rescale.is_some(), now, io)?;
            // Time in which no event could have been read must not count as idle.
            let was_blind = now.since(std::mem::replace(&mut self.last_step, now.steady)) > MAX_STEP_GAP
                || !self.context.node.is_connected();
            for reader in self.readers.values_mut() {
                reader.update(was_blind, &self.context, now, io)?;
            }
            self.shard_ends.update(&self.context, now, io)?;
            self.write_batches(now, io);
            self.surveyor.ask(&mut self.readers, now, io);
            io.report(Report::SourceLag {
                records: self.readers.values().map(PartitionReader::lag).sum(),
                awaiting_schemas: self.readers.values().filter(|reader| reader.awaits_schema()).count(),
            });
            rescale.into_iter().for_each(|rescale| self.stop_for(rescale.attempt, io));
        }
        self.checkpoint(now, io);
        Ok(())
    }

    fn committed(&mut self, _: Now, _: &mut Io) {
        self.readers.values_mut().for_each(PartitionReader::note_checkpoint);
    }
}
