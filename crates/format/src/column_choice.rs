//! Chooses the columns that a decoder fills. The others stay null, and their fields are skipped.

use surmise_event::{Column, ColumnSource, Schema, Spread};

/// Which columns of a stream are decoded, and in which of them a bad value is reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnChoice {
    pub(crate) is_decoded: Vec<bool>,
    /// Only a decoded column is checked.
    pub(crate) is_checked: Vec<bool>,
}

impl ColumnChoice {
    pub fn all(schema: &Schema) -> Self {
        Self::of(schema, 0..schema.columns.len())
    }

    /// The `read` columns, those of time, probability, spreads and delays, and all that these are computed from.
    pub fn of(schema: &Schema, read: impl IntoIterator<Item = usize>) -> Self {
        let spreads = schema.columns.iter().filter_map(spread_of);
        let needed = read.into_iter().chain(essential_columns(schema)).chain(spreads);
        let mut is_checked = vec![false; schema.columns.len()];
        mark_with_inputs(schema, needed.collect(), &mut is_checked);
        Self { is_decoded: is_checked.clone(), is_checked }
    }

    /// Also decodes these columns, which no statement reads. A bad value in one of them is not reported.
    pub fn also_decode(&mut self, schema: &Schema, columns: impl IntoIterator<Item = usize>) {
        mark_with_inputs(schema, columns.into_iter().collect(), &mut self.is_decoded);
    }

    /// The indexes of the columns that are decoded, in ascending order. The others are always null.
    pub fn decoded_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.is_decoded.len()).filter(|&column| self.is_decoded[column])
    }
}

/// The columns that say when and whether an event happened, without which no statement can have it.
pub(crate) fn essential_columns(schema: &Schema) -> impl Iterator<Item = usize> {
    let delays = schema.delay.iter().flat_map(|delay| delay.read_columns());
    schema.time.into_iter().chain(schema.probability).chain(schema.alternatives).chain(delays)
}

fn mark_with_inputs(schema: &Schema, mut pending: Vec<usize>, is_marked: &mut [bool]) {
    while let Some(column) = pending.pop() {
        if !std::mem::replace(&mut is_marked[column], true) {
            pending.extend(inputs_of(&schema.columns[column]));
        }
    }
}

/// The column that holds the spread of this column's noise, if one does.
pub(crate) fn spread_of(column: &Column) -> Option<usize> {
    match column.noise.as_ref()?.spread {
        Spread::Column(index) => Some(index),
        Spread::Constant(_) => None,
    }
}

/// The columns that reading this one reads too: those that it is computed from, and its spread.
pub(crate) fn inputs_of(column: &Column) -> impl Iterator<Item = usize> {
    let computed_from = if let ColumnSource::Computed(formula) = &column.source { formula.inputs() } else { &[] };
    computed_from.iter().copied().chain(spread_of(column))
}
