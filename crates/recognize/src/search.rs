//! Looks for the next match of one partition, as a Pike VM does.
//!
//! A **thread** is one way to match the rows so far. All threads take each row together, and stay in order of
//! preference. One that completes a match ends those after it, and the match stands once those before it have failed.
//! Of two threads with the same position and memory only the first is kept, since they have the same future.
//!
//! A search follows one start, because the rows after it matter only if it fails. After a long failure it follows every
//! start at once, so that it does not pass over the same rows once for each of them. A thread then also stands for
//! the later starts whose threads were dropped as equal. If `WITHIN` runs out for its own start, it goes on for those.
//! Such threads can tell that a match exists but not which is preferred, so the search then goes over the rows again.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};
use surmise_event::{Timestamp, Value};
use surmise_lang::plan::{Recognition, Target};

use crate::reading::{Reader, View, push_empty_memory};
use crate::recognizer::{Context, MAX_STEPS_AT_ONCE, MAX_THREADS, Shared, TooAmbiguous};
use crate::rows::{Awaited, Rows};

/// A failure over more rows than this is long.
const MAX_SHORT_FAILURE: u64 = 8;
/// Up to this many threads are compared with each other, and more are found by hash.
const MAX_SCANNED_THREADS: usize = 8;
/// The position of a thread that waits for the partition to end.
const AT_END: u32 = u32::MAX;
/// The path that has no rows.
const EMPTY_PATH: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Thread {
    /// Where the next row will be tested.
    position: u32,
    /// The number of its first row.
    start: u64,
    /// The latest start that it stands for.
    latest_start: u64,
    /// The index of the node of its last row.
    path: u32,
    /// The index of its memory's first slot.
    memory: u32,
}

/// One row of a path. Paths share the nodes of their common beginning.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Node {
    before: u32,
    position: u32,
}

/// The threads that wait for one row, with the most preferred first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Generation {
    threads: Vec<Thread>,
    memories: Vec<Value>,
}

/// Buffers that all the searches of a statement use in turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scratch {
    next: Generation,
    /// The index of a thread of `next` for each hash of a position and a memory, once there are many.
    indexes: HashMap<u64, usize>,
    slots: Vec<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Search {
    generation: Generation,
    nodes: Vec<Node>,
    /// How many nodes there were when the unused ones were last dropped.
    nodes_after_sweep: usize,
    /// The start and the path of the best match so far.
    best: Option<(u64, u32)>,
    /// The number of the row that the threads wait for.
    next_row: u64,
    /// The first row that has not been tried as a start.
    next_start: u64,
    follows_every_start: bool,
    /// While every start is followed: `WITHIN` has run out for those before this row. It is 0 until it has for one.
    expired_before: u64,
}

/// Where a search has stopped.
pub(crate) enum Outcome {
    /// It needs more rows, or more time.
    Waiting,
    /// The best match starts at this row, and no better one can come.
    Found(u64),
}

impl Search {
    /// Drops every thread, so that the next match starts at `row` or later.
    pub(crate) fn restart(&mut self, row: u64) {
        self.generation.threads.clear();
        self.generation.memories.clear();
        self.nodes.clear();
        if self.nodes.capacity() > 256 {
            *self = Self::default();
        }
        (self.best, self.nodes_after_sweep, self.follows_every_start) = (None, 0, false);
        (self.next_row, self.next_start, self.expired_before) = (row, row, 0);
    }

    /// No match that is still to be found starts before this row.
    pub(crate) fn earliest_start(&self) -> u64 {
        let of_threads = self.generation.threads.first().map(|thread| thread.start.max(self.expired_before));
        of_threads.or(self.best.map(|(start, _)| start)).unwrap_or(self.next_start)
    }

    /// The time from which no row can join the most preferred threads.
    #[inline]
    pub(crate) fn deadline(&self, context: &Context<'_>, rows: &Rows) -> Option<Timestamp> {
        let within = context.within.filter(|_| !self.generation.threads.is_empty())?;
        Some(rows.at(self.earliest_start()).time().plus(within))
    }

    pub(crate) fn state_size(&self) -> usize {
        self.generation.threads.len() + self.generation.memories.len() / 8 + self.nodes.len() / 16
    }

    /// The position at which each thread waits for a row.
    pub(crate) fn positions(&self) -> impl Iterator<Item = u32> {
        self.generation.threads.iter().map(|thread| thread.position).filter(|&position| position != AT_END)
    }

    /// The position of each row of the best match, from the last row to the first.
    pub(crate) fn best_path(&self) -> impl Iterator<Item = u32> {
        path_of(&self.nodes, self.best.map_or(EMPTY_PATH, |(_, path)| path))
    }

