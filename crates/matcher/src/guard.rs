//! A guard with its constants, and the digest by which the indexes find the subscriptions that have the same one.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use siphasher::sip128::{Hasher128, SipHasher13};
use surmise_event::Value;
use surmise_lang::expr::{Expr, Scope};

use crate::automaton::{Automaton, Condition};
use crate::subscription::Subscriber;

/// The guard of one of a subscriber's conditions. It stays valid after that subscriber has left.
#[derive(Clone)]
pub(crate) struct Guard {
    pub(crate) automaton: Arc<Automaton>,
    pub(crate) constants: Arc<[Value]>,
    /// The index of the condition in the automaton.
    condition: usize,
}

impl Guard {
    pub(crate) fn of(subscriber: &Subscriber, condition: usize) -> Self {
        Self { automaton: subscriber.automaton.clone(), constants: subscriber.constants.clone(), condition }
    }

    #[inline(always)]
    pub(crate) fn condition(&self) -> &Condition {
        &self.automaton.conditions[self.condition]
    }

    #[inline(always)]
    pub(crate) fn holds(&self, values: &[Value]) -> bool {
        let scope = Scope::over(values, &self.constants);
        self.condition().guard.iter().all(|part| part.holds(&scope))
    }
}

/// A 128-bit digest of a guard with its stream and constants. The order of the conjuncts does not affect it.
pub(crate) type Digest = [u64; 2];

/// Makes digests under secret keys, so that no user can write a guard whose digest collides with another's.
pub(crate) struct Digester([u64; 2]);

impl Default for Digester {
    fn default() -> Self {
        let secret = RandomState::new();
        Self([secret.hash_one(0), secret.hash_one(1)])
    }
}

impl Digester {
    pub(crate) fn digest(&self, condition: &Condition, constants: &[Value]) -> Digest {
        let digest = |write: &dyn Fn(&mut SipHasher13)| {
            let mut hasher = SipHasher13::new_with_keys(self.0[0], self.0[1]);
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
}

/// Hashes one node of an expression, without its children.
fn write_part(part: &Expr, constants: &[Value], hasher: &mut impl Hasher) {
    (std::mem::discriminant(part), part.children().len()).hash(hasher);
    match part {
        Expr::Constant(index) | Expr::In { list: index, .. } | Expr::Matches { regex: index, .. } => {
            write_constant(&constants[*index], hasher)
        }
        Expr::Column(index) | Expr::Slot(index) | Expr::Running(index) => index.hash(hasher),
        Expr::Compare(comparison, _) => comparison.hash(hasher),
        Expr::Noisy { column, comparison, .. } => (column, comparison).hash(hasher),
        Expr::Arithmetic(operator, _) => operator.hash(hasher),
        Expr::Plausible(bound) => (bound.column, bound.is_lower, bound.reach).hash(hasher),
        Expr::Extract { regex, group, .. } => (&constants[*regex], group).hash(hasher),
        Expr::Cast(_, kind) => kind.hash(hasher),
        Expr::Key(key) => key.hash(hasher),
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
