//! Gives a text literal the type that its place calls for, such as INET beside an INET.

use surmise_event::{Timestamp, Type, Value};

use super::expression::{Checker, TypedExpr};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::expr::{Expr, cast};
use crate::syntax::ast::{ExprKind, ExprNode};
use crate::syntax::inet_literal;

/// The node's value, if it is a literal, where it stands beside a value of the type `other`.
pub(super) fn literal_beside(node: &ExprNode, other: Type) -> Result<Option<Value>> {
    match &node.kind {
        ExprKind::Literal(value) => value_beside(value, other, node.span).map(Some),
        ExprKind::Untyped(text) if other == Type::Null || other.is_compound() => Ok(Some(Value::Text(text.clone()))),
        ExprKind::Untyped(text) => match cast(Value::Text(text.clone()), other) {
            Value::Null => {
                Err(Diagnostic::error(node.span, format!("the item {text:?} does not have the type {other}")))
            }
            value => Ok(Some(value)),
        },
        _ => Ok(None),
    }
}

/// A literal's value beside a value of the type `other`. Beside an INET, a text must spell one.
pub(super) fn value_beside(value: &Value, other: Type, span: Span) -> Result<Value> {
    match (value, other) {
        (Value::Text(text), Type::Inet) => inet_literal(text, span),
        _ => Ok(value.clone()),
    }
}

impl Checker {
    /// Retypes `typed`, which was checked from `node`, if it is a literal that takes its type from `other`.
    pub(super) fn read_beside(&mut self, typed: &mut TypedExpr, node: &ExprNode, other: Type) -> Result<()> {
        if typed.kind == Type::Text
            && (other == Type::Inet || matches!(node.kind, ExprKind::Untyped(_)))
            && let Some(value) = literal_beside(node, other)?
        {
            *typed = self.literal(value);
        }
        Ok(())
    }

    /// Reads the text literals among values of one type as INETs, if any of the values is an INET.
    pub(super) fn read_together(&mut self, values: &mut [TypedExpr], nodes: &[ExprNode]) -> Result<()> {
        if values.iter().any(|value| value.kind == Type::Inet) {
            for (value, node) in values.iter_mut().zip(nodes) {
                self.read_beside(value, node, Type::Inet)?;
            }
        }
        Ok(())
    }

    /// Turns a text literal into a TIMESTAMP, if it is compared with one and can be parsed as one.
    pub(super) fn read_as_time(&mut self, side: &mut TypedExpr, other: Type) {
        if let (Expr::Constant(index), Type::Timestamp) = (&side.expr, other)
            && let Some(time) = self.constants[*index].as_text().and_then(Timestamp::parse)
        {
            // The text constant is left as it is, since an `IN` may also compare it with a text.
            *side = self.literal(Value::Timestamp(time));
        }
    }
}
