//! Evaluates conditions and measures. They see a match through its **memory**, which holds the state of each tracker.

use std::cmp::Ordering;

use foldhash::HashSet;
use surmise_event::{Event, Value};
use surmise_lang::expr::{Arithmetic, Expr, Scope};
use surmise_lang::plan::{Accessor, Aggregation, Read, Reading, TrackerKind, Trackers, VariableSet};

use crate::recognizer::Context;
use crate::rows::{Awaited, Rows};

/// A tracker keeps a row as one integer, whose lowest bits are the row's variable.
const VARIABLE_BITS: u32 = VariableSet::BITS.ilog2();

/// What all the expressions of one search or match read.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) rows: &'a Rows,
    pub(crate) match_number: i64,
}

/// A match, as far as one expression sees it.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) memory: &'a [Value],
    /// The row being tested, with its variable. A measure has none.
    pub(crate) tested: Option<(u64, usize)>,
    /// The rows with their variables. Only a measure has them.
    pub(crate) bound: &'a [(usize, Event)],
    /// The variable of the row with a given number, if the row is in the match.
    pub(crate) variable_at: &'a dyn Fn(u64) -> Option<usize>,
}

/// Appends the memory of a match that has no rows.
pub(crate) fn push_empty_memory(trackers: &Trackers, memories: &mut Vec<Value>) {
    let start = memories.len();
    memories.resize(start + trackers.width, Value::Null);
    for (slot, _) in trackers.all.iter().filter(|(_, tracker)| !matches!(tracker.kind, TrackerKind::Last(_))) {
        memories[start + slot] = Value::Int(0);
    }
}

fn count_in(slot: &Value) -> i64 {
    if let Value::Int(count) = slot { *count } else { 0 }
}

impl Reader<'_> {
    #[inline]
    fn evaluate(&self, expr: &Expr, columns: &[Value], variable: Option<usize>, slots: &[Value]) -> Value {
        let constants = self.context.constants;
        if let Expr::Column(column) = expr {
            return columns[*column].clone();
        }
        let classifier = match variable.filter(|_| self.context.plan.reads_classifier) {
            Some(variable) => Value::Text(self.context.plan.variables[variable].name.clone()),
            None => Value::Null,
        };
        expr.value(&Scope { columns, constants, slots, running: &[classifier, Value::Int(self.match_number)] })
    }

    /// Updates a memory for a row that a variable takes.
    #[inline]
    pub(crate) fn take_in(&self, trackers: &Trackers, memory: &mut [Value], (row, variable): (u64, usize)) {
        let entry = Value::Int((row << VARIABLE_BITS) as i64 | variable as i64);
        for (slot, tracker) in trackers.all.iter().filter(|(_, tracker)| tracker.variables >> variable & 1 == 1) {
            let slots = &mut memory[*slot..][..tracker.kind.width()];
            match &tracker.kind {
                TrackerKind::Last(_) => {
                    slots.rotate_right(1);
                    slots[0] = entry.clone();
                }
                TrackerKind::First(_) if !slots[1].is_null() => {}
                TrackerKind::First(offset) if count_in(&slots[0]) == *offset as i64 => slots[1] = entry.clone(),
                TrackerKind::First(_) => slots[0] = Value::Int(count_in(&slots[0]) + 1),
                TrackerKind::Aggregate(function, argument) => {
                    let value = self.evaluate(argument, self.rows.at(row).values(), Some(variable), &[]);
                    if !value.is_null() {
                        aggregate(*function, slots, value);
                    }
                }
            }
        }
    }

    /// The value of an expression. `whole` is the view for what is `FINAL`, and `slots` is scratch space.
    #[inline]
    pub(crate) fn value(
        &self,
        reading: &Reading,
        [so_far, whole]: [&View<'_>; 2],
        slots: &mut Vec<Value>,
    ) -> Result<Value, Awaited> {
        slots.clear();
        for Accessor { read, is_final } in &reading.accessors {
            slots.push(self.read(read, if *is_final { whole } else { so_far })?);
        }
        let columns = so_far.tested.map_or(&[][..], |(row, _)| self.rows.at(row).values());
        Ok(self.evaluate(&reading.expr, columns, so_far.tested.map(|(_, variable)| variable), slots))
    }

    #[inline]
    fn read(&self, read: &Read, view: &View<'_>) -> Result<Value, Awaited> {
        Ok(match read {
            Read::Row { slot, shift, argument, reads_classifier } => {
                let base = slot.map_or(view.tested, |slot| match view.memory[slot] {
                    Value::Int(entry) => Some((entry as u64 >> VARIABLE_BITS, entry as usize % (1 << VARIABLE_BITS))),
                    _ => None,
                });
                let Some((base, variable)) = base else { return Ok(Value::Null) };
                let Some((row, event)) = self.rows.shifted(base, *shift)? else { return Ok(Value::Null) };
                let variable = if *reads_classifier && row != base { (view.variable_at)(row) } else { Some(variable) };
                self.evaluate(argument, event.values(), variable, &[])
            }
            Read::Aggregate { slot, function } => match (function, &view.memory[*slot], &view.memory[slot + 1]) {
                (Aggregation::Count, count, _) => count.clone(),
                (Aggregation::Avg, count, sum) => Arithmetic::Divide.apply(sum, count),
                (_, _, result) => result.clone(),
            },
            Read::Collection { variables, function, argument } => {
                let rows = view.bound.iter().filter(|(variable, _)| variables >> variable & 1 == 1);
                let values =
                    rows.map(|(variable, event)| self.evaluate(argument, event.values(), Some(*variable), &[]));
                match function {
                    Aggregation::List => Value::List(values.collect()),
                    _ => Value::Int(HashSet::from_iter(values.filter(|value| !value.is_null())).len() as i64),
                }
            }
        })
    }
}

/// Adds a value that is not null to a count and a result. A sum that has overflowed stays null.
#[inline]
fn aggregate(function: Aggregation, slots: &mut [Value], value: Value) {
    let count = count_in(&slots[0]);
    slots[0] = Value::Int(count + 1);
    slots[1] = match (function, &slots[1]) {
        (Aggregation::Count, _) => return,
        _ if count == 0 => value,
        (Aggregation::Sum | Aggregation::Avg, sum) => Arithmetic::Add.apply(sum, &value),
        (Aggregation::Min, least) if value.compare(least) == Some(Ordering::Less) => value,
        (Aggregation::Max, greatest) if value.compare(greatest) == Some(Ordering::Greater) => value,
        _ => return,
    };
}
