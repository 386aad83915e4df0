//! Bounds on the reported value of a noisy column, outside which a condition on its true value is too unlikely to
//! matter. They are certain, so an index can serve them.

use surmise_event::{NoiseShape, Spread, Value};

use super::{Comparison, Expr, Scope};
use crate::plan::{Member, Number};

/// Half the width of uniform noise, and a little for rounding.
const UNIFORM_REACH: f64 = 0.51;

/// How far into the tails of Gaussian noise a statement can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tails {
    /// Up to 9 standard deviations. The chance of more is 10^-19, which is lost when it is subtracted from 1.
    Near,
    /// Up to 40 standard deviations. The chance of more is 0 as a float.
    Far,
}

impl Tails {
    pub fn seen_at(confidence: f64) -> Self {
        if confidence >= 1e-15 { Self::Near } else { Self::Far }
    }

    fn deviations(self) -> f64 {
        match self {
            Self::Near => 9.0,
            Self::Far => 40.0,
        }
    }
}

/// How far a column's true value can be from its reported one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Fixed(Number),
    /// This multiple of the spread that each event gives in the column `spread`.
    PerEvent {
        spread: usize,
        factor: Number,
    },
}

impl Reach {
    pub fn of(self, values: &[Value]) -> f64 {
        match self {
            Self::Fixed(reach) => reach.0,
            Self::PerEvent { spread, factor } => {
                values.get(spread).and_then(Value::as_f64).map_or(0.0, |spread| spread.max(0.0) * factor.0)
            }
        }
    }
}

/// Tests whether a column's true value can be at least `threshold` (with `is_lower`), or at most that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Plausible {
    pub column: usize,
    pub is_lower: bool,
    pub threshold: Expr,
    pub reach: Reach,
}

impl Plausible {
    /// The bound on the reported value, for a fixed reach.
    pub fn widened(&self, threshold: f64) -> f64 {
        let reach = self.reach.of(&[]);
        if self.is_lower { threshold - reach } else { threshold + reach }
    }

    /// The arithmetic is that of the indexes, so that they round alike.
    pub(super) fn truth(&self, scope: &Scope<'_>) -> Option<bool> {
        let reported = scope.columns[self.column].as_f64()?;
        let threshold = self.threshold.operand(scope).as_f64()?;
        let (reach, bound) = match self.reach {
            Reach::Fixed(_) => (0.0, self.widened(threshold)),
            per_event => (per_event.of(scope.columns), threshold),
        };
        Some(if self.is_lower { reported + reach >= bound } else { reported - reach <= bound })
    }
}

impl Expr {
    /// A certain condition on the event alone, which holds whenever this noisy conjunct of `member` is likely enough to
    /// matter. It is `None` if there is none to be had.
    pub fn plausible_when(&self, member: &Member, tails: Tails) -> Option<Expr> {
        self.plausibly(true, member, tails)
    }

    fn plausibly(&self, wanted: bool, member: &Member, tails: Tails) -> Option<Expr> {
        let each = |part: &Expr| part.plausibly(wanted, member, tails);
        match self {
            Expr::Not(operand) => operand.plausibly(!wanted, member, tails),
            Expr::And(parts) | Expr::Or(parts) if matches!(self, Expr::And(_)) == wanted => {
                let parts: Vec<_> = parts.iter().filter_map(each).collect();
                (!parts.is_empty()).then_some(Expr::And(parts))
            }
            Expr::And(parts) | Expr::Or(parts) => parts.iter().map(each).collect::<Option<_>>().map(Expr::Or),
            Expr::Noisy { column, comparison, threshold } if threshold.is_constant() && *column < member.width() => {
                let reach = reach_of(*column, member, tails)?;
                let bound = |is_lower| {
                    Expr::Plausible(Box::new(Plausible {
                        column: *column,
                        is_lower,
                        threshold: (**threshold).clone(),
                        reach,
                    }))
                };
                match (comparison, wanted) {
                    (Comparison::Greater | Comparison::AtLeast, _) => Some(bound(wanted)),
                    (Comparison::Less | Comparison::AtMost, _) => Some(bound(!wanted)),
                    (Comparison::Equal, true) | (Comparison::NotEqual, false) => {
                        Some(Expr::And(vec![bound(true), bound(false)]))
                    }
                    (Comparison::Equal, false) | (Comparison::NotEqual, true) => None,
                }
            }
            _ if self.is_noisy() || self.reads_slots() || member.reads_lookup(self) => None,
            certain if wanted => Some(certain.clone()),
            certain => Some(Expr::Not(Box::new(certain.clone()))),
        }
    }
}

fn reach_of(column: usize, member: &Member, tails: Tails) -> Option<Reach> {
    let noise = member.input.schema.columns[column].noise.as_ref()?;
    let factor = match noise.shape {
        NoiseShape::Gaussian => tails.deviations(),
        NoiseShape::Uniform => UNIFORM_REACH,
    };
    Some(match &noise.spread {
        Spread::Constant(spread) => Reach::Fixed(Number(spread.as_f64()? * factor)),
        Spread::Column(spread) => Reach::PerEvent { spread: *spread, factor: Number(factor) },
    })
}
