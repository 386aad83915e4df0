//! Generates random conditions, weighted towards the forms that the matcher's indexes serve.

use super::statement::StatementGenerator;
use super::{Profile, WORDS};
use crate::model::{Aggregate, Expr, Operator, Stream};

/// What a condition may read.
pub(super) struct Visible {
    /// Whether the member's stream has noisy columns.
    pub(super) is_noisy: bool,
    /// The aliases of the members that are bound before this one.
    pub(super) earlier: Vec<usize>,
    /// The member's own alias, if its step repeats.
    pub(super) repeating: Option<usize>,
    /// Whether the condition may read earlier events, as with `PREV`.
    pub(super) has_previous: bool,
}

impl Visible {
    /// What a first step sees: only its own event.
    pub(super) fn of(stream: &Stream) -> Self {
        Self { is_noisy: stream.is_noisy, earlier: Vec::new(), repeating: None, has_previous: false }
    }
}

impl StatementGenerator {
    /// A random condition, or `None` for a member with no `WHERE`.
    pub(super) fn condition(&mut self, visible: &Visible) -> Option<Expr> {
        let is_wanted = match self.profile {
            Profile::ManySimilar | Profile::Text => true,
            // Few rows would otherwise reach the deeper layers, or the last steps.
            Profile::Layered | Profile::Chain => self.one_in(4),
            Profile::Mixed | Profile::HotKey | Profile::HotText | Profile::Alerting | Profile::Repeats => {
                !self.one_in(3)
            }
        };
        is_wanted.then(|| self.logic(visible, 2))
    }

    /// A condition that is false for most waiting runs.
    pub(super) fn rare_condition(&mut self, visible: &Visible) -> Expr {
        if self.profile.has_text() {
            return self.text_test().binary("AND", self.text_logic(visible, 2));
        }
        let own = self.own_column();
        let other = self.context_number(visible);
        let far = Expr::Number(self.constants.i64(15..35) as f64);
        let rare = match self.form.u8(..6) {
            0 => own.binary("=", other),
            1 => own.binary(self.pick(&[">", ">="]), other.binary("+", far)),
            2 => other.binary("-", far).binary(self.pick(&[">", ">="]), own),
            3 => Expr::Between(Box::new([own, other.clone(), other.binary("+", Expr::Number(1.0))])),
            4 => own.binary(self.comparison(), other).binary("AND", Expr::Column("x").binary("<", Expr::Number(2.0))),
            _ => own.binary("=", self.constant()),
        };
        match self.form.u8(..8) {
            0 | 1 => rare.binary("AND", self.logic(visible, 1)),
            2 => rare.binary("OR", self.rare_condition(visible)),
            _ => rare,
        }
    }

    /// Tests that are combined by `AND`, `OR` and `NOT`, nested up to `depth` levels.
    pub(super) fn logic(&mut self, visible: &Visible, depth: u8) -> Expr {
        match self.form.u8(..10) {
            _ if self.profile.has_text() && depth > 0 => self.text_logic(visible, 3),
            0 | 1 if depth > 0 => self.logic(visible, depth - 1).binary("AND", self.logic(visible, depth - 1)),
            2 | 3 if depth > 0 => self.logic(visible, depth - 1).binary("OR", self.logic(visible, depth - 1)),
            4 if depth > 0 => Expr::Not(Box::new(self.logic(visible, depth - 1))),
            _ if visible.is_noisy && self.one_in(2) => self.noisy_test(visible),
            _ if visible.has_previous && self.one_in(2) => self.correlated_test(visible),
            _ => self.own_test(),
        }
    }

    /// A test of the current event alone.
    fn own_test(&mut self) -> Expr {
        let own = self.own_number();
        match self.form.u8(..12) {
            0 => Expr::Column("k").binary(self.pick(&["=", "=", "<>", ">="]), self.word()),
            1 => Expr::In(Box::new(Expr::Column("k")), vec![self.word(), self.word()]),
            2 => Expr::In(Box::new(own), (0..self.pick(&[1, 3, 3, 40])).map(|_| self.constant()).collect()),
            3..6 => self.between(own),
            6 if self.one_in(2) => Expr::IsNull(Box::new(own)),
            7 => own.binary(self.comparison(), self.own_column()),
            _ => self.compared(own, Self::constant),
        }
    }

