//! Walks one statement's tokens, and reads the small things that every part of the grammar uses.

use surmise_event::{Duration, StableHasher, Text, Type, Value};

use super::ast::{Name, Spanned};
use super::lexer::{Kind, Token};
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;

/// Never add to these: a program that uses the word as a name would stop working.
const RESERVED: [&str; 15] = [
    "AND", "AS", "CASE", "CREATE", "DISTINCT", "ELSE", "FALSE", "FROM", "NOT", "NULL", "OR", "SELECT", "THEN", "TRUE",
    "WHERE",
];

const TYPES: [(&str, Type); 12] = [
    ("TEXT", Type::Text),
    ("INT", Type::Int),
    ("FLOAT", Type::Float),
    ("BOOL", Type::Bool),
    ("TIMESTAMP", Type::Timestamp),
    ("DURATION", Type::Duration),
    ("VARCHAR", Type::Text),
    ("INTEGER", Type::Int),
    ("BIGINT", Type::Int),
    ("DOUBLE", Type::Float),
    ("BOOLEAN", Type::Bool),
    ("INTERVAL", Type::Duration),
];

pub(super) struct Cursor<'a, 't> {
    source: &'a str,
    tokens: &'t [Token],
    at: usize,
    /// How many expressions are open, and how many terms have been made.
    pub(super) nesting: usize,
    pub(super) terms: usize,
}

impl<'a, 't> Cursor<'a, 't> {
    pub(super) fn new(source: &'a str, tokens: &'t [Token]) -> Self {
        Self { source, tokens, at: 0, nesting: 0, terms: 0 }
    }

    pub(super) fn position(&self) -> usize {
        self.at
    }

    pub(super) fn ahead(&self, distance: usize) -> Token {
        self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    pub(super) fn kind(&self) -> Kind {
        self.ahead(0).kind
    }

    pub(super) fn span(&self) -> Span {
        self.ahead(0).span
    }

    pub(super) fn last_span(&self) -> Span {
        self.tokens[self.at.saturating_sub(1)].span
    }

    pub(super) fn text(&self, span: Span) -> &'a str {
        &self.source[span.start..span.end]
    }

    pub(super) fn advance(&mut self) -> Span {
        let span = self.span();
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        span
    }

    /// Whether the token that far ahead is this keyword or symbol. Quotes keep names and texts from matching.
    #[inline(always)]
    pub(super) fn sees_at(&self, distance: usize, word: &str) -> bool {
        let span = self.ahead(distance).span;
        self.source.as_bytes()[span.start..span.end].eq_ignore_ascii_case(word.as_bytes())
    }

    #[inline]
    pub(super) fn sees(&self, word: &str) -> bool {
        self.sees_at(0, word)
    }

    #[inline]
    pub(super) fn eat(&mut self, word: &str) -> bool {
        self.eat_words(&[word])
    }

    #[inline]
    pub(super) fn eat_words(&mut self, words: &[&str]) -> bool {
        let seen = words.iter().enumerate().all(|(distance, word)| self.sees_at(distance, word));
        if seen {
            self.at += words.len();
        }
        seen
    }

    pub(super) fn expect_word(&mut self, word: &str) -> Result<()> {
        self.one_of_words(&[(word, ())])
    }

