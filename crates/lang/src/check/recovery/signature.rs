//! Checks a recovery's signature: that its constant is only added to the curve, and which intervals its `WHERE` allows
//! for the constant.

use surmise_event::{Type, Value};

use super::number;
use crate::check::call::as_call;
use crate::check::expression::{Checker, Resolver, TypedExpr};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Arithmetic, Expr, Scope};
use crate::limits;
use crate::plan::{Number, Signature};
use crate::syntax::ast::{ExprKind, ExprNode, Name};
use crate::syntax::recovery::SignatureDecl;

/// Resolves `t` to slot 0, and the signature's constant, whose name this holds, to slot 1.
struct SignatureResolver<'a>(Option<&'a Name>);

impl Resolver for SignatureResolver<'_> {
    fn resolve(&mut self, _: &mut Checker, node: &ExprNode) -> Result<Option<TypedExpr>> {
        let slot = match &node.kind {
            ExprKind::Column { alias: None, name } if name.is("t") => 0,
            ExprKind::Column { alias: None, name } if Some(name) == self.0 => 1,
            ExprKind::Column { name, .. } => {
                return Err(Diagnostic::error(node.span, format!("a signature cannot read {name}"))
                    .help("it is a function of t, plus a constant that is named in brackets: drift(k): 2 * t + k"));
            }
            _ => return Ok(None),
        };
        Ok(Some(TypedExpr::new(Expr::Slot(slot), Type::Float)))
    }
}

/// Checks the curve and the constant. `corrections` are already checked.
pub(super) fn check(
    signature: &SignatureDecl,
    corrections: Vec<(usize, Expr)>,
    checker: &mut Checker,
) -> Result<Signature> {
    let constant = signature.constant.as_ref();
    if let Some(constant) = constant.filter(|constant| constant.is("t")) {
        return Err(Diagnostic::error(constant.span, "`t` is the time, so the constant needs another name"));
    }
    let curve = number(&signature.curve, "a signature", &mut SignatureResolver(constant), checker)?;
    let offsets = match (constant, &signature.constant_condition) {
        (None, None) => vec![[0.0; 2]],
        (None, Some(condition)) => {
            return Err(Diagnostic::error(condition.span, "WHERE confines a constant, but this signature has none"));
        }
        (Some(constant), condition) => {
            let is_subtracted = is_subtracted(&signature.curve, constant)?;
            let all = Ok(vec![[f64::NEG_INFINITY, f64::INFINITY]]);
            let allowed = condition.as_ref().map_or(all, |condition| intervals(condition, constant, checker))?;
            allowed.into_iter().map(|[low, high]| if is_subtracted { [-high, -low] } else { [low, high] }).collect()
        }
    };
    let offsets = offsets.into_iter().map(|ends| ends.map(Number)).collect();
    Ok(Signature { name: signature.name.text.clone(), curve, offsets, corrections })
}

/// Whether the node is just the constant.
fn is_constant_name(constant: &Name, node: &ExprNode) -> bool {
    matches!(&node.kind, ExprKind::Column { name, .. } if name == constant)
}

fn mentions(node: &ExprNode, constant: &Name) -> bool {
    is_constant_name(constant, node) || node.operands.iter().any(|operand| mentions(operand, constant))
}

/// Whether the constant is subtracted from the curve, and not added. Fails unless it is exactly one term of a sum.
fn is_subtracted(node: &ExprNode, constant: &Name) -> Result<bool> {
    let mut holders = node.operands.iter().enumerate().filter(|(_, operand)| mentions(operand, constant));
    match (&node.kind, holders.next(), holders.next()) {
        _ if is_constant_name(constant, node) => Ok(false),
        (ExprKind::Arithmetic(Arithmetic::Add), Some((_, term)), None)
        | (ExprKind::Arithmetic(Arithmetic::Subtract), Some((0, term)), None) => is_subtracted(term, constant),
        (ExprKind::Arithmetic(Arithmetic::Subtract) | ExprKind::Negate, Some((_, term)), None) => {
            is_subtracted(term, constant).map(|is_subtracted| !is_subtracted)
        }
        _ => Err(Diagnostic::error(node.span, format!("the constant {constant} must be added, once"))
            .help(format!("write a function of t, and then + {}", constant.text))),
    }
}

/// The values of the constant for which the condition holds, as closed intervals in ascending order.
/// The bound of a strict comparison is included.
fn intervals(node: &ExprNode, constant: &Name, checker: &mut Checker) -> Result<Vec<[f64; 2]>> {
    let condition = checker.condition(node, &mut SignatureResolver(Some(constant)))?;
    let mut breakpoints = Vec::new();
    find_breakpoints(node, constant, checker, &mut breakpoints)?;
    breakpoints.extend([f64::NEG_INFINITY, f64::INFINITY]);
    breakpoints.sort_by(f64::total_cmp);
    breakpoints.dedup();
    let holds = |value: f64| {
        let slots = [Value::Null, Value::float(value)];
        condition.holds(&Scope { slots: &slots, constants: &checker.constants, ..Scope::default() })
    };
    // The condition cannot change between two breakpoints, so one sample decides each gap and one each breakpoint.
    let mut intervals = Vec::<[f64; 2]>::new();
    for (&low, &high) in breakpoints.iter().zip(&breakpoints[1..]) {
        for (ends, sample) in [([low, high], low.next_up()), ([high, high], high)] {
            if !holds(sample) {
                continue;
            }
            match intervals.last_mut() {
                Some([_, end]) if *end == ends[0] => *end = ends[1],
                _ => intervals.push(ends),
            }
        }
    }
    if intervals.is_empty() {
        return Err(Diagnostic::error(node.span, format!("this holds for no value of {constant}")));
    }
    Ok(intervals)
}

/// Collects the values of the constant at which the condition may change. Each bound counts with both signs, because of
/// `ABS`.
fn find_breakpoints(node: &ExprNode, constant: &Name, checker: &mut Checker, breakpoints: &mut Vec<f64>) -> Result<()> {
    let refuse = || {
        let name = &constant.text;
        Diagnostic::error(node.span, format!("this does not confine {constant} to intervals"))
            .help(format!("compare {name} or ABS({name}) with numbers, and join that with AND, OR and NOT"))
    };
    let is_subject = |side: &ExprNode| {
        let absolute = as_call(side, "ABS", 1..=1).ok().flatten();
        is_constant_name(constant, absolute.map_or(side, |arguments| &arguments[0]))
    };
    let bounds = match (&node.kind, &node.operands[..]) {
        (ExprKind::And | ExprKind::Or | ExprKind::Not, parts) => {
            return parts.iter().try_for_each(|part| find_breakpoints(part, constant, checker, breakpoints));
        }
        (ExprKind::Compare(_) | ExprKind::In, [subject, bounds @ ..]) if is_subject(subject) => bounds,
        (ExprKind::Compare(_), [bound, subject]) if is_subject(subject) => std::slice::from_ref(bound),
        _ => return Err(refuse()),
    };
    for bound in bounds {
        if breakpoints.len() == 2 * limits::MAX_SIGNATURE_BOUNDS {
            let message = format!("this WHERE has too many bounds: the limit is {}", limits::MAX_SIGNATURE_BOUNDS);
            return Err(Diagnostic::error(bound.span, message));
        }
        let expr = checker.check(bound, &mut SignatureResolver(Some(constant)))?.expr;
        let breakpoint = checker.constant_number(&expr).ok_or_else(refuse)?;
        breakpoints.extend([breakpoint, -breakpoint]);
    }
    Ok(())
}
