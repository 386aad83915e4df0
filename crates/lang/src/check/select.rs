//! Checks the items of a `SELECT`. [`SelectList`] serves every kind of query, and the rest of this file resolves what
//! the items may read in a statement with no window.

use std::collections::HashSet;

use surmise_event::{Column, Schema, Text, Type, Value, fold_case};

use super::bound_events::{BoundEvents, EventResolver};
use super::call::as_call;
use super::expression::{Checker, Resolver, TypedExpr, comparable};
use super::key;
use super::numbering::Numbering;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Pattern, Projection, Registers, RunningFunction};
use crate::syntax::ast::{ExprKind, ExprNode, Name, SelectItem};

/// Collects the items of a `SELECT`, and builds the schema of its rows.
#[derive(Default)]
pub(super) struct SelectList {
    items: Vec<Expr>,
    schema: Schema,
    /// The case-folded names of the items.
    names: HashSet<Text>,
}

impl SelectList {
    /// Checks an item and appends it. `name` is the one after its `AS`.
    pub(super) fn add(
        &mut self,
        checker: &mut Checker,
        node: &ExprNode,
        name: Option<&Name>,
        resolver: &mut dyn Resolver,
    ) -> Result<()> {
        let typed = checker.check(node, resolver)?;
        self.push(Self::name_of(node, name)?, typed)
    }

    /// An item's name: the one `given` after `AS`, or else that of the column that the item reads.
    pub(super) fn name_of<'a>(node: &'a ExprNode, given: Option<&'a Name>) -> Result<&'a Name> {
        match (given, &node.kind) {
            (Some(name), _) | (None, ExprKind::Column { name, .. }) => Ok(name),
            _ => Err(Diagnostic::error(node.span, "this item needs a name").help("follow it with AS and a name")),
        }
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.names.contains(&fold_case(&name.text))
    }

    /// Appends an item that is already checked.
    pub(super) fn push(&mut self, name: &Name, typed: TypedExpr) -> Result<()> {
        if !self.names.insert(fold_case(&name.text)) {
            return Err(
                Diagnostic::error(name.span, format!("two selected items are named {name}")).help("rename one with AS")
            );
        }
        if self.items.len() == limits::MAX_COLUMNS {
            return Err(Diagnostic::error(
                name.span,
                format!("too many selected items: the limit is {}", limits::MAX_COLUMNS),
            ));
        }
        self.schema.columns.push(Column::plain(name.text.clone(), typed.kind));
        self.items.push(typed.expr);
        Ok(())
    }

    /// The items, and the schema. The schema ends in the row's time, unless an item is named `time`.
    pub(super) fn finish(mut self) -> (Vec<Expr>, Schema) {
        if self.schema.find("time").is_none() {
            self.schema.time = Some(self.items.len());
            self.schema.columns.push(Column::plain("time", Type::Timestamp));
        }
        (self.items, self.schema)
    }
}

/// What the rest of a statement means for its `SELECT`.
#[derive(Clone, Copy, Default)]
pub(super) struct SelectOptions {
    /// Whether the statement is a filter, the only kind that may call running functions.
    pub(super) is_filter: bool,
    /// Whether the statement has `EMIT CHANGES`.
    pub(super) only_changes: bool,
}

/// Checks a `SELECT` over the matches of `pattern`.
pub(super) fn check(
    items: &[SelectItem],
    pattern: &Pattern,
    options: SelectOptions,
    checker: &mut Checker,
) -> Result<(Projection, Schema)> {
    let SelectOptions { is_filter, only_changes } = options;
    let mut registers = Numbering::default();
    let bound = BoundEvents::new(&pattern.steps, &pattern.members, None, &mut registers);
    let mut resolver = MatchResolver { bound, is_filter, running: Vec::new() };
    let mut select_list = SelectList::default();
    for item in items {
        match item {
            SelectItem::Expr(node, name) => select_list.add(checker, node, name.as_ref(), &mut resolver)?,
            SelectItem::Wildcard(alias, span) => {
                if let Some(columns) = alias.as_ref().and_then(|alias| checker.lookups.expand_wildcard(alias, *span)) {
                    for [name, attached] in columns {
                        select_list.push(&name, resolver.column(checker, None, &attached)?)?;
                    }
                    continue;
                }
                for name in resolver.expand_wildcard(alias.as_ref(), *span)? {
                    select_list.push(&name, resolver.column(checker, alias.as_ref(), &name)?)?;
                }
            }
        }
    }
    let running = resolver.running;
    let (items, schema) = select_list.finish();
    Ok((Projection { registers: Registers(registers.into_items()), running, items, only_changes }, schema))
}

/// Resolves names in a `SELECT`, which reads a whole match.
struct MatchResolver<'a> {
    bound: BoundEvents<'a>,
    is_filter: bool,
    /// The running functions that the items have called so far.
    running: Vec<RunningFunction>,
}

