//! The chance that one event happened and passed a test, summed over the worlds that its noise allows.

use super::eval::Scope;
use crate::model::{Datum, Expr, Fact, Member, UNIFORM_WIDTH};

/// `test` is told, in each world, whether the event satisfies each of `members`.
pub(super) fn that(event: &Fact, bound: &[(usize, &Fact)], members: &[&Member], test: impl Fn(&[bool]) -> bool) -> f64 {
    let scope = Scope { bound, ..Scope::of(&event) };
    let is_own = |member: &Member| member.stream.name == event.stream && !event.foreign_to.contains(&member.alias);
    let conditions: Vec<_> = members
        .iter()
        .filter(|member| is_own(member) && member.stream.is_noisy)
        .flat_map(|member| &member.condition)
        .collect();
    let [gaussian, uniform] = ["z", "w"].map(|column| worlds(event, column, &conditions, scope));
    let mut chance = 0.0;
    for (z, z_chance) in &gaussian {
        for (w, w_chance) in &uniform {
            let world = Scope { truth: &[("z", z.clone()), ("w", w.clone())], ..scope };
            let satisfied = members.iter().map(|member| is_own(member) && world.holds(member.condition.as_ref()));
            if test(&satisfied.collect::<Vec<_>>()) {
                chance += z_chance * w_chance;
            }
        }
    }
    event.probability * chance
}

/// One value from each stretch between the thresholds that the column is compared with, and that stretch's chance.
fn worlds(event: &Fact, column: &str, conditions: &[&Expr], scope: Scope<'_>) -> Vec<(Datum, f64)> {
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
        deviations if column == "z" => normal_below(deviations),
        widths => (widths + 0.5).clamp(0.0, 1.0),
    };
    cuts.extend([-1e9, 1e9]);
    cuts.sort_by(f64::total_cmp);
    cuts.windows(2).map(|ends| (Datum::Number(ends[0].midpoint(ends[1])), below(ends[1]) - below(ends[0]))).collect()
}

/// By the series x + x³/3 + x⁵/(3·5) + …, whose terms all have one sign.
fn normal_below(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let terms = (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    (0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()).clamp(0.0, 1.0)
}
