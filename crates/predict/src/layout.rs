//! The layout of a model's state in flat arrays of numbers. Each key has an array with its belief, its last predicted
//! distribution, and the counts of its own learned tables. Each member has one with its own counts, and one more array
//! has the counts of the `SHARED` tables. Snapshots store these arrays, so the order must not change.

use std::ops::Range;

use surmise_lang::plan::{Model, Table, carried_nodes, tables};

use crate::wide_float::WideFloat;

/// Whose array a table's counts are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Key,
    Member,
    Shared,
}

/// The ranges that the parts of a model's state have in the arrays.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The joint distribution of the variables that are carried from step to step (those that `PREV` names).
    pub(crate) belief: Range<usize>,
    /// The distribution of the first predicted variable at the last step. It is empty if that is an inner one.
    pub(crate) distribution: Range<usize>,
    pub(crate) learned: Vec<LearnedLayout>,
    /// The length of each owner's array.
    lengths: [usize; 3],
}

/// Where the counts of one `LEARN` variable are, and how they decay.
#[derive(Clone, Debug)]
pub(crate) struct LearnedLayout {
    /// The variable's index in the model.
    pub(crate) variable: usize,
    /// How many states the variable has. It has that many counts for each combination of its parents' states.
    pub(crate) states: usize,
    /// The factor of `FORGET`, by which each step multiplies the counts.
    pub(crate) decay: f64,
    pub(crate) owner: Owner,
    pub(crate) counts: Range<usize>,
}

/// Returns the range of the next `count` indexes after `used`, and adds `count` to `used`.
pub(crate) fn next_range(used: &mut usize, count: usize) -> Range<usize> {
    *used += count;
    *used - count..*used
}

impl Layout {
    pub(crate) fn of(model: &Model) -> Self {
        let mut lengths = [0; 3];
        let key_len = &mut lengths[Owner::Key as usize];
        let belief = next_range(key_len, tables::size(model, &carried_nodes(&model.carried, true)));
        let distribution = next_range(key_len, if model.target().is_inner { 0 } else { model.target().states.len() });
        let mut learned = Vec::new();
        for (index, variable) in model.variables.iter().enumerate() {
            let Table::Learned { forgetting_factor: kept, is_shared, .. } = variable.table else { continue };
            let own = if variable.is_inner { Owner::Member } else { Owner::Key };
            let owner = if is_shared { Owner::Shared } else { own };
            let states = variable.states.len();
            let counts = next_range(&mut lengths[owner as usize], model.parent_combinations(variable) * states);
            learned.push(LearnedLayout { variable: index, states, decay: kept.0, owner, counts });
        }
        Self { belief, distribution, learned, lengths }
    }

    pub(crate) fn len(&self, owner: Owner) -> usize {
        self.lengths[owner as usize]
    }

    /// The owner's array before its first step. A count starts at its prior, or else at 1.
    pub(crate) fn initial(&self, model: &Model, owner: Owner) -> Box<[WideFloat]> {
        let mut numbers = vec![WideFloat::ONE; self.len(owner)];
        if owner == Owner::Key {
            let times = |joint: Vec<WideFloat>, &carried: &usize| {
                let initial = tables::initial(&model.variables[carried]);
                joint.iter().flat_map(|&so_far| initial.iter().map(move |&it| so_far * it.into())).collect()
            };
            numbers[self.belief.clone()].copy_from_slice(&model.carried.iter().fold(vec![WideFloat::ONE], times));
        }
        for learned in self.learned.iter().filter(|learned| learned.owner == owner) {
            let variable = &model.variables[learned.variable];
            let Table::Learned { prior: Some((_, weight)), .. } = variable.table else { continue };
            for (count, probability) in
                numbers[learned.counts.clone()].iter_mut().zip(tables::from_rules(model, variable))
            {
                *count = WideFloat::from(weight.0) * probability.into();
            }
        }
        numbers.into()
    }
}
