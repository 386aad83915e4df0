//! Checks the parts of a key against a stream. Steps may have different forms of one part of `PARTITION BY`.

use surmise_event::{Formula, StableHasher};

use super::bound_events::EventResolver;
use super::expression::{Checker, TypedExpr, common};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Expr, Scope};
use crate::plan::{ComputedKey, Input, KeyPart, Member, Pattern};
use crate::syntax::ast::{self, ExprKind, ExprNode, KeyExpr, Name};

/// The key's parts in `input`, the stream of the step named `label`. Their types must agree with those of `other`, a
/// member that has been checked already.
pub(super) fn parts(
    key: &[ast::KeyPart],
    label: &Name,
    input: &Input,
    other: Option<&Member>,
    checker: &mut Checker,
) -> Result<Vec<KeyPart>> {
    let mut parts = Vec::new();
    for (index, decl) in key.iter().enumerate() {
        let form = form_in(decl, label, input, checker)?;
        let name = Name {
            text: if form.is_column() { &form.first_column.text } else { &form.text }.clone(),
            ..form.first_column
        };
        let part = check(form, input, checker)?;
        if parts.contains(&part) {
            return Err(Diagnostic::error(name.span, format!("the key names {name} twice")));
        }
        let kind = part.kind(&input.schema);
        let other_kind = other.map_or(kind, |other| other.key[index].kind(&other.input.schema));
        common(other_kind, kind, &format!("the key column {name} in all streams"), name.span)?;
        parts.push(part);
    }
    Ok(parts)
}

/// Checks a column or an expression over the columns of `input`. The caller has checked any alias in it.
pub(super) fn check(key: &KeyExpr, input: &Input, checker: &mut Checker) -> Result<KeyPart> {
    if key.is_column() {
        return checker.columns.find(&key.first_column, input).map(KeyPart::Column);
    }
    let label = key.node.first_alias().map_or("", |alias| &alias.text);
    // A key is computed before any lookup, and has constants of its own.
    let outer = (std::mem::take(&mut checker.constants), std::mem::take(&mut checker.lookups));
    let checked = checker.check(&key.node, &mut EventResolver { label, input });
    let constants = std::mem::replace(&mut checker.constants, outer.0);
    checker.lookups = outer.1;
    let TypedExpr { expr, kind } = checked?;
    if kind.is_compound() {
        return Err(Diagnostic::error(key.node.span, format!("a key cannot be a {kind}")));
    }
    let mut inputs = Vec::new();
    expr.walk(&mut |part| {
        if let Expr::Column(column) = part {
            inputs.push(*column);
        }
    });
    let numbers = inputs.iter().map(|&column| column as u64);
    let hash = numbers.fold(StableHasher::default().number(key.token_hash), StableHasher::number).finish();
    let formula = Formula::new(hash, inputs, move |columns| expr.value(&Scope::over(columns, &constants)));
    Ok(KeyPart::Computed(Box::new(ComputedKey { formula, kind, text: key.text.clone() })))
}

/// Whether the stream has every column that the key reads.
pub(super) fn fits(key: &KeyExpr, input: &Input, checker: &Checker) -> bool {
    key.node.columns().into_iter().all(|name| checker.columns.position(name, input).is_some())
}

/// The form that a part has in one step. That is the one qualified with the step's alias, or else a bare one that fits
/// the stream, or else any that fits. Failing all those it is the first, whose check then reports an unknown column.
fn form_in<'a>(part: &'a ast::KeyPart, label: &Name, input: &Input, checker: &Checker) -> Result<&'a KeyExpr> {
    let preferences: [&dyn Fn(&KeyExpr) -> bool; 3] = [
        &|form| form.node.first_alias() == Some(label),
        &|form| form.node.first_alias().is_none() && fits(form, input, checker),
        &|form| fits(form, input, checker),
    ];
    for is_preferred in preferences {
        let mut forms = part.forms.iter().filter(|form| is_preferred(form));
        let Some(first) = forms.next() else { continue };
        let differs = |form: &&KeyExpr| {
            if first.is_column() && form.is_column() {
                form.first_column != first.first_column
            } else {
                form.token_hash != first.token_hash
            }
        };
        if let Some(KeyExpr { first_column: second, .. }) = forms.find(differs) {
            let message = format!("the key of {label} could be {} or {second}", first.first_column);
            return Err(Diagnostic::error(second.span, message)
                .help(format!("give each step its own, as in {}.{}", label.text, second.text)));
        }
        return Ok(first);
    }
    Ok(&part.forms[0])
}

/// The index of the part of `PARTITION BY` that the node names by its `AS`, or whose expression it repeats.
pub(super) fn index_of(node: &ExprNode, label: &str, checker: &Checker) -> Option<usize> {
    checker.key.iter().position(|part| match &node.kind {
        ExprKind::Column { alias, name } => alias.is_none() && part.given_name.as_ref() == Some(name),
        _ => part.forms.iter().any(|form| form.node.same_as(node, label)),
    })
}

/// Every alias in the key must be that of a step.
pub(super) fn check_aliases<'a>(keys: impl Iterator<Item = &'a KeyExpr>, patterns: &[Pattern]) -> Result<()> {
    let labels = || patterns.iter().flat_map(|pattern| &pattern.members).map(|member| member.label.as_str());
    let mut unknown = keys.filter_map(|key| key.node.find_alias(&|alias| !labels().any(|label| alias.is(label))));
    let Some(alias) = unknown.next() else { return Ok(()) };
    Err(Diagnostic::error(alias.span, format!("there is no alias {alias}"))
        .help(format!("the steps are named {}", labels().collect::<Vec<_>>().join(", ")))
        .suggest(&alias.text, labels()))
}
