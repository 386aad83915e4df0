//! Turns a condition on noisy columns into a formula over their true values, from which `surmise-prob` computes the
//! probability that the condition holds.

use surmise_event::{NoiseShape, Schema, Spread, Value};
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
                if let Some((variable, distribution)) = true_value(*column, schema, scope)
                    && let Some(threshold) = threshold.operand(scope).as_f64() =>
            {
                let side = |below| Formula::Comparison { variable, distribution, threshold, below };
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

/// The formula's variable for a column's true value, and its distribution. `None` if the value is null or exact.
fn true_value(column: usize, schema: &Schema, scope: &Scope<'_>) -> Option<(usize, Distribution)> {
    let noise = schema.columns[column].noise.as_ref()?;
    let spread = match &noise.spread {
        Spread::Constant(spread) => spread,
        Spread::Column(index) => scope.columns.get(*index)?,
    };
    let reported = scope.columns[column].as_f64()?;
    let spread = spread.as_f64().filter(|&spread| spread > 0.0)?;
    let distribution = match noise.shape {
        NoiseShape::Gaussian => Distribution::Gaussian { mean: reported, sd: spread },
        NoiseShape::Uniform => Distribution::Uniform { centre: reported, width: spread },
    };
    Some((noise.measured, distribution))
}

/// A formula as a value, so that a row or a run can carry it. The form is stored.
pub fn formula_to_value(formula: &Formula) -> Value {
    match *formula {
        Formula::Known(truth) => Value::Bool(truth),
        Formula::Comparison { variable, distribution, threshold, below } => {
            let (is_gaussian, centre, spread) = match distribution {
                Distribution::Gaussian { mean, sd } => (true, mean, sd),
                Distribution::Uniform { centre, width } => (false, centre, width),
            };
            let [centre, spread, threshold] = [centre, spread, threshold].map(Value::Float);
            let [is_gaussian, below] = [is_gaussian, below].map(Value::Bool);
            Value::List([Value::Int(variable as i64), is_gaussian, centre, spread, threshold, below].into())
        }
        Formula::All(ref parts) | Formula::Any(ref parts) => {
            let is_conjunction = Value::Bool(matches!(formula, Formula::All(_)));
            Value::List([is_conjunction].into_iter().chain(parts.iter().map(formula_to_value)).collect())
        }
    }
}

/// The inverse of [`formula_to_value`]. A null is true.
pub fn formula_from_value(value: &Value) -> Formula {
    use Value::{Bool, Float, Int};
    let Value::List(items) = value else { return Formula::Known(!matches!(value, Bool(false))) };
    match items[..] {
        [Int(variable), Bool(is_gaussian), Float(centre), Float(spread), Float(threshold), Bool(below)] => {
            let distribution = if is_gaussian {
                Distribution::Gaussian { mean: centre, sd: spread }
            } else {
                Distribution::Uniform { centre, width: spread }
            };
            Formula::Comparison { variable: variable as usize, distribution, threshold, below }
        }
        [Bool(false), ref parts @ ..] => Formula::any(parts.iter().map(formula_from_value)),
        _ => Formula::all(items.iter().skip(1).map(formula_from_value)),
    }
}
