//! The part of the coordinator that reads kept records for catch-ups and tables, and sends them to the cells.
//!
//! A reading's offsets are committed before any of it is sent, and its position after what it covers is durable. So a
//! successor sends the same frames from some earlier point, and the cells drop what they have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use surmise_engine::{CatchUp, CatchUpId, Change, LiveTime, Offsets, Statement};
use surmise_event::{StreamId, Version};
use surmise_lang::plan::{LookupTable, TableId};
use surmise_log::{OffsetSpec, Operation, Transaction};

use super::reading_job::{Piece, ReadingJob, Task};
use super::rounds::Barrier;
use super::source_tracker::SourceTracker;
use super::starts::first_needed_offsets;
use crate::context::Context;
use crate::error::NodeError;
use crate::frame::Reader;
use crate::io::{Io, Now, Pending};
use crate::metadata::{BIRTHS, LOADS, READINGS, ROUNDS, Reading};
use crate::payloads::topic_of;

/// How many readings may be at the log at once. They take turns, so a long one delays no other by much.
const MAX_QUERIES: usize = 3;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Kept records may fill this share of the frames by which a cell may be behind, so live events wait little for them.
const LAG_DIVISOR: u64 = 32;
const LAG_POLL_INTERVAL: Duration = Duration::from_millis(5);

type Sources = BTreeMap<StreamId, SourceTracker>;

enum Query {
    Starts(Pending<Offsets>),
    /// The piece is taken out of its answer.
    Piece(Pending<Mutex<Option<(ReadingJob, Piece)>>>),
}

/// Whether the metadata store has a reading's offsets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Offsetting {
    Unsaved,
    Saving,
    Saved,
}

struct Active {
    reading: Reading,
    offsets: Offsetting,
    has_changed: bool,
    job: Option<ReadingJob>,
    query: Option<Query>,
    /// When its last query began, or when it may try again.
    turn: Option<Instant>,
}

impl Active {
    fn new(reading: Reading, offsets: Offsetting) -> Self {
        Self { reading, offsets, has_changed: offsets == Offsetting::Unsaved, job: None, query: None, turn: None }
    }
}

#[derive(Default)]
pub(super) struct Historian {
    catch_ups: BTreeMap<CatchUpId, Arc<CatchUp>>,
    /// For each table: a statement that reads it, its plan, and its number of readers.
    tables: BTreeMap<TableId, (Arc<Statement>, LookupTable, i32)>,
    /// How many order-dependent statements were born in each catalog version.
    births: BTreeMap<Version, i32>,
    readings: BTreeMap<Reader, Active>,
    /// The operations for the next commit.
    operations: Transaction,
    /// Where the shard logs ended after the frames that were sent last but one.
    shard_ends: Vec<u64>,
}

fn store(reader: Reader, reading: Option<&Reading>) -> Operation {
    match reader {
        Reader::Table(id) => reading.map_or_else(|| LOADS.clear(id), |reading| LOADS.set(id, reading)),
        Reader::CatchUp(id) => reading.map_or_else(|| READINGS.clear(id), |reading| READINGS.set(id, reading)),
    }
}

impl Historian {
    /// Follows a change. Returns the tables that it brings, and the versions whose last statement it removes.
    pub(super) fn apply(&mut self, change: &Change) -> (Vec<TableId>, Vec<Version>) {
        let mut new_tables = Vec::new();
        for (statement, delta) in change.counted() {
            for table in statement.tables() {
                let id = table.id();
                let first_reader = || {
                    new_tables.push(id);
                    (statement.clone(), table.clone(), 0)
                };
                self.tables.entry(id).or_insert_with(first_reader).2 += delta;
            }
        }
        self.tables.retain(|_, (.., readers)| *readers > 0);
        for change in &change.catch_ups {
            change.old.iter().for_each(|old| _ = self.catch_ups.remove(&old.id));
            self.catch_ups.extend(change.new.iter().map(|new| (new.id, new.clone())));
        }
        let mut ended = Vec::new();
        let counted = change.added.iter().map(|it| (it, 1)).chain(change.removed.iter().map(|it| (it, -1)));
        for (statement, delta) in counted.filter(|(statement, _)| statement.needs_order()) {
            if *self.births.entry(statement.born).and_modify(|count| *count += delta).or_insert(delta) == 0 {
                self.births.remove(&statement.born);
                ended.push(statement.born);
            }
        }
        (new_tables, ended)
    }

