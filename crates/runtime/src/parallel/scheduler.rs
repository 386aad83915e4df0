//! Schedules the work of a run on its threads. Any thread may decode the next block, and each worker's own
//! thread processes all blocks in order. A thread decodes only when its worker has no block ready, so the load evens
//! out.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use surmise_engine::Router;
use surmise_event::Timestamp;
use surmise_format::Chunk;

use super::block::Block;
use super::inputs::Inputs;
use super::merger::RowMerger;
use super::report::Report;
use super::sharding::Sharding;
use super::worker::{ShardWorker, StopReason};

/// For each thread, how many blocks the input may be ahead of the slowest worker.
const QUEUED_BLOCKS_PER_THREAD: usize = 8;

/// Calls `work` for each item on a thread of its own, the first on the calling thread. The results are in item order.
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

/// What the threads of one attempt share. [`Scheduler::run`] is the entry point.
pub(super) struct Scheduler<'a> {
    pub(super) inputs: &'a Mutex<Inputs>,
    pub(super) router: &'a Router,
    pub(super) sharding: Sharding,
    pub(super) merger: &'a RowMerger<'a>,
    pub(super) report: &'a Report<'a>,
}

/// The blocks that some worker has yet to finish, numbered in the order in which they were read.
#[derive(Default)]
struct BlockQueue {
    /// The number of the first block in `blocks`.
    first: usize,
    /// Each block with the thread that filled it, or `None` while it is still being decoded.
    blocks: VecDeque<Option<(usize, Arc<Block>)>>,
    /// For each worker, the number of the block that it is processing or needs next.
    positions: Vec<usize>,
    /// How many threads are filling a block.
    decoding: usize,
    /// No thread begins a block while `blocks` has this many.
    capacity: usize,
    /// For each thread, the finished blocks that it filled, which may still be in its core's cache.
    spare_blocks: Vec<Vec<Block>>,
    input_has_ended: bool,
    is_aborted: bool,
}

/// What a thread does next.
#[expect(clippy::large_enum_variant, reason = "one is made at a time, and used at once")]
enum Task {
    /// Give this block to the thread's worker.
    Process(Arc<Block>),
    /// Fill this spare block from the input.
    Decode(Block),
    /// Sleep until the queue changes.
    Wait,
    Exit,
}

impl BlockQueue {
    /// Chooses a thread's next task. Thread `n` has worker `n`, if there are that many workers.
    fn task_for(&mut self, thread: usize) -> Task {
        let position = self.positions.get(thread);
        let next = position.and_then(|at| self.blocks.get(at - self.first));
        match next {
            _ if self.is_aborted => Task::Exit,
            Some(Some((_, block))) => Task::Process(block.clone()),
            _ if !self.input_has_ended && self.blocks.len() < self.capacity => {
                self.decoding += 1;
                Task::Decode(self.spare_blocks[thread].pop().unwrap_or_default())
            }
            _ if self.input_has_ended && (position.is_none() || self.decoding == 0) => Task::Exit,
            _ => Task::Wait,
        }
    }

    /// Adds a block that `thread` has filled. Blocks may be put out of order.
    fn put(&mut self, number: usize, thread: usize, block: Block) {
        let index = number - self.first;
        self.blocks.resize(self.blocks.len().max(index + 1), None);
        self.blocks[index] = Some((thread, Arc::new(block)));
    }

    /// Notes that a worker has finished its block, and recycles the oldest block if all workers have finished that.
    fn finish_block(&mut self, worker: usize) {
        self.positions[worker] += 1;
        if self.positions.iter().all(|&at| at > self.first) {
            self.first += 1;
            if let Some((thread, block)) = self.blocks.pop_front().flatten()
                && let Some(block) = Arc::into_inner(block)
            {
                self.spare_blocks[thread].push(block);
            }
        }
    }
}

/// Stops the other threads if its own thread fails or panics, so that none waits for that thread forever.
struct AbortGuard<'a> {
    queue: &'a Mutex<BlockQueue>,
    changed: &'a Condvar,
    merger: &'a RowMerger<'a>,
    is_armed: bool,
}

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        if self.is_armed {
            self.queue.lock().is_aborted = true;
            self.changed.notify_all();
            self.merger.abort();
        }
    }
}

