//! Tables over some variables. In each, the last variable varies fastest.

use surmise_lang::plan::{Chances, Model, Parent, Rule, Variable};

use crate::wide::Wide;

pub(crate) fn size(model: &Model, scope: &[Parent]) -> usize {
    scope.iter().map(|member| model.variables[member.variable].states.len()).product()
}

/// How far apart two entries are that differ by one in this variable. It is 0 for one that the table lacks.
fn stride(model: &Model, scope: &[Parent], member: Parent) -> usize {
    scope.iter().position(|&own| own == member).map_or(0, |place| size(model, &scope[place + 1..]))
}

/// For each entry of the table over `from`, in order: the entry of the table over `to` that agrees with it.
/// A variable that only `to` has is in its first state.
pub(crate) fn projection(model: &Model, from: &[Parent], to: &[Parent]) -> Vec<usize> {
    from.iter().fold(vec![0], |entries, &member| {
        let (states, stride) = (model.variables[member.variable].states.len(), stride(model, to, member));
        entries.iter().flat_map(|entry| (0..states).map(move |state| entry + state * stride)).collect()
    })
}

/// The state that each of these variables has in an entry of their table.
pub fn states_in_row<'a>(model: &'a Model, scope: &'a [Parent], row: usize) -> impl Iterator<Item = &'a str> {
    scope.iter().map(move |&member| {
        let states = &model.variables[member.variable].states;
        states[row / stride(model, scope, member) % states.len()].as_str()
    })
}

/// With no chances, it is uniform.
fn row(variable: &Variable, chances: Option<&Chances>) -> Vec<f64> {
    let mut row = vec![if chances.is_some() { 0.0 } else { 1.0 / variable.states.len() as f64 }; variable.states.len()];
    chances.into_iter().flatten().for_each(|&(state, chance)| row[state] = chance.0);
    row
}

/// The variable's chances, given each combination of its parents' states.
pub(crate) fn of_rules(model: &Model, variable: &Variable, rules: &[Rule]) -> Vec<f64> {
    let (parents, mut winners) = (&variable.parents, vec![None; model.rows(variable)]);
    for rule in rules.iter().rev() {
        let fixed = rule.conditions.iter().map(|&(place, state)| state * stride(model, parents, parents[place]));
        let is_free = |place: &usize| rule.conditions.iter().all(|(fixed, _)| fixed != place);
        let (first, free) = (fixed.sum::<usize>(), (0..parents.len()).filter(is_free).map(|place| parents[place]));
        projection(model, &Vec::from_iter(free), parents).iter().for_each(|row| winners[first + row] = Some(&rule.row));
    }
    winners.into_iter().flat_map(|chances| row(variable, chances)).collect()
}

/// The belief before the first step.
pub(crate) fn initial_belief(model: &Model) -> Vec<Wide> {
    model.carried.iter().map(|&own| &model.variables[own]).fold(vec![Wide::ONE], |joint, variable| {
        let own = row(variable, variable.initial.as_ref());
        joint.iter().flat_map(|&so_far| own.iter().map(move |&chance| so_far * chance.into())).collect()
    })
}
