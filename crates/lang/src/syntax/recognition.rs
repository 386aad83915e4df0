//! The grammar of SQL's `MATCH_RECOGNIZE`, and its syntax tree.

use surmise_event::Text;

use super::ast::{ExprNode, MemberDecl, Name, Spanned, StepDecl, SubscriptionDecl};
use super::lexer::TokenKind;
use super::parser::Parser;
use super::{check_column_count, over_limit};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::{RowsPerMatch, Skip};

/// What stands between the parentheses, apart from the key and `WITHIN`, and what follows them.
#[derive(Debug)]
pub(crate) struct RecognitionDecl {
    pub(crate) order_by: Option<Name>,
    pub(crate) measures: Vec<(ExprNode, Name)>,
    pub(crate) rows_per_match: RowsPerMatch,
    pub(crate) skip: Skip<Name>,
    pub(crate) pattern: Spanned<RowPattern>,
    /// The name of each `SUBSET`, and its variables.
    pub(crate) subsets: Vec<(Name, Vec<Name>)>,
    /// The name of each variable in `DEFINE`, with its condition as a tree and as text.
    pub(crate) definitions: Vec<(Name, ExprNode, Text)>,
    pub(crate) alias: Option<Name>,
    /// The `WHERE` over the rows that the matches give.
    pub(crate) filter: Option<ExprNode>,
}

/// A regular expression over variables.
#[derive(Debug)]
pub(crate) enum RowPattern {
    Variable(Name),
    /// `^`.
    Start,
    /// `$`.
    End(Span),
    Sequence(Vec<RowPattern>),
    Alternation(Vec<RowPattern>),
    Permutation(Vec<RowPattern>),
    /// `{- ... -}`.
    Excluded(Box<Spanned<RowPattern>>),
    Repeat {
        body: Box<RowPattern>,
        min: u32,
        max: Option<u32>,
        is_greedy: bool,
    },
}

impl RowPattern {
    /// Visits this pattern and every one inside it, in the order written.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Variable(_) | Self::Start | Self::End(_) => {}
            Self::Sequence(parts) | Self::Alternation(parts) | Self::Permutation(parts) => {
                for part in parts {
                    part.walk(visit);
                }
            }
            Self::Excluded(inner) => inner.value.walk(visit),
            Self::Repeat { body, .. } => body.walk(visit),
        }
    }
}

/// The clauses that may follow `MATCH_RECOGNIZE` and its `WHERE`.
const OUTER_CLAUSES: [&str; 5] = ["THROTTLE", "FORGET", "START", "INTO", "BUDGET"];

impl Parser<'_, '_> {
    pub(super) fn next_is_recognition(&self) -> bool {
        let follows = |distance| self.peek_is(distance, "MATCH_RECOGNIZE") && self.peek_is(distance + 1, "(");
        follows(1) || self.is_name_at(1) && follows(2) || self.peek_is(1, "AS") && follows(3)
    }

    /// Parses the rest of a subscription whose `FROM` is `stream MATCH_RECOGNIZE (...)`.
    pub(super) fn recognition(&mut self, subscription: &mut SubscriptionDecl) -> Result<()> {
        let start = self.position();
        let stream = self.name("a stream's name")?;
        subscription.steps.push(StepDecl::any_of(vec![MemberDecl { stream, alias: None, condition: None }]));
        // SQL allows an alias here, though nothing can refer to it.
        while !self.eat_words(&["MATCH_RECOGNIZE", "("]) {
            self.advance();
        }
        let mut decl = self.recognition_clauses(subscription)?;
        subscription.clauses.first_step_hash = self.hash_tokens_since(start);
        if self.eat("AS") || self.is_name_at(0) && !self.is_contextual_clause_at(0) && !self.peek_is(1, "BY") {
            decl.alias = Some(self.name("an alias")?);
        }
        decl.filter = self.eat("WHERE").then(|| self.expression()).transpose()?;
        while self.kind() != TokenKind::End {
            if self.next_is("ORDER") {
                return Err(Diagnostic::error(
                    self.span(),
                    "a stream's rows come in order of time, and cannot be sorted",
                )
                .help("leave out this ORDER BY"));
            }
            if !OUTER_CLAUSES.iter().any(|word| self.next_is(word)) {
                let error = self.unexpected_word(&[&OUTER_CLAUSES[..], &[";"]].concat());
                let help = "to do more with the rows of MATCH_RECOGNIZE, read them in a second subscription";
                return Err(if error.help.is_some() { error } else { error.help(help) });
            }
            self.shared_clause(&mut subscription.clauses)?;
        }
        subscription.recognition = Some(Box::new(decl));
        Ok(())
    }

