//! The grammar of `DELAY`.

use surmise_event::{Duration, Value};
use surmise_prob::{Bucket, Scalable};

use super::ast::{Name, Spanned};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

#[derive(Debug)]
pub(crate) enum Delay {
    Same(Spanned<Model>),
    By(Name, Vec<(Spanned<Value>, Spanned<Model>)>),
}

#[derive(Debug)]
pub(crate) enum Model {
    Constant(Scalable, Duration),
    Scaled(Scalable, Bounded),
    Buckets(Vec<Bucket>),
    /// A histogram that comes with each event.
    Carried(Bounded),
}

/// `column BETWEEN 1ms AND 50ms`.
#[derive(Debug)]
pub(crate) struct Bounded {
    pub(crate) column: Name,
    pub(crate) bounds: [i64; 2],
}

impl Cursor<'_, '_> {
    pub(super) fn delay(&mut self) -> Result<Delay> {
        if !self.eat("BY") {
            return self.delay_model(&["BY"]).map(Delay::Same);
        }
        let column = self.name("a column's name")?;
        let sensors = self.in_brackets(|cursor| {
            cursor.list(|cursor| {
                let sensor = cursor.spanned(Self::sensor)?;
                cursor.expect_word("=")?;
                Ok((sensor, cursor.delay_model(&[])?))
            })
        })?;
        match sensors.get(limits::SENSORS) {
            Some((extra, _)) => Err(over_limit(extra.span, "too many sensors", limits::SENSORS)),
            None => Ok(Delay::By(column, sensors)),
        }
    }

    fn sensor(&mut self) -> Result<Value> {
        let negative = self.eat("-");
        match self.kind() {
            Kind::Text if !negative => self.quoted_text("text").map(|text| Value::Text(text.value)),
            Kind::Number => self.number(negative),
            _ => Err(self.unexpected("a sensor: text in quotes, or a whole number")),
        }
    }

    fn delay_model(&mut self, other_words: &[&str]) -> Result<Spanned<Model>> {
        type Arguments<'a, 't> = fn(&mut Cursor<'a, 't>) -> Result<Model>;
        let kinds: [(&str, Arguments<'_, '_>); _] =
            [("GAUSSIAN", Self::gaussian), ("UNIFORM", Self::uniform), ("HISTOGRAM", Self::histogram)];
        self.spanned(|cursor| match cursor.eat_one_of(&kinds) {
            Some(arguments) => cursor.in_brackets(arguments),
            None => Err(cursor.unexpected_word(&[&kinds.map(|(word, _)| word), other_words].concat())),
        })
    }

    fn gaussian(&mut self) -> Result<Model> {
        self.scalable(|cursor| {
            if !cursor.eat(",") {
                let help = "kappa says how many deviations before its detection an event occurs on average";
                return Err(cursor.unexpected("`,` and kappa").help(help));
            }
            cursor.parameter("kappa", 0.0, limits::KAPPA.into()).map(|kappa| Scalable::Gaussian { kappa })
        })
    }

    fn uniform(&mut self) -> Result<Model> {
        self.scalable(|cursor| {
            Ok(Scalable::Uniform { tau: if cursor.eat(",") { cursor.parameter("tau", 0.5, 1.0)? } else { 1.0 } })
        })
    }

    fn scalable(&mut self, kind: impl FnOnce(&mut Self) -> Result<Scalable>) -> Result<Model> {
        if self.sees_name_at(0) {
            let spread = self.bounded()?;
            return Ok(Model::Scaled(kind(self)?, spread));
        }
        let spread = self.duration()?;
        Ok(Model::Constant(kind(self)?, spread))
    }

    fn histogram(&mut self) -> Result<Model> {
        if self.sees_name_at(0) {
            return self.bounded().map(Model::Carried);
        }
        let buckets = self.list(|cursor| {
            let from = cursor.duration()?.micros();
            cursor.expect_word("TO")?;
            let to = cursor.duration()?.micros();
            cursor.expect_word("=")?;
            Ok(Bucket { from, to, chance: cursor.parameter("a bucket's chance", 0.0, 1.0)? })
        });
        buckets.map(Model::Buckets)
    }

    fn bounded(&mut self) -> Result<Bounded> {
        let column = self.name("a column's name")?;
        if !self.eat("BETWEEN") {
            let help = format!("a column needs its bounds, as in `{} BETWEEN 1ms AND 50ms`", column.text);
            return Err(self.unexpected("`BETWEEN`").help(help));
        }
        let least = self.spanned(Self::duration)?;
        self.expect_word("AND")?;
        let most = self.duration()?;
        if most < least.value {
            return Err(Diagnostic::error(least.span.to(self.last_span()), "the lower bound must come first"));
        }
        Ok(Bounded { column, bounds: [least.value.micros(), most.micros()] })
    }

    fn parameter(&mut self, name: &str, least: f64, most: f64) -> Result<f64> {
        let negative = self.eat("-");
        let number = self.number(negative)?.position().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| Diagnostic::error(self.last_span(), format!("{name} must be from {least} to {most}")))
    }
}
