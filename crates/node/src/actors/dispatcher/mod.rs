//! Reads one seat's share of the source partitions, decodes each event once, judges its time, and writes it to the
//! rows that need it. In the same transaction it tells the timekeeper how far each partition has come.

mod intake;
mod lane;
mod outbox;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Change, Router, Statement};
use surmise_event::{StreamId, Version};
use surmise_log::{At, Link, Log, LogError, Operation, Position, Reader, Topic, Transaction};

use super::{LONGEST_PAUSE, Post, Worker};
use crate::dead_letter::{DeadLetter, Reason, Whence};
use crate::error::NodeError;

use crate::history::sources_touched;
use crate::notes::{self, Plan, Told, seat_of};
use crate::records::decode;
use crate::shared::now;
use crate::status::{cell_offsets, live_nodes};
use lane::Lane;
use outbox::{Counts, Outbox};
use witness::Verdict;

const BYTES_IN_A_STEP: usize = 4 << 20;
/// The log is asked where the partitions end at least this often, which also shows that it can be heard.
const WORD_INTERVAL: Duration = Duration::from_millis(500);
/// With a cell this many records behind, nothing more is read. A cluster's cells are heard from less often.
const MOST_LAG: u64 = 1_024;
const MOST_LAG_IN_A_CLUSTER: u64 = 16_384;

/// What is counted once a step is committed.
#[derive(Default)]
struct Tally {
    counts: Counts,
    /// Whether it may have left records that had come.
    is_full: bool,
    reasons: Vec<Reason>,
    /// By the stream that they were published to, and the one that read them.
    bytes: BTreeMap<(StreamId, StreamId), u64>,
}

pub(crate) struct Dispatcher {
    post: Post,
    seat: u32,
    reader: Box<dyn Reader>,
    /// The catalog version that events are stamped with, and the one that the row logs have been told of.
    version: Version,
    told: Version,
    router: Router,
    sources: BTreeMap<StreamId, Arc<Statement>>,
    /// The changes up to this one are in `due`: for each source, the latest that touches it.
    noticed: Version,
    due: BTreeMap<StreamId, Version>,
    /// The published streams that one of those changes deletes.
    deleted: BTreeSet<StreamId>,
    board_seen: u64,
    plans: BTreeMap<StreamId, Arc<Plan>>,
    /// The sources whose lanes may not be as their plans and definitions are.
    unsettled: BTreeSet<StreamId>,
    quietened: BTreeSet<StreamId>,
    lanes: BTreeMap<(StreamId, u32), Lane>,
    /// The lanes take turns to be first.
    turn: usize,
    asked: Instant,
    stepped: Instant,
    /// How many more records may be written before the cells' lag is looked at.
    allowance: u64,
    /// Clears the progress of sources that are gone.
    leftovers: Transaction,
    tally: Tally,
}

