//! The actors. Each is a [`Worker`] in a supervised [`Shell`], with a bounded mailbox and a thread that it may block.
//!
//! Batches travel through the log, so a message only says "look again": a worker reads what is new, returns a
//! transaction, and hears when that is durable.

pub(crate) mod committer;
pub(crate) mod courier;
pub(crate) mod dispatcher;
pub(crate) mod keeper;
pub(crate) mod matcher;
pub(crate) mod snapshots;
pub(crate) mod specialists;
pub(crate) mod thinner;
pub(crate) mod timekeeper;
mod vitals;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use actix::prelude::*;
use surmise_log::{LogError, Reader, Refusal, Role, Transaction, Writer};

use crate::error::NodeError;
use crate::shared::Shared;
pub(crate) use vitals::Vitals;
use vitals::Wake;

/// How often a worker looks without being told to, which is also how often idle time moves.
const TICK: Duration = Duration::from_millis(100);
/// A worker that keeps up rests for as long as its commit took, up to this. Transactions that follow one another with
/// no pause load the broker until each is slow, and an open one hides the others' records from readers.
const LONGEST_REST: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// After a longer one it was the node that stood still, and not a stream that fell silent.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// What a worker is given to work with.
#[derive(Clone)]
pub(crate) struct Post {
    pub(crate) shared: Arc<Shared>,
    pub(crate) vitals: Arc<Vitals>,
}

impl Post {
    /// Its feeds wake the worker.
    fn reader(&self) -> Box<dyn Reader> {
        let vitals = self.vitals.clone();
        self.shared.log.reader(Arc::new(move || vitals.wake()))
    }
}

pub(crate) trait Worker: Sized + Unpin + 'static {
    /// Which one of its kind it is, or what outlives it.
    type Seat: Clone + Send + Unpin + 'static;

    /// Builds it from what the log holds.
    fn recover(post: Post, seat: Self::Seat) -> Result<Self, NodeError>;

    /// Does a bounded piece of work. If the transaction then fails, the worker is thrown away.
    fn step(&mut self) -> Result<Transaction, NodeError>;

    /// Takes out of the step's transaction what a user's topic has refused. Returns whether it could.
    fn amend(&mut self, _transaction: &mut Transaction, _refusal: &Refusal) -> bool {
        false
    }

    /// Called once the step's transaction is durable. Returns whether more work is waiting.
    fn committed(&mut self) -> bool;

    /// Whether its last step took all that had come, and what comes next can wait a little for company.
    fn may_rest(&self) -> bool {
        false
    }

    /// Says that the next step is the last.
    fn wind_up(&mut self) {}
}

pub(crate) struct Shell<W: Worker> {
    post: Post,
    seat: W::Seat,
    at_work: Option<(W, Box<dyn Writer>)>,
    not_before: Instant,
    rests_until: Instant,
}

/// An actor, and the thread that it has until this is dropped.
pub(crate) struct Hired<W: Worker> {
    address: Addr<Shell<W>>,
    pub(crate) vitals: Arc<Vitals>,
    arbiter: Arbiter,
}

impl<W: Worker> Hired<W> {
    pub(crate) fn start(shared: &Arc<Shared>, role: Role, name: String, seat: W::Seat) -> Self {
        let (arbiter, vitals) = (Arbiter::new(), Arc::new(Vitals::new(role, name)));
        shared.enrol(&vitals);
        let post = Post { shared: shared.clone(), vitals: vitals.clone() };
        let shell = move |_: &mut _| Shell {
            post,
            seat,
            at_work: None,
            not_before: Instant::now(),
            rests_until: Instant::now(),
        };
        Self { address: Supervisor::start_in_arbiter(&arbiter.handle(), shell), vitals, arbiter }
    }

    /// Runs between two steps, and is followed by one. The answer is `None` while the worker is down.
    pub(crate) fn visit<T: Send + 'static, F: FnOnce(&mut W) -> T + Send + 'static>(
        &self,
        visit: F,
    ) -> impl Future<Output = Option<T>> + use<W, T, F> {
        let request = self.address.send(Visit(Box::new(visit)));
        async { request.await.ok().flatten() }
    }

