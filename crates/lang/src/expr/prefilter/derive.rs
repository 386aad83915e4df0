//! Derives a condition's prefilter. `NOT`, `IS [NOT] TRUE` and `COALESCE` are pushed down to the single tests, with
//! SQL's rules for nulls.

use surmise_event::{Type, Value, inet};

use super::text::TextSubject;
use super::{Anchor, Atom, AtomKind, Prefilter};
use crate::expr::{Comparison, Expr, Reach, Regex, Scope};
use crate::plan::Number;

/// The results of an expression for which its prefilter is true.
#[derive(Clone, Copy)]
struct Goal {
    truth: bool,
    or_null: bool,
}

impl Goal {
    fn opposite(self) -> Self {
        Self { truth: !self.truth, ..self }
    }
}

impl Prefilter<Atom> {
    /// The prefilter of a conjunction that reads only the current event and these constants.
    pub fn of<'a>(conjuncts: impl IntoIterator<Item = &'a Expr>, constants: &[Value]) -> Self {
        let goal = Goal { truth: true, or_null: false };
        conjunction(conjuncts.into_iter().map(|conjunct| Deriver { constants }.condition(conjunct, goal)))
    }

    /// The same formula with every range unknown.
    pub fn without_ranges(&self) -> Self {
        match self {
            Self::Hit { test: Atom { kind: AtomKind::InRange { .. }, .. }, .. } => Self::Unknown,
            Self::All(parts) => Self::all(parts.iter().map(Self::without_ranges)),
            Self::Any(parts) => Self::any(parts.iter().map(Self::without_ranges)),
            other => other.clone(),
        }
    }
}

#[derive(Clone, Copy)]
struct Deriver<'a> {
    constants: &'a [Value],
}

