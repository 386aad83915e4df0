//! Turns a condition on noisy columns into a formula over their true values, from which `surmise-prob` computes the
//! probability that the condition holds.

use surmise_event::{NoiseShape, Schema, Spread};
use surmise_prob::{Distribution, Formula};

use super::{Comparison, Expr, Scope};

impl Expr {
    /// The formula for the true values of the event's noisy columns at which the condition holds.
    pub fn formula(&self, schema: &Schema, scope: &Scope<'_>) -> Formula {
        self.formula_for(true, schema, scope)
    }

    /// The formula for the condition having the truth `wanted`. With nulls, false is not the complement of true, so
    /// each is worked out on its own.
    fn formula_for(&self, wanted: bool, schema: &Schema, scope: &Scope<'_>) -> Formula {
        let each = |part: &Expr| part.formula_for(wanted, schema, scope);
        match self {
            Expr::Not(operand) => operand.formula_for(!wanted, schema, scope),
            // By De Morgan's laws, a true `AND` and a false `OR` need all their parts.
            Expr::And(parts) | Expr::Or(parts) if matches!(self, Expr::And(_)) == wanted => {
                Formula::all(parts.iter().map(each))
            }
            Expr::And(parts) | Expr::Or(parts) => Formula::any(parts.iter().map(each)),
            Expr::Noisy { column, comparison, threshold }
                if let Some(distribution) = distribution(*column, schema, scope)
                    && let Some(threshold) = threshold.operand(scope).as_f64() =>
            {
                let side = |below| Formula::Comparison { variable: *column, distribution, threshold, below };
                match comparison {
                    // A continuous value equals the threshold with probability 0.
                    Comparison::Equal => Formula::Known(!wanted),
                    Comparison::NotEqual => Formula::Known(wanted),
                    Comparison::Less | Comparison::AtMost => side(wanted),
                    Comparison::Greater | Comparison::AtLeast => side(!wanted),
                }
            }
            certain => Formula::Known(certain.truth(scope) == Some(wanted)),
        }
    }
}

/// The distribution of a column's true value, or `None` if the value is null or exact.
fn distribution(column: usize, schema: &Schema, scope: &Scope<'_>) -> Option<Distribution> {
    let noise = schema.columns[column].noise.as_ref()?;
    let spread = match &noise.spread {
        Spread::Constant(spread) => spread,
        Spread::Column(index) => &scope.columns[*index],
    };
    let reported = scope.columns[column].as_f64()?;
    let spread = spread.as_f64().filter(|&spread| spread > 0.0)?;
    Some(match noise.shape {
        NoiseShape::Gaussian => Distribution::Gaussian { mean: reported, sd: spread },
        NoiseShape::Uniform => Distribution::Uniform { centre: reported, width: spread },
    })
}
