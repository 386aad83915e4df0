//! Groups subscriptions by the condition that starts them, and indexes each group by its access predicate.
//! A cluster's guard is evaluated once for an event, however many subscriptions it has.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use siphasher::sip128::{Hasher128, SipHasher13};
use slotmap::{SlotMap, new_key_type};
use smallvec::SmallVec;
use surmise_event::{StreamId, Value, prefetch};
use surmise_lang::expr::{Expr, Scope};

use crate::automaton::{Automaton, Test};
use crate::index::{Addresser, Addresses, Entry, Index};
use crate::subscription::{SubscriberKey, Subscribers};

new_key_type! { pub(crate) struct ClusterKey; }

/// An event's place among those that are looked up together, and a cluster that it concerns.
pub(crate) type Hit = (u32, ClusterKey);

/// A subscription's place in a cluster.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    cluster: ClusterKey,
    index: u32,
}

pub(crate) struct Cluster {
    /// The guard, as its first subscription wrote it. It outlives that subscription.
    pub(crate) automaton: Arc<Automaton>,
    pub(crate) constants: Arc<[Value]>,
    pub(crate) member: usize,
    /// Each with the member of its first step that has this guard.
    pub(crate) subscribers: SmallVec<[(SubscriberKey, u32); 1]>,
}

impl Cluster {
    pub(crate) fn test(&self) -> &Test {
        &self.automaton.tests[self.member]
    }

    fn entries(&self, addresser: &Addresser, mut each: impl FnMut(Entry<'_>)) {
        for access in &self.test().start_access {
            access.entries(&self.constants, 0, usize::MAX, addresser, &mut each);
        }
    }
}

pub(crate) struct Clusters {
    pub(crate) all: SlotMap<ClusterKey, Cluster>,
    by_guard: HashMap<[u64; 2], ClusterKey>,
    index: Index<ClusterKey>,
    /// Secret, so that nobody can write a guard that passes for another.
    keys: (u64, u64),
}

impl Default for Clusters {
    fn default() -> Self {
        let secret = RandomState::new();
        let (all, by_guard, index) = Default::default();
        Self { all, by_guard, index, keys: (secret.hash_one(0), secret.hash_one(1)) }
    }
}

impl Clusters {
    pub(crate) fn index_len(&self) -> usize {
        self.index.len() + self.by_guard.len()
    }

    pub(crate) fn join(&mut self, key: SubscriberKey, subscribers: &mut Subscribers, addresser: &Addresser) {
        let subscriber = &mut subscribers[key];
        for member in subscriber.automaton.pattern.steps[0].members.clone() {
            let identity = identity(&subscriber.automaton.tests[member], &subscriber.constants, self.keys);
            let cluster = *self.by_guard.entry(identity).or_insert_with(|| {
                let automaton = subscriber.automaton.clone();
                let constants = subscriber.constants.clone();
                let cluster = self.all.insert(Cluster { automaton, constants, member, subscribers: SmallVec::new() });
                self.all[cluster].entries(addresser, |entry| self.index.insert(entry, cluster));
                cluster
            });
            let seated = &mut self.all[cluster].subscribers;
            subscriber.seats.push(Seat { cluster, index: seated.len() as u32 });
            seated.push((key, member as u32));
        }
    }

    pub(crate) fn leave(&mut self, key: SubscriberKey, subscribers: &mut Subscribers, addresser: &Addresser) {
        while let Some(seat) = subscribers[key].seats.pop() {
            let cluster = &mut self.all[seat.cluster];
            cluster.subscribers.swap_remove(seat.index as usize);
            if let Some(&(moved, member)) = cluster.subscribers.get(seat.index as usize) {
                subscribers[moved].seats[member as usize] = seat;
            }
            if cluster.subscribers.is_empty() {
                cluster.entries(addresser, |entry| self.index.remove(entry, seat.cluster));
                self.by_guard.remove(&identity(cluster.test(), &cluster.constants, self.keys));
                self.all.remove(seat.cluster);
            }
        }
    }

    pub(crate) fn file(&mut self) {
        self.index.file();
    }

    /// Fills `hits` with the clusters whose guards these events pass, the last event's first, and some more than once.
    /// Returns how many guards were evaluated, or `None` if it must be given fewer events.
    pub(crate) fn reach(
        &self,
        stream: StreamId,
        rows: &[&[Value]],
        addresses: (&Addresser, &mut Addresses),
        subscribers: &Subscribers,
        hits: &mut Vec<Hit>,
    ) -> Option<usize> {
        hits.clear();
        self.index.find_all(stream, rows, addresses, hits)?;
        for (_, key) in hits.iter() {
            let cluster = &self.all[*key];
            prefetch(&*cluster.constants);
            prefetch(&subscribers[cluster.subscribers[0].0]);
        }
        let evaluated = hits.len();
        hits.retain(|&(place, key)| {
            let cluster = &self.all[key];
            let scope = Scope::over(rows[place as usize], &cluster.constants);
            cluster.test().guard.iter().all(|part| part.holds(&scope))
        });
        // They are often in order already, which a sort sees at once.
        hits.sort_unstable_by_key(|(place, _)| *place);
        hits.reverse();
        Some(evaluated)
    }
}

/// The same for guards with the same parts in any order.
fn identity(test: &Test, constants: &[Value], (first, second): (u64, u64)) -> [u64; 2] {
    let digest = |write: &dyn Fn(&mut SipHasher13)| {
        let mut hasher = SipHasher13::new_with_keys(first, second);
        write(&mut hasher);
        hasher.finish128().as_u128()
    };
    let parts = test
        .guard
        .iter()
        .map(|conjunct| digest(&|hasher| conjunct.walk(&mut |part| write_part(part, constants, hasher))));
    let sum = parts.fold(digest(&|hasher| test.stream.hash(hasher)), u128::wrapping_add);
    [sum as u64, (sum >> 64) as u64]
}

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

/// Stricter than equality: `2` and `2.0` overflow differently.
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
