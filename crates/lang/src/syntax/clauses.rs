//! The grammar of the clauses that all kinds of query share.

use super::ast::Clauses;
use super::check_count;
use super::cursor::Cursor;
use crate::diagnostic::{Diagnostic, Result};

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
            self.once(&mut clauses.topic, |cursor| {
                cursor.expect_word("TOPIC").and_then(|()| cursor.quoted_text("a topic's name in quotes"))
            })?;
        } else {
            return Ok(false);
        }
        Ok(true)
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