impl Dispatcher {
    fn apply(&mut self, change: &Change) {
        let (board, seats) = (self.post.shared.log.board(), self.post.shared.seats());
        self.version = change.version;
        self.router.apply(change);
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            let id = source.id;
            self.post.shared.streams.entry(source.original()).and_modify(|stats| _ = stats.backlogs.remove(&id));
            self.sources.remove(&id);
            self.plans.remove(&id);
            self.due.remove(&id);
            self.deleted.remove(&id);
            self.lanes.retain(|(source, _), _| *source != id);
            self.post.shared.streams.remove(&id);
            let all = board.range(Position::Progress(id.0, 0)..=Position::Progress(id.0, u32::MAX));
            let is_own = |at: &Position| matches!(*at, Position::Progress(_, partition) if seat_of(id, partition, seats) == self.seat);
            self.leftovers.extend(all.into_iter().map(|(at, _)| at).filter(is_own).map(Operation::Clear));
        }
        for source in change.added.iter().filter(|statement| statement.source().is_some()) {
            self.sources.insert(source.id, source.clone());
            self.unsettled.insert(source.id);
        }
    }

    fn follow_timekeeper(&mut self) -> Result<(), NodeError> {
        let shared = self.post.shared.clone();
        let is_wanted = |at| matches!(at, Position::Plan(_) | Position::Timekeeper | Position::Quietened);
        for (at, bytes) in shared.log.board().news(&mut self.board_seen, is_wanted) {
            match at {
                Position::Plan(id) => {
                    self.plans.insert(StreamId(id), Arc::new(decode(&bytes)?));
                    self.unsettled.insert(StreamId(id));
                }
                Position::Quietened => self.quietened = decode(&bytes)?,
                _ => self.told = decode::<Told>(&bytes)?.version,
            }
        }
        while self.version < self.told
            && let Some(change) = shared.change_after(self.version)?
        {
            self.apply(&change);
        }
        for id in std::mem::take(&mut self.unsettled) {
            self.settle(id)?;
        }
        self.noticed = self.noticed.max(self.version);
        while let Some(change) = shared.change_after(self.noticed)? {
            self.due.extend(sources_touched(&change).into_iter().map(|source| (source, change.version)));
            let streams = change.dropped().filter(|dropped| dropped.source().is_some() && dropped.replay.is_none());
            self.deleted.extend(streams.map(|stream| stream.id));
            self.noticed = change.version;
        }
        for ((source, _), lane) in &mut self.lanes {
            let due = self.due.get(source).copied().unwrap_or_default();
            if self.deleted.contains(&lane.statement.original()) {
                lane.stop_for(due);
            }
            lane.notice_change(due, self.version);
            lane.set_quietened(self.quietened.contains(source));
        }
        Ok(())
    }

    /// Gives a source the lanes that its plan asks for.
    fn settle(&mut self, id: StreamId) -> Result<(), NodeError> {
        let (log, plan) = (&self.post.shared.log, self.plans.get(&id).filter(|plan| plan.version <= self.version));
        let Some((statement, plan)) = self.sources.get(&id).zip(plan) else { return Ok(()) };
        let epoch = |partition: u32| plan.partitions.get(partition as usize).map(|opening| opening.epoch);
        self.lanes
            .extract_if((id, 0)..=(id, u32::MAX), |(_, partition), lane| epoch(*partition) != Some(lane.progress.epoch))
            .for_each(drop);
        let partitions = 0..plan.partitions.len() as u32;
        let schemas = &self.post.shared.settings.schemas;
        for partition in partitions.filter(|&partition| seat_of(id, partition, log.shape().cells()) == self.seat) {
            if let Some(lane) = self.lanes.get_mut(&(id, partition)) {
                lane.plan = plan.clone();
                lane.redefine(statement, schemas);
                continue;
            }
            let (topic, saved) =
                (crate::topic_of(&**log, statement, partition), plan.progress(log.board(), id, partition)?);
            let lane =
                Lane::open(statement.clone(), partition, topic, plan.clone(), saved, schemas, &mut *self.reader)?;
            self.lanes.insert((id, partition), lane);
        }
        Ok(())
    }

    fn ask_for_word(&mut self) -> Result<(), NodeError> {
        let (log, stepped) = (&*self.post.shared.log, std::mem::replace(&mut self.stepped, Instant::now()));
        let mut lanes: Vec<_> = self.lanes.values_mut().filter(|lane| !lane.is_unanswered()).collect();
        if self.asked.elapsed() > WORD_INTERVAL || lanes.iter().any(|lane| lane.needs_word()) {
            self.asked = Instant::now();
            // A topic that is gone or forbidden must not keep the others from being heard of.
            if !ask(log, &mut lanes)? && log.link() == Link::Up {
                for source in lanes.chunk_by_mut(|a, b| a.statement.id == b.statement.id) {
                    if self.asked.elapsed() > 2 * LONGEST_PAUSE || !ask(log, source)? {
                        source.iter_mut().for_each(|lane| lane.go_unanswered());
                    }
                }
            }
        }
        if stepped.elapsed() > LONGEST_PAUSE || log.link() != Link::Up {
            self.lanes.values_mut().for_each(Lane::forget_silence);
        }
        Ok(())
    }

    fn cells_keep_up(&mut self) -> Result<bool, NodeError> {
        let shared = &*self.post.shared;
        if self.allowance == 0 {
            let rows: Vec<_> = shared.grid.cells().map(|cell| Topic::Row(cell.row)).collect();
            let ends = match shared.log.offsets(&rows, At::Readable) {
                Err(LogError::Unavailable(_)) => return Ok(false),
                ends => ends?,
            };
            let offsets = cell_offsets(shared, &live_nodes(shared));
            let lags = ends.into_iter().zip(offsets).map(|(end, offset)| end.saturating_sub(offset));
            let most = if shared.log.cluster().is_some() { MOST_LAG_IN_A_CLUSTER } else { MOST_LAG };
            self.allowance = most.saturating_sub(lags.max().unwrap_or(0)).min(most / 4);
        }
        Ok(self.allowance > 0)
    }

    fn read(&mut self, transaction: &mut Transaction) -> Result<(), NodeError> {
        let (shared, mut bytes) = (&*self.post.shared, 0);
        let mut outbox = Outbox::new(&*shared.log, &self.router, self.version);
        let mut lanes: Vec<_> = self.lanes.values_mut().collect();
        let first = self.turn % lanes.len();
        lanes.rotate_left(first);
        let (share, mut visited) = (BYTES_IN_A_STEP / lanes.len().min(4), 0);
        while visited < lanes.len() && bytes < BYTES_IN_A_STEP {
            let fetched = lanes[visited].fetch(share, &shared.settings, &mut *self.reader, &mut outbox)?;
            (bytes, visited) = (bytes + fetched, visited + 1);
            self.tally.is_full |= fetched >= share || bytes >= BYTES_IN_A_STEP;
        }
        lanes.truncate(visited);
        self.turn += visited;
        for (verdict, lane) in witness::judge(&*shared.log, &mut lanes)?.into_iter().zip(lanes) {
            match verdict {
                Verdict::Same => match lane.send_on(&shared.settings, &mut outbox) {
                    0 => {}
                    sent => {
                        *self.tally.bytes.entry((lane.statement.original(), lane.statement.id)).or_default() +=
                            sent as u64
                    }
                },
                Verdict::MadeAnew => lane.skip_gap(lane.progress.offset, 0..0, &mut *self.reader, &mut outbox)?,
                Verdict::Unknown => {}
            }
        }
        let Outbox { frames, mut dead_letters, counts, .. } = outbox;
        self.tally.counts = counts;
        let (frames, too_large) = frames.finish();
        for origin in too_large.iter().map(|order| order.origin) {
            dead_letters.push(DeadLetter {
                stream: self.sources.get(&origin.source).map(|source| &**source),
                reason: Reason::TooLarge,
                cause: "its columns together are too large for a record of the row log",
                received: now(),
                origin: Whence::Topic { partition: origin.partition, offset: origin.offset },
                record: &[],
            });
        }
        for operation in frames.chain(dead_letters.finish(&mut self.tally.reasons)) {
            if let Operation::Append(Topic::Row(_), batch) = &operation {
                self.allowance = self.allowance.saturating_sub(batch.len());
            }
            transaction.push(operation);
        }
        Ok(())
    }
}

