//! A gate is a cheap test, by a hash of some columns, that an event must pass before it can satisfy a member (one event
//! of a pattern). The router uses gates to send an event to fewer shards. A gate may pass too many events, but never
//! too few.
//!
//! Gates also choose the home shard of a statement with no key, so stored state depends on these rules.

use smallvec::SmallVec;
use surmise_event::{Value, key_hash};
use surmise_lang::expr::{Comparison, Expr, Scope};
use surmise_lang::plan::{Member, Pattern};

/// Values hash into 2^18 slots, which bounds a router's memory. A collision only lets more events through.
const SLOT_BITS: u32 = 18;
/// A longer `IN` list gives no gate.
const MAX_LIST_LEN: usize = 64;

/// Indexes of a stream's columns, in ascending order.
pub(crate) type Columns = SmallVec<[usize; 2]>;

/// The top `SLOT_BITS` bits of a hash of some columns' values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u32);

impl Slot {
    #[inline]
    pub(crate) fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        Self((key_hash(values) >> (64 - SLOT_BITS)) as u32)
    }

    /// The smallest hash that has this slot.
    pub(crate) fn hash(self) -> u64 {
        u64::from(self.0) << (64 - SLOT_BITS)
    }
}

/// An event can satisfy the member only if its values in `columns` hash to one of `slots`.
pub(crate) struct Gate {
    pub(crate) columns: Columns,
    pub(crate) slots: SmallVec<[Slot; 1]>,
}

impl Gate {
    /// Builds a gate from the member's equalities with constants, or else from its first short `IN` list. Returns
    /// `None` if every event may matter.
    pub(crate) fn of(pattern: &Pattern, member: &Member, constants: &[Value]) -> Option<Self> {
        if pattern.sees_every_event() {
            return None;
        }
        let scope = Scope { constants, ..Scope::default() };
        let own_conjuncts = || member.conjuncts.iter().filter(|conjunct| !member.reads_lookup(conjunct));
        let mut equalities: SmallVec<[_; 2]> = own_conjuncts().filter_map(equality).collect();
        if equalities.is_empty() {
            return own_conjuncts().find_map(|conjunct| Self::of_list(conjunct, constants));
        }
        equalities.sort_by_key(|(column, _)| *column);
        equalities.dedup_by_key(|(column, _)| *column);
        let values: SmallVec<[_; 2]> = equalities.iter().map(|(_, value)| value.operand(&scope)).collect();
        let slot = Slot::of(values.iter().map(|value| &**value));
        Some(Self { columns: equalities.iter().map(|(column, _)| *column).collect(), slots: [slot].into() })
    }

    fn of_list(conjunct: &Expr, constants: &[Value]) -> Option<Self> {
        let (column, values) = short_list(conjunct, constants)?;
        let slots = values.iter().map(|value| Slot::of([value])).collect();
        Some(Self { columns: [column].into_iter().collect(), slots })
    }

    /// Whether the condition is of a kind that gates are built from.
    pub(crate) fn takes(conjunct: &Expr, constants: &[Value]) -> bool {
        equality(conjunct).is_some() || short_list(conjunct, constants).is_some()
    }
}

/// If the condition is `column IN (...)` with a short list, returns the column's index and the list.
fn short_list<'a>(conjunct: &Expr, constants: &'a [Value]) -> Option<(usize, &'a [Value])> {
    let Expr::In { subject, list } = conjunct else { return None };
    match (&**subject, &constants[*list]) {
        (Expr::Column(column), Value::List(values)) if values.len() <= MAX_LIST_LEN => Some((*column, values)),
        _ => None,
    }
}

/// If the condition is `column = constant`, returns the column's index and the constant.
fn equality(conjunct: &Expr) -> Option<(usize, &Expr)> {
    let (column, comparison, value) = conjunct.as_column_comparison()?;
    (comparison == Comparison::Equal && value.is_constant()).then_some((column, value))
}