    /// Parses up to and including the closing parenthesis. The clauses come in the standard's order.
    fn recognition_clauses(&mut self, subscription: &mut SubscriptionDecl) -> Result<RecognitionDecl> {
        if self.next_is("PARTITION") {
            self.shared_clause(&mut subscription.clauses)?;
        }
        let order_by = self.eat_words(&["ORDER", "BY"]).then(|| self.order_by()).transpose()?;
        let measures = self.optional_list("MEASURES", |parser| {
            let node = parser.expression()?;
            parser.expect_word("AS").map_err(|error| error.help("every measure has a name after AS"))?;
            Ok((node, parser.any_name("a name for the measure")?))
        })?;
        let rows_per_match = self.rows_per_match()?;
        let skip = if self.eat("AFTER") { self.skip()? } else { Skip::PastLastRow };
        self.expect_word("PATTERN").map_err(|error| {
            error.help(
                "the clauses come in this order: PARTITION BY, ORDER BY, MEASURES, ONE ROW or ALL ROWS PER MATCH, \
                 AFTER MATCH SKIP, PATTERN, WITHIN, SUBSET, DEFINE",
            )
        })?;
        let pattern = self.parenthesized(|parser| parser.spanned(Self::row_pattern))?;
        if self.next_is("WITHIN") {
            self.shared_clause(&mut subscription.clauses)?;
        }
        let subsets = self.optional_list("SUBSET", |parser| {
            let name = parser.name("a name for the subset")?;
            parser.expect_word("=")?;
            Ok((name, parser.parenthesized(|parser| parser.list(|parser| parser.name("a variable")))?))
        })?;
        let definitions = self.optional_list("DEFINE", |parser| {
            let name = parser.name("a variable")?;
            parser.expect_word("AS")?;
            let condition = parser.spanned(Self::expression)?;
            Ok((name, condition.value, parser.text(condition.span).into()))
        })?;
        if !self.eat(")") {
            let expected: &[&str] =
                if definitions.is_empty() { &["WITHIN", "SUBSET", "DEFINE", ")"] } else { &[",", ")"] };
            return Err(self.unexpected_word(expected));
        }
        let (alias, filter) = (None, None);
        Ok(RecognitionDecl { order_by, measures, rows_per_match, skip, pattern, subsets, definitions, alias, filter })
    }

    /// Parses `keyword item, ...` if the keyword comes next.
    fn optional_list<T>(&mut self, keyword: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.eat(keyword) { self.list(item)? } else { Vec::new() };
        check_column_count(items.len(), self.last_span(), &format!("too many items in {keyword}"))?;
        Ok(items)
    }

    fn order_by(&mut self) -> Result<Name> {
        let column = self.name("the column of the event time")?;
        self.eat("ASC");
        if self.next_is("DESC") || self.next_is(",") {
            return Err(Diagnostic::error(self.span(), "events are matched in ascending order of their time alone")
                .help("events of equal time keep the order in which they were published"));
        }
        Ok(column)
    }

    fn expect_words(&mut self, words: &[&str]) -> Result<()> {
        words.iter().try_for_each(|word| self.expect_word(word))
    }

    fn rows_per_match(&mut self) -> Result<RowsPerMatch> {
        if self.eat("ONE") {
            self.expect_words(&["ROW", "PER", "MATCH"])?;
        } else if self.eat("ALL") {
            self.expect_words(&["ROWS", "PER", "MATCH"])?;
            let options = [
                ("SHOW", (["EMPTY", "MATCHES"], RowsPerMatch::All)),
                ("OMIT", (["EMPTY", "MATCHES"], RowsPerMatch::AllButEmpty)),
                ("WITH", (["UNMATCHED", "ROWS"], RowsPerMatch::AllAndUnmatched)),
            ];
            let Some((words, rows)) = self.eat_one_of(&options) else { return Ok(RowsPerMatch::All) };
            return self.expect_words(&words).map(|()| rows);
        }
        Ok(RowsPerMatch::One)
    }

    /// Parses what follows `AFTER`.
    fn skip(&mut self) -> Result<Skip<Name>> {
        self.expect_words(&["MATCH", "SKIP"])?;
        if self.expect_one_of(&[("PAST", true), ("TO", false)])? {
            return self.expect_words(&["LAST", "ROW"]).map(|()| Skip::PastLastRow);
        }
        if self.eat_words(&["NEXT", "ROW"]) {
            return Ok(Skip::ToNextRow);
        }
        // A variable may itself be called `FIRST` or `LAST`.
        let is_bare = self.peek_is(1, "PATTERN") && self.peek_is(2, "(");
        let is_first = !is_bare && self.eat_one_of(&[("FIRST", true), ("LAST", false)]) == Some(true);
        self.name("a variable").map(if is_first { Skip::ToFirst } else { Skip::ToLast })
    }

    fn row_pattern(&mut self) -> Result<RowPattern> {
        self.nesting += 1;
        if self.nesting > limits::MAX_EXPRESSION_DEPTH {
            return Err(over_limit(self.span(), "this pattern is nested too deeply", limits::MAX_EXPRESSION_DEPTH));
        }
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.eat("|") {
            let mut parts = vec![self.quantified()?];
            while ![")", "|", ",", "-"].iter().any(|word| self.next_is(word)) {
                parts.push(self.quantified()?);
            }
            alternatives.push(RowPattern::Sequence(parts));
        }
        self.nesting -= 1;
        Ok(RowPattern::Alternation(alternatives))
    }

    fn quantified(&mut self) -> Result<RowPattern> {
        let body = self.primary()?;
        let is_exclusion = self.next_is("{") && self.peek_is(1, "-");
        let Some(Spanned { value: (min, max), .. }) = (if is_exclusion { None } else { self.repeat_bounds()? }) else {
            return Ok(body);
        };
        Ok(RowPattern::Repeat { body: Box::new(body), min, max, is_greedy: !self.eat("?") })
    }

    fn primary(&mut self) -> Result<RowPattern> {
        Ok(match () {
            () if self.eat("^") => RowPattern::Start,
            () if self.eat("$") => RowPattern::End(self.last_span()),
            () if self.eat_words(&["(", ")"]) => RowPattern::Sequence(Vec::new()),
            () if self.next_is("(") => self.parenthesized(Self::row_pattern)?,
            () if self.eat_words(&["{", "-"]) => {
                let inner = self.spanned(Self::row_pattern)?;
                self.expect_words(&["-", "}"])?;
                RowPattern::Excluded(Box::new(inner))
            }
            () if self.peek_is(1, "(") && self.eat("PERMUTE") => {
                RowPattern::Permutation(self.parenthesized(|parser| parser.list(Self::row_pattern))?)
            }
            () => RowPattern::Variable(self.name("a variable, or a pattern in parentheses")?),
        })
    }
}
