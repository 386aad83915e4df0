//! Checks a `CREATE MODEL`: what it reads, and what its rows have.

mod network;
mod reach;

use surmise_event::Type;

use super::expression::{Checker, Typed};
use super::query::{Parts, assemble};
use super::select::Selection;
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Connector, Emit, Model, Output, Prediction, Query};
use crate::syntax::ast::{self, Item, Name};
use crate::syntax::model as written;
use network::Names;
use reach::Reach;

/// What follows the selected items.
const PREDICTED: [(&str, Type); 2] = [("state", Type::Text), ("distribution", Type::Object)];

pub(super) fn check(model: &written::Model, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    if let Some(within) = &model.clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, "WITHIN has no effect on a MODEL"));
    }
    let reads = |lookup: &written::Lookup| {
        model.source.condition.as_ref()?.find_alias(&|alias| alias == lookup.alias.as_ref().unwrap_or(&lookup.stream))
    };
    if let Some(alias) =
        model.lookups.iter().find_map(reads).filter(|&alias| Some(alias) != model.source.alias.as_ref())
    {
        return Err(Diagnostic::error(alias.span, format!("WHERE cannot read the lookup {alias}"))
            .help("a lookup is read by SELECT and by a variable's FROM"));
    }
    let (members, span) = (vec![model.source.clone()], model.source.stream.span);
    let step = ast::Step { connector: Connector::Then, members, group: None, repeat: None, span };
    let mut steps = pattern::check(&[step], model.clauses.key(), Emit::All, streams, checker)?;
    let mut reach = Reach::new(&steps.members[0], &model.lookups, streams, checker)?;
    let names = Names::of(&model.variables)?;
    let variable = names.variable(&model.prediction.variable)?;
    let (variables, carried, tree) = network::check(&model.variables, &names, &mut reach, checker)?;
    let state = model.prediction.state.as_ref().map(|state| names.state(variable, state)).transpose()?;
    let prediction = Prediction { variable, state, is_next: model.prediction.is_next };
    let (mut items, schema) = select(model, &mut reach, checker)?.finish();
    items.truncate(items.len() - PREDICTED.len());
    let (lookups, slots, others) = reach.finish();
    let (key, source_text) = (steps.members[0].key.clone(), model.source_text.clone());
    let step_cost = tree.cost(&variables, &carried) as usize;
    let checked = Model { variables, carried, tree, step_cost, key, lookups, slots, items, prediction, source_text };
    if checked.is_shared() {
        steps.members[0].key.clear();
    }
    let (patterns, output) = ([steps].into_iter().chain(others).collect(), Output::Model(Box::new(checked)));
    assemble(Parts { patterns, output, schema, uncertain: true, default_confidence: 0.0 }, &model.clauses, checker)
}

fn select(model: &written::Model, reach: &mut Reach<'_>, checker: &mut Checker) -> Result<Selection> {
    let (mut selection, key, key_columns) = (Selection::default(), model.clauses.key(), &reach.source.key);
    let mut add = |name: &Name, typed: Typed| {
        if PREDICTED.iter().any(|(taken, _)| name.is(taken)) {
            return Err(Diagnostic::error(name.span, format!("a model's rows have a column {name} of their own"))
                .help("rename this one: with AS in a SELECT, or with FROM in its stream"));
        }
        let is_key = |(own, &column): (&Name, _)| own == name && typed.expr == Expr::Column(column);
        let repeats_key = selection.has(name) && key.iter().zip(key_columns).any(is_key);
        if repeats_key { Ok(()) } else { selection.push(name, typed) }
    };
    key.iter().try_for_each(|name| add(name, reach.column(checker, None, name)?))?;
    for item in &model.items {
        match item {
            Item::One(node, name) => add(Selection::name_of(node, name.as_ref())?, checker.check(node, reach)?)?,
            Item::Everything(alias, span) => {
                for name in reach.every_column(alias.as_ref(), *span)? {
                    add(&name, reach.column(checker, alias.as_ref(), &name)?)?;
                }
            }
        }
    }
    for (text, kind) in PREDICTED {
        selection
            .push(&Name { text: text.into(), span: model.prediction.variable.span }, Typed::new(Expr::Null, kind))?;
    }
    Ok(selection)
}
