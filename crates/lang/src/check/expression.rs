//! Types an expression. What its names mean depends on where it stands, which a [`Place`] knows.

use std::cmp::Ordering;

use surmise_event::{Timestamp, Type, Value};

use super::lookup::Lookups;
use super::numbering::Columns;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::{Arithmetic, Comparison, Expr, Function, Regex, Scope};
use crate::limits;
use crate::syntax::ast::{Form, Node};

pub(super) struct Typed {
    pub(super) expr: Expr,
    pub(super) kind: Type,
}

impl Typed {
    pub(super) fn new(expr: Expr, kind: Type) -> Self {
        Self { expr, kind }
    }

    /// An INT among FLOATs becomes one, so that a value always has its expression's type.
    pub(super) fn widened(self, kind: Type) -> Expr {
        if (self.kind, kind) == (Type::Int, Type::Float) { Expr::Cast(Box::new(self.expr), kind) } else { self.expr }
    }
}

pub(super) trait Place {
    /// Gives every column its meaning, and the functions that belong here. `None` leaves a node to the usual rules.
    fn resolve(&mut self, checker: &mut Checker, node: &Node) -> Result<Option<Typed>>;
}

#[derive(Default)]
pub(super) struct Checker {
    pub(super) constants: Vec<Value>,
    pub(super) warnings: Vec<Diagnostic>,
    /// Set in a `WHERE` outside `REPORTED`, where a noisy column is not its reported value.
    pub(super) minds_noise: bool,
    pub(super) columns: Columns,
    pub(super) lookups: Lookups,
    copied_terms: usize,
    regexes: usize,
    regex_bytes: usize,
    caseless_classes: usize,
}

impl Checker {
    pub(super) fn constant(&mut self, value: Value) -> usize {
        self.constants.push(value);
        self.constants.len() - 1
    }

    /// The expression's number, if it reads nothing but constants. Work on text, which can be slow, is not done.
    pub(super) fn constant_number(&self, expr: &Expr) -> Option<f64> {
        let on_text = |part: &Expr| match part {
            Expr::Call(function, _) => function.takes_text(),
            other => matches!(other, Expr::Matches(..) | Expr::Extract(..)),
        };
        let scope = Scope { constants: &self.constants, ..Scope::default() };
        (expr.is_constant() && !expr.contains(&on_text)).then(|| expr.value(&scope).position())?
    }

    pub(super) fn condition(&mut self, node: &Node, place: &mut dyn Place) -> Result<Expr> {
        self.of_type(node, Type::Bool, "a condition", place)
    }

    pub(super) fn of_type(&mut self, node: &Node, wanted: Type, what: &str, place: &mut dyn Place) -> Result<Expr> {
        let typed = self.check(node, place)?;
        if typed.kind.common(wanted) != Some(wanted) {
            return Err(Diagnostic::error(
                node.span,
                format!("{what} must have the type {wanted}, but this is {}", typed.kind),
            ));
        }
        Ok(typed.expr)
    }

