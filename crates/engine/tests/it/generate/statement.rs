//! Generates random statements that the checker accepts: filters, patterns and windows.

use fastrand::Rng;

use super::Profile;
use super::condition::Visible;
use crate::model::{Aggregate, Connector, Emit, Expr, Member, Repeat, Step, Stream, Subscription, Window};

/// Generates one statement. Two generators with the same seed for `form` make statements that differ only in their
/// constants.
pub(super) struct StatementGenerator {
    /// Makes the choices about the statement's structure.
    pub(super) form: Rng,
    /// Chooses the statement's constants.
    pub(super) constants: Rng,
    pub(super) profile: Profile,
    /// The streams that the statement may read.
    pub(super) streams: Vec<Stream>,
}

impl StatementGenerator {
    pub(super) fn one_in(&mut self, odds: u32) -> bool {
        self.form.u32(..odds) == 0
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.form.usize(..choices.len())].clone()
    }

    pub(super) fn stream(&mut self) -> Stream {
        self.form.choice(&self.streams).unwrap().clone()
    }

    /// A random length for a window or a deadline.
    pub(super) fn seconds(&mut self) -> i64 {
        self.constants.i64(match self.profile {
            Profile::HotKey | Profile::HotText => 30..120,
            Profile::Repeats => 5..45,
            _ => 1..10,
        })
    }

    pub(super) fn subscription(mut self, name: String) -> Subscription {
        let mut subscription = Subscription {
            name,
            items: Vec::new(),
            steps: Vec::new(),
            key: self.pick(&[&[][..], &["k"], &["k"], &["g"], &["k", "g"], &["g", "k"]]).to_vec(),
            within: None,
            window: None,
            having: None,
            confidence: self.constants.choice([None, Some(0.07), Some(0.25), Some(0.8)]).unwrap(),
            emit: Emit::All,
            alerting: Default::default(),
        };
        match self.form.u8(..10) {
            _ if self.profile == Profile::Chain => self.pattern(&mut subscription),
            0 | 1 if self.profile == Profile::Repeats => {
                self.windowed(&mut subscription);
                self.add_to_window(&mut subscription);
            }
            _ if self.profile == Profile::Repeats => self.pattern(&mut subscription),
            ..5 if self.profile == Profile::Text => self.filter(&mut subscription),
            0 => self.filter(&mut subscription),
            1 if !self.profile.has_hot_key() => self.filter(&mut subscription),
            2 | 3 => self.windowed(&mut subscription),
            4 if self.profile == Profile::Layered => self.windowed(&mut subscription),
            _ => self.pattern(&mut subscription),
        }
        if self.profile == Profile::Alerting {
            self.add_alerting(&mut subscription);
        }
        subscription
    }

    fn only_step(&mut self) -> Step {
        let stream = self.stream();
        let condition = self.condition(&Visible::of(&stream));
        let members = vec![Member { alias: 0, stream, condition }];
        Step { connector: Connector::Then, members, is_all_of: false, repeat: None }
    }

    fn filter(&mut self, subscription: &mut Subscription) {
        subscription.steps.push(self.only_step());
        subscription.items = ["k", "g", "x", "y", "n"].map(Expr::Column).into();
        if self.one_in(4) {
            subscription.emit = Emit::Changes;
            subscription.items[3..].fill(Expr::Number(0.0));
        }
        if self.one_in(3) {
            subscription.items[1] = Expr::Column("x").binary("%", Expr::Number(2.0));
        }
        if self.one_in(2) {
            let mut inner = Box::new(self.own_number());
            if self.one_in(3) {
                inner = Box::new(Expr::Lag(inner));
            }
            let top = self.profile.number_range() as f64;
            let zones = vec![("low", 0.0, 1.0), ("high", top - 2.0, top), ("overlap", 1.0, 1.5)];
            subscription.items.push(match self.form.u8(..3) {
                0 => Expr::Zone(inner, zones),
                // `EMIT CHANGES` gets no `EWMA`, because whether a mean has changed may depend on rounding.
                1 if subscription.emit != Emit::Changes => Expr::Ewma(inner, self.pick(&[0.25, 0.7, 1.0])),
                _ => Expr::Lag(inner),
            });
        }
    }

    fn pattern(&mut self, subscription: &mut Subscription) {
        let lengths = match self.profile {
            Profile::Mixed | Profile::Repeats => 1..=4,
            Profile::Alerting => 1..=3,
            Profile::Chain => 3..=4,
            Profile::HotKey | Profile::HotText => 2..=3,
            Profile::Layered | Profile::ManySimilar | Profile::Text => 1..=3,
        };
        let mut earlier = Vec::new();
        for _ in 0..self.form.usize(lengths) {
            let step = match self.profile {
                Profile::Repeats => self.repeating_step(&earlier, subscription),
                _ => self.step(&earlier, subscription.members().count()),
            };
            if step.connector != Connector::ThenNot {
                earlier.extend(step.members.iter().map(|member| member.alias));
            }
            subscription.steps.push(step);
        }
        subscription.within = (!subscription.has_one_event()).then(|| self.seconds());
        subscription.emit = self.pick(&[Emit::All, Emit::All, Emit::First, Emit::Latest, Emit::Disjoint]);
        if self.profile == Profile::Repeats {
            self.adjust_for_repeats(subscription);
        }
        let columns = ["k", "g", "x", "y", "n"];
        subscription.items = columns.map(|column| Expr::Alias(self.pick(&earlier), column)).into();
        if self.one_in(6) {
            // Many rows then have the same data, and only a count tells their ids apart.
            subscription.items[2..].fill(Expr::Number(1.0));
            return;
        }
        subscription.items.extend(earlier.iter().map(|&alias| Expr::OverAlias(Aggregate::List, alias, "n")));
        subscription.items.push(self.earlier_number(&earlier));
    }

    /// A random step. `earlier` has the aliases that the steps before it bind, and `first_alias` is the next free
    /// alias.
    fn step(&mut self, earlier: &[usize], first_alias: usize) -> Step {
        use Connector::{Next, Then, ThenAny, ThenNot};
        let connector = match self.profile {
            _ if earlier.is_empty() => Then,
            Profile::HotKey | Profile::HotText => {
                self.pick(&[Next, Then, Then, Then, ThenAny, ThenAny, ThenNot, ThenNot])
            }
            Profile::Chain => self.pick(&[ThenAny, ThenAny, ThenAny, ThenAny, ThenAny, Next, Then, ThenNot]),
            _ => self.pick(&[Next, Then, ThenAny, ThenNot]),
        };
        let mut count = 1;
        let mut is_all_of = false;
        let mut repeat = None;
        match self.form.u8(..if self.profile == Profile::Chain { 20 } else { 10 }) {
            _ if connector == ThenNot => {}
            0 | 1 => {
                count = self.pick(&[2, 2, 3]);
                is_all_of = self.form.bool();
            }
            2..6 => {
                let min = self.pick(&[0, 0, 1, 1, 2]).max(usize::from(earlier.is_empty()));
                let max = self.pick(&[None, None, Some(min.max(1)), Some(min + 2)]);
                // Over many events, the matches of an open-ended repeat are too many to list.
                let is_costly = self.profile.has_hot_key() || self.profile == Profile::Layered && connector == ThenAny;
                let max = if is_costly { Some(min.max(1) + usize::from(connector != ThenAny)) } else { max };
                repeat = Some(Repeat { min, max, is_consecutive: self.one_in(3) });
            }
            _ => {}
        }
        let members = (first_alias..first_alias + count).map(|alias| {
            let stream = self.stream();
            let siblings = (first_alias..alias).filter(|_| is_all_of);
            let visible = Visible {
                earlier: earlier.iter().copied().chain(siblings).collect(),
                repeating: repeat.map(|_| alias),
                has_previous: !earlier.is_empty() || is_all_of || repeat.is_some(),
                ..Visible::of(&stream)
            };
            let condition = match self.profile {
                Profile::HotKey | Profile::HotText if earlier.is_empty() => {
                    self.condition(&visible).filter(|_| self.one_in(3))
                }
                Profile::HotKey | Profile::HotText if !earlier.is_empty() && connector != Next => {
                    Some(self.rare_condition(&visible))
                }
                Profile::Chain if !earlier.is_empty() => match self.form.u8(..3) {
                    0 => Some(self.correlated_test(&visible)),
                    _ => self.condition(&visible),
                },
                _ => self.condition(&visible),
            };
            Member { alias, stream, condition }
        });
        Step { connector, members: members.collect(), is_all_of, repeat }
    }

    /// A random window. Uncertain events get only the kinds of window that accept them.
    fn window(&mut self, is_uncertain: bool) -> Window {
        match self.form.u8(..if is_uncertain { 4 } else { 7 }) {
            _ if self.profile == Profile::Repeats => self.overlapping_windows(),
            0 => Window::Tumble(self.seconds()),
            1 => Window::Hop(self.seconds(), self.constants.i64(1..8)),
            2 => Window::Sliding(self.seconds()),
            3 => {
                let short = [Expr::Column("x").binary("<", self.constant()), Expr::Seconds(self.constants.i64(0..3))];
                let long = [Expr::Column("y").binary(">", Expr::Number(0.0)), Expr::Seconds(self.seconds())];
                Window::During(self.stream(), Expr::Case(vec![short, long]))
            }
            4 => Window::Rows(self.seconds() as usize),
            5 => Window::Session(self.constants.i64(1..5)),
            _ if self.form.bool() => Window::State(Expr::Column("g")),
            _ => Window::State(Expr::Column("x").binary(">", self.constant())),
        }
    }

    fn windowed(&mut self, subscription: &mut Subscription) {
        use Aggregate::*;
        subscription.steps.push(self.only_step());
        self.add_unless(subscription);
        let is_uncertain = subscription.has_uncertain_members();
        let window = self.window(is_uncertain);
        let over = |function, column| Expr::OverWindow(function, Box::new(Expr::Column(column)));
        // The first five items are exact, so that a reader's comparisons do not depend on rounding.
        let rough_count = Expr::Call("FLOOR", vec![Expr::CountAll.binary("+", Expr::Number(0.0137))]);
        subscription.items = if is_uncertain {
            vec![Expr::Text("a".to_owned()), Expr::Number(0.0), Expr::Number(2.0), rough_count, Expr::Number(0.0)]
        } else {
            vec![over(Last, "k"), over(First, "g"), Expr::CountAll, over(Max, "y"), Expr::Number(0.0)]
        };
        for (index, column) in ["k", "g"].into_iter().enumerate() {
            if subscription.key.contains(&column) {
                subscription.items[index] = Expr::Column(column);
            }
        }
        if self.one_in(3) {
            let tested = if is_uncertain || self.form.bool() { Expr::CountAll } else { over(Sum, "x") };
            subscription.having = Some(tested.binary(self.comparison(), Expr::Number(self.constants.u8(..5).into())));
        }
        // `DURING` windows that end together come in no defined order, so `EMIT CHANGES` would be ambiguous.
        if self.one_in(5) && !matches!(window, Window::During(..)) {
            subscription.emit = Emit::Changes;
        } else {
            subscription.items.extend([Expr::WindowStart, Expr::WindowEnd, Expr::CountAll]);
            let all = [Sum, Avg, Count, CountDistinct, Min, Max, Stddev, First, Last, List, Sample, Extrapolate];
            for _ in 0..4 {
                let function = self.pick(if is_uncertain { &all[..2] } else { &all });
                subscription.items.push(Expr::OverWindow(function, Box::new(self.own_number())));
            }
        }
        if let Window::State(state) = &window {
            subscription.items.push(state.clone());
        }
        subscription.window = Some(window);
    }
}
