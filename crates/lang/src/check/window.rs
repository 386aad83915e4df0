//! Checks a statement with a `WINDOW`.

use surmise_event::{Duration, Schema, Type};

use super::bound::OneEvent;
use super::call::{aggregate_type, as_aggregate};
use super::expression::{Checker, Place, Typed};
use super::numbering::Numbering;
use super::select::Selection;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::Expr;
use crate::limits;
use crate::plan::{Aggregate, Aggregation, Bounds, Member, Window, WindowSlot};
use crate::syntax::ast::{self, Form, Item, Node, Policy, Spanned};

/// `content` is the step whose events the window holds, and `opener` the one that opens a `DURING` window.
pub(super) fn check(
    subscription: &ast::Subscription,
    written: &Spanned<ast::Window>,
    [content, opener]: [&Member; 2],
    uncertain: bool,
    checker: &mut Checker,
) -> Result<(Window, Schema)> {
    let empty_for = empty_for(subscription, &written.value)?;
    let mut place =
        WholeWindow { content, uncertain, state: None, aggregates: Numbering::default(), slots: Numbering::default() };
    let needs_certainty =
        |kind: &str| match uncertain {
            true => Err(not_when_uncertain(written.span, &format!("a {kind} window"))
                .help("use TUMBLE, HOP, SLIDING or DURING")),
            false => Ok(()),
        };
    let bounds = match &written.value {
        ast::Window::Hop { size, every } => Bounds::Hop { size: *size, every: *every, empty_for },
        ast::Window::Sliding(size) => Bounds::Sliding(*size),
        ast::Window::Rows(count) => needs_certainty("ROWS").map(|()| Bounds::Rows(*count))?,
        ast::Window::Session(gap) => needs_certainty("SESSION").map(|()| Bounds::Session(*gap))?,
        ast::Window::State(node) => {
            needs_certainty("STATE")?;
            let state = checker.check(node, &mut OneEvent::of(content))?;
            place.state = Some((node, state.kind));
            Bounds::State(state.expr)
        }
        ast::Window::During(_, length) => Bounds::During(checker.of_type(
            length,
            Type::Duration,
            "the length of DURING",
            &mut OneEvent::of(opener),
        )?),
    };
    let mut selection = Selection::default();
    for item in &subscription.items {
        match item {
            Item::One(node, name) => selection.add(checker, node, name.as_ref(), &mut place)?,
            Item::Everything(_, span) => {
                return Err(Diagnostic::error(*span, "`*` cannot be selected from a WINDOW")
                    .help("select aggregates and key columns"));
            }
        }
    }
    if let Some(wrong) = subscription.having.as_ref().filter(|_| uncertain).and_then(beyond_count) {
        return Err(
            not_when_uncertain(wrong.span, "this HAVING").help("HAVING may then only compare COUNT(*) with a constant")
        );
    }
    let having = subscription.having.as_ref().map(|node| checker.condition(node, &mut place)).transpose()?;
    let only_changes = subscription.emit.as_ref().is_some_and(|emit| emit.value == Policy::Changes);
    let (items, schema) = selection.finish();
    let aggregates = place.aggregates.into_items();
    let slots = place.slots.into_items();
    Ok((Window { bounds, aggregates, slots, having, items, only_changes, uncertain }, schema))
}

fn empty_for(subscription: &ast::Subscription, window: &ast::Window) -> Result<Duration> {
    let Some(Spanned { value: length, span }) = &subscription.emit_empty else { return Ok(Duration::ZERO) };
    let message = match window {
        ast::Window::Hop { every, .. } if length.micros() / every.micros() <= limits::HOP_OVERLAP => {
            return Ok(*length);
        }
        ast::Window::Hop { .. } => {
            format!("too many empty windows would follow an event: the limit is {}", limits::HOP_OVERLAP)
        }
        _ => EMPTY_NEEDS_HOP.to_owned(),
    };
    Err(Diagnostic::error(*span, message))
}

pub(super) const EMPTY_NEEDS_HOP: &str = "EMIT EMPTY is for a WINDOW of TUMBLE or HOP";