    pub(super) fn check(&mut self, node: &Node, place: &mut dyn Place) -> Result<Typed> {
        if let Some(attached) = self.lookups.qualified(node, &self.columns)? {
            return self.check(&attached, place);
        }
        match place.resolve(self, node) {
            Ok(None) => {}
            Ok(Some(typed)) => return Ok(typed),
            Err(error) => return self.check(&self.lookups.unqualified(node, &self.columns)?.ok_or(error)?, place),
        }
        let operands = &node.operands;
        let truth = |expr| Ok(Typed::new(expr, Type::Bool));
        match &node.form {
            Form::Literal(Value::Null) => Ok(Typed::new(Expr::Null, Type::Null)),
            Form::Literal(value) => Ok(Typed::new(Expr::Constant(self.constant(value.clone())), type_of(value))),
            Form::Column { name, .. } => {
                Err(Diagnostic::error(node.span, format!("the column {name} cannot be read here")))
            }
            Form::Star => Err(Diagnostic::error(node.span, "`*` stands only in COUNT(*) or as a selected item")),
            Form::Filtered => Err(Diagnostic::error(node.span, "FILTER follows only an aggregate of a WINDOW")),
            Form::Not => truth(Expr::Not(Box::new(self.condition(&operands[0], place)?))),
            Form::And => {
                truth(Expr::And(operands.iter().map(|part| self.condition(part, place)).collect::<Result<_>>()?))
            }
            Form::Or => {
                truth(Expr::Or(operands.iter().map(|part| self.condition(part, place)).collect::<Result<_>>()?))
            }
            Form::Compare(comparison) => {
                let left = self.check(&operands[0], place)?;
                let right = self.check(&operands[1], place)?;
                truth(self.compare(*comparison, left, right, node.span)?)
            }
            Form::Arithmetic(operator) => self.arithmetic(*operator, node, place),
            Form::In => truth(self.membership(node, place)?),
            Form::Matches => truth(self.matches(node, place)?),
            Form::Case => self.case(node, place),
            Form::Cast(kind) => match self.check(&operands[0], place)? {
                operand if Expr::can_cast(operand.kind, *kind) => {
                    Ok(Typed::new(Expr::Cast(Box::new(operand.expr), *kind), *kind))
                }
                operand => {
                    Err(Diagnostic::error(node.span, format!("the type {} cannot be cast to {kind}", operand.kind)))
                }
            },
            Form::Negate => self.apply(Function::behind("-"), node, place),
            Form::Concatenate => self.apply(Function::behind("||"), node, place),
            Form::IsNull => self.apply(Function::behind("IS NULL"), node, place),
            Form::IsDistinct => self.apply(Function::behind("IS DISTINCT FROM"), node, place),
            Form::Like { ignore_case } => {
                self.apply(Function::behind(if *ignore_case { "ILIKE" } else { "LIKE" }), node, place)
            }
            Form::Call { name, distinct } => self.call(name, *distinct, node, place),
        }
    }

    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        mut left: Typed,
        mut right: Typed,
        span: Span,
    ) -> Result<Expr> {
        self.read_as_time(&mut left, right.kind);
        self.read_as_time(&mut right, left.kind);
        comparable(left.kind, right.kind, span)?;
        // The column goes on the left, so that `10 < price` and `price > 10` are one predicate.
        Ok(match (&left.expr, &right.expr) {
            (Expr::Column(_), _) => Expr::Compare(comparison, Box::new([left.expr, right.expr])),
            (_, Expr::Column(_)) => Expr::Compare(comparison.mirrored(), Box::new([right.expr, left.expr])),
            _ => Expr::Compare(comparison, Box::new([left.expr, right.expr])),
        })
    }

    /// A text literal beside a TIMESTAMP is read as one.
    fn read_as_time(&mut self, side: &mut Typed, other: Type) {
        if let (Expr::Constant(index), Type::Timestamp) = (&side.expr, other)
            && let Some(time) = self.constants[*index].as_text().and_then(Timestamp::parse)
        {
            // A new constant, since an IN may also compare the old one with a text.
            *side = Typed::new(Expr::Constant(self.constant(Value::Timestamp(time))), Type::Timestamp);
        }
    }

    pub(super) fn arithmetic(&mut self, operator: Arithmetic, node: &Node, place: &mut dyn Place) -> Result<Typed> {
        let left = self.check(&node.operands[0], place)?;
        let right = self.check(&node.operands[1], place)?;
        let Some(kind) = operator.result_type(left.kind, right.kind) else {
            let message =
                format!("`{}` does not apply to the types {} and {}", operator.symbol(), left.kind, right.kind);
            return Err(with_unit_hint(Diagnostic::error(node.span, message), left.kind, right.kind));
        };
        Ok(Typed::new(Expr::Arithmetic(operator, Box::new([left.expr, right.expr])), kind))
    }

    /// The literals become one sorted constant, so that a list's length costs little and does not change the template.
    fn membership(&mut self, node: &Node, place: &mut dyn Place) -> Result<Expr> {
        let subject = self.check(&node.operands[0], place)?;
        let mut listed = Vec::new();
        let mut alternatives = Vec::new();
        for item in &node.operands[1..] {
            match &item.form {
                // Beside a TIMESTAMP, a text may have to be read as one.
                Form::Literal(value)
                    if !value.is_null() && ![subject.kind, type_of(value)].contains(&Type::Timestamp) =>
                {
                    comparable(subject.kind, type_of(value), item.span)?;
                    listed.push(value.clone());
                }
                _ => {
                    subject.expr.walk(&mut |_| self.copied_terms += 1);
                    if self.copied_terms > limits::EXPRESSION_TERMS {
                        let message = format!("this IN has too many terms: the limit is {}", limits::EXPRESSION_TERMS);
                        return Err(Diagnostic::error(item.span, message));
                    }
                    let subject = Typed::new(subject.expr.clone(), subject.kind);
                    let value = self.check(item, place)?;
                    alternatives.push(self.compare(Comparison::Equal, subject, value, item.span)?);
                }
            }
        }
        if !listed.is_empty() {
            if subject.kind != Type::Null {
                listed.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
            }
            listed.dedup();
            alternatives
                .push(Expr::In { subject: Box::new(subject.expr), list: self.constant(Value::List(listed.into())) });
        }
        Ok(if alternatives.len() == 1 { alternatives.remove(0) } else { Expr::Or(alternatives) })
    }

    fn matches(&mut self, node: &Node, place: &mut dyn Place) -> Result<Expr> {
        let subject = self.of_type(&node.operands[0], Type::Text, "what MATCHES searches", place)?;
        Ok(Expr::Matches(Box::new(subject), self.regex(&node.operands[1], "MATCHES")?))
    }

    /// Of `REGEXP_EXTRACT`. With no group named it takes the first, or the whole match if there is none.
    pub(super) fn extraction(&mut self, given: &[Node], place: &mut dyn Place) -> Result<Typed> {
        let subject = self.of_type(&given[0], Type::Text, "what REGEXP_EXTRACT searches", place)?;
        let regex = self.regex(&given[1], "REGEXP_EXTRACT")?;
        let group = match given.get(2) {
            None => regex.groups().min(1),
            Some(Node { form: Form::Literal(Value::Int(group)), .. })
                if (0..=regex.groups().into()).contains(group) =>
            {
                *group as u32
            }
            Some(other) => {
                let message = format!("the group is a number from 0, for the whole match, to {}", regex.groups());
                return Err(Diagnostic::error(other.span, message));
            }
        };
        Ok(Typed::new(Expr::Extract(Box::new(subject), regex, group), Type::Text))
    }

    fn regex(&mut self, pattern: &Node, user: &str) -> Result<Regex> {
        let Form::Literal(Value::Text(source)) = &pattern.form else {
            return Err(Diagnostic::error(pattern.span, format!("{user} takes a regular expression in single quotes")));
        };
        self.regexes += 1;
        self.regex_bytes += source.len();
        if self.regexes > limits::REGEXES || self.regex_bytes > limits::REGEX_TEXT_BYTES {
            let limit = format!("{}, of {} bytes in all", limits::REGEXES, limits::REGEX_TEXT_BYTES);
            let message =
                format!("this statement's regular expressions are too many or too long: the limit is {limit}");
            return Err(Diagnostic::error(pattern.span, message));
        }
        self.caseless_classes += Regex::caseless_classes(source);
        if self.caseless_classes > limits::CASELESS_REGEX_CLASSES {
            let limit = limits::CASELESS_REGEX_CLASSES;
            let message = format!("too many character classes under (?i): the limit is {limit}");
            return Err(Diagnostic::error(pattern.span, message).help("match LOWER(...) instead"));
        }
        Regex::new(source).map_err(|cause| {
            Diagnostic::error(pattern.span, format!("this is not a usable regular expression: {cause}"))
        })
    }

    fn case(&mut self, node: &Node, place: &mut dyn Place) -> Result<Typed> {
        let mut kind = Type::Null;
        let mut arms = Vec::new();
        for arm in node.operands.chunks(2) {
            if let [test, _] = arm {
                arms.push(Typed::new(self.condition(test, place)?, Type::Bool));
            }
            let result = &arm[arm.len() - 1];
            let typed = self.check(result, place)?;
            kind = common(kind, typed.kind, "the results of CASE", result.span)?;
            arms.push(typed);
        }
        Ok(Typed::new(Expr::Case(arms.into_iter().map(|arm| arm.widened(kind)).collect()), kind))
    }
}

