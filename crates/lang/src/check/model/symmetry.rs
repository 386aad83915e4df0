//! Refuses a hidden variable that could never learn. If nothing tells its states apart at the start, then every step
//! adds the same counts to each of them, and its distribution stays uniform for ever.

use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Model, Parent, Table, Variable, tables};
use crate::syntax::model::VariableDecl;

/// Probabilities that differ by less than this differ only by the rounding of their normalisation.
const TOLERANCE: f64 = 1e-14;

pub(super) fn check(model: &Model, decls: &[VariableDecl]) -> Result<()> {
    let families = || model.variables.iter().enumerate().map(|(index, variable)| (variable, variable.family(index)));
    let mut suspects = Vec::from_iter((0..model.variables.len()).filter(|&index| {
        let hidden = &model.variables[index];
        let learns = |(variable, family): (&Variable, Vec<Parent>)| {
            matches!(variable.table, Table::Learned { .. }) && family.iter().any(|node| node.variable == index)
        };
        hidden.observation.is_none()
            && hidden.states.len() > 1
            && families().any(learns)
            && !starts_uneven(model, index)
    }));
    for (variable, family) in families().filter(|(variable, _)| variable.rules().is_some()) {
        let is_in_family = |suspect: usize| family.iter().any(|node| node.variable == suspect);
        if suspects.iter().copied().any(is_in_family) {
            let table = tables::from_rules(model, variable);
            suspects.retain(|&suspect| !is_in_family(suspect) || is_symmetric(model, &family, &table, suspect));
        }
    }
    let Some(name) = suspects.first().map(|&index| &decls[index].name) else { return Ok(()) };
    Err(Diagnostic::error(
        name.span,
        format!("{name} is symmetric: nothing tells its states apart, so it can never learn"),
    )
    .help("give it a FROM, or give a variable that depends on it a prior: RULES (IF ...) LEARN WEIGHT 10"))
}

/// Whether the variable's `INITIAL` tells its states apart, and a table that can pass that on reads it.
fn starts_uneven(model: &Model, index: usize) -> bool {
    let previous = Parent { variable: index, is_previous: true };
    let mut readers = model.variables.iter().enumerate().filter(|(_, reader)| reader.parents.contains(&previous));
    readers.any(|(reader, variable)| reader != index || variable.rules().is_some())
        && !is_symmetric(model, &[previous], &tables::initial(&model.variables[index]), index)
}

/// Whether no swap of two of the variable's states changes a table over `scope`. Every permutation can be made of one
/// swap and one rotation, so it is enough to try those.
fn is_symmetric(model: &Model, scope: &[Parent], table: &[f64], variable: usize) -> bool {
    let states = model.variables[variable].states.len();
    let nodes = scope.iter().filter(|node| node.variable == variable);
    let strides = Vec::from_iter(nodes.map(|&node| tables::stride(model, scope, node)));
    let is_unchanged_by = |renamed: &dyn Fn(usize) -> usize| {
        (0..table.len()).all(|entry| {
            let moved = strides.iter().fold(entry, |moved, stride| {
                let state = entry / stride % states;
                moved - state * stride + renamed(state) * stride
            });
            (table[entry] - table[moved]).abs() < TOLERANCE
        })
    };
    is_unchanged_by(&|state| if state < 2 { 1 - state } else { state })
        && is_unchanged_by(&|state| (state + 1) % states)
}
