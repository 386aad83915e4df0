//! The odds of **related** events: the rows of one source event, and source events that are alternatives.
//!
//! What a run has done with one such event says something of the others. So the run keeps its **assumptions**: what
//! must be true of the source events of this instant for it to be where it is. The next event's probability is
//! conditional on those, and a match's probability remains the product of its factors.
//!
//! The assumptions are the run's last register, so they are stored, and keep runs from merging, as any register does.
//! It lists the instant, the assumptions about the latest event if that can have no alternative, and a trie of all the
//! others by group. Runs share the trie's nodes, so an event costs a run little however many groups the instant has.

use surmise_event::{EventRef, StableHasher, Timestamp, Value};
use surmise_lang::expr::{formula_from_value, formula_to_value};
use surmise_lang::plan::Input;
use surmise_prob::Formula;

use crate::evaluate::{Odds, Truth};

/// What a run assumes of one source event.
#[derive(Clone)]
struct Assumption {
    /// A hash of the source event's identity.
    source: i64,
    probability: f64,
    /// Whether the run needs it to have happened, and so none of its alternatives.
    has_happened: bool,
    /// What its true values satisfy, if it happened.
    condition: Formula,
}

impl Assumption {
    fn from_value(value: &Value) -> Option<Self> {
        let Value::List(items) = value else { return None };
        let [Value::Int(source), Value::Float(probability), Value::Bool(has_happened), ref condition] = items[..]
        else {
            return None;
        };
        Some(Self { source, probability, has_happened, condition: formula_from_value(condition) })
    }

    fn to_value(&self) -> Value {
        let (source, condition) = (Value::Int(self.source), formula_to_value(&self.condition));
        Value::List([source, Value::Float(self.probability), Value::Bool(self.has_happened), condition].into())
    }
}

/// A node of the trie is null, or a **leaf** that lists a group's hash and then its assumptions, or a list of children.
mod trie {
    use surmise_event::Value;

    const BITS_PER_LEVEL: u32 = 3;
    const CHILDREN: usize = 1 << BITS_PER_LEVEL;

    fn child_index(group: i64, depth: u32) -> usize {
        (group as u64).rotate_right(depth * BITS_PER_LEVEL) as usize % CHILDREN
    }

    pub(super) fn find(node: &Value, group: i64, depth: u32) -> &[Value] {
        let Value::List(items) = node else { return &[] };
        match &items[..] {
            [Value::Int(own), assumptions @ ..] => {
                if *own == group {
                    assumptions
                } else {
                    &[]
                }
            }
            children => children.get(child_index(group, depth)).map_or(&[], |child| find(child, group, depth + 1)),
        }
    }

    /// A copy of the node, in which `leaf` is the group's.
    pub(super) fn with(node: &Value, group: i64, depth: u32, leaf: Value) -> Value {
        let Value::List(items) = node else { return leaf };
        let mut children = [const { Value::Null }; CHILDREN];
        match &items[..] {
            [Value::Int(own), ..] if *own == group => return leaf,
            [Value::Int(own), ..] => children[child_index(*own, depth)] = node.clone(),
            old => children.iter_mut().zip(old).for_each(|(child, old)| child.clone_from(old)),
        }
        let child = &mut children[child_index(group, depth)];
        *child = with(child, group, depth + 1, leaf);
        Value::List(children.into())
    }
}

/// The probability of the assumptions about one group of alternatives.
fn probability_of(group: &[Assumption]) -> f64 {
    match group.iter().find(|it| it.has_happened) {
        Some(happened) => happened.probability * happened.condition.probability(),
        None => {
            1.0 - group.iter().map(|it| it.probability * it.condition.negated().probability()).sum::<f64>().min(1.0)
        }
    }
}

/// The odds of one event, given one run's assumptions.
pub(crate) struct Related {
    time: Timestamp,
    /// A hash of what the source event shares with its alternatives, if it can have any.
    group_hash: Option<i64>,
    trie: Value,
    /// The run's assumptions about the event's alternatives, and last about its source event.
    group: Vec<Assumption>,
    existence: Formula,
    /// The register of the runs that follow from each binding, in order.
    pub(crate) after_bindings: Vec<Value>,
    /// The register of the run once it has skipped the event, if that is another.
    pub(crate) after_skipping: Option<Value>,
    /// The register that the run has.
    assumed: Value,
}

