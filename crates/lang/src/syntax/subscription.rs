//! The grammar of `CREATE SUBSCRIPTION`: the `SELECT`, and the clauses after the steps, such as `EMIT` and `WINDOW`.

use surmise_event::Duration;

use super::ast::{EmitPolicy, ExprNode, Name, SelectItem, SubscriptionDecl, WindowDecl};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::{check_column_count, over_limit};
use crate::diagnostic::{Diagnostic, Result, nearest_name};
use crate::limits;
use crate::plan::{Connector, Skip};

/// The words that start a subscription's clauses. `next_is_alias` takes the first six for keywords by themselves, and
/// the rest only with the tokens that follow them.
pub(super) const CLAUSES: [&str; 14] = [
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

const STEP_ORDER: &str =
    "the parts of a step come in this order: s b+ GREEDY CONSECUTIVE WHERE ... GAP 5s UNTIL s WHERE ...";

impl Parser<'_, '_> {
    pub(super) fn subscription(&mut self) -> Result<Box<SubscriptionDecl>> {
        self.expect_word("AS")?;
        self.expect_word("SELECT")?;
        let mut subscription =
            Box::new(SubscriptionDecl { items: self.items_up_to_from()?, ..SubscriptionDecl::default() });
        if self.next_is("(") && self.peek_is(1, "SELECT") {
            return Err(Diagnostic::error(self.span(), "a FROM names a stream, and cannot have a subquery")
                .help("make the subquery a subscription of its own, and read that"));
        }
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
        self.add_later_steps(&mut subscription)?;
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
                ("SKIP", EmitPolicy::Skip),
                ("CHANGES", EmitPolicy::Changes),
            ];
            self.parse_once(&mut subscription.emit, |parser| parser.spanned(|parser| parser.expect_one_of(&policies)))?;
            let is_skip = subscription.emit.as_ref().is_some_and(|emit| emit.value == EmitPolicy::Skip);
            subscription.skip = is_skip.then(|| self.emit_skip()).transpose()?;
            Ok(())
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
        } else if self.next_is("WHERE") && subscription.steps.last().is_some_and(|step| step.gap.is_some()) {
            Err(self.unexpected("a clause or `;`").help(STEP_ORDER))
        } else if ["WHERE", "THEN", "NEXT"].iter().any(|word| self.next_is(word)) {
            Err(self.unexpected("a clause or `;`").help("steps, each with at most one WHERE, come before every clause"))
        } else if self.next_is("UNLESS") || self.next_is("FOR") {
            Err(self
                .unexpected("a clause or `;`")
                .help("FOR comes right after its step, and UNLESS PRECEDED BY right after the first"))
        } else if ["UNTIL", "GAP", "GREEDY", "CONSECUTIVE", "RELAXED", "COMBINATIONS"].iter().any(|it| self.next_is(it))
            || subscription.steps.last().is_some_and(|step| matches!(step.connector, Connector::Until { .. }))
                && self.kind() == TokenKind::Symbol
        {
            Err(self.unexpected("a clause or `;`").help(STEP_ORDER))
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

    /// Parses what follows `EMIT SKIP`.
    fn emit_skip(&mut self) -> Result<Skip<Name>> {
        if self.expect_one_of(&[("PAST", true), ("TO", false)])? {
            self.expect_word("LAST")?;
            self.eat("ROW");
            return Ok(Skip::PastLastRow);
        }
        let is_first = self.expect_one_of(&[("FIRST", true), ("LAST", false)])?;
        self.name("an alias").map(if is_first { Skip::ToFirst } else { Skip::ToLast })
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
