//! The grammar of `CREATE SUBSCRIPTION`: the `SELECT`, the steps of the pattern, `EMIT` and `WINDOW`.

use surmise_event::Duration;

use super::ast::{
    EmitPolicy, ExprNode, Group, MemberDecl, SelectItem, Spanned, StepDecl, SubscriptionDecl, WindowDecl,
};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::{check_column_count, over_limit};
use crate::diagnostic::{Diagnostic, Result, nearest_name};
use crate::limits;
use crate::plan::{Connector, Repeat};

/// The words that start a subscription's clauses. `next_is_alias` takes the first six for keywords by themselves, and
/// the rest only with the tokens that follow them.
const CLAUSES: [&str; 14] = [
    "PARTITION",
    "WITHIN",
    "CONFIDENCE",
    "EMIT",
    "WINDOW",
    "HAVING",
    "LOOKUP",
    "THROTTLE",
    "FORGET",
    "START",
    "INTO",
    "BUDGET",
    "TOP",
    "FORECAST",
];

impl Parser<'_, '_> {
    pub(super) fn subscription(&mut self) -> Result<Box<SubscriptionDecl>> {
        self.expect_word("AS")?;
        self.expect_word("SELECT")?;
        let mut subscription =
            Box::new(SubscriptionDecl { items: self.items_up_to_from()?, ..SubscriptionDecl::default() });
        if self.next_is_recognition() {
            return self.recognition(&mut subscription).map(|()| subscription);
        }
        let first_step = self.position();
        self.add_step(Connector::Then, &mut subscription)?;
        subscription.clauses.first_step_hash = self.hash_tokens_since(first_step);
        if self.eat("JOIN") {
            subscription.join = Some(self.last_span());
            self.add_step(Connector::ThenAny, &mut subscription)?;
        }
        loop {
            if subscription.steps.iter().map(|step| step.members.len()).sum::<usize>() > limits::MAX_MEMBERS {
                return Err(over_limit(self.last_span(), "too many steps and members", limits::MAX_MEMBERS));
            }
            let Some(connector) = self.connector() else { break };
            self.add_step(connector, &mut subscription)?;
        }
        while self.kind() != TokenKind::End {
            self.clause(&mut subscription)?;
        }
        if let Some(confidence) = &subscription.clauses.confidence
            && confidence.value == 0.0
            && subscription.forecast_every.is_none()
        {
            return Err(Diagnostic::error(confidence.span, "CONFIDENCE must be above 0 and at most 1"));
        }
        Ok(subscription)
    }

    /// Parses what follows `SELECT`, and the word `FROM`.
    pub(super) fn items_up_to_from(&mut self) -> Result<Vec<SelectItem>> {
        let items = self.list(Self::item)?;
        check_column_count(items.len(), self.last_span(), "too many selected items")?;
        if self.eat("FROM") { Ok(items) } else { Err(self.unexpected_word(&["AS", ",", "FROM"])) }
    }

    fn item(&mut self) -> Result<SelectItem> {
        let start = self.span();
        if self.eat("*") {
            return Ok(SelectItem::Wildcard(None, start));
        }
        if self.peek_is(1, ".") && self.peek_is(2, "*") {
            let alias = self.name("an alias")?;
            self.eat_words(&[".", "*"]);
            return Ok(SelectItem::Wildcard(Some(alias), start.to(self.last_span())));
        }
        let node = self.expression()?;
        Ok(SelectItem::Expr(node, if self.eat("AS") { Some(self.any_name("a name for the item")?) } else { None }))
    }

    /// Consumes the words that join two steps, if they come next.
    fn connector(&mut self) -> Option<Connector> {
        if self.eat("NEXT") {
            Some(Connector::Next)
        } else if self.eat("THEN") {
            Some(
                self.eat_one_of(&[("ANY", Connector::ThenAny), ("NOT", Connector::ThenNot)]).unwrap_or(Connector::Then),
            )
        } else {
            None
        }
    }

