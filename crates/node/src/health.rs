//! The state of one actor that the rest of the node can see: whether it is up, its latest fault and its statistics. It
//! is also the means to wake the actor.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use actix::{Message, WeakRecipient};
use parking_lot::Mutex;
use surmise_dataflow::{NodeError, Role};

use crate::peer_messages::CellStatus;
use crate::rate_meter::RATE_WINDOW;

/// An actor that has not woken for this long counts as hung. No call to the log, snapshot or catalog change should take
/// so long.
const HANG_TIMEOUT: Duration = Duration::from_secs(300);

/// A permanent fault is cleared only after the actor has worked for this long, since a restarted actor has a few good
/// steps before it reaches the record that it failed on.
const FAULT_CLEAR_DELAY: Duration = Duration::from_secs(3);

/// A step that has run for this long is added to the cell's load before it ends.
const LONG_STEP: Duration = Duration::from_secs(2);

/// The message that tells an actor to take a step.
pub(crate) struct Wake;

impl Message for Wake {
    type Result = ();
}

/// An actor's latest failure.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) cause: String,
    /// For a transient fault, which restarting this node would not cure, when it began. `None` for a permanent fault.
    pub(crate) transient_since: Option<Instant>,
    /// When the actor first worked again after the fault.
    working_since: Option<Instant>,
}

/// The numbers that an actor reports after each step. A matcher sets `cell`, and a dispatcher the others.
#[derive(Default)]
pub(crate) struct ActorStats {
    pub(crate) cell: CellStatus,
    /// How many records of the dispatcher's partitions are unread.
    pub(crate) source_lag: u64,
    /// How many of the dispatcher's partitions are paused until a schema arrives.
    pub(crate) awaiting_schemas: usize,
}

/// The health of one actor. The actor's host writes it, and probes, metrics and other actors read it.
pub(crate) struct ActorHealth {
    pub(crate) role: Role,
    pub(crate) name: String,
    pub(crate) mailbox: OnceLock<WeakRecipient<Wake>>,
    /// Whether a [`Wake`] is in the mailbox, so that there is never more than one.
    is_wake_pending: AtomicBool,
    is_stopped: AtomicBool,
    pub(crate) is_up: AtomicBool,
    last_wakeup: Mutex<Instant>,
    fault: Mutex<Option<Fault>>,
    pub(crate) stats: Mutex<ActorStats>,
}

impl ActorHealth {
    pub(crate) fn new(role: Role, name: String) -> Self {
        Self {
            role,
            name,
            mailbox: OnceLock::new(),
            is_wake_pending: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            is_up: AtomicBool::new(false),
            last_wakeup: Mutex::new(Instant::now()),
            fault: Mutex::default(),
            stats: Mutex::default(),
        }
    }

    pub(crate) fn wake(&self) {
        if let Some(mailbox) = self.mailbox.get().and_then(WeakRecipient::upgrade)
            && !self.is_wake_pending.swap(true, Ordering::SeqCst)
        {
            mailbox.do_send(Wake);
        }
    }

    /// Called by the actor whenever it wakes. It shows that the actor is not hung, and lets the next [`Wake`] be sent.
    pub(crate) fn record_wakeup(&self) {
        self.is_wake_pending.store(false, Ordering::SeqCst);
        *self.last_wakeup.lock() = Instant::now();
    }

    /// Stops the actor: it finishes its current step, and takes no other.
    pub(crate) fn mark_stopped(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }

    /// Whether the actor has completed a step since it started or last failed.
    pub(crate) fn is_up(&self) -> bool {
        self.is_up.load(Ordering::SeqCst)
    }

    /// Records the outcome of the actor's latest work: its error, or `None` for success.
    pub(crate) fn report(&self, error: Option<&NodeError>) {
        let actor = &self.name;
        let mut fault = self.fault.lock();
        self.is_up.store(error.is_none(), Ordering::SeqCst);
        let Some(error) = error else {
            let is_over = |fault: &mut Fault| {
                fault.transient_since.is_some()
                    || fault.working_since.get_or_insert_with(Instant::now).elapsed() > FAULT_CLEAR_DELAY
            };
            if fault.take_if(is_over).is_some() {
                tracing::info!(actor, "works again");
            }
            return;
        };
        let cause = error.to_string();
        let old = fault.take();
        let is_repeat = error.is_transient() && old.as_ref().is_some_and(|old| old.transient_since.is_some());
        if !self.is_stopped() && !is_repeat {
            if error.is_transient() {
                tracing::warn!(actor, fault = cause, "stopped, and will start again");
            } else {
                tracing::error!(actor, fault = cause, "failed");
            }
        }
        let since = old.and_then(|old| old.transient_since).unwrap_or_else(Instant::now);
        *fault = Some(Fault { cause, transient_since: error.is_transient().then_some(since), working_since: None });
    }

    /// The status of a matcher's cell. A cell reports only after each step, so a long step that is still running is
    /// added to its load here.
    pub(crate) fn cell_status(&self) -> CellStatus {
        let mut cell = self.stats.lock().cell;
        let busy_for = self.last_wakeup.lock().elapsed();
        if busy_for > LONG_STEP {
            cell.rates.load = (cell.rates.load + busy_for.div_duration_f64(RATE_WINDOW)).min(1.0);
        }
        cell
    }

    /// The actor's current fault, which includes being hung.
    pub(crate) fn fault(&self) -> Option<Fault> {
        let busy_for = self.last_wakeup.lock().elapsed();
        let hung = (busy_for > HANG_TIMEOUT).then(|| format!("it has hung for {} seconds", busy_for.as_secs()));
        hung.map(|cause| Fault { cause, transient_since: None, working_since: None })
            .or_else(|| self.fault.lock().clone())
    }
}
