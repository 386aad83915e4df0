//! Checks a subscription's `WINDOW`, and the `SELECT` and `HAVING` that read it.

use surmise_event::{Duration, Schema, Type};

use super::bound_events::EventResolver;
use super::call::{aggregate_type, as_aggregate};
use super::expression::{Checker, Resolver, TypedExpr};
use super::numbering::Numbering;
use super::select::{SelectList, is_probability};
use super::{key, ranking};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Aggregate, Aggregation, Bounds, Member, Pattern, Window, WindowSlot};
use crate::syntax::ast::{self, EmitPolicy, ExprKind, ExprNode, SelectItem, Spanned};

/// `pattern` finds the events that the window holds, and `opener` those that open a `DURING` window.
pub(super) fn check(
    subscription: &ast::SubscriptionDecl,
    decl: &Spanned<ast::WindowDecl>,
    pattern: &Pattern,
    opener: Option<&Member>,
    checker: &mut Checker,
) -> Result<(Window, Schema)> {
    let content = &pattern.members[0];
    // Under `TOP`, the confidence decides which events a window holds.
    let uncertain = pattern.is_uncertain() && subscription.top.is_none();
    let empty_for = empty_for(subscription, &decl.value)?;
    let mut resolver = WindowResolver {
        content,
        uncertain,
        state: None,
        is_in_having: false,
        aggregates: Numbering::default(),
        slots: Numbering::default(),
    };
    let needs_certainty = |kind: &str| {
        if uncertain {
            return Err(uncertain_window_error(decl.span, &format!("a {kind} window"))
                .help("use TUMBLE, HOP, SLIDING or DURING"));
        }
        Ok(())
    };
    let bounds = match &decl.value {
        ast::WindowDecl::Hop { size, every } => Bounds::Hop { size: *size, every: *every, empty_for },
        ast::WindowDecl::Sliding(size) => Bounds::Sliding(*size),
        ast::WindowDecl::Rows(count) => needs_certainty("ROWS").map(|()| Bounds::Rows(*count))?,
        ast::WindowDecl::Session(gap) => needs_certainty("SESSION").map(|()| Bounds::Session(*gap))?,
        ast::WindowDecl::State(node) => {
            needs_certainty("STATE")?;
            let state = checker.check(node, &mut EventResolver::of(content))?;
            resolver.state = Some((node, state.kind));
            Bounds::State(state.expr)
        }
        ast::WindowDecl::During(_, length) => Bounds::During(checker.of_type(
            length,
            Type::Duration,
            "the length of DURING",
            &mut EventResolver::of(opener.unwrap_or(content)),
        )?),
    };
    if let Some(top) = &subscription.top {
        return ranking::check(subscription, &top.value, pattern, bounds, checker);
    }
    let mut select_list = SelectList::default();
    for item in &subscription.items {
        match item {
            SelectItem::Expr(node, name) => select_list.add(checker, node, name.as_ref(), &mut resolver)?,
            SelectItem::Wildcard(_, span) => {
                return Err(Diagnostic::error(*span, "`*` cannot be selected from a WINDOW")
                    .help("select aggregates and key columns"));
            }
        }
    }
    if let Some(wrong) = subscription.having.as_ref().filter(|_| uncertain).and_then(find_non_count_test) {
        return Err(uncertain_window_error(wrong.span, "this HAVING")
            .help("HAVING may then only compare COUNT(*) with a constant"));
    }
    resolver.is_in_having = true;
    let having = subscription.having.as_ref().map(|node| checker.condition(node, &mut resolver)).transpose()?;
    let only_changes = subscription.emit.as_ref().is_some_and(|emit| emit.value == EmitPolicy::Changes);
    let (items, schema) = select_list.finish();
    let aggregates = resolver.aggregates.into_items();
    let slots = resolver.slots.into_items();
    Ok((Window { bounds, aggregates, slots, having, items, only_changes, uncertain, ranking: None }, schema))
}

/// The duration of `EMIT EMPTY FOR`, or zero if there is none.
fn empty_for(subscription: &ast::SubscriptionDecl, window: &ast::WindowDecl) -> Result<Duration> {
    let Some(Spanned { value: length, span }) = &subscription.emit_empty else { return Ok(Duration::ZERO) };
    let message = match window {
        ast::WindowDecl::Hop { every, .. } if length.micros() / every.micros() <= limits::MAX_HOP_OVERLAP => {
            return Ok(*length);
        }
        ast::WindowDecl::Hop { .. } => {
            format!("too many empty windows would follow an event: the limit is {}", limits::MAX_HOP_OVERLAP)
        }
        _ => EMPTY_NEEDS_HOP.to_owned(),
    };
    Err(Diagnostic::error(*span, message))
}

pub(super) const EMPTY_NEEDS_HOP: &str = "EMIT EMPTY is for a WINDOW of TUMBLE or HOP";

fn uncertain_window_error(span: Span, what: &str) -> Diagnostic {
    Diagnostic::error(span, format!("{what} does not apply where it is uncertain which events are in the window"))
}

