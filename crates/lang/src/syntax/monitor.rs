//! The grammar and syntax tree of `CREATE MONITOR`, which tests the readings of objects against ranges.

use surmise_event::Value;

use super::ast::{Clauses, ExprNode, MemberDecl, Name, Spanned};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

/// The words that start a monitor's clauses.
const CLAUSES: [&str; 9] = ["VALUE", "PER", "REQUIRE", "PARTITION", "LOOKUP", "THROTTLE", "START", "INTO", "BUDGET"];

/// `CREATE MONITOR`.
#[derive(Debug)]
pub(crate) struct MonitorDecl {
    pub(crate) source: MemberDecl,
    /// The column that holds the reading.
    pub(crate) value: ExprNode,
    /// The column that names the object that was measured.
    pub(crate) per: ExprNode,
    pub(crate) bands: Vec<BandDecl>,
    pub(crate) clauses: Clauses,
}

/// One constraint of `REQUIRE`: `name: objects BETWEEN low AND high`.
#[derive(Debug)]
pub(crate) struct BandDecl {
    pub(crate) name: Name,
    /// Empty for `EACH`. Two objects stand for the difference of their readings.
    pub(crate) objects: Vec<Spanned<Value>>,
    pub(crate) bounds: Spanned<[f64; 2]>,
    pub(crate) confidence: Option<f64>,
}

impl Parser<'_, '_> {
    pub(super) fn monitor(&mut self) -> Result<Box<MonitorDecl>> {
        self.expect_word("AS")?;
        self.expect_word("FROM")?;
        let start = self.position();
        let stream = self.name("a stream's name")?;
        let has_alias = self.eat("AS") || self.next_is_monitor_alias();
        let alias = if has_alias { Some(self.name("an alias")?) } else { None };
        let condition = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        let first_step_hash = self.hash_tokens_since(start);
        let mut clauses = Clauses { first_step_hash, ..Clauses::default() };
        let mut value = None;
        let mut per = None;
        let mut bands = None;
        while self.kind() != TokenKind::End {
            if self.eat("VALUE") {
                self.parse_once(&mut value, Self::expression)?;
            } else if self.eat("PER") {
                self.parse_once(&mut per, Self::expression)?;
            } else if self.eat("REQUIRE") {
                self.parse_once(&mut bands, |parser| parser.list(Self::band))?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.unexpected_word(&[&CLAUSES[..], &[";"]].concat()));
            }
        }
        let value = self.required(value, "VALUE", "name the measured column, as in VALUE pressure")?;
        let per = self.required(per, "PER", "name the column that says what was measured, as in PER sensor")?;
        let bands = self.required(bands, "REQUIRE", "add a constraint, such as REQUIRE safe: EACH BETWEEN 0 AND 60")?;
        match bands.get(limits::MAX_MONITOR_CONSTRAINTS) {
            Some(extra) => Err(over_limit(extra.name.span, "too many constraints", limits::MAX_MONITOR_CONSTRAINTS)),
            None => Ok(Box::new(MonitorDecl {
                source: MemberDecl { stream, alias, condition },
                value,
                per,
                bands,
                clauses,
            })),
        }
    }

    /// Whether the next token is an alias, which a clause must follow. `VALUE value` and `PER per` are clauses
    /// themselves.
    fn next_is_monitor_alias(&self) -> bool {
        let starts_clause = |distance| CLAUSES.iter().any(|word| self.peek_is(distance, word));
        self.is_name_at(0) && !starts_clause(0) && (starts_clause(1) || self.peek_is(1, "WHERE"))
    }

    fn band(&mut self) -> Result<BandDecl> {
        let with_example = |error: Diagnostic| {
            error.help("a constraint is `name: EACH`, `name: 'a'` or `name: 'a' - 'b'`, and then BETWEEN 0 AND 60")
        };
        let name = self.any_name("a name for the constraint")?;
        self.expect_word(":").map_err(with_example)?;
        let mut objects = Vec::new();
        if !self.eat("EACH") {
            objects.push(self.spanned(Self::object).map_err(with_example)?);
            if self.eat("-") {
                objects.push(self.spanned(Self::object).map_err(with_example)?);
            }
        }
        self.expect_word("BETWEEN").map_err(with_example)?;
        let bounds = self.spanned(|parser| {
            let low = parser.bound()?;
            parser.expect_word("AND")?;
            Ok([low, parser.bound()?])
        })?;
        let confidence = if self.eat("CONFIDENCE") { Some(self.confidence()?) } else { None };
        Ok(BandDecl { name, objects, bounds, confidence })
    }

    /// Parses the name of an object, which is a number or a text.
    fn object(&mut self) -> Result<Value> {
        let negative = self.eat("-");
        if negative || self.kind() == TokenKind::Number {
            return self.number(negative);
        }
        self.quoted_text("`EACH`, or an object's name in single quotes").map(|name| Value::Text(name.value))
    }

    /// Parses a signed number after `BETWEEN` or its `AND`.
    fn bound(&mut self) -> Result<f64> {
        let negative = self.eat_one_of(&[("-", true), ("+", false)]).unwrap_or(false);
        Ok(self.number(negative)?.as_f64().unwrap_or_default())
    }
}
