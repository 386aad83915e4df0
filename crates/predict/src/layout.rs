//! Where a key's numbers lie: its belief, its last distribution, and then the counts of its own tables. The counts
//! that all keys share lie apart. Snapshots follow this order.

use std::ops::Range;

use surmise_lang::plan::{Model, Table, joint};

use crate::tables;

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) belief: Range<usize>,
    pub(crate) distribution: Range<usize>,
    pub(crate) learned: Vec<Learned>,
    pub(crate) own_numbers: usize,
    pub(crate) shared_numbers: usize,
}

#[derive(Debug)]
pub(crate) struct Learned {
    pub(crate) variable: usize,
    pub(crate) states: usize,
    pub(crate) kept: f64,
    pub(crate) is_shared: bool,
    pub(crate) counts: Range<usize>,
}

/// The next `count` places.
pub(crate) fn take(used: &mut usize, count: usize) -> Range<usize> {
    *used += count;
    *used - count..*used
}

impl Layout {
    pub(crate) fn of(model: &Model) -> Self {
        let (mut own_numbers, mut shared_numbers, mut learned) = (0, 0, Vec::new());
        let belief = take(&mut own_numbers, tables::size(model, &joint(&model.carried, true)));
        let distribution = take(&mut own_numbers, model.variables[model.prediction.variable].states.len());
        for (own, variable) in model.variables.iter().enumerate() {
            let Table::Learned { kept, is_shared } = variable.table else { continue };
            let (used, states) =
                (if is_shared { &mut shared_numbers } else { &mut own_numbers }, variable.states.len());
            let counts = take(used, model.rows(variable) * states);
            learned.push(Learned { variable: own, states, kept: kept.0, is_shared, counts });
        }
        Self { belief, distribution, learned, own_numbers, shared_numbers }
    }
}
