//! Resolves what expressions read of events: the columns of one event, and the events that a run has bound.
//! A read of a bound event becomes a register, which the run carries.

use surmise_event::{Duration, Text, Type, Value, fold_case};

use super::call::{aggregate_type, as_aggregate};
use super::expression::{Checker, Resolver, TypedExpr, common};
use super::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Arithmetic, Comparison, Expr, Function};
use crate::plan::{Aggregation, Fold, Input, KeyPart, Member, Register, Step, Supplied};
use crate::syntax::ast::{ExprKind, ExprNode, Name, Spanned};

/// Resolves names where only one event can be read, as in the argument of an aggregate.
pub(super) struct EventResolver<'a> {
    /// The alias that may qualify the event's columns.
    pub(super) label: &'a str,
    pub(super) input: &'a Input,
}

impl<'a> EventResolver<'a> {
    pub(super) fn of(member: &'a Member) -> Self {
        Self { label: &member.label, input: &member.input }
    }

    /// Resolves a column of the event. In a `WHERE`, a noisy column is refused.
    pub(super) fn column(&self, checker: &Checker, name: &Name) -> Result<TypedExpr> {
        let index = checker.columns.find(name, self.input)?;
        let column = &self.input.schema.columns[index];
        if checker.rejects_noisy_columns && column.noise.is_some() {
            let message = format!(
                "{name} is noisy, so a WHERE can only compare it, alone and in the event being tested, with something certain"
            );
            return Err(
                Diagnostic::error(name.span, message).help("wrap it in REPORTED(...) to use the value as it was sent")
            );
        }
        Ok(TypedExpr::new(Expr::Column(index), column.kind))
    }
}

impl Resolver for EventResolver<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        match &node.kind {
            ExprKind::Column { alias: Some(alias), .. } if !alias.is(self.label) => {
                Err(Diagnostic::error(alias.span, format!("only `{}` can be read here, not {alias}", self.label)))
            }
            ExprKind::Column { name, .. } => self.column(checker, name).map(Some),
            _ => Ok(None),
        }
    }
}

/// Resolves reads of a pattern's bound events, for a condition or a `SELECT`, and allocates their registers.
pub(super) struct BoundEvents<'a> {
    pub(super) steps: &'a [Step],
    pub(super) members: &'a [Member],
    /// The member whose condition is being checked. It is `None` in a `SELECT`, which sees the whole match.
    pub(super) testing: Option<usize>,
    registers: &'a mut Numbering<Register>,
    /// Each member's label, with its case folded.
    labels: Vec<Text>,
}

impl<'a> BoundEvents<'a> {
    pub(super) fn new(
        steps: &'a [Step],
        members: &'a [Member],
        testing: Option<usize>,
        registers: &'a mut Numbering<Register>,
    ) -> Self {
        let labels = members.iter().map(|member| fold_case(&member.label)).collect();
        Self { steps, members, testing, registers, labels }
    }

    /// The index of the step that the member belongs to.
    pub(super) fn step_of(&self, member: usize) -> usize {
        self.steps.partition_point(|step| step.members.end <= member)
    }

    /// Whether the member binds an event, which that of a `THEN NOT`, a `NEXT NOT` or an `UNTIL` does not.
    pub(super) fn binds(&self, member: usize) -> bool {
        self.steps[self.step_of(member)].binds()
    }

