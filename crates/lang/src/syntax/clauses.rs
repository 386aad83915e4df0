//! The grammar of the clauses that all kinds of query share, such as `PARTITION BY`, `WITHIN` and `INTO`.

use surmise_event::Value;

use super::ast::{Clauses, Destination, KeyExpr, KeyPart, LookupDecl, Name, Spanned};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::{check_column_count, over_limit};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::StatementBudget;

impl Parser<'_, '_> {
    /// Parses one shared clause into `clauses`, if one comes next. Returns whether it did.
    pub(super) fn shared_clause(&mut self, clauses: &mut Clauses) -> Result<bool> {
        let start = self.position();
        let changes_no_row = ["START", "INTO", "BUDGET"].iter().any(|word| self.next_is(word));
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
        } else if self.eat("FORGET") {
            self.parse_once(&mut clauses.forget_after, |parser| {
                parser.expect_word("AFTER")?;
                parser.spanned(Self::duration)
            })?;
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
        if changes_no_row {
            self.inert_tokens.push(start..self.position());
        }
        Ok(true)
    }

    /// Parses a column, or an expression over columns.
    fn key_expr(&mut self) -> Result<KeyExpr> {
        if !self.is_name_at(0) && !self.next_is("(") && !self.next_is("CASE") {
            self.name("a column's name")?;
        }
        let start = self.position();
        let Spanned { value: node, span } = self.spanned(Self::side_of_equality)?;
        let first_column = node.columns().first().map(|&name| name.clone());
        let first_column = first_column.ok_or_else(|| Diagnostic::error(span, "a key must read a column"))?;
        Ok(KeyExpr { node, first_column, text: self.text(span).into(), token_hash: self.hash_unqualified_since(start) })
    }

    /// Parses one part of `PARTITION BY`, with any other forms of it after `=`.
    fn key_part(&mut self) -> Result<KeyPart> {
        let mut forms = Vec::new();
        while forms.is_empty() || self.eat("=") {
            if forms.len() > limits::MAX_MEMBERS {
                return Err(over_limit(self.span(), "too many names for one key column", limits::MAX_MEMBERS));
            }
            forms.push(self.key_expr()?);
        }
        let given_name = if self.eat("AS") { Some(self.any_name("a name for the key")?) } else { None };
        Ok(KeyPart { forms, given_name })
    }

    /// Parses `LOOKUP stream [alias] ON key [= key]`, with any further pairs after a comma or `AND`.
    pub(super) fn lookup(&mut self, clauses: &mut Clauses) -> Result<()> {
        self.expect_word("LOOKUP")?;
        if clauses.lookups.len() == limits::MAX_LOOKUPS {
            return Err(over_limit(self.last_span(), "too many lookups", limits::MAX_LOOKUPS));
        }
        let stream = self.name("a stream's name")?;
        let label = if self.eat("AS") || !self.next_is("ON") { self.name("an alias")? } else { stream.clone() };
        self.expect_word("ON")?;
        let mut pairs = Vec::new();
        while pairs.is_empty() || self.eat(",") || self.eat("AND") {
            pairs.push(self.lookup_pair(&label)?);
            check_column_count(pairs.len(), self.last_span(), "too many key columns")?;
        }
        let (event_key, lookup_key) = pairs.into_iter().unzip();
        clauses.lookups.push(LookupDecl { stream, label, event_key, lookup_key });
        Ok(())
    }

    /// Returns the event's side and then the lookup's. The event's is written first, unless the first names `label`.
    fn lookup_pair(&mut self, label: &Name) -> Result<(KeyExpr, KeyExpr)> {
        let first = self.key_expr()?;
        let second = if self.eat("=") { self.key_expr()? } else { first.clone() };
        let is_of_lookup = |side: &KeyExpr| side.node.find_alias(&|alias| alias == label).is_some();
        match (is_of_lookup(&first), is_of_lookup(&second)) {
            (true, true) => Err(Diagnostic::error(first.node.span, "this does not say what the event looks up")
                .help(format!("write the event's column, and then the lookup's: ON column = {}", first.text))),
            (true, false) => Ok((second, first)),
            (false, _) => Ok((first, second)),
        }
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
        let pairs = [
            ["START", "FROM"],
            ["INTO", "TOPIC"],
            ["INTO", "WEBHOOK"],
            ["BUDGET", "("],
            ["UNLESS", "PRECEDED"],
            ["FORGET", "AFTER"],
            ["FORECAST", "EVERY"],
        ];
        pairs.into_iter().any(|[first, second]| self.peek_is(distance, first) && self.peek_is(distance + 1, second))
            || ["THROTTLE", "FOR", "TOP", "GAP"].iter().any(|word| self.peek_is(distance, word))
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
