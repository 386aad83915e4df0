//! The start index, which leads from an event to the subscriptions for which it may start a run.
//!
//! Subscriptions whose first steps have the same guard form a predicate group, so a guard is evaluated once for an
//! event, however many subscriptions have it. A group is in the text index if that can serve its guard, and is
//! otherwise indexed under the guard's access predicates.

use foldhash::HashMap;
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{StreamId, Value, prefetch};

use crate::automaton::each_bit;
use crate::guard::{Digest, Digester, Guard};
use crate::index::{AddressHasher, Addresses, Index, IndexEntry, MAX_BATCH_CANDIDATES};
use crate::subscription::{SubscriberKey, Subscribers};
use crate::text_index::{TextGuardKey, TextIndex};

new_key_type! { pub(crate) struct GroupKey; }

/// An event's index in its probe batch, and a predicate group that the index gave for the event.
pub(crate) type GroupHit = (u32, GroupKey);

/// A subscriber's group, and the subscriber's index in that group's list, which makes leaving O(1).
#[derive(Clone, Copy)]
pub(crate) struct Membership {
    group: GroupKey,
    index: u32,
}

/// The subscribers that share one guard.
pub(crate) struct PredicateGroup {
    pub(crate) guard: Guard,
    /// Set if the group is in the text index.
    text_guard: Option<TextGuardKey>,
    /// Each subscriber, with the member of its own first step that has this guard.
    pub(crate) subscribers: SmallVec<[(SubscriberKey, u32); 1]>,
}

/// Gives the guard's entries in `PredicateGroups::index`.
fn entries(guard: &Guard, hasher: &AddressHasher, mut on_entry: impl FnMut(StreamId, IndexEntry<'_>)) {
    let condition = guard.condition();
    for access in &condition.start_access {
        access.entries(&guard.constants, 0, usize::MAX, hasher, |entry| on_entry(condition.stream, entry));
    }
}

/// All predicate groups. After `join`, `flush` must be called before the next `find`.
#[derive(Default)]
pub(crate) struct PredicateGroups {
    pub(crate) all: SlotMap<GroupKey, PredicateGroup>,
    by_guard: HashMap<Digest, GroupKey>,
    index: Index<StreamId, GroupKey>,
    text_index: TextIndex<GroupKey>,
    digester: Digester,
}

impl PredicateGroups {
    pub(crate) fn index_len(&self) -> usize {
        self.index.len() + self.text_index.len() + self.by_guard.len()
    }

    /// Adds the subscriber to the group of each member that may start a run, and makes the groups that are new.
    pub(crate) fn join(&mut self, key: SubscriberKey, subscribers: &mut Subscribers, hasher: &AddressHasher) {
        let subscriber = &mut subscribers[key];
        for member in each_bit(subscriber.automaton.first_members()) {
            let digest = self.digester.digest(&subscriber.automaton.conditions[member], &subscriber.constants);
            let group = *self.by_guard.entry(digest).or_insert_with(|| {
                self.all.insert_with_key(|group| {
                    let guard = Guard::of(subscriber, member);
                    let text_guard = self.text_index.add(&guard, true, group);
                    match text_guard {
                        Some(text_guard) => self.text_index.watch(text_guard),
                        None => entries(&guard, hasher, |stream, entry| self.index.insert(stream, entry, group)),
                    }
                    PredicateGroup { guard, text_guard, subscribers: SmallVec::new() }
                })
            });
            let group_subscribers = &mut self.all[group].subscribers;
            subscriber.memberships.push(Membership { group, index: group_subscribers.len() as u32 });
            group_subscribers.push((key, member as u32));
        }
    }

    /// Takes the subscriber out of its groups, and removes each group that is left empty.
    pub(crate) fn leave(&mut self, key: SubscriberKey, subscribers: &mut Subscribers, hasher: &AddressHasher) {
        while let Some(membership) = subscribers[key].memberships.pop() {
            let group = &mut self.all[membership.group];
            group.subscribers.swap_remove(membership.index as usize);
            if let Some(&(moved, member)) = group.subscribers.get(membership.index as usize) {
                let earlier_members = subscribers[moved].automaton.first_members() & ((1 << member) - 1);
                subscribers[moved].memberships[earlier_members.count_ones() as usize] = membership;
            }
            if group.subscribers.is_empty() {
                match group.text_guard {
                    Some(text_guard) => self.text_index.remove(text_guard),
                    None => entries(&group.guard, hasher, |stream, entry| {
                        self.index.remove(stream, entry, membership.group)
                    }),
                }
                self.by_guard.remove(&self.digester.digest(group.guard.condition(), &group.guard.constants));
                self.all.remove(membership.group);
            }
        }
    }

    /// Makes the new groups visible to `find`.
    pub(crate) fn flush(&mut self) {
        self.index.flush();
        self.text_index.flush();
    }

    /// Fills `hits` with the groups whose guards these events pass. The last event's hits come first, so that the
    /// caller can pop them in order, and a hit may be repeated. Returns how many guards were evaluated, or `None` if
    /// there are too many hits and the caller must try again with fewer events.
    pub(crate) fn find(
        &mut self,
        stream: StreamId,
        events: &[&[Value]],
        hasher: &AddressHasher,
        addresses: &mut Addresses,
        subscribers: &Subscribers,
        hits: &mut Vec<GroupHit>,
    ) -> Option<usize> {
        hits.clear();
        self.index.find_all(stream, events, hasher, addresses, hits)?;
        for (_, key) in hits.iter() {
            let group = &self.all[*key];
            prefetch(&*group.guard.constants);
            prefetch(&subscribers[group.subscribers[0].0]);
        }
        let mut evaluated = hits.len();
        hits.retain(|&(event_index, key)| self.all[key].guard.holds(events[event_index as usize]));
        if self.text_index.serves(stream) {
            let has_room = |hits: &[GroupHit]| events.len() == 1 || hits.len() <= MAX_BATCH_CANDIDATES;
            evaluated += self.text_index.find(stream, events, |_, &group, passed| {
                if has_room(hits) {
                    hits.extend(each_bit(passed).map(|event_index| (event_index as u32, group)));
                }
            });
            has_room(hits).then_some(())?;
        }
        // The hits are often in rising order already, which the sort detects at once.
        hits.sort_unstable_by_key(|(event_index, _)| *event_index);
        hits.reverse();
        Some(evaluated)
    }
}
