//! The actix actor that runs one worker: it reads the clocks, does the I/O that each step asks for, and restarts the
//! worker after a failure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use actix::prelude::*;
use surmise_dataflow::{NodeError, Query, Refused, Role, Runner, TICK_INTERVAL, Worker};
use surmise_log::{Appender, LogError, Transaction, Writer};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::reports::Reporter;
use crate::clock::step_time;
use crate::health::{ActorHealth, Wake};
use crate::shared::Shared;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// A commit's outcome, and the writer that it has used.
type CommitEnd = (Box<dyn Writer>, Result<Result<(), Refused>, LogError>);

/// Where a worker's writer is.
enum Committer {
    Idle(Box<dyn Writer>),
    /// A commit has the writer, on another thread.
    Busy(oneshot::Receiver<CommitEnd>),
}

/// One instance of a worker, from its writer's creation to its failure.
struct Instance<W: Worker> {
    runner: Runner<W>,
    /// `None` only while the writer changes hands.
    committer: Option<Committer>,
    /// A cell appends only if other statements read its rows, so its appender is made when it first does.
    appender: Option<Box<dyn Appender>>,
    reporter: Reporter,
}

pub(crate) struct ActorHost<W: Worker> {
    shared: Arc<Shared>,
    health: Arc<ActorHealth>,
    args: W::Args,
    /// `None` before the first step and after a failure.
    instance: Option<Box<Instance<W>>>,
    /// A failed instance's last commit. An embedded log does not fence it, so the next instance waits for it.
    abandoned_commit: Option<oneshot::Receiver<CommitEnd>>,
    /// After a failure, no work is done before this time.
    restart_at: Instant,
    /// The timer for the step that the worker has asked for.
    timer: Option<SpawnHandle>,
    /// Set once the actor is asked to stop. It is dropped when the actor has.
    stopping: Option<mpsc::Sender<()>>,
}

impl<W: Worker> Unpin for ActorHost<W> {}

/// The owner's handle to a running actor. Dropping it stops the actor's thread.
pub(crate) struct ActorHandle<W: Worker> {
    address: Addr<ActorHost<W>>,
    pub(crate) health: Arc<ActorHealth>,
    arbiter: Arbiter,
}

impl<W: Worker<Args: Send>> ActorHandle<W> {
    /// Starts an actor on a new thread. `name` identifies it in logs and health reports.
    pub(crate) fn start(shared: &Arc<Shared>, role: Role, name: String, args: W::Args) -> Self {
        let arbiter = Arbiter::new();
        let health = Arc::new(ActorHealth::new(role, name));
        shared.register_actor(&health);
        let (shared, own_health) = (shared.clone(), health.clone());
        let host = move |_: &mut _| ActorHost {
            shared,
            health: own_health,
            args,
            instance: None,
            abandoned_commit: None,
            restart_at: Instant::now(),
            timer: None,
            stopping: None,
        };
        Self { address: Supervisor::start_in_arbiter(&arbiter.handle(), host), health, arbiter }
    }
}

impl<W: Worker> ActorHandle<W> {
    /// Runs `action` on the worker between two steps, and then wakes it. The result is `None` if the worker is down.
    pub(crate) fn call<T: Send + 'static, F: FnOnce(&mut W) -> T + Send + 'static>(
        &self,
        action: F,
    ) -> impl Future<Output = Option<T>> + use<W, T, F> {
        let request = self.address.send(Call(Box::new(action)));
        async { request.await.ok().flatten() }
    }

    /// Asks the actor to save what it has and stop. The actor drops its clone of `done` when it has.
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

impl<W: Worker> Instance<W> {
    fn start(shared: &Shared, health: &Arc<ActorHealth>) -> Result<Self, NodeError> {
        // The writer comes first, since the metadata store is current only once the previous writer is fenced.
        let writer = shared.log.writer(health.role.writer(), &health.role.followed_writers())?;
        let always_appends = matches!(health.role, Role::Dispatcher(_) | Role::Coordinator);
        let appender = always_appends.then(|| shared.log.appender(health.role.writer().scope)).transpose()?;
        let health = health.clone();
        let runner = Runner::new(shared.log.reader(Arc::new(move || health.wake())));
        Ok(Self { runner, committer: Some(Committer::Idle(writer)), appender, reporter: Reporter::default() })
    }

    /// Passes the outcome of the commit under way to the runner, if the commit has ended.
    fn finish_commit(&mut self) -> Result<(), NodeError> {
        let Some(Committer::Busy(end)) = &mut self.committer else { return Ok(()) };
        let (writer, outcome) = match end.try_recv() {
            Ok(end) => end,
            Err(oneshot::error::TryRecvError::Empty) => return Ok(()),
            Err(oneshot::error::TryRecvError::Closed) => return Err(NodeError::Panic),
        };
        self.committer = Some(Committer::Idle(writer));
        self.runner.finish_commit(outcome?);
        Ok(())
    }