impl Related {
    /// `assumed` is the run's last register.
    pub(crate) fn new(input: &Input, event: &EventRef<'_>, assumed: &Value) -> Self {
        let (time, values) = (event.time(), event.values());
        let (origin, tie) = event.order().source_event();
        let identity = [origin.source.0, origin.partition.into(), origin.offset, tie];
        let source = identity.into_iter().fold(&mut StableHasher::default(), StableHasher::number).finish() as i64;
        let hash_group = |shared| StableHasher::default().number(input.source().0).value(shared).finish() as i64;
        let group_hash = input.alternatives(values).map(hash_group);
        let mut own = Assumption {
            source,
            probability: input.source_probability(values, event.probability()),
            has_happened: false,
            condition: Formula::Known(true),
        };
        let (latest, trie) = match assumed {
            Value::List(items) if items.len() == 3 && items[0] == Value::Timestamp(time) => (&items[1], &items[2]),
            _ => (&Value::Null, &Value::Null),
        };
        // The rows of one source event come together, so nothing more will be asked of one before the latest.
        let earlier = group_hash.map_or(std::slice::from_ref(latest), |group| trie::find(trie, group, 0));
        let mut group = Vec::new();
        for assumption in earlier.iter().filter_map(Assumption::from_value) {
            if assumption.source == source {
                own = assumption;
            } else if group_hash.is_some() {
                group.push(assumption);
            }
        }
        group.push(own);
        let (trie, existence) = (trie.clone(), input.existence(values));
        Self {
            time,
            group_hash,
            trie,
            group,
            existence,
            after_bindings: Vec::new(),
            after_skipping: None,
            assumed: assumed.clone(),
        }
    }

    /// Adds a condition on the event's source event. Returns its probability given the earlier assumptions, and the
    /// register that has them all.
    fn assume(&self, has_happened: bool, condition: Formula) -> (f64, Value) {
        let mut group = self.group.clone();
        let is_ruled_out = group.iter().rev().skip(1).any(|alternative| alternative.has_happened);
        if let Some(own) = group.last_mut().filter(|_| !is_ruled_out) {
            own.has_happened |= has_happened;
            own.condition = Formula::all([own.condition.clone(), condition]);
        }
        let probability = match probability_of(&self.group) {
            before if before > 0.0 && !(has_happened && is_ruled_out) => probability_of(&group) / before,
            _ => 0.0,
        };
        // The fewer the assumptions, the more runs can merge.
        let is_decided = group.iter().any(|it| it.has_happened);
        group.retain(|it| if is_decided { it.has_happened } else { it.condition != Formula::Known(true) });
        let mut assumptions = group.iter().map(Assumption::to_value);
        let (latest, trie) = match self.group_hash.filter(|_| !group.is_empty()) {
            Some(hash) => {
                let leaf = Value::List([Value::Int(hash)].into_iter().chain(assumptions).collect());
                (Value::Null, trie::with(&self.trie, hash, 0, leaf))
            }
            None => (assumptions.next().unwrap_or_default(), self.trie.clone()),
        };
        if latest.is_null() && trie.is_null() {
            return (probability, Value::Null);
        }
        (probability, Value::List([Value::Timestamp(self.time), latest, trie].into()))
    }
}

impl Odds for Related {
    fn of_binding(&mut self, satisfied: &Truth, rivals: &Truth) -> Option<f64> {
        let (probability, after) = self.assume(true, Formula::all([self.existence.clone(), satisfied.without(rivals)]));
        self.after_bindings.extend((probability > 0.0).then_some(after));
        (probability > 0.0).then_some(probability)
    }

    fn of_skipping(&mut self, ends_run: &Truth) -> f64 {
        let ends_run = Formula::all([self.existence.clone(), ends_run.without(&Truth::No)]);
        let (probability, after) = self.assume(false, ends_run.negated());
        // Only this event's group can differ, and comparing the whole trie would visit every group.
        let differs = match (&after, &self.assumed, self.group_hash) {
            (Value::List(new), Value::List(old), group) if new.len() == 3 && old.len() == 3 => {
                new[..2] != old[..2] || group.is_some_and(|it| trie::find(&new[2], it, 0) != trie::find(&old[2], it, 0))
            }
            (new, old, _) => new != old,
        };
        self.after_skipping = differs.then_some(after);
        probability
    }
}
