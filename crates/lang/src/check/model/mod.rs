//! Checks `CREATE MODEL`: its stream, its clock, its prediction and the columns of its rows. `network` checks its
//! variables.

mod inference;
mod network;
mod symmetry;

use surmise_event::{Duration, Type};

use super::bound_events::EventResolver;
use super::expression::{Checker, TypedExpr};
use super::query::{QueryParts, assemble};
use super::select::SelectList;
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Clock, Emit, Member, Model, Output, Prediction, Query, Variable};
use crate::syntax::ast::{self, Name, SelectItem};
use crate::syntax::model::ModelDecl;
use inference::Inference;
use network::NetworkNames;

pub(super) fn check(model: &ModelDecl, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    let clock = clock(model, checker)?;
    let step = ast::StepDecl::any_of(vec![model.source.clone()]);
    let pattern = pattern::check(&[step], model.clauses.key(), Emit::All, streams, checker)?;
    let source = &pattern.members[0];
    let needs_certainty = [(model.each.is_some(), "EACH"), (clock.is_some(), "EVERY"), (model.lag.is_some(), "AFTER")];
    if let Some((_, word)) = needs_certainty.into_iter().find(|(is_there, _)| *is_there) {
        pattern::refuse_doubt(source, &model.source, &format!("under {word} a model's"))?;
    }
    let names = NetworkNames::of(&model.variables)?;
    let (variables, carried) = network::check(&model.variables, &names, &mut EventResolver::of(source), checker)?;
    let prediction = prediction(model, &names, &variables)?;
    let member_column = model.each.as_ref().map(|name| member_column(name, source, checker)).transpose()?;
    let Inference { tree, each, step_cost } = inference::plan(model, &variables, &carried, member_column, &prediction)?;
    let (items, schema) = select(model, source, &variables, &prediction, checker)?.finish();
    let uncertain = !prediction.is_of_values || pattern.is_uncertain();
    let checked = Model {
        variables,
        carried,
        tree,
        each,
        clock,
        step_cost,
        key: source.key.clone(),
        has_lookups: !model.clauses.lookups.is_empty(),
        items,
        prediction,
        source_text: model.source_text.clone(),
    };
    if !streams.is_stored() {
        symmetry::check(&checked, &model.variables)?;
    }
    let (patterns, output) = (vec![pattern], Output::Model(Box::new(checked)));
    assemble(QueryParts { patterns, output, schema, uncertain, default_confidence: 0.0 }, &model.clauses, checker)
}

fn clock(model: &ModelDecl, checker: &mut Checker) -> Result<Option<Clock>> {
    let within = model.clauses.within.as_ref();
    let Some(every) = &model.every else {
        let message = "WITHIN has no effect on a MODEL without EVERY";
        checker.warnings.extend(within.map(|within| Diagnostic::warning(within.span, message)));
        return Ok(None);
    };
    let within = within.ok_or_else(|| {
        Diagnostic::error(every.span, "EVERY needs WITHIN")
            .help("say for how long after its last event a key goes on stepping, as in WITHIN 10m")
    })?;
    let forgets_early = model.clauses.forget_after.as_ref().filter(|after| after.value <= within.value);
    let (span, message) = match forgets_early {
        _ if every.value == Duration::ZERO => (every.span, "EVERY must be above zero".to_owned()),
        _ if within.value < every.value => (within.span, "WITHIN must be at least as long as EVERY".to_owned()),
        _ if within.value.micros() / every.value.micros() > limits::MAX_TICKS_WITHIN => {
            (within.span, format!("too many ticks would follow an event: the limit is {}", limits::MAX_TICKS_WITHIN))
        }
        Some(after) => (after.span, "FORGET AFTER must be longer than WITHIN, for which a key still steps".to_owned()),
        None => return Ok(Some(Clock { every: every.value, within: within.value })),
    };
    Err(Diagnostic::error(span, message))
}

fn member_column(name: &Name, source: &Member, checker: &Checker) -> Result<usize> {
    let column = checker.columns.find(name, &source.input)?;
    match source.input.schema.columns[column].kind {
        kind if kind.is_compound() => Err(Diagnostic::error(name.span, format!("a {kind} cannot name a member"))),
        _ => Ok(column),
    }
}

