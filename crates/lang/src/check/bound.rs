//! How expressions reach events: one event's columns, and readings of the events that a run has bound.

use surmise_event::{Text, Type, fold_case};

use super::call::{aggregate_type, as_aggregate};
use super::expression::{Checker, Place, Typed, common};
use super::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Arithmetic, Expr};
use crate::plan::{Aggregation, Connector, Fold, Input, Member, Reading, Step};
use crate::syntax::ast::{Form, Name, Node};

/// The place where only one event can be read.
pub(super) struct OneEvent<'a> {
    pub(super) label: &'a str,
    pub(super) input: &'a Input,
}

impl<'a> OneEvent<'a> {
    pub(super) fn of(member: &'a Member) -> Self {
        Self { label: &member.label, input: &member.input }
    }

    pub(super) fn column(&self, checker: &Checker, name: &Name) -> Result<Typed> {
        let index = checker.columns.find(name, self.input)?;
        let column = &self.input.schema.columns[index];
        if checker.minds_noise && column.noise.is_some() {
            let message = format!(
                "{name} is noisy, so a WHERE can only compare it, alone and in the event being tested, with something certain"
            );
            return Err(
                Diagnostic::error(name.span, message).help("wrap it in REPORTED(...) to use the value as it was sent")
            );
        }
        Ok(Typed::new(Expr::Column(index), column.kind))
    }
}

impl Place for OneEvent<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        match &node.form {
            Form::Column { alias: Some(alias), .. } if !alias.is(self.label) => {
                Err(Diagnostic::error(alias.span, format!("only `{}` can be read here, not {alias}", self.label)))
            }
            Form::Column { name, .. } => self.column(checker, name).map(Some),
            _ => Ok(None),
        }
    }
}

/// The events bound so far, as a condition or a `SELECT` sees them.
pub(super) struct Bound<'a> {
    pub(super) steps: &'a [Step],
    pub(super) members: &'a [Member],
    /// The member whose condition this is. In a `SELECT` there is none, and the match is whole.
    pub(super) testing: Option<usize>,
    readings: &'a mut Numbering<Reading>,
    /// Each member's label, as it is looked up.
    labels: Vec<Text>,
}

impl<'a> Bound<'a> {
    pub(super) fn new(
        steps: &'a [Step],
        members: &'a [Member],
        testing: Option<usize>,
        readings: &'a mut Numbering<Reading>,
    ) -> Self {
        let labels = members.iter().map(|member| fold_case(&member.label)).collect();
        Self { steps, members, testing, readings, labels }
    }

    pub(super) fn step_of(&self, member: usize) -> usize {
        self.steps.partition_point(|step| step.members.end <= member)
    }

    pub(super) fn binds(&self, member: usize) -> bool {
        self.steps[self.step_of(member)].connector != Connector::ThenNot
    }

    pub(super) fn member(&self, alias: &Name) -> Result<usize> {
        let label = fold_case(&alias.text);
        let named: Vec<_> = (0..self.members.len()).filter(|&index| self.labels[index] == label).collect();
        let refuse = |message: String| Diagnostic::error(alias.span, message);
        match named[..] {
            [] => {
                let labels = || self.members.iter().map(|member| member.label.as_str());
                Err(refuse(format!("there is no alias {alias}"))
                    .help(format!("the steps are named {}", labels().collect::<Vec<_>>().join(", ")))
                    .suggest(&alias.text, labels()))
            }
            [member] if Some(member) == self.testing => Ok(member),
            [member] if self.testing.is_some_and(|testing| member > testing) => {
                Err(refuse(format!("{alias} is a later step, whose event is not known here"))
                    .help("move the comparison into that step's WHERE"))
            }
            [member] if !self.binds(member) => Err(refuse(format!("{alias} is a THEN NOT step, which binds no event"))),
            [member] => Ok(member),
            _ => {
                Err(refuse(format!("{alias} could mean more than one step")).help("give each step an alias of its own"))
            }
        }
    }

    /// The members that have this column from a lookup, and that bind events or are being tested.
    pub(super) fn having_attached(&self, checker: &Checker, name: &Name) -> Vec<usize> {
        let has = |member: &Member| {
            !member.attachments.is_empty() && checker.columns.position(name, &member.input) >= Some(member.width())
        };
        let is_known = |member| self.binds(member) || self.testing == Some(member);
        (0..self.members.len()).filter(|&member| has(&self.members[member]) && is_known(member)).collect()
    }

    /// A key column by the name that any step has for it.
    pub(super) fn key(&mut self, checker: &Checker, name: &Name) -> Option<Typed> {
        let place = self.members.iter().find_map(|member| {
            let column = checker.columns.position(name, &member.input)?;
            member.key.iter().position(|&own| own == column)
        })?;
        let column_of = |member: &Member| {
            Typed::new(Expr::Column(member.key[place]), member.input.schema.columns[member.key[place]].kind)
        };
        let binding = || self.members.iter().enumerate().filter(|(member, _)| self.binds(*member));
        let kind = binding().try_fold(Type::Null, |kind, (_, member)| kind.common(column_of(member).kind))?;
        let sources = binding().map(|(index, member)| (index, column_of(member).widened(kind))).collect();
        Some(Typed::new(Expr::Slot(self.readings.number(Reading { fold: Fold::Last, sources })), kind))
    }

