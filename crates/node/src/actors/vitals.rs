//! What the rest of a node sees of one actor: how to wake it, and how it is doing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use actix::{Message, WeakRecipient};
use parking_lot::Mutex;
use surmise_log::Role;

use crate::error::NodeError;
use crate::meter::WINDOW;
use crate::news::CellStatus;

/// Longer than any call to the log may take, and than the largest snapshot or change should.
const HUNG_AFTER: Duration = Duration::from_secs(300);

/// An actor that starts again has a few good steps before it meets the record that it failed on.
const MENDED_AFTER: Duration = Duration::from_secs(3);

const LONG_STEP: Duration = Duration::from_secs(2);

pub(crate) struct Wake;

impl Message for Wake {
    type Result = ();
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) cause: String,
    /// If so, since when. No restart of this node would help.
    pub(crate) passing_since: Option<Instant>,
    /// Since when the actor has worked again.
    mended: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Figures {
    pub(crate) cell: CellStatus,
    pub(crate) source_lag: u64,
    pub(crate) awaiting_schemas: usize,
}

pub(crate) struct Vitals {
    pub(crate) role: Role,
    pub(crate) name: String,
    pub(super) mailbox: OnceLock<WeakRecipient<Wake>>,
    /// At most one call to look is ever in the mailbox.
    is_woken: AtomicBool,
    is_retired: AtomicBool,
    pub(super) is_up: AtomicBool,
    beat: Mutex<Instant>,
    fault: Mutex<Option<Fault>>,
    pub(crate) figures: Mutex<Figures>,
}

impl Vitals {
    pub(crate) fn new(role: Role, name: String) -> Self {
        let (mailbox, is_woken, is_retired, is_up, fault, figures) = Default::default();
        Self { role, name, mailbox, is_woken, is_retired, is_up, beat: Mutex::new(Instant::now()), fault, figures }
    }

    pub(crate) fn wake(&self) {
        if let Some(mailbox) = self.mailbox.get().and_then(WeakRecipient::upgrade)
            && !self.is_woken.swap(true, Ordering::SeqCst)
        {
            mailbox.do_send(Wake);
        }
    }

    /// Called by the actor whenever it wakes.
    pub(super) fn beat(&self) {
        self.is_woken.store(false, Ordering::SeqCst);
        *self.beat.lock() = Instant::now();
    }

    /// It finishes the step that it is in, and takes no other.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    /// Whether it has taken a step since it last failed.
    pub(crate) fn is_up(&self) -> bool {
        self.is_up.load(Ordering::SeqCst)
    }

    /// Records how its last piece of work went.
    pub(super) fn report(&self, error: Option<&NodeError>) {
        let (actor, mut fault) = (&self.name, self.fault.lock());
        self.is_up.store(error.is_none(), Ordering::SeqCst);
        let Some(error) = error else {
            let is_mended = |fault: &mut Fault| {
                fault.passing_since.is_some() || fault.mended.get_or_insert_with(Instant::now).elapsed() > MENDED_AFTER
            };
            return fault.take_if(is_mended).iter().for_each(|_| tracing::info!(actor, "works again"));
        };
        let (cause, old) = (error.to_string(), fault.take());
        match error.is_passing() {
            _ if self.is_retired() => {}
            true if old.as_ref().is_some_and(|old| old.passing_since.is_some()) => {}
            true => tracing::warn!(actor, fault = cause, "stopped, and will start again"),
            false => tracing::error!(actor, fault = cause, "failed"),
        }
        let since = old.and_then(|old| old.passing_since).unwrap_or_else(Instant::now);
        *fault = Some(Fault { cause, passing_since: error.is_passing().then_some(since), mended: None });
    }

    /// A cell reports after each step, so one long step would leave it looking idle.
    pub(crate) fn cell(&self) -> CellStatus {
        let (mut cell, silence) = (self.figures.lock().cell, self.beat.lock().elapsed());
        if silence > LONG_STEP {
            cell.rates.load = (cell.rates.load + silence.div_duration_f64(WINDOW)).min(1.0);
        }
        cell
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        let silence = self.beat.lock().elapsed();
        let hung = (silence > HUNG_AFTER).then(|| format!("it has hung for {} seconds", silence.as_secs()));
        hung.map(|cause| Fault { cause, passing_since: None, mended: None }).or_else(|| self.fault.lock().clone())
    }
}
