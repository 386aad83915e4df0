//! Index arithmetic for a model's probability tables, and the tables that `RULES` and `INITIAL` give.
//!
//! A table's **scope** is the list of variables that it is over. The table is a flat array with one entry for each
//! combination of their states, in which the last variable varies fastest.

use super::{Model, Parent, SparseDistribution, Variable};

/// How many entries a table over `scope` has.
pub fn size(model: &Model, scope: &[Parent]) -> usize {
    scope.iter().map(|member| model.variables[member.variable].states.len()).product()
}

/// The distance between two entries that differ only by one state of `member`. It is 0 if `member` is not in the scope.
pub(crate) fn stride(model: &Model, scope: &[Parent], member: Parent) -> usize {
    scope.iter().position(|&other| other == member).map_or(0, |index| size(model, &scope[index + 1..]))
}

/// For each entry of a table over `from`, in order, the index of the entry with the same states in a table over `to`. A
/// variable that only `to` has is taken to be in its first state.
pub fn projection(model: &Model, from: &[Parent], to: &[Parent]) -> Vec<usize> {
    from.iter().fold(vec![0], |entries, &member| {
        let states = model.variables[member.variable].states.len();
        let stride = stride(model, to, member);
        entries.iter().flat_map(|entry| (0..states).map(move |state| entry + state * stride)).collect()
    })
}

/// The name of the state that each variable of `scope` has in one entry of their table.
pub fn states_of_entry<'a>(model: &'a Model, scope: &'a [Parent], entry: usize) -> impl Iterator<Item = &'a str> {
    scope.iter().map(move |&member| {
        let states = &model.variables[member.variable].states;
        states[entry / stride(model, scope, member) % states.len()].as_str()
    })
}

/// The variable's `INITIAL` distribution.
pub fn initial(variable: &Variable) -> Vec<f64> {
    distribution(variable, variable.initial.as_ref())
}

/// Expands the listed probabilities into one for each state. With no list, the distribution is uniform.
fn distribution(variable: &Variable, listed: Option<&SparseDistribution>) -> Vec<f64> {
    let states = variable.states.len();
    let Some(listed) = listed else { return vec![1.0 / states as f64; states] };
    let mut probabilities = vec![0.0; states];
    for &(state, probability) in listed {
        probabilities[state] = probability.0;
    }
    probabilities
}

/// The variable's distribution for each combination of its parents' states. The first rule that applies gives the
/// distribution, which is uniform if none does.
pub fn from_rules(model: &Model, variable: &Variable) -> Vec<f64> {
    let parents = &variable.parents;
    let mut chosen = vec![None; model.parent_combinations(variable)];
    // The rules are applied in reverse, so that an earlier rule overwrites a later one.
    for rule in variable.rules().unwrap_or_default().iter().rev() {
        let fixed = rule.conditions.iter().map(|&(index, state)| state * stride(model, parents, parents[index]));
        let is_free = |index: &usize| rule.conditions.iter().all(|(fixed, _)| fixed != index);
        let first = fixed.sum::<usize>();
        let free = (0..parents.len()).filter(is_free).map(|index| parents[index]);
        for offset in projection(model, &Vec::from_iter(free), parents) {
            chosen[first + offset] = Some(&rule.distribution);
        }
    }
    chosen.into_iter().flat_map(|listed| distribution(variable, listed)).collect()
}
