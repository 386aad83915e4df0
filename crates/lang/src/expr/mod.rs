//! Checked expressions and their evaluation.
//!
//! The checker has replaced names with indices and literals with numbered constants. To evaluate an [`Expr`], a caller
//! gathers the values in a [`Scope`], and calls [`Expr::value`], or [`Expr::holds`] for a condition. Evaluation cannot
//! fail: what SQL would raise as an error is null.

mod bits;
mod bytes;
mod function;
mod inet;
mod like;
mod noise;
mod operator;
mod plausible;
mod prefilter;
mod print;
mod regex;
mod text;
mod time;

use std::borrow::Cow;
use std::cmp::Ordering;

use surmise_event::{Event, Type, Value};

use crate::plan::ComputedKey;
pub use function::Function;
pub(crate) use function::FunctionSignature;
pub use noise::{formula_from_value, formula_to_value};
pub(crate) use operator::cast;
pub use operator::{Arithmetic, Comparison};
pub use plausible::{Plausible, Reach, Tails};
pub use prefilter::{Anchor, Atom, AtomKind, Prefilter, fold_into};
pub use print::ExprPrinter;
pub(crate) use regex::Regex;

/// A type-checked expression. The indices in it refer to the slices of a [`Scope`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Null,
    True,
    /// A column of the current event.
    Column(usize),
    Constant(usize),
    /// A value that the operator supplies, such as a register of a run or an aggregate of a window.
    Slot(usize),
    /// The result of a running function.
    Running(usize),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// Compares the true value of a noisy column, on the left, with an exact threshold. Plain evaluation uses the
    /// reported value, and [`Expr::formula`] accounts for the noise.
    Noisy {
        column: usize,
        comparison: Comparison,
        threshold: Box<Expr>,
    },
    /// What [`Expr::plausible_when`] makes of a `Noisy`. No template has one.
    Plausible(Box<Plausible>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    /// `list` is the index of a constant that is a sorted list with no nulls.
    In {
        subject: Box<Expr>,
        list: usize,
    },
    /// `MATCHES`: whether the regular expression in the constant `regex` is found in a text.
    Matches {
        subject: Box<Expr>,
        regex: usize,
    },
    /// `REGEXP_EXTRACT`: the capture group of this number in the first match.
    Extract {
        subject: Box<Expr>,
        regex: usize,
        group: u32,
    },
    /// Conditions and results in turn, then the result for `ELSE`.
    Case(Vec<Expr>),
    Cast(Box<Expr>, Type),
    Call(Function, Vec<Expr>),
    /// An expression of `PARTITION BY`, over the current event.
    Key(Box<ComputedKey>),
}

/// Everything that an expression can read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    /// The values of the current event.
    pub columns: &'a [Value],
    /// The query's constants.
    pub constants: &'a [Value],
    /// The values that the operator supplies.
    pub slots: &'a [Value],
    /// The results of the running functions.
    pub running: &'a [Value],
}

impl<'a> Scope<'a> {
    /// A scope that has only an event and constants.
    #[inline]
    pub fn of(event: &'a Event, constants: &'a [Value]) -> Self {
        Self::over(event.values(), constants)
    }

    /// The same as [`Self::of`], from an event's values.
    #[inline]
    pub fn over(columns: &'a [Value], constants: &'a [Value]) -> Self {
        Self { columns, constants, ..Self::default() }
    }
}

impl Expr {
    /// Evaluates the expression.
    #[inline]
    pub fn value(&self, scope: &Scope<'_>) -> Value {
        self.operand(scope).into_owned()
    }

    /// Whether a condition is true. A null does not hold.
    #[inline]
    pub fn holds(&self, scope: &Scope<'_>) -> bool {
        self.truth(scope) == Some(true)
    }