/// The first part of a condition that is not a comparison of `COUNT(*)` with a constant.
fn find_non_count_test(node: &ExprNode) -> Option<&ExprNode> {
    let is_count = |side: &ExprNode| matches!(as_aggregate(side), Ok(Some((Aggregation::CountAll, ..))));
    match (&node.kind, &node.operands[..]) {
        (ExprKind::And | ExprKind::Or | ExprKind::Not, parts) => parts.iter().find_map(find_non_count_test),
        (ExprKind::Compare(_), [a, b]) if is_count(a) && is_constant(b) || is_count(b) && is_constant(a) => None,
        _ => Some(node),
    }
}

/// Whether the expression reads no column and no aggregate.
fn is_constant(node: &ExprNode) -> bool {
    !matches!(node.kind, ExprKind::Column { .. })
        && matches!(as_aggregate(node), Ok(None))
        && node.operands.iter().all(is_constant)
}

/// Resolves names in a window's `SELECT` and `HAVING`, and collects the aggregates and slots that they read. A slot is
/// one value of a window: a key column, its start or end, its state, or an aggregate.
struct WindowResolver<'a> {
    /// The member whose events the window holds.
    content: &'a Member,
    uncertain: bool,
    /// The expression of a `STATE` window, and its type.
    state: Option<(&'a ExprNode, Type)>,
    is_in_having: bool,
    aggregates: Numbering<Aggregate>,
    slots: Numbering<WindowSlot>,
}

impl WindowResolver<'_> {
    /// Checks the node if it calls an aggregate, with or without `FILTER`.
    fn aggregate(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<(WindowSlot, Type)>> {
        let is_filtered = node.kind == ExprKind::Filtered;
        let call = if is_filtered { &node.operands[0] } else { node };
        let Some((function, name, argument)) = as_aggregate(call)? else { return Ok(None) };
        if self.uncertain && !matches!(function, Aggregation::CountAll | Aggregation::Sum | Aggregation::Avg) {
            return Err(uncertain_window_error(node.span, &format!("this {name}"))
                .help("only COUNT(*), SUM and AVG have expected values"));
        }
        let argument = match function {
            Aggregation::CountAll => TypedExpr::new(Expr::True, Type::Bool),
            _ => checker.check(argument, &mut EventResolver::of(self.content))?,
        };
        let kind = match aggregate_type(function, name, argument.kind, node)? {
            Type::Int if self.uncertain => Type::Float,
            kind => kind,
        };
        let filter = is_filtered.then(|| checker.condition(&node.operands[1], &mut EventResolver::of(self.content)));
        let filter = filter.transpose()?;
        let aggregate = Aggregate { function, argument: argument.expr, argument_type: argument.kind, filter };
        Ok(Some((WindowSlot::Aggregate(self.aggregates.number(aggregate)), kind)))
    }

    /// The slot that the node reads, with its type, or `None` if the node is an ordinary operator or function.
    fn slot(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<(WindowSlot, Type)>> {
        if let Some((_, kind)) = self.state.filter(|(state, _)| state.same_as(node, &self.content.label)) {
            return Ok(Some((WindowSlot::State, kind)));
        }
        if let Some(index) = key::index_of(node, &self.content.label, checker) {
            return Ok(Some((WindowSlot::Key(index), self.content.key[index].kind(&self.content.input.schema))));
        }
        if is_probability(node, std::slice::from_ref(self.content), checker)? {
            if self.is_in_having {
                return Err(Diagnostic::error(node.span, "HAVING decides a row's PROBABILITY, and so cannot read it")
                    .help("CONFIDENCE drops the rows that are too unlikely"));
            }
            return Ok(Some((WindowSlot::Probability, Type::Float)));
        }
        match &node.kind {
            ExprKind::Column { alias: None, name } if name.is("WINDOW_START") => {
                Ok(Some((WindowSlot::Start, Type::Timestamp)))
            }
            ExprKind::Column { alias: None, name } if name.is("WINDOW_END") => {
                Ok(Some((WindowSlot::End, Type::Timestamp)))
            }
            ExprKind::Column { name, .. } => {
                let column = checker
                    .check(node, &mut EventResolver::of(self.content))
                    .map_err(|error| error.suggest(&name.text, ["WINDOW_START", "WINDOW_END"]))?;
                // A lookup's column outside an aggregate means its value at the window's last event.
                if self.content.reads_lookup(&column.expr) {
                    if self.uncertain {
                        return Err(uncertain_window_error(node.span, "a lookup outside an aggregate"));
                    }
                    let TypedExpr { expr: argument, kind } = column;
                    let last = Aggregate { function: Aggregation::Last, argument, argument_type: kind, filter: None };
                    return Ok(Some((WindowSlot::Aggregate(self.aggregates.number(last)), kind)));
                }
                match self.content.key.iter().position(|part| column.expr == part.expr()) {
                    Some(key_index) => Ok(Some((WindowSlot::Key(key_index), column.kind))),
                    None => Err(Diagnostic::error(
                        node.span,
                        format!("{name} is not a key column, so a window has no one value of it"),
                    )
                    .help(format!("use an aggregate such as LAST({}), or add it to PARTITION BY", name.text))),
                }
            }
            _ => self.aggregate(checker, node),
        }
    }
}

impl Resolver for WindowResolver<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        Ok(self.slot(checker, node)?.map(|(slot, kind)| TypedExpr::new(Expr::Slot(self.slots.number(slot)), kind)))
    }
}
