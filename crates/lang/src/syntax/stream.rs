//! The grammar of `CREATE STREAM`.

use surmise_event::{EVERY_ITEM, NoiseShape, StableHasher, Text, Timestamp, Type, Value};

use super::ast::{Column, Origin, Stream};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::{check_count, over_limit};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Start, Thinning};

const OPTIONS: [&str; 16] = [
    "time",
    "probability",
    "topic",
    "start",
    "lateness",
    "idle",
    "thinning",
    "heartbeat",
    "header",
    "delimiter",
    "decimal",
    "encoding",
    "missing",
    "schema",
    "message",
    "envelope",
];

impl Cursor<'_, '_> {
    pub(super) fn stream(&mut self) -> Result<Stream> {
        let mut stream = Stream { columns: self.in_brackets(|cursor| cursor.list(Self::column))?, ..Stream::default() };
        check_count(stream.columns.len(), self.last_span(), "too many columns")?;
        if self.eat("WITH") {
            self.in_brackets(|cursor| cursor.list(|cursor| cursor.option(&mut stream)))?;
        }
        Ok(stream)
    }

    fn column(&mut self) -> Result<Column> {
        let name = self.name("a column's name")?;
        let kind = if self.eat("LIST") { Type::List } else { self.type_name()? };
        let mut column = Column { name, kind, origin: None, format: None, noise: None, delay: None };
        loop {
            if column.origin.is_some() && (self.sees("FROM") || self.sees("AS")) {
                return Err(Diagnostic::error(self.span(), "a column has one FROM or one AS, but here is another"));
            } else if self.eat("FROM") {
                column.origin = Some(self.spanned(Self::origin)?);
            } else if self.eat("AS") {
                column.origin = Some(self.spanned(Self::formula)?);
            } else if self.eat("FORMAT") {
                self.once(&mut column.format, |cursor| cursor.quoted_text("a format in quotes, such as 'epoch_ms'"))?;
            } else if self.eat("NOISE") {
                self.once(&mut column.noise, |cursor| {
                    let shape =
                        cursor.one_of_words(&[("GAUSSIAN", NoiseShape::Gaussian), ("UNIFORM", NoiseShape::Uniform)])?;
                    Ok((shape, cursor.in_brackets(Self::expression)?))
                })?;
            } else if self.eat("DELAY") {
                self.once(&mut column.delay, Self::delay)?;
            } else if self.sees(",") || self.sees(")") {
                return Ok(column);
            } else {
                return Err(self.unexpected_word(&["FROM", "AS", "FORMAT", "NOISE", "DELAY", ",", ")"]));
            }
        }
    }

    fn origin(&mut self) -> Result<Origin> {
        if self.eat_words(&["RECORD", "KEY"]) {
            self.path(Vec::new()).map(Origin::Key)
        } else if self.eat_words(&["RECORD", "HEADER"]) {
            Ok(Origin::Header(self.quoted_text("a header's name in quotes")?.value))
        } else if self.eat_words(&["RECORD", "TIME"]) {
            Ok(Origin::RecordTime)
        } else {
            let first = self.any_name("a field's name")?.text;
            self.path(vec![first]).map(Origin::Field)
        }
    }

    fn formula(&mut self) -> Result<Origin> {
        let start = self.position();
        let node = self.expression()?;
        Ok(Origin::Computed(node, self.wording_since(start, &mut StableHasher::default())))
    }

    /// Reads any further steps.
    fn path(&mut self, mut path: Vec<Text>) -> Result<Vec<Text>> {
        while self.sees(".") || self.sees("[") {
            if path.len() == limits::FIELD_DEPTH {
                return Err(over_limit(self.span(), "this field is nested too deeply", limits::FIELD_DEPTH));
            }
            path.push(if self.eat(".") { self.any_name("a field's name")?.text } else { self.array_step()? });
        }
        Ok(path)
    }

    fn array_step(&mut self) -> Result<Text> {
        self.expect_word("[")?;
        let step = match self.kind() {
            Kind::Number if let Value::Int(place) = self.number(false)? => place.to_string().into(),
            _ if self.eat("*") => EVERY_ITEM.into(),
            _ => return Err(self.unexpected("an item's place, counted from 0, or `*`")),
        };
        self.expect_word("]").map(|()| step)
    }

    fn option(&mut self, stream: &mut Stream) -> Result<()> {
        if self.eat("time") {
            self.assign(&mut stream.time, |cursor| cursor.name("a column's name"))
        } else if self.eat("probability") {
            self.assign(&mut stream.probability, |cursor| cursor.name("a column's name"))
        } else if self.eat("topic") {
            self.assign(&mut stream.topic, |cursor| cursor.quoted_text("a topic's name in quotes"))
        } else if self.eat("start") {
            self.assign(&mut stream.start, Self::start)
        } else if self.eat("lateness") {
            self.assign(&mut stream.lateness, Self::duration)
        } else if self.eat("idle") {
            self.assign(
                &mut stream.idle,
                |cursor| if cursor.eat("NEVER") { Ok(None) } else { cursor.duration().map(Some) },
            )
        } else if self.eat("thinning") {
            let choices = [("AUTO", Thinning::Auto), ("ALWAYS", Thinning::Always), ("NEVER", Thinning::Never)];
            self.assign(&mut stream.thinning, |cursor| cursor.one_of_words(&choices))
        } else if self.eat("heartbeat") {
            self.assign(&mut stream.heartbeat, |cursor| cursor.spanned(Self::duration))
        } else if self.eat("header") {
            self.assign(&mut stream.has_header, |cursor| cursor.one_of_words(&[("TRUE", true), ("FALSE", false)]))
        } else if self.eat("envelope") {
            self.assign(&mut stream.cloud_events, |cursor| cursor.expect_word("CLOUDEVENTS"))
        } else {
            let texts = [
                ("delimiter", &mut stream.delimiter, "a character in quotes, such as ';'"),
                ("decimal", &mut stream.decimal, "',' or '.'"),
                ("encoding", &mut stream.encoding, "an encoding's name in quotes, such as 'windows-1251'"),
                ("missing", &mut stream.missing, "a text in quotes, such as 'NA'"),
                ("schema", &mut stream.schema, "a file's name in quotes, such as 'orders.avsc'"),
                ("message", &mut stream.message, "a message's name in quotes"),
            ];
            match texts.into_iter().find(|(option, ..)| self.eat(option)) {
                Some((_, slot, expected)) => self.assign(slot, |cursor| cursor.quoted_text(expected)),
                None => Err(self.unexpected_word(&OPTIONS)),
            }
        }
    }

    pub(super) fn start(&mut self) -> Result<Start> {
        const EXPECTED: &str = "NOW, EARLIEST, a time in quotes, or a length such as 1h AGO";
        if let Some(start) = self.eat_one_of(&[("NOW", Start::Now), ("EARLIEST", Start::Earliest)]) {
            return Ok(start);
        }
        if self.kind() == Kind::Duration {
            let length = self.duration()?;
            return self.expect_word("AGO").map(|()| Start::Ago(length));
        }
        let time = self.quoted_text(EXPECTED)?;
        Timestamp::parse(&time.value).map(Start::At).ok_or_else(|| {
            Diagnostic::error(time.span, "this is not a time").help("write it as '2026-01-05T09:00:00Z'")
        })
    }

    pub(super) fn assign<T>(&mut self, slot: &mut Option<T>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<()> {
        self.once(slot, |cursor| cursor.expect_word("=").and_then(|()| read(cursor)))
    }
}