    /// Has it take a last step. Its copy of `done` is dropped once it has.
    pub(crate) fn wind_up(&self, done: &mpsc::Sender<()>) {
        self.address.do_send(WindUp(done.clone()));
    }
}

impl<W: Worker> Drop for Hired<W> {
    fn drop(&mut self) {
        self.vitals.retire();
        self.arbiter.stop();
    }
}

impl<W: Worker> Shell<W> {
    fn take_step(&mut self) -> Result<bool, NodeError> {
        let Post { shared, vitals } = &self.post;
        let (worker, writer) = match &mut self.at_work {
            Some(at_work) => at_work,
            None => {
                // The writer comes first: only once it has fenced the last one is the board the truth.
                let writer = shared.log.writer(vitals.role)?;
                self.at_work.insert((W::recover(self.post.clone(), self.seat.clone())?, writer))
            }
        };
        let (mut transaction, mut rest) = (Arc::new(worker.step()?), Duration::ZERO);
        while !transaction.is_empty() {
            let timer = shared.metrics.commit_duration.start_timer();
            match writer.commit(&transaction) {
                Ok(redone) => {
                    shared.metrics.redone.inc_by(redone.into());
                    rest = Duration::from_secs_f64(timer.stop_and_record()).min(LONGEST_REST);
                    break;
                }
                Err(LogError::Refused(refusal)) if worker.amend(Arc::make_mut(&mut transaction), &refusal) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if worker.may_rest() {
            self.rests_until = Instant::now() + rest;
        }
        Ok(worker.committed())
    }

    fn attempt<T>(
        &mut self,
        context: &mut Context<Self>,
        work: impl FnOnce(&mut Self) -> Result<T, NodeError>,
    ) -> Option<T> {
        if Instant::now() < self.not_before || self.post.vitals.is_retired() {
            return None;
        }
        let _span = tracing::info_span!("actor", name = self.post.vitals.name).entered();
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or(Err(NodeError::Panic));
        if let Err(error) = &outcome {
            self.post.vitals.report(Some(error));
            if self.at_work.take().is_some() || !error.is_passing() {
                self.post.shared.metrics.restarts.inc();
            }
            self.not_before = Instant::now() + RETRY_AFTER;
            context.stop();
        }
        outcome.ok()
    }
}

impl<W: Worker> Actor for Shell<W> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.post.vitals.mailbox.get_or_init(|| context.address().downgrade().recipient());
        context.run_interval(TICK, |shell, _| shell.post.vitals.wake());
        // A call to look that was put off is lost in a restart.
        self.post.vitals.beat();
        self.post.vitals.wake();
    }
}

impl<W: Worker> Supervised for Shell<W> {}

impl<W: Worker> Handler<Wake> for Shell<W> {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        if let Some(rest) = self.rests_until.checked_duration_since(Instant::now()) {
            context.notify_later(Wake, rest);
            return;
        }
        self.post.vitals.beat();
        let Some(has_more) = self.attempt(context, Self::take_step) else { return };
        self.post.vitals.report(None);
        if has_more {
            self.post.vitals.wake();
        }
    }
}

struct Visit<W, T>(Box<dyn FnOnce(&mut W) -> T + Send>);

impl<W, T: 'static> Message for Visit<W, T> {
    type Result = Option<T>;
}

impl<W: Worker, T: 'static> Handler<Visit<W, T>> for Shell<W> {
    type Result = Option<T>;

    fn handle(&mut self, Visit(visit): Visit<W, T>, context: &mut Context<Self>) -> Option<T> {
        self.post.vitals.wake();
        self.attempt(context, |shell| Ok(shell.at_work.as_mut().map(|(worker, _)| visit(worker))))?
    }
}

struct WindUp(mpsc::Sender<()>);

impl Message for WindUp {
    type Result = ();
}

impl<W: Worker> Handler<WindUp> for Shell<W> {
    type Result = ();

    fn handle(&mut self, WindUp(_done): WindUp, context: &mut Context<Self>) {
        if let Some((worker, _)) = &mut self.at_work {
            worker.wind_up();
            self.attempt(context, Self::take_step);
        }
        self.post.vitals.retire();
    }
}
