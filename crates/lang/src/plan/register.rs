//! Registers hold what conditions and `SELECT` read of a run's events: `a.price`, `PREV(price)`, `SUM(b.volume)`.
//! Each register is a fold over the bound events, so a run carries its value instead of the events' history.

use std::cmp::Ordering;

use surmise_event::{Event, Timestamp, Value};

use crate::expr::{Arithmetic, Expr, Scope};

/// How a register combines the values that it takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// The number of values that are not null.
    Count,
    Last,
    /// `count` is an earlier register that tells "no event yet" from "a null came first".
    First {
        count: usize,
    },
    /// `count` is an earlier register that tells "no value yet" from "overflowed".
    Sum {
        count: usize,
    },
    Min,
    Max,
    List,
    /// The register has no sources, and gets its value from [`Registers::supply`].
    Supplied(Supplied),
}

/// A value that a `SELECT` reads of its row, and not of the row's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Supplied {
    Probability,
    WindowStart,
    WindowEnd,
}

impl Supplied {
    /// The value of `PROBABILITY`, which has 12 decimals however small it is.
    pub fn probability(probability: f64) -> Value {
        Value::Float((probability * 1e12).round() / 1e12)
    }
}

/// The definition of one value that a run carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    pub fold: Fold,
    /// The indices of the members whose events the register takes in, each with the value that its event gives.
    pub sources: Vec<(usize, Expr)>,
}

impl Register {
    /// The value that an event of `member` gives, or `None` if the register ignores that member.
    #[inline]
    pub fn source(&self, member: usize) -> Option<&Expr> {
        self.sources.iter().find(|(source, _)| *source == member).map(|(_, expr)| expr)
    }

    /// The register's value before any event is bound.
    #[inline]
    pub fn initial(&self) -> Value {
        match self.fold {
            Fold::Count => Value::Int(0),
            Fold::List => Value::List([].into()),
            _ => Value::Null,
        }
    }

    /// The index of the `Count` register that this register depends on, if any.
    pub fn count_register(&self) -> Option<usize> {
        match self.fold {
            Fold::First { count } | Fold::Sum { count } => Some(count),
            _ => None,
        }
    }

    /// Writes to `slot` the register's value after `member` has bound `event`. `before` has the previous values of all
    /// registers, and `index` is this register's position there.
    #[inline(always)]
    pub fn write_updated(&self, slot: &mut Value, index: usize, before: &[Value], member: usize, event: &Scope<'_>) {
        let copied = match (self.source(member), self.fold) {
            (None, _) => &before[index],
            (Some(Expr::Column(column)), Fold::Last) => &event.columns[*column],
            _ => {
                *slot = self.updated(index, before, member, *event);
                return;
            }
        };
        slot.clone_from(copied);
    }

    fn updated(&self, index: usize, before: &[Value], member: usize, event: Scope<'_>) -> Value {
        let old = &before[index];
        let Some(source) = self.source(member) else { return old.clone() };
        let new = source.value(&event);
        let is_first = |count: usize| matches!(before[count], Value::Int(0));
        match (self.fold, old) {
            (Fold::Last, _) => new,
            (Fold::First { count }, _) if is_first(count) => new,
            (Fold::List, Value::List(items)) => Value::List(items.iter().cloned().chain([new]).collect()),
            _ if new.is_null() => old.clone(),
            (Fold::Count, Value::Int(count)) => Value::Int(count + 1),
            (Fold::Sum { count }, _) if is_first(count) => new,
            (Fold::Sum { .. }, _) => Arithmetic::Add.apply(old, &new),
            (Fold::Min, _) if old.compare(&new).is_none_or(Ordering::is_gt) => new,
            (Fold::Max, _) if old.compare(&new).is_none_or(Ordering::is_lt) => new,
            _ => old.clone(),
        }
    }
}

/// The registers of a pattern or a projection. An [`Expr::Slot`] is an index into them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Registers(pub Vec<Register>);

impl Registers {
    /// Sets the slots that the operator supplies, for a row with this probability and these window bounds.
    #[inline]
    pub fn supply(&self, probability: f64, bounds: Option<[Timestamp; 2]>, slots: &mut [Value]) {
        let bound = |index: usize| bounds.map_or(Value::Null, |bounds| Value::Timestamp(bounds[index]));
        for (slot, register) in slots.iter_mut().zip(&self.0) {
            match register.fold {
                Fold::Supplied(Supplied::Probability) => *slot = Supplied::probability(probability),
                Fold::Supplied(Supplied::WindowStart) => *slot = bound(0),
                Fold::Supplied(Supplied::WindowEnd) => *slot = bound(1),
                _ => {}
            }
        }
    }

    /// Fills `slots` with the value of every register for a whole match. `bound` has the match's events in order, each
    /// with the index of its member.
    pub fn compute_all(&self, bound: &[(usize, Event)], constants: &[Value], slots: &mut Vec<Value>) {
        slots.clear();
        slots.extend(self.0.iter().map(Register::initial));
        // Registers are updated last to first, so that each reads its count register as it was before the event.
        for (member, event) in bound {
            for (index, register) in self.0.iter().enumerate().rev() {
                if register.fold != Fold::List && register.source(*member).is_some() {
                    slots[index] = register.updated(index, slots, *member, Scope::of(event, constants));
                }
            }
        }
        // A list is made in one go, since growing it event by event would copy it each time.
        for (slot, register) in slots.iter_mut().zip(&self.0).filter(|(_, register)| register.fold == Fold::List) {
            let item =
                |(member, event): &(usize, Event)| Some(register.source(*member)?.value(&Scope::of(event, constants)));
            *slot = Value::List(bound.iter().filter_map(item).collect());
        }
    }
}
