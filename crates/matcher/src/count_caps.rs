//! Caps the counts that conditions compare only with constants, as in `COUNT(probe) >= 3`. All counts past the greatest
//! constant give the same answers, so runs that differ only in such counts can merge.
//!
//! A `SELECT` counts the events of the match itself, so a cap never shows in a row.

use surmise_event::Value;
use surmise_lang::expr::{Expr, Scope};
use surmise_lang::plan::{Fold, Pattern};

/// A count register that no condition reads, except to compare it with constants.
pub(crate) struct CappedCount {
    pub(crate) register: usize,
    /// What the count is compared with. Each is a constant number, or the list of an `IN`. The values belong to the
    /// subscription, so the subscribers of one automaton may have different caps.
    operands: Vec<Expr>,
}

impl CappedCount {
    /// Finds the pattern's counts that can be capped.
    pub(crate) fn all_of(pattern: &Pattern) -> Vec<Self> {
        let registers = pattern.registers.0.iter();
        let mut operands: Vec<_> = registers.map(|register| (register.fold == Fold::Count).then(Vec::new)).collect();
        for conjunct in pattern.members.iter().flat_map(|member| &member.conjuncts) {
            collect_operands(conjunct, &mut operands);
        }
        let operands = operands.into_iter().enumerate();
        operands.filter_map(|(register, operands)| Some(Self { register, operands: operands? })).collect()
    }

    /// Lowers the count in `registers` to its cap, if it is above it.
    pub(crate) fn apply(&self, registers: &mut [Value], constants: &[Value]) {
        let Value::Int(count) = &mut registers[self.register] else { return };
        let scope = Scope::over(&[], constants);
        let numbers = self.operands.iter().filter_map(|operand| match &*operand.operand(&scope) {
            Value::List(sorted) => sorted.last()?.as_f64(),
            number => number.as_f64(),
        });
        // The cap is at least 1, since `FIRST` and `SUM` ask whether their count is still 0.
        let cap = (numbers.fold(0.0, f64::max) as i64).saturating_add(1);
        *count = cap.min(*count);
    }
}

/// Adds to each register's entry the constants that `expr` compares it with. The entry of a register that is read in
/// any other way becomes `None`.
fn collect_operands(expr: &Expr, operands: &mut [Option<Vec<Expr>>]) {
    if let Some((register, operand)) = as_constant_comparison(expr) {
        if let Some(known) = &mut operands[register] {
            known.push(operand);
        }
    } else if let Expr::Slot(register) = *expr {
        operands[register] = None;
    } else {
        for child in expr.children() {
            collect_operands(child, operands);
        }
    }
}

/// The register and the constant, if `expr` compares the one with the other.
fn as_constant_comparison(expr: &Expr) -> Option<(usize, Expr)> {
    match expr {
        Expr::Compare(_, sides) => match &**sides {
            [Expr::Slot(register), other] | [other, Expr::Slot(register)] if other.is_constant() => {
                Some((*register, other.clone()))
            }
            _ => None,
        },
        Expr::In { subject, list } if let Expr::Slot(register) = **subject => Some((register, Expr::Constant(*list))),
        _ => None,
    }
}
