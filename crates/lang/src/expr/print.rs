//! Prints a checked expression back as CEPSL, for `explain` and for the API's view of a pattern's steps.

use surmise_event::{Schema, Value};

use super::{Expr, Reach};
use crate::plan::{Fold, Pattern};

/// Prints the expressions of one member's condition, with names in place of indices. A member is a stream and a
/// condition within a step of a pattern.
#[derive(Clone, Copy)]
pub struct ExprPrinter<'a> {
    /// The columns of the member's stream.
    pub schema: &'a Schema,
    pub pattern: &'a Pattern,
    /// With `None`, constants are shown by number: `$1`.
    pub constants: Option<&'a [Value]>,
}

impl ExprPrinter<'_> {
    /// The expression as CEPSL, with no outer parentheses.
    pub fn show(self, expr: &Expr) -> String {
        let joined =
            |parts: &[Expr], by: &str| parts.iter().map(|part| self.show_operand(part)).collect::<Vec<_>>().join(by);
        match expr {
            Expr::Null => "NULL".to_owned(),
            Expr::True => "TRUE".to_owned(),
            Expr::Key(key) => key.text.to_string(),
            Expr::Column(index) => self.schema.columns[*index].name.to_string(),
            Expr::Constant(index) => {
                self.constants.map_or(format!("${}", index + 1), |values| values[*index].to_string())
            }
            Expr::Slot(index) | Expr::Running(index) => self.show_register(*index),
            Expr::Not(operand) => format!("NOT {}", self.show_operand(operand)),
            Expr::And(parts) => joined(parts, " AND "),
            Expr::Or(parts) => joined(parts, " OR "),
            Expr::Compare(comparison, sides) => {
                let side = |expr: &Expr| {
                    if matches!(expr, Expr::Arithmetic(..)) { self.show(expr) } else { self.show_operand(expr) }
                };
                format!("{} {} {}", side(&sides[0]), comparison.symbol(), side(&sides[1]))
            }
            Expr::Noisy { column, comparison, threshold } => {
                format!(
                    "{} {} {}",
                    self.schema.columns[*column].name,
                    comparison.symbol(),
                    self.show_operand(threshold)
                )
            }
            Expr::Arithmetic(operator, sides) => joined(&sides[..], &format!(" {} ", operator.symbol())),
            Expr::In { subject, list } => {
                format!("{} IN {}", self.show_operand(subject), self.show(&Expr::Constant(*list)))
            }
            Expr::Plausible(bound) => {
                let name = |column: usize| &self.schema.columns[column].name;
                let reach = match bound.reach {
                    Reach::Fixed(reach) => reach.0.to_string(),
                    Reach::PerEvent { spread, factor } => format!("{} * {}", factor.0, name(spread)),
                };
                let (comparison, sign) = if bound.is_lower { (">=", "-") } else { ("<=", "+") };
                let threshold = self.show_operand(&bound.threshold);
                format!("REPORTED({}) {comparison} {threshold} {sign} {reach}", name(bound.column))
            }
            Expr::Matches { subject, regex } => {
                format!("{} MATCHES {}", self.show_operand(subject), self.show(&Expr::Constant(*regex)))
            }
            Expr::Extract { subject, regex, group } => {
                format!("REGEXP_EXTRACT({}, {}, {group})", self.show(subject), self.show(&Expr::Constant(*regex)))
            }
            Expr::Case(arms) => {
                let arm = |arm: &[Expr]| match arm {
                    [test, result] => format!("WHEN {} THEN {} ", self.show(test), self.show(result)),
                    otherwise => format!("ELSE {} ", joined(otherwise, "")),
                };
                format!("CASE {}END", arms.chunks(2).map(arm).collect::<String>())
            }
            Expr::Cast(operand, kind) => format!("CAST({} AS {kind})", self.show(operand)),
            Expr::Call(function, operands) => match (function.symbol(), &operands[..]) {
                (None, _) => format!("{}({})", function.name(), joined(operands, ", ")),
                (Some(prefix @ ("-" | "~")), [only]) => format!("{prefix}{}", self.show_operand(only)),
                (Some(operator), [only]) => format!("{} {operator}", self.show_operand(only)),
                (Some(operator), _) => joined(operands, &format!(" {operator} ")),
            },
        }
    }

    /// Like `show`, but in parentheses if an operator around the expression could bind more tightly.
    pub fn show_operand(self, expr: &Expr) -> String {
        let is_atomic = match expr {
            Expr::Call(function, _) => function.operator().is_none(),
            Expr::Case(_) | Expr::Cast(..) => true,
            other => other.children().is_empty(),
        };
        if is_atomic { self.show(expr) } else { format!("({})", self.show(expr)) }
    }

    /// The expression that the pattern's register at index `slot` stands for, such as `SUM(a.price)`.
    fn show_register(self, slot: usize) -> String {
        let register = &self.pattern.registers.0[slot];
        let Some((member, source)) = register.sources.iter().find(|(_, source)| *source != Expr::Null) else {
            return "NULL".to_owned();
        };
        let member = &self.pattern.members[*member];
        let value = ExprPrinter { schema: &member.input.schema, ..self }.show_operand(source);
        let function = match register.fold {
            Fold::Last if register.sources.len() > 1 => return format!("PREV({value})"),
            Fold::Last | Fold::Supplied(_) => return format!("{}.{value}", member.label),
            Fold::Count if *source == Expr::True => return format!("COUNT({})", member.label),
            Fold::Count => "COUNT",
            Fold::First { .. } => "FIRST",
            Fold::Sum { .. } => "SUM",
            Fold::Min => "MIN",
            Fold::Max => "MAX",
            Fold::List => "LIST",
        };
        format!("{function}({}.{value})", member.label)
    }
}