pub(super) fn common(so_far: Type, next: Type, what: &str, span: Span) -> Result<Type> {
    so_far
        .common(next)
        .ok_or_else(|| Diagnostic::error(span, format!("{what} must have one type, but here are {so_far} and {next}")))
}

pub(super) fn comparable(left: Type, right: Type, span: Span) -> Result<()> {
    match left.common(right) {
        None | Some(Type::List | Type::Object) => Err(with_unit_hint(
            Diagnostic::error(span, format!("the types {left} and {right} cannot be compared")),
            left,
            right,
        )),
        Some(_) => Ok(()),
    }
}

fn with_unit_hint(error: Diagnostic, left: Type, right: Type) -> Diagnostic {
    match (left, right) {
        (Type::Timestamp | Type::Duration, number) | (number, Type::Timestamp | Type::Duration)
            if number.is_number() =>
        {
            error.help("a duration is written with its unit, such as 5s")
        }
        (Type::Text, number) | (number, Type::Text) if number.is_number() => error.help("convert one side with CAST"),
        (Type::Text, Type::Timestamp) | (Type::Timestamp, Type::Text) => {
            error.help("a time is written as '2026-01-05T09:00:00Z', and a duration without quotes, as 5s")
        }
        _ => error,
    }
}

fn type_of(literal: &Value) -> Type {
    match literal {
        Value::Null => Type::Null,
        Value::Bool(_) => Type::Bool,
        Value::Int(_) => Type::Int,
        Value::Float(_) => Type::Float,
        Value::Text(_) => Type::Text,
        Value::Timestamp(_) => Type::Timestamp,
        Value::Duration(_) => Type::Duration,
        Value::List(_) => Type::List,
        Value::Object(_) => Type::Object,
    }
}
