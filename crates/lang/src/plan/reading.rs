//! What conditions and `SELECT` read of a run's events: `a.price`, `PREV(price)`, `SUM(b.volume)`.
//! Each reading is a fold over the bound events, so a run can carry its value instead of its history.

use std::cmp::Ordering;

use surmise_event::{Event, Value};

use crate::expr::{Arithmetic, Expr, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// Of values that are not null.
    Count,
    Last,
    /// `count` is an earlier reading that tells "no event yet" from "a null came first".
    First {
        count: usize,
    },
    /// `count` is an earlier reading that tells "no value yet" from "overflowed".
    Sum {
        count: usize,
    },
    Min,
    Max,
    List,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub fold: Fold,
    /// The members whose events it takes in, and the value that each gives.
    pub sources: Vec<(usize, Expr)>,
}

impl Reading {
    #[inline]
    pub fn source(&self, member: usize) -> Option<&Expr> {
        self.sources.iter().find(|(source, _)| *source == member).map(|(_, expr)| expr)
    }

    /// Its value over no events.
    #[inline]
    pub fn initial(&self) -> Value {
        match self.fold {
            Fold::Count => Value::Int(0),
            Fold::List => Value::List([].into()),
            _ => Value::Null,
        }
    }

    pub fn companion(&self) -> Option<usize> {
        match self.fold {
            Fold::First { count } | Fold::Sum { count } => Some(count),
            _ => None,
        }
    }

    /// Writes its value once `member` has bound an event. `before` has all readings as they were, this one at `own`.
    #[inline(always)]
    pub fn write_after(&self, slot: &mut Value, own: usize, before: &[Value], member: usize, event: &Scope<'_>) {
        let copied = match (self.source(member), self.fold) {
            (None, _) => &before[own],
            (Some(Expr::Column(column)), Fold::Last) => &event.columns[*column],
            _ => return *slot = self.after(own, before, member, *event),
        };
        slot.clone_from(copied);
    }

    fn after(&self, own: usize, before: &[Value], member: usize, event: Scope<'_>) -> Value {
        let old = &before[own];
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Readings(pub Vec<Reading>);

impl Readings {
    /// Fills `slots` with every reading over a whole match: its events in order, each with its member.
    pub fn over(&self, bound: &[(usize, Event)], constants: &[Value], slots: &mut Vec<Value>) {
        slots.clear();
        slots.extend(self.0.iter().map(Reading::initial));
        // Backwards, so that a reading still finds its companion as it was before the event.
        for (member, event) in bound {
            for (own, reading) in self.0.iter().enumerate().rev() {
                if reading.fold != Fold::List && reading.source(*member).is_some() {
                    slots[own] = reading.after(own, slots, *member, Scope::of(event, constants));
                }
            }
        }
        // A list is made in one go, since growing it event by event would copy it each time.
        for (slot, reading) in slots.iter_mut().zip(&self.0).filter(|(_, reading)| reading.fold == Fold::List) {
            let item =
                |(member, event): &(usize, Event)| Some(reading.source(*member)?.value(&Scope::of(event, constants)));
            *slot = Value::List(bound.iter().filter_map(item).collect());
        }
    }
}