    /// Parses a step and what may follow it. A `LOOKUP` may stand before the `WHERE` that reads it.
    fn add_step(&mut self, connector: Connector, subscription: &mut SubscriptionDecl) -> Result<()> {
        let mut step = self.step(connector)?;
        while self.is_lookup_at(0) {
            self.lookup(&mut subscription.clauses)?;
            if step.group.is_none() && step.members[0].condition.is_none() && self.eat("WHERE") {
                step.members[0].condition = Some(self.expression()?);
            }
        }
        if self.next_is("FOR") {
            step.for_duration = Some(self.spanned(Self::for_clause)?);
        }
        if subscription.steps.is_empty() && self.next_is("UNLESS") {
            subscription.unless = Some(self.spanned(Self::unless)?);
        }
        subscription.steps.push(step);
        Ok(())
    }

    /// Parses `FOR duration`.
    fn for_clause(&mut self) -> Result<Duration> {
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
        Ok(StepDecl { connector, members, group, repeat, for_duration: None, span: start.to(self.last_span()) })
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

    /// Parses a quantifier with any `CONSECUTIVE`, if one comes next.
    fn quantifier(&mut self) -> Result<Option<Spanned<Repeat>>> {
        let Some(Spanned { value: (min, max), span }) = self.repeat_bounds()? else { return Ok(None) };
        Ok(Some(Spanned { value: Repeat { min, max, consecutive: self.eat("CONSECUTIVE") }, span }))
    }

    /// Parses `+`, `*`, `?` or `{min,max}`, if one comes next. The maximum is `None` if there is no upper bound.
    pub(super) fn repeat_bounds(&mut self) -> Result<Option<Spanned<(u32, Option<u32>)>>> {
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

    /// Parses one clause after the steps, or explains why the next token starts none.
    fn clause(&mut self, subscription: &mut SubscriptionDecl) -> Result<()> {
        if self.eat("CONFIDENCE") {
            // Only a forecast may have 0, which is decided once all the clauses have been read.
            self.parse_once(&mut subscription.clauses.confidence, |parser| {
                parser.spanned(|parser| {
                    if parser.next_is_zero() { parser.probability("CONFIDENCE") } else { parser.confidence() }
                })
            })
        } else if self.shared_clause(&mut subscription.clauses)? {
            Ok(())
        } else if self.eat_words(&["EMIT", "EMPTY"]) {
            self.parse_once(&mut subscription.emit_empty, |parser| parser.spanned(Self::for_clause))
        } else if self.eat("EMIT") {
            let policies = [
                ("ALL", EmitPolicy::All),
                ("FIRST", EmitPolicy::First),
                ("LATEST", EmitPolicy::Latest),
                ("DISJOINT", EmitPolicy::Disjoint),
                ("CHANGES", EmitPolicy::Changes),
            ];
            self.parse_once(&mut subscription.emit, |parser| parser.spanned(|parser| parser.expect_one_of(&policies)))
        } else if self.eat("WINDOW") {
            self.parse_once(&mut subscription.window, |parser| parser.spanned(Self::window))
        } else if self.eat("HAVING") {
            self.parse_once(&mut subscription.having, Self::expression)
        } else if self.eat("TOP") {
            self.parse_once(&mut subscription.top, |parser| parser.spanned(Self::top))
        } else if self.eat("FORECAST") {
            self.parse_once(&mut subscription.forecast_every, |parser| {
                parser.expect_word("EVERY")?;
                parser.spanned(Self::duration)
            })
        } else if ["WHERE", "THEN", "NEXT"].iter().any(|word| self.next_is(word)) {
            Err(self.unexpected("a clause or `;`").help("steps, each with at most one WHERE, come before every clause"))
        } else if self.next_is("UNLESS") || self.next_is("FOR") {
            Err(self
                .unexpected("a clause or `;`")
                .help("FOR comes right after its step, and UNLESS PRECEDED BY right after the first"))
        } else if self.next_is("JOIN") {
            Err(self.unexpected("a clause or `;`").help("a JOIN is of two streams, and comes right after the first"))
        } else if self.next_is("ON") && subscription.join.is_some() {
            Err(self
                .unexpected("a clause or `;`")
                .help("a JOIN has its equalities in PARTITION BY, and the rest in WHERE"))
        } else if let Some(error) = self.misspelt_keyword_as_alias(subscription) {
            Err(error)
        } else if self.next_is("GROUP") || self.next_is("BY") {
            Err(self.unexpected("a clause or `;`").help("keys are given by `PARTITION BY column`"))
        } else {
            Err(self.unexpected_word(&[&["WHERE", "NEXT", "THEN"], &CLAUSES[..], &[";"]].concat()))
        }
    }

    /// The error for a misspelt keyword after a stream's name. It was parsed as an alias, so parsing failed only at the
    /// token after it.
    fn misspelt_keyword_as_alias(&self, subscription: &SubscriptionDecl) -> Option<Diagnostic> {
        let alias = subscription.steps.last()?.members.last()?.alias.as_ref();
        let alias = alias.filter(|alias| alias.span == self.last_span())?;
        let keyword = nearest_name(&alias.text, CLAUSES.into_iter().chain(["WHERE", "NEXT", "THEN", "JOIN"]))?;
        let message = format!("{alias} reads as an alias, which what follows does not fit");
        Some(Diagnostic::error(alias.span, message).help(format!("did you mean `{keyword}`?")))
    }

    fn next_is_zero(&self) -> bool {
        self.kind() == TokenKind::Number && self.text(self.span()).parse() == Ok(0.0)
    }

    /// Parses what follows `TOP`.
    fn top(&mut self) -> Result<(usize, ExprNode)> {
        let count = self.count_from_one("TOP", limits::MAX_RANKS)?;
        self.expect_word("BY")?;
        Ok((count, self.expression()?))
    }

    fn window(&mut self) -> Result<WindowDecl> {
        type ParseWindow<'a, 't> = fn(&mut Parser<'a, 't>) -> Result<WindowDecl>;
        let kinds: [(&str, ParseWindow<'_, '_>); 7] = [
            ("TUMBLE", |parser| parser.positive_duration().map(|size| WindowDecl::Hop { size, every: size })),
            ("HOP", Self::hop),
            ("SLIDING", |parser| parser.duration().map(WindowDecl::Sliding)),
            ("ROWS", |parser| match parser.count("rows")? {
                0 => Err(Diagnostic::error(parser.last_span(), "a window of ROWS holds at least 1")),
                count => Ok(WindowDecl::Rows(count)),
            }),
            ("SESSION", |parser| parser.duration().map(WindowDecl::Session)),
            ("STATE", |parser| parser.expression().map(WindowDecl::State)),
            ("DURING", |parser| {
                let stream = parser.name("a stream's name")?;
                parser.expect_word(",")?;
                Ok(WindowDecl::During(stream, parser.expression()?))
            }),
        ];
        let arguments = self.expect_one_of(&kinds)?;
        self.parenthesized(arguments)
    }

    fn hop(&mut self) -> Result<WindowDecl> {
        let size = self.positive_duration()?;
        self.expect_word(",")?;
        let every = self.positive_duration()?;
        if size.micros() / every.micros() > limits::MAX_HOP_OVERLAP {
            return Err(over_limit(
                self.last_span(),
                "too many of these windows would overlap",
                limits::MAX_HOP_OVERLAP,
            ));
        }
        Ok(WindowDecl::Hop { size, every })
    }

    fn positive_duration(&mut self) -> Result<Duration> {
        match self.duration()? {
            Duration::ZERO => Err(Diagnostic::error(self.last_span(), "a window's size and step must be above zero")),
            length => Ok(length),
        }
    }
}