    fn begin_commit(&mut self, transaction: Transaction, shared: &Arc<Shared>, health: &Arc<ActorHealth>) {
        let Some(Committer::Idle(mut writer)) = self.committer.take() else { unreachable!("a step makes one commit") };
        let (sender, end) = oneshot::channel();
        self.committer = Some(Committer::Busy(end));
        let shared = shared.clone();
        run_blocking(health, move || {
            let transaction = Arc::new(transaction);
            let timer = shared.metrics.commit_duration.start_timer();
            let outcome = writer.commit(&transaction).map(|redone| shared.metrics.redone.inc_by(redone.into()));
            drop(timer);
            let outcome = match outcome {
                Err(LogError::Refused(refusal)) => {
                    Ok(Err(Refused { refusal, transaction: Arc::unwrap_or_clone(transaction) }))
                }
                outcome => outcome.map(Ok),
            };
            _ = sender.send((writer, outcome));
        });
    }
}

/// Runs `work` on the blocking pool, and then wakes the actor.
fn run_blocking(health: &Arc<ActorHealth>, work: impl FnOnce() + Send + 'static) {
    let health = health.clone();
    let span = tracing::Span::current();
    spawn_blocking(move || {
        span.in_scope(work);
        health.wake();
    });
}

impl<W: Worker> ActorHost<W> {
    /// Runs one step and starts its effects. Returns the delay that the worker wants before the next.
    fn take_step(&mut self) -> Result<Option<Duration>, NodeError> {
        let Self { shared, health, .. } = self;
        if self
            .abandoned_commit
            .as_mut()
            .is_some_and(|end| matches!(end.try_recv(), Err(oneshot::error::TryRecvError::Empty)))
        {
            return Ok(None);
        }
        self.abandoned_commit = None;
        let instance = match &mut self.instance {
            Some(instance) => instance,
            None => self.instance.insert(Box::new(Instance::start(shared, health)?)),
        };
        instance.finish_commit()?;
        let now = step_time();
        let effects = instance.runner.step(&self.args, now)?;
        let duration = now.steady.elapsed();
        if !effects.appends.is_empty() {
            let appender = match &mut instance.appender {
                Some(appender) => appender,
                None => instance.appender.insert(shared.log.appender(health.role.writer().scope)?),
            };
            appender.append(effects.appends)?;
        }
        if let Some(transaction) = effects.commit {
            instance.begin_commit(transaction, shared, health);
        }
        for query in effects.queries {
            ask(query, shared, health);
        }
        instance.reporter.record(effects.reports, duration, shared, health);
        if instance.runner.worker().is_some() {
            health.report(None);
        }
        Ok(effects.wake_after)
    }

    /// Runs `work`, unless the actor is stopped or waiting to restart. On an error or a panic, it reports the fault,
    /// drops the worker and has the supervisor restart the actor. Returns `None` unless `work` succeeded.
    fn run_supervised<T>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl FnOnce(&mut Self) -> Result<T, NodeError>,
    ) -> Option<T> {
        if Instant::now() < self.restart_at || self.health.is_stopped() {
            return None;
        }
        let _span = tracing::info_span!("actor", name = self.health.name).entered();
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or(Err(NodeError::Panic));
        if let Err(error) = &outcome {
            let was_up = self.health.is_up();
            self.health.report(Some(error));
            if let Some(Committer::Busy(end)) = self.instance.take().and_then(|instance| instance.committer) {
                self.abandoned_commit = Some(end);
            }
            if was_up || !error.is_transient() {
                self.shared.metrics.restarts.inc();
            }
            self.restart_at = Instant::now() + RESTART_DELAY;
            ctx.stop();
        }
        outcome.ok()
    }
}

fn ask(query: Query, shared: &Shared, health: &Arc<ActorHealth>) {
    let log = shared.log.clone();
    run_blocking(health, move || query(&*log));
}

impl<W: Worker> Actor for ActorHost<W> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.health.mailbox.get_or_init(|| ctx.address().downgrade().recipient());
        ctx.run_interval(TICK_INTERVAL, |host, _| host.health.wake());
        self.health.record_wakeup();
        self.health.wake();
    }
}

impl<W: Worker> Supervised for ActorHost<W> {}

impl<W: Worker> Handler<Wake> for ActorHost<W> {
    type Result = ();

    fn handle(&mut self, _: Wake, ctx: &mut Context<Self>) {
        self.health.record_wakeup();
        if let Some(timer) = self.timer.take() {
            ctx.cancel_future(timer);
        }
        match self.run_supervised(ctx, Self::take_step).flatten() {
            Some(Duration::ZERO) => self.health.wake(),
            Some(delay) => self.timer = Some(ctx.run_later(delay, |host, _| host.health.wake())),
            None => {}
        }
        let is_finished = self.instance.as_ref().is_none_or(|instance| instance.runner.is_finished());
        if self.stopping.is_some() && is_finished {
            self.health.mark_stopped();
            self.stopping = None;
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
        self.health.wake();
        self.run_supervised(ctx, |host| Ok(host.instance.as_mut().and_then(|it| it.runner.worker()).map(action)))?
    }
}

/// The message of [`ActorHandle::shut_down`].
struct ShutDown(mpsc::Sender<()>);

impl Message for ShutDown {
    type Result = ();
}

impl<W: Worker> Handler<ShutDown> for ActorHost<W> {
    type Result = ();

    fn handle(&mut self, ShutDown(done): ShutDown, _: &mut Context<Self>) {
        let Some(instance) = &mut self.instance else { return self.health.mark_stopped() };
        instance.runner.begin_stopping();
        self.stopping = Some(done);
        self.health.wake();
    }
}
