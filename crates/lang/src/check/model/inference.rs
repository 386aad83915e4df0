//! Plans a model's exact inference, and refuses a model for which that is not affordable.

use std::collections::BTreeSet;

use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Each, JunctionTree, Parent, Prediction, Rule, Variable, carried_nodes, families, table_size};
use crate::syntax::model::ModelDecl;

/// The junction trees of a model, and the cost of a step.
pub(super) struct Inference {
    pub(super) tree: JunctionTree,
    pub(super) each: Option<Each>,
    pub(super) step_cost: usize,
}

/// `member_column` is the column of `EACH`, if the model has one.
pub(super) fn plan(
    decl: &ModelDecl,
    variables: &[Variable],
    carried: &[usize],
    member_column: Option<usize>,
    prediction: &Prediction,
) -> Result<Inference> {
    let outer_parents = families(variables, true).flatten().filter(|node| !variables[node.variable].is_inner);
    let interface = Vec::from_iter(BTreeSet::from_iter(outer_parents));
    let plan_layer = |is_inner, joint: Vec<Vec<Parent>>| {
        let shared = member_column.map(|_| interface.clone());
        let scopes = Vec::from_iter(families(variables, is_inner).chain(joint).chain(shared));
        let tree = JunctionTree::of(variables, &scopes);
        (tree.cost(variables, &scopes), tree)
    };
    let (outer_cost, tree) = plan_layer(false, vec![carried_nodes(carried, true), carried_nodes(carried, false)]);
    let (inner_cost, inner_tree) = member_column.map(|_| plan_layer(true, Vec::new())).unzip();
    let cost = outer_cost + inner_cost.unwrap_or(0.0);
    let steps = prediction.horizon.max(prediction.lag).max(1);
    let whole_cost = cost + outer_cost * (steps - 1) as f64;
    let cliques = tree.0.iter().chain(inner_tree.iter().flat_map(|tree| &tree.0));
    let sized = cliques.map(|clique| (table_size(variables, &clique.members), &clique.members));
    if let Some((size, members)) = sized.max_by(|a, b| a.0.total_cmp(&b.0))
        && whole_cost > limits::MAX_MODEL_STEP_COST as f64
    {
        let error = too_big(whole_cost, size, members, variables, decl);
        return Err(match cost > limits::MAX_MODEL_STEP_COST as f64 {
            true => error,
            false => error.help(format!("that counts the {steps} steps that it looks ahead or back; use fewer")),
        });
    }
    refuse_broad_rules(variables, decl)?;
    let each = member_column.zip(inner_tree).map(|(column, tree)| Each { column, interface, tree });
    Ok(Inference { tree, each, step_cost: whole_cost as usize })
}

/// The error for a step of this `cost`, whose largest table has `size` entries and is over `members`.
fn too_big(cost: f64, size: f64, members: &[Parent], variables: &[Variable], decl: &ModelDecl) -> Diagnostic {
    let format_count =
        |count: f64| if count < 1e15 { format!("{count}") } else { format!("{:.1e}", count.min(f64::MAX)) };
    let named = members.iter().take(8).map(|member| member.display_name(variables));
    let named: Vec<_> = named.chain((members.len() > 8).then(|| format!("and {} more", members.len() - 8))).collect();
    let message = format!(
        "this model is too big for exact inference: a step takes {} operations, and the limit is {}",
        format_count(cost),
        limits::MAX_MODEL_STEP_COST
    );
    let variable = members.first().map_or(0, |member| member.variable);
    Diagnostic::error(decl.variables[variable].name.span, message).help(format!(
        "its largest table has {} entries, over {}; use fewer states, fewer parents or fewer PREVs",
        format_count(size),
        named.join(", ")
    ))
}

/// Fails if filling the tables from their rules would be over its limit.
fn refuse_broad_rules(variables: &[Variable], decl: &ModelDecl) -> Result<()> {
    let mut covered = 0.0;
    for (variable, decl) in variables.iter().zip(&decl.variables) {
        let rules = variable.rules().unwrap_or_default();
        let fixed =
            |rule: &Rule| Vec::from_iter(rule.conditions.iter().map(|&(position, _)| variable.parents[position]));
        let distributions = table_size(variables, &variable.parents);
        covered += rules.iter().map(|rule| distributions / table_size(variables, &fixed(rule))).sum::<f64>();
        if covered > limits::MAX_MODEL_RULE_DISTRIBUTIONS as f64 {
            let message = format!(
                "the rules cover too many combinations of parent states, added up over all rules: the limit is {}",
                limits::MAX_MODEL_RULE_DISTRIBUTIONS
            );
            return Err(Diagnostic::error(decl.name.span, message));
        }
    }
    Ok(())
}
