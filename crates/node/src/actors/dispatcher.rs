//! Reads the source topics, decodes each event once, judges its time, and writes it to the rows that need it.
//! Every decision that needs a clock is made here and written to the row logs, so cells never need one.
//!
//! A catalog change takes effect at a clean cut: after every event that was acknowledged before it was noticed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use surmise_engine::{Budget, Change, LiveTime, Marks, Router, Statement, Timeline, Timeliness};
use surmise_event::{Duration, Origin, StreamId, Timestamp, Version};
use surmise_format::{Decoder, Record, Stamp};
use surmise_log::{Operation, Position, Topic, Transaction};

use super::Worker;
use crate::dead_letter::{DeadLetter, DeadLetters, Reason, Whence};
use crate::error::NodeError;
use crate::frame::{Frame, FrameWriter, encode, stored};
use crate::shared::{Shared, now};

const BYTES_FROM_A_SOURCE: usize = 1 << 20;
const BYTES_IN_A_STEP: usize = 4 << 20;
/// With a cell this many records behind, nothing more is read.
const MOST_LAG: u64 = 1_024;
/// After a longer one it was the node that stood still, or its clock that jumped, and not a stream that fell silent.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Events ahead of the clock wait for it, and holding up their stream would not release them. So when too many
/// are waiting, no more are taken than clocks that differ a little can explain.
const MOST_AHEAD_WHEN_CROWDED: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
struct StoredPosition {
    version: Version,
    budget: Option<Budget>,
    timeline_marks: Vec<(Arc<Timeline>, Timestamp)>,
}

struct Source {
    statement: Arc<Statement>,
    decoder: Decoder,
    offset: u64,
}

/// What a step did for one source.
#[derive(Default)]
struct Tally {
    events: u64,
    bytes: u64,
    null_keys: u64,
    reasons: Vec<Reason>,
}

pub(crate) struct Dispatcher {
    shared: Arc<Shared>,
    version: Version,
    router: Router,
    time: LiveTime,
    sources: BTreeMap<StreamId, Source>,
    /// The sources that may have unread events. They take turns.
    unread: VecDeque<StreamId>,
    /// The next change, and the offset up to which each source must first be read.
    cut: Option<(Arc<Change>, BTreeMap<StreamId, u64>)>,
    tallies: BTreeMap<StreamId, Tally>,
    /// As the row logs have it. It differs from the settings only until the first step.
    budget: Option<Budget>,
    /// The sources that are not being read, each with the slower one that it must wait for.
    held_up: BTreeMap<StreamId, StreamId>,
    last_tick: Timestamp,
    has_worked: bool,
}

impl Dispatcher {
    fn apply(&mut self, change: &Change) {
        self.version = change.version;
        self.router.apply(change);
        self.time.apply(change, now());
        for statement in change.dropped() {
            self.sources.remove(&statement.id);
        }
        for statement in change.added.iter().filter(|statement| statement.source().is_some()) {
            let offset = self.sources.get(&statement.id).map_or(0, |replaced| replaced.offset);
            let decoder = Decoder::new(statement.definition.schema().clone());
            self.sources.insert(statement.id, Source { statement: statement.clone(), decoder, offset });
            self.shared.written_sources.lock().insert(statement.id);
        }
    }

    fn notice_news(&mut self) -> Result<(), NodeError> {
        // The change is looked for first, so that the events before it are among those noticed.
        let change = if self.cut.is_none() { self.shared.history.lock().after(self.version)? } else { None };
        let mut written = std::mem::take(&mut *self.shared.written_sources.lock());
        self.unread.iter().for_each(|id| _ = written.remove(id));
        self.unread.extend(written);
        self.unread.retain(|id| self.sources.contains_key(id));
        if let Some(change) = change {
            let ends = self.unread.iter().map(|&id| Ok((id, self.shared.log.kept(Topic::Source(id.0))?.end)));
            self.cut = Some((change, ends.collect::<Result<_, NodeError>>()?));
        }
        Ok(())
    }