fn not_when_uncertain(span: Span, what: &str) -> Diagnostic {
    Diagnostic::error(span, format!("{what} does not apply where it is uncertain which events are in the window"))
}

/// The first part of a condition that is not a comparison of `COUNT(*)` with a constant.
fn beyond_count(node: &Node) -> Option<&Node> {
    let is_count = |side: &Node| matches!(as_aggregate(side), Ok(Some((Aggregation::CountAll, ..))));
    match (&node.form, &node.operands[..]) {
        (Form::And | Form::Or | Form::Not, parts) => parts.iter().find_map(beyond_count),
        (Form::Compare(_), [a, b]) if is_count(a) && is_constant(b) || is_count(b) && is_constant(a) => None,
        _ => Some(node),
    }
}

fn is_constant(node: &Node) -> bool {
    !matches!(node.form, Form::Column { .. })
        && matches!(as_aggregate(node), Ok(None))
        && node.operands.iter().all(is_constant)
}

struct WholeWindow<'a> {
    content: &'a Member,
    uncertain: bool,
    /// The expression of a `STATE` window, and its type.
    state: Option<(&'a Node, Type)>,
    aggregates: Numbering<Aggregate>,
    slots: Numbering<WindowSlot>,
}

impl WholeWindow<'_> {
    fn aggregate(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<(WindowSlot, Type)>> {
        let is_filtered = node.form == Form::Filtered;
        let call = if is_filtered { &node.operands[0] } else { node };
        let Some((function, name, argument)) = as_aggregate(call)? else { return Ok(None) };
        if self.uncertain && !matches!(function, Aggregation::CountAll | Aggregation::Sum | Aggregation::Avg) {
            return Err(not_when_uncertain(node.span, &format!("this {name}"))
                .help("only COUNT(*), SUM and AVG have expected values"));
        }
        let argument = match function {
            Aggregation::CountAll => Typed::new(Expr::True, Type::Bool),
            _ => checker.check(argument, &mut OneEvent::of(self.content))?,
        };
        let kind = match aggregate_type(function, name, argument.kind, node)? {
            Type::Int if self.uncertain => Type::Float,
            kind => kind,
        };
        let filter = is_filtered.then(|| checker.condition(&node.operands[1], &mut OneEvent::of(self.content)));
        let filter = filter.transpose()?;
        let aggregate = Aggregate { function, argument: argument.expr, argument_type: argument.kind, filter };
        Ok(Some((WindowSlot::Aggregate(self.aggregates.number(aggregate)), kind)))
    }

    fn slot(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<(WindowSlot, Type)>> {
        if let Some((_, kind)) = self.state.filter(|(state, _)| state.same_as(node, &self.content.label)) {
            return Ok(Some((WindowSlot::State, kind)));
        }
        match &node.form {
            Form::Column { alias: None, name } if name.is("WINDOW_START") => {
                Ok(Some((WindowSlot::Start, Type::Timestamp)))
            }
            Form::Column { alias: None, name } if name.is("WINDOW_END") => Ok(Some((WindowSlot::End, Type::Timestamp))),
            Form::Column { name, .. } => {
                let column = checker
                    .check(node, &mut OneEvent::of(self.content))
                    .map_err(|error| error.suggest(&name.text, ["WINDOW_START", "WINDOW_END"]))?;
                if self.content.is_looked_up(&column.expr) {
                    if self.uncertain {
                        return Err(not_when_uncertain(node.span, "a lookup outside an aggregate"));
                    }
                    let Typed { expr: argument, kind } = column;
                    let last = Aggregate { function: Aggregation::Last, argument, argument_type: kind, filter: None };
                    return Ok(Some((WindowSlot::Aggregate(self.aggregates.number(last)), kind)));
                }
                match self.content.key.iter().position(|&index| column.expr == Expr::Column(index)) {
                    Some(place) => Ok(Some((WindowSlot::Key(place), column.kind))),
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

impl Place for WholeWindow<'_> {
    fn resolve(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        Ok(self.slot(checker, node)?.map(|(slot, kind)| Typed::new(Expr::Slot(self.slots.number(slot)), kind)))
    }
}
