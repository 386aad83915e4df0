//! The actors, and the host that runs each of them.
//!
//! An actor's logic is a [`Worker`]. It runs in a supervised [`ActorHost`], with a bounded mailbox and a thread that it
//! may block, and is owned through an [`ActorHandle`]. Batches travel through the log, so a message only tells the
//! worker to take a step.

pub(crate) mod catalog_manager;
pub(crate) mod committer;
pub(crate) mod coordinator;
pub(crate) mod dispatcher;
pub(crate) mod edge_controller;
mod health;
pub(crate) mod job_pool;
pub(crate) mod matcher;
pub(crate) mod snapshots;
pub(crate) mod webhook_sink;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use actix::ActorContext as _;
use actix::prelude::*;
use surmise_log::{LogError, Reader, Refusal, Role, Transaction, Writer};

use crate::error::NodeError;
use crate::shared::Shared;
pub(crate) use health::ActorHealth;
use health::Wake;

/// A worker steps this often even if nothing wakes it. This is also how often the watermarks of idle streams move.
const TICK_INTERVAL: Duration = Duration::from_millis(100);
/// A worker that has caught up lingers for as long as its commit took, up to this. Back-to-back transactions load the
/// broker until each is slow, and an open transaction hides the others' records from readers.
const MAX_LINGER: Duration = Duration::from_millis(50);
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// A longer gap between two steps means that the node stalled, so the gap does not count as a stream's idle time.
const MAX_STEP_GAP: Duration = Duration::from_secs(3);

/// A worker's access to the node's shared state and to its own health record.
#[derive(Clone)]
pub(crate) struct ActorContext {
    pub(crate) shared: Arc<Shared>,
    pub(crate) health: Arc<ActorHealth>,
}

impl ActorContext {
    /// A log reader whose feeds wake this worker when they have new records.
    fn reader(&self) -> Box<dyn Reader> {
        let health = self.health.clone();
        self.shared.log.reader(Arc::new(move || health.wake()))
    }
}

/// The logic of one actor.
///
/// The host opens a writer, which fences the actor's previous instance, and calls `recover`. Then, each time it is
/// woken, it calls `step`, commits the returned transaction, and calls `committed`. After an error or a panic, it drops
/// the worker and starts again with `recover`.
pub(crate) trait Worker: Sized + Unpin + 'static {
    /// The arguments of `recover`, which the host keeps across restarts: the worker's cell, for example.
    type Args: Clone + Send + Unpin + 'static;

    /// Builds the worker from what the log holds.
    fn recover(context: ActorContext, args: Self::Args) -> Result<Self, NodeError>;

    /// Does a bounded piece of work, and returns what to commit. If the commit fails, the worker is dropped.
    fn step(&mut self) -> Result<Transaction, NodeError>;

    /// Removes from the step's transaction the operations that the log refused. Returns true if it removed any, and the
    /// host then commits the rest.
    fn remove_refused(&mut self, _transaction: &mut Transaction, _refusal: &Refusal) -> bool {
        false
    }

    /// Called once the step's transaction is durable. Returns whether more work is waiting.
    fn committed(&mut self) -> bool;

    /// Whether the last step read all that was available, so that the next step may wait to get a larger batch.
    fn may_linger(&self) -> bool {
        false
    }

    /// Tells the worker that its next step is the last.
    fn shut_down(&mut self) {}
}

/// The actix actor that drives one [`Worker`], commits its transactions, and restarts it after a failure.
pub(crate) struct ActorHost<W: Worker> {
    context: ActorContext,
    args: W::Args,
    /// The worker and its writer. `None` before the first step and after a failure.
    running: Option<(W, Box<dyn Writer>)>,
    /// After a failure, no work is done before this time.
    restart_at: Instant,
    /// The next step waits until this time.
    linger_until: Instant,
}

/// The owner's handle to a running actor. Dropping it stops the actor's thread.
pub(crate) struct ActorHandle<W: Worker> {
    address: Addr<ActorHost<W>>,
    pub(crate) health: Arc<ActorHealth>,
    arbiter: Arbiter,
}

impl<W: Worker> ActorHandle<W> {
    /// Starts an actor on a new thread. `name` identifies it in logs and health reports.
    pub(crate) fn start(shared: &Arc<Shared>, role: Role, name: String, args: W::Args) -> Self {
        let arbiter = Arbiter::new();
        let health = Arc::new(ActorHealth::new(role, name));
        shared.register_actor(&health);
        let context = ActorContext { shared: shared.clone(), health: health.clone() };
        let host = move |_: &mut _| ActorHost {
            context,
            args,
            running: None,
            restart_at: Instant::now(),
            linger_until: Instant::now(),
        };
        Self { address: Supervisor::start_in_arbiter(&arbiter.handle(), host), health, arbiter }
    }