    /// Goes on as far as the rows allow. No row that has yet to come is before `now`.
    pub(crate) fn proceed(
        &mut self,
        context: &Context<'_>,
        (rows, match_number): (&mut Rows, i64),
        now: Timestamp,
        shared: &mut Shared,
    ) -> Result<Outcome, TooAmbiguous> {
        loop {
            if self.generation.threads.is_empty() {
                if let Some((start, _)) = self.best {
                    return Ok(Outcome::Found(start));
                }
                let was_long = self.next_row > self.next_start + MAX_SHORT_FAILURE;
                self.restart(self.next_start);
                self.follows_every_start = was_long;
                if self.next_start == rows.end() {
                    return Ok(Outcome::Waiting);
                }
                self.add_start(context.plan);
                continue;
            }
            let time = rows.get(self.next_row).map(|row| row.time());
            let has_expired = self.deadline(context, rows).is_some_and(|deadline| time.unwrap_or(now) >= deadline);
            let earliest = self.earliest_start();
            if has_expired && self.follows_every_start {
                shared.steps += self.generation.threads.len();
                self.expire(earliest);
                continue;
            }
            let threads = &mut self.generation.threads;
            match time {
                None if rows.has_ended => {
                    let at_end = threads.drain(..).find(|thread| thread.position == AT_END);
                    self.best = at_end.map(|thread| (thread.start, thread.path)).or(self.best);
                }
                None => {
                    if has_expired {
                        threads.retain(|thread| thread.position == AT_END);
                    }
                    if !threads.is_empty() {
                        return Ok(Outcome::Waiting);
                    }
                }
                Some(_) if has_expired => threads.clear(),
                Some(_) => {
                    if self.follows_every_start && self.best.is_none() && self.next_start == self.next_row {
                        self.add_start(context.plan);
                    }
                    shared.steps += self.generation.threads.len() * (1 + context.plan.remembered.width / 8);
                    if self.step(context, (rows, match_number), shared).is_err() {
                        return Ok(Outcome::Waiting);
                    }
                    if self.generation.threads.len() > MAX_THREADS || shared.steps > MAX_STEPS_AT_ONCE {
                        return Err(TooAmbiguous);
                    }
                }
            }
            if self.best.is_some() && self.expired_before > 0 {
                self.restart(earliest);
            }
        }
    }

    /// Gives up the earliest start that is followed, since no row can join it any more.
    fn expire(&mut self, start: u64) {
        let threads = &mut self.generation.threads;
        // The paths of expired starts are of no use, and must not grow for ever.
        let has_long_paths = start - threads[0].start > self.next_row - start + 64;
        if has_long_paths || self.best.is_some() || threads.iter().any(|thread| thread.position == AT_END) {
            return self.restart(start);
        }
        threads.retain(|thread| thread.latest_start > start);
        self.expired_before = start + 1;
    }

    /// Adds the threads that start at the next row, as the least preferred.
    fn add_start(&mut self, plan: &Recognition) {
        let Generation { threads, memories } = &mut self.generation;
        let (start, memory) = (self.next_start, memories.len() as u32);
        push_empty_memory(&plan.remembered, memories);
        self.next_start += 1;
        for target in if start == 0 { &plan.automaton.first_targets } else { &plan.automaton.start_targets } {
            match *target {
                Target::Position(position) => {
                    threads.push(Thread { position, start, latest_start: start, path: EMPTY_PATH, memory });
                }
                Target::Match => self.best = Some((start, EMPTY_PATH)),
                // A match starts at a row, so the partition does not end there.
                Target::MatchAtEnd => {}
            }
        }
    }