    pub(super) fn eat_one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.eat(word)).map(|&(_, meaning)| meaning)
    }

    pub(super) fn one_of_words<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.eat_one_of(choices)
            .ok_or_else(|| self.unexpected_word(&choices.iter().map(|(word, _)| *word).collect::<Vec<_>>()))
    }

    pub(super) fn unexpected_word(&self, words: &[&str]) -> Diagnostic {
        let quoted: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
        let expected = match quoted.split_last() {
            Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
            _ => quoted.concat(),
        };
        match self.kind() {
            Kind::Word if !self.sees("CREATE") => {
                self.unexpected(&expected).suggest(self.text(self.span()), words.iter().copied())
            }
            _ => self.unexpected(&expected),
        }
    }

    pub(super) fn unexpected(&self, expected: &str) -> Diagnostic {
        let text = self.text(self.span());
        let found = match text {
            "" => "the end of the program".to_owned(),
            _ => format!("`{}`", &text[..text.floor_char_boundary(40)]),
        };
        let error = Diagnostic::error(self.span(), format!("expected {expected}, but found {found}"));
        let span = self.span();
        let last = self.last_span();
        let joined = if last.end == span.start { self.text(last.to(span)) } else { "" };
        match (joined, text) {
            _ if self.sees("CREATE") => error.help("end the statement before this one with `;`"),
            ("==", _) => error.help("equality is written with one `=`"),
            ("/*", _) => error.help("a comment starts with `--`"),
            (_, "/") if self.sees_at(1, "*") => error.help("a comment starts with `--`"),
            _ => error,
        }
    }

    pub(super) fn sees_name_at(&self, distance: usize) -> bool {
        match self.ahead(distance).kind {
            Kind::Word => !RESERVED.iter().any(|word| self.sees_at(distance, word)),
            kind => kind == Kind::QuotedName,
        }
    }

    pub(super) fn name(&mut self, expected: &str) -> Result<Name> {
        if !self.sees_name_at(0) {
            let error = self.unexpected(expected);
            let word = self.text(self.span());
            let reserved = self.kind() == Kind::Word && error.help.is_none();
            return Err(if reserved {
                error.help(format!("`{word}` is reserved; as a name, write \"{word}\""))
            } else {
                error
            });
        }
        self.any_name(expected)
    }

    /// Reads a name where even a reserved word can mean nothing else.
    pub(super) fn any_name(&mut self, expected: &str) -> Result<Name> {
        let text = match self.kind() {
            Kind::Word => self.text(self.span()).into(),
            Kind::QuotedName => unquote(self.text(self.span())),
            _ => return Err(self.unexpected(expected)),
        };
        let span = self.advance();
        if text.len() > limits::NAME_BYTES {
            return Err(over_limit(span, "this name is too long", format!("{} bytes", limits::NAME_BYTES)));
        }
        if text.is_empty() || text.contains(char::is_control) {
            return Err(Diagnostic::error(span, "a name cannot be empty or hold control characters"));
        }
        Ok(Name { text, span })
    }

    pub(super) fn quoted_text(&mut self, expected: &str) -> Result<Spanned<Text>> {
        if self.kind() != Kind::Text {
            return Err(self.unexpected(expected));
        }
        let span = self.advance();
        Ok(Spanned { value: unquote(self.text(span)), span })
    }

    pub(super) fn duration(&mut self) -> Result<Duration> {
        if self.kind() != Kind::Duration {
            return Err(self.unexpected("a duration such as 250ms, 1.5s, 15m, 2h or 7d"));
        }
        let span = self.advance();
        let text = self.text(span);
        let has_unit =
            || Duration::parse(&format!("1{}", text.trim_start_matches(|c: char| !c.is_ascii_alphabetic()))).is_some();
        match Duration::parse(text) {
            Some(length) if length <= Duration::from_secs(limits::DURATION_DAYS * 86_400) => Ok(length),
            _ if has_unit() => {
                Err(over_limit(span, "this duration is too long", format!("{}d", limits::DURATION_DAYS)))
            }
            _ => {
                Err(Diagnostic::error(span, "this duration has no known unit")
                    .help("the units are us, ms, s, m, h and d"))
            }
        }
    }

    pub(super) fn number(&mut self, negative: bool) -> Result<Value> {
        if self.kind() != Kind::Number {
            return Err(self.unexpected("a number"));
        }
        let span = self.advance();
        let text = self.text(span);
        let whole =
            text.parse::<i128>().ok().and_then(|whole| i64::try_from(if negative { -whole } else { whole }).ok());
        let fraction = || text.parse::<f64>().map(|number| Value::float(if negative { -number } else { number }));
        match whole.map(Value::Int).or_else(|| fraction().ok()) {
            None | Some(Value::Null) => Err(Diagnostic::error(span, "this number is too large for a FLOAT")),
            Some(number) => Ok(number),
        }
    }

    pub(super) fn count(&mut self, what: &str) -> Result<u32> {
        match self.number(false)? {
            Value::Int(count) if count <= i64::from(limits::REPEATS) => Ok(count as u32),
            Value::Int(_) => Err(over_limit(self.last_span(), &format!("too many {what}"), limits::REPEATS)),
            _ => Err(Diagnostic::error(self.last_span(), format!("a count of {what} must be a whole number"))),
        }
    }

    pub(super) fn type_name(&mut self) -> Result<Type> {
        self.eat_one_of(&TYPES).map_or_else(|| self.one_of_words(&TYPES[..6]), Ok)
    }

    /// Reads `item, item, ...`.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn in_brackets<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_word("(")?;
        let inner = inside(self)?;
        self.expect_word(")")?;
        Ok(inner)
    }

    /// Reads a clause or option that may be given only once. Its keyword was the last token.
    pub(super) fn once<T>(&mut self, slot: &mut Option<T>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<()> {
        if slot.is_some() {
            let word = self.text(self.last_span());
            return Err(Diagnostic::error(self.last_span(), format!("`{word}` is given twice")));
        }
        *slot = Some(read(self)?);
        Ok(())
    }

    pub(super) fn spanned<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Spanned<T>> {
        let start = self.span();
        let value = read(self)?;
        Ok(Spanned { value, span: start.to(self.last_span()) })
    }

    pub(super) fn wording_since(&self, start: usize, hasher: &mut StableHasher) -> u64 {
        for token in &self.tokens[start..self.at] {
            match token.kind {
                Kind::Word => hasher.name(self.text(token.span)),
                _ => hasher.text(self.text(token.span)),
            };
        }
        hasher.finish()
    }
}

/// A name as a program must write it.
pub fn spelt_name(name: &str) -> String {
    let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match is_word && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name)) {
        true => name.to_owned(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

fn unquote(quoted: &str) -> Text {
    let quote = &quoted[..1];
    let inner = &quoted[1..quoted.len() - 1];
    if inner.contains(quote) { inner.replace(&quote.repeat(2), quote).into() } else { inner.into() }
}
