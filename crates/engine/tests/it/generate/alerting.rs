//! Adds the clauses for alerting to a generated statement: `FOR`, `UNLESS PRECEDED BY`, `LOOKUP`, `THROTTLE`, `EMIT
//! EMPTY` and `FILTER`.

use super::Profile;
use super::condition::Visible;
use super::statement::StatementGenerator;
use crate::model::{Aggregate, Connector, Emit, Expr, Member, Step, Subscription, Window};

impl StatementGenerator {
    pub(super) fn add_alerting(&mut self, subscription: &mut Subscription) {
        match subscription.window {
            Some(_) => self.add_to_window(subscription),
            None if subscription.has_one_event() && subscription.steps[0].members.len() == 1 && self.one_in(2) => {
                self.make_episode(subscription)
            }
            None => self.add_to_pattern(subscription),
        }
        if self.one_in(3) {
            self.add_lookup(subscription);
        }
        subscription.alerting.throttle = self.one_in(4).then(|| self.seconds());
    }

    /// May add `UNLESS PRECEDED BY`. For a window this must come before the aggregates are chosen, because the clause
    /// can make them uncertain.
    pub(super) fn add_unless(&mut self, subscription: &mut Subscription) {
        if self.profile == Profile::Alerting && self.one_in(3) {
            let stream = self.stream();
            let earlier = subscription.steps[0].members.iter().map(|member| member.alias);
            let condition =
                self.condition(&Visible { earlier: earlier.collect(), has_previous: true, ..Visible::of(&stream) });
            subscription.alerting.unless = Some((Member { alias: 99, stream, condition }, self.constants.i64(0..4)));
        }
    }

    /// Turns a statement of one event into a condition with `FOR`.
    fn make_episode(&mut self, subscription: &mut Subscription) {
        let mostly_true = Expr::Column("x").binary(">", Expr::Number(0.0));
        subscription.steps[0].members[0].condition.get_or_insert(mostly_true);
        subscription.items = ["k", "g", "x", "y", "n"].map(Expr::Column).into();
        subscription.emit = Emit::All;
        subscription.alerting.for_seconds = Some(self.constants.i64(0..5));
    }

    /// May add `UNLESS PRECEDED BY`, a final `THEN NOT` with its own `FOR`, and members with another key column.
    fn add_to_pattern(&mut self, subscription: &mut Subscription) {
        self.add_unless(subscription);
        let is_pattern = matches!(subscription.items[0], Expr::Alias(..));
        if is_pattern && self.one_in(2) {
            let stream = self.stream();
            let alias = subscription.members().count();
            let condition = self.condition(&Visible { earlier: vec![0], has_previous: true, ..Visible::of(&stream) });
            let members = vec![Member { alias, stream, condition }];
            subscription.steps.push(Step { connector: Connector::ThenNot, members, is_all_of: false, repeat: None });
            subscription.alerting.for_seconds = Some(self.seconds());
        }
        if subscription.key.contains(&"g") {
            let aliases = subscription.members().chain(subscription.unless_member()).map(|member| member.alias);
            subscription.alerting.keyed_by_x = aliases.filter(|_| self.one_in(2)).collect();
        }
    }

    /// May add `EMIT EMPTY`, and aggregates with `FILTER` or a percentile.
    pub(super) fn add_to_window(&mut self, subscription: &mut Subscription) {
        if matches!(subscription.window, Some(Window::Tumble(_) | Window::Hop(..))) && self.one_in(2) {
            subscription.alerting.empty_for = Some(self.seconds());
        }
        if subscription.emit == Emit::Changes {
            return;
        }
        let is_certain = !subscription.has_uncertain_members();
        let percent = self.pick(&[0, 10, 50, 70, 99, 100]);
        let functions = [Aggregate::Sum, Aggregate::Percentile(percent), Aggregate::List, Aggregate::Last];
        let function = self.pick(&functions[..if is_certain { 4 } else { 1 }]);
        for aggregate in [Expr::CountAll, Expr::OverWindow(function, Box::new(self.own_number()))] {
            let condition = self.own_number().binary(self.comparison(), self.constant());
            subscription.items.push(Expr::Filtered(Box::new([aggregate, condition])));
        }
        if is_certain {
            subscription.items.push(Expr::OverWindow(Aggregate::Percentile(percent), Box::new(self.own_number())));
        }
    }

    /// Adds a `LOOKUP`, and makes most of the members' conditions read it.
    fn add_lookup(&mut self, subscription: &mut Subscription) {
        subscription.alerting.lookup = Some(self.stream());
        let members = subscription.steps.iter_mut().flat_map(|step| &mut step.members);
        for member in members.chain(subscription.alerting.unless.as_mut().map(|(member, _)| member)) {
            let other = if self.one_in(2) { Expr::Column("x") } else { self.constant() };
            let test = Expr::LookedUp("x").binary(self.comparison(), other);
            match member.condition.take() {
                own if self.one_in(3) => member.condition = own,
                own => {
                    member.condition = Some(own.map_or(test.clone(), |own| own.binary(self.pick(&["AND", "OR"]), test)))
                }
            }
        }
        if subscription.window.is_none() || !subscription.has_uncertain_members() {
            subscription.items.push(Expr::LookedUp("n"));
        }
    }
}