impl Deriver<'_> {
    fn condition(self, expr: &Expr, goal: Goal) -> Prefilter<Atom> {
        let each = |part| self.condition(part, goal);
        match expr {
            Expr::Not(operand) => self.condition(operand, goal.opposite()),
            Expr::And(parts) | Expr::Or(parts) if matches!(expr, Expr::And(_)) == goal.truth => {
                conjunction(parts.iter().map(each))
            }
            Expr::And(parts) | Expr::Or(parts) => Prefilter::any(parts.iter().map(each)),
            _ => self.test(expr, goal).unwrap_or(Prefilter::Unknown),
        }
    }

    /// The value of an expression that reads no event, unless it is null, or a function in it can be slow or can make
    /// a text much longer.
    fn constant(self, expr: &Expr) -> Option<Value> {
        let is_costly = |part: &Expr| match part {
            Expr::Call(function, _) => {
                function.takes_text() && !matches!(function.name(), "LOWER" | "UPPER" | "CONCAT" | "operator ||")
            }
            other => matches!(other, Expr::Matches { .. } | Expr::Extract { .. }),
        };
        let scope = Scope { constants: self.constants, ..Scope::default() };
        (expr.is_constant() && !expr.contains(&is_costly)).then(|| expr.value(&scope)).filter(|value| !value.is_null())
    }

    /// The prefilter of anything but `NOT`, `AND` and `OR`, or `None` if no atom stands for it.
    fn test(self, expr: &Expr, goal: Goal) -> Option<Prefilter<Atom>> {
        match expr {
            Expr::Column(column) => Some(or_null(*column, equals(*column, Value::Bool(goal.truth)), goal)),
            Expr::Compare(comparison, sides) => self
                .comparison(&sides[0], *comparison, &sides[1], goal)
                .or_else(|| self.comparison(&sides[1], comparison.mirrored(), &sides[0], goal)),
            Expr::In { subject, list } if let Value::List(items) = &self.constants[*list] => {
                let alternatives =
                    items.iter().map(|item| equality(subject, item.clone())).collect::<Option<Vec<_>>>()?;
                Some(strict(TextSubject::of(subject)?.column, Prefilter::any(alternatives), goal))
            }
            Expr::Matches { subject, regex } => {
                let subject = TextSubject::of(subject)?;
                Some(strict(subject.column, subject.matches(Regex::of(&self.constants[*regex])), goal))
            }
            Expr::Plausible(bound) if goal.truth && !goal.or_null => {
                let threshold = self.constant(&bound.threshold)?.as_f64()?;
                Some(match bound.reach {
                    Reach::Fixed(_) => range(bound.column, bound.is_lower, bound.widened(threshold), None),
                    reach => range(bound.column, bound.is_lower, threshold, Some(reach)),
                })
            }
            Expr::Call(function, operands) => self.call(function.operator().unwrap_or(function.name()), operands, goal),
            _ => None,
        }
    }

    fn comparison(self, subject: &Expr, comparison: Comparison, other: &Expr, goal: Goal) -> Option<Prefilter<Atom>> {
        let column = TextSubject::of(subject)?.column;
        let value = self.constant(other)?;
        let is_lower = match comparison {
            Comparison::Equal => return Some(strict(column, equality(subject, value)?, goal)),
            Comparison::NotEqual => return Some(strict(column, equality(subject, value)?, goal.opposite())),
            Comparison::Greater | Comparison::AtLeast => goal.truth,
            Comparison::Less | Comparison::AtMost => !goal.truth,
        };
        Some(or_null(column, range(column, is_lower, value.as_f64()?, None), goal))
    }

    fn call(self, name: &str, operands: &[Expr], goal: Goal) -> Option<Prefilter<Atom>> {
        let never_null = |holds: Prefilter<Atom>| if goal.truth { holds } else { holds.negated() };
        match (name, operands) {
            ("IS NULL", [Expr::Column(column)]) => Some(never_null(equals(*column, Value::Null))),
            ("IS DISTINCT FROM", [operand, other]) => match self.constant(other)? {
                Value::Bool(other) => {
                    Some(self.condition(operand, Goal { truth: other != goal.truth, or_null: goal.truth }))
                }
                other => Some(never_null(equality(operand, other)?.negated())),
            },
            ("COALESCE", [operand, default]) if let Value::Bool(default) = self.constant(default)? => {
                Some(self.condition(operand, Goal { or_null: default == goal.truth, ..goal }))
            }
            ("LIST_CONTAINS", [Expr::Column(column), item]) => {
                let item = self.constant(item)?;
                // A text that spells an address matches that address in a list, but no other spelling of it.
                let address = item.as_text().and_then(inet::parse).map(Value::Inet);
                let is_exact = address.is_none();
                Some(strict(*column, hit(*column, AtomKind::HasItem(address.unwrap_or(item)), is_exact), goal))
            }
            ("LIKE" | "ILIKE" | "STARTS_WITH" | "ENDS_WITH", [subject, pattern]) => {
                let subject = TextSubject::of(subject)?;
                let pattern = self.constant(pattern)?;
                let holds = match name {
                    "LIKE" => subject.like(pattern.as_text()?),
                    "ILIKE" => subject.ignoring_case().like(pattern.as_text()?),
                    "STARTS_WITH" => subject.has(pattern.as_text()?, Anchor::Start),
                    _ => subject.has(pattern.as_text()?, Anchor::End),
                };
                Some(strict(subject.column, holds, goal))
            }
            ("<<=" | "INET <<", [address, network]) if let Value::Inet(network) = self.constant(network)? => {
                let in_network = |column| hit(column, AtomKind::InNetwork(network.trunc()), name == "<<=");
                match address {
                    Expr::Column(column) => Some(strict(*column, in_network(*column), goal)),
                    // A cast is null for some texts that are not, so only its being true has an atom.
                    Expr::Cast(operand, Type::Inet) if let Expr::Column(column) = **operand => {
                        (goal.truth != goal.or_null).then(|| never_null(in_network(column)))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

fn hit(column: usize, kind: AtomKind, is_exact: bool) -> Prefilter<Atom> {
    Prefilter::Hit { test: Atom { column, kind }, is_exact }
}

fn equals(column: usize, value: Value) -> Prefilter<Atom> {
    hit(column, AtomKind::Equals(value), true)
}

fn equality(subject: &Expr, value: Value) -> Option<Prefilter<Atom>> {
    match subject {
        Expr::Column(column) => Some(equals(*column, value)),
        _ => Some(TextSubject::of(subject)?.has(value.as_text()?, Anchor::Whole)),
    }
}

/// A range that is open at one end. It is inexact, since its bound is inclusive and rounded.
fn range(column: usize, is_lower: bool, bound: f64, reach: Option<Reach>) -> Prefilter<Atom> {
    let [low, high] = if is_lower { [bound, f64::INFINITY] } else { [f64::NEG_INFINITY, bound] };
    hit(column, AtomKind::InRange { low: Number(low), high: Number(high), reach }, false)
}

/// The prefilter for the goal, from that for the test being true. The test must be null just when its column is.
fn strict(column: usize, holds: Prefilter<Atom>, goal: Goal) -> Prefilter<Atom> {
    let or_null = or_null(column, holds, Goal { or_null: goal.truth == goal.or_null, ..goal });
    if goal.truth { or_null } else { or_null.negated() }
}

/// Also lets a null in the column through, if the goal does.
fn or_null(column: usize, prefilter: Prefilter<Atom>, goal: Goal) -> Prefilter<Atom> {
    if goal.or_null { Prefilter::any([prefilter, equals(column, Value::Null)]) } else { prefilter }
}

/// Joins parts that must all hold. Neighbouring bounds on one column, as of a `BETWEEN`, become one range.
fn conjunction(parts: impl Iterator<Item = Prefilter<Atom>>) -> Prefilter<Atom> {
    match Prefilter::all(parts) {
        Prefilter::All(mut parts) => {
            parts.dedup_by(|later, earlier| narrow(earlier, later));
            Prefilter::all(parts)
        }
        only => only,
    }
}

/// If both are ranges of one column, makes `kept` their intersection and returns `true`.
fn narrow(kept: &mut Prefilter<Atom>, other: &Prefilter<Atom>) -> bool {
    if let (Prefilter::Hit { test: own, .. }, Prefilter::Hit { test: other, .. }) = (kept, other)
        && let AtomKind::InRange { low, high, reach } = &mut own.kind
        && let AtomKind::InRange { low: other_low, high: other_high, reach: other_reach } = other.kind
        && (own.column, *reach) == (other.column, other_reach)
    {
        low.0 = low.0.max(other_low.0);
        high.0 = high.0.min(other_high.0);
        return true;
    }
    false
}
