//! Checks the items of a `SELECT`. [`SelectList`] serves every kind of query, and the rest of this file resolves what
//! the items may read in a statement with no window.

use std::collections::{HashMap, HashSet};

use surmise_event::{Column, Schema, Text, Type, Value, fold_case};

use super::bound_events::{BoundEvents, EventResolver};
use super::call::{as_aggregate, as_call};
use super::expression::{Checker, Resolver, TypedExpr, comparable};
use super::numbering::Numbering;
use super::{inheritance, key};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Member, Pattern, Projection, Registers, RunningFunction, Supplied};
use crate::syntax::ast::{ExprKind, ExprNode, Name, SelectItem};

/// Collects the items of a `SELECT`, and builds the schema of its rows.
#[derive(Default)]
pub(super) struct SelectList {
    items: Vec<Expr>,
    schema: Schema,
    /// The case-folded name of each item, and where it is written.
    names: HashMap<Text, Span>,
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
        self.names.contains_key(&fold_case(&name.text))
    }

    /// Appends an item that is already checked.
    pub(super) fn push(&mut self, name: &Name, typed: TypedExpr) -> Result<()> {
        if self.names.insert(fold_case(&name.text), name.span).is_some() {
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

    /// Appends a column that the operator fills, and that is therefore no item. No item may follow it.
    pub(super) fn push_own(&mut self, name: &str, kind: Type) -> Result<()> {
        if let Some(&span) = self.names.get(&fold_case(name)) {
            return Err(Diagnostic::error(span, format!("these rows have a column `{name}` of their own"))
                .help("rename this one: with AS in a SELECT, or with FROM in its stream"));
        }
        self.schema.columns.push(Column::plain(name, kind));
        Ok(())
    }

    /// Gives the last item the noise of the member's column that it is a copy of.
    fn keep_noise(&mut self, member: &Member) {
        if let (Some(&Expr::Column(copied)), Some(column)) = (self.items.last(), self.schema.columns.last_mut()) {
            column.noise.clone_from(&member.input.schema.columns[copied].noise);
        }
    }

    /// The items, and the schema. The schema ends in the row's time, unless an item is named `time`.
    pub(super) fn finish(mut self) -> (Vec<Expr>, Schema) {
        if self.schema.find("time").is_none() {
            self.schema.time = Some(self.schema.columns.len());
            self.schema.columns.push(Column::plain("time", Type::Timestamp));
        }
        (self.items, self.schema)
    }
}

/// What the rest of a statement means for its `SELECT`.
#[derive(Clone, Copy, Default)]
pub(super) struct SelectOptions<'a> {
    /// Whether the statement is a filter, the only kind that may call running functions.
    pub(super) is_filter: bool,
    /// Whether the statement has `EMIT CHANGES`.
    pub(super) only_changes: bool,
    /// Whether the rows stand for the source events of the pattern's only member.
    pub(super) stands_for_source: bool,
    /// The columns that the operator appends to the items.
    pub(super) own_columns: &'a [(&'a str, Type)],
    /// The expression of `TOP n BY`. It becomes a last item that has no column.
    pub(super) ranked_by: Option<&'a ExprNode>,
}