    fn cells_keep_up(&self) -> Result<bool, NodeError> {
        let progress = self.shared.cells.lock().clone();
        for (cell, progress) in self.shared.grid.cells().zip(progress) {
            if self.shared.log.kept(Topic::Row(cell.row))?.end > progress.offset + MOST_LAG {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn read_sources(&mut self, frames: &mut FrameWriter, transaction: &mut Transaction) -> Result<(), NodeError> {
        let waiting: usize = self.shared.cells.lock().iter().map(|cell| cell.waiting_events).sum();
        let (is_crowded, mut most_ahead) =
            (waiting > self.shared.settings.max_waiting_events, self.shared.settings.most_ahead);
        if is_crowded {
            most_ahead = most_ahead.min(MOST_AHEAD_WHEN_CROWDED);
        }
        let (mut bytes, were_held_up) = (0, std::mem::take(&mut self.held_up));
        for _ in 0..self.unread.len() {
            let Some(id) = self.unread.pop_front_if(|_| bytes < BYTES_IN_A_STEP as u64) else { break };
            let partner = (is_crowded && self.cut.is_none()).then(|| self.time.slower_partner(id)).flatten();
            if partner.is_some() || self.read_source(id, most_ahead, frames, transaction)? {
                self.unread.push_back(id);
            }
            self.held_up.extend(partner.map(|partner| (id, partner)));
            bytes += self.tallies.get(&id).map_or(0, |tally| tally.bytes);
        }
        for (id, partner) in self.held_up.iter().filter(|(id, _)| !were_held_up.contains_key(id)) {
            let name = |id| self.sources.get(id).map(|source: &Source| source.statement.name());
            tracing::warn!(
                stream = name(id),
                waits_for = name(partner),
                waiting,
                "too many events are waiting, so a stream is held up"
            );
        }
        Ok(())
    }

    /// Returns whether the source has more.
    fn read_source(
        &mut self,
        id: StreamId,
        most_ahead: Duration,
        frames: &mut FrameWriter,
        transaction: &mut Transaction,
    ) -> Result<bool, NodeError> {
        let Some(Source { statement, decoder, offset }) = self.sources.get_mut(&id) else { return Ok(false) };
        let fetched = self.shared.log.read(Topic::Source(id.0), *offset, BYTES_FROM_A_SOURCE)?;
        if fetched.kept.start > *offset {
            return Err(NodeError::Damaged(format!(
                "events of `{}` were removed before they were read",
                statement.name()
            )));
        }
        let (mut tally, mut dead_letters, mut rows) = (Tally::default(), DeadLetters::default(), Vec::new());
        for record in fetched.records() {
            (*offset, tally.events, tally.bytes) =
                (record.offset + 1, tally.events + 1, tally.bytes + record.bytes.len() as u64);
            let (received, origin) =
                (Timestamp::clamped(record.time), Origin { source: id, partition: 0, offset: record.offset });
            let mut reject = |reason, cause: &str| {
                let origin = Whence::Topic { partition: origin.partition, offset: origin.offset };
                dead_letters.push(DeadLetter {
                    stream: statement.name(),
                    reason,
                    cause,
                    received,
                    origin,
                    record: record.bytes,
                });
            };
            let mut event = match decoder
                .decode(&Record::json(record.bytes), Stamp { origin, version: self.version, record_time: received })
            {
                Ok(event) => event,
                Err(error) => {
                    reject(Reason::of(&error), &error.to_string());
                    continue;
                }
            };
            let timeliness = self.time.observe(id, event.time(), received, most_ahead);
            match (timeliness, timeliness.complaint(event.time())) {
                (_, None) => {}
                (Timeliness::Late(_), Some(cause)) => {
                    reject(Reason::Late, &cause);
                    event = event.marked_late();
                }
                (Timeliness::Overtaken(_), Some(cause)) => reject(Reason::Late, &cause),
                (_, Some(cause)) => {
                    reject(Reason::Future, &cause);
                    continue;
                }
            }
            tally.null_keys += u64::from(self.router.route(&event, &mut rows));
            rows.iter().for_each(|&row| frames.send(row, event.clone()));
        }
        if !dead_letters.batch.is_empty() {
            transaction.push(Operation::Append(Topic::DeadLetters, dead_letters.batch));
        }

        self.tallies.insert(id, Tally { reasons: dead_letters.reasons, ..tally });
        Ok(*offset < fetched.kept.end)
    }

    fn move_time(&mut self) -> Marks {
        let now = now();
        let pause = now.since(std::mem::replace(&mut self.last_tick, now));
        if pause > LONGEST_PAUSE || pause < Duration::ZERO {
            self.time.forget_silence();
        }
        // An event is in each of these in turn, and enters the next before it leaves one.
        let committing = self.shared.committing_sources.lock().clone();
        let written = self.shared.written_sources.lock().clone();
        committing.iter().chain(&written).chain(&self.unread).for_each(|&id| self.time.expect(id));
        self.time.tick(now)
    }

    fn make_cut(&mut self, frames: &mut FrameWriter, transaction: &mut Transaction) {
        let is_reached = |ends: &BTreeMap<StreamId, u64>| {
            ends.iter().all(|(id, end)| self.sources.get(id).is_none_or(|source| source.offset >= *end))
        };
        let Some((change, _)) = self.cut.take_if(|(_, ends)| is_reached(ends)) else { return };
        self.apply(&change);
        frames.send_to_all(&Frame::Catalog(change.version));

        transaction.extend(change.removed.iter().map(|statement| Operation::Clear(Position::Since(statement.id.0))));
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            transaction.extend([
                Operation::Delete(Topic::Source(source.id.0)),
                Operation::Clear(Position::Source(source.id.0)),
            ]);
            self.tallies.remove(&source.id);
        }
        for statement in change.added.iter().filter(|statement| statement.needs_order()) {
            let since = self.time.horizon(&statement.timeline);
            transaction.extend(since.map(|since| Operation::Set(Position::Since(statement.id.0), encode(&since))));
        }
    }
}

impl Worker for Dispatcher {
    type Seat = ();

    fn recover(shared: &Arc<Shared>, (): ()) -> Result<Self, NodeError> {
        let position: StoredPosition = stored(&*shared.log, Position::Dispatcher)?.unwrap_or_default();
        let (version, time, sources, unread, tallies) = Default::default();
        let router = Router::new(shared.grid);
        let mut dispatcher = Self {
            shared: shared.clone(),
            version,
            router,
            time,
            sources,
            unread,
            cut: None,
            tallies,
            budget: position.budget,
            held_up: BTreeMap::new(),
            last_tick: now(),
            has_worked: false,
        };
        let changes = shared.history.lock().up_to(position.version)?;
        changes.iter().for_each(|change| dispatcher.apply(change));
        dispatcher.time.load_timelines(&position.timeline_marks);
        for (&id, source) in &mut dispatcher.sources {
            if let Some((offset, progress)) = stored(&*shared.log, Position::Source(id.0))? {
                source.offset = offset;
                dispatcher.time.load(id, progress);
                dispatcher.tallies.insert(id, Tally::default());
            }
        }
        Ok(dispatcher)
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let (mut frames, mut transaction) = (FrameWriter::new(self.shared.grid), Transaction::new());
        let budget = self.shared.settings.budget;
        if self.budget.replace(budget) != Some(budget) {
            frames.send_to_all(&Frame::Budget(budget));
        }
        self.notice_news()?;
        if self.cells_keep_up()? {
            self.read_sources(&mut frames, &mut transaction)?;
            let marks = self.move_time();
            if !marks.is_empty() {
                marks.sources().for_each(|id| _ = self.tallies.entry(id).or_default());
                frames.send_to_all(&Frame::Marks(marks));
            }
        }
        for &id in self.tallies.keys() {
            let position = self.sources.get(&id).map(|source| source.offset).zip(self.time.save(id));
            transaction.extend(position.map(|position| Operation::Set(Position::Source(id.0), encode(&position))));
        }
        self.has_worked = self.tallies.values().any(|tally| tally.events > 0);
        let version = self.version;
        self.make_cut(&mut frames, &mut transaction);
        self.has_worked |= self.version > version;
        transaction.extend(frames.finish());
        if !transaction.is_empty() {
            let position = StoredPosition {
                version: self.version,
                budget: self.budget,
                timeline_marks: self.time.save_timelines(),
            };
            transaction.push(Operation::Set(Position::Dispatcher, encode(&position)));
        }
        Ok(transaction)
    }

    fn committed(&mut self) -> bool {
        for (id, tally) in std::mem::take(&mut self.tallies) {
            self.shared.metrics.events_dispatched.inc_by(tally.events);
            self.shared.count_dead_letters(id, &tally.reasons);
            self.shared.count_null_keys(id, tally.null_keys);
            let mut stats = self.shared.streams.entry(id).or_default();
            stats.dispatched = self.sources.get(&id).map_or(0, |source| source.offset);
            stats.backlog_bytes =
                if self.unread.contains(&id) { stats.backlog_bytes.saturating_sub(tally.bytes) } else { 0 };
            stats.mark = Some(self.time.late_before(id)).filter(|&mark| mark > Timestamp::BEGINNING);
        }
        self.shared.metrics.held_up.set(self.held_up.len() as i64);
        self.shared.held_up.lock().clone_from(&self.held_up);
        self.shared.dispatched_version.send_if_modified(|known| known.replace(self.version) != Some(self.version));
        self.has_worked
    }
}
