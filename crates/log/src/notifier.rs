//! Wakes the readers of a topic when it has new records, so that they need not poll.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::Topic;

/// Wakes the thread or task that reads.
pub(crate) type WakeFn = Arc<dyn Fn() + Send + Sync>;

/// A flag that says that a topic may have new records, and a callback that is run whenever the log notifies.
pub struct Notifier {
    is_notified: AtomicBool,
    wake: WakeFn,
}

impl Notifier {
    /// The notifier starts as notified, so that its owner reads once at the start.
    pub fn new(wake: WakeFn) -> Arc<Self> {
        Arc::new(Self { is_notified: AtomicBool::new(true), wake })
    }

    pub(crate) fn notify(&self) {
        self.is_notified.store(true, Ordering::SeqCst);
        (self.wake)();
    }

    /// Clears the flag, and returns whether it was set.
    pub(crate) fn take_notification(&self) -> bool {
        self.is_notified.swap(false, Ordering::SeqCst)
    }

    /// Sets the flag without waking the owner. An owner calls this when it has left records unread.
    pub(crate) fn stay_notified(&self) {
        self.is_notified.store(true, Ordering::SeqCst);
    }
}

/// The notifiers that watch each topic. They are held weakly, so dropping a notifier ends its watch.
#[derive(Default)]
pub(crate) struct TopicNotifiers(Mutex<HashMap<Topic, Vec<Weak<Notifier>>>>);

impl TopicNotifiers {
    pub(crate) fn add(&self, topic: &Topic, notifier: &Arc<Notifier>) {
        self.0.lock().entry(topic.clone()).or_default().push(Arc::downgrade(notifier));
    }

    pub(crate) fn notify(&self, topic: &Topic) {
        let notifiers: Vec<_> = self.0.lock().get(topic).into_iter().flatten().filter_map(Weak::upgrade).collect();
        // The lock has been released, since a callback may use the log.
        for notifier in notifiers {
            notifier.notify();
        }
    }

    pub(crate) fn remove_dropped(&self) {
        self.0.lock().retain(|_, notifiers| {
            notifiers.retain(|notifier| notifier.strong_count() > 0);
            !notifiers.is_empty()
        });
    }
}

/// Lets a thread wait until it is woken. A wake-up that comes before the wait is not lost.
#[derive(Default)]
pub(crate) struct Parker {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl Parker {
    pub(crate) fn waker(self: &Arc<Self>) -> WakeFn {
        let parker = self.clone();
        Arc::new(move || {
            *parker.is_woken.lock() = true;
            parker.woken.notify_one();
        })
    }

    /// Blocks until a waker is called or the timeout passes.
    pub(crate) fn park(&self, timeout: Duration) {
        let mut is_woken = self.is_woken.lock();
        self.woken.wait_while_for(&mut is_woken, |is_woken| !*is_woken, timeout);
        *is_woken = false;
    }
}