    /// Runs `action` on the worker between two steps, and then wakes it. The result is `None` if the worker is down.
    pub(crate) fn call<T: Send + 'static, F: FnOnce(&mut W) -> T + Send + 'static>(
        &self,
        action: F,
    ) -> impl Future<Output = Option<T>> + use<W, T, F> {
        let request = self.address.send(Call(Box::new(action)));
        async { request.await.ok().flatten() }
    }

    /// Asks the actor to take a last step and stop. The actor drops its clone of `done` when it has.
    pub(crate) fn shut_down(&self, done: &mpsc::Sender<()>) {
        self.address.do_send(ShutDown(done.clone()));
    }
}

impl<W: Worker> Drop for ActorHandle<W> {
    fn drop(&mut self) {
        self.health.mark_stopped();
        self.arbiter.stop();
    }
}

impl<W: Worker> ActorHost<W> {
    /// Recovers the worker if needed, and runs and commits one step. Returns whether more work is waiting.
    fn take_step(&mut self) -> Result<bool, NodeError> {
        let ActorContext { shared, health } = &self.context;
        let (worker, writer) = match &mut self.running {
            Some(running) => running,
            None => {
                // The writer comes first, since the metadata store is current only once the previous writer is fenced.
                let writer = shared.log.writer(health.role)?;
                self.running.insert((W::recover(self.context.clone(), self.args.clone())?, writer))
            }
        };
        let mut transaction = Arc::new(worker.step()?);
        let mut linger = Duration::ZERO;
        while !transaction.is_empty() {
            let timer = shared.metrics.commit_duration.start_timer();
            match writer.commit(&transaction) {
                Ok(redone) => {
                    shared.metrics.redone.inc_by(redone.into());
                    linger = Duration::from_secs_f64(timer.stop_and_record()).min(MAX_LINGER);
                    break;
                }
                Err(LogError::Refused(refusal)) if worker.remove_refused(Arc::make_mut(&mut transaction), &refusal) => {
                }
                Err(error) => return Err(error.into()),
            }
        }
        if worker.may_linger() {
            self.linger_until = Instant::now() + linger;
        }
        Ok(worker.committed())
    }

    /// Runs `work`, unless the actor is stopped or waiting to restart. On an error or a panic, it reports the fault,
    /// drops the worker and has the supervisor restart the actor. Returns `None` unless `work` succeeded.
    fn run_supervised<T>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl FnOnce(&mut Self) -> Result<T, NodeError>,
    ) -> Option<T> {
        if Instant::now() < self.restart_at || self.context.health.is_stopped() {
            return None;
        }
        let _span = tracing::info_span!("actor", name = self.context.health.name).entered();
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or(Err(NodeError::Panic));
        if let Err(error) = &outcome {
            self.context.health.report(Some(error));
            let was_running = self.running.take().is_some();
            if was_running || !error.is_transient() {
                self.context.shared.metrics.restarts.inc();
            }
            self.restart_at = Instant::now() + RESTART_DELAY;
            ctx.stop();
        }
        outcome.ok()
    }
}

impl<W: Worker> Actor for ActorHost<W> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.context.health.mailbox.get_or_init(|| ctx.address().downgrade().recipient());
        ctx.run_interval(TICK_INTERVAL, |host, _| host.context.health.wake());
        // A restart loses a delayed `Wake`, so clear the flag that says one is pending.
        self.context.health.record_wakeup();
        self.context.health.wake();
    }
}

impl<W: Worker> Supervised for ActorHost<W> {}

impl<W: Worker> Handler<Wake> for ActorHost<W> {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        if let Some(linger) = self.linger_until.checked_duration_since(Instant::now()) {
            ctx.notify_later(Wake, linger);
            return;
        }
        self.context.health.record_wakeup();
        let Some(has_more) = self.run_supervised(ctx, Self::take_step) else { return };
        self.context.health.report(None);
        if has_more {
            self.context.health.wake();
        }
    }
}

/// The message of [`ActorHandle::call`].
struct Call<W, T>(Box<dyn FnOnce(&mut W) -> T + Send>);

impl<W, T: 'static> Message for Call<W, T> {
    type Result = Option<T>;
}

impl<W: Worker, T: 'static> Handler<Call<W, T>> for ActorHost<W> {
    type Result = Option<T>;

    fn handle(&mut self, Call(action): Call<W, T>, ctx: &mut Context<Self>) -> Option<T> {
        self.context.health.wake();
        self.run_supervised(ctx, |host| Ok(host.running.as_mut().map(|(worker, _)| action(worker))))?
    }
}

/// The message of [`ActorHandle::shut_down`].
struct ShutDown(mpsc::Sender<()>);

impl Message for ShutDown {
    type Result = ();
}

impl<W: Worker> Handler<ShutDown> for ActorHost<W> {
    type Result = ();

    fn handle(&mut self, ShutDown(_done): ShutDown, ctx: &mut Context<Self>) {
        if let Some((worker, _)) = &mut self.running {
            worker.shut_down();
            self.run_supervised(ctx, Self::take_step);
        }
        self.context.health.mark_stopped();
    }
}
