//! Checks a `FROM` clause: its steps, its key and its conditions, which together become a [`Pattern`].
//! Every kind of query uses this to say which events it reads.

use std::collections::BTreeSet;

use surmise_event::Type;

use super::bound_events::{BoundEvents, EventResolver};
use super::call::as_call;
use super::expression::{Checker, Resolver, TypedExpr, comparable};
use super::numbering::Numbering;
use super::{Streams, find_stream, key};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Connector, Emit, Member, Pattern, Registers, Sequence, Step};
use crate::syntax::ast::{self, ExprKind, ExprNode, Group, KeyPart, Name};

/// Checks steps that are in no sequence.
pub(super) fn check(
    step_decls: &[ast::StepDecl],
    key: &[KeyPart],
    emit: Emit,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Pattern> {
    check_with_sequences((step_decls, &[]), key, emit, streams, checker)
}

/// Checks the steps into a pattern. All members are resolved before any condition, since conditions name other steps.
pub(super) fn check_with_sequences(
    (step_decls, sequences): (&[ast::StepDecl], &[Sequence]),
    key: &[KeyPart],
    emit: Emit,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Pattern> {
    let mut steps = Vec::new();
    let mut members = Vec::new();
    for step in step_decls {
        check_structure(step)?;
        steps.push(Step {
            connector: step.connector,
            members: members.len()..members.len() + step.members.len(),
            all_of: step.group == Some(Group::AllOf),
            repeat: step.repeat.as_ref().map(|repeat| repeat.value),
            latest_time: None,
        });
        for member in &step.members {
            members.push(resolve_member(
                &member.stream,
                member.alias.as_ref(),
                key,
                members.first(),
                streams,
                checker,
            )?);
        }
    }
    let member_decls = || step_decls.iter().flat_map(|step| &step.members);
    let aliases: Vec<_> = member_decls().filter_map(|member| member.alias.as_ref()).collect();
    if let Some(duplicate) = first_duplicate(&aliases) {
        return Err(Diagnostic::error(duplicate.span, format!("the alias {duplicate} is used twice")));
    }
    let mut registers = Numbering::default();
    for (index, member) in member_decls().enumerate() {
        let Some(node) = &member.condition else { continue };
        let bound = BoundEvents::new(&steps, &members, Some(index), &mut registers);
        checker.rejects_noisy_columns = true;
        let condition = ConditionResolver { bound, member: index, has_sequences: !sequences.is_empty() }
            .check_condition(checker, node)?;
        checker.rejects_noisy_columns = false;
        split_conjuncts(condition, &mut members[index].conjuncts);
        check_noisy_columns(&members, node)?;
    }
    for (index, decl) in step_decls.iter().enumerate() {
        let step = &steps[index];
        let Some(gap) = &decl.gap else { continue };
        if step.members.start == 0
            && step.repeat.is_none()
            && !step.all_of
            && sequences.iter().all(|it| it.steps.start > 0)
        {
            return Err(Diagnostic::error(gap.span, "GAP counts from the event before, and this step has none"));
        }
        for member in step.members.clone() {
            let [conjunct, latest_time] =
                BoundEvents::new(&steps, &members, Some(member), &mut registers).gap(checker, member, gap)?;
            members[member].conjuncts.push(conjunct);
            steps[index].latest_time = Some(latest_time);
        }
    }
    let final_absence = step_decls.last().filter(|step| step.connector == Connector::ThenNot);
    let absence_timeout = final_absence.and_then(|step| step.for_duration.as_ref()).map(|timeout| timeout.value);
    let (registers, sequences) = (Registers(registers.into_items()), sequences.to_vec());
    Ok(Pattern { sequences, registers, emit, absence_timeout, ..Pattern::of(steps, members) })
}

/// Resolves a member's stream, key and lookups, and leaves its condition empty. The key's types must agree with those
/// of `first_member`, the first member of the statement, if this is a later one.
pub(super) fn resolve_member(
    stream: &Name,
    alias: Option<&Name>,
    key: &[KeyPart],
    first_member: Option<&Member>,
    streams: &dyn Streams,
    checker: &mut Checker,
) -> Result<Member> {
    let label = alias.unwrap_or(stream);
    let input = find_stream(stream, streams)?;
    checker.lookups.check_is_free(label)?;
    let key = key::parts(key, label, &input, first_member, checker)?;
    let mut member = Member { label: label.text.clone(), input, attachments: Vec::new(), key, conjuncts: Vec::new() };
    let lookups = std::mem::take(&mut checker.lookups);
    let attached = lookups.attach(&mut member, checker);
    checker.lookups = lookups;
    attached.map(|()| member)
}

/// For the kinds of statement that cannot use probabilities: fails if the member's events are uncertain, or if its
/// condition is noisy or reads other events. `whose` goes into the error, as in "a role's".
pub(super) fn check_is_certain(member: &Member, decl: &ast::MemberDecl, whose: &str) -> Result<()> {
    refuse_doubt(member, decl, whose)?;
    match &decl.condition {
        Some(condition) if member.conjuncts.iter().any(Expr::reads_slots) => {
            Err(Diagnostic::error(condition.span, format!("{whose} condition reads only its own event")))
        }
        _ => Ok(()),
    }
}

/// Fails if the member's events may not have happened, or if its condition is noisy.
pub(super) fn refuse_doubt(member: &Member, decl: &ast::MemberDecl, whose: &str) -> Result<()> {
    if member.input.uncertain {
        let message = format!("the events of {} may not have happened, but {whose} must be certain", decl.stream);
        return Err(Diagnostic::error(decl.stream.span, message));
    }
    match &decl.condition {
        Some(condition) if member.conjuncts.iter().any(Expr::is_noisy) => Err(Diagnostic::error(
            condition.span,
            format!("this tests a noisy column, but {whose} events must be certain"),
        )
        .help("wrap the column in REPORTED(...) to use the value as it was sent")),
        _ => Ok(()),
    }
}

/// The first name that repeats an earlier one.
fn first_duplicate<'a>(names: &[&'a Name]) -> Option<&'a Name> {
    (0..names.len()).find(|&index| names[..index].contains(&names[index])).map(|index| names[index])
}

