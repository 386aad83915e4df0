//! Checks calls of scalar functions, recognises calls of aggregates, and explains calls that are out of place.

use std::ops::RangeInclusive;

use surmise_event::{Type, Value, fold_case};

use super::expression::{Checker, Resolver, TypedExpr, common, comparable};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Arithmetic, Expr, Function, FunctionSignature};
use crate::plan::{Aggregation, Number};
use crate::syntax::ast::{ExprKind, ExprNode, Name};

/// The aggregate functions by name. The share of `PERCENTILE` is a placeholder, which `as_aggregate` replaces.
const AGGREGATES: [(&str, Aggregation); 12] = [
    ("COUNT", Aggregation::Count),
    ("SUM", Aggregation::Sum),
    ("AVG", Aggregation::Avg),
    ("MIN", Aggregation::Min),
    ("MAX", Aggregation::Max),
    ("FIRST", Aggregation::First),
    ("LAST", Aggregation::Last),
    ("LIST", Aggregation::List),
    ("STDDEV", Aggregation::Stddev),
    ("SAMPLE", Aggregation::Sample),
    ("EXTRAPOLATE", Aggregation::Extrapolate),
    ("PERCENTILE", Aggregation::Percentile(Number(0.0))),
];
/// The names of the running functions, which `select` checks.
const RUNNING: [&str; 6] = ["LAG", "LATEST", "EWMA", "MOVING_AVG", "RSI", "ZONE"];

/// The aggregate that a node calls, if it calls one, with its name and its argument.
pub(super) fn as_aggregate(node: &ExprNode) -> Result<Option<(Aggregation, &Name, &ExprNode)>> {
    let ExprKind::Call { name, distinct } = &node.kind else { return Ok(None) };
    let Some(&(_, function)) = AGGREGATES.iter().find(|(known, _)| name.is(known)) else { return Ok(None) };
    let count = if matches!(function, Aggregation::Percentile(_)) { 2 } else { 1 };
    let argument = &arguments(node, &name.text, count..=count)?[0];
    let function = match (function, distinct, &argument.kind) {
        (Aggregation::Count, false, ExprKind::Star) => Aggregation::CountAll,
        (Aggregation::Count, true, _) => Aggregation::CountDistinct,
        (_, true, _) => return Err(only_count_is_distinct(node)),
        (Aggregation::Percentile(_), ..) => match node.operands[1].number() {
            Some(share @ 0.0..=1.0) => Aggregation::Percentile(Number(share)),
            _ => {
                return Err(Diagnostic::error(
                    node.operands[1].span,
                    "the second argument of PERCENTILE must be a number from 0 to 1",
                )
                .help("the 99th percentile is PERCENTILE(x, 0.99)"));
            }
        },
        _ => function,
    };
    Ok(Some((function, name, argument)))
}

/// The result type of an aggregate whose argument has the type `argument`.
pub(super) fn aggregate_type(function: Aggregation, name: &Name, argument: Type, node: &ExprNode) -> Result<Type> {
    let kind = match (function, argument) {
        (Aggregation::CountAll | Aggregation::Count | Aggregation::CountDistinct, _) => Type::Int,
        (Aggregation::List, _) if argument != Type::List => Type::List,
        (Aggregation::First | Aggregation::Last | Aggregation::Sample, _) => argument,
        (Aggregation::Min | Aggregation::Max | Aggregation::Percentile(_), _) if !argument.is_compound() => argument,
        (Aggregation::Sum, Type::Int) | (_, Type::Null | Type::Duration) => argument,
        (_, Type::Int | Type::Float) => Type::Float,
        _ => return Err(Diagnostic::error(node.span, format!("{name} does not apply to the type {argument}"))),
    };
    Ok(kind)
}

/// The node's arguments, if it calls `function`. Fails if their number is not in `count`.
pub(super) fn as_call<'a>(
    node: &'a ExprNode,
    function: &str,
    count: RangeInclusive<usize>,
) -> Result<Option<&'a [ExprNode]>> {
    match &node.kind {
        ExprKind::Call { name, distinct: false } if name.is(function) => arguments(node, function, count).map(Some),
        _ => Ok(None),
    }
}