    /// Gives the next row to every thread. It changes no thread if a condition reads a row that has yet to come.
    fn step(
        &mut self,
        context: &Context<'_>,
        (rows, match_number): (&mut Rows, i64),
        shared: &mut Shared,
    ) -> Result<(), Awaited> {
        let (plan, row, width) = (context.plan, self.next_row, context.plan.remembered.width);
        let Shared { search: scratch, taken, steps, .. } = shared;
        scratch.clear();
        let (mut best, old_nodes) = (self.best, self.nodes.len());
        'threads: for thread in self.generation.threads.iter().filter(|thread| thread.position != AT_END) {
            let position = &plan.automaton.positions[thread.position as usize];
            let (memory, tested) = (scratch.next.memories.len(), (row, position.variable));
            let reader = Reader { context, rows, match_number };
            scratch.next.memories.extend_from_slice(&self.generation.memories[thread.memory as usize..][..width]);
            reader.take_in(&plan.remembered, &mut scratch.next.memories[memory..], tested);
            let variable_at = |number: u64| {
                let mut path = std::iter::once(thread.position).chain(path_of(&self.nodes, thread.path));
                Some(plan.automaton.positions[path.nth(row.checked_sub(number)? as usize)? as usize].variable)
            };
            let view = View {
                memory: &scratch.next.memories[memory..],
                tested: Some(tested),
                bound: &[],
                variable_at: &variable_at,
            };
            match satisfies(&reader, position.variable, &view, &mut scratch.slots) {
                Ok(true) => {}
                Ok(false) => {
                    scratch.next.memories.truncate(memory);
                    continue;
                }
                Err(awaited) => {
                    self.nodes.truncate(old_nodes);
                    return Err(awaited);
                }
            }
            taken[position.variable] += u64::from(rows.mark(row, position.variable));
            let path = self.nodes.len() as u32;
            self.nodes.push(Node { before: thread.path, position: thread.position });
            *steps += position.targets.len() / 4;
            for target in &position.targets {
                let position = match *target {
                    Target::Position(position) => position,
                    Target::MatchAtEnd => AT_END,
                    Target::Match => {
                        best = Some((thread.start, path));
                        break 'threads;
                    }
                };
                scratch.add(Thread { position, path, memory: memory as u32, ..*thread }, plan);
            }
            if scratch.next.threads.len() > MAX_THREADS {
                break;
            }
        }
        std::mem::swap(&mut self.generation, &mut scratch.next);
        (self.best, self.next_row) = (best, row + 1);
        if self.nodes.len() > 2 * self.nodes_after_sweep + 1_024 {
            self.sweep_nodes();
        }
        Ok(())
    }

    /// Drops the nodes that are on no path. A node comes after the one before it, so one pass each way is enough.
    #[cold]
    fn sweep_nodes(&mut self) {
        let mut is_used = vec![false; self.nodes.len()];
        let threads = self.generation.threads.iter_mut().map(|thread| &mut thread.path);
        let mut paths = Vec::from_iter(threads.chain(self.best.iter_mut().map(|(_, path)| path)));
        paths.retain(|path| **path != EMPTY_PATH);
        paths.iter().for_each(|path| is_used[**path as usize] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if is_used[index] && node.before != EMPTY_PATH {
                is_used[node.before as usize] = true;
            }
        }
        let mut new_indexes = Vec::with_capacity(is_used.len());
        let mut kept = 0;
        self.nodes.retain_mut(|node| {
            let is_kept = is_used[new_indexes.len()];
            node.before = new_indexes.get(node.before as usize).copied().unwrap_or(EMPTY_PATH);
            new_indexes.push(kept);
            kept += u32::from(is_kept);
            is_kept
        });
        paths.into_iter().for_each(|path| *path = new_indexes[*path as usize]);
        self.nodes_after_sweep = self.nodes.len();
    }
}

fn path_of(nodes: &[Node], last: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(nodes.get(last as usize), |node| nodes.get(node.before as usize)).map(|node| node.position)
}

/// Whether the tested row satisfies the variable. One conjunct that fails decides, even if another must wait.
#[inline]
fn satisfies(reader: &Reader<'_>, variable: usize, view: &View<'_>, slots: &mut Vec<Value>) -> Result<bool, Awaited> {
    let mut verdict = Ok(true);
    for conjunct in &reader.context.plan.variables[variable].conjuncts {
        match reader.value(conjunct, [view, view], slots) {
            Ok(Value::Bool(true)) => {}
            Ok(_) => return Ok(false),
            Err(awaited) => verdict = Err(awaited),
        }
    }
    verdict
}

impl Scratch {
    #[inline]
    fn clear(&mut self) {
        // The buffers pass from key to key, so those of one large search must not stay.
        if self.next.threads.capacity() > 64 + 4 * self.next.threads.len() {
            *self = Self::default();
        }
        self.next.threads.clear();
        self.next.memories.clear();
        if !self.indexes.is_empty() {
            self.indexes = HashMap::default();
        }
    }

    /// Adds a thread, unless an equivalent one is there.
    #[inline]
    fn add(&mut self, thread: Thread, plan: &Recognition) {
        let Generation { threads, memories } = &mut self.next;
        let state = |thread: &Thread| (thread.position, &memories[thread.memory as usize..][..plan.remembered.width]);
        let is_equivalent = |other: &Thread| state(other) == state(&thread);
        let find = || {
            let scanned = &threads[..threads.len().min(MAX_SCANNED_THREADS)];
            scanned.iter().position(is_equivalent).or_else(|| {
                let hash =
                    (scanned.len() == MAX_SCANNED_THREADS).then(|| FixedState::default().hash_one(state(&thread)))?;
                let index = *self.indexes.entry(hash).or_insert(threads.len());
                threads.get(index).is_some_and(is_equivalent).then_some(index)
            })
        };
        match (!plan.reads_whole_path).then(find).flatten() {
            Some(index) => threads[index].latest_start = threads[index].latest_start.max(thread.latest_start),
            None => threads.push(thread),
        }
    }
}
