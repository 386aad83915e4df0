//! What an event must have before it can concern a member, as far as a hash can tell.
//! Stored state follows these rules, as it does the grid's.

use smallvec::SmallVec;
use surmise_event::{Value, placement_hash};
use surmise_lang::expr::{Comparison, Expr, Scope};
use surmise_lang::plan::{Connector, Member, Pattern};

/// Values share so many slots, which bounds a router's memory. Sharing one only lets more events through.
const SLOT_BITS: u32 = 18;
const LONGEST_LIST: usize = 64;

pub(crate) type Columns = SmallVec<[usize; 2]>;

/// The start of a hash of some columns' values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u32);

impl Slot {
    #[inline]
    pub(crate) fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        Self((placement_hash(values) >> (64 - SLOT_BITS)) as u32)
    }

    /// The least hash that has this slot.
    pub(crate) fn hash(self) -> u64 {
        u64::from(self.0) << (64 - SLOT_BITS)
    }
}

/// Only an event whose values in these columns fall in one of these slots satisfies the member.
pub(crate) struct Gate {
    pub(crate) columns: Columns,
    pub(crate) slots: SmallVec<[Slot; 1]>,
}

impl Gate {
    /// From the member's equalities with constants, or else its first short list. `None` if every event may matter.
    pub(crate) fn of(pattern: &Pattern, member: &Member, constants: &[Value]) -> Option<Self> {
        if minds_other_events(pattern) {
            return None;
        }
        let scope = Scope { constants, ..Scope::default() };
        let own = || member.conjuncts.iter().filter(|conjunct| !member.is_looked_up(conjunct));
        let mut equalities: SmallVec<[_; 2]> = own().filter_map(equality).collect();
        if equalities.is_empty() {
            return own().find_map(|conjunct| Self::of_list(conjunct, constants));
        }
        equalities.sort_by_key(|(column, _)| *column);
        equalities.dedup_by_key(|(column, _)| *column);
        let values: SmallVec<[_; 2]> = equalities.iter().map(|(_, value)| value.operand(&scope)).collect();
        let slot = Slot::of(values.iter().map(|value| &**value));
        Some(Self { columns: equalities.iter().map(|(column, _)| *column).collect(), slots: [slot].into() })
    }

    fn of_list(conjunct: &Expr, constants: &[Value]) -> Option<Self> {
        let Expr::In { subject, list } = conjunct else { return None };
        match (&**subject, &constants[*list]) {
            (Expr::Column(column), Value::List(values)) if values.len() <= LONGEST_LIST => Some(Self {
                columns: [*column].into_iter().collect(),
                slots: values.iter().map(|value| Slot::of([value])).collect(),
            }),
            _ => None,
        }
    }
}

/// Whether an event that satisfies no member can end a run.
fn minds_other_events(pattern: &Pattern) -> bool {
    let mut steps = pattern.steps.iter();
    steps.any(|step| step.connector == Connector::Next || step.repeat.is_some_and(|repeat| repeat.consecutive))
}

fn equality(conjunct: &Expr) -> Option<(usize, &Expr)> {
    let (column, comparison, value) = conjunct.against_column()?;
    (comparison == Comparison::Equal && value.is_constant()).then_some((column, value))
}