    /// Loads the readings, after the catalog's changes so far have been applied.
    pub(super) fn recover(&mut self, context: &Context) {
        let loads = LOADS.all(&context.metadata).into_iter().map(|(id, it)| (Reader::Table(id), it));
        let all = loads.chain(READINGS.all(&context.metadata).into_iter().map(|(id, it)| (Reader::CatchUp(id), it)));
        self.readings = all.map(|(reader, reading)| (reader, Active::new(reading, Offsetting::Saved))).collect();
    }

    /// Follows a change at its barrier, and begins the readings that it calls for.
    pub(super) fn apply_at_barrier(&mut self, change: &Change, barrier: &Barrier<'_>) -> Result<(), NodeError> {
        let version = change.version;
        let (new_tables, ended) = self.apply(change);
        for id in new_tables {
            let load = barrier.load(self.tables[&id].1.input.id);
            self.readings.insert(Reader::Table(id), Active::new(load, Offsetting::Unsaved));
        }
        let mut rounds = BTreeMap::new();
        for catch_up in change.catch_ups.iter().filter_map(|it| it.begins_round(version)) {
            let reader = Reader::CatchUp(catch_up.id);
            let (round, reading) = barrier.round(catch_up, self.readings.get(&reader).map(|it| &it.reading))?;
            rounds.insert(catch_up.id, round);
            // A statement may be paused before its start has been looked up, and must then remember enough.
            if reading.from.is_none() && !catch_up.needs.starts.is_empty() && self.births.contains_key(&version) {
                let from_zero = catch_up.event_sources().into_iter().map(|source| (source, Vec::new()));
                self.operations.push(BIRTHS.set((version, catch_up.id.index + 1), &Offsets(from_zero.collect())));
            }
            self.readings.insert(reader, Active::new(reading, Offsetting::Unsaved));
        }
        self.operations.extend((!rounds.is_empty()).then(|| ROUNDS.set(version, &rounds)));
        let is_unwanted = |reader: &Reader, _: &mut _| match reader {
            Reader::Table(id) => !self.tables.contains_key(id),
            Reader::CatchUp(id) => !self.catch_ups.contains_key(id),
        };
        self.operations.extend(self.readings.extract_if(.., is_unwanted).map(|(reader, _)| store(reader, None)));
        let mut sources = BTreeSet::new();
        for born in change.added.iter().filter(|it| it.born == version && it.needs_order()) {
            sources.extend(&born.timeline.sources);
        }
        self.operations.extend((!sources.is_empty()).then(|| BIRTHS.set((version, 0), &barrier.offsets(sources))));
        for version in ended {
            let records = BIRTHS.range(&barrier.context.metadata, (version, 0)..=(version, u32::MAX))?;
            self.operations.extend(records.into_iter().map(|(key, _)| BIRTHS.clear(key)));
        }
        Ok(())
    }

    /// Clears the rounds that no cell can need again.
    pub(super) fn forget_rounds(&mut self, context: &Context) -> Result<(), NodeError> {
        let positions = context.layout.positions(&context.metadata)?;
        let oldest = positions.iter().map(|position| position.oldest_version()).min().unwrap_or_default();
        let passed = ROUNDS.range(&context.metadata, Version(0)..=oldest)?;
        self.operations.extend(passed.into_iter().map(|(version, _)| ROUNDS.clear(version)));
        Ok(())
    }

    /// Whether some reading has more to send. The cells that have a part of one must get the rest.
    pub(super) fn is_reading(&self) -> bool {
        self.readings.values().any(|active| !active.reading.is_done)
    }

