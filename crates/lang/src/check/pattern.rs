//! Checks a `FROM` clause: its steps, its key and its conditions.

use std::collections::BTreeSet;

use surmise_event::Type;

use super::bound::{Bound, OneEvent};
use super::call::as_call;
use super::expression::{Checker, Place, Typed, comparable};
use super::numbering::Numbering;
use super::{Streams, find_stream, key};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Connector, Emit, Member, Pattern, Readings, Step};
use crate::syntax::ast::{self, Form, Group, KeyPart, Name, Node};

pub(super) fn check(
    written: &[ast::Step],
    key: &[KeyPart],
    emit: Emit,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Pattern> {
    let mut steps = Vec::new();
    let mut members = Vec::new();
    for step in written {
        check_form(step, steps.is_empty())?;
        steps.push(Step {
            connector: step.connector,
            members: members.len()..members.len() + step.members.len(),
            all_of: step.group == Some(Group::AllOf),
            repeat: step.repeat.as_ref().map(|repeat| repeat.value),
        });
        for member in &step.members {
            members.push(unconditional(&member.stream, member.alias.as_ref(), key, members.first(), streams, checker)?);
        }
    }
    let written_members = || written.iter().flat_map(|step| &step.members);
    let aliases: Vec<_> = written_members().filter_map(|member| member.alias.as_ref()).collect();
    if let Some(again) = repeated(&aliases) {
        return Err(Diagnostic::error(again.span, format!("the alias {again} is used twice")));
    }
    let mut readings = Numbering::default();
    for (index, member) in written_members().enumerate() {
        let Some(node) = &member.condition else { continue };
        let bound = Bound::new(&steps, &members, Some(index), &mut readings);
        checker.minds_noise = true;
        let condition = Condition { bound, own: index }.logic(checker, node)?;
        checker.minds_noise = false;
        cut_at_ands(condition, &mut members[index].conjuncts);
        check_noisy_columns(&members, node)?;
    }
    let quiet_for =
        written.last().filter(|step| step.connector == Connector::ThenNot).and_then(|step| step.lasts.as_ref());
    let readings = Readings(readings.into_items());
    let quiet_for = quiet_for.map(|lasts| lasts.value);
    Ok(Pattern { readings, emit, quiet_for, ..Pattern::of(steps, members) })
}

/// A member with no condition yet. Its key must be comparable with that of `other`.
pub(super) fn unconditional(
    stream: &Name,
    alias: Option<&Name>,
    key: &[KeyPart],
    other: Option<&Member>,
    streams: &dyn Streams,
    checker: &Checker,
) -> Result<Member> {
    let label = alias.unwrap_or(stream);
    let input = find_stream(stream, streams)?;
    checker.lookups.check_is_free(label)?;
    let key = key::columns(key, (label, &input), other, checker)?;
    let mut member = Member { label: label.text.clone(), input, attachments: Vec::new(), key, conjuncts: Vec::new() };
    checker.lookups.attach(&mut member, &checker.columns)?;
    Ok(member)
}

/// For the kinds of statement that cannot weigh an event. `whose` is as in "a role's".
pub(super) fn check_is_certain(member: &Member, written: &ast::Member, whose: &str) -> Result<()> {
    if member.input.uncertain {
        let message = format!("the events of {} may not have happened, but {whose} must be certain", written.stream);
        return Err(Diagnostic::error(written.stream.span, message));
    }
    match &written.condition {
        Some(condition) if member.conjuncts.iter().any(Expr::is_noisy) => Err(Diagnostic::error(
            condition.span,
            format!("this tests a noisy column, but {whose} events must be certain"),
        )
        .help("wrap the column in REPORTED(...) to use the value as it was sent")),
        Some(condition) if member.conjuncts.iter().any(Expr::reads_slots) => {
            Err(Diagnostic::error(condition.span, format!("{whose} condition reads only its own event")))
        }
        _ => Ok(()),
    }
}

fn repeated<'a>(names: &[&'a Name]) -> Option<&'a Name> {
    (0..names.len()).find(|&index| names[..index].contains(&names[index])).map(|index| names[index])
}

fn check_form(step: &ast::Step, is_first: bool) -> Result<()> {
    let refuse =
        |message: &str| Diagnostic::error(step.repeat.as_ref().map_or(step.span, |repeat| repeat.span), message);
    if step.connector == Connector::ThenNot && (step.repeat.is_some() || step.group.is_some()) {
        return Err(
            refuse("a THEN NOT step takes no quantifier or group").help("several THEN NOT steps may stand together")
        );
    }
    if is_first && step.repeat.as_ref().is_some_and(|repeat| repeat.value.least == 0) {
        return Err(refuse("the first step must bind at least one event")
            .help("its event starts the run, and the time that WITHIN counts"));
    }
    if step.group == Some(Group::AllOf) && step.members.len() > limits::ALL_OF_MEMBERS {
        return Err(refuse(&format!("this ALL OF has too many members: the limit is {}", limits::ALL_OF_MEMBERS)));
    }
    Ok(())
}

