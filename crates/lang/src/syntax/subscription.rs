//! The grammar of `CREATE SUBSCRIPTION`.

use surmise_event::{Duration, StableHasher};

use super::ast::{Group, Item, Member, Policy, Spanned, Step, Subscription, Window};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::{check_count, over_limit};
use crate::diagnostic::{Diagnostic, Result, nearest};
use crate::limits;
use crate::plan::{Connector, Repeat};

const CLAUSES: [&str; 11] =
    ["PARTITION", "WITHIN", "CONFIDENCE", "EMIT", "WINDOW", "HAVING", "LOOKUP", "THROTTLE", "START", "INTO", "BUDGET"];

impl Cursor<'_, '_> {
    pub(super) fn subscription(&mut self) -> Result<Box<Subscription>> {
        self.expect_word("AS")?;
        self.expect_word("SELECT")?;
        let mut subscription = Box::new(Subscription { items: self.items_up_to_from()?, ..Subscription::default() });
        let first_step = self.position();
        self.add_step(Connector::Then, &mut subscription)?;
        subscription.clauses.first_step_wording = self.wording_since(first_step, &mut StableHasher::default());
        if self.eat("JOIN") {
            subscription.join = Some(self.last_span());
            self.add_step(Connector::ThenAny, &mut subscription)?;
        }
        loop {
            if subscription.steps.iter().map(|step| step.members.len()).sum::<usize>() > limits::MEMBERS {
                return Err(over_limit(self.last_span(), "too many steps and members", limits::MEMBERS));
            }
            let Some(connector) = self.connector() else { break };
            self.add_step(connector, &mut subscription)?;
        }
        while self.kind() != Kind::End {
            self.clause(&mut subscription)?;
        }
        Ok(subscription)
    }

    /// Reads what follows `SELECT`, and the word `FROM`.
    pub(super) fn items_up_to_from(&mut self) -> Result<Vec<Item>> {
        let items = self.list(Self::item)?;
        check_count(items.len(), self.last_span(), "too many selected items")?;
        if self.eat("FROM") { Ok(items) } else { Err(self.unexpected_word(&["AS", ",", "FROM"])) }
    }

    fn item(&mut self) -> Result<Item> {
        let start = self.span();
        if self.eat("*") {
            return Ok(Item::Everything(None, start));
        }
        if self.sees_at(1, ".") && self.sees_at(2, "*") {
            let alias = self.name("an alias")?;
            self.eat_words(&[".", "*"]);
            return Ok(Item::Everything(Some(alias), start.to(self.last_span())));
        }
        let node = self.expression()?;
        Ok(Item::One(node, if self.eat("AS") { Some(self.any_name("a name for the item")?) } else { None }))
    }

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

    /// Reads a step and what may follow it. A `LOOKUP` may stand before the `WHERE` that reads it.
    fn add_step(&mut self, connector: Connector, subscription: &mut Subscription) -> Result<()> {
        let mut step = self.step(connector)?;
        while self.sees_lookup_at(0) {
            self.lookup(&mut subscription.clauses)?;
            if step.group.is_none() && step.members[0].condition.is_none() && self.eat("WHERE") {
                step.members[0].condition = Some(self.expression()?);
            }
        }
        if self.sees("FOR") {
            step.lasts = Some(self.spanned(Self::lasting)?);
        }
        if subscription.steps.is_empty() && self.sees("UNLESS") {
            subscription.unless = Some(self.spanned(Self::unless)?);
        }
        subscription.steps.push(step);
        Ok(())
    }

    fn lasting(&mut self) -> Result<Duration> {
        self.expect_word("FOR").and_then(|()| self.duration())
    }

    fn unless(&mut self) -> Result<(Member, Duration)> {
        ["UNLESS", "PRECEDED", "BY"].into_iter().try_for_each(|word| self.expect_word(word))?;
        let mut repeat = None;
        let member = self.member(&mut repeat)?;
        if let Some(repeat) = repeat {
            return Err(Diagnostic::error(repeat.span, "UNLESS PRECEDED BY takes no quantifier"));
        }
        Ok((member, self.lasting().map_err(|error| error.help("say how far back to look, as in FOR 10m"))?))
    }

