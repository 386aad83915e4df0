//! The actors. Each has a thread of its own and a bounded mailbox, and is supervised.
//!
//! All but the committer are a [`Worker`] in a [`Shell`]. Batches travel through the log, so a message only says
//! "look again": a worker reads what is new, returns a transaction, and hears when that is durable.

pub(crate) mod committer;
pub(crate) mod dispatcher;
pub(crate) mod keeper;
pub(crate) mod matcher;
mod snapshots;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use surmise_log::Transaction;

use crate::error::NodeError;
use crate::shared::Shared;

/// How often a worker looks without being told to, which is also how often idle time moves.
const TICK: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) trait Worker: Sized + Unpin + 'static {
    /// Which one of its kind it is.
    type Seat: Clone + Send + Unpin + 'static;

    /// Builds it from what the log holds.
    fn recover(shared: &Arc<Shared>, seat: Self::Seat) -> Result<Self, NodeError>;

    /// Does a bounded piece of work. If the transaction then fails, the worker is thrown away.
    fn step(&mut self) -> Result<Transaction, NodeError>;

    /// Called once the step's transaction is durable. Returns whether more work is waiting.
    fn committed(&mut self) -> bool;
}

pub(crate) struct Shell<W: Worker> {
    shared: Arc<Shared>,
    name: String,
    seat: W::Seat,
    worker: Option<W>,
    not_before: Instant,
}

impl<W: Worker> Shell<W> {
    pub(crate) fn start(shared: &Arc<Shared>, name: String, seat: W::Seat, arbiter: &Arbiter) -> Addr<Self> {
        let shared = shared.clone();
        Supervisor::start_in_arbiter(&arbiter.handle(), move |_| Self {
            shared,
            name,
            seat,
            worker: None,
            not_before: Instant::now(),
        })
    }

    /// Lets the worker do something, after recovering it if need be. `None` if it is down, or has just failed.
    fn attempt<T>(
        &mut self,
        context: &mut Context<Self>,
        work: impl FnOnce(&mut W) -> Result<T, NodeError>,
    ) -> Option<T> {
        if Instant::now() < self.not_before {
            return None;
        }
        let _span = tracing::info_span!("actor", name = self.name).entered();
        let outcome = catch_unwind(AssertUnwindSafe(|| match &mut self.worker {
            Some(worker) => work(worker),
            None => work(self.worker.insert(W::recover(&self.shared, self.seat.clone())?)),
        }));
        match outcome {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(error)) => self.fail(error.to_string(), context),
            Err(_) => self.fail("it panicked".to_owned(), context),
        }
        None
    }

    fn fail(&mut self, fault: String, context: &mut Context<Self>) {
        self.shared.report(&self.name, Some(fault));
        (self.worker, self.not_before) = (None, Instant::now() + RETRY_AFTER);
        context.stop();
    }
}

impl<W: Worker> Actor for Shell<W> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.notify(Wake);
        context.run_interval(TICK, |_, context| _ = context.address().try_send(Wake));
    }
}

impl<W: Worker> Supervised for Shell<W> {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.shared.metrics.restarts.inc();
    }
}

pub(crate) struct Wake;

impl Message for Wake {
    type Result = ();
}

impl<W: Worker> Handler<Wake> for Shell<W> {
    type Result = AtomicResponse<Self, ()>;

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) -> Self::Result {
        let Some(transaction) = self.attempt(context, W::step) else {
            return AtomicResponse::new(Box::pin(fut::ready(())));
        };
        let shared = self.shared.clone();
        let commit = async move { if transaction.is_empty() { Ok(()) } else { shared.commit(transaction).await } };
        AtomicResponse::new(Box::pin(commit.into_actor(self).map(|outcome, shell, context| match outcome {
            Err(error) => shell.fail(error.to_string(), context),
            Ok(()) => {
                shell.shared.report(&shell.name, None);
                if shell.attempt(context, |worker| Ok(worker.committed())) == Some(true) {
                    _ = context.address().try_send(Wake);
                }
            }
        })))
    }
}

/// Runs between two steps. The answer is `None` while the worker is down.
pub(crate) struct Visit<W, T>(pub(crate) Box<dyn FnOnce(&mut W) -> T + Send>);

impl<W, T: 'static> Message for Visit<W, T> {
    type Result = Option<T>;
}

impl<W: Worker, T: 'static> Handler<Visit<W, T>> for Shell<W> {
    type Result = Option<T>;

    fn handle(&mut self, Visit(visit): Visit<W, T>, context: &mut Context<Self>) -> Option<T> {
        self.attempt(context, |worker| Ok(visit(worker)))
    }
}
