//! Subscriptions coming and going.
//!
//! Nothing leads from a subscription to its runs, since keeping that up would tax every run. So one that leaves is
//! retired: no event reaches its runs, and they are all removed once they are half of those that there are.

use std::sync::Arc;

use crate::automaton::Automaton;
use crate::matcher::Matcher;
use crate::subscription::{Subscriber, SubscriberKey, Subscription, Tag};

#[derive(Default)]
pub(crate) struct Retired {
    subscribers: Vec<SubscriberKey>,
    /// How many they still have.
    pub(crate) runs: usize,
}

impl Matcher {
    /// Replaces any subscription with the same tag. `file` must be called before the next event.
    pub fn subscribe(&mut self, subscription: Subscription) {
        let tag = subscription.tag;
        let pattern = subscription.pattern.clone();
        self.unsubscribe(tag);
        let (automaton, users) = self.automata.entry(pattern).or_insert_with_key(|pattern| {
            let mut automaton = Automaton::compile(pattern.clone());
            self.runs.waiting.register(&mut automaton);
            (Arc::new(automaton), 0)
        });
        *users += 1;
        let key = self.subscribers.insert(Subscriber::new(subscription, automaton.clone()));
        self.by_tag.insert(tag, key);
        self.clusters.join(key, &mut self.subscribers, &self.runs.waiting.addresser);
    }

    /// Puts the new subscriptions in the index, which is much cheaper for many at once.
    pub fn file(&mut self) {
        self.clusters.file();
    }

    pub fn unsubscribe(&mut self, tag: Tag) {
        let Some(key) = self.by_tag.remove(&tag) else { return };
        if !self.subscribers[key].automaton.is_plain {
            self.recalls.remove(&tag.statement);
        }
        self.clusters.leave(key, &mut self.subscribers, &self.runs.waiting.addresser);
        match self.subscribers[key].runs {
            0 => self.forget(key),
            runs => {
                self.subscribers[key].retire();
                self.retired.subscribers.push(key);
                self.retired.runs += runs;
            }
        }
        self.tidy();
    }

    /// Gives memory back, if much is to be had.
    #[inline]
    pub(crate) fn tidy(&mut self) {
        let waste = self.retired.runs.max(self.retired.subscribers.len());
        let all = self.runs.all.len();
        if waste > 0 && 2 * waste >= all {
            self.runs.remove_retired(&mut self.subscribers);
            std::mem::take(&mut self.retired).subscribers.into_iter().for_each(|key| self.forget(key));
        }
        self.runs.shrink_if_sparse(&mut self.subscribers);
    }

    fn forget(&mut self, key: SubscriberKey) {
        let Some(Subscriber { automaton, .. }) = self.subscribers.remove(key) else { return };
        match self.automata.get_mut(&automaton.pattern) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => {
                self.automata.remove(&automaton.pattern);
                self.runs.waiting.release(&automaton);
            }
        }
    }
}
