//! Adds subscriptions to a matcher, and removes them.
//!
//! A subscriber has no list of its runs, since keeping one would slow every run. So a subscriber that still has runs
//! when it is removed is retired: no event reaches those runs, and one scan removes them once they are half of all
//! runs.

use std::sync::Arc;

use surmise_lang::expr::Tails;

use crate::automaton::Automaton;
use crate::matcher::Matcher;
use crate::subscription::{Subscriber, SubscriberKey, Subscription, Tag};

/// The subscribers that have been unsubscribed, but are kept until their runs are removed.
#[derive(Default)]
pub(crate) struct Retired {
    pub(crate) subscribers: Vec<SubscriberKey>,
    /// How many runs they still have.
    pub(crate) runs: usize,
}

impl Matcher {
    /// Adds a subscription, in place of any with the same tag. `flush_subscriptions` must be called before the next
    /// event.
    pub fn subscribe(&mut self, subscription: Subscription) {
        let tag = subscription.tag;
        let shape = (subscription.pattern.clone(), Tails::seen_at(subscription.confidence));
        self.unsubscribe(tag);
        let (automaton, users) = self.automata.entry(shape).or_insert_with_key(|(pattern, tails)| {
            let mut automaton = Automaton::compile(pattern.clone(), *tails);
            self.runs.waiting.register(&mut automaton);
            self.runs.waiting.hasher.count_keys(pattern, 1);
            (Arc::new(automaton), 0)
        });
        *users += 1;
        let key = self.subscribers.insert(Subscriber::new(subscription, automaton.clone()));
        self.by_tag.insert(tag, key);
        self.predicate_groups.join(key, &mut self.subscribers, &self.runs.waiting.hasher);
    }

    /// Gives the subscription with this tag the budget and the read columns of `subscription`. It keeps its runs.
    pub fn amend(&mut self, subscription: Subscription) {
        if let Some(&key) = self.by_tag.get(&subscription.tag) {
            self.subscribers[key].own_budget = subscription.budget;
            self.subscribers[key].read_columns = subscription.read_columns;
        }
    }

    /// Puts the new subscriptions in the start index, which is much cheaper for many at once.
    pub fn flush_subscriptions(&mut self) {
        self.predicate_groups.flush();
    }

    /// Removes the subscription with this tag, if there is one. It gives no more matches.
    pub fn unsubscribe(&mut self, tag: Tag) {
        let Some(key) = self.by_tag.remove(&tag) else { return };
        if !self.subscribers[key].automaton.has_fast_path {
            self.side_states.remove(&tag.statement);
            self.tables.remove(&tag.statement);
        }
        self.predicate_groups.leave(key, &mut self.subscribers, &self.runs.waiting.hasher);
        self.runs.waiting.release_text_guards(key);
        match self.subscribers[key].runs {
            0 => self.remove_subscriber(key),
            runs => {
                self.subscribers[key].retire();
                self.retired.subscribers.push(key);
                self.retired.runs += runs;
            }
        }
        self.reclaim_memory();
    }

    /// Removes the retired subscribers once they or their runs number half of all runs, and shrinks sparse tables.
    #[inline]
    pub(crate) fn reclaim_memory(&mut self) {
        // A snapshot that is under way would have to take all the removed runs at once.
        if self.runs.saver.is_some() {
            return;
        }
        let waste = self.retired.runs.max(self.retired.subscribers.len());
        if waste > 0 && 2 * waste >= self.runs.all.len() {
            self.remove_retired();
        }
        self.runs.shrink_if_sparse(&mut self.subscribers);
    }

    /// Frees the runs of removed subscriptions now. It visits all runs, and no snapshot may be under way.
    pub fn remove_retired(&mut self) {
        if self.retired.subscribers.is_empty() {
            return;
        }
        self.runs.remove_retired(&mut self.subscribers);
        for key in std::mem::take(&mut self.retired).subscribers {
            self.remove_subscriber(key);
        }
        self.runs.shrink_if_sparse(&mut self.subscribers);
    }

    /// Removes a subscriber that has no runs, and its automaton if no other subscriber shares that.
    fn remove_subscriber(&mut self, key: SubscriberKey) {
        let Some(Subscriber { automaton, .. }) = self.subscribers.remove(key) else { return };
        let shape = (automaton.pattern.clone(), automaton.tails);
        match self.automata.get_mut(&shape) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => {
                self.automata.remove(&shape);
                self.runs.waiting.release(&automaton);
                self.runs.waiting.hasher.count_keys(&automaton.pattern, -1);
            }
        }
    }
}
