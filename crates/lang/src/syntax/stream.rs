//! The grammar of `CREATE STREAM`: its columns, and the options of `WITH`.

use surmise_event::{EVERY_ITEM, NoiseShape, Text, Timestamp, Type, Value};

use super::ast::{ColumnDecl, ColumnSourceDecl, StreamDecl};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::{check_column_count, over_limit};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{EdgeFiltering, Start};

/// The names that an error offers in place of an unknown option.
const OPTIONS: [&str; 17] = [
    "time",
    "probability",
    "alternatives",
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

impl Parser<'_, '_> {
    pub(super) fn stream(&mut self) -> Result<StreamDecl> {
        let mut stream =
            StreamDecl { columns: self.parenthesized(|parser| parser.list(Self::column))?, ..StreamDecl::default() };
        check_column_count(stream.columns.len(), self.last_span(), "too many columns")?;
        if self.eat("WITH") {
            self.parenthesized(|parser| parser.list(|parser| parser.option(&mut stream)))?;
        }
        Ok(stream)
    }

    fn column(&mut self) -> Result<ColumnDecl> {
        let name = self.name("a column's name")?;
        let kind = if self.eat("LIST") { Type::List } else { self.type_name()? };
        let mut column = ColumnDecl { name, kind, source: None, format: None, noise: None, delay: None };
        loop {
            if column.source.is_some() && (self.next_is("FROM") || self.next_is("AS")) {
                return Err(Diagnostic::error(self.span(), "a column has one FROM or one AS, but here is another"));
            } else if self.eat("FROM") {
                column.source = Some(self.spanned(Self::source)?);
            } else if self.eat("AS") {
                column.source = Some(self.spanned(Self::formula)?);
            } else if self.eat("FORMAT") {
                self.parse_once(&mut column.format, |parser| {
                    parser.quoted_text("a format in quotes, such as 'epoch_ms'")
                })?;
            } else if self.eat("NOISE") {
                self.parse_once(&mut column.noise, |parser| {
                    let shape = parser
                        .expect_one_of(&[("GAUSSIAN", NoiseShape::Gaussian), ("UNIFORM", NoiseShape::Uniform)])?;
                    Ok((shape, parser.parenthesized(Self::expression)?))
                })?;
            } else if self.eat("DELAY") {
                self.parse_once(&mut column.delay, Self::delay)?;
            } else if self.next_is(",") || self.next_is(")") {
                return Ok(column);
            } else {
                return Err(self.unexpected_word(&["FROM", "AS", "FORMAT", "NOISE", "DELAY", ",", ")"]));
            }
        }
    }

    /// Parses what follows a column's `FROM`.
    fn source(&mut self) -> Result<ColumnSourceDecl> {
        if self.eat_words(&["RECORD", "KEY"]) {
            self.path(Vec::new()).map(ColumnSourceDecl::Key)
        } else if self.eat_words(&["RECORD", "HEADER"]) {
            Ok(ColumnSourceDecl::Header(self.quoted_text("a header's name in quotes")?.value))
        } else if self.eat_words(&["RECORD", "TIME"]) {
            Ok(ColumnSourceDecl::RecordTime)
        } else if self.eat_words(&["RECORD", "TEXT"]) {
            Ok(ColumnSourceDecl::RecordText)
        } else {
            let first = self.any_name("a field's name")?.text;
            self.path(vec![first]).map(ColumnSourceDecl::Field)
        }
    }

    /// Parses the expression that follows a column's `AS`.
    fn formula(&mut self) -> Result<ColumnSourceDecl> {
        let start = self.position();
        let node = self.expression()?;
        Ok(ColumnSourceDecl::Computed(node, self.hash_tokens_since(start)))
    }

    /// Appends to `path` any further steps, such as `.name`, `[0]` and `[*]`.
    fn path(&mut self, mut path: Vec<Text>) -> Result<Vec<Text>> {
        while self.next_is(".") || self.next_is("[") {
            if path.len() == limits::MAX_FIELD_DEPTH {
                return Err(over_limit(self.span(), "this field is nested too deeply", limits::MAX_FIELD_DEPTH));
            }
            path.push(if self.eat(".") { self.any_name("a field's name")?.text } else { self.array_step()? });
        }
        Ok(path)
    }

    fn array_step(&mut self) -> Result<Text> {
        self.expect_word("[")?;
        let step = match self.kind() {
            TokenKind::Number if let Value::Int(index @ 0..) = self.number(false)? => index.to_string().into(),
            _ if self.eat("*") => EVERY_ITEM.into(),
            _ => return Err(self.unexpected("an item's place, counted from 0, or `*`")),
        };
        self.expect_word("]").map(|()| step)
    }

    /// Parses one `name = value` of `WITH` into `stream`.
    fn option(&mut self, stream: &mut StreamDecl) -> Result<()> {
        if self.eat("time") {
            self.option_value(&mut stream.time, |parser| parser.name("a column's name"))
        } else if self.eat("probability") {
            self.option_value(&mut stream.probability, |parser| parser.name("a column's name"))
        } else if self.eat("alternatives") {
            self.option_value(&mut stream.alternatives, |parser| parser.name("a column's name"))
        } else if self.eat("topic") {
            self.option_value(&mut stream.topic, |parser| parser.quoted_text("a topic's name in quotes"))
        } else if self.eat("start") {
            self.option_value(&mut stream.start, Self::start)
        } else if self.eat("lateness") {
            self.option_value(&mut stream.lateness, Self::duration)
        } else if self.eat("idle") {
            self.option_value(&mut stream.idle, |parser| {
                if parser.eat("NEVER") { Ok(None) } else { parser.duration().map(Some) }
            })
        } else if self.eat("thinning") {
            let choices =
                [("AUTO", EdgeFiltering::Auto), ("ALWAYS", EdgeFiltering::Always), ("NEVER", EdgeFiltering::Never)];
            self.option_value(&mut stream.thinning, |parser| parser.expect_one_of(&choices))
        } else if self.eat("heartbeat") {
            self.option_value(&mut stream.heartbeat, |parser| parser.spanned(Self::duration))
        } else if self.eat("header") {
            self.option_value(&mut stream.has_header, |parser| {
                parser.expect_one_of(&[("TRUE", true), ("FALSE", false)])
            })
        } else if self.eat("envelope") {
            self.option_value(&mut stream.cloud_events, |parser| parser.expect_word("CLOUDEVENTS"))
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
                Some((_, slot, expected)) => self.option_value(slot, |parser| parser.quoted_text(expected)),
                None => Err(self.unexpected_word(&OPTIONS)),
            }
        }
    }

    /// Parses the value of a stream's `start`, or of a query's `START FROM`.
    pub(super) fn start(&mut self) -> Result<Start> {
        const EXPECTED: &str = "NOW, EARLIEST, a time in quotes, or a length such as 1h AGO";
        if let Some(start) = self.eat_one_of(&[("NOW", Start::Now), ("EARLIEST", Start::Earliest)]) {
            return Ok(start);
        }
        if self.kind() == TokenKind::Duration {
            let length = self.duration()?;
            return self.expect_word("AGO").map(|()| Start::Ago(length));
        }
        let time = self.quoted_text(EXPECTED)?;
        Timestamp::parse(&time.value).map(Start::At).ok_or_else(|| {
            Diagnostic::error(time.span, "this is not a time").help("write it as '2026-01-05T09:00:00Z'")
        })
    }

    /// Parses the `= value` of an option that may be given only once. Its name has just been consumed.
    pub(super) fn option_value<T>(
        &mut self,
        slot: &mut Option<T>,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<()> {
        self.parse_once(slot, |parser| parser.expect_word("=").and_then(|()| read(parser)))
    }
}
