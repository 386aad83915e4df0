//! Computes the probability that one event happened and passed a test, by summing over the possible true values of its
//! noisy columns.

use super::eval::Scope;
use crate::model::{Datum, Expr, Member, Record, UNIFORM_WIDTH};

/// The probability that `event` happened and that `test` holds. In each possible world, `test` is told whether the
/// event satisfies each of `members`. `bound` has the run's earlier events, each with its alias.
pub(super) fn of_test(
    event: &Record,
    bound: &[(usize, &Record)],
    members: &[&Member],
    test: impl Fn(&[bool]) -> bool,
) -> f64 {
    let scope = Scope { bound, ..Scope::of(&event) };
    let is_for_member =
        |member: &Member| member.stream.name == event.stream && !event.other_key_members.contains(&member.alias);
    let conditions: Vec<_> = members
        .iter()
        .filter(|member| is_for_member(member) && member.stream.is_noisy)
        .flat_map(|member| &member.condition)
        .collect();
    let [gaussian, uniform] = ["z", "w"].map(|column| worlds(event, column, &conditions, scope));
    let mut probability = 0.0;
    for (z, z_probability) in &gaussian {
        for (w, w_probability) in &uniform {
            let world = Scope { true_values: &[("z", z.clone()), ("w", w.clone())], ..scope };
            let satisfied =
                members.iter().map(|member| is_for_member(member) && world.holds(member.condition.as_ref()));
            if test(&satisfied.collect::<Vec<_>>()) {
                probability += z_probability * w_probability;
            }
        }
    }
    event.probability * probability
}

/// Splits a noisy column's range at the thresholds that the conditions compare it with. Returns one value from each
/// interval, with the probability that the true value is in that interval.
fn worlds(event: &Record, column: &str, conditions: &[&Expr], scope: Scope<'_>) -> Vec<(Datum, f64)> {
    let is_column = |side: &Expr| matches!(side, Expr::Noisy(name) if *name == column);
    let thresholds = conditions.iter().flat_map(|condition| condition.parts()).flat_map(|part| match part {
        Expr::Binary(left, _, right) if is_column(left) => vec![&**right],
        Expr::Binary(left, _, right) if is_column(right) => vec![&**left],
        Expr::Between(parts) if is_column(&parts[0]) => vec![&parts[1], &parts[2]],
        _ => Vec::new(),
    });
    let mut cuts: Vec<_> = thresholds.filter_map(|threshold| scope.value(threshold).number()).collect();
    if cuts.is_empty() {
        return vec![(Datum::Null, 1.0)];
    }
    let spread = if column == "z" { event.get("sd").number().unwrap_or(0.0) } else { UNIFORM_WIDTH };
    let Some(reported) = event.get(column).number().filter(|_| spread > 0.0) else {
        return vec![(event.get(column), 1.0)];
    };
    let below = |cut: f64| match (cut - reported) / spread {
        deviations if column == "z" => normal_cdf(deviations),
        widths => (widths + 0.5).clamp(0.0, 1.0),
    };
    cuts.extend([-1e9, 1e9]);
    cuts.sort_by(f64::total_cmp);
    cuts.windows(2).map(|ends| (Datum::Number(ends[0].midpoint(ends[1])), below(ends[1]) - below(ends[0]))).collect()
}

/// The standard normal distribution function, by the series x + x³/3 + x⁵/(3·5) + …, whose terms all have one sign.
fn normal_cdf(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let terms = (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    (0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()).clamp(0.0, 1.0)
}
