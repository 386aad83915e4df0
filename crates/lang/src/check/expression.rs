//! Type-checks expressions, and turns their syntax trees into [`Expr`]s.
//! What a name means depends on the clause that the expression stands in, so the caller passes a [`Resolver`].

use std::cmp::Ordering;

use surmise_event::{Type, Value};

use super::literal::literal_beside;
use super::lookup::Lookups;
use super::numbering::ColumnIndex;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::{Arithmetic, Comparison, Expr, Function, Regex, Scope};
use crate::limits;
use crate::syntax::ast::{ExprKind, ExprNode, KeyPart};

/// A checked expression, and the type of its value.
pub(super) struct TypedExpr {
    pub(super) expr: Expr,
    pub(super) kind: Type,
}

impl TypedExpr {
    pub(super) fn new(expr: Expr, kind: Type) -> Self {
        Self { expr, kind }
    }

    /// The expression, cast to FLOAT if it is an INT and `kind` is FLOAT, so that its values have the declared type.
    pub(super) fn widened(self, kind: Type) -> Expr {
        if (self.kind, kind) == (Type::Int, Type::Float) { Expr::Cast(Box::new(self.expr), kind) } else { self.expr }
    }
}

/// Gives names their meaning in one kind of clause, such as a step's `WHERE` or a window's `SELECT`.
pub(super) trait Resolver {
    /// Checks the node if it is a column, or a function that only this clause has. `None` leaves it to the [`Checker`].
    fn resolve(&mut self, checker: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>>;
}

/// The state of checking one statement. Each clause passes its expressions to [`Checker::check`] with its own
/// [`Resolver`], and at the end the query takes the constants that were collected.
#[derive(Default)]
pub(super) struct Checker {
    /// The statement's literals, in the order in which they were checked.
    pub(super) constants: Vec<Value>,
    pub(super) warnings: Vec<Diagnostic>,
    /// Set in a `WHERE` outside `REPORTED`, where a noisy column may only be compared with an exact value.
    pub(super) rejects_noisy_columns: bool,
    /// About how many other statements exist.
    pub(super) statements: usize,
    pub(super) columns: ColumnIndex,
    pub(super) lookups: Lookups,
    /// The statement's `PARTITION BY`, if it has an expression or an `AS`.
    pub(super) key: Vec<KeyPart>,
    /// The terms that `IN` has copied so far. This and the counts below are kept for the statement's limits.
    copied_terms: usize,
    regexes: usize,
    regex_bytes: usize,
    /// The memory that the statement's regular expressions take once they are compiled.
    pub(super) compiled_regex_bytes: usize,
    caseless_classes: usize,
}

impl Checker {
    /// Adds a constant, and returns its index.
    pub(super) fn constant(&mut self, value: Value) -> usize {
        self.constants.push(value);
        self.constants.len() - 1
    }

    pub(super) fn literal(&mut self, value: Value) -> TypedExpr {
        let kind = type_of(&value);
        TypedExpr::new(Expr::Constant(self.constant(value)), kind)
    }

    /// The expression's value as a number, if it reads only constants. Functions of text can be slow, so an expression
    /// that has one gives `None`.
    pub(super) fn constant_number(&self, expr: &Expr) -> Option<f64> {
        let on_text = |part: &Expr| match part {
            Expr::Call(function, _) => function.takes_text(),
            other => matches!(other, Expr::Matches { .. } | Expr::Extract { .. }),
        };
        let scope = Scope { constants: &self.constants, ..Scope::default() };
        (expr.is_constant() && !expr.contains(&on_text)).then(|| expr.value(&scope).as_f64())?
    }

    pub(super) fn condition(&mut self, node: &ExprNode, resolver: &mut dyn Resolver) -> Result<Expr> {
        self.of_type(node, Type::Bool, "a condition", resolver)
    }

    /// Checks an expression that must have the type `wanted`. `what` describes the expression in an error.
    pub(super) fn of_type(
        &mut self,
        node: &ExprNode,
        wanted: Type,
        what: &str,
        resolver: &mut dyn Resolver,
    ) -> Result<Expr> {
        let mut typed = self.check(node, resolver)?;
        self.read_beside(&mut typed, node, wanted)?;
        if typed.kind.common(wanted) != Some(wanted) {
            return Err(Diagnostic::error(
                node.span,
                format!("{what} must have the type {wanted}, but this is {}", typed.kind),
            ));
        }
        Ok(typed.expr)
    }

