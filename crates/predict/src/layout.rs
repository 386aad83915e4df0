//! The layout of a model's state in flat arrays of numbers. Each key has an array with its belief, its last predicted
//! distribution, and the counts of its own learned tables. One more array has the counts of the `SHARED` tables.
//! Snapshots store these arrays, so the order must not change.

use std::ops::Range;

use surmise_lang::plan::{Model, Table, carried_nodes};

use crate::tables;

/// The ranges that the parts of a model's state have in a key's array and in the shared array.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The joint distribution of the variables that are carried from step to step (those that `PREV` names).
    pub(crate) belief: Range<usize>,
    /// The distribution of the predicted variable at the last step.
    pub(crate) distribution: Range<usize>,
    pub(crate) learned: Vec<LearnedLayout>,
    /// The length of a key's array.
    pub(crate) key_len: usize,
    /// The length of the shared array.
    pub(crate) shared_len: usize,
}

/// Where the counts of one `LEARN` variable are, and how they decay.
#[derive(Debug)]
pub(crate) struct LearnedLayout {
    /// The variable's index in the model.
    pub(crate) variable: usize,
    /// How many states the variable has. It has that many counts for each combination of its parents' states.
    pub(crate) states: usize,
    /// The factor of `FORGET`, by which each step multiplies the counts.
    pub(crate) decay: f64,
    pub(crate) is_shared: bool,
    /// A range of the shared array if `is_shared`, and otherwise of a key's array.
    pub(crate) counts: Range<usize>,
}

/// Returns the range of the next `count` indexes after `used`, and adds `count` to `used`.
pub(crate) fn next_range(used: &mut usize, count: usize) -> Range<usize> {
    *used += count;
    *used - count..*used
}

impl Layout {
    pub(crate) fn of(model: &Model) -> Self {
        let mut key_len = 0;
        let mut shared_len = 0;
        let mut learned = Vec::new();
        let belief = next_range(&mut key_len, tables::size(model, &carried_nodes(&model.carried, true)));
        let distribution = next_range(&mut key_len, model.variables[model.prediction.variable].states.len());
        for (index, variable) in model.variables.iter().enumerate() {
            let Table::Learned { forgetting_factor: kept, is_shared } = variable.table else { continue };
            let used = if is_shared { &mut shared_len } else { &mut key_len };
            let states = variable.states.len();
            let counts = next_range(used, model.parent_combinations(variable) * states);
            learned.push(LearnedLayout { variable: index, states, decay: kept.0, is_shared, counts });
        }
        Self { belief, distribution, learned, key_len, shared_len }
    }
}
