//! From text to syntax trees, one statement at a time, so that a program of any length takes little memory.
//! A mistake spoils only its own statement. Few words are reserved: the rest are keywords by their place.

pub(crate) mod ast;
mod clauses;
mod cursor;
pub(crate) mod delay;
mod expression;
mod lexer;
pub(crate) mod model;
pub(crate) mod monitor;
pub(crate) mod recovery;
mod stream;
mod subscription;
pub(crate) mod timing;

use surmise_event::{StableHasher, Text};

use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;
use crate::plan::Start;
use ast::{Body, Name};
use cursor::Cursor;
pub use cursor::spelt_name;
use lexer::{Kind, Lexer};

/// One statement that is well formed, but not yet checked.
#[derive(Debug)]
pub struct Parsed<'a> {
    pub(crate) name: Name,
    pub(crate) text: &'a str,
    pub(crate) body: Body,
    /// A hash of the words after the name, blind to spacing, comments and letter case.
    pub(crate) wording: u64,
    replaces: bool,
}

impl Parsed<'_> {
    pub fn name(&self) -> &str {
        &self.name.text
    }

    pub fn name_span(&self) -> Span {
        self.name.span
    }

    /// Whether it says `OR REPLACE`.
    pub fn replaces(&self) -> bool {
        self.replaces
    }

    /// Where a subscription begins, if that is in the past.
    pub fn replays_from(&self) -> Option<Start> {
        self.body.clauses()?.start.filter(|&start| start != Start::Now)
    }

    /// The names of the streams that it reads.
    pub fn inputs(&self) -> Vec<&str> {
        self.body.inputs().into_iter().map(|name| name.text.as_str()).collect()
    }
}

/// A statement that is not well formed, with its name if the mistake came after that.
#[derive(Debug)]
pub struct Unparsed {
    pub name: Option<Text>,
    pub diagnostic: Diagnostic,
}

pub fn parse(source: &str) -> impl Iterator<Item = std::result::Result<Parsed<'_>, Unparsed>> {
    let mut lexer = Lexer::new(source);
    let mut tokens = Vec::new();
    std::iter::from_fn(move || {
        let mut name = None;
        let parsed =
            lexer.next_statement(&mut tokens)?.and_then(|()| statement(Cursor::new(source, &tokens), &mut name));
        Some(parsed.map_err(|diagnostic| Unparsed { name, diagnostic }))
    })
}

fn statement<'a>(mut cursor: Cursor<'a, '_>, name_so_far: &mut Option<Text>) -> Result<Parsed<'a>> {
    let start = cursor.span();
    cursor.expect_word("CREATE")?;
    let replaces = cursor.eat_words(&["OR", "REPLACE"]);
    type Grammar<'a, 't> = fn(&mut Cursor<'a, 't>) -> Result<Body>;
    let kinds: [(&str, Grammar<'_, '_>); _] = [
        ("STREAM", |cursor| cursor.stream().map(Box::new).map(Body::Stream)),
        ("SUBSCRIPTION", |cursor| cursor.subscription().map(Body::Subscription)),
        ("TIMING", |cursor| cursor.timing().map(Body::Timing)),
        ("MODEL", |cursor| cursor.model().map(Body::Model)),
        ("MONITOR", |cursor| cursor.monitor().map(Body::Monitor)),
        ("RECOVERY", |cursor| cursor.recovery().map(Body::Recovery)),
    ];
    let grammar = cursor.one_of_words(&kinds)?;
    let name = cursor.name("a name for the statement")?;
    *name_so_far = Some(name.text.clone());
    let body_start = cursor.position();
    let body = grammar(&mut cursor)?;
    if cursor.kind() != Kind::End {
        return Err(cursor.unexpected("`;`"));
    }
    let text = cursor.text(start.to(cursor.last_span()));
    let wording = cursor.wording_since(body_start, &mut StableHasher::default());
    Ok(Parsed { name, text, body, wording, replaces })
}

fn over_limit(span: Span, what: &str, limit: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(span, format!("{what}: the limit is {limit}"))
}

fn check_count(count: usize, span: Span, what: &str) -> Result<()> {
    if count > limits::COLUMNS { Err(over_limit(span, what, limits::COLUMNS)) } else { Ok(()) }
}
