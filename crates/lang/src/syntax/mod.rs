//! The parser: from text to syntax trees, one statement at a time, so that a program of any length takes little memory.
//! An error affects only its own statement. Few words are reserved: the rest are keywords only in their positions.

mod any_or_all;
pub(crate) mod ast;
mod clauses;
pub(crate) mod delay;
mod expression;
mod lexer;
pub(crate) mod model;
pub(crate) mod monitor;
mod parser;
pub(crate) mod recognition;
pub(crate) mod recovery;
mod steps;
mod stream;
mod subscription;
pub(crate) mod timing;

use std::collections::HashMap;

use surmise_event::{Text, fold_case};

use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use ast::{Name, StatementDecl};
pub(crate) use expression::inet_literal;
use lexer::{Lexer, TokenKind};
use parser::Parser;
pub use parser::quote_name;

/// One statement that is well formed, but not yet checked.
#[derive(Debug)]
pub struct Parsed<'a> {
    pub(crate) name: Name,
    /// The statement's source text, without the closing `;`.
    pub(crate) text: &'a str,
    pub(crate) body: StatementDecl,
    /// A stable hash of the tokens after the name, which goes into the statement's fingerprint.
    pub(crate) token_hash: u64,
    /// The same without the clauses that change no row.
    pub(crate) effective_token_hash: u64,
    replaces: bool,
}

impl Parsed<'_> {
    pub fn name(&self) -> &str {
        &self.name.text
    }

    pub fn text(&self) -> &str {
        self.text
    }

    pub fn name_span(&self) -> Span {
        self.name.span
    }

    /// Whether the statement says `OR REPLACE`.
    pub fn replaces(&self) -> bool {
        self.replaces
    }

    /// If the statement is a stream, puts the columns with these names first, in this order.
    pub fn put_columns_first<'n>(&mut self, names: impl Iterator<Item = &'n str>) {
        let StatementDecl::Stream(stream) = &mut self.body else { return };
        let ranks: HashMap<_, usize> = names.map(fold_case).zip(0..).collect();
        let rank = |column: &ast::ColumnDecl| ranks.get(&fold_case(&column.name.text)).copied().unwrap_or(usize::MAX);
        stream.columns.sort_by_cached_key(rank);
    }

    /// The names of the streams that the statement reads.
    pub fn inputs(&self) -> Vec<&str> {
        self.body.inputs().into_iter().map(|name| name.text.as_str()).collect()
    }
}

/// A statement with a syntax error.
#[derive(Debug)]
pub struct Unparsed {
    /// The statement's name, if the error came after it.
    pub name: Option<Text>,
    pub diagnostic: Diagnostic,
}

/// Parses a program lazily, with one result for each statement.
pub fn parse(source: &str) -> impl Iterator<Item = std::result::Result<Parsed<'_>, Unparsed>> {
    let mut lexer = Lexer::new(source);
    let mut tokens = Vec::new();
    std::iter::from_fn(move || {
        let mut name = None;
        let parsed =
            lexer.next_statement(&mut tokens)?.and_then(|()| statement(Parser::new(source, &tokens), &mut name));
        Some(parsed.map_err(|diagnostic| Unparsed { name, diagnostic }))
    })
}

/// Parses one `CREATE` statement. `name_so_far` is set as soon as the name is known, for the report of an error.
fn statement<'a>(mut parser: Parser<'a, '_>, name_so_far: &mut Option<Text>) -> Result<Parsed<'a>> {
    let start = parser.span();
    parser.expect_word("CREATE")?;
    let replaces = parser.eat_words(&["OR", "REPLACE"]);
    type Grammar<'a, 't> = fn(&mut Parser<'a, 't>) -> Result<StatementDecl>;
    let kinds: [(&str, Grammar<'_, '_>); _] = [
        ("STREAM", |parser| parser.stream().map(Box::new).map(StatementDecl::Stream)),
        ("SUBSCRIPTION", |parser| parser.subscription().map(StatementDecl::Subscription)),
        ("TIMING", |parser| parser.timing().map(StatementDecl::Timing)),
        ("MODEL", |parser| parser.model().map(StatementDecl::Model)),
        ("MONITOR", |parser| parser.monitor().map(StatementDecl::Monitor)),
        ("RECOVERY", |parser| parser.recovery().map(StatementDecl::Recovery)),
    ];
    let grammar = parser.expect_one_of(&kinds)?;
    let name = parser.name("a name for the statement")?;
    *name_so_far = Some(name.text.clone());
    let body_start = parser.position();
    let body = grammar(&mut parser)?;
    if parser.kind() != TokenKind::End {
        return Err(parser.unexpected("`;`"));
    }
    let text = parser.text(start.to(parser.last_span()));
    let token_hash = parser.hash_tokens_since(body_start);
    let effective_token_hash =
        if parser.inert_tokens.is_empty() { token_hash } else { parser.hash_effective_tokens_since(body_start) };
    Ok(Parsed { name, text, body, token_hash, effective_token_hash, replaces })
}

fn over_limit(span: Span, what: &str, limit: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(span, format!("{what}: the limit is {limit}"))
}

/// Refuses a list of columns or items that is over the limit. `what` starts the message.
fn check_column_count(count: usize, span: Span, what: &str) -> Result<()> {
    if count > limits::MAX_COLUMNS { Err(over_limit(span, what, limits::MAX_COLUMNS)) } else { Ok(()) }
}
