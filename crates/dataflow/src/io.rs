//! What a worker is, and how it asks for I/O without doing any.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use surmise_event::Timestamp;
use surmise_log::{Batch, Fetched, Log, LogError, Refusal, Topic, Transaction};

use crate::error::NodeError;
use crate::report::Report;

/// The time of one step.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall clock, which may jump.
    pub wall: Timestamp,
    /// The monotonic clock, which times every wait.
    pub steady: Instant,
}

impl Now {
    pub fn since(self, earlier: Instant) -> Duration {
        self.steady.saturating_duration_since(earlier)
    }

    /// Whether `moment` is at least `age` ago, or has never happened.
    pub fn is_past(self, moment: Option<Instant>, age: Duration) -> bool {
        moment.is_none_or(|moment| self.since(moment) >= age)
    }
}

/// The logic of one actor.
///
/// The host opens a writer, which fences the actor's previous instance, and calls `recover` until that gives a worker.
/// It then calls `step` whenever something may have changed. After an error or a panic, in the worker or in the I/O
/// that it asked for, the host drops the worker and starts again.
pub trait Worker: Sized + 'static {
    /// What the host keeps across restarts: the worker's task slot, for example.
    type Args;
    /// The state of a recovery that takes several steps.
    type Recovery: Default;

    /// Takes one step towards building the worker from what the log holds.
    fn recover(
        args: &Self::Args,
        recovery: &mut Self::Recovery,
        now: Now,
        io: &mut Io,
    ) -> Result<Option<Self>, NodeError>;

    /// Does a bounded piece of work.
    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError>;

    /// Called before the first step after the worker's transaction has become durable.
    fn committed(&mut self, _now: Now, _io: &mut Io) {}

    /// Called instead of `committed` if the log has refused the transaction. The worker may commit a part of it again.
    fn refused(&mut self, refused: Refused, _now: Now, _io: &mut Io) -> Result<(), NodeError> {
        Err(LogError::Refused(refused.refusal).into())
    }

    /// Whether a worker that is stopping has nothing more to write.
    fn is_finished(&self) -> bool {
        true
    }
}

/// A transaction that the log refused, so that none of it was written.
#[derive(Debug)]
pub struct Refused {
    pub refusal: Refusal,
    pub transaction: Transaction,
}

/// A call that may block on the log. The host runs it on another thread, and then wakes the worker.
pub type Query = Box<dyn FnOnce(&dyn Log) + Send>;

/// What one step asks of its host.
#[derive(Default)]
pub struct Effects {
    /// The host appends these first, and takes no further step until all are durable.
    pub appends: Vec<(Topic, Batch)>,
    /// The host then starts this commit, and goes on stepping while it runs.
    pub commit: Option<Transaction>,
    pub queries: Vec<Query>,
    pub reports: Vec<Report>,
    /// The latest time for the next step, if the worker needs one before the next tick.
    pub wake_after: Option<Duration>,
}

/// Collects a step's [`Effects`].
#[derive(Default)]
pub struct Io {
    pub(crate) effects: Effects,
    pub(crate) new_feeds: Vec<FeedRequest>,
    pub(crate) is_committing: bool,
    pub(crate) is_stopping: bool,
}

type FeedSlot = RefCell<Option<Result<Fetched, LogError>>>;

/// A feed that a worker has asked for.
pub(crate) struct FeedRequest {
    pub(crate) topic: Topic,
    pub(crate) from: u64,
    pub(crate) max_bytes: usize,
    pub(crate) slot: Weak<FeedSlot>,
}

/// A worker's end of a feed, which holds at most one read. Dropping it closes the feed.
pub struct FeedHandle(Rc<FeedSlot>);

impl FeedHandle {
    /// Takes the read that came before this step, if any did. The feed is read again before the next step.
    pub fn take(&self) -> Result<Option<Fetched>, LogError> {
        self.0.take().transpose()
    }
}

/// The answer to a query, once it has come.
pub struct Pending<T>(Arc<OnceLock<Result<T, NodeError>>>);

impl<T> Clone for Pending<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Pending<T> {
    pub fn get(&self) -> Option<Result<&T, NodeError>> {
        self.0.get().map(|answer| answer.as_ref().map_err(Clone::clone))
    }

    pub fn is_answered(&self) -> bool {
        self.0.get().is_some()
    }
}

/// One item of the answer to a query that was made for several.
#[derive(Clone)]
pub(crate) struct SharedAnswer<T> {
    pub(crate) all: Pending<Vec<T>>,
    pub(crate) index: usize,
}

impl<T: Copy> SharedAnswer<T> {
    pub(crate) fn get(&self) -> Option<Result<T, NodeError>> {
        self.all.get().map(|all| all.map(|all| all[self.index]))
    }
}

impl SharedAnswer<u64> {
    /// Whether the answer has come, and is an end offset that `offset` has reached.
    pub(crate) fn is_reached_by(&self, offset: u64) -> bool {
        matches!(self.get(), Some(Ok(end)) if end <= offset)
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.get(), Some(Err(_)))
    }
}

impl Io {
    /// Opens a feed, each of whose reads has up to about `max_bytes`.
    pub fn open(&mut self, topic: Topic, from: u64, max_bytes: usize) -> FeedHandle {
        let slot = Rc::default();
        self.new_feeds.push(FeedRequest { topic, from, max_bytes, slot: Rc::downgrade(&slot) });
        self.step_again();
        FeedHandle(slot)
    }

    pub fn ask<T: Send + Sync + 'static>(
        &mut self,
        query: impl FnOnce(&dyn Log) -> Result<T, NodeError> + Send + 'static,
    ) -> Pending<T> {
        let pending = Pending(Arc::default());
        let answer = pending.0.clone();
        self.effects.queries.push(Box::new(move |log| {
            // Without an answer, the worker would wait for ever.
            _ = answer.set(catch_unwind(AssertUnwindSafe(|| query(log))).unwrap_or(Err(NodeError::Panic)));
        }));
        pending
    }

    /// Appends outside any transaction. The records are durable before this step's commit starts, and before the next
    /// step.
    pub fn append(&mut self, appends: impl IntoIterator<Item = (Topic, Batch)>) {
        self.effects.appends.extend(appends);
    }

    /// Commits a transaction, unless it is empty. A worker has one commit under way at most.
    pub fn commit(&mut self, transaction: Transaction) {
        assert!(!self.is_committing, "a commit is under way");
        self.is_committing = !transaction.is_empty();
        self.effects.commit = Some(transaction).filter(|_| self.is_committing);
    }

    pub fn is_committing(&self) -> bool {
        self.is_committing
    }

    /// Whether the worker should take no new input, and save what it has.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Passes something on for the node's metrics and status, once this step's appends are durable.
    pub fn report(&mut self, report: Report) {
        self.effects.reports.push(report);
    }

    pub fn step_again(&mut self) {
        self.wake_after(Duration::ZERO);
    }

    pub fn wake_after(&mut self, delay: Duration) {
        self.effects.wake_after = Some(self.effects.wake_after.map_or(delay, |earlier| earlier.min(delay)));
    }
}
