//! The grammar of `CREATE TIMING`.

use surmise_event::StableHasher;

use super::ast::{Clauses, Member, Name, Step};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

#[derive(Debug)]
pub(crate) struct Timing {
    /// As the members of a `ONE OF`.
    pub(crate) roles: Step,
    pub(crate) constraints: Vec<Constraint>,
    pub(crate) clauses: Clauses,
}

/// `to <= from + slack`, whichever way round it was written.
#[derive(Debug)]
pub(crate) struct Constraint {
    pub(crate) name: Name,
    pub(crate) from: Name,
    pub(crate) to: Name,
    pub(crate) slack: i64,
    pub(crate) confidence: Option<f64>,
}

impl Cursor<'_, '_> {
    pub(super) fn timing(&mut self) -> Result<Box<Timing>> {
        self.expect_word("AS")?;
        self.expect_word("FROM")?;
        let start = self.position();
        let members = self.spanned(|cursor| cursor.list(Self::role))?;
        if let Some(extra) = members.value.get(limits::ROLES) {
            return Err(over_limit(extra.stream.span, "too many roles", limits::ROLES));
        }
        let roles = Step { span: members.span, ..Step::any_of(members.value) };
        let first_step_wording = self.wording_since(start, &mut StableHasher::default());
        let mut clauses = Clauses { first_step_wording, ..Clauses::default() };
        let mut constraints = None;
        while self.kind() != Kind::End {
            if self.eat("REQUIRE") {
                self.once(&mut constraints, |cursor| cursor.list(Self::constraint))?;
            } else if !self.shared_clause(&mut clauses)? {
                return Err(self.unexpected_word(&[
                    ",",
                    "REQUIRE",
                    "PARTITION",
                    "WITHIN",
                    "LOOKUP",
                    "THROTTLE",
                    "START",
                    "INTO",
                    "BUDGET",
                    ";",
                ]));
            }
        }
        let constraints =
            self.required(constraints, "REQUIRE", "add a constraint, such as REQUIRE soon: b <= a + 1m")?;
        match constraints.get(limits::CONSTRAINTS) {
            Some(extra) => Err(over_limit(extra.name.span, "too many constraints", limits::CONSTRAINTS)),
            None => Ok(Box::new(Timing { roles, constraints, clauses })),
        }
    }

    /// Whether `REQUIRE` starts its clause that far ahead. Elsewhere it is a name like any other.
    pub(super) fn sees_require_at(&self, distance: usize) -> bool {
        self.sees_at(distance, "REQUIRE") && self.sees_at(distance + 2, ":")
    }

    fn role(&mut self) -> Result<Member> {
        let mut repeat = None;
        let member = self.member(&mut repeat)?;
        repeat.map_or(Ok(member), |repeat| Err(Diagnostic::error(repeat.span, "a role takes no quantifier")))
    }

    fn constraint(&mut self) -> Result<Constraint> {
        let example = |error: Diagnostic| error.help("a constraint is written as in `soon: b <= a + 1m`");
        let name = self.any_name("a name for the constraint")?;
        self.expect_word(":").map_err(example)?;
        let left = self.name("a role")?;
        let is_upper_bound = self.one_of_words(&[("<=", true), (">=", false)]).map_err(example)?;
        let right = self.name("a role").map_err(example)?;
        let offset = match self.eat_one_of(&[("+", 1), ("-", -1)]) {
            Some(sign) => sign * self.duration()?.micros(),
            None => 0,
        };
        let confidence = if self.eat("CONFIDENCE") { Some(self.confidence()?) } else { None };
        let (from, to, slack) = if is_upper_bound { (right, left, offset) } else { (left, right, -offset) };
        Ok(Constraint { name, from, to, slack, confidence })
    }
}
