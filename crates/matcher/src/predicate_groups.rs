//! The start index, which leads from an event to the subscriptions for which it may start a run.
//!
//! Subscriptions whose first steps have the same guard form a predicate group, which is indexed under the guard's
//! access predicates. So a guard is evaluated once for an event, however many subscriptions have it.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use siphasher::sip128::{Hasher128, SipHasher13};
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{StreamId, Value, prefetch};
use surmise_lang::expr::{Expr, Scope};

use crate::automaton::{Automaton, Condition};
use crate::index::{AddressHasher, Addresses, Index, IndexEntry};
use crate::subscription::{SubscriberKey, Subscribers};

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
    /// This, `constants` and `member` give the guard as the group's first subscriber had it, even after that has left.
    pub(crate) automaton: Arc<Automaton>,
    pub(crate) constants: Arc<[Value]>,
    pub(crate) member: usize,
    /// Each subscriber, with the member of its own first step that has this guard.
    pub(crate) subscribers: SmallVec<[(SubscriberKey, u32); 1]>,
}

impl PredicateGroup {
    pub(crate) fn condition(&self) -> &Condition {
        &self.automaton.conditions[self.member]
    }

    fn entries(&self, hasher: &AddressHasher, mut on_entry: impl FnMut(IndexEntry<'_>)) {
        for access in &self.condition().start_access {
            access.entries(&self.constants, 0, usize::MAX, hasher, &mut on_entry);
        }
    }
}

/// All predicate groups. After `join`, `flush` must be called before the next `find`.
pub(crate) struct PredicateGroups {
    pub(crate) all: SlotMap<GroupKey, PredicateGroup>,
    /// Keyed by `guard_digest`.
    by_guard: HashMap<[u64; 2], GroupKey>,
    index: Index<GroupKey>,
    /// The secret keys of `guard_digest`, so that no user can write a guard whose digest collides with another's.
    digest_keys: (u64, u64),
}

impl Default for PredicateGroups {
    fn default() -> Self {
        let secret = RandomState::new();
        let digest_keys = (secret.hash_one(0), secret.hash_one(1));
        Self { all: SlotMap::default(), by_guard: HashMap::default(), index: Index::default(), digest_keys }
    }
}

impl PredicateGroups {
    pub(crate) fn index_len(&self) -> usize {
        self.index.len() + self.by_guard.len()
    }

    /// Adds the subscriber to the group of each member of its first step, and makes the groups that are new.
    pub(crate) fn join(&mut self, key: SubscriberKey, subscribers: &mut Subscribers, hasher: &AddressHasher) {
        let subscriber = &mut subscribers[key];
        for member in subscriber.automaton.pattern.steps[0].members.clone() {
            let guard_digest =
                guard_digest(&subscriber.automaton.conditions[member], &subscriber.constants, self.digest_keys);
            let group = *self.by_guard.entry(guard_digest).or_insert_with(|| {
                let automaton = subscriber.automaton.clone();
                let constants = subscriber.constants.clone();
                let group =
                    self.all.insert(PredicateGroup { automaton, constants, member, subscribers: SmallVec::new() });
                self.all[group].entries(hasher, |entry| self.index.insert(entry, group));
                group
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
                subscribers[moved].memberships[member as usize] = membership;
            }
            if group.subscribers.is_empty() {
                group.entries(hasher, |entry| self.index.remove(entry, membership.group));
                self.by_guard.remove(&guard_digest(group.condition(), &group.constants, self.digest_keys));
                self.all.remove(membership.group);
            }
        }
    }

    /// Makes the new groups visible to `find`.
    pub(crate) fn flush(&mut self) {
        self.index.flush();
    }

    /// Fills `hits` with the groups whose guards these events pass. The last event's hits come first, so that the
    /// caller can pop them in order, and a hit may be repeated. Returns how many guards were evaluated, or `None` if
    /// there are too many hits and the caller must try again with fewer events.
    pub(crate) fn find(
        &self,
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
            prefetch(&*group.constants);
            prefetch(&subscribers[group.subscribers[0].0]);
        }
        let evaluated = hits.len();
        hits.retain(|&(event_index, key)| {
            let group = &self.all[key];
            let scope = Scope::over(events[event_index as usize], &group.constants);
            group.condition().guard.iter().all(|part| part.holds(&scope))
        });
        // The hits are often in rising order already, which the sort detects at once.
        hits.sort_unstable_by_key(|(event_index, _)| *event_index);
        hits.reverse();
        Some(evaluated)
    }
}

/// A 128-bit digest of a guard with its stream and constants. The order of the conjuncts does not affect it.
fn guard_digest(condition: &Condition, constants: &[Value], (first, second): (u64, u64)) -> [u64; 2] {
    let digest = |write: &dyn Fn(&mut SipHasher13)| {
        let mut hasher = SipHasher13::new_with_keys(first, second);
        write(&mut hasher);
        hasher.finish128().as_u128()
    };
    let parts = condition
        .guard
        .iter()
        .map(|conjunct| digest(&|hasher| conjunct.walk(&mut |part| write_part(part, constants, hasher))));
    let sum = parts.fold(digest(&|hasher| condition.stream.hash(hasher)), u128::wrapping_add);
    [sum as u64, (sum >> 64) as u64]
}

/// Hashes one node of an expression, without its children.
fn write_part(part: &Expr, constants: &[Value], hasher: &mut impl Hasher) {
    (std::mem::discriminant(part), part.children().len()).hash(hasher);
    match part {
        Expr::Constant(index) | Expr::In { list: index, .. } => write_constant(&constants[*index], hasher),
        Expr::Column(index) | Expr::Slot(index) | Expr::Running(index) => index.hash(hasher),
        Expr::Compare(comparison, _) => comparison.hash(hasher),
        Expr::Noisy { column, comparison, .. } => (column, comparison).hash(hasher),
        Expr::Arithmetic(operator, _) => operator.hash(hasher),
        Expr::Matches(_, regex) => regex.hash(hasher),
        Expr::Extract(_, regex, group) => (regex, group).hash(hasher),
        Expr::Cast(_, kind) => kind.hash(hasher),
        Expr::Call(function, _) => function.hash(hasher),
        Expr::Null | Expr::True | Expr::Not(_) | Expr::And(_) | Expr::Or(_) | Expr::Case(_) => {}
    }
}

/// Hashes a constant with its type. `2` and `2.0` are equal, but they overflow differently.
fn write_constant(value: &Value, hasher: &mut impl Hasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Float(number) => hasher.write_u64(number.to_bits()),
        Value::List(items) => {
            hasher.write_usize(items.len());
            items.iter().for_each(|item| write_constant(item, hasher));
        }
        other => other.hash(hasher),
    }
}