impl Scheduler<'_> {
    /// Runs the workers over the whole input. If that is read speculatively, this also settles the speculation: it
    /// releases the withheld rows, or fails with `SpeculationFailed`.
    pub(super) fn run(&self, workers: &mut [ShardWorker], threads: usize) -> Result<(), StopReason> {
        let watermarks = self.inputs.lock().watermarks();
        let min_watermark = watermarks.iter().map(|(_, watermark)| *watermark).min().unwrap_or(Timestamp::END);
        for worker in workers.iter_mut() {
            worker.advance(watermarks.clone(), min_watermark, self.merger, self.report)?;
        }
        self.process_blocks(workers, threads)?;
        let mut inputs = self.inputs.lock();
        if !inputs.is_speculative() {
            return Ok(());
        }
        if let Some(error) = inputs.error.take() {
            return Err(StopReason::Failed(error));
        }
        if inputs.has_ended() {
            return self.merger.release().map_err(StopReason::Failed);
        }
        // The merger can withhold no more, so a prescan must tell whether the rest of the file keeps to the order.
        let earliest_unread = inputs.prescan(threads, self.report).map_err(StopReason::Failed)?;
        if Some(earliest_unread) < workers[0].speculative_watermark {
            return Err(StopReason::SpeculationFailed);
        }
        for worker in workers.iter_mut() {
            worker.speculative_watermark = None;
        }
        drop(inputs);
        self.merger.release().map_err(StopReason::Failed)?;
        self.run(workers, threads)
    }

    /// Starts the threads, and returns when the input ends or the merger can withhold no more. There must be at least
    /// as many threads as workers.
    fn process_blocks(&self, workers: &mut [ShardWorker], threads: usize) -> Result<(), StopReason> {
        let spare_blocks = (0..threads).map(|_| Vec::new()).collect();
        let queue = Mutex::new(BlockQueue {
            spare_blocks,
            positions: vec![0; workers.len()],
            capacity: QUEUED_BLOCKS_PER_THREAD * threads,
            ..BlockQueue::default()
        });
        let changed = Condvar::new();
        let thread_workers = workers.iter_mut().map(Some).chain(std::iter::repeat_with(|| None)).take(threads);
        let outcomes = on_threads(thread_workers.enumerate(), |(thread, worker)| {
            let mut abort_guard = AbortGuard { queue: &queue, changed: &changed, merger: self.merger, is_armed: true };
            let outcome = self.thread_loop(thread, worker, &queue, &changed);
            abort_guard.is_armed = outcome.is_err();
            outcome
        });
        outcomes.into_iter().collect()
    }

    /// One thread's loop. The queue is locked except while the thread processes, decodes or waits.
    fn thread_loop(
        &self,
        thread: usize,
        mut worker: Option<&mut ShardWorker>,
        queue: &Mutex<BlockQueue>,
        changed: &Condvar,
    ) -> Result<(), StopReason> {
        let mut chunk = Chunk::default();
        let mut locked = queue.lock();
        loop {
            match (locked.task_for(thread), &mut worker) {
                (Task::Process(block), Some(worker)) => {
                    drop(locked);
                    worker.process(&block, self.merger, self.report)?;
                    drop(block);
                    locked = queue.lock();
                    locked.finish_block(worker.number);
                    // Waking a thread for each free slot would cost more than the block that it decodes.
                    if locked.blocks.len() <= locked.capacity / 2 {
                        changed.notify_all();
                    }
                }
                (Task::Decode(mut block), _) => {
                    drop(locked);
                    let number = self.fill_block(&mut block, &mut chunk, thread);
                    locked = queue.lock();
                    locked.decoding -= 1;
                    match number {
                        Some(number) => locked.put(number, thread, block),
                        None => locked.input_has_ended = true,
                    }
                    changed.notify_all();
                }
                (Task::Wait, _) => changed.wait(&mut locked),
                (Task::Exit | Task::Process(_), _) => return Ok(()),
            }
        }
    }

    /// Reads the next chunk into `block`, and decodes and assigns its events. Returns the block's number, or `None` if
    /// the input has ended or failed, or the merger can withhold no more.
    fn fill_block(&self, block: &mut Block, chunk: &mut Chunk, thread: usize) -> Option<usize> {
        if self.merger.is_withheld_buffer_full() {
            return None;
        }
        let (number, decode_context) = self.inputs.lock().read(chunk, block, self.report)?;
        if let Some(decode_context) = &decode_context {
            block.decode(chunk, decode_context);
        }
        block.assign(self.router, self.sharding, thread);
        Some(number)
    }
}