/// The node's operands. Fails if their number is not in `count`.
fn arguments<'a>(node: &'a ExprNode, function: &str, count: RangeInclusive<usize>) -> Result<&'a [ExprNode]> {
    if count.contains(&node.operands.len()) {
        return Ok(&node.operands);
    }
    let wanted = match count.into_inner() {
        (1, 1) => "1 argument".to_owned(),
        (min, usize::MAX) => format!("{min} or more arguments"),
        (min, max) if min == max => format!("{min} arguments"),
        (min, max) => format!("{min} or {max} arguments"),
    };
    Err(Diagnostic::error(node.span, format!("{function} takes {wanted}, not {}", node.operands.len())))
}

/// The one of `names` that a text literal spells, whatever its letter case, hyphens and underscores.
fn choice(node: &ExprNode, what: &str, names: &[&'static str]) -> Result<&'static str> {
    let plain = |name: &str| fold_case(name).replace(['-', '_'], "");
    let written = if let ExprKind::Literal(Value::Text(text)) = &node.kind { plain(text) } else { String::new() };
    names
        .iter()
        .copied()
        .find(|name| plain(name) == written)
        .ok_or_else(|| Diagnostic::error(node.span, format!("the {what} must be one of '{}'", names.join("', '"))))
}

fn only_count_is_distinct(node: &ExprNode) -> Diagnostic {
    Diagnostic::error(node.span, "DISTINCT is allowed only in COUNT(DISTINCT ...)")
}

impl Checker {
    /// Checks a call that the resolver has not already handled.
    pub(super) fn call(
        &mut self,
        name: &Name,
        distinct: bool,
        node: &ExprNode,
        resolver: &mut dyn Resolver,
    ) -> Result<TypedExpr> {
        if let Some([operand]) = as_call(node, "REPORTED", 1..=1)? {
            let previous = std::mem::replace(&mut self.rejects_noisy_columns, false);
            let typed = self.check(operand, resolver);
            self.rejects_noisy_columns = previous;
            return typed;
        }
        if let Some(given) = as_call(node, "REGEXP_EXTRACT", 2..=3)? {
            return self.regexp_extract(given, resolver);
        }
        let refuse = |message: String| Err(Diagnostic::error(name.span, message));
        match Function::named(&name.text) {
            _ if as_aggregate(node)?.is_some() => refuse(format!("the aggregate {name} is not allowed here")),
            _ if distinct => Err(only_count_is_distinct(node)),
            Some(function) => self.apply(function, node, resolver),
            None if name.is("PREV") => refuse(format!("{name} is allowed only in the WHERE of a pattern's step")),
            None if RUNNING.iter().any(|known| name.is(known)) => {
                refuse(format!("the running function {name} is allowed only in the SELECT of a filter with no WINDOW"))
            }
            None => {
                let special = AGGREGATES.iter().map(|(known, _)| *known).chain(RUNNING).chain([
                    "PREV",
                    "REPORTED",
                    "CAST",
                    "REGEXP_EXTRACT",
                ]);
                Err(Diagnostic::error(name.span, format!("there is no function {name}"))
                    .suggest(&name.text, Function::names().chain(special)))
            }
        }
    }

    /// Checks the node's operands against the signature of a scalar function or an operator.
    pub(super) fn apply(
        &mut self,
        function: Function,
        node: &ExprNode,
        resolver: &mut dyn Resolver,
    ) -> Result<TypedExpr> {
        let (name, part) = match function.operator() {
            // `IS TRUE` and `IS FALSE` come here too.
            Some("IS DISTINCT FROM") => ("IS", "operand"),
            Some("-") => ("`-`", "operand"),
            Some("~") => ("`~`", "operand"),
            Some(operator) => (operator, "operand"),
            None => (function.name(), "argument"),
        };
        let what = format!("this {part} of {name}");
        let (operands, kind) = match function.signature() {
            FunctionSignature::Remainder => {
                return arguments(node, name, 2..=2)
                    .and_then(|_| self.arithmetic(Arithmetic::Remainder, node, resolver));
            }
            FunctionSignature::Fixed { takes, optional, gives } => {
                let given = arguments(node, name, takes.len() - optional..=takes.len())?.iter().zip(takes);
                (
                    given
                        .map(|(operand, kind)| self.of_type(operand, *kind, &what, resolver))
                        .collect::<Result<_>>()?,
                    gives,
                )
            }
            FunctionSignature::Numeric { durations, places } => {
                let given = arguments(node, name, 1..=1 + usize::from(places))?;
                let first = self.check(&given[0], resolver)?;
                if !(first.kind.is_number() || first.kind == Type::Null || durations && first.kind == Type::Duration) {
                    return Err(Diagnostic::error(
                        node.span,
                        format!("{name} does not apply to the type {}", first.kind),
                    ));
                }
                let places = given.get(1).map(|places| self.of_type(places, Type::Int, &what, resolver)).transpose()?;
                (std::iter::once(first.expr).chain(places).collect(), first.kind)
            }
            FunctionSignature::SameTypes { min, max, gives } => {
                let mut given = self.check_all(arguments(node, name, min..=max)?, resolver)?;
                self.read_together(&mut given, &node.operands)?;
                let what = format!("the {part}s of {name}");
                let kind =
                    given.iter().try_fold(Type::Null, |kind, operand| common(kind, operand.kind, &what, node.span))?;
                if matches!(name, "LEAST" | "GREATEST") {
                    comparable(kind, kind, node.span)?;
                }
                let kind = gives.unwrap_or(kind);
                (given.into_iter().map(|operand| operand.widened(kind)).collect(), kind)
            }
            FunctionSignature::AnyTypes { min, max, gives } => {
                let given = self.check_all(arguments(node, name, min..=max)?, resolver)?;
                (given.into_iter().map(|operand| operand.expr).collect(), gives)
            }
            FunctionSignature::Conversion { what: named, names } => {
                let given = arguments(node, name, 2..=2)?;
                let text = self.of_type(&given[0], Type::Text, &what, resolver)?;
                let chosen = Value::Text(choice(&given[1], named, &names())?.into());
                (vec![text, self.literal(chosen).expr], Type::Text)
            }
            FunctionSignature::ListSearch => {
                let given = arguments(node, name, 2..=2)?;
                let list = self.of_type(&given[0], Type::List, &what, resolver)?;
                let item = self.check(&given[1], resolver)?;
                comparable(item.kind, item.kind, given[1].span)?;
                (vec![list, item.expr], Type::Bool)
            }
            FunctionSignature::PartOfTime { parts, gives } => {
                (self.part_of_time(parts, arguments(node, name, 2..=2)?, &what, resolver)?, gives)
            }
        };
        Ok(TypedExpr::new(Expr::Call(function, operands), kind))
    }

    fn check_all(&mut self, nodes: &[ExprNode], resolver: &mut dyn Resolver) -> Result<Vec<TypedExpr>> {
        nodes.iter().map(|node| self.check(node, resolver)).collect()
    }

    /// Checks the two arguments of `EXTRACT` or `DATE_TRUNC`. The first must be one of `parts`.
    fn part_of_time(
        &mut self,
        parts: &[&str],
        given: &[ExprNode],
        what: &str,
        resolver: &mut dyn Resolver,
    ) -> Result<Vec<Expr>> {
        let part = match &given[0].kind {
            ExprKind::Literal(Value::Text(part)) if parts.contains(&fold_case(part).as_str()) => fold_case(part),
            _ => {
                return Err(Diagnostic::error(
                    given[0].span,
                    format!("the part of a time must be one of {}", parts.join(", ")),
                ));
            }
        };
        let time = self.check(&given[1], resolver)?;
        if !(matches!(time.kind, Type::Timestamp | Type::Null) || time.kind == Type::Duration && part == "epoch") {
            return Err(Diagnostic::error(
                given[1].span,
                format!("{what} must have the type TIMESTAMP, but this is {}", time.kind),
            ));
        }
        Ok(vec![Expr::Constant(self.constant(Value::Text(part))), time.expr])
    }
}
