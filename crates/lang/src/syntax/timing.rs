//! The grammar and syntax tree of `CREATE TIMING`, which bounds the times between the events that fill its roles.

use super::ast::{Clauses, MemberDecl, Name, StepDecl};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

/// `CREATE TIMING`.
#[derive(Debug)]
pub(crate) struct TimingDecl {
    /// The roles, as the members of a `ONE OF`.
    pub(crate) roles: StepDecl,
    pub(crate) constraints: Vec<ConstraintDecl>,
    pub(crate) clauses: Clauses,
}

/// One constraint, normalised to `to <= from + slack` whichever way round it was written.
#[derive(Debug)]
pub(crate) struct ConstraintDecl {
    pub(crate) name: Name,
    pub(crate) from: Name,
    pub(crate) to: Name,
    /// In microseconds, and perhaps negative.
    pub(crate) slack: i64,
    pub(crate) confidence: Option<f64>,
}

impl Parser<'_, '_> {
    pub(super) fn timing(&mut self) -> Result<Box<TimingDecl>> {
        self.expect_word("AS")?;
        self.expect_word("FROM")?;
        let start = self.position();
        let members = self.spanned(|parser| parser.list(Self::role))?;
        if let Some(extra) = members.value.get(limits::MAX_ROLES) {
            return Err(over_limit(extra.stream.span, "too many roles", limits::MAX_ROLES));
        }
        let roles = StepDecl { span: members.span, ..StepDecl::any_of(members.value) };
        let first_step_hash = self.hash_tokens_since(start);
        let mut clauses = Clauses { first_step_hash, ..Clauses::default() };
        let mut constraints = None;
        while self.kind() != TokenKind::End {
            if self.eat("REQUIRE") {
                self.parse_once(&mut constraints, |parser| parser.list(Self::constraint))?;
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
        match constraints.get(limits::MAX_TIMING_CONSTRAINTS) {
            Some(extra) => Err(over_limit(extra.name.span, "too many constraints", limits::MAX_TIMING_CONSTRAINTS)),
            None => Ok(Box::new(TimingDecl { roles, constraints, clauses })),
        }
    }

    /// Whether a `REQUIRE` clause starts `distance` tokens ahead. Elsewhere the word is an ordinary name.
    pub(super) fn is_require_at(&self, distance: usize) -> bool {
        self.peek_is(distance, "REQUIRE") && self.peek_is(distance + 2, ":")
    }

    fn role(&mut self) -> Result<MemberDecl> {
        let mut repeat = None;
        let member = self.member(&mut repeat)?;
        match repeat {
            Some(repeat) => Err(Diagnostic::error(repeat.span, "a role takes no quantifier")),
            None => Ok(member),
        }
    }

    fn constraint(&mut self) -> Result<ConstraintDecl> {
        let with_example = |error: Diagnostic| error.help("a constraint is written as in `soon: b <= a + 1m`");
        let name = self.any_name("a name for the constraint")?;
        self.expect_word(":").map_err(with_example)?;
        let left = self.name("a role")?;
        let is_upper_bound = self.expect_one_of(&[("<=", true), (">=", false)]).map_err(with_example)?;
        let right = self.name("a role").map_err(with_example)?;
        let offset = match self.eat_one_of(&[("+", 1), ("-", -1)]) {
            Some(sign) => sign * self.duration()?.micros(),
            None => 0,
        };
        let confidence = if self.eat("CONFIDENCE") { Some(self.confidence()?) } else { None };
        let (from, to, slack) = if is_upper_bound { (right, left, offset) } else { (left, right, -offset) };
        Ok(ConstraintDecl { name, from, to, slack, confidence })
    }
}