/// Tells the lanes where their partitions end. Returns false if the log does not say.
fn ask(log: &dyn Log, lanes: &mut [&mut Lane]) -> Result<bool, LogError> {
    let (topics, asked): (Vec<_>, _) = (lanes.iter().map(|lane| lane.topic.clone()).collect(), Instant::now());
    match log.offsets(&topics, At::End) {
        Ok(ends) => lanes.iter_mut().zip(ends).for_each(|(lane, end)| lane.hear(end, asked)),
        Err(LogError::Unavailable(_)) => return Ok(false),
        Err(error) => return Err(error),
    }
    Ok(true)
}

impl Worker for Dispatcher {
    type Seat = u32;

    fn recover(post: Post, seat: u32) -> Result<Self, NodeError> {
        let told = post.shared.note::<Told>(Position::Timekeeper)?.unwrap_or_default().version;
        let changes = post.shared.changes_up_to(told)?;
        let (version, sources, due, plans, unsettled, lanes, tally) = Default::default();
        let mut dispatcher = Self {
            reader: post.reader(),
            router: Router::new(post.shared.grid),
            post,
            seat,
            version,
            told,
            sources,
            noticed: told,
            due,
            deleted: BTreeSet::new(),
            board_seen: 0,
            plans,
            unsettled,
            quietened: BTreeSet::new(),
            lanes,
            turn: 0,
            asked: Instant::now(),
            stepped: Instant::now(),
            allowance: 0,
            leftovers: Vec::new(),
            tally,
        };
        changes.iter().for_each(|change| dispatcher.apply(change));
        Ok(dispatcher)
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        self.follow_timekeeper()?;
        let mut transaction = std::mem::take(&mut self.leftovers);
        if self.lanes.is_empty() {
            return Ok(transaction);
        }
        self.ask_for_word()?;
        if self.cells_keep_up()? {
            self.read(&mut transaction)?;
        }
        for (&(source, partition), lane) in &mut self.lanes {
            lane.conclude();
            transaction.extend(lane.take_news().map(|news| notes::set(Position::Progress(source.0, partition), &news)));
        }
        Ok(transaction)
    }

    fn may_rest(&self) -> bool {
        !self.tally.is_full
    }

    fn committed(&mut self) -> bool {
        let (shared, tally) = (&*self.post.shared, std::mem::take(&mut self.tally));
        shared.metrics.events_dispatched.inc_by(tally.counts.events);
        shared.metrics.events_unneeded.inc_by(tally.counts.unneeded);
        shared.metrics.tombstones.inc_by(tally.counts.tombstones);
        shared.metrics.null_keys.inc_by(tally.counts.null_keys);
        shared.count_dead_letters(&tally.reasons);
        for lane in self.lanes.values().filter(|_| shared.log.cluster().is_none()) {
            let (original, id) = (lane.statement.original(), lane.statement.id);
            // A publisher's commit that failed was counted too, and will never be read.
            let is_drained = lane.end == lane.progress.offset && !lane.progress.is_held_up && tally.bytes.is_empty();
            let read = if is_drained { u64::MAX } else { tally.bytes.get(&(original, id)).copied().unwrap_or(0) };
            let mut stats = shared.streams.entry(original).or_default();
            stats.backlogs.entry(id).and_modify(|bytes| *bytes = bytes.saturating_sub(read)).or_default();
        }
        let lags = self.lanes.values().map(|lane| lane.end.saturating_sub(lane.progress.offset));
        let mut figures = self.post.vitals.figures.lock();
        figures.source_lag = lags.sum();
        figures.awaiting_schemas = self.lanes.values().filter(|lane| lane.intake.is_stalled()).count();
        !tally.bytes.is_empty()
    }
}
