//! The grammar of the clauses that all kinds of query share.

use surmise_event::Value;

use super::ast::{Clauses, Destination, KeyPart, Lookup};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::{check_count, over_limit};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::Allowance;

impl Cursor<'_, '_> {
    /// Reads one, if it comes next. Returns whether it did.
    pub(super) fn shared_clause(&mut self, clauses: &mut Clauses) -> Result<bool> {
        if self.eat("PARTITION") {
            self.once(&mut clauses.key, |cursor| {
                cursor.expect_word("BY")?;
                let key = cursor.list(Self::key_part)?;
                check_count(key.len(), cursor.last_span(), "too many key columns").map(|()| key)
            })?;
        } else if self.eat("WITHIN") {
            self.once(&mut clauses.within, |cursor| cursor.spanned(Self::duration))?;
        } else if self.eat("CONFIDENCE") {
            self.once(&mut clauses.confidence, |cursor| cursor.spanned(Self::confidence))?;
        } else if self.sees("LOOKUP") {
            self.lookup(clauses)?;
        } else if self.eat("THROTTLE") {
            self.once(&mut clauses.throttle, Self::duration)?;
        } else if self.eat("START") {
            self.once(&mut clauses.start, |cursor| cursor.expect_word("FROM").and_then(|()| cursor.start()))?;
        } else if self.eat("INTO") {
            self.once(&mut clauses.into, |cursor| {
                let kind = cursor.one_of_words(&[("TOPIC", Destination::Topic), ("WEBHOOK", Destination::Webhook)])?;
                let wanted = if let Destination::Topic = kind { "a topic's name in quotes" } else { "a URL in quotes" };
                Ok((kind, cursor.quoted_text(wanted)?))
            })?;
            if self.eat("AS") {
                self.expect_word("CLOUDEVENTS")?;
                clauses.cloud_events = true;
            }
        } else if self.eat("BUDGET") {
            self.once(&mut clauses.budget, |cursor| cursor.in_brackets(Self::allowance))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn key_part(&mut self) -> Result<KeyPart> {
        let mut names = Vec::new();
        while names.is_empty() || self.eat("=") {
            if names.len() > limits::MEMBERS {
                return Err(over_limit(self.span(), "too many names for one key column", limits::MEMBERS));
            }
            let name = self.name("a column's name")?;
            names.push(if self.eat(".") { (Some(name), self.any_name("a column's name")?) } else { (None, name) });
        }
        Ok(KeyPart(names))
    }

    pub(super) fn lookup(&mut self, clauses: &mut Clauses) -> Result<()> {
        self.expect_word("LOOKUP")?;
        if clauses.lookups.len() == limits::LOOKUPS {
            return Err(over_limit(self.last_span(), "too many lookups", limits::LOOKUPS));
        }
        let stream = self.name("a stream's name")?;
        let label = if self.eat("AS") || !self.sees("ON") { self.name("an alias")? } else { stream.clone() };
        self.expect_word("ON")?;
        let own = self.name("a column's name")?;
        let has_other = self.eat("=");
        let other = if has_other { self.name("a column's name")? } else { own.clone() };
        if self.sees(".") {
            return Err(self.unexpected("a clause or `;`").help(
                "ON takes bare names: the event's column, and then `= column` if the lookup has another name for it",
            ));
        }
        clauses.lookups.push(Lookup { stream, label, own, other });
        Ok(())
    }

    pub(super) fn sees_lookup_at(&self, distance: usize) -> bool {
        let word = |offset, word| self.sees_at(distance + offset, word);
        word(0, "LOOKUP") && self.sees_name_at(distance + 1) && (word(2, "ON") || word(3, "ON") || word(2, "AS"))
    }

    fn allowance(&mut self) -> Result<Allowance> {
        let mut counts = [None; 2];
        self.list(|cursor| {
            let place = cursor.one_of_words(&[("runs", 0), ("rows", 1)])?;
            cursor.assign(&mut counts[place], |cursor| match cursor.number(false)? {
                Value::Int(count @ 1..) => Ok(count.try_into().unwrap_or(u32::MAX)),
                _ => Err(Diagnostic::error(cursor.last_span(), "a budget is a whole number, from 1")),
            })
        })?;
        let [runs, rows] = counts.map(|count| count.unwrap_or(u32::MAX));
        Ok(Allowance { runs, rows })
    }

    /// Whether one of the phrases starts that far ahead whose first word is a name anywhere else.
    pub(super) fn sees_closing_clause_at(&self, distance: usize) -> bool {
        let pairs =
            [["START", "FROM"], ["INTO", "TOPIC"], ["INTO", "WEBHOOK"], ["BUDGET", "("], ["UNLESS", "PRECEDED"]];
        pairs.into_iter().any(|[first, second]| self.sees_at(distance, first) && self.sees_at(distance + 1, second))
            || ["THROTTLE", "FOR"].iter().any(|word| self.sees_at(distance, word))
                && matches!(self.ahead(distance + 1).kind, Kind::Duration | Kind::Number)
            || self.sees_lookup_at(distance)
    }

    /// For the end of a statement, which must have had this clause.
    pub(super) fn required<T>(&self, clause: Option<T>, word: &str, help: &str) -> Result<T> {
        clause.ok_or_else(|| self.unexpected(&format!("`{word}`")).help(help))
    }

    pub(super) fn confidence(&mut self) -> Result<f64> {
        let negative = self.eat("-");
        let confidence = self.number(negative)?.position().filter(|&chance| chance > 0.0 && chance <= 1.0);
        confidence.ok_or_else(|| Diagnostic::error(self.last_span(), "CONFIDENCE must be above 0 and at most 1"))
    }
}