    fn read(&mut self, fold: Fold, member: usize, source: Expr) -> Expr {
        Expr::Slot(self.readings.number(Reading { fold, sources: vec![(member, source)] }))
    }

    /// `alias.column`: the last event bound to that member.
    pub(super) fn last(&mut self, checker: &Checker, member: usize, name: &Name) -> Result<Typed> {
        let column = OneEvent::of(&self.members[member]).column(checker, name)?;
        Ok(Typed::new(self.read(Fold::Last, member, column.expr), column.kind))
    }

    /// A column of whichever of these members bound an event last. It is null for one that lacks it.
    pub(super) fn last_of_any(&mut self, checker: &Checker, members: &[usize], name: &Name) -> Result<Typed> {
        let (mut kind, mut columns, what) = (Type::Null, Vec::new(), format!("the columns named {name}"));
        for &member in members {
            let column = match checker.columns.position(name, &self.members[member].input) {
                Some(_) => OneEvent::of(&self.members[member]).column(checker, name)?,
                None => Typed::new(Expr::Null, Type::Null),
            };
            kind = common(kind, column.kind, &what, name.span)?;
            columns.push((member, column));
        }
        if kind == Type::Null {
            // Always null, but a name that no step has is a slip.
            let holder = self.members.iter().find(|member| checker.columns.position(name, &member.input).is_some());
            let column =
                OneEvent::of(holder.unwrap_or(&self.members[self.testing.unwrap_or(0)])).column(checker, name)?;
            return Ok(Typed::new(Expr::Null, column.kind));
        }
        let sources = columns.into_iter().map(|(member, column)| (member, column.widened(kind))).collect();
        Ok(Typed::new(Expr::Slot(self.readings.number(Reading { fold: Fold::Last, sources })), kind))
    }

    /// Checks the node if it is an aggregate. Bare columns in it are those of `default`.
    pub(super) fn aggregate(
        &mut self,
        checker: &mut Checker,
        node: &Node,
        default: Option<usize>,
    ) -> Result<Option<Typed>> {
        let Some((function, name, argument)) = as_aggregate(node)? else { return Ok(None) };
        if let (Aggregation::Count, Form::Column { alias: None, name: alias }) = (function, &argument.form)
            && (default.is_none() || self.labels.contains(&fold_case(&alias.text)))
        {
            return Ok(Some(Typed::new(self.read(Fold::Count, self.member(alias)?, Expr::True), Type::Int)));
        }
        let needs_window = |what: &str| Diagnostic::error(node.span, format!("{what} needs a WINDOW"));
        match function {
            Aggregation::CountAll => {
                return Err(needs_window("COUNT(*)").help("in a pattern, COUNT(alias) counts a step's events"));
            }
            Aggregation::CountDistinct => return Err(needs_window("COUNT(DISTINCT ...)")),
            Aggregation::Stddev | Aggregation::Sample | Aggregation::Extrapolate | Aggregation::Percentile(_) => {
                return Err(needs_window(&name.to_string()));
            }
            _ => {}
        }
        let member = match (argument.find_alias(&|alias| !checker.lookups.has(alias)), default) {
            (Some(alias), _) => self.member(alias)?,
            (None, Some(member)) => member,
            (None, None) => {
                return Err(Diagnostic::error(argument.span, format!("{name} must say which step it covers"))
                    .help(format!("write {}(alias.column)", name.text)));
            }
        };
        let value = checker.check(argument, &mut OneEvent::of(&self.members[member]))?;
        let kind = aggregate_type(function, name, value.kind, node)?;
        let mut count = |counted: &Expr| {
            self.readings.number(Reading { fold: Fold::Count, sources: vec![(member, counted.clone())] })
        };
        let fold = match function {
            Aggregation::Sum | Aggregation::Avg => Fold::Sum { count: count(&value.expr) },
            Aggregation::First => Fold::First { count: count(&Expr::True) },
            Aggregation::Count => Fold::Count,
            Aggregation::Min => Fold::Min,
            Aggregation::Max => Fold::Max,
            Aggregation::List => Fold::List,
            _ => Fold::Last,
        };
        let expr = match (function, fold) {
            (Aggregation::Avg, Fold::Sum { count }) => Expr::Arithmetic(
                Arithmetic::Divide,
                Box::new([self.read(fold, member, value.widened(kind)), Expr::Slot(count)]),
            ),
            _ => self.read(fold, member, value.expr),
        };
        Ok(Some(Typed::new(expr, kind)))
    }
}