    fn step(&mut self, connector: Connector) -> Result<Step> {
        let start = self.span();
        let groups = [("ONE", Group::OneOf), ("ALL", Group::AllOf)];
        let group = groups.into_iter().find(|(word, _)| self.eat_words(&[word, "OF"])).map(|(_, group)| group);
        let mut repeat = None;
        let members = if group.is_some() {
            let members = self.in_brackets(|cursor| cursor.list(|cursor| cursor.member(&mut repeat)))?;
            if let Some(quantifier) = repeat.take().or(self.quantifier()?) {
                return Err(Diagnostic::error(quantifier.span, "a group and its members take no quantifier"));
            }
            members
        } else {
            vec![self.member(&mut repeat)?]
        };
        Ok(Step { connector, members, group, repeat, lasts: None, span: start.to(self.last_span()) })
    }

    pub(super) fn member(&mut self, repeat: &mut Option<Spanned<Repeat>>) -> Result<Member> {
        let stream = self.name("a stream's name")?;
        let alias = if self.eat("AS") || self.sees_alias() { Some(self.name("an alias")?) } else { None };
        *repeat = self.quantifier()?.or(repeat.take());
        let condition = if self.eat("WHERE") { Some(self.expression()?) } else { None };
        Ok(Member { stream, alias, condition })
    }

    /// A word that could start a clause or a step is an alias only where what follows rules those out.
    fn sees_alias(&self) -> bool {
        let starts_clause = |distance| {
            CLAUSES[..6].iter().chain(&["NEXT"]).any(|word| self.sees_at(distance, word))
                || self.sees_closing_clause_at(distance)
                || self.sees_require_at(distance)
        };
        let is_keyword = |distance| {
            starts_clause(distance)
                || self.sees_at(distance, "JOIN")
                    && self.sees_name_at(distance + 1)
                    && !starts_clause(distance + 1)
                    && !self.sees_at(distance + 1, "JOIN")
        };
        let ends_alias = ["WHERE", "THEN", ",", ")", "+", "*", "?", "{"].iter().any(|word| self.sees_at(1, word));
        let clause_follows = self.sees_at(1, "WITHIN") && self.ahead(2).kind == Kind::Duration
            || self.sees_at(1, "PARTITION") && self.sees_at(2, "BY")
            || self.sees_at(1, "CONFIDENCE") && self.ahead(2).kind == Kind::Number
            || self.sees_at(1, "WINDOW") && self.ahead(2).kind == Kind::Word && self.sees_at(3, "(")
            // Only these two can be followed by a name.
            || is_keyword(1) && !self.sees("NEXT") && !self.sees("HAVING");
        self.sees_name_at(0) && !self.sees_require_at(0) && (!is_keyword(0) || ends_alias || clause_follows)
    }

    fn quantifier(&mut self) -> Result<Option<Spanned<Repeat>>> {
        let start = self.span();
        let (least, most) = match self.eat_one_of(&[("+", (1, None)), ("*", (0, None)), ("?", (0, Some(1)))]) {
            Some(bounds) => bounds,
            None if self.eat("{") => self.repeat_bounds()?,
            None => return Ok(None),
        };
        let span = start.to(self.last_span());
        if most.is_some_and(|most| most < least) {
            return Err(Diagnostic::error(span, "this quantifier's upper bound is under its lower bound"));
        }
        Ok(Some(Spanned { value: Repeat { least, most, consecutive: self.eat("CONSECUTIVE") }, span }))
    }

    fn repeat_bounds(&mut self) -> Result<(u32, Option<u32>)> {
        let least = self.count("repeats")?;
        let most = match self.eat(",") {
            true if self.sees("}") => None,
            true => Some(self.count("repeats")?),
            false => Some(least),
        };
        self.expect_word("}")?;
        Ok((least, most))
    }

