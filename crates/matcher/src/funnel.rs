//! Counts how far events get through each subscription's steps, for whoever wonders why it is silent.
//! No match depends on it.

use foldhash::fast::RandomState;
use slotmap::SparseSecondaryMap;
use smallvec::SmallVec;

use crate::automaton::each_bit;
use crate::matcher::Matcher;
use crate::subscription::{SubscriberKey, Tag};

#[derive(Clone, Copy, Default)]
struct Count {
    events: u64,
    /// One more than the number of the last, which may meet many runs.
    after: u64,
}

/// By subscriber and member. `None` while nobody asks.
#[derive(Default)]
pub(crate) struct Funnels(Option<SparseSecondaryMap<SubscriberKey, SmallVec<[Count; 3]>, RandomState>>);

impl Funnels {
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, owner: SubscriberKey, member: usize, number: u64) {
        if self.is_on() {
            self.add(owner, member, 1, number + 1);
        }
    }

    #[inline(never)]
    fn add(&mut self, owner: SubscriberKey, member: usize, events: u64, after: u64) {
        let Some(counts) = self.0.as_mut().and_then(|all| all.entry(owner)).map(|entry| entry.or_default()) else {
            return;
        };
        counts.resize(counts.len().max(member + 1), Count::default());
        if counts[member].after != after || after == 0 {
            counts[member] = Count { events: counts[member].events + events, after };
        }
    }

    fn of(&self, owner: SubscriberKey) -> impl Iterator<Item = u64> {
        self.0.as_ref().and_then(|all| all.get(owner)).into_iter().flatten().map(|count| count.events)
    }
}

impl Matcher {
    pub fn count_steps(&mut self) {
        self.funnels.0.get_or_insert_default();
    }

    /// For each member: the events that it has taken, and the runs that wait for it. It goes through all runs.
    pub fn funnel(&self, tag: Tag) -> Option<Vec<(u64, u64)>> {
        let owner = *self.by_tag.get(&tag)?;
        let subscriber = &self.subscribers[owner];
        let taken = self.funnels.of(owner).chain(std::iter::repeat(0));
        let automaton = &subscriber.automaton;
        let mut members: Vec<_> = taken.take(automaton.pattern.members.len()).map(|events| (events, 0)).collect();
        for run in self.runs.all.values().filter(|run| run.subscriber == owner).take(subscriber.runs) {
            let state = &automaton.states[run.state as usize];
            let awaited = state.step.map_or(state.forbidden, |_| automaton.open_members(state, run.progress));
            each_bit(awaited).for_each(|member| members[member].1 += 1);
        }
        Some(members)
    }

    /// For a snapshot.
    pub fn step_counts(&self) -> impl Iterator<Item = (Tag, Vec<u64>)> {
        let live = self.subscribers.iter().filter(|(_, subscriber)| !subscriber.is_retired());
        let all = live.map(|(owner, subscriber)| (subscriber.tag, Vec::from_iter(self.funnels.of(owner))));
        all.filter(|(_, counts)| !counts.is_empty())
    }

    pub fn restore_step_counts(&mut self, tag: Tag, counts: &[u64]) {
        let Some(&owner) = self.by_tag.get(&tag) else { return };
        let members = self.subscribers[owner].automaton.pattern.members.len();
        counts
            .iter()
            .take(members)
            .enumerate()
            .for_each(|(member, &events)| self.funnels.add(owner, member, events, 0));
    }
}
