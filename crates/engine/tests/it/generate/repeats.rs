//! Generates the statements of `Profile::Repeats`: patterns with long repetitions, and windows that overlap. The naive
//! evaluator lists every match, so a pattern has at most two repetitions, and a repetition that may skip any event is
//! short.

use super::condition::Visible;
use super::statement::StatementGenerator;
use crate::model::{Aggregate, Connector, Emit, Expr, Member, Repeat, Step, Subscription, Window};

impl StatementGenerator {
    /// The subscription's next step, which is likely to repeat. `earlier` has the aliases that the steps before it
    /// bind.
    pub(super) fn repeating_step(&mut self, earlier: &[usize], subscription: &Subscription) -> Step {
        use Connector::{Next, Then, ThenAny, ThenNot};
        let connector =
            if earlier.is_empty() { Then } else { self.pick(&[Next, Then, Then, Then, ThenAny, ThenNot, ThenNot]) };
        let repeating_steps = subscription.steps.iter().filter(|step| step.repeat.is_some());
        let repeated: Vec<_> = repeating_steps.map(|step| step.members[0].alias).collect();
        let repetitions = repeated.len();
        let repeats = connector != ThenNot && repetitions < 2 && self.form.usize(..3) > repetitions;
        let repeat = repeats.then(|| {
            let min = self.pick(&[0, 1, 1, 1, 3, 9]).max(usize::from(earlier.is_empty()));
            let max = self.pick(&[None, None, None, Some(9), Some(12)]);
            let is_consecutive = self.one_in(3);
            if connector == ThenAny && !is_consecutive {
                Repeat { min: min.min(1), max: Some(2), is_consecutive }
            } else {
                Repeat { min, max, is_consecutive }
            }
        });
        let is_group = repeat.is_none() && connector != ThenNot && self.one_in(6);
        let first_alias = subscription.members().count();
        let members = (first_alias..=first_alias + usize::from(is_group)).map(|alias| {
            let stream = self.stream();
            let visible = Visible {
                earlier: earlier.to_vec(),
                repeating: repeat.map(|_| alias),
                has_previous: !earlier.is_empty() || repeat.is_some(),
                ..Visible::of(&stream)
            };
            let condition = match self.form.u8(..8) {
                0 | 1 => self.condition(&visible),
                2 if stream.is_noisy => Some(Expr::Noisy("z").binary(">", Expr::Number(-2.0))),
                2 | 3 if repeat.is_some() => None,
                _ if repeat.is_some() => Some(Expr::Column("x").binary("<>", self.constant())),
                _ if connector == ThenNot => Some(Expr::Column("y").binary("=", self.constant())),
                _ => Some(Expr::Column("x").binary("=", Expr::Number(self.constants.u8(..5).into()))),
            };
            let mut counted = repeated.clone();
            counted.extend(visible.repeating.filter(|_| self.one_in(4)));
            if counted.is_empty() || self.form.bool() {
                return Member { alias, stream, condition };
            }
            let alias_to_count = self.pick(&counted);
            let test = self.count_test(alias_to_count);
            let condition = match condition {
                Some(condition) => condition.binary(self.pick(&["AND", "AND", "AND", "OR"]), test),
                None => test,
            };
            Member { alias, stream, condition: Some(condition) }
        });
        Step { connector, members: members.collect(), is_all_of: is_group && self.form.bool(), repeat }
    }

    /// A test of how many events a member has bound. Most compare the count with constants, which lets the matcher cap
    /// it. The others need the exact count.
    fn count_test(&mut self, alias: usize) -> Expr {
        let count = if self.one_in(5) { Expr::OverAlias(Aggregate::Count, alias, "y") } else { Expr::CountOf(alias) };
        match self.form.u8(..12) {
            0 => Expr::In(Box::new(count), vec![self.constant(), self.constant()]),
            1 => Expr::Between(Box::new([count, self.constant(), self.constant().binary("+", self.constant())])),
            2 => self.constant().binary(self.comparison(), count),
            3 => count.binary(self.comparison(), Expr::Column("x")),
            4 => count.binary("-", self.constant()).binary(self.comparison(), self.constant()),
            5 => {
                let function = self.pick(&[Aggregate::Avg, Aggregate::Sum, Aggregate::First]);
                let other = Expr::Column("y").binary(">", Expr::OverAlias(function, alias, "y"));
                count.binary(">=", self.constant()).binary("AND", other)
            }
            6..9 => count.binary(">=", self.constant()),
            _ => count.binary(self.comparison(), self.constant()),
        }
    }

    /// Mostly replaces `EMIT ALL`, which would soon give too many rows, and may give a final `THEN NOT` its own `FOR`.
    pub(super) fn adjust_for_repeats(&mut self, subscription: &mut Subscription) {
        if subscription.emit == Emit::All && !self.one_in(4) {
            subscription.emit = self.pick(&[Emit::First, Emit::Latest, Emit::Disjoint]);
        }
        let ends_with_not = subscription.steps.last().is_some_and(|step| step.connector == Connector::ThenNot);
        if ends_with_not && self.one_in(3) {
            subscription.alerting.for_seconds = Some(self.constants.i64(1..6));
        }
    }

    /// `DURING` windows of three lengths, so that they do not end in the order in which they open.
    pub(super) fn overlapping_windows(&mut self) -> Window {
        let mut lengths = Vec::new();
        for below in [1.0, 3.0, 5.0] {
            lengths.push([Expr::Column("x").binary("<", Expr::Number(below)), Expr::Seconds(self.seconds())]);
        }
        Window::During(self.stream(), Expr::Case(lengths))
    }
}