    fn clause(&mut self, subscription: &mut Subscription) -> Result<()> {
        if self.shared_clause(&mut subscription.clauses)? {
            Ok(())
        } else if self.eat_words(&["EMIT", "EMPTY"]) {
            self.once(&mut subscription.emit_empty, |cursor| cursor.spanned(Self::lasting))
        } else if self.eat("EMIT") {
            let policies = [
                ("ALL", Policy::All),
                ("FIRST", Policy::First),
                ("LATEST", Policy::Latest),
                ("DISJOINT", Policy::Disjoint),
                ("CHANGES", Policy::Changes),
            ];
            self.once(&mut subscription.emit, |cursor| cursor.spanned(|cursor| cursor.one_of_words(&policies)))
        } else if self.eat("WINDOW") {
            self.once(&mut subscription.window, |cursor| cursor.spanned(Self::window))
        } else if self.eat("HAVING") {
            self.once(&mut subscription.having, Self::expression)
        } else if ["WHERE", "THEN", "NEXT"].iter().any(|word| self.sees(word)) {
            Err(self.unexpected("a clause or `;`").help("steps, each with at most one WHERE, come before every clause"))
        } else if self.sees("UNLESS") || self.sees("FOR") {
            Err(self
                .unexpected("a clause or `;`")
                .help("FOR comes right after its step, and UNLESS PRECEDED BY right after the first"))
        } else if self.sees("JOIN") {
            Err(self.unexpected("a clause or `;`").help("a JOIN is of two streams, and comes right after the first"))
        } else if self.sees("ON") && subscription.join.is_some() {
            Err(self
                .unexpected("a clause or `;`")
                .help("a JOIN has its equalities in PARTITION BY, and the rest in WHERE"))
        } else if let Some(mistake) = self.keyword_taken_for_alias(subscription) {
            Err(mistake)
        } else if self.sees("GROUP") || self.sees("BY") {
            Err(self.unexpected("a clause or `;`").help("keys are given by `PARTITION BY column`"))
        } else {
            Err(self.unexpected_word(&[&["WHERE", "NEXT", "THEN"], &CLAUSES[..], &[";"]].concat()))
        }
    }

    /// A misspelt keyword after a stream's name reads as an alias, so the mistake shows only at the next token.
    fn keyword_taken_for_alias(&self, subscription: &Subscription) -> Option<Diagnostic> {
        let alias = subscription.steps.last()?.members.last()?.alias.as_ref();
        let alias = alias.filter(|alias| alias.span == self.last_span())?;
        let keyword = nearest(&alias.text, CLAUSES.into_iter().chain(["WHERE", "NEXT", "THEN", "JOIN"]))?;
        let message = format!("{alias} reads as an alias, which what follows does not fit");
        Some(Diagnostic::error(alias.span, message).help(format!("did you mean `{keyword}`?")))
    }

    fn window(&mut self) -> Result<Window> {
        type Arguments<'a, 't> = fn(&mut Cursor<'a, 't>) -> Result<Window>;
        let kinds: [(&str, Arguments<'_, '_>); 7] = [
            ("TUMBLE", |cursor| cursor.length().map(|size| Window::Hop { size, every: size })),
            ("HOP", Self::hop),
            ("SLIDING", |cursor| cursor.duration().map(Window::Sliding)),
            ("ROWS", |cursor| match cursor.count("rows")? {
                0 => Err(Diagnostic::error(cursor.last_span(), "a window of ROWS holds at least 1")),
                count => Ok(Window::Rows(count)),
            }),
            ("SESSION", |cursor| cursor.duration().map(Window::Session)),
            ("STATE", |cursor| cursor.expression().map(Window::State)),
            ("DURING", |cursor| {
                let stream = cursor.name("a stream's name")?;
                cursor.expect_word(",")?;
                Ok(Window::During(stream, cursor.expression()?))
            }),
        ];
        let arguments = self.one_of_words(&kinds)?;
        self.in_brackets(arguments)
    }

    fn hop(&mut self) -> Result<Window> {
        let size = self.length()?;
        self.expect_word(",")?;
        let every = self.length()?;
        if size.micros() / every.micros() > limits::HOP_OVERLAP {
            return Err(over_limit(self.last_span(), "too many of these windows would overlap", limits::HOP_OVERLAP));
        }
        Ok(Window::Hop { size, every })
    }

    fn length(&mut self) -> Result<Duration> {
        match self.duration()? {
            Duration::ZERO => Err(Diagnostic::error(self.last_span(), "a window's size and step must be above zero")),
            length => Ok(length),
        }
    }
}
