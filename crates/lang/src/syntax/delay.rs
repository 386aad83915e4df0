//! The grammar and syntax tree of a time column's `DELAY`: how long before its detection an event occurred.

use surmise_event::{Duration, Value};
use surmise_prob::{Bucket, ScalableDelay};

use super::ast::{Name, Spanned};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

/// A `DELAY` clause.
#[derive(Debug)]
pub(crate) enum DelayDecl {
    /// One model for every event.
    Same(Spanned<DelayModel>),
    /// `DELAY BY column (...)`: a model for each sensor, which is a value of the column.
    By(Name, Vec<(Spanned<Value>, Spanned<DelayModel>)>),
}

/// The distribution of a delay.
#[derive(Debug)]
pub(crate) enum DelayModel {
    /// A Gaussian or uniform delay with a fixed spread.
    Constant(ScalableDelay, Duration),
    /// A Gaussian or uniform delay whose spread is in a column of each event.
    Scaled(ScalableDelay, BoundedColumn),
    /// A fixed histogram.
    Buckets(Vec<Bucket>),
    /// A histogram in a column of each event.
    Carried(BoundedColumn),
}

/// `column BETWEEN 1ms AND 50ms`.
#[derive(Debug)]
pub(crate) struct BoundedColumn {
    pub(crate) column: Name,
    /// The minimum and the maximum, in microseconds.
    pub(crate) bounds: [i64; 2],
}

impl Parser<'_, '_> {
    pub(super) fn delay(&mut self) -> Result<DelayDecl> {
        if !self.eat("BY") {
            return self.delay_model(&["BY"]).map(DelayDecl::Same);
        }
        let column = self.name("a column's name")?;
        let sensors = self.parenthesized(|parser| {
            parser.list(|parser| {
                let sensor = parser.spanned(Self::sensor)?;
                parser.expect_word("=")?;
                Ok((sensor, parser.delay_model(&[])?))
            })
        })?;
        match sensors.get(limits::MAX_SENSORS) {
            Some((extra, _)) => Err(over_limit(extra.span, "too many sensors", limits::MAX_SENSORS)),
            None => Ok(DelayDecl::By(column, sensors)),
        }
    }

    fn sensor(&mut self) -> Result<Value> {
        let negative = self.eat("-");
        match self.kind() {
            TokenKind::Text if !negative => self.quoted_text("text").map(|text| Value::Text(text.value)),
            TokenKind::Number => self.number(negative),
            _ => Err(self.unexpected("a sensor: text in quotes, or a whole number")),
        }
    }

    /// Parses `GAUSSIAN(...)`, `UNIFORM(...)` or `HISTOGRAM(...)`. An error also offers `other_words`.
    fn delay_model(&mut self, other_words: &[&str]) -> Result<Spanned<DelayModel>> {
        type ParseModel<'a, 't> = fn(&mut Parser<'a, 't>) -> Result<DelayModel>;
        let kinds: [(&str, ParseModel<'_, '_>); _] =
            [("GAUSSIAN", Self::gaussian), ("UNIFORM", Self::uniform), ("HISTOGRAM", Self::histogram)];
        self.spanned(|parser| match parser.eat_one_of(&kinds) {
            Some(arguments) => parser.parenthesized(arguments),
            None => Err(parser.unexpected_word(&[&kinds.map(|(word, _)| word), other_words].concat())),
        })
    }

    /// Parses `sd, kappa`. The mean delay is `kappa` standard deviations.
    fn gaussian(&mut self) -> Result<DelayModel> {
        self.scalable(|parser| {
            if !parser.eat(",") {
                let help = "kappa says how many deviations before its detection an event occurs on average";
                return Err(parser.unexpected("`,` and kappa").help(help));
            }
            parser.parameter("kappa", 0.0, limits::MAX_KAPPA.into()).map(|kappa| ScalableDelay::Gaussian { kappa })
        })
    }

    /// Parses `width [, tau]`. The longest delay is `tau` times the width.
    fn uniform(&mut self) -> Result<DelayModel> {
        self.scalable(|parser| {
            Ok(ScalableDelay::Uniform { tau: if parser.eat(",") { parser.parameter("tau", 0.5, 1.0)? } else { 1.0 } })
        })
    }

    /// Parses a spread, which is a column or a duration, and then lets `kind` parse the remaining arguments.
    fn scalable(&mut self, kind: impl FnOnce(&mut Self) -> Result<ScalableDelay>) -> Result<DelayModel> {
        if self.is_name_at(0) {
            let spread = self.bounded_column()?;
            return Ok(DelayModel::Scaled(kind(self)?, spread));
        }
        let spread = self.duration()?;
        Ok(DelayModel::Constant(kind(self)?, spread))
    }

    fn histogram(&mut self) -> Result<DelayModel> {
        if self.is_name_at(0) {
            return self.bounded_column().map(DelayModel::Carried);
        }
        let buckets = self.list(|parser| {
            let from = parser.duration()?.micros();
            parser.expect_word("TO")?;
            let to = parser.duration()?.micros();
            parser.expect_word("=")?;
            Ok(Bucket { from, to, probability: parser.parameter("a bucket's chance", 0.0, 1.0)? })
        });
        buckets.map(DelayModel::Buckets)
    }

    fn bounded_column(&mut self) -> Result<BoundedColumn> {
        let column = self.name("a column's name")?;
        if !self.eat("BETWEEN") {
            let help = format!("a column needs its bounds, as in `{} BETWEEN 1ms AND 50ms`", column.text);
            return Err(self.unexpected("`BETWEEN`").help(help));
        }
        let min = self.spanned(Self::duration)?;
        self.expect_word("AND")?;
        let max = self.duration()?;
        if max < min.value {
            return Err(Diagnostic::error(min.span.to(self.last_span()), "the lower bound must come first"));
        }
        Ok(BoundedColumn { column, bounds: [min.value.micros(), max.micros()] })
    }

    /// Parses a number from `min` to `max`. `name` describes it in an error.
    fn parameter(&mut self, name: &str, min: f64, max: f64) -> Result<f64> {
        let negative = self.eat("-");
        let number = self.number(negative)?.as_f64().filter(|number| (min..=max).contains(number));
        number.ok_or_else(|| Diagnostic::error(self.last_span(), format!("{name} must be from {min} to {max}")))
    }
}