/// Refuses the quantifiers and groups that a step cannot have.
fn check_structure(step: &ast::StepDecl) -> Result<()> {
    let refuse =
        |message: &str| Diagnostic::error(step.repeat.as_ref().map_or(step.span, |repeat| repeat.span), message);
    let words = match step.connector {
        Connector::ThenNot => Some("a THEN NOT"),
        Connector::NextNot => Some("a NEXT NOT"),
        Connector::Until { .. } => Some("an UNTIL"),
        Connector::Next | Connector::Then | Connector::ThenAny => None,
    };
    if let Some(words) = words.filter(|_| step.repeat.is_some() || step.group.is_some()) {
        return Err(refuse(&format!("{words} step takes no quantifier or group"))
            .help("several THEN NOT or NEXT NOT steps may stand together"));
    }
    if step.group == Some(Group::AllOf) && step.members.len() > limits::MAX_ALL_OF_MEMBERS {
        return Err(refuse(&format!("this ALL OF has too many members: the limit is {}", limits::MAX_ALL_OF_MEMBERS)));
    }
    Ok(())
}

/// Appends the parts of a condition between its `AND`s, however those are nested.
fn split_conjuncts(condition: Expr, conjuncts: &mut Vec<Expr>) {
    match condition {
        Expr::And(parts) => {
            for part in parts {
                split_conjuncts(part, conjuncts);
            }
        }
        other => conjuncts.push(other),
    }
}

/// Fails at `node` if the conditions checked so far test too many noisy columns.
fn check_noisy_columns(members: &[Member], node: &ExprNode) -> Result<()> {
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
    if tested.len() > limits::MAX_NOISY_COLUMNS {
        let message =
            format!("this statement tests too many noisy columns: the limit is {}", limits::MAX_NOISY_COLUMNS);
        return Err(Diagnostic::error(node.span, message));
    }
    Ok(())
}

