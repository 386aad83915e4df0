//! Adds the forms for alerting to a statement that is otherwise whole.

use super::Profile;
use super::condition::Sight;
use super::statement::Writer;
use crate::model::{Aggregate, Connector, Emit, Expr, Member, Step, Subscription, Window};

impl Writer {
    pub(super) fn add_alerting(&mut self, subscription: &mut Subscription) {
        match subscription.window {
            Some(_) => self.add_to_window(subscription),
            None if subscription.has_one_event() && subscription.steps[0].members.len() == 1 && self.one_in(2) => {
                self.make_lasting(subscription)
            }
            None => self.add_to_pattern(subscription),
        }
        if self.one_in(3) {
            self.add_lookup(subscription);
        }
        subscription.alerting.throttle = self.one_in(4).then(|| self.seconds());
    }

    /// A window needs it before its aggregates are chosen, since it can make them uncertain.
    pub(super) fn add_unless(&mut self, subscription: &mut Subscription) {
        if self.profile == Profile::Alerting && self.one_in(3) {
            let (stream, earlier) = (self.stream(), subscription.steps[0].members.iter().map(|member| member.alias));
            let condition =
                self.condition(&Sight { earlier: earlier.collect(), has_previous: true, ..Sight::of(&stream) });
            subscription.alerting.unless = Some((Member { alias: 99, stream, condition }, self.constants.i64(0..4)));
        }
    }

    fn make_lasting(&mut self, subscription: &mut Subscription) {
        let mostly = Expr::Column("x").with(">", Expr::Number(0.0));
        subscription.steps[0].members[0].condition.get_or_insert(mostly);
        (subscription.items, subscription.emit) = (["k", "g", "x", "y", "n"].map(Expr::Column).into(), Emit::All);
        subscription.alerting.lasts = Some(self.constants.i64(0..5));
    }

    fn add_to_pattern(&mut self, subscription: &mut Subscription) {
        self.add_unless(subscription);
        let is_pattern = matches!(subscription.items[0], Expr::Alias(..));
        if is_pattern && self.one_in(2) {
            let (stream, alias) = (self.stream(), subscription.members().count());
            let condition = self.condition(&Sight { earlier: vec![0], has_previous: true, ..Sight::of(&stream) });
            let members = vec![Member { alias, stream, condition }];
            subscription.steps.push(Step { connector: Connector::ThenNot, members, is_all_of: false, repeat: None });
            subscription.alerting.lasts = Some(self.seconds());
        }
        if subscription.key.contains(&"g") {
            let aliases = subscription.members().chain(subscription.precedent()).map(|member| member.alias);
            subscription.alerting.keyed_by_x = aliases.filter(|_| self.one_in(2)).collect();
        }
    }

    pub(super) fn add_to_window(&mut self, subscription: &mut Subscription) {
        if matches!(subscription.window, Some(Window::Tumble(_) | Window::Hop(..))) && self.one_in(2) {
            subscription.alerting.empty_for = Some(self.seconds());
        }
        if subscription.emit == Emit::Changes {
            return;
        }
        let (is_certain, share) = (!subscription.has_uncertain_members(), self.pick(&[0, 10, 50, 70, 99, 100]));
        let functions = [Aggregate::Sum, Aggregate::Percentile(share), Aggregate::List, Aggregate::Last];
        let function = self.pick(&functions[..if is_certain { 4 } else { 1 }]);
        for aggregate in [Expr::CountAll, Expr::OverWindow(function, Box::new(self.own_number()))] {
            let condition = self.own_number().with(self.comparison(), self.constant());
            subscription.items.push(Expr::Filtered(Box::new([aggregate, condition])));
        }
        subscription.items.extend(is_certain.then(|| Expr::OverWindow(functions[1], Box::new(self.own_number()))));
    }

    fn add_lookup(&mut self, subscription: &mut Subscription) {
        subscription.alerting.lookup = Some(self.stream());
        let members = subscription.steps.iter_mut().flat_map(|step| &mut step.members);
        for member in members.chain(subscription.alerting.unless.as_mut().map(|(member, _)| member)) {
            let other = if self.one_in(2) { Expr::Column("x") } else { self.constant() };
            let test = Expr::LookedUp("x").with(self.comparison(), other);
            match member.condition.take() {
                own if self.one_in(3) => member.condition = own,
                own => {
                    member.condition = Some(own.map_or(test.clone(), |own| own.with(self.pick(&["AND", "OR"]), test)))
                }
            }
        }
        if subscription.window.is_none() || !subscription.has_uncertain_members() {
            subscription.items.push(Expr::LookedUp("n"));
        }
    }
}
