//! Checks a `CREATE MODEL`: what it reads, and what its rows have.

mod network;

use surmise_event::Type;

use super::bound::OneEvent;
use super::expression::{Checker, Typed};
use super::query::{Parts, assemble};
use super::select::Selection;
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Emit, Member, Model, Output, Prediction, Query};
use crate::syntax::ast::{self, Item, Name};
use crate::syntax::model as written;
use network::Names;

/// What follows the selected items.
const PREDICTED: [(&str, Type); 2] = [("state", Type::Text), ("distribution", Type::Object)];

pub(super) fn check(model: &written::Model, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    if let Some(within) = &model.clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, "WITHIN has no effect on a MODEL"));
    }
    let step = ast::Step::any_of(vec![model.source.clone()]);
    let mut steps = pattern::check(&[step], model.clauses.key(), Emit::All, streams, checker)?;
    let source = &steps.members[0];
    let names = Names::of(&model.variables)?;
    let variable = names.variable(&model.prediction.variable)?;
    let (variables, carried, tree) = network::check(&model.variables, &names, &mut OneEvent::of(source), checker)?;
    let state = model.prediction.state.as_ref().map(|state| names.state(variable, state)).transpose()?;
    let prediction = Prediction { variable, state, is_next: model.prediction.is_next };
    let (mut items, schema) = select(model, source, checker)?.finish();
    items.truncate(items.len() - PREDICTED.len());
    let has_lookups = !model.clauses.lookups.is_empty();
    let key = source.key.clone();
    let source_text = model.source_text.clone();
    let step_cost = tree.cost(&variables, &carried) as usize;
    let checked = Model { variables, carried, tree, step_cost, key, has_lookups, items, prediction, source_text };
    if checked.is_shared() {
        steps.members[0].key.clear();
    }
    let patterns = vec![steps];
    let output = Output::Model(Box::new(checked));
    assemble(Parts { patterns, output, schema, uncertain: true, default_confidence: 0.0 }, &model.clauses, checker)
}

fn select(model: &written::Model, source: &Member, checker: &mut Checker) -> Result<Selection> {
    let mut selection = Selection::default();
    let key = model.clauses.key();
    let mut event = OneEvent::of(source);
    let mut add = |name: &Name, typed: Typed| {
        if PREDICTED.iter().any(|(taken, _)| name.is(taken)) {
            return Err(Diagnostic::error(name.span, format!("a model's rows have a column {name} of their own"))
                .help("rename this one: with AS in a SELECT, or with FROM in its stream"));
        }
        let is_key = |(own, &column): (&ast::KeyPart, _)| own.name() == name && typed.expr == Expr::Column(column);
        let repeats_key = selection.has(name) && key.iter().zip(&source.key).any(is_key);
        if repeats_key { Ok(()) } else { selection.push(name, typed) }
    };
    key.iter().try_for_each(|part| add(part.name(), event.column(checker, part.name())?))?;
    for item in &model.items {
        match item {
            Item::One(node, name) => add(Selection::name_of(node, name.as_ref())?, checker.check(node, &mut event)?)?,
            Item::Everything(alias, span) => {
                let attached = alias.as_ref().and_then(|alias| checker.lookups.every_column(alias, *span));
                if let Some(alias) = alias.as_ref().filter(|alias| attached.is_none() && !alias.is(&source.label)) {
                    return Err(Diagnostic::error(alias.span, format!("there is no alias {alias}")));
                }
                let own = source.input.schema.columns[..source.width()].iter();
                let own = own.map(|column| [0; 2].map(|_| Name { text: column.name.clone(), span: *span }));
                for [name, column] in attached.unwrap_or_else(|| own.collect()) {
                    add(&name, event.column(checker, &column)?)?;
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