impl MatchResolver<'_> {
    /// Expands `*` or `alias.*` into the names of columns, each once and without those of lookups.
    fn expand_wildcard(&self, alias: Option<&Name>, span: Span) -> Result<Vec<Name>> {
        let members = match alias {
            Some(alias) => std::slice::from_ref(&self.bound.members[self.bound.member(alias)?]),
            None if self.bound.steps.len() == 1 => self.bound.members,
            None => {
                return Err(Diagnostic::error(span, "`*` could mean the columns of more than one step")
                    .help(format!("name the step: {}.*", self.bound.members[0].label)));
            }
        };
        let mut seen = HashSet::new();
        let columns = members.iter().flat_map(|member| &member.input.schema.columns[..member.width()]);
        let distinct = columns.filter(|column| seen.insert(fold_case(&column.name)));
        Ok(distinct.map(|column| Name { text: column.name.clone(), span }).collect())
    }

    /// Resolves a column. In a pattern of several steps, a bare name must be a key column or a lookup's.
    fn column(&mut self, checker: &Checker, alias: Option<&Name>, name: &Name) -> Result<TypedExpr> {
        let member = alias.map(|alias| self.bound.member(alias)).transpose()?;
        let members = self.bound.members;
        if let [only] = members {
            return EventResolver::of(only).column(checker, name);
        }
        if let Some(member) = member {
            return self.bound.last(checker, member, name);
        }
        let attached = self.bound.members_with_attached(checker, name);
        if !attached.is_empty() {
            return self.bound.last_of_any(checker, &attached, name);
        }
        if self.bound.steps.len() > 1
            && let Some(key) = self.bound.key(checker, name)
        {
            return Ok(key);
        }
        let binding: Vec<_> = (0..members.len()).filter(|&member| self.bound.binds(member)).collect();
        let mut holders = binding.iter().map(|&member| &members[member]);
        match holders.find(|member| checker.columns.position(name, &member.input).is_some()) {
            Some(holder) if self.bound.steps.len() > 1 => Err(Diagnostic::error(
                name.span,
                format!("{name} is not a key column, so it must say which step it is from"),
            )
            .help(format!("write {}.{}", holder.label, name.text))),
            _ => self.bound.last_of_any(checker, &binding, name),
        }
    }

    /// Checks the node if it calls a running function, and returns the function with its result type.
    fn running(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<(RunningFunction, Type)>> {
        if let Some([value]) = as_call(node, "LAG", 1..=1)? {
            let value = checker.check(value, self)?;
            return Ok(Some((RunningFunction::Lag(value.expr), value.kind)));
        }
        if let Some([value]) = as_call(node, "LATEST", 1..=1)? {
            let value = checker.check(value, self)?;
            return Ok(Some((RunningFunction::Latest(value.expr), value.kind)));
        }
        type OverPeriod = fn(Expr, usize) -> RunningFunction;
        for (name, function) in
            [("MOVING_AVG", RunningFunction::MovingAverage as OverPeriod), ("RSI", RunningFunction::RelativeStrength)]
        {
            let Some([value, period]) = as_call(node, name, 2..=2)? else { continue };
            let value = checker.of_type(value, Type::Float, &format!("the value of {name}"), self)?;
            return match period.kind {
                ExprKind::Literal(Value::Int(count)) if (1..=limits::MAX_RUNNING_PERIOD as i64).contains(&count) => {
                    Ok(Some((function(value, count as usize), Type::Float)))
                }
                _ => Err(Diagnostic::error(
                    period.span,
                    format!("the period of {name} must be a whole number from 1 to {}", limits::MAX_RUNNING_PERIOD),
                )),
            };
        }
        if let Some([value, alpha]) = as_call(node, "EWMA", 2..=2)? {
            let value = checker.of_type(value, Type::Float, "the value of EWMA", self)?;
            let span = alpha.span;
            let alpha = checker.of_type(alpha, Type::Float, "the alpha of EWMA", self)?;
            if !checker.constant_number(&alpha).is_some_and(|alpha| alpha > 0.0 && alpha <= 1.0) {
                return Err(Diagnostic::error(span, "the alpha of EWMA must be a constant above 0 and at most 1"));
            }
            return Ok(Some((RunningFunction::Ewma { value, alpha }, Type::Float)));
        }
        let Some([value, zone_arguments @ ..]) = as_call(node, "ZONE", 4..=usize::MAX)? else { return Ok(None) };
        let value = checker.check(value, self)?;
        let mut zones = Vec::new();
        for zone in zone_arguments.chunks_exact(3) {
            let name = checker.check(&zone[0], self)?.expr;
            let mut low = checker.check(&zone[1], self)?;
            let mut high = checker.check(&zone[2], self)?;
            checker.read_beside(&mut low, &zone[1], value.kind)?;
            checker.read_beside(&mut high, &zone[2], value.kind)?;
            comparable(value.kind, low.kind, zone[1].span)?;
            comparable(value.kind, high.kind, zone[2].span)?;
            if checker
                .constant_number(&low.expr)
                .zip(checker.constant_number(&high.expr))
                .is_some_and(|(low, high)| low > high)
            {
                return Err(Diagnostic::error(zone[1].span.to(zone[2].span), "this zone ends before it starts"));
            }
            zones.push([name, low.expr, high.expr]);
        }
        Ok(Some((RunningFunction::Zone { value: value.expr, zones }, Type::Text)))
    }
}

impl Resolver for MatchResolver<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        if node.first_alias().is_none()
            && let Some(index) = key::index_of(node, "", checker)
        {
            return Ok(self.bound.key_at(index));
        }
        if let ExprKind::Column { alias, name } = &node.kind {
            return self.column(checker, alias.as_ref(), name).map(Some);
        }
        if self.is_filter
            && let Some((running, kind)) = self.running(checker, node)?
        {
            self.running.push(running);
            return Ok(Some(TypedExpr::new(Expr::Running(self.running.len() - 1), kind)));
        }
        let only_member = (self.bound.members.len() == 1).then_some(0);
        let aggregate = self.bound.aggregate(checker, node, only_member)?;
        if aggregate.is_some() && self.is_filter && only_member.is_some() {
            let warning = Diagnostic::warning(node.span, "this aggregate covers only the one event of its row");
            checker.warnings.push(warning.help("add a WINDOW to aggregate over several"));
        }
        Ok(aggregate)
    }
}