/// Checks a `SELECT` over the matches of `pattern`.
pub(super) fn check(
    items: &[SelectItem],
    pattern: &Pattern,
    options: SelectOptions<'_>,
    checker: &mut Checker,
) -> Result<(Projection, Schema)> {
    let SelectOptions { is_filter, only_changes, stands_for_source, own_columns, ranked_by } = options;
    let source = &pattern.members[0];
    let mut registers = Numbering::default();
    let bound = BoundEvents::new(&pattern.steps, &pattern.members, None, &mut registers);
    let mut resolver =
        MatchResolver { bound, is_filter, is_ranking: ranked_by.is_some(), running_depth: 0, running: Vec::new() };
    let mut select_list = SelectList::default();
    for item in items {
        match item {
            SelectItem::Expr(node, name) => {
                select_list.add(checker, node, name.as_ref(), &mut resolver)?;
                if stands_for_source && matches!(node.kind, ExprKind::Column { .. }) {
                    select_list.keep_noise(source);
                }
            }
            SelectItem::Wildcard(alias, span) => {
                if let Some(columns) = alias.as_ref().and_then(|alias| checker.lookups.expand_wildcard(alias, *span)) {
                    for [name, attached] in columns {
                        select_list.push(&name, resolver.column(checker, None, &attached)?)?;
                    }
                    continue;
                }
                for name in resolver.expand_wildcard(alias.as_ref(), *span)? {
                    select_list.push(&name, resolver.column(checker, alias.as_ref(), &name)?)?;
                    if stands_for_source {
                        select_list.keep_noise(source);
                    }
                }
            }
        }
    }
    own_columns.iter().try_for_each(|&(name, kind)| select_list.push_own(name, kind))?;
    let (mut items, mut schema) = select_list.finish();
    if let Some(node) = ranked_by {
        let by = checker.check(node, &mut resolver)?;
        if !by.kind.is_number() && by.kind != Type::Duration {
            return Err(Diagnostic::error(
                node.span,
                format!("TOP ranks by a number or a DURATION, not by {}", by.kind),
            ));
        }
        items.push(by.expr);
    }
    let running = resolver.running;
    let registers = Registers(registers.into_items());
    let mut projection =
        Projection { registers, running, items, only_changes, stands_for_source: false, hidden_copies: Vec::new() };
    if stands_for_source {
        inheritance::pass_on(source, &mut projection, &mut schema);
    }
    Ok((projection, schema))
}

/// Whether the node is the word `PROBABILITY`, and no column of these members or of a lookup has that name.
pub(super) fn is_probability(node: &ExprNode, members: &[Member], checker: &Checker) -> Result<bool> {
    Ok(matches!(&node.kind, ExprKind::Column { alias: None, name } if name.is("PROBABILITY")
        && !name.is_quoted()
        && members.iter().all(|member| checker.columns.position(name, &member.input).is_none())
        && checker.lookups.unqualified(node, &checker.columns)?.is_none()))
}

/// Resolves names in a `SELECT`, which reads a whole match.
struct MatchResolver<'a> {
    bound: BoundEvents<'a>,
    is_filter: bool,
    /// Whether the rows are those of a `TOP`, which may read the bounds of their window.
    is_ranking: bool,
    /// How many running functions the node is inside.
    running_depth: usize,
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
        let columns = members.iter().flat_map(Member::own_columns);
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

    /// The value of the row that the node names, if it names one.
    fn supplied(&self, checker: &Checker, node: &ExprNode) -> Result<Option<(Supplied, Type)>> {
        if is_probability(node, self.bound.members, checker)? {
            if self.running_depth > 0 {
                return Err(Diagnostic::error(node.span, "PROBABILITY cannot stand inside a running function")
                    .help("select it here, and apply the function in a second subscription"));
            }
            return Ok(Some((Supplied::Probability, Type::Float)));
        }
        let ExprKind::Column { alias: None, name } = &node.kind else { return Ok(None) };
        let bounds = [("WINDOW_START", Supplied::WindowStart), ("WINDOW_END", Supplied::WindowEnd)];
        Ok(bounds.into_iter().find(|(word, _)| self.is_ranking && name.is(word)).map(|(_, it)| (it, Type::Timestamp)))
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
        if let Some((supplied, kind)) = self.supplied(checker, node)? {
            return Ok(Some(TypedExpr::new(self.bound.supplied(supplied), kind)));
        }
        if let ExprKind::Column { alias, name } = &node.kind {
            return self.column(checker, alias.as_ref(), name).map(Some);
        }
        if self.is_ranking && (node.kind == ExprKind::Filtered || as_aggregate(node)?.is_some()) {
            return Err(Diagnostic::error(node.span, "TOP ranks single events, so it takes no aggregate")
                .help("aggregate in a subscription of its own, and rank the rows of that"));
        }
        self.running_depth += 1;
        let running = if self.is_filter { self.running(checker, node) } else { Ok(None) };
        self.running_depth -= 1;
        if let Some((running, kind)) = running? {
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
