//! Checks calls of scalar functions, and explains the calls that belong somewhere else.

use std::ops::RangeInclusive;

use surmise_event::{Type, Value, fold_case};

use super::expression::{Checker, Place, Typed, common, comparable};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Arithmetic, Expr, Function, Signature};
use crate::plan::{Aggregation, Number};
use crate::syntax::ast::{Form, Name, Node};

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
const RUNNING: [&str; 6] = ["LAG", "LATEST", "EWMA", "MOVING_AVG", "RSI", "ZONE"];

/// The aggregate that a node calls, if it calls one, with its name and its argument.
pub(super) fn as_aggregate(node: &Node) -> Result<Option<(Aggregation, &Name, &Node)>> {
    let Form::Call { name, distinct } = &node.form else { return Ok(None) };
    let Some(&(_, function)) = AGGREGATES.iter().find(|(known, _)| name.is(known)) else { return Ok(None) };
    let count = if matches!(function, Aggregation::Percentile(_)) { 2 } else { 1 };
    let argument = &arguments(node, &name.text, count..=count)?[0];
    let function = match (function, distinct, &argument.form) {
        (Aggregation::Count, false, Form::Star) => Aggregation::CountAll,
        (Aggregation::Count, true, _) => Aggregation::CountDistinct,
        (_, true, _) => return Err(only_count_is_distinct(node)),
        (Aggregation::Percentile(_), ..) => match node.operands[1].number() {
            Some(share @ 0.0..=1.0) => Aggregation::Percentile(Number(share)),
            _ => {
                return Err(Diagnostic::error(
                    node.operands[1].span,
                    "the share of PERCENTILE is a number from 0 to 1",
                )
                .help("the 99th percentile is PERCENTILE(x, 0.99)"));
            }
        },
        _ => function,
    };
    Ok(Some((function, name, argument)))
}

pub(super) fn aggregate_type(function: Aggregation, name: &Name, argument: Type, node: &Node) -> Result<Type> {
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

/// The arguments of a call of this function, if the node is one.
pub(super) fn as_call<'a>(node: &'a Node, function: &str, count: RangeInclusive<usize>) -> Result<Option<&'a [Node]>> {
    match &node.form {
        Form::Call { name, distinct: false } if name.is(function) => arguments(node, function, count).map(Some),
        _ => Ok(None),
    }
}

fn arguments<'a>(node: &'a Node, function: &str, count: RangeInclusive<usize>) -> Result<&'a [Node]> {
    if count.contains(&node.operands.len()) {
        return Ok(&node.operands);
    }
    let wanted = match count.into_inner() {
        (1, 1) => "1 argument".to_owned(),
        (least, usize::MAX) => format!("{least} or more arguments"),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} or {most} arguments"),
    };
    Err(Diagnostic::error(node.span, format!("{function} takes {wanted}, not {}", node.operands.len())))
}

fn only_count_is_distinct(node: &Node) -> Diagnostic {
    Diagnostic::error(node.span, "DISTINCT stands only in COUNT(DISTINCT ...)")
}

