//! Shares a run's work among threads. Any thread decodes the next block, and each lane's own thread takes all
//! blocks in order. A thread decodes only when its lane has nothing to take, so the work evens itself out.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use surmise_engine::Router;
use surmise_event::Timestamp;
use surmise_format::Chunk;

use super::block::{Block, Sharing};
use super::inputs::Inputs;
use super::lane::{Lane, Stop};
use super::report::Report;
use super::writer::RowWriter;

/// How many blocks may lie between the slowest lane and the input, for each thread.
const BLOCKS_AHEAD: usize = 8;

/// Does the work for each item on a thread of its own, the first on this one.
pub(super) fn on_threads<I: Send, T: Send>(items: impl IntoIterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let mut items = items.into_iter();
    let work = &work;
    std::thread::scope(|scope| {
        let own = items.next();
        let others: Vec<_> = items.map(|item| scope.spawn(move || work(item))).collect();
        let joined =
            others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        own.map(work).into_iter().chain(joined).collect()
    })
}

pub(super) struct Crew<'a> {
    pub(super) inputs: &'a Mutex<Inputs>,
    pub(super) router: &'a Router,
    pub(super) sharing: Sharing,
    pub(super) writer: &'a RowWriter,
    pub(super) report: &'a Report,
}

/// The blocks that some lane has yet to finish.
#[derive(Default)]
struct Belt {
    /// The number of the first.
    first: usize,
    /// Each with the thread that filled it, or `None` while one is at it.
    blocks: VecDeque<Option<(usize, Arc<Block>)>>,
    /// For each lane, the number of the block that it is at.
    lanes: Vec<usize>,
    decoding: usize,
    room: usize,
    /// For each thread, the blocks that it has filled before, whose memory its core may still have.
    spare: Vec<Vec<Block>>,
    input_has_ended: bool,
    is_abandoned: bool,
}

#[expect(clippy::large_enum_variant, reason = "one is made at a time, and used at once")]
enum Task {
    Take(Arc<Block>),
    Decode(Block),
    Rest,
    Leave,
}

impl Belt {
    /// The first threads have the lanes of their own numbers.
    fn task_for(&mut self, thread: usize) -> Task {
        let lane = self.lanes.get(thread);
        let next = lane.and_then(|at| self.blocks.get(at - self.first));
        match next {
            _ if self.is_abandoned => Task::Leave,
            Some(Some((_, block))) => Task::Take(block.clone()),
            _ if !self.input_has_ended && self.blocks.len() < self.room => {
                self.decoding += 1;
                Task::Decode(self.spare[thread].pop().unwrap_or_default())
            }
            _ if self.input_has_ended && (lane.is_none() || self.decoding == 0) => Task::Leave,
            _ => Task::Rest,
        }
    }

    fn put(&mut self, number: usize, thread: usize, block: Block) {
        let place = number - self.first;
        self.blocks.resize(self.blocks.len().max(place + 1), None);
        self.blocks[place] = Some((thread, Arc::new(block)));
    }

    fn move_on(&mut self, lane: usize) {
        self.lanes[lane] += 1;
        if self.lanes.iter().all(|&at| at > self.first) {
            self.first += 1;
            if let Some((thread, block)) = self.blocks.pop_front().flatten() {
                self.spare[thread].extend(Arc::into_inner(block));
            }
        }
    }
}

/// Stops the other threads if its own fails or panics.
struct Alarm<'a> {
    belt: &'a Mutex<Belt>,
    changed: &'a Condvar,
    writer: &'a RowWriter,
    is_armed: bool,
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if self.is_armed {
            self.belt.lock().is_abandoned = true;
            self.changed.notify_all();
            self.writer.abandon();
        }
    }
}

impl Crew<'_> {
    /// Takes every block through every lane, and lets out the rows that rest on trust once that has proved right.
    pub(super) fn finish(&self, lanes: &mut [Lane], threads: usize) -> Result<(), Stop> {
        let marks = self.inputs.lock().marks();
        let least = marks.iter().map(|(_, mark)| *mark).min().unwrap_or(Timestamp::END);
        lanes.iter_mut().try_for_each(|lane| lane.advance(marks.clone(), least, self.writer, self.report))?;
        self.work(lanes, threads)?;
        let mut inputs = self.inputs.lock();
        if !inputs.is_trusted() {
            return Ok(());
        }
        if let Some(failure) = inputs.failure.take() {
            return Err(Stop::Failed(failure));
        }
        if inputs.has_ended() {
            return self.writer.release().map_err(Stop::Failed);
        }
        if Some(inputs.survey(threads, self.report).map_err(Stop::Failed)?) < lanes[0].trusted {
            return Err(Stop::Distrust);
        }
        lanes.iter_mut().for_each(|lane| lane.trusted = None);
        drop(inputs);
        self.writer.release().map_err(Stop::Failed)?;
        self.finish(lanes, threads)
    }

    /// Takes blocks through every lane, until the input ends or the writer can withhold no more.
    /// There are at least as many threads as lanes.
    fn work(&self, lanes: &mut [Lane], threads: usize) -> Result<(), Stop> {
        let spare = (0..threads).map(|_| Vec::new()).collect();
        let belt =
            Mutex::new(Belt { spare, lanes: vec![0; lanes.len()], room: BLOCKS_AHEAD * threads, ..Belt::default() });
        let changed = Condvar::new();
        let hands = lanes.iter_mut().map(Some).chain(std::iter::repeat_with(|| None)).take(threads);
        let outcomes = on_threads(hands.enumerate(), |hand| {
            let mut alarm = Alarm { belt: &belt, changed: &changed, writer: self.writer, is_armed: true };
            self.serve(hand, &belt, &changed).inspect(|()| alarm.is_armed = false)
        });
        outcomes.into_iter().collect()
    }

    fn serve(
        &self,
        (thread, mut lane): (usize, Option<&mut Lane>),
        belt: &Mutex<Belt>,
        changed: &Condvar,
    ) -> Result<(), Stop> {
        let mut chunk = Chunk::default();
        let mut held = belt.lock();
        loop {
            match (held.task_for(thread), &mut lane) {
                (Task::Take(block), Some(lane)) => {
                    drop(held);
                    lane.take(&block, self.writer, self.report)?;
                    drop(block);
                    held = belt.lock();
                    held.move_on(lane.number);
                    // Waking a thread for each block would cost more than it decodes.
                    if held.blocks.len() <= held.room / 2 {
                        changed.notify_all();
                    }
                }
                (Task::Decode(mut block), _) => {
                    drop(held);
                    let read = || self.inputs.lock().read(&mut chunk, &mut block, self.report);
                    let begun = (!self.writer.can_withhold_no_more()).then(read).flatten();
                    if let Some((_, undecoded)) = &begun {
                        undecoded.iter().for_each(|undecoded| block.decode(&chunk, undecoded));
                        block.deal(self.router, self.sharing, thread);
                    }
                    held = belt.lock();
                    held.decoding -= 1;
                    match begun {
                        Some((number, _)) => held.put(number, thread, block),
                        None => held.input_has_ended = true,
                    }
                    changed.notify_all();
                }
                (Task::Rest, _) => changed.wait(&mut held),
                (Task::Leave | Task::Take(_), _) => return Ok(()),
            }
        }
    }
}
