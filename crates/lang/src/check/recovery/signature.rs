//! Checks a signature: that its constant is only added, and which intervals its `WHERE` leaves it.

use surmise_event::{Type, Value};

use super::number;
use crate::check::call::as_call;
use crate::check::expression::{Checker, Place, Typed};
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::{Arithmetic, Expr, Scope};
use crate::limits;
use crate::plan::{Number, Signature};
use crate::syntax::ast::{Form, Name, Node};
use crate::syntax::recovery as written;

/// The place where `t` is the first slot, and the signature's constant the second.
struct Variables<'a>(Option<&'a Name>);

impl Place for Variables<'_> {
    fn resolve(&mut self, _: &mut Checker, node: &Node) -> Result<Option<Typed>> {
        let slot = match &node.form {
            Form::Column { alias: None, name } if name.is("t") => 0,
            Form::Column { alias: None, name } if Some(name) == self.0 => 1,
            Form::Column { name, .. } => {
                return Err(Diagnostic::error(node.span, format!("a signature cannot read {name}"))
                    .help("it is a function of t, plus a constant that is named in brackets: drift(k): 2 * t + k"));
            }
            _ => return Ok(None),
        };
        Ok(Some(Typed::new(Expr::Slot(slot), Type::Float)))
    }
}

pub(super) fn check(
    signature: &written::Signature,
    corrections: Vec<(usize, Expr)>,
    checker: &mut Checker,
) -> Result<Signature> {
    let constant = signature.constant.as_ref();
    if let Some(constant) = constant.filter(|constant| constant.is("t")) {
        return Err(Diagnostic::error(constant.span, "`t` is the time, so the constant needs another name"));
    }
    let curve = number(&signature.curve, "a signature", &mut Variables(constant), checker)?;
    let offsets = match (constant, &signature.confinement) {
        (None, None) => vec![[0.0; 2]],
        (None, Some(condition)) => {
            return Err(Diagnostic::error(condition.span, "WHERE confines a constant, but this signature has none"));
        }
        (Some(constant), condition) => {
            let is_taken_away = is_taken_away(&signature.curve, constant)?;
            let all = Ok(vec![[f64::NEG_INFINITY, f64::INFINITY]]);
            let allowed = condition.as_ref().map_or(all, |condition| intervals(condition, constant, checker))?;
            allowed.into_iter().map(|[low, high]| if is_taken_away { [-high, -low] } else { [low, high] }).collect()
        }
    };
    let offsets = offsets.into_iter().map(|ends| ends.map(Number)).collect();
    Ok(Signature { name: signature.name.text.clone(), curve, offsets, corrections })
}

fn is_the(constant: &Name, node: &Node) -> bool {
    matches!(&node.form, Form::Column { name, .. } if name == constant)
}

fn mentions(node: &Node, constant: &Name) -> bool {
    is_the(constant, node) || node.operands.iter().any(|operand| mentions(operand, constant))
}

/// Fails unless the constant is one term of a sum.
fn is_taken_away(node: &Node, constant: &Name) -> Result<bool> {
    let mut holders = node.operands.iter().enumerate().filter(|(_, operand)| mentions(operand, constant));
    match (&node.form, holders.next(), holders.next()) {
        _ if is_the(constant, node) => Ok(false),
        (Form::Arithmetic(Arithmetic::Add), Some((_, term)), None)
        | (Form::Arithmetic(Arithmetic::Subtract), Some((0, term)), None) => is_taken_away(term, constant),
        (Form::Arithmetic(Arithmetic::Subtract) | Form::Negate, Some((_, term)), None) => {
            is_taken_away(term, constant).map(|is_taken_away| !is_taken_away)
        }
        _ => Err(Diagnostic::error(node.span, format!("the constant {constant} must be added, once"))
            .help(format!("write a function of t, and then + {}", constant.text))),
    }
}

/// The closure of the set of constants for which the condition holds.
fn intervals(node: &Node, constant: &Name, checker: &mut Checker) -> Result<Vec<[f64; 2]>> {
    let condition = checker.condition(node, &mut Variables(Some(constant)))?;
    let mut edges = Vec::new();
    find_edges(node, constant, checker, &mut edges)?;
    edges.extend([f64::NEG_INFINITY, f64::INFINITY]);
    edges.sort_by(f64::total_cmp);
    edges.dedup();
    let holds = |value: f64| {
        let slots = [Value::Null, Value::float(value)];
        condition.holds(&Scope { slots: &slots, constants: &checker.constants, ..Scope::default() })
    };
    // The condition is the same all the way between two edges.
    let mut intervals = Vec::<[f64; 2]>::new();
    for (&low, &high) in edges.iter().zip(&edges[1..]) {
        for (ends, sample) in [([low, high], low.next_up()), ([high, high], high)] {
            match intervals.last_mut() {
                _ if !holds(sample) => {}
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

/// Collects the values of the constant at which the condition may change.
fn find_edges(node: &Node, constant: &Name, checker: &mut Checker, edges: &mut Vec<f64>) -> Result<()> {
    let refuse = || {
        let name = &constant.text;
        Diagnostic::error(node.span, format!("this does not confine {constant} to intervals"))
            .help(format!("compare {name} or ABS({name}) with numbers, and join that with AND, OR and NOT"))
    };
    let is_subject = |side: &Node| {
        let absolute = as_call(side, "ABS", 1..=1).ok().flatten();
        is_the(constant, absolute.map_or(side, |arguments| &arguments[0]))
    };
    let bounds = match (&node.form, &node.operands[..]) {
        (Form::And | Form::Or | Form::Not, parts) => {
            return parts.iter().try_for_each(|part| find_edges(part, constant, checker, edges));
        }
        (Form::Compare(_) | Form::In, [subject, bounds @ ..]) if is_subject(subject) => bounds,
        (Form::Compare(_), [bound, subject]) if is_subject(subject) => std::slice::from_ref(bound),
        _ => return Err(refuse()),
    };
    for bound in bounds {
        if edges.len() == 2 * limits::SIGNATURE_BOUNDS {
            let message = format!("this WHERE has too many bounds: the limit is {}", limits::SIGNATURE_BOUNDS);
            return Err(Diagnostic::error(bound.span, message));
        }
        let expr = checker.check(bound, &mut Variables(Some(constant)))?.expr;
        let edge = checker.constant_number(&expr).ok_or_else(refuse)?;
        edges.extend([edge, -edge]);
    }
    Ok(())
}
