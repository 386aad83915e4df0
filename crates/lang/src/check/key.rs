//! Finds the columns of `PARTITION BY` in the stream of each step. Steps may have different names for one key column.

use super::expression::{Checker, common};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Input, Member, Pattern};
use crate::syntax::ast::{KeyPart, Name};

/// The indices of the key's columns in `input`, the stream of the step named `label`. Their types must agree with those
/// of `other`, a member that has been checked already.
pub(super) fn columns(
    key: &[KeyPart],
    label: &Name,
    input: &Input,
    other: Option<&Member>,
    checker: &Checker,
) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for (key_index, part) in key.iter().enumerate() {
        let name = name_in(part, label, input, checker)?;
        let index = checker.columns.find(name, input)?;
        if columns.contains(&index) {
            return Err(Diagnostic::error(name.span, format!("the key names {name} twice")));
        }
        let kind = input.schema.columns[index].kind;
        let other_kind = other.map_or(kind, |other| other.input.schema.columns[other.key[key_index]].kind);
        common(other_kind, kind, &format!("the key column {name} in all streams"), name.span)?;
        columns.push(index);
    }
    Ok(columns)
}

/// A test of one name of a key column, which is given with its alias.
type NameFilter<'a> = &'a dyn Fn(&Option<Name>, &Name) -> bool;

/// The name that a key column has in one step. That is the name qualified with the step's alias, or else a bare name
/// that the stream has, or else any name that the stream has. Failing all those it is the first name, which the caller
/// then reports as unknown.
fn name_in<'a>(part: &'a KeyPart, label: &Name, input: &Input, checker: &Checker) -> Result<&'a Name> {
    let has = |name: &Name| checker.columns.position(name, input).is_some();
    let preferences: [NameFilter<'_>; 3] =
        [&|alias, _| alias.as_ref() == Some(label), &|alias, name| alias.is_none() && has(name), &|_, name| has(name)];
    for fits in preferences {
        let mut names = part.0.iter().filter(|(alias, name)| fits(alias, name)).map(|(_, name)| name);
        let Some(first) = names.next() else { continue };
        if let Some(second) = names.find(|name| *name != first) {
            return Err(Diagnostic::error(second.span, format!("the key of {label} could be {first} or {second}"))
                .help(format!("give each step its own, as in {}.{}", label.text, second.text)));
        }
        return Ok(first);
    }
    Ok(part.name())
}

/// Every alias in the key must be that of a step.
pub(super) fn check_aliases(key: &[KeyPart], patterns: &[Pattern]) -> Result<()> {
    let labels = || patterns.iter().flat_map(|pattern| &pattern.members).map(|member| member.label.as_str());
    let mut aliases = key.iter().flat_map(|part| &part.0).filter_map(|(alias, _)| alias.as_ref());
    let Some(alias) = aliases.find(|alias| !labels().any(|label| alias.is(label))) else { return Ok(()) };
    Err(Diagnostic::error(alias.span, format!("there is no alias {alias}"))
        .help(format!("the steps are named {}", labels().collect::<Vec<_>>().join(", ")))
        .suggest(&alias.text, labels()))
}
