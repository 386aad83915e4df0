//! Takes one worker through its recovery and its steps, and reads its feeds between them. The node's actors and the
//! simulator both run workers through this.

use std::time::Duration;

use surmise_log::{Feed, LogError, Reader};

use crate::error::NodeError;
use crate::io::{Effects, FeedRequest, Io, Now, Refused, Worker};

/// A host steps its worker at least this often, even if nothing wakes it.
pub const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// Between two steps, feeds are read until they have given this much.
const MAX_READ_BYTES: usize = 4 << 20;

enum State<W: Worker> {
    Recovering(W::Recovery),
    Running(W),
}

/// One instance of a worker, from its writer's creation to its failure or end.
///
/// The host calls `step` and carries out the effects, again and again. It calls `finish_commit` when a commit has
/// ended, and drops the runner after any error.
pub struct Runner<W: Worker> {
    state: State<W>,
    io: Io,
    reader: Box<dyn Reader>,
    /// The feed that is read first comes first, so that rotating the list starves none.
    feeds: Vec<OpenFeed>,
    commit_outcome: Option<Result<(), Refused>>,
}

struct OpenFeed {
    feed: Box<dyn Feed>,
    /// Its `from` is the offset of the next read.
    request: FeedRequest,
}

impl<W: Worker> Runner<W> {
    /// The reader's feeds must wake the host when they have records.
    pub fn new(reader: Box<dyn Reader>) -> Self {
        let state = State::Recovering(W::Recovery::default());
        Self { state, io: Io::default(), reader, feeds: Vec::new(), commit_outcome: None }
    }

    /// The worker, once it has recovered.
    pub fn worker(&mut self) -> Option<&mut W> {
        if let State::Running(worker) = &mut self.state { Some(worker) } else { None }
    }

    pub fn step(&mut self, args: &W::Args, now: Now) -> Result<Effects, NodeError> {
        self.read_feeds()?;
        let io = &mut self.io;
        let outcome = self.commit_outcome.take();
        io.is_committing &= outcome.is_none();
        match (&mut self.state, outcome) {
            (State::Running(worker), Some(Ok(()))) => worker.committed(now, io),
            (State::Running(worker), Some(Err(refused))) => worker.refused(refused, now, io)?,
            (State::Recovering(_), Some(Err(refused))) => return Err(LogError::Refused(refused.refusal).into()),
            (State::Recovering(recovery), _) => {
                if let Some(worker) = W::recover(args, recovery, now, io)? {
                    self.state = State::Running(worker);
                }
            }
            (State::Running(_), None) => {}
        }
        if let State::Running(worker) = &mut self.state {
            worker.step(now, io)?;
        }
        Ok(std::mem::take(&mut io.effects))
    }

    /// Takes the outcome of the commit that a step asked for. The host must then step again.
    pub fn finish_commit(&mut self, outcome: Result<(), Refused>) {
        self.commit_outcome = Some(outcome);
    }

    /// Tells the worker to save what it has. The host then steps until `is_finished`.
    pub fn begin_stopping(&mut self) {
        self.io.is_stopping = true;
    }

    /// Whether the worker is stopping, and its last step left nothing to write.
    pub fn is_finished(&self) -> bool {
        let is_finished = if let State::Running(worker) = &self.state { worker.is_finished() } else { true };
        self.io.is_stopping && !self.io.is_committing && is_finished
    }

    /// Opens and closes feeds as the worker has asked, and reads those whose last read it has taken.
    fn read_feeds(&mut self) -> Result<(), LogError> {
        self.feeds.retain(|open| open.request.slot.strong_count() > 0);
        for request in self.io.new_feeds.drain(..).filter(|request| request.slot.strong_count() > 0) {
            self.feeds.push(OpenFeed { feed: self.reader.open(request.topic.clone(), request.from)?, request });
        }
        let mut bytes = 0;
        for index in 0..self.feeds.len() {
            if bytes >= MAX_READ_BYTES {
                self.feeds.rotate_left(index);
                self.io.step_again();
                break;
            }
            let OpenFeed { feed, request } = &mut self.feeds[index];
            let Some(slot) = request.slot.upgrade().filter(|slot| slot.borrow().is_none()) else { continue };
            match feed.read(request.max_bytes) {
                Ok(fetched) if fetched.next_offset <= request.from => continue,
                Ok(fetched) => {
                    request.from = fetched.next_offset;
                    bytes += fetched.byte_len();
                    slot.replace(Some(Ok(fetched)));
                }
                Err(error) => _ = slot.replace(Some(Err(error))),
            }
        }
        Ok(())
    }
}