    /// Checks any expression.
    pub(super) fn check(&mut self, node: &ExprNode, resolver: &mut dyn Resolver) -> Result<TypedExpr> {
        if let Some(attached) = self.lookups.qualified(node, &self.columns)? {
            return self.check(&attached, resolver);
        }
        match resolver.resolve(self, node) {
            Ok(None) => {}
            Ok(Some(typed)) => return Ok(typed),
            Err(error) => {
                // A bare name that the clause does not know may be a column of a lookup.
                let attached = self.lookups.unqualified(node, &self.columns)?.ok_or(error)?;
                return self.check(&attached, resolver);
            }
        }
        let operands = &node.operands;
        let boolean = |expr| Ok(TypedExpr::new(expr, Type::Bool));
        match &node.kind {
            ExprKind::Literal(Value::Null) => Ok(TypedExpr::new(Expr::Null, Type::Null)),
            ExprKind::Literal(value) => Ok(self.literal(value.clone())),
            ExprKind::Untyped(text) => Ok(self.literal(Value::Text(text.clone()))),
            ExprKind::Column { name, .. } => {
                Err(Diagnostic::error(node.span, format!("the column {name} cannot be read here")))
            }
            ExprKind::Star => {
                Err(Diagnostic::error(node.span, "`*` is allowed only in COUNT(*) or as a selected item"))
            }
            ExprKind::Filtered => Err(Diagnostic::error(node.span, "FILTER follows only an aggregate of a WINDOW")),
            ExprKind::Not => boolean(Expr::Not(Box::new(self.condition(&operands[0], resolver)?))),
            ExprKind::And => {
                boolean(Expr::And(operands.iter().map(|part| self.condition(part, resolver)).collect::<Result<_>>()?))
            }
            ExprKind::Or => {
                boolean(Expr::Or(operands.iter().map(|part| self.condition(part, resolver)).collect::<Result<_>>()?))
            }
            ExprKind::Compare(comparison) => {
                let left = self.check(&operands[0], resolver)?;
                let right = self.check(&operands[1], resolver)?;
                boolean(self.compare_operands(*comparison, left, right, node)?)
            }
            ExprKind::Arithmetic(operator) => self.arithmetic(*operator, node, resolver),
            ExprKind::BitOrSubnet(symbol) => self.bit_or_subnet_operator(symbol, node, resolver),
            ExprKind::EqualsAny => boolean(self.equals_any(node, resolver)?),
            ExprKind::In => boolean(self.in_list(node, resolver)?),
            ExprKind::Matches => boolean(self.matches(node, resolver)?),
            ExprKind::Case => self.case(node, resolver),
            ExprKind::Cast(Type::Inet)
                if let Some(inet @ Value::Inet(_)) = literal_beside(&operands[0], Type::Inet)? =>
            {
                Ok(self.literal(inet))
            }
            ExprKind::Cast(kind) => match self.check(&operands[0], resolver)? {
                operand if Expr::can_cast(operand.kind, *kind) => {
                    Ok(TypedExpr::new(Expr::Cast(Box::new(operand.expr), *kind), *kind))
                }
                operand => {
                    Err(Diagnostic::error(node.span, format!("the type {} cannot be cast to {kind}", operand.kind)))
                }
            },
            ExprKind::Negate => self.apply(Function::for_operator("-"), node, resolver),
            ExprKind::Complement => self.apply(Function::for_operator("~"), node, resolver),
            ExprKind::Concatenate => self.apply(Function::for_operator("||"), node, resolver),
            ExprKind::IsNull => self.apply(Function::for_operator("IS NULL"), node, resolver),
            ExprKind::IsDistinct => self.apply(Function::for_operator("IS DISTINCT FROM"), node, resolver),
            ExprKind::Like { ignore_case } => {
                self.apply(Function::for_operator(if *ignore_case { "ILIKE" } else { "LIKE" }), node, resolver)
            }
            ExprKind::Call { name, distinct } => self.call(name, *distinct, node, resolver),
        }
    }

