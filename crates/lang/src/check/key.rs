//! Finds the columns of `PARTITION BY` in each step.

use super::expression::{Checker, common};
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::{Input, Member, Pattern};
use crate::syntax::ast::{KeyPart, Name};

/// Those of the step with this label. They must be comparable with those of `other`.
pub(super) fn columns(
    key: &[KeyPart],
    (label, input): (&Name, &Input),
    other: Option<&Member>,
    checker: &Checker,
) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for (place, part) in key.iter().enumerate() {
        let name = name_in(part, label, input, checker)?;
        let index = checker.columns.find(name, input)?;
        if columns.contains(&index) {
            return Err(Diagnostic::error(name.span, format!("the key names {name} twice")));
        }
        let kind = input.schema.columns[index].kind;
        let others = other.map_or(kind, |other| other.input.schema.columns[other.key[place]].kind);
        common(others, kind, &format!("the key column {name} in all streams"), name.span)?;
        columns.push(index);
    }
    Ok(columns)
}

/// Is given a name of a key's column, with its alias.
type Choice<'a> = &'a dyn Fn(&Option<Name>, &Name) -> bool;

/// The name under the step's alias, or else a bare one that its stream has, or else any that it has.
fn name_in<'a>(part: &'a KeyPart, label: &Name, input: &Input, checker: &Checker) -> Result<&'a Name> {
    let has = |name: &Name| checker.columns.position(name, input).is_some();
    let choices: [Choice<'_>; 3] =
        [&|alias, _| alias.as_ref() == Some(label), &|alias, name| alias.is_none() && has(name), &|_, name| has(name)];
    for fits in choices {
        let mut names = part.0.iter().filter(|(alias, name)| fits(alias, name)).map(|(_, name)| name);
        let Some(first) = names.next() else { continue };
        return names.find(|name| *name != first).map_or(Ok(first), |second| {
            Err(Diagnostic::error(second.span, format!("the key of {label} could be {first} or {second}"))
                .help(format!("give each step its own, as in {}.{}", label.text, second.text)))
        });
    }
    Ok(part.name())
}

/// Every alias in the key must be that of a step.
pub(super) fn check_aliases(key: &[KeyPart], patterns: &[Pattern]) -> Result<()> {
    let labels = || patterns.iter().flat_map(|pattern| &pattern.members).map(|member| member.label.as_str());
    let mut aliases = key.iter().flat_map(|part| &part.0).filter_map(|(alias, _)| alias.as_ref());
    aliases.find(|alias| !labels().any(|label| alias.is(label))).map_or(Ok(()), |alias| {
        Err(Diagnostic::error(alias.span, format!("there is no alias {alias}"))
            .help(format!("the steps are named {}", labels().collect::<Vec<_>>().join(", ")))
            .suggest(&alias.text, labels()))
    })
}