fn prediction(model: &ModelDecl, names: &NetworkNames<'_>, variables: &[Variable]) -> Result<Prediction> {
    let decl = &model.prediction;
    if let Some(lag) = model.lag.as_ref().filter(|_| decl.horizon > 0 || decl.is_of_values) {
        return Err(Diagnostic::error(lag.span, "AFTER looks back at a state, so it cannot go with NEXT or VALUE OF"));
    }
    let mut targets = Vec::<usize>::new();
    for name in &decl.variables {
        let index = names.variable(name)?;
        let target = &variables[index];
        let refuse = |why: &str| Err(Diagnostic::error(name.span, format!("{name} {why}")));
        if decl.is_of_values && target.observation.as_ref().is_none_or(|it| it.memberships.is_empty()) {
            return refuse("has no value: VALUE OF needs states with shapes, and a number or DURATION as its FROM");
        } else if targets.contains(&index) {
            return refuse("is named twice");
        } else if targets.first().is_some_and(|&first| variables[first].is_inner != target.is_inner) {
            return refuse("is on the other side of EACH, and one VALUE OF cannot mix inner and outer variables");
        }
        targets.push(index);
    }
    Ok(Prediction {
        state: decl.state.as_ref().map(|state| names.state(targets[0], state)).transpose()?,
        variables: targets,
        is_of_values: decl.is_of_values,
        horizon: decl.horizon,
        lag: model.lag.as_ref().map_or(0, |lag| lag.value),
    })
}

/// The columns of a row: the key, an inner target's member, the selected items, and the prediction.
fn select(
    model: &ModelDecl,
    source: &Member,
    variables: &[Variable],
    prediction: &Prediction,
    checker: &mut Checker,
) -> Result<SelectList> {
    let mut select_list = SelectList::default();
    let mut event = EventResolver::of(source);
    let key = model.clauses.key().iter().zip(&source.key);
    let mut automatic = Vec::from_iter(key.map(|(decl, it)| (decl.name(), it.expr(), it.kind(&source.input.schema))));
    if let Some(member) = model.each.as_ref().filter(|_| variables[prediction.variables[0]].is_inner) {
        let TypedExpr { expr, kind } = event.column(checker, member)?;
        automatic.push((member, expr, kind));
    }
    let mut add = |name: &Name, typed: TypedExpr| {
        let is_repeat = select_list.has(name) && automatic.iter().any(|it| it.0 == name && it.1 == typed.expr);
        if is_repeat { Ok(()) } else { select_list.push(name, typed) }
    };
    for (name, expr, kind) in &automatic {
        add(name, TypedExpr::new(expr.clone(), *kind))?;
    }
    for item in &model.items {
        match item {
            SelectItem::Expr(node, name) => {
                add(SelectList::name_of(node, name.as_ref())?, checker.check(node, &mut event)?)?
            }
            SelectItem::Wildcard(alias, span) => {
                let attached = alias.as_ref().and_then(|alias| checker.lookups.expand_wildcard(alias, *span));
                if let Some(alias) = alias.as_ref().filter(|alias| attached.is_none() && !alias.is(&source.label)) {
                    return Err(Diagnostic::error(alias.span, format!("there is no alias {alias}")));
                }
                // Each pair is a column's name in the row, and the name by which the event has it.
                let own_names = source.own_columns().map(|column| Name { text: column.name.clone(), span: *span });
                for [name, column] in attached.unwrap_or_else(|| own_names.map(|name| [name.clone(), name]).collect()) {
                    add(&name, event.column(checker, &column)?)?;
                }
            }
        }
    }
    if prediction.lag > 0 {
        select_list.push_own("at", Type::Timestamp)?;
    }
    if prediction.is_of_values {
        for Variable { name, observation, .. } in prediction.variables.iter().map(|&index| &variables[index]) {
            let is_duration = observation.as_ref().is_some_and(|observation| observation.is_duration);
            select_list.push_own(name, if is_duration { Type::Duration } else { Type::Float })?;
        }
    } else {
        select_list.push_own("state", Type::Text)?;
        select_list.push_own("distribution", Type::Object)?;
    }
    Ok(select_list)
}
