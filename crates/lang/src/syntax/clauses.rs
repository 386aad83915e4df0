//! The grammar of the clauses that all kinds of query share, such as `PARTITION BY`, `WITHIN` and `INTO`.

use surmise_event::Value;

use super::ast::{Clauses, Destination, KeyPart, LookupDecl};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::{check_column_count, over_limit};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::StatementBudget;

impl Parser<'_, '_> {
    /// Parses one shared clause into `clauses`, if one comes next. Returns whether it did.
    pub(super) fn shared_clause(&mut self, clauses: &mut Clauses) -> Result<bool> {
        if self.eat("PARTITION") {
            self.parse_once(&mut clauses.key, |parser| {
                parser.expect_word("BY")?;
                let key = parser.list(Self::key_part)?;
                check_column_count(key.len(), parser.last_span(), "too many key columns")?;
                Ok(key)
            })?;
        } else if self.eat("WITHIN") {
            self.parse_once(&mut clauses.within, |parser| parser.spanned(Self::duration))?;
        } else if self.eat("CONFIDENCE") {
            self.parse_once(&mut clauses.confidence, |parser| parser.spanned(Self::confidence))?;
        } else if self.next_is("LOOKUP") {
            self.lookup(clauses)?;
        } else if self.eat("THROTTLE") {
            self.parse_once(&mut clauses.throttle, Self::duration)?;
        } else if self.eat("START") {
            self.parse_once(&mut clauses.start, |parser| parser.expect_word("FROM").and_then(|()| parser.start()))?;
        } else if self.eat("INTO") {
            self.parse_once(&mut clauses.into, |parser| {
                let kind = parser.expect_one_of(&[("TOPIC", Destination::Topic), ("WEBHOOK", Destination::Webhook)])?;
                let wanted = if let Destination::Topic = kind { "a topic's name in quotes" } else { "a URL in quotes" };
                Ok((kind, parser.quoted_text(wanted)?))
            })?;
            if self.eat("AS") {
                self.expect_word("CLOUDEVENTS")?;
                clauses.cloud_events = true;
            }
        } else if self.eat("BUDGET") {
            self.parse_once(&mut clauses.budget, |parser| parser.parenthesized(Self::budget))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Parses one column of `PARTITION BY`, with any other names for it after `=`.
    fn key_part(&mut self) -> Result<KeyPart> {
        let mut names = Vec::new();
        while names.is_empty() || self.eat("=") {
            if names.len() > limits::MAX_MEMBERS {
                return Err(over_limit(self.span(), "too many names for one key column", limits::MAX_MEMBERS));
            }
            let name = self.name("a column's name")?;
            names.push(if self.eat(".") { (Some(name), self.any_name("a column's name")?) } else { (None, name) });
        }
        Ok(KeyPart(names))
    }

    /// Parses `LOOKUP stream [alias] ON column [= column]`.
    pub(super) fn lookup(&mut self, clauses: &mut Clauses) -> Result<()> {
        self.expect_word("LOOKUP")?;
        if clauses.lookups.len() == limits::MAX_LOOKUPS {
            return Err(over_limit(self.last_span(), "too many lookups", limits::MAX_LOOKUPS));
        }
        let stream = self.name("a stream's name")?;
        let label = if self.eat("AS") || !self.next_is("ON") { self.name("an alias")? } else { stream.clone() };
        self.expect_word("ON")?;
        let event_column = self.name("a column's name")?;
        let has_lookup_column = self.eat("=");
        let lookup_column = if has_lookup_column { self.name("a column's name")? } else { event_column.clone() };
        if self.next_is(".") {
            return Err(self.unexpected("a clause or `;`").help(
                "ON takes bare names: the event's column, and then `= column` if the lookup has another name for it",
            ));
        }
        clauses.lookups.push(LookupDecl { stream, label, event_column, lookup_column });
        Ok(())
    }

    /// Whether a `LOOKUP` clause starts `distance` tokens ahead. Elsewhere the word is an ordinary name.
    pub(super) fn is_lookup_at(&self, distance: usize) -> bool {
        let word = |offset, word| self.peek_is(distance + offset, word);
        word(0, "LOOKUP") && self.is_name_at(distance + 1) && (word(2, "ON") || word(3, "ON") || word(2, "AS"))
    }

    /// Parses the `runs = n, rows = n` of a `BUDGET`.
    fn budget(&mut self) -> Result<StatementBudget> {
        let mut counts = [None; 2];
        self.list(|parser| {
            let index = parser.expect_one_of(&[("runs", 0), ("rows", 1)])?;
            parser.option_value(&mut counts[index], |parser| match parser.number(false)? {
                Value::Int(count @ 1..) => Ok(count.try_into().unwrap_or(u32::MAX)),
                _ => Err(Diagnostic::error(parser.last_span(), "a budget is a whole number, from 1")),
            })
        })?;
        let [runs, rows] = counts.map(|count| count.unwrap_or(u32::MAX));
        Ok(StatementBudget { runs, rows })
    }

    /// Whether a clause starts `distance` tokens ahead whose first word is a keyword only because of the tokens after
    /// it, such as `START FROM` or `THROTTLE 5m`.
    pub(super) fn is_contextual_clause_at(&self, distance: usize) -> bool {
        let pairs =
            [["START", "FROM"], ["INTO", "TOPIC"], ["INTO", "WEBHOOK"], ["BUDGET", "("], ["UNLESS", "PRECEDED"]];
        pairs.into_iter().any(|[first, second]| self.peek_is(distance, first) && self.peek_is(distance + 1, second))
            || ["THROTTLE", "FOR"].iter().any(|word| self.peek_is(distance, word))
                && matches!(self.peek(distance + 1).kind, TokenKind::Duration | TokenKind::Number)
            || self.is_lookup_at(distance)
    }

    /// Unwraps a mandatory clause at the end of a statement, or reports that the keyword `word` is missing.
    pub(super) fn required<T>(&self, clause: Option<T>, word: &str, help: &str) -> Result<T> {
        clause.ok_or_else(|| self.unexpected(&format!("`{word}`")).help(help))
    }

    /// Parses the number after `CONFIDENCE`.
    pub(super) fn confidence(&mut self) -> Result<f64> {
        let negative = self.eat("-");
        let confidence = self.number(negative)?.as_f64().filter(|&chance| chance > 0.0 && chance <= 1.0);
        confidence.ok_or_else(|| Diagnostic::error(self.last_span(), "CONFIDENCE must be above 0 and at most 1"))
    }
}