fn cut_at_ands(condition: Expr, conjuncts: &mut Vec<Expr>) {
    match condition {
        Expr::And(parts) => parts.into_iter().for_each(|part| cut_at_ands(part, conjuncts)),
        other => conjuncts.push(other),
    }
}

fn check_noisy_columns(members: &[Member], node: &Node) -> Result<()> {
    let mut tested = BTreeSet::new();
    for member in members {
        for conjunct in &member.conjuncts {
            conjunct.walk(&mut |part| {
                if let Expr::Noisy { column, .. } = part {
                    tested.insert((member.input.id, *column));
                }
            });
        }
    }
    if tested.len() > limits::NOISY_COLUMNS {
        let message = format!("this statement tests too many noisy columns: the limit is {}", limits::NOISY_COLUMNS);
        return Err(Diagnostic::error(node.span, message));
    }
    Ok(())
}

/// The `WHERE` of one member.
struct Condition<'a> {
    bound: Bound<'a>,
    own: usize,
}

impl Condition<'_> {
    /// The outer `AND`s, `OR`s and `NOT`s, among which alone a noisy column may be compared.
    fn logic(&mut self, checker: &mut Checker, node: &Node) -> Result<Expr> {
        let mut parts =
            |place: &mut Self| node.operands.iter().map(|part| place.logic(checker, part)).collect::<Result<Vec<_>>>();
        let (column, comparison, other) = match (&node.form, &node.operands[..]) {
            (Form::And, _) => return parts(self).map(Expr::And),
            (Form::Or, _) => return parts(self).map(Expr::Or),
            (Form::Not, [operand]) => return Ok(Expr::Not(Box::new(self.logic(checker, operand)?))),
            (Form::Compare(comparison), [left, right]) if let Some(column) = self.own_noisy(checker, left) => {
                (column, *comparison, right)
            }
            (Form::Compare(comparison), [left, right]) if let Some(column) = self.own_noisy(checker, right) => {
                (column, comparison.mirrored(), left)
            }
            _ => return checker.condition(node, self),
        };
        let threshold = checker.check(other, self)?;
        comparable(Type::Float, threshold.kind, node.span)?;
        Ok(Expr::Noisy { column, comparison, threshold: Box::new(threshold.expr) })
    }

    fn own_noisy(&self, checker: &Checker, node: &Node) -> Option<usize> {
        let Form::Column { alias, name } = &node.form else { return None };
        let own = &self.bound.members[self.own];
        let index = checker.columns.position(name, &own.input)?;
        (alias.as_ref().is_none_or(|alias| alias.is(&own.label)) && own.input.schema.columns[index].noise.is_some())
            .then_some(index)
    }

    /// The members that may have bound the event just before the one being tested.
    fn predecessors(&self) -> Vec<usize> {
        let at = self.bound.step_of(self.own);
        let own_step = &self.bound.steps[at];
        let mut members: Vec<_> =
            own_step.members.clone().filter(|_| own_step.all_of || own_step.repeat.is_some()).collect();
        for step in self.bound.steps[..at].iter().rev() {
            members.extend(step.members.clone().filter(|&member| self.bound.binds(member)));
            if !step.may_bind_nothing() {
                break;
            }
        }
        members.sort_unstable();
        members
    }
}

impl Place for Condition<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        if let Some([argument]) = as_call(node, "PREV", 1..=1)? {
            let Form::Column { alias: None, name } = &argument.form else {
                return Err(Diagnostic::error(argument.span, "PREV takes a bare column, as in PREV(price)"));
            };
            return self.bound.last_of_any(checker, &self.predecessors(), name).map(Some);
        }
        let Form::Column { alias, name } = &node.form else {
            return self.bound.aggregate(checker, node, Some(self.own));
        };
        // A step that has nothing to look up by reads what the last step before it found.
        let lookups = self.bound.having_attached(checker, name);
        let earlier: Vec<_> = lookups.iter().copied().filter(|&member| member < self.own).collect();
        if !lookups.contains(&self.own) && !earlier.is_empty() {
            return self.bound.last_of_any(checker, &earlier, name).map(Some);
        }
        match alias.as_ref().map_or(Ok(self.own), |alias| self.bound.member(alias))? {
            member if member == self.own => OneEvent::of(&self.bound.members[member]).column(checker, name).map(Some),
            member => self.bound.last(checker, member, name).map(Some),
        }
    }
}
