//! Patterns whose starts share long runs, and windows that overlap. The naive evaluator lists every match, so a
//! pattern has at most two repetitions, and one that skips freely is short.

use super::condition::Sight;
use super::statement::Writer;
use crate::model::{Connector, Emit, Expr, Member, Repeat, Step, Subscription, Window};

impl Writer {
    pub(super) fn long_step(&mut self, earlier: &[usize], subscription: &Subscription) -> Step {
        use Connector::{Next, Then, ThenAny, ThenNot};
        let connector =
            if earlier.is_empty() { Then } else { self.pick(&[Next, Then, Then, Then, ThenAny, ThenNot, ThenNot]) };
        let repetitions = subscription.steps.iter().filter(|step| step.repeat.is_some()).count();
        let repeats = connector != ThenNot && repetitions < 2 && self.form.usize(..3) > repetitions;
        let repeat = repeats.then(|| {
            let least = self.pick(&[0, 1, 1, 1, 3, 9]).max(usize::from(earlier.is_empty()));
            let most = self.pick(&[None, None, None, Some(9), Some(12)]);
            let is_consecutive = self.one_in(3);
            match connector == ThenAny && !is_consecutive {
                true => Repeat { least: least.min(1), most: Some(2), is_consecutive },
                false => Repeat { least, most, is_consecutive },
            }
        });
        let is_group = repeat.is_none() && connector != ThenNot && self.one_in(6);
        let first_alias = subscription.members().count();
        let members = (first_alias..=first_alias + usize::from(is_group)).map(|alias| {
            let stream = self.stream();
            let sight = Sight {
                earlier: earlier.to_vec(),
                repeating: repeat.map(|_| alias),
                has_previous: !earlier.is_empty() || repeat.is_some(),
                ..Sight::of(&stream)
            };
            let condition = match self.form.u8(..8) {
                0 | 1 => self.condition(&sight),
                2 if stream.is_noisy => Some(Expr::Noisy("z").with(">", Expr::Number(-2.0))),
                2 | 3 if repeat.is_some() => None,
                _ if repeat.is_some() => Some(Expr::Column("x").with("<>", self.constant())),
                _ if connector == ThenNot => Some(Expr::Column("y").with("=", self.constant())),
                _ => Some(Expr::Column("x").with("=", Expr::Number(self.constants.u8(..5).into()))),
            };
            Member { alias, stream, condition }
        });
        Step { connector, members: members.collect(), is_all_of: is_group && self.form.bool(), repeat }
    }

    /// Few patterns keep `EMIT ALL`, whose rows are soon too many.
    pub(super) fn choose_among_repeats(&mut self, subscription: &mut Subscription) {
        if subscription.emit == Emit::All && !self.one_in(4) {
            subscription.emit = self.pick(&[Emit::First, Emit::Latest, Emit::Disjoint]);
        }
        let ends_with_not = subscription.steps.last().is_some_and(|step| step.connector == Connector::ThenNot);
        if ends_with_not && self.one_in(3) {
            subscription.alerting.lasts = Some(self.constants.i64(1..6));
        }
    }

    /// They end in no order.
    pub(super) fn overlapping_windows(&mut self) -> Window {
        let mut lengths = Vec::new();
        for below in [1.0, 3.0, 5.0] {
            lengths.push([Expr::Column("x").with("<", Expr::Number(below)), Expr::Seconds(self.seconds())]);
        }
        Window::During(self.stream(), Expr::Case(lengths))
    }
}