    /// Evaluates the expression, and borrows the value if the scope already has it.
    #[inline(always)]
    pub fn operand<'a>(&self, scope: &Scope<'a>) -> Cow<'a, Value> {
        match self.stored(scope) {
            Some(value) => Cow::Borrowed(value),
            None => Cow::Owned(self.compute(scope)),
        }
    }

    /// The value, if the expression is a plain reference into the scope.
    #[inline(always)]
    fn stored<'a>(&self, scope: &Scope<'a>) -> Option<&'a Value> {
        match *self {
            Expr::Column(index) => Some(&scope.columns[index]),
            Expr::Constant(index) => Some(&scope.constants[index]),
            Expr::Slot(index) => Some(&scope.slots[index]),
            _ => None,
        }
    }

    fn compute(&self, scope: &Scope<'_>) -> Value {
        match self {
            Expr::Null => Value::Null,
            Expr::Column(_) | Expr::Constant(_) | Expr::Slot(_) => self.value(scope),
            Expr::Running(index) => scope.running[*index].clone(),
            Expr::Key(key) => key.formula.evaluate(scope.columns),
            Expr::Arithmetic(operator, sides) => operator.apply(&sides[0].operand(scope), &sides[1].operand(scope)),
            Expr::Case(arms) => {
                let taken = arms.chunks_exact(2).find(|arm| arm[0].holds(scope)).map(|arm| &arm[1]);
                taken.or(arms.last()).map_or(Value::Null, |result| result.value(scope))
            }
            Expr::Cast(operand, kind) => cast(operand.value(scope), *kind),
            Expr::Extract { subject, regex, group } => subject
                .operand(scope)
                .as_text()
                .and_then(|text| Regex::of(&scope.constants[*regex]).extract(text, *group))
                .map_or(Value::Null, Value::Text),
            Expr::Call(function, operands) => function.apply(operands, scope),
            Expr::True
            | Expr::Not(_)
            | Expr::And(_)
            | Expr::Or(_)
            | Expr::Compare(..)
            | Expr::Noisy { .. }
            | Expr::Plausible(_)
            | Expr::In { .. }
            | Expr::Matches { .. } => self.truth(scope).map_or(Value::Null, Value::Bool),
        }
    }

    /// Evaluates a condition, with `None` for null. Comparisons are the hot case, so they are inlined.
    #[inline]
    fn truth(&self, scope: &Scope<'_>) -> Option<bool> {
        match self {
            Expr::Compare(comparison, sides) => match (sides[0].stored(scope), sides[1].stored(scope)) {
                (Some(left), Some(right)) => comparison.apply(left, right),
                _ => comparison.apply(&sides[0].operand(scope), &sides[1].operand(scope)),
            },
            _ => self.compound_truth(scope),
        }
    }

    fn compound_truth(&self, scope: &Scope<'_>) -> Option<bool> {
        match self {
            Expr::True => Some(true),
            Expr::Not(operand) => operand.truth(scope).map(|truth| !truth),
            Expr::And(parts) => three_valued_fold(parts, false, scope),
            Expr::Or(parts) => three_valued_fold(parts, true, scope),
            Expr::Noisy { column, comparison, threshold } => {
                comparison.apply(&scope.columns[*column], &threshold.operand(scope))
            }
            Expr::In { subject, list } => match (&*subject.operand(scope), &scope.constants[*list]) {
                (Value::Null, _) => None,
                (wanted, Value::List(items)) => {
                    Some(items.binary_search_by(|item| item.compare(wanted).unwrap_or(Ordering::Less)).is_ok())
                }
                _ => None,
            },
            Expr::Matches { subject, regex } => {
                subject.operand(scope).as_text().map(|text| Regex::of(&scope.constants[*regex]).is_found_in(text))
            }
            Expr::Plausible(bound) => bound.truth(scope),
            _ => match *self.operand(scope) {
                Value::Bool(truth) => Some(truth),
                _ => None,
            },
        }
    }

    /// The direct subexpressions.
    pub fn children(&self) -> &[Expr] {
        match self {
            Expr::Null | Expr::True | Expr::Column(_) | Expr::Constant(_) | Expr::Slot(_) | Expr::Running(_) => &[],
            Expr::Key(_) => &[],
            Expr::Not(only)
            | Expr::Noisy { threshold: only, .. }
            | Expr::In { subject: only, .. }
            | Expr::Matches { subject: only, .. }
            | Expr::Extract { subject: only, .. }
            | Expr::Cast(only, _) => std::slice::from_ref(only),
            Expr::Plausible(bound) => std::slice::from_ref(&bound.threshold),
            Expr::Compare(_, sides) | Expr::Arithmetic(_, sides) => &sides[..],
            Expr::And(parts) | Expr::Or(parts) | Expr::Case(parts) | Expr::Call(_, parts) => parts,
        }
    }

    /// Visits this expression and every one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        for child in self.children() {
            child.walk(visit);
        }
    }

    /// Whether this expression or any inside it is `wanted`.
    pub fn contains(&self, wanted: &impl Fn(&Expr) -> bool) -> bool {
        wanted(self) || self.children().iter().any(|child| child.contains(wanted))
    }

    pub(crate) fn reads_event(&self) -> bool {
        self.contains(&|part| matches!(part, Expr::Column(_) | Expr::Noisy { .. } | Expr::Plausible(_) | Expr::Key(_)))
    }

    /// Whether the expression reads a slot or a running function, and so depends on more than the current event.
    pub fn reads_slots(&self) -> bool {
        self.contains(&|part| matches!(part, Expr::Slot(_) | Expr::Running(_)))
    }

    /// Splits `column <comparison> other` into those parts, provided that `other` does not read the current event.
    pub fn as_column_comparison(&self) -> Option<(usize, Comparison, &Expr)> {
        match self {
            Expr::Compare(comparison, sides) if let [Expr::Column(column), other] = &**sides => {
                (!other.reads_event()).then_some((*column, *comparison, other))
            }
            _ => None,
        }
    }

    /// Whether the expression tests a noisy column.
    pub fn is_noisy(&self) -> bool {
        self.contains(&|part| matches!(part, Expr::Noisy { .. }))
    }

    pub fn is_constant(&self) -> bool {
        !self.reads_event() && !self.reads_slots()
    }
}

/// SQL's `AND` (`deciding` is false) or `OR` (`deciding` is true). A part that equals `deciding` decides the result.
/// Failing that, a null part makes the result null.
fn three_valued_fold(parts: &[Expr], deciding: bool, scope: &Scope<'_>) -> Option<bool> {
    let mut result = Some(!deciding);
    for part in parts {
        match part.truth(scope) {
            Some(truth) if truth == deciding => return Some(deciding),
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