impl Checker {
    pub(super) fn call(&mut self, name: &Name, distinct: bool, node: &Node, place: &mut dyn Place) -> Result<Typed> {
        if let Some([operand]) = as_call(node, "REPORTED", 1..=1)? {
            let minded = std::mem::replace(&mut self.minds_noise, false);
            let typed = self.check(operand, place);
            self.minds_noise = minded;
            return typed;
        }
        if let Some(given) = as_call(node, "REGEXP_EXTRACT", 2..=3)? {
            return self.extraction(given, place);
        }
        let refuse = |message: String| Err(Diagnostic::error(name.span, message));
        match Function::named(&name.text) {
            _ if as_aggregate(node)?.is_some() => refuse(format!("the aggregate {name} cannot stand here")),
            _ if distinct => Err(only_count_is_distinct(node)),
            Some(function) => self.apply(function, node, place),
            None if name.is("PREV") => refuse(format!("{name} stands only in the WHERE of a pattern's step")),
            None if RUNNING.iter().any(|known| name.is(known)) => {
                refuse(format!("the running function {name} stands only in the SELECT of a filter with no WINDOW"))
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

    pub(super) fn apply(&mut self, function: Function, node: &Node, place: &mut dyn Place) -> Result<Typed> {
        let (name, part) = match function.operator() {
            // `IS TRUE` and `IS FALSE` come here too.
            Some("IS DISTINCT FROM") => ("IS", "operand"),
            Some("-") => ("`-`", "operand"),
            Some(operator) => (operator, "operand"),
            None => (function.name(), "argument"),
        };
        let what = format!("this {part} of {name}");
        let (operands, kind) = match function.signature() {
            Signature::Remainder => {
                return arguments(node, name, 2..=2).and_then(|_| self.arithmetic(Arithmetic::Remainder, node, place));
            }
            Signature::Fixed { takes, optional, gives } => {
                let given = arguments(node, name, takes.len() - optional..=takes.len())?.iter().zip(takes);
                (given.map(|(operand, kind)| self.of_type(operand, *kind, &what, place)).collect::<Result<_>>()?, gives)
            }
            Signature::SameType { durations, places } => {
                let given = arguments(node, name, 1..=1 + usize::from(places))?;
                let first = self.check(&given[0], place)?;
                if !(first.kind.is_number() || first.kind == Type::Null || durations && first.kind == Type::Duration) {
                    return Err(Diagnostic::error(
                        node.span,
                        format!("{name} does not apply to the type {}", first.kind),
                    ));
                }
                let places = given.get(1).map(|places| self.of_type(places, Type::Int, &what, place)).transpose()?;
                (std::iter::once(first.expr).chain(places).collect(), first.kind)
            }
            Signature::Alike { least, most, gives } => {
                let given = self.each(arguments(node, name, least..=most)?, place)?;
                let what = format!("the {part}s of {name}");
                let kind =
                    given.iter().try_fold(Type::Null, |kind, operand| common(kind, operand.kind, &what, node.span))?;
                if matches!(name, "LEAST" | "GREATEST") {
                    comparable(kind, kind, node.span)?;
                }
                let kind = gives.unwrap_or(kind);
                (given.into_iter().map(|operand| operand.widened(kind)).collect(), kind)
            }
            Signature::Anything { least, most, gives } => {
                let given = self.each(arguments(node, name, least..=most)?, place)?;
                (given.into_iter().map(|operand| operand.expr).collect(), gives)
            }
            Signature::Searching => {
                let given = arguments(node, name, 2..=2)?;
                let list = self.of_type(&given[0], Type::List, &what, place)?;
                let item = self.check(&given[1], place)?;
                comparable(item.kind, item.kind, given[1].span)?;
                (vec![list, item.expr], Type::Bool)
            }
            Signature::PartOfTime { parts, gives } => {
                (self.part_of_time(parts, arguments(node, name, 2..=2)?, &what, place)?, gives)
            }
        };
        Ok(Typed::new(Expr::Call(function, operands), kind))
    }

    fn each(&mut self, nodes: &[Node], place: &mut dyn Place) -> Result<Vec<Typed>> {
        nodes.iter().map(|node| self.check(node, place)).collect()
    }

    fn part_of_time(&mut self, parts: &[&str], given: &[Node], what: &str, place: &mut dyn Place) -> Result<Vec<Expr>> {
        let part = match &given[0].form {
            Form::Literal(Value::Text(part)) if parts.contains(&fold_case(part).as_str()) => fold_case(part),
            _ => {
                return Err(Diagnostic::error(
                    given[0].span,
                    format!("the part of a time must be one of {}", parts.join(", ")),
                ));
            }
        };
        let time = self.check(&given[1], place)?;
        if !(matches!(time.kind, Type::Timestamp | Type::Null) || time.kind == Type::Duration && part == "epoch") {
            return Err(Diagnostic::error(
                given[1].span,
                format!("{what} must have the type TIMESTAMP, but this is {}", time.kind),
            ));
        }
        Ok(vec![Expr::Constant(self.constant(Value::Text(part))), time.expr])
    }
}
