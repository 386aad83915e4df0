//! The grammar of `CREATE STREAM`.

use surmise_event::{NoiseShape, Timestamp};

use super::ast::{Column, Stream};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::{check_count, over_limit};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Start, Thinning};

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
        let mut column = Column { name, kind: self.type_name()?, path: None, format: None, noise: None, delay: None };
        loop {
            if self.eat("FROM") {
                self.once(&mut column.path, Self::path)?;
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
                return Err(self.unexpected_word(&["FROM", "FORMAT", "NOISE", "DELAY", ",", ")"]));
            }
        }
    }

    fn path(&mut self) -> Result<Vec<surmise_event::Text>> {
        let mut path = vec![self.any_name("a field's name")?.text];
        while self.eat(".") {
            if path.len() == limits::FIELD_DEPTH {
                return Err(over_limit(self.span(), "this field is nested too deeply", limits::FIELD_DEPTH));
            }
            path.push(self.any_name("a field's name")?.text);
        }
        Ok(path)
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
        } else {
            let options = ["time", "probability", "topic", "start", "lateness", "idle", "thinning", "heartbeat"];
            Err(self.unexpected_word(&options))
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