    /// A test that reads events that the run has already bound.
    pub(super) fn correlated_test(&mut self, visible: &Visible) -> Expr {
        let other = self.context_number(visible);
        match self.form.u8(..10) {
            0 if !visible.earlier.is_empty() => {
                Expr::Column("k").binary("=", Expr::Alias(self.pick(&visible.earlier), "k"))
            }
            1 => other.binary(self.comparison(), self.constant()),
            2 => Expr::In(Box::new(self.own_column()), vec![other, self.constant()]),
            3 => {
                self.own_column().binary(self.comparison(), other.binary(self.pick(&["+", "-", "*"]), self.constant()))
            }
            4 => self.own_column().binary("-", other).binary(self.comparison(), self.constant()),
            _ => self.compared(other, Self::own_number),
        }
    }

    fn noisy_test(&mut self, visible: &Visible) -> Expr {
        let column = self.pick(&["z", "w"]);
        match self.form.u8(..6) {
            0 => self.between(Expr::Noisy(column)),
            1 => self.compared(Expr::Reported(column), Self::constant),
            2 if visible.has_previous => {
                self.compared(Expr::Noisy(column), |generator| generator.context_number(visible))
            }
            _ => self.compared(Expr::Noisy(column), Self::constant),
        }
    }

    /// Compares the two expressions, in a random order and with a random operator.
    fn compared(&mut self, one: Expr, other: impl FnOnce(&mut Self) -> Expr) -> Expr {
        let comparison = self.comparison();
        let other = other(self);
        if self.one_in(3) { other.binary(comparison, one) } else { one.binary(comparison, other) }
    }

    fn between(&mut self, tested: Expr) -> Expr {
        let low = self.constants.i64(-1..self.profile.number_range());
        let high = low + self.constants.i64(-1..self.profile.number_range());
        Expr::Between(Box::new([tested, Expr::Number(low as f64), Expr::Number(high as f64)]))
    }

    pub(super) fn comparison(&mut self) -> Operator {
        self.pick(&["=", "<>", "<", "<=", ">", ">="])
    }

    /// A random number. `form` decides whether it is an `INT`, because statements share a template only if their
    /// constants have the same types.
    pub(super) fn constant(&mut self) -> Expr {
        let fraction = if self.one_in(4) { 0.5 } else { 0.0 };
        Expr::Number(self.constants.i64(0..self.profile.number_range()) as f64 + fraction)
    }

    fn word(&mut self) -> Expr {
        Expr::Text(self.constants.choice(WORDS).unwrap().to_owned())
    }

    fn own_column(&mut self) -> Expr {
        Expr::Column(self.pick(&["x", "y"]))
    }

    /// A number that is computed from the current event alone.
    pub(super) fn own_number(&mut self) -> Expr {
        let column = self.own_column();
        match self.form.u8(..16) {
            0 => column.binary(self.pick(&["+", "-", "*"]), self.own_column()),
            1 => column.binary("/", Expr::Column("g")),
            2 => Expr::Call("ABS", vec![column.binary("-", self.constant())]),
            3 => Expr::Call(self.pick(&["COALESCE", "LEAST", "GREATEST"]), vec![column, self.own_column()]),
            _ => column,
        }
    }

    /// A number that is read from the events that the run has bound.
    fn context_number(&mut self, visible: &Visible) -> Expr {
        match visible.repeating {
            Some(own) if self.one_in(3) => {
                let so_far = self.over_alias(own);
                if self.one_in(4) { so_far } else { Expr::Call("COALESCE", vec![so_far, self.constant()]) }
            }
            _ if visible.earlier.is_empty() || self.one_in(4) => Expr::Prev(self.pick(&["x", "y"])),
            _ => self.earlier_number(&visible.earlier),
        }
    }

    /// A column or an aggregate of one of the members in `earlier`.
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
