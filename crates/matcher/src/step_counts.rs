//! Counts the events that reach each member of each subscription, so that a user can see why a statement gives no rows.
//! No match depends on these counts.

use foldhash::fast::RandomState;
use slotmap::SparseSecondaryMap;
use smallvec::SmallVec;

use crate::automaton::each_bit;
use crate::matcher::Matcher;
use crate::subscription::{SubscriberKey, Tag};

#[derive(Clone, Copy, Default)]
struct Count {
    events: u64,
    /// One more than the sequence number of the last event counted, so that an event that meets many runs counts once.
    /// It is 0 if no event has been counted since the count was made or restored.
    next_number: u64,
}

/// A count for each member of each subscriber. It holds `None` until counting is enabled.
#[derive(Default)]
pub(crate) struct StepCounts(Option<SparseSecondaryMap<SubscriberKey, SmallVec<[Count; 3]>, RandomState>>);

impl StepCounts {
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Counts the event with this sequence number for the member, if counting is enabled.
    #[inline(always)]
    pub(crate) fn record(&mut self, subscriber_key: SubscriberKey, member: usize, number: u64) {
        if self.is_on() {
            self.add(subscriber_key, member, 1, number + 1);
        }
    }

    #[inline(never)]
    fn add(&mut self, subscriber_key: SubscriberKey, member: usize, events: u64, next_number: u64) {
        let Some(counts) = self.0.as_mut().and_then(|all| all.entry(subscriber_key)).map(|entry| entry.or_default())
        else {
            return;
        };
        counts.resize(counts.len().max(member + 1), Count::default());
        if counts[member].next_number != next_number || next_number == 0 {
            counts[member] = Count { events: counts[member].events + events, next_number };
        }
    }

    fn of(&self, subscriber_key: SubscriberKey) -> impl Iterator<Item = u64> {
        self.0.as_ref().and_then(|all| all.get(subscriber_key)).into_iter().flatten().map(|count| count.events)
    }
}

impl Matcher {
    /// Starts counting. It is off at first, because it costs time for each event.
    pub fn enable_step_counts(&mut self) {
        self.step_counts.0.get_or_insert_default();
    }

    /// For each member: how many events it has counted, and how many runs wait for it. This may scan all the matcher's
    /// runs. Returns `None` for an unknown tag.
    pub fn member_counts(&self, tag: Tag) -> Option<Vec<(u64, u64)>> {
        let subscriber_key = *self.by_tag.get(&tag)?;
        let subscriber = &self.subscribers[subscriber_key];
        let event_counts = self.step_counts.of(subscriber_key).chain(std::iter::repeat(0));
        let automaton = &subscriber.automaton;
        let mut members: Vec<_> =
            event_counts.take(automaton.pattern.members.len()).map(|events| (events, 0)).collect();
        for run in self.runs.all.values().filter(|run| run.subscriber == subscriber_key).take(subscriber.runs) {
            let state = &automaton.states[run.state as usize];
            let awaited = state.step.map_or(state.forbidden, |_| automaton.open_members(state, run.progress));
            for member in each_bit(awaited) {
                members[member].1 += 1;
            }
        }
        Some(members)
    }

    /// Each subscription's event counts by member, for a snapshot.
    pub fn save_step_counts(&self) -> impl Iterator<Item = (Tag, Vec<u64>)> {
        let live = self.subscribers.iter().filter(|(_, subscriber)| !subscriber.is_retired());
        let all = live
            .map(|(subscriber_key, subscriber)| (subscriber.tag, Vec::from_iter(self.step_counts.of(subscriber_key))));
        all.filter(|(_, counts)| !counts.is_empty())
    }

    /// Adds the counts that `save_step_counts` gave. Counting must already be enabled.
    pub fn restore_step_counts(&mut self, tag: Tag, counts: &[u64]) {
        let Some(&subscriber_key) = self.by_tag.get(&tag) else { return };
        let members = self.subscribers[subscriber_key].automaton.pattern.members.len();
        for (member, &events) in counts.iter().take(members).enumerate() {
            self.step_counts.add(subscriber_key, member, events, 0);
        }
    }
}
