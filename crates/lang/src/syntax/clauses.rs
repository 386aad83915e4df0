//! The grammar of the clauses that all kinds of query share.

use surmise_event::Value;

use super::ast::{Clauses, Destination};
use super::check_count;
use super::cursor::Cursor;
use crate::diagnostic::{Diagnostic, Result};
use crate::plan::Allowance;

impl Cursor<'_, '_> {
    /// Reads one, if it comes next. Returns whether it did.
    pub(super) fn shared_clause(&mut self, clauses: &mut Clauses) -> Result<bool> {
        if self.eat("PARTITION") {
            self.once(&mut clauses.key, |cursor| {
                cursor.expect_word("BY")?;
                let key = cursor.list(|cursor| cursor.name("a column's name"))?;
                check_count(key.len(), cursor.last_span(), "too many key columns").map(|()| key)
            })?;
        } else if self.eat("WITHIN") {
            self.once(&mut clauses.within, |cursor| cursor.spanned(Self::duration))?;
        } else if self.eat("CONFIDENCE") {
            self.once(&mut clauses.confidence, |cursor| cursor.spanned(Self::confidence))?;
        } else if self.eat("START") {
            self.once(&mut clauses.start, |cursor| cursor.expect_word("FROM").and_then(|()| cursor.start()))?;
        } else if self.eat("INTO") {
            self.once(&mut clauses.into, |cursor| {
                let kind = cursor.one_of_words(&[("TOPIC", Destination::Topic), ("WEBHOOK", Destination::Webhook)])?;
                let wanted = if let Destination::Topic = kind { "a topic's name in quotes" } else { "a URL in quotes" };
                Ok((kind, cursor.quoted_text(wanted)?))
            })?;
        } else if self.eat("BUDGET") {
            self.once(&mut clauses.budget, |cursor| cursor.in_brackets(Self::allowance))?;
        } else {
            return Ok(false);
        }
        Ok(true)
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

    /// Whether a `START FROM`, an `INTO` or a `BUDGET` starts that far ahead. Elsewhere those words are names.
    pub(super) fn sees_closing_clause_at(&self, distance: usize) -> bool {
        let pairs = [["START", "FROM"], ["INTO", "TOPIC"], ["INTO", "WEBHOOK"], ["BUDGET", "("]];
        pairs.into_iter().any(|[first, second]| self.sees_at(distance, first) && self.sees_at(distance + 1, second))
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