/// Resolves names in the `WHERE` of one member. A bare column is one of the event being tested.
struct ConditionResolver<'a> {
    bound: BoundEvents<'a>,
    /// The index of the member whose condition this is.
    member: usize,
    has_sequences: bool,
}

impl ConditionResolver<'_> {
    /// Checks a condition from its outer `AND`s, `OR`s and `NOT`s down. A noisy column may be compared only there.
    fn check_condition(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Expr> {
        let mut parts = |resolver: &mut Self| {
            node.operands.iter().map(|part| resolver.check_condition(checker, part)).collect::<Result<Vec<_>>>()
        };
        let (column, comparison, other) = match (&node.kind, &node.operands[..]) {
            (ExprKind::And, _) => return parts(self).map(Expr::And),
            (ExprKind::Or, _) => return parts(self).map(Expr::Or),
            (ExprKind::Not, [operand]) => return Ok(Expr::Not(Box::new(self.check_condition(checker, operand)?))),
            (ExprKind::Compare(comparison), [left, right]) if let Some(column) = self.noisy_column(checker, left) => {
                (column, *comparison, right)
            }
            (ExprKind::Compare(comparison), [left, right]) if let Some(column) = self.noisy_column(checker, right) => {
                (column, comparison.mirrored(), left)
            }
            _ => return checker.condition(node, self),
        };
        let threshold = checker.check(other, self)?;
        comparable(Type::Float, threshold.kind, node.span)?;
        Ok(Expr::Noisy { column, comparison, threshold: Box::new(threshold.expr) })
    }

    /// The index of the column, if the node is a noisy column of the event being tested.
    fn noisy_column(&self, checker: &Checker, node: &ExprNode) -> Option<usize> {
        let ExprKind::Column { alias, name } = &node.kind else { return None };
        let member = &self.bound.members[self.member];
        let index = checker.columns.position(name, &member.input)?;
        let is_own = alias.as_ref().is_none_or(|alias| alias.is(&member.label));
        let is_noisy = is_own && member.input.schema.columns[index].noise.is_some();
        is_noisy.then(|| checker.columns.mark_read(&member.input, index))
    }

    /// The members that may have bound the event just before the one being tested, which `PREV` reads.
    fn predecessors(&self) -> Vec<usize> {
        let step_index = self.bound.step_of(self.member);
        let own_step = &self.bound.steps[step_index];
        if self.has_sequences {
            return (0..self.bound.members.len()).filter(|&member| self.bound.binds(member)).collect();
        }
        let mut members: Vec<_> =
            own_step.members.clone().filter(|_| own_step.all_of || own_step.repeat.is_some()).collect();
        for step in self.bound.steps[..step_index].iter().rev() {
            members.extend(step.members.clone().filter(|&member| self.bound.binds(member)));
            if !step.may_bind_nothing() {
                break;
            }
        }
        members.sort_unstable();
        members
    }
}

impl Resolver for ConditionResolver<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        if let Some([argument]) = as_call(node, "PREV", 1..=1)? {
            let ExprKind::Column { alias: None, name } = &argument.kind else {
                return Err(Diagnostic::error(argument.span, "PREV takes a bare column, as in PREV(price)"));
            };
            return self.bound.last_of_any(checker, &self.predecessors(), name).map(Some);
        }
        let ExprKind::Column { alias, name } = &node.kind else {
            return self.bound.aggregate(checker, node, Some(self.member));
        };
        // A step whose stream lacks a lookup's `ON` column reads what the lookup gave the last step before it.
        let members_with_column = self.bound.members_with_attached(checker, name);
        let earlier: Vec<_> = members_with_column.iter().copied().filter(|&member| member < self.member).collect();
        if !members_with_column.contains(&self.member) && !earlier.is_empty() {
            return self.bound.last_of_any(checker, &earlier, name).map(Some);
        }
        match alias.as_ref().map_or(Ok(self.member), |alias| self.bound.member(alias))? {
            member if member == self.member => {
                EventResolver::of(&self.bound.members[member]).column(checker, name).map(Some)
            }
            member => self.bound.last(checker, member, name).map(Some),
        }
    }
}
