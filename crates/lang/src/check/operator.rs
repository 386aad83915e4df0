//! Checks the binary operators whose meaning depends on both operands' types: the comparisons, `= ANY`, and the bit
//! and subnet operators, which share the symbols `<<` and `>>`.

use surmise_event::{Type, Value};

use super::expression::{Checker, Resolver, TypedExpr, comparable};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Comparison, Expr, Function};
use crate::syntax::ast::{ExprKind, ExprNode};

/// Help for those who write `&`, `|` or `&&` between conditions.
const COMBINING_HELP: &str = "conditions are combined with AND, OR and NOT";

impl Checker {
    /// Compares `left` and `right`, which were checked from the node's two operands.
    pub(super) fn compare_operands(
        &mut self,
        comparison: Comparison,
        mut left: TypedExpr,
        mut right: TypedExpr,
        node: &ExprNode,
    ) -> Result<Expr> {
        self.read_beside(&mut right, &node.operands[1], left.kind)?;
        self.read_beside(&mut left, &node.operands[0], right.kind)?;
        self.compare(comparison, left, right, node.span).map_err(|error| with_combining_hint(error, node))
    }

    /// Checks `x = ANY (y)`, which searches `y` if that is a list.
    pub(super) fn equals_any(&mut self, node: &ExprNode, resolver: &mut dyn Resolver) -> Result<Expr> {
        let subject = self.check(&node.operands[0], resolver)?;
        let other = self.check(&node.operands[1], resolver)?;
        if other.kind != Type::List {
            return self.compare_operands(Comparison::Equal, subject, other, node);
        }
        comparable(subject.kind, subject.kind, node.operands[0].span)?;
        let search = Function::named("LIST_CONTAINS").expect("it is listed");
        Ok(Expr::Call(search, vec![other.expr, subject.expr]))
    }

    pub(super) fn bit_or_subnet_operator(
        &mut self,
        symbol: &str,
        node: &ExprNode,
        resolver: &mut dyn Resolver,
    ) -> Result<TypedExpr> {
        let mut sides = [self.check(&node.operands[0], resolver)?, self.check(&node.operands[1], resolver)?];
        let is_text_literal = |node: &ExprNode| matches!(node.kind, ExprKind::Literal(Value::Text(_)));
        let fit = |kind: Type| {
            sides.iter().zip(&node.operands).all(|(side, node)| {
                side.kind == kind || side.kind == Type::Null || kind == Type::Inet && is_text_literal(node)
            })
        };
        let takes_ints = !matches!(symbol, "<<=" | ">>=" | "&&");
        let takes_inets = !matches!(symbol, "&" | "|" | "#");
        if takes_ints && fit(Type::Int) {
            return Ok(call(symbol, sides, Type::Int));
        }
        if !(takes_inets && fit(Type::Inet)) {
            return Err(wrong_types(symbol, node, sides.map(|side| side.kind)));
        }
        for (side, node) in sides.iter_mut().zip(&node.operands) {
            self.read_beside(side, node, Type::Inet)?;
        }
        // The address goes on the left, so that each test has one form for an index to recognise.
        if matches!(symbol, ">>" | ">>=")
            || symbol == "&&" && sides[1].expr.reads_event() && !sides[0].expr.reads_event()
        {
            sides.reverse();
        }
        let operator = match symbol {
            "<<" | ">>" => "INET <<",
            "<<=" | ">>=" => "<<=",
            overlap => overlap,
        };
        Ok(call(operator, sides, Type::Bool))
    }
}

fn call(operator: &str, sides: [TypedExpr; 2], kind: Type) -> TypedExpr {
    TypedExpr::new(Expr::Call(Function::for_operator(operator), sides.map(|side| side.expr).into()), kind)
}

fn wrong_types(symbol: &str, node: &ExprNode, [left, right]: [Type; 2]) -> Diagnostic {
    let error = Diagnostic::error(node.span, format!("`{symbol}` does not apply to the types {left} and {right}"));
    match symbol {
        "&" | "|" => error.help(format!("`{symbol}` takes two INTs; {COMBINING_HELP}")),
        "&&" => error.help(format!("`&&` takes two INETs; {COMBINING_HELP}")),
        "#" => error.help("`#` takes two INTs; a comment starts with `--`"),
        _ if left == Type::Text || right == Type::Text => {
            error.help("give a column of addresses the type INET, or convert it with CAST(... AS INET)")
        }
        _ => error,
    }
}

/// Adds help to the error of a comparison such as `a > 1 & b > 2`, which is read as `(a > (1 & b)) > 2`.
fn with_combining_hint(error: Diagnostic, comparison: &ExprNode) -> Diagnostic {
    let combines = |node: &ExprNode| matches!(node.kind, ExprKind::BitOrSubnet("&" | "|"));
    let is_misread = comparison.operands.iter().any(|side| side.operands.iter().any(combines));
    if is_misread { error.help(COMBINING_HELP) } else { error }
}
