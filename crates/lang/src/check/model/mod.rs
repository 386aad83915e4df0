//! Checks `CREATE MODEL`: its stream, its prediction and the columns of its rows. `network` checks its variables.

mod network;

use surmise_event::Type;

use super::bound_events::EventResolver;
use super::expression::{Checker, TypedExpr};
use super::query::{QueryParts, assemble};
use super::select::SelectList;
use super::{Streams, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::plan::{Emit, KeyPart, Member, Model, Output, Prediction, Query};
use crate::syntax::ast::{self, Name, SelectItem};
use crate::syntax::model::ModelDecl;
use network::NetworkNames;

/// The columns that follow the selected items in every row.
const PREDICTION_COLUMNS: [(&str, Type); 2] = [("state", Type::Text), ("distribution", Type::Object)];

pub(super) fn check(model: &ModelDecl, streams: &dyn Streams, checker: &mut Checker) -> Result<Query> {
    if let Some(within) = &model.clauses.within {
        checker.warnings.push(Diagnostic::warning(within.span, "WITHIN has no effect on a MODEL"));
    }
    let step = ast::StepDecl::any_of(vec![model.source.clone()]);
    let mut pattern = pattern::check(&[step], model.clauses.key(), Emit::All, streams, checker)?;
    let source = &pattern.members[0];
    let names = NetworkNames::of(&model.variables)?;
    let variable = names.variable(&model.prediction.variable)?;
    let (variables, carried, tree) = network::check(&model.variables, &names, &mut EventResolver::of(source), checker)?;
    let state = model.prediction.state.as_ref().map(|state| names.state(variable, state)).transpose()?;
    let prediction = Prediction { variable, state, is_next: model.prediction.is_next };
    let (mut items, schema) = select(model, source, checker)?.finish();
    // The operator fills the prediction's columns, so they are in the schema but not among the items.
    items.truncate(items.len() - PREDICTION_COLUMNS.len());
    let has_lookups = !model.clauses.lookups.is_empty();
    let key = source.key.clone();
    let source_text = model.source_text.clone();
    let step_cost = tree.cost(&variables, &carried) as usize;
    let checked = Model { variables, carried, tree, step_cost, key, has_lookups, items, prediction, source_text };
    // With no key on its pattern, a shared model gets all its events in one cell.
    if checked.is_shared() {
        pattern.members[0].key.clear();
    }
    let patterns = vec![pattern];
    let output = Output::Model(Box::new(checked));
    assemble(QueryParts { patterns, output, schema, uncertain: true, default_confidence: 0.0 }, &model.clauses, checker)
}

/// The columns of a row: the key, the selected items, and placeholders for the prediction.
fn select(model: &ModelDecl, source: &Member, checker: &mut Checker) -> Result<SelectList> {
    let mut select_list = SelectList::default();
    let key = model.clauses.key();
    let mut event = EventResolver::of(source);
    let mut add = |name: &Name, typed: TypedExpr| {
        if PREDICTION_COLUMNS.iter().any(|(taken, _)| name.is(taken)) {
            return Err(Diagnostic::error(name.span, format!("a model's rows have a column {name} of their own"))
                .help("rename this one: with AS in a SELECT, or with FROM in its stream"));
        }
        let is_key = |(decl, part): (&ast::KeyPart, &KeyPart)| decl.name() == name && typed.expr == part.expr();
        let repeats_key = select_list.has(name) && key.iter().zip(&source.key).any(is_key);
        if repeats_key { Ok(()) } else { select_list.push(name, typed) }
    };
    for (decl, part) in key.iter().zip(&source.key) {
        add(decl.name(), TypedExpr::new(part.expr(), part.kind(&source.input.schema)))?;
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
                let own_columns = source.input.schema.columns[..source.width()].iter();
                let own_names = own_columns.map(|column| Name { text: column.name.clone(), span: *span });
                for [name, column] in attached.unwrap_or_else(|| own_names.map(|name| [name.clone(), name]).collect()) {
                    add(&name, event.column(checker, &column)?)?;
                }
            }
        }
    }
    for (text, kind) in PREDICTION_COLUMNS {
        select_list.push(
            &Name { text: text.into(), span: model.prediction.variable.span },
            TypedExpr::new(Expr::Null, kind),
        )?;
    }
    Ok(select_list)
}
