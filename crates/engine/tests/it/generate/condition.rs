//! Random conditions, weighted towards the forms that the matcher's indexes serve.

use super::statement::Writer;
use super::{Profile, WORDS};
use crate::model::{Aggregate, Expr, Operator, Stream};

/// What a condition may read.
pub(super) struct Sight {
    pub(super) is_noisy: bool,
    pub(super) earlier: Vec<usize>,
    /// Its own alias, if that repeats.
    pub(super) repeating: Option<usize>,
    pub(super) has_previous: bool,
}

impl Sight {
    pub(super) fn of(stream: &Stream) -> Self {
        Self { is_noisy: stream.is_noisy, earlier: Vec::new(), repeating: None, has_previous: false }
    }
}

impl Writer {
    pub(super) fn condition(&mut self, sight: &Sight) -> Option<Expr> {
        let is_wanted = match self.profile {
            Profile::Crowd => true,
            // Few rows would otherwise reach the deeper layers, or the last steps.
            Profile::Layered | Profile::Chain => self.one_in(4),
            Profile::Mixed | Profile::HotKey | Profile::Alerting | Profile::Repeats => !self.one_in(3),
        };
        is_wanted.then(|| self.logic(sight, 2))
    }

    /// One that most waiting runs fail.
    pub(super) fn rare_condition(&mut self, sight: &Sight) -> Expr {
        let (own, other) = (self.own_column(), self.context_number(sight));
        let far = Expr::Number(self.constants.i64(15..35) as f64);
        let rare = match self.form.u8(..6) {
            0 => own.with("=", other),
            1 => own.with(self.pick(&[">", ">="]), other.with("+", far)),
            2 => other.with("-", far).with(self.pick(&[">", ">="]), own),
            3 => Expr::Between(Box::new([own, other.clone(), other.with("+", Expr::Number(1.0))])),
            4 => own.with(self.comparison(), other).with("AND", Expr::Column("x").with("<", Expr::Number(2.0))),
            _ => own.with("=", self.constant()),
        };
        match self.form.u8(..8) {
            0 | 1 => rare.with("AND", self.logic(sight, 1)),
            2 => rare.with("OR", self.rare_condition(sight)),
            _ => rare,
        }
    }

    fn logic(&mut self, sight: &Sight, depth: u8) -> Expr {
        match self.form.u8(..10) {
            0 | 1 if depth > 0 => self.logic(sight, depth - 1).with("AND", self.logic(sight, depth - 1)),
            2 | 3 if depth > 0 => self.logic(sight, depth - 1).with("OR", self.logic(sight, depth - 1)),
            4 if depth > 0 => Expr::Not(Box::new(self.logic(sight, depth - 1))),
            _ if sight.is_noisy && self.one_in(2) => self.noisy_test(sight),
            _ if sight.has_previous && self.one_in(2) => self.correlated_test(sight),
            _ => self.own_test(),
        }
    }

    fn own_test(&mut self) -> Expr {
        let own = self.own_number();
        match self.form.u8(..12) {
            0 => Expr::Column("k").with(self.pick(&["=", "=", "<>", ">="]), self.word()),
            1 => Expr::In(Box::new(Expr::Column("k")), vec![self.word(), self.word()]),
            2 => Expr::In(Box::new(own), (0..self.pick(&[1, 3, 3, 40])).map(|_| self.constant()).collect()),
            3..6 => self.between(own),
            6 if self.one_in(2) => Expr::IsNull(Box::new(own)),
            7 => own.with(self.comparison(), self.own_column()),
            _ => self.compared(own, Self::constant),
        }
    }

    pub(super) fn correlated_test(&mut self, sight: &Sight) -> Expr {
        let other = self.context_number(sight);
        match self.form.u8(..10) {
            0 if !sight.earlier.is_empty() => Expr::Column("k").with("=", Expr::Alias(self.pick(&sight.earlier), "k")),
            1 => other.with(self.comparison(), self.constant()),
            2 => Expr::In(Box::new(self.own_column()), vec![other, self.constant()]),
            3 => self.own_column().with(self.comparison(), other.with(self.pick(&["+", "-", "*"]), self.constant())),
            4 => self.own_column().with("-", other).with(self.comparison(), self.constant()),
            _ => self.compared(other, Self::own_number),
        }
    }

    fn noisy_test(&mut self, sight: &Sight) -> Expr {
        let column = self.pick(&["z", "w"]);
        match self.form.u8(..6) {
            0 => self.between(Expr::Noisy(column)),
            1 => self.compared(Expr::Reported(column), Self::constant),
            2 if sight.has_previous => self.compared(Expr::Noisy(column), |writer| writer.context_number(sight)),
            _ => self.compared(Expr::Noisy(column), Self::constant),
        }
    }

    /// Either way round.
    fn compared(&mut self, one: Expr, other: impl FnOnce(&mut Self) -> Expr) -> Expr {
        let (comparison, other) = (self.comparison(), other(self));
        if self.one_in(3) { other.with(comparison, one) } else { one.with(comparison, other) }
    }

    fn between(&mut self, tested: Expr) -> Expr {
        let low = self.constants.i64(-1..self.profile.range());
        let high = low + self.constants.i64(-1..self.profile.range());
        Expr::Between(Box::new([tested, Expr::Number(low as f64), Expr::Number(high as f64)]))
    }

    pub(super) fn comparison(&mut self) -> Operator {
        self.pick(&["=", "<>", "<", "<=", ">", ">="])
    }

    /// The form settles whether it is an `INT`, since a type is part of what statements share.
    pub(super) fn constant(&mut self) -> Expr {
        let fraction = if self.one_in(4) { 0.5 } else { 0.0 };
        Expr::Number(self.constants.i64(0..self.profile.range()) as f64 + fraction)
    }

    fn word(&mut self) -> Expr {
        Expr::Text(self.constants.choice(WORDS).unwrap())
    }

    fn own_column(&mut self) -> Expr {
        Expr::Column(self.pick(&["x", "y"]))
    }

    pub(super) fn own_number(&mut self) -> Expr {
        let column = self.own_column();
        match self.form.u8(..16) {
            0 => column.with(self.pick(&["+", "-", "*"]), self.own_column()),
            1 => column.with("/", Expr::Column("g")),
            2 => Expr::Call("ABS", vec![column.with("-", self.constant())]),
            3 => Expr::Call(self.pick(&["COALESCE", "LEAST", "GREATEST"]), vec![column, self.own_column()]),
            _ => column,
        }
    }

    /// Read from the events that the run has bound.
    fn context_number(&mut self, sight: &Sight) -> Expr {
        match sight.repeating {
            Some(own) if self.one_in(3) => {
                let so_far = self.over_alias(own);
                if self.one_in(4) { so_far } else { Expr::Call("COALESCE", vec![so_far, self.constant()]) }
            }
            _ if sight.earlier.is_empty() || self.one_in(4) => Expr::Prev(self.pick(&["x", "y"])),
            _ => self.earlier_number(&sight.earlier),
        }
    }

    pub(super) fn earlier_number(&mut self, earlier: &[usize]) -> Expr {
        let alias = self.pick(earlier);
        if self.one_in(3) { self.over_alias(alias) } else { Expr::Alias(alias, self.pick(&["x", "y"])) }
    }

    fn over_alias(&mut self, alias: usize) -> Expr {
        use Aggregate::{Avg, Count, First, Last, Max, Min, Sum};
        match self.pick(&[Count, First, Last, Sum, Avg, Min, Max]) {
            Count => Expr::CountOf(alias),
            function => Expr::OverAlias(function, alias, self.pick(&["x", "y"])),
        }
    }
}