    pub(super) fn compare(
        &mut self,
        comparison: Comparison,
        mut left: TypedExpr,
        mut right: TypedExpr,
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

    pub(super) fn arithmetic(
        &mut self,
        operator: Arithmetic,
        node: &ExprNode,
        resolver: &mut dyn Resolver,
    ) -> Result<TypedExpr> {
        let left = self.check(&node.operands[0], resolver)?;
        let right = self.check(&node.operands[1], resolver)?;
        let Some(kind) = operator.result_type(left.kind, right.kind) else {
            let message =
                format!("`{}` does not apply to the types {} and {}", operator.symbol(), left.kind, right.kind);
            return Err(with_unit_hint(Diagnostic::error(node.span, message), left.kind, right.kind));
        };
        Ok(TypedExpr::new(Expr::Arithmetic(operator, Box::new([left.expr, right.expr])), kind))
    }

    /// Checks `IN`. The literals become one sorted constant, so that the list's length costs little and does not change
    /// the template. Each other item becomes an equality.
    fn in_list(&mut self, node: &ExprNode, resolver: &mut dyn Resolver) -> Result<Expr> {
        let mut subject = self.check(&node.operands[0], resolver)?;
        if node.operands.iter().any(|item| matches!(item.kind, ExprKind::Literal(Value::Inet(_)))) {
            self.read_beside(&mut subject, &node.operands[0], Type::Inet)?;
        }
        let mut literals = Vec::new();
        let mut alternatives = Vec::new();
        for item in &node.operands[1..] {
            match literal_beside(item, subject.kind)? {
                // An item that involves a TIMESTAMP becomes an equality, where a text is parsed as a time.
                Some(value) if !value.is_null() && ![subject.kind, type_of(&value)].contains(&Type::Timestamp) => {
                    comparable(subject.kind, type_of(&value), item.span)?;
                    literals.push(value);
                }
                _ => {
                    subject.expr.walk(&mut |_| self.copied_terms += 1);
                    if self.copied_terms > limits::MAX_EXPRESSION_TERMS {
                        let message =
                            format!("this IN has too many terms: the limit is {}", limits::MAX_EXPRESSION_TERMS);
                        return Err(Diagnostic::error(item.span, message));
                    }
                    let mut subject = TypedExpr::new(subject.expr.clone(), subject.kind);
                    let value = self.check(item, resolver)?;
                    self.read_beside(&mut subject, &node.operands[0], value.kind)?;
                    alternatives.push(self.compare(Comparison::Equal, subject, value, item.span)?);
                }
            }
        }
        if !literals.is_empty() {
            if subject.kind != Type::Null {
                literals.sort_by(|a, b| a.compare(b).unwrap_or(Ordering::Equal));
            }
            literals.dedup();
            alternatives
                .push(Expr::In { subject: Box::new(subject.expr), list: self.constant(Value::List(literals.into())) });
        }
        Ok(if alternatives.len() == 1 { alternatives.remove(0) } else { Expr::Or(alternatives) })
    }

    fn matches(&mut self, node: &ExprNode, resolver: &mut dyn Resolver) -> Result<Expr> {
        let subject = self.of_type(&node.operands[0], Type::Text, "what MATCHES searches", resolver)?;
        Ok(Expr::Matches { subject: Box::new(subject), regex: self.regex(&node.operands[1], "MATCHES")? })
    }

    /// Checks the arguments of `REGEXP_EXTRACT`. The default group is the first, or the whole match if there is none.
    pub(super) fn regexp_extract(&mut self, given: &[ExprNode], resolver: &mut dyn Resolver) -> Result<TypedExpr> {
        let subject = self.of_type(&given[0], Type::Text, "what REGEXP_EXTRACT searches", resolver)?;
        let regex = self.regex(&given[1], "REGEXP_EXTRACT")?;
        let groups = Regex::of(&self.constants[regex]).groups();
        let group = match given.get(2) {
            None => groups.min(1),
            Some(ExprNode { kind: ExprKind::Literal(Value::Int(group)), .. })
                if (0..=groups.into()).contains(group) =>
            {
                *group as u32
            }
            Some(other) => {
                let message = format!("the group is a number from 0, for the whole match, to {groups}");
                return Err(Diagnostic::error(other.span, message));
            }
        };
        Ok(TypedExpr::new(Expr::Extract { subject: Box::new(subject), regex, group }, Type::Text))
    }

    /// Compiles a literal regular expression within the statement's limits, and returns the index of its constant.
    /// `function` names its user in an error.
    fn regex(&mut self, pattern: &ExprNode, function: &str) -> Result<usize> {
        let ExprKind::Literal(Value::Text(source)) = &pattern.kind else {
            return Err(Diagnostic::error(
                pattern.span,
                format!("{function} takes a regular expression in single quotes"),
            ));
        };
        self.regexes += 1;
        self.regex_bytes += source.len();
        if self.regexes > limits::MAX_REGEXES || self.regex_bytes > limits::MAX_REGEX_TEXT_BYTES {
            let limit = format!("{}, of {} bytes in all", limits::MAX_REGEXES, limits::MAX_REGEX_TEXT_BYTES);
            let message =
                format!("this statement's regular expressions are too many or too long: the limit is {limit}");
            return Err(Diagnostic::error(pattern.span, message));
        }
        self.caseless_classes += Regex::caseless_classes(source);
        if self.caseless_classes > limits::MAX_CASELESS_REGEX_CLASSES {
            let limit = limits::MAX_CASELESS_REGEX_CLASSES;
            let message = format!("too many character classes under (?i): the limit is {limit}");
            return Err(Diagnostic::error(pattern.span, message).help("match LOWER(...) instead"));
        }
        let regex = Regex::compile(source).map(Value::Compiled).map_err(|cause| {
            Diagnostic::error(pattern.span, format!("this is not a usable regular expression: {cause}"))
        })?;
        self.compiled_regex_bytes += Regex::of(&regex).memory_bytes();
        Ok(self.constant(regex))
    }

    fn case(&mut self, node: &ExprNode, resolver: &mut dyn Resolver) -> Result<TypedExpr> {
        let mut arms = Vec::new();
        for arm in node.operands.chunks(2) {
            if let [test, _] = arm {
                arms.push(TypedExpr::new(self.condition(test, resolver)?, Type::Bool));
            }
            arms.push(self.check(&arm[arm.len() - 1], resolver)?);
        }
        self.read_together(&mut arms, &node.operands)?;
        let mut kind = Type::Null;
        for (arm, nodes) in arms.chunks(2).zip(node.operands.chunks(2)) {
            let result = arm.len() - 1;
            kind = common(kind, arm[result].kind, "the results of CASE", nodes[result].span)?;
        }
        Ok(TypedExpr::new(Expr::Case(arms.into_iter().map(|arm| arm.widened(kind)).collect()), kind))
    }
}

/// The type that holds values of both types. `what` describes the values in an error.
pub(super) fn common(so_far: Type, next: Type, what: &str, span: Span) -> Result<Type> {
    so_far
        .common(next)
        .ok_or_else(|| Diagnostic::error(span, format!("{what} must have one type, but here are {so_far} and {next}")))
}

/// Fails unless values of these types can be compared.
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

/// Adds help for the usual causes of a mismatch between two types.
fn with_unit_hint(error: Diagnostic, left: Type, right: Type) -> Diagnostic {
    match (left, right) {
        (Type::Timestamp | Type::Duration, number) | (number, Type::Timestamp | Type::Duration)
            if number.is_number() =>
        {
            error.help("a duration is written with its unit, such as 5s")
        }
        (Type::Text, number) | (number, Type::Text) if number.is_number() => error.help("convert one side with CAST"),
        (Type::Text, Type::Inet) | (Type::Inet, Type::Text) => error.help("convert the text with CAST(... AS INET)"),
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
        Value::Text(_) | Value::Compiled(_) => Type::Text,
        Value::Timestamp(_) => Type::Timestamp,
        Value::Duration(_) => Type::Duration,
        Value::List(_) => Type::List,
        Value::Object(_) => Type::Object,
        Value::Inet(_) => Type::Inet,
    }
}