    /// The operations that store what has changed. Call `committed` once they are durable.
    pub(super) fn take_operations(&mut self) -> Transaction {
        for (&reader, active) in self.readings.iter_mut().filter(|(_, active)| active.has_changed) {
            self.operations.push(store(reader, Some(&active.reading)));
            active.has_changed = false;
            if active.offsets == Offsetting::Unsaved {
                active.offsets = Offsetting::Saving;
            }
        }
        std::mem::take(&mut self.operations)
    }

    pub(super) fn committed(&mut self) {
        for active in self.readings.values_mut().filter(|active| active.offsets == Offsetting::Saving) {
            active.offsets = Offsetting::Saved;
        }
    }

    /// Sends what has been read, and asks for more. Returns whether something now waits for a commit.
    pub(super) fn step(
        &mut self,
        sources: &Sources,
        time: &mut LiveTime,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> bool {
        let mut is_urgent = false;
        for (&reader, active) in &mut self.readings {
            let outcome = match &active.query {
                Some(Query::Starts(starts)) if let Some(starts) = starts.get() => starts.map(|starts| {
                    if let Reader::CatchUp(id) = reader
                        && self.catch_ups.get(&id).is_some_and(|catch_up| !catch_up.needs.starts.is_empty())
                        && self.births.contains_key(&id.version)
                    {
                        self.operations.push(BIRTHS.set((id.version, id.index + 1), starts));
                    }
                    active.reading.from = Some(starts.clone());
                    active.offsets = Offsetting::Unsaved;
                    is_urgent = true;
                }),
                Some(Query::Piece(piece)) if let Some(piece) = piece.get() => piece.map(|piece| {
                    let Some((job, piece)) = piece.lock().ok().and_then(|mut piece| piece.take()) else { return };
                    io.append(piece.frames);
                    self.operations.extend(piece.dead_letters.finish(&mut Vec::new()));
                    piece.newest.iter().for_each(|&(stream, newest)| time.note_history(stream, newest));
                    self.shard_ends = piece.shard_ends;
                    let reading = &mut active.reading;
                    (reading.position, (reading.read, reading.total)) = (piece.position, piece.progress);
                    reading.is_done = piece.is_done;
                    active.job = Some(job).filter(|_| !piece.is_done);
                    is_urgent |= piece.is_done;
                }),
                _ => continue,
            };
            active.reading.failure = outcome.err().map(|error| error.to_string());
            if let Some(cause) = &active.reading.failure {
                tracing::warn!(cause, "kept records cannot be read");
                active.turn = Some(now.steady + RETRY_DELAY);
            }
            (active.query, active.has_changed) = (None, true);
        }
        if !io.is_stopping() {
            self.ask(sources, context, now, io);
        }
        is_urgent
    }

    /// Whether the reading may go on. A catch-up's statements must not see an event before their tables are loaded.
    fn is_ready(&self, reader: Reader, active: &Active, now: Now) -> bool {
        let is_loaded =
            |table: &LookupTable| self.readings.get(&Reader::Table(table.id())).is_none_or(|it| it.reading.is_done);
        let has_tables =
            |id| self.catch_ups.get(&id).is_some_and(|it| it.statements().flat_map(|it| it.tables()).all(is_loaded));
        !active.reading.is_done
            && active.query.is_none()
            && active.offsets == Offsetting::Saved
            && active.turn <= Some(now.steady)
            && if let Reader::CatchUp(id) = reader { has_tables(id) } else { true }
    }

    fn ask(&mut self, sources: &Sources, context: &Context, now: Now, io: &mut Io) {
        let free = MAX_QUERIES.saturating_sub(self.readings.values().filter(|it| it.query.is_some()).count());
        let ready = self.readings.iter().filter(|(reader, it)| free > 0 && self.is_ready(**reader, it, now));
        let mut ready = Vec::from_iter(ready.map(|(reader, active)| (active.turn, *reader)));
        if ready.is_empty() {
            return;
        }
        let cells = context.grid().cells().zip(context.node.cell_offsets(context.layout));
        let lag = cells
            .filter_map(|(cell, offset)| Some(self.shard_ends.get(cell.shard as usize)?.saturating_sub(offset)))
            .max();
        if lag > Some(context.settings.batching.max_lag / LAG_DIVISOR) {
            return io.wake_after(LAG_POLL_INTERVAL);
        }
        ready.sort();
        for (_, reader) in ready.into_iter().take(free) {
            let query = self.query(reader, sources, context, now, io);
            self.readings.entry(reader).and_modify(|active| {
                active.turn = Some(if query.is_some() { now.steady } else { now.steady + RETRY_DELAY });
                active.query = query;
            });
        }
    }

    /// Asks for a reading's first offsets, or else for its next piece. `None` while a topic is out of reach.
    fn query(&mut self, reader: Reader, sources: &Sources, context: &Context, now: Now, io: &mut Io) -> Option<Query> {
        if let Some(job) = self.readings.get_mut(&reader)?.job.take() {
            return Some(ask_for_piece(|| job, now, io));
        }
        let reading = self.readings[&reader].reading.clone();
        let task = self.task(reader, &reading, sources)?;
        let context = context.clone();
        let (Reader::CatchUp(id), None) = (reader, &reading.from) else {
            return Some(ask_for_piece(move || ReadingJob::new(task, &reading, &context), now, io));
        };
        let needs = self.catch_ups.get(&id)?.needs.clone();
        Some(Query::Starts(io.ask(move |log| {
            let mut starts = Offsets::default();
            for stream in &task.events {
                let ends = reading.to.0.get(&stream.id).map_or(&[][..], Vec::as_slice);
                let mut first =
                    first_needed_offsets(log, &needs, stream, (&reading.born, ends), reading.first_row, now.wall)?;
                for (partition, first) in (0..).zip(&mut first) {
                    *first = log.offset(&topic_of(&context.log, stream, partition), OffsetSpec::Start)?.max(*first);
                }
                starts.0.insert(stream.id, first);
            }
            Ok(starts)
        })))
    }

    fn task(&self, reader: Reader, reading: &Reading, sources: &Sources) -> Option<Task> {
        let (program, events, tables) = match reader {
            Reader::Table(id) => {
                let (statement, table, _) = self.tables.get(&id)?;
                (Change::of(reading.round, vec![statement.clone()]), BTreeSet::new(), vec![table.clone()])
            }
            Reader::CatchUp(id) => {
                let catch_up = self.catch_ups.get(&id)?;
                let own = catch_up.statements().flat_map(|it| it.tables()).filter(|table| catch_up.has_own(table));
                (catch_up.program(reading.round), catch_up.event_sources(), own.cloned().collect())
            }
        };
        let ids = events.iter().copied().chain(tables.iter().map(|table| table.input.id));
        let trackers = Vec::from_iter(ids.filter_map(|id| sources.get(&id)));
        if trackers.iter().any(|tracker| tracker.plan.pending_start_time.is_some()) {
            return None;
        }
        // The offsets mean nothing in a topic that the stream has switched to since.
        let stream = |id| Some(sources.get(&id).filter(|it| it.plan.version <= reading.round)?.statement.clone());
        let starts =
            |it: &&SourceTracker| (it.statement.id, it.plan.partitions.iter().map(|start| start.offset).collect());
        Some(Task {
            reader,
            program,
            events: events.into_iter().filter_map(stream).collect(),
            tables: tables.into_iter().filter_map(|table| Some((stream(table.input.id)?, table))).collect(),
            dispatched_from: Offsets(trackers.iter().map(starts).collect()),
        })
    }
}

fn ask_for_piece(job: impl FnOnce() -> ReadingJob + Send + 'static, now: Now, io: &mut Io) -> Query {
    Query::Piece(io.ask(move |log| {
        let mut job = job();
        let piece = job.step(log, now.wall)?;
        Ok(Mutex::new(Some((job, piece))))
    }))
}
