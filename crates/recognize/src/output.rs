//! Makes the rows of a match: computes its measures, and applies the `WHERE` and the `SELECT` around it.

use surmise_event::{Event, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{RowsPerMatch, Skip, VariableSet};

use crate::reading::{Reader, View, push_empty_memory};
use crate::recognizer::Context;
use crate::rows::Awaited;

/// One row of a statement's output.
pub struct RecognizedRow<'a> {
    /// The selected items.
    pub data: Vec<Value>,
    /// The match's events up to this row, each with the index of its variable. A row that is in no match, or at which
    /// an empty match starts, has its own event with an index past the variables.
    pub events: &'a [(usize, Event)],
}

/// Gives a row to `emit` if it passes the `WHERE`. The last of `events` is the row of the input that it stands for.
fn select(
    context: &Context<'_>,
    events: &[(usize, Event)],
    measures: &[Value],
    emit: &mut dyn FnMut(RecognizedRow<'_>),
) {
    let Some((_, event)) = events.last() else { return };
    let scope = Scope { slots: measures, ..Scope::of(event, context.constants) };
    if context.plan.filter.as_ref().is_none_or(|filter| filter.holds(&scope)) {
        // The row's time is appended later.
        let mut data = Vec::with_capacity(context.plan.items.len() + 1);
        data.extend(context.plan.items.iter().map(|item| item.value(&scope)));
        emit(RecognizedRow { data, events });
    }
}

pub(crate) fn emit_unmatched(context: &Context<'_>, event: &Event, emit: &mut dyn FnMut(RecognizedRow<'_>)) {
    let plan = context.plan;
    select(context, &[(plan.variables.len(), event.clone())], &vec![Value::Null; plan.measures.len()], emit);
}

/// The match whose rows are being made. One serves all the matches of a statement in turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matched {
    start: u64,
    positions: Vec<u32>,
    bound: Vec<(usize, Event)>,
    /// The memory of the whole match, and then that of its rows so far.
    memories: Vec<Value>,
    /// The measures of each row that is to be emitted.
    measures: Vec<Value>,
    slots: Vec<Value>,
}

impl Matched {
    /// `path` has the position of each row, from the last to the first.
    pub(crate) fn set(&mut self, reader: &Reader<'_>, start: u64, path: impl Iterator<Item = u32>) {
        if self.positions.capacity() > 1_024 {
            *self = Self::default();
        }
        self.start = start;
        self.positions.clear();
        self.positions.extend(path);
        self.positions.reverse();
        let positions = self.positions.iter().map(|&it| &reader.context.plan.automaton.positions[it as usize]);
        self.bound.clear();
        self.bound.extend(positions.zip(start..).map(|(it, row)| (it.variable, reader.rows.at(row).clone())));
    }

    pub(crate) fn len(&self) -> usize {
        self.bound.len()
    }

    /// Emits all the match's rows, or none if a measure reads a row that has yet to come.
    pub(crate) fn emit(&mut self, reader: &Reader<'_>, emit: &mut dyn FnMut(RecognizedRow<'_>)) -> Result<(), Awaited> {
        let Self { start, positions, bound, memories, measures, slots } = self;
        let (context, plan) = (reader.context, reader.context.plan);
        if bound.is_empty() && plan.rows_per_match == RowsPerMatch::AllButEmpty {
            return Ok(());
        }
        memories.clear();
        measures.clear();
        (0..2).for_each(|_| push_empty_memory(&plan.measured, memories));
        let (whole, so_far) = memories.split_at_mut(plan.measured.width);
        let rows = || (*start..).zip(bound.iter().map(|(variable, _)| *variable));
        rows().for_each(|row| reader.take_in(&plan.measured, whole, row));
        let variable_at = |row: u64| Some(bound.get(row.checked_sub(*start)? as usize)?.0);
        let whole = View { memory: whole, tested: None, bound, variable_at: &variable_at };
        let mut measure = |view: &View<'_>| {
            plan.measures.iter().try_for_each(|it| reader.value(it, [view, &whole], slots).map(|it| measures.push(it)))
        };
        if bound.is_empty() || plan.rows_per_match == RowsPerMatch::One {
            measure(&whole)?;
            let own_row = bound.is_empty().then(|| (plan.variables.len(), reader.rows.at(*start).clone()));
            select(context, if bound.is_empty() { own_row.as_slice() } else { bound }, measures, emit);
            return Ok(());
        }
        let is_shown = |index: &usize| !plan.automaton.positions[positions[*index] as usize].is_excluded;
        for (index, row) in rows().enumerate() {
            reader.take_in(&plan.measured, so_far, row);
            if is_shown(&index) {
                measure(&View { memory: so_far, bound: &bound[..=index], ..whole })?;
            }
        }
        let width = plan.measures.len();
        for (shown, index) in (0..bound.len()).filter(is_shown).enumerate() {
            select(context, &bound[..=index], &measures[shown * width..][..width], emit);
        }
        Ok(())
    }

    /// How many rows after the match's first the search goes on. `None` if the skip names no row after the first.
    pub(crate) fn skipped(&self, skip: Skip<VariableSet>) -> Option<usize> {
        let is_in = |variables: VariableSet| move |(variable, _): &(usize, Event)| variables >> variable & 1 == 1;
        match skip {
            _ if self.bound.is_empty() => Some(1),
            Skip::ToNextRow => Some(1),
            Skip::PastLastRow => Some(self.bound.len()),
            Skip::ToFirst(variables) => self.bound.iter().position(is_in(variables)),
            Skip::ToLast(variables) => self.bound.iter().rposition(is_in(variables)),
        }
        .filter(|&rows| rows > 0)
    }
}
