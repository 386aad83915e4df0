//! The grammar of `CREATE MONITOR`.

use surmise_event::{StableHasher, Value};

use super::ast::{Clauses, Member, Name, Node, Spanned};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

const CLAUSES: [&str; 9] = ["VALUE", "PER", "REQUIRE", "PARTITION", "LOOKUP", "THROTTLE", "START", "INTO", "BUDGET"];

#[derive(Debug)]
pub(crate) struct Monitor {
    pub(crate) source: Member,
    pub(crate) value: Node,
    pub(crate) per: Node,
    pub(crate) bands: Vec<Band>,
    pub(crate) clauses: Clauses,
}

#[derive(Debug)]
pub(crate) struct Band {
    pub(crate) name: Name,
    /// None for `EACH`, and two for a difference.
    pub(crate) objects: Vec<Spanned<Value>>,
    pub(crate) bounds: Spanned<[f64; 2]>,
    pub(crate) confidence: Option<f64>,
}

impl Cursor<'_, '_> {
    pub(super) fn monitor(&mut self) -> Result<Box<Monitor>> {
        self.expect_word("AS")?;
        self.expect_word("FROM")?;
        let start = self.position();
        let stream = self.name("a stream's name")?;
        let has_alias = self.eat("AS") || self.sees_monitor_alias();
        let alias = if has_alias { Some(self.name("an alias")?) } else { None };
        let condition = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        let first_step_wording = self.wording_since(start, &mut StableHasher::default());
        let mut clauses = Clauses { first_step_wording, ..Clauses::default() };
        let mut value = None;
        let mut per = None;
        let mut bands = None;
        while self.kind() != Kind::End {
            if self.eat("VALUE") {
                self.once(&mut value, Self::expression)?;
            } else if self.eat("PER") {
                self.once(&mut per, Self::expression)?;
            } else if self.eat("REQUIRE") {
                self.once(&mut bands, |cursor| cursor.list(Self::band))?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.unexpected_word(&[&CLAUSES[..], &[";"]].concat()));
            }
        }
        let value = self.required(value, "VALUE", "name the measured column, as in VALUE pressure")?;
        let per = self.required(per, "PER", "name the column that says what was measured, as in PER sensor")?;
        let bands = self.required(bands, "REQUIRE", "add a constraint, such as REQUIRE safe: EACH BETWEEN 0 AND 60")?;
        match bands.get(limits::BANDS) {
            Some(extra) => Err(over_limit(extra.name.span, "too many constraints", limits::BANDS)),
            None => Ok(Box::new(Monitor { source: Member { stream, alias, condition }, value, per, bands, clauses })),
        }
    }

    /// An alias is followed by a clause. `VALUE value` and `PER per` are clauses themselves.
    fn sees_monitor_alias(&self) -> bool {
        let starts_clause = |distance| CLAUSES.iter().any(|word| self.sees_at(distance, word));
        self.sees_name_at(0) && !starts_clause(0) && (starts_clause(1) || self.sees_at(1, "WHERE"))
    }

    fn band(&mut self) -> Result<Band> {
        let example = |error: Diagnostic| {
            error.help("a constraint is `name: EACH`, `name: 'a'` or `name: 'a' - 'b'`, and then BETWEEN 0 AND 60")
        };
        let name = self.any_name("a name for the constraint")?;
        self.expect_word(":").map_err(example)?;
        let mut objects = Vec::new();
        if !self.eat("EACH") {
            objects.push(self.spanned(Self::object).map_err(example)?);
            if self.eat("-") {
                objects.push(self.spanned(Self::object).map_err(example)?);
            }
        }
        self.expect_word("BETWEEN").map_err(example)?;
        let bounds = self.spanned(|cursor| {
            let low = cursor.bound()?;
            cursor.expect_word("AND")?;
            Ok([low, cursor.bound()?])
        })?;
        let confidence = if self.eat("CONFIDENCE") { Some(self.confidence()?) } else { None };
        Ok(Band { name, objects, bounds, confidence })
    }

    fn object(&mut self) -> Result<Value> {
        let negative = self.eat("-");
        if negative || self.kind() == Kind::Number {
            return self.number(negative);
        }
        self.quoted_text("`EACH`, or an object's name in single quotes").map(|name| Value::Text(name.value))
    }

    fn bound(&mut self) -> Result<f64> {
        let negative = self.eat_one_of(&[("-", true), ("+", false)]).unwrap_or(false);
        Ok(self.number(negative)?.position().unwrap_or_default())
    }
}
