//! The grammar of a pattern: its steps, their connectors and quantifiers, and sequences in parentheses.

use surmise_event::Duration;

use super::ast::{Group, MemberDecl, Spanned, StepDecl, SubscriptionDecl};
use super::lexer::TokenKind;
use super::over_limit;
use super::parser::Parser;
use super::subscription::CLAUSES;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::plan::{Connector, Repeat, Sequence};

/// The least and the most repeats. The most is `None` if there is no upper bound.
type Bounds = (u32, Option<u32>);

impl Parser<'_, '_> {
    /// Consumes the words that join two steps, if they come next.
    fn connector(&mut self) -> Option<Connector> {
        if self.eat("NEXT") {
            Some(if self.eat("NOT") { Connector::NextNot } else { Connector::Next })
        } else if self.eat("THEN") {
            Some(
                self.eat_one_of(&[("ANY", Connector::ThenAny), ("NOT", Connector::ThenNot)]).unwrap_or(Connector::Then),
            )
        } else {
            None
        }
    }

    /// Parses steps for as long as a connector comes next.
    pub(super) fn add_later_steps(&mut self, subscription: &mut SubscriptionDecl) -> Result<()> {
        while let Some(connector) = self.connector() {
            self.add_step(connector, subscription)?;
        }
        Ok(())
    }

    /// Parses a step or a sequence, with its `UNTIL`.
    pub(super) fn add_step(&mut self, connector: Connector, subscription: &mut SubscriptionDecl) -> Result<()> {
        let first = subscription.steps.len();
        let repeats = if self.next_is("(") && !matches!(connector, Connector::ThenNot | Connector::NextNot) {
            self.add_sequence(connector, subscription).map(|()| true)?
        } else {
            self.add_plain_step(connector, subscription)?;
            subscription.steps[first].repeat.is_some()
        };
        if repeats && self.eat("UNTIL") {
            self.add_plain_step(Connector::Until { first: first as u8 }, subscription)?;
        }
        Ok(())
    }

    fn add_sequence(&mut self, connector: Connector, subscription: &mut SubscriptionDecl) -> Result<()> {
        let first = subscription.steps.len();
        self.nesting += 1;
        if self.nesting > limits::MAX_SEQUENCE_DEPTH {
            return Err(over_limit(self.span(), "these sequences are nested too deeply", limits::MAX_SEQUENCE_DEPTH));
        }
        self.parenthesized(|parser| {
            parser.add_step(connector, subscription).and_then(|()| parser.add_later_steps(subscription))
        })?;
        self.nesting -= 1;
        let repeat = self.quantifier()?.ok_or_else(|| {
            self.unexpected("a quantifier").help("parentheses make several steps repeat, or be optional, together")
        })?;
        if repeat.value.is_greedy {
            return Err(Diagnostic::error(self.last_span(), "GREEDY follows a single step, not a sequence"));
        }
        subscription.sequences.push(Sequence { steps: first..subscription.steps.len(), repeat: repeat.value });
        Ok(())
    }

    /// Parses a step and what may follow it. A `LOOKUP` may stand before the `WHERE` that reads it.
    fn add_plain_step(&mut self, connector: Connector, subscription: &mut SubscriptionDecl) -> Result<()> {
        let mut step = self.step(connector)?;
        while self.is_lookup_at(0) {
            self.lookup(&mut subscription.clauses)?;
            if step.group.is_none() && step.members[0].condition.is_none() && self.eat("WHERE") {
                step.members[0].condition = Some(self.expression()?);
            }
        }
        if self.eat("GAP") {
            step.gap = Some(self.spanned(Self::duration)?);
        }
        let is_in_sequence = self.nesting > 0;
        if self.next_is("FOR") && !is_in_sequence {
            step.for_duration = Some(self.spanned(Self::for_clause)?);
        }
        if subscription.steps.is_empty() && self.next_is("UNLESS") && !is_in_sequence {
            subscription.unless = Some(self.spanned(Self::unless)?);
        }
        subscription.steps.push(step);
        if subscription.steps.iter().map(|step| step.members.len()).sum::<usize>() > limits::MAX_MEMBERS {
            return Err(over_limit(self.last_span(), "too many steps and members", limits::MAX_MEMBERS));
        }
        Ok(())
    }

    /// Parses `FOR duration`.
    pub(super) fn for_clause(&mut self) -> Result<Duration> {
        self.expect_word("FOR").and_then(|()| self.duration())
    }

    /// Parses `UNLESS PRECEDED BY member FOR duration`.
    fn unless(&mut self) -> Result<(MemberDecl, Duration)> {
        for word in ["UNLESS", "PRECEDED", "BY"] {
            self.expect_word(word)?;
        }
        let mut repeat = None;
        let member = self.member(&mut repeat)?;
        if let Some(repeat) = repeat {
            return Err(Diagnostic::error(repeat.span, "UNLESS PRECEDED BY takes no quantifier"));
        }
        Ok((member, self.for_clause().map_err(|error| error.help("say how far back to look, as in FOR 10m"))?))
    }