    /// The index of the member that `alias` names. Fails if that member's event cannot be read here.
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
            [member] if !self.binds(member) => {
                Err(refuse(format!("{alias} is a THEN NOT, NEXT NOT or UNTIL step, which binds no event")))
            }
            [member] => Ok(member),
            _ => {
                Err(refuse(format!("{alias} could mean more than one step")).help("give each step an alias of its own"))
            }
        }
    }

    /// The members that have this column from a lookup, and that bind events or are being tested.
    pub(super) fn members_with_attached(&self, checker: &Checker, name: &Name) -> Vec<usize> {
        let has = |member: &Member| {
            !member.attachments.is_empty() && checker.columns.position(name, &member.input) >= Some(member.width())
        };
        let is_known = |member| self.binds(member) || self.testing == Some(member);
        (0..self.members.len()).filter(|&member| has(&self.members[member]) && is_known(member)).collect()
    }

    /// Resolves a key column by the name that any step has for it. Returns `None` if `name` is not part of the key.
    pub(super) fn key(&mut self, checker: &Checker, name: &Name) -> Option<TypedExpr> {
        let key_index = self.members.iter().find_map(|member| {
            let column = checker.columns.position(name, &member.input)?;
            member.key.iter().position(|part| *part == KeyPart::Column(column))
        })?;
        self.key_at(key_index)
    }

    /// Resolves the part of the key with this index.
    pub(super) fn key_at(&mut self, index: usize) -> Option<TypedExpr> {
        let column_of =
            |member: &Member| TypedExpr::new(member.key[index].expr(), member.key[index].kind(&member.input.schema));
        if let [only] = self.members {
            return Some(column_of(only));
        }
        let binding = || self.members.iter().enumerate().filter(|(member, _)| self.binds(*member));
        let kind = binding().try_fold(Type::Null, |kind, (_, member)| kind.common(column_of(member).kind))?;
        let sources = binding().map(|(index, member)| (index, column_of(member).widened(kind))).collect();
        Some(TypedExpr::new(Expr::Slot(self.registers.number(Register { fold: Fold::Last, sources })), kind))
    }

    /// The slot of the register that folds `source` over the member's events. Equal registers share a slot.
    fn read(&mut self, fold: Fold, member: usize, source: Expr) -> Expr {
        Expr::Slot(self.registers.number(Register { fold, sources: vec![(member, source)] }))
    }

    /// The slot of a value that the operator supplies.
    pub(super) fn supplied(&mut self, supplied: Supplied) -> Expr {
        Expr::Slot(self.registers.number(Register { fold: Fold::Supplied(supplied), sources: Vec::new() }))
    }

    /// Resolves `alias.column`, which reads the last event bound to that member.
    pub(super) fn last(&mut self, checker: &Checker, member: usize, name: &Name) -> Result<TypedExpr> {
        let column = EventResolver::of(&self.members[member]).column(checker, name)?;
        Ok(TypedExpr::new(self.read(Fold::Last, member, column.expr), column.kind))
    }

    /// Resolves a column of whichever of these members bound an event last. It is null if that member lacks the column.
    pub(super) fn last_of_any(&mut self, checker: &Checker, members: &[usize], name: &Name) -> Result<TypedExpr> {
        let what = format!("the columns named {name}");
        let mut kind = Type::Null;
        let mut columns = Vec::new();
        for &member in members {
            let column = match checker.columns.position(name, &self.members[member].input) {
                Some(_) => EventResolver::of(&self.members[member]).column(checker, name)?,
                None => TypedExpr::new(Expr::Null, Type::Null),
            };
            kind = common(kind, column.kind, &what, name.span)?;
            columns.push((member, column));
        }
        if kind == Type::Null {
            // The value is always null, but a name that no step has is still an error.
            let holder = self.members.iter().find(|member| checker.columns.position(name, &member.input).is_some());
            let column =
                EventResolver::of(holder.unwrap_or(&self.members[self.testing.unwrap_or(0)])).column(checker, name)?;
            return Ok(TypedExpr::new(Expr::Null, column.kind));
        }
        let sources = columns.into_iter().map(|(member, column)| (member, column.widened(kind))).collect();
        Ok(TypedExpr::new(Expr::Slot(self.registers.number(Register { fold: Fold::Last, sources })), kind))
    }

    /// The conjunct of a `GAP`, and the latest time that it allows. That is null if no event has been bound.
    pub(super) fn gap(&mut self, checker: &mut Checker, member: usize, gap: &Spanned<Duration>) -> Result<[Expr; 2]> {
        let time_of = |member: usize| {
            let input = &self.members[member].input;
            let missing =
                || Diagnostic::error(gap.span, format!("GAP needs a column with the time of `{}`", input.name));
            input.schema.time.map(|time| Expr::Column(checker.columns.mark_read(input, time))).ok_or_else(missing)
        };
        let binding = (0..self.members.len()).filter(|&member| self.binds(member));
        let sources = binding.map(|member| Ok((member, time_of(member)?))).collect::<Result<_>>()?;
        let time = time_of(member)?;
        let previous = Expr::Slot(self.registers.number(Register { fold: Fold::Last, sources }));
        let length = Expr::Constant(checker.constant(Value::Duration(gap.value)));
        let limit = Expr::Arithmetic(Arithmetic::Add, Box::new([previous.clone(), length]));
        let is_first = Expr::Call(Function::for_operator("IS NULL"), vec![previous]);
        Ok([Expr::Or(vec![is_first, Expr::Compare(Comparison::AtMost, Box::new([time, limit.clone()]))]), limit])
    }

    /// Checks the node if it calls an aggregate, and otherwise returns `None`. An argument with no alias reads the
    /// events of `default_member`.
    pub(super) fn aggregate(
        &mut self,
        checker: &mut Checker,
        node: &ExprNode,
        default_member: Option<usize>,
    ) -> Result<Option<TypedExpr>> {
        let Some((function, name, argument)) = as_aggregate(node)? else { return Ok(None) };
        // `COUNT(alias)` counts a member's events.
        if let (Aggregation::Count, ExprKind::Column { alias: None, name: alias }) = (function, &argument.kind)
            && (default_member.is_none() || self.labels.contains(&fold_case(&alias.text)))
        {
            return Ok(Some(TypedExpr::new(self.read(Fold::Count, self.member(alias)?, Expr::True), Type::Int)));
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
        let member = match (argument.find_alias(&|alias| !checker.lookups.has(alias)), default_member) {
            (Some(alias), _) => self.member(alias)?,
            (None, Some(member)) => member,
            (None, None) => {
                return Err(Diagnostic::error(argument.span, format!("{name} must say which step it covers"))
                    .help(format!("write {}(alias.column)", name.text)));
            }
        };
        let value = checker.check(argument, &mut EventResolver::of(&self.members[member]))?;
        let kind = aggregate_type(function, name, value.kind, node)?;
        let mut count = |counted: &Expr| {
            self.registers.number(Register { fold: Fold::Count, sources: vec![(member, counted.clone())] })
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
        Ok(Some(TypedExpr::new(expr, kind)))
    }
}
