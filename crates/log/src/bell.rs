//! How a reader hears that there is more, without asking.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::Topic;

pub(crate) type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Bell {
    has_rung: AtomicBool,
    wake: Wake,
}

impl Bell {
    /// It starts as if it had rung, so that its owner looks once.
    pub fn new(wake: Wake) -> Arc<Self> {
        Arc::new(Self { has_rung: AtomicBool::new(true), wake })
    }

    pub(crate) fn ring(&self) {
        self.has_rung.store(true, Ordering::SeqCst);
        (self.wake)();
    }

    /// Whether it has rung since the last call.
    pub(crate) fn take(&self) -> bool {
        self.has_rung.swap(false, Ordering::SeqCst)
    }

    /// For an owner that has not taken all there is, and knows it.
    pub(crate) fn keep_ringing(&self) {
        self.has_rung.store(true, Ordering::SeqCst);
    }
}

#[derive(Default)]
pub(crate) struct Bells(Mutex<HashMap<Topic, Vec<Weak<Bell>>>>);

impl Bells {
    pub(crate) fn add(&self, topic: &Topic, bell: &Arc<Bell>) {
        self.0.lock().entry(topic.clone()).or_default().push(Arc::downgrade(bell));
    }

    pub(crate) fn ring(&self, topic: &Topic) {
        let bells: Vec<_> = self.0.lock().get(topic).into_iter().flatten().filter_map(Weak::upgrade).collect();
        bells.iter().for_each(|bell| bell.ring());
    }

    pub(crate) fn forget_the_dead(&self) {
        self.0.lock().retain(|_, bells| {
            bells.retain(|bell| bell.strong_count() > 0);
            !bells.is_empty()
        });
    }
}

/// Lets a thread sleep until it is woken. A wake that comes first is not lost.
#[derive(Default)]
pub(crate) struct Sleeper {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl Sleeper {
    pub(crate) fn waker(self: &Arc<Self>) -> Wake {
        let sleeper = self.clone();
        Arc::new(move || {
            *sleeper.is_woken.lock() = true;
            sleeper.woken.notify_one();
        })
    }

    pub(crate) fn sleep(&self, at_most: Duration) {
        let mut is_woken = self.is_woken.lock();
        self.woken.wait_while_for(&mut is_woken, |is_woken| !*is_woken, at_most);
        *is_woken = false;
    }
}