    fn step(&mut self, connector: Connector) -> Result<StepDecl> {
        let start = self.span();
        let groups = [("ONE", Group::OneOf), ("ALL", Group::AllOf)];
        let group = groups.into_iter().find(|(word, _)| self.eat_words(&[word, "OF"])).map(|(_, group)| group);
        let mut repeat = None;
        let members = if group.is_some() {
            let members = self.parenthesized(|parser| parser.list(|parser| parser.member(&mut repeat)))?;
            if let Some(quantifier) = repeat.take().or(self.quantifier()?) {
                return Err(Diagnostic::error(quantifier.span, "a group and its members take no quantifier"));
            }
            members
        } else {
            vec![self.member(&mut repeat)?]
        };
        Ok(StepDecl {
            connector,
            members,
            group,
            repeat,
            for_duration: None,
            gap: None,
            span: start.to(self.last_span()),
        })
    }

    /// Parses `stream [alias] [quantifier] [WHERE condition]`. A quantifier, if there is one, is stored in `repeat`.
    pub(super) fn member(&mut self, repeat: &mut Option<Spanned<Repeat>>) -> Result<MemberDecl> {
        let stream = self.name("a stream's name")?;
        let alias = if self.eat("AS") || self.next_is_alias() { Some(self.name("an alias")?) } else { None };
        if let Some(quantifier) = self.quantifier()? {
            *repeat = Some(quantifier);
        }
        let condition = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        Ok(MemberDecl { stream, alias, condition })
    }

    /// Whether the next token is an alias. A word that could start a clause or a step is an alias only where the tokens
    /// after it rule those out.
    fn next_is_alias(&self) -> bool {
        let starts_clause = |distance| {
            CLAUSES[..6].iter().chain(&["NEXT"]).any(|word| self.peek_is(distance, word))
                || self.is_contextual_clause_at(distance)
                || self.is_require_at(distance)
        };
        let is_keyword = |distance| {
            starts_clause(distance)
                || self.peek_is(distance, "JOIN")
                    && self.is_name_at(distance + 1)
                    && !starts_clause(distance + 1)
                    && !self.peek_is(distance + 1, "JOIN")
        };
        let ends_alias = ["WHERE", "THEN", ",", ")", "+", "*", "?", "{"].iter().any(|word| self.peek_is(1, word));
        let clause_follows = self.peek_is(1, "WITHIN") && self.peek(2).kind == TokenKind::Duration
            || self.peek_is(1, "PARTITION") && self.peek_is(2, "BY")
            || self.peek_is(1, "CONFIDENCE") && self.peek(2).kind == TokenKind::Number
            || self.peek_is(1, "WINDOW") && self.peek(2).kind == TokenKind::Word && self.peek_is(3, "(")
// Only `NEXT` and `HAVING` can be followed by a name, which may look like a keyword.
            || is_keyword(1) && !self.next_is("NEXT") && !self.next_is("HAVING");
        self.is_name_at(0) && !self.is_require_at(0) && (!is_keyword(0) || ends_alias || clause_follows)
    }

    /// Parses a quantifier with the words that may follow it, if one comes next.
    fn quantifier(&mut self) -> Result<Option<Spanned<Repeat>>> {
        let Some(Spanned { value: (min, max), span }) = self.repeat_bounds()? else { return Ok(None) };
        let is_greedy = self.eat("GREEDY");
        let joins =
            [("CONSECUTIVE", Connector::Next), ("RELAXED", Connector::Then), ("COMBINATIONS", Connector::ThenAny)];
        let joined_by = self.eat_one_of(&joins);
        Ok(Some(Spanned { value: Repeat { min, max, joined_by, is_greedy: is_greedy || self.eat("GREEDY") }, span }))
    }

    /// Parses `+`, `*`, `?` or `{min,max}`, if one comes next.
    pub(super) fn repeat_bounds(&mut self) -> Result<Option<Spanned<Bounds>>> {
        let start = self.span();
        let (min, max) = match self.eat_one_of(&[("+", (1, None)), ("*", (0, None)), ("?", (0, Some(1)))]) {
            Some(bounds) => bounds,
            None if self.eat("{") => {
                let min = if self.next_is(",") { 0 } else { self.count("repeats")? };
                let max = match self.eat(",") {
                    false => Some(min),
                    true if self.next_is("}") => None,
                    true => Some(self.count("repeats")?),
                };
                self.expect_word("}").map(|()| (min, max))?
            }
            None => return Ok(None),
        };
        let span = start.to(self.last_span());
        if max.is_some_and(|max| max < min) {
            return Err(Diagnostic::error(span, "this quantifier's upper bound is under its lower bound"));
        }
        Ok(Some(Spanned { value: (min, max), span }))
    }
}
