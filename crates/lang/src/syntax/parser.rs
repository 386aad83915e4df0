//! The recursive-descent parser's position in one statement, and the primitives that the grammar is built from.
//! The other files of `syntax` add the grammar as further methods of [`Parser`].

use std::ops::Range;

use surmise_event::{Duration, StableHasher, Text, Type, Value, parse_prefixed_int};

use super::ast::{Name, Spanned};
use super::lexer::{Token, TokenKind};
use super::over_limit;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;

/// The words that cannot be bare names. Never add one: a program that uses it as a name would stop working.
const RESERVED: [&str; 15] = [
    "AND", "AS", "CASE", "CREATE", "DISTINCT", "ELSE", "FALSE", "FROM", "NOT", "NULL", "OR", "SELECT", "THEN", "TRUE",
    "WHERE",
];

/// The names of types. The first seven are canonical and appear in errors, and the rest are SQL's synonyms.
const TYPES: [(&str, Type); 13] = [
    ("TEXT", Type::Text),
    ("INT", Type::Int),
    ("FLOAT", Type::Float),
    ("BOOL", Type::Bool),
    ("TIMESTAMP", Type::Timestamp),
    ("DURATION", Type::Duration),
    ("INET", Type::Inet),
    ("VARCHAR", Type::Text),
    ("INTEGER", Type::Int),
    ("BIGINT", Type::Int),
    ("DOUBLE", Type::Float),
    ("BOOLEAN", Type::Bool),
    ("INTERVAL", Type::Duration),
];

/// Parses the tokens of one statement. A "word" in its methods is a keyword or a symbol, in any letter case.
///
/// `next_is` and `peek_is` only look. An `eat` method consumes a word if it is there, and an `expect` method fails if
/// it is not. A method that is named for a part of the grammar consumes that part.
pub(super) struct Parser<'a, 't> {
    source: &'a str,
    /// The statement's tokens, of which the last is `End`.
    tokens: &'t [Token],
    /// The index of the next token.
    position: usize,
    /// How many expressions are being parsed, one inside the other.
    pub(super) nesting: usize,
    /// How many terms the statement's expressions have so far.
    pub(super) terms: usize,
    /// The positions of the clauses that change no row.
    pub(super) inert_tokens: Vec<Range<usize>>,
}

impl<'a, 't> Parser<'a, 't> {
    pub(super) fn new(source: &'a str, tokens: &'t [Token]) -> Self {
        Self { source, tokens, position: 0, nesting: 0, terms: 0, inert_tokens: Vec::new() }
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    /// The token `distance` after the next one. Past the end, it is `End`.
    pub(super) fn peek(&self, distance: usize) -> Token {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    /// The kind of the next token.
    pub(super) fn kind(&self) -> TokenKind {
        self.peek(0).kind
    }

    /// The span of the next token.
    pub(super) fn span(&self) -> Span {
        self.peek(0).span
    }

    /// The span of the token that was consumed last.
    pub(super) fn last_span(&self) -> Span {
        self.tokens[self.position.saturating_sub(1)].span
    }

    pub(super) fn text(&self, span: Span) -> &'a str {
        &self.source[span.start..span.end]
    }

    /// Consumes the next token, and returns its span.
    pub(super) fn advance(&mut self) -> Span {
        let span = self.span();
        self.position = (self.position + 1).min(self.tokens.len() - 1);
        span
    }

    /// Whether the token `distance` ahead is this word. A quoted name or text never matches, because of its quotes.
    #[inline(always)]
    pub(super) fn peek_is(&self, distance: usize, word: &str) -> bool {
        let span = self.peek(distance).span;
        self.source.as_bytes()[span.start..span.end].eq_ignore_ascii_case(word.as_bytes())
    }

    #[inline]
    pub(super) fn next_is(&self, word: &str) -> bool {
        self.peek_is(0, word)
    }

    #[inline]
    pub(super) fn eat(&mut self, word: &str) -> bool {
        self.eat_words(&[word])
    }

    /// Consumes the words if they all come next, and otherwise consumes nothing.
    #[inline]
    pub(super) fn eat_words(&mut self, words: &[&str]) -> bool {
        let seen = words.iter().enumerate().all(|(distance, word)| self.peek_is(distance, word));
        if seen {
            self.position += words.len();
        }
        seen
    }

    pub(super) fn expect_word(&mut self, word: &str) -> Result<()> {
        self.expect_one_of(&[(word, ())])
    }

    /// Consumes the first of the words that comes next, and returns the value paired with it.
    pub(super) fn eat_one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.eat(word)).map(|&(_, meaning)| meaning)
    }

    pub(super) fn expect_one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.eat_one_of(choices)
            .ok_or_else(|| self.unexpected_word(&choices.iter().map(|(word, _)| *word).collect::<Vec<_>>()))
    }

    /// The error for a next token that is none of `words`, with a suggestion if it looks like a misspelling of one.
    pub(super) fn unexpected_word(&self, words: &[&str]) -> Diagnostic {
        let quoted: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
        let expected = match quoted.split_last() {
            Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
            _ => quoted.concat(),
        };
        match self.kind() {
            TokenKind::Word if !self.next_is("CREATE") => {
                self.unexpected(&expected).suggest(self.text(self.span()), words.iter().copied())
            }
            _ => self.unexpected(&expected),
        }
    }

    /// The error "expected ..., but found ..." for the next token, with help for habits from other languages.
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
            _ if self.next_is("CREATE") => error.help("end the statement before this one with `;`"),
            ("==", _) => error.help("equality is written with one `=`"),
            (_, "~") => error.help("a regular expression is tested with MATCHES"),
            (_, "#") => error.help("a comment starts with `--`"),
            ("/*", _) => error.help("a comment starts with `--`"),
            (_, "/") if self.peek_is(1, "*") => error.help("a comment starts with `--`"),
            _ => error,
        }
    }

    /// Whether the token `distance` ahead is a quoted name, or a word that is not reserved.
    pub(super) fn is_name_at(&self, distance: usize) -> bool {
        match self.peek(distance).kind {
            TokenKind::Word => !RESERVED.iter().any(|word| self.peek_is(distance, word)),
            kind => kind == TokenKind::QuotedName,
        }
    }

    /// Parses a name that is not a reserved word. `expected` describes the name in an error.
    pub(super) fn name(&mut self, expected: &str) -> Result<Name> {
        if !self.is_name_at(0) {
            let error = self.unexpected(expected);
            let word = self.text(self.span());
            let is_reserved = self.kind() == TokenKind::Word && error.help.is_none();
            return Err(if is_reserved {
                error.help(format!("`{word}` is reserved; as a name, write \"{word}\""))
            } else {
                error
            });
        }
        self.any_name(expected)
    }

    /// Parses a name in a position where even a reserved word can mean nothing else.
    pub(super) fn any_name(&mut self, expected: &str) -> Result<Name> {
        let text = match self.kind() {
            TokenKind::Word => self.text(self.span()).into(),
            TokenKind::QuotedName => unquote(self.text(self.span())),
            _ => return Err(self.unexpected(expected)),
        };
        let span = self.advance();
        if text.len() > limits::MAX_NAME_BYTES {
            return Err(over_limit(span, "this name is too long", format!("{} bytes", limits::MAX_NAME_BYTES)));
        }
        if text.is_empty() || text.contains(char::is_control) {
            return Err(Diagnostic::error(span, "a name cannot be empty or hold control characters"));
        }
        Ok(Name { text, span })
    }

    pub(super) fn quoted_text(&mut self, expected: &str) -> Result<Spanned<Text>> {
        if self.kind() != TokenKind::Text {
            return Err(self.unexpected(expected));
        }
        let span = self.advance();
        Ok(Spanned { value: unquote(self.text(span)), span })
    }

    pub(super) fn next_is_interval(&self) -> bool {
        self.next_is("INTERVAL") && self.peek(1).kind == TokenKind::Text
    }

    /// Parses SQL's `INTERVAL '10' SECOND`.
    fn interval(&mut self) -> Result<Duration> {
        let start = self.advance();
        let amount = self.quoted_text("a number in quotes")?;
        let units = [("MILLISECOND", "ms"), ("SECOND", "s"), ("MINUTE", "m"), ("HOUR", "h"), ("DAY", "d")];
        let plural = units.iter().find(|(word, _)| self.eat(&format!("{word}S")));
        let unit = plural.map_or_else(|| self.expect_one_of(&units), |(_, unit)| Ok(*unit))?;
        // A precision says how many digits the number may have, and so changes no length.
        if self.next_is("(") && self.peek(1).kind == TokenKind::Number {
            self.parenthesized(|parser| parser.count("digits"))?;
        }
        let digits = amount.value.trim();
        let is_number =
            digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') && digits.parse::<f64>().is_ok();
        if !is_number || self.next_is("TO") && self.peek(1).kind == TokenKind::Word {
            return Err(Diagnostic::error(
                amount.span,
                "an INTERVAL has one number that is not negative, and one unit",
            )
            .help("write it as in INTERVAL '90' SECOND"));
        }
        limited_duration(&format!("{digits}{unit}"), start.to(self.last_span()))
    }

    pub(super) fn duration(&mut self) -> Result<Duration> {
        if self.next_is_interval() {
            return self.interval();
        }
        if self.kind() != TokenKind::Duration {
            return Err(self.unexpected("a duration such as 250ms, 1.5s, 15m, 2h or 7d"));
        }
        let span = self.advance();
        let text = self.text(span);
        if Duration::parse(&format!("1{}", text.trim_start_matches(|c: char| !c.is_ascii_alphabetic()))).is_none() {
            return Err(
                Diagnostic::error(span, "this duration has no known unit").help("the units are us, ms, s, m, h and d")
            );
        }
        limited_duration(text, span)
    }

    /// Parses an INT, or else a FLOAT. `negative` says that the caller has consumed a minus sign.
    pub(super) fn number(&mut self, negative: bool) -> Result<Value> {
        if self.kind() != TokenKind::Number {
            return Err(self.unexpected("a number"));
        }
        let span = self.advance();
        let text = self.text(span);
        if matches!(text.as_bytes(), [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..]) {
            let sign = if negative { "-" } else { "" };
            return parse_prefixed_int(&format!("{sign}{text}")).map(Value::Int).ok_or_else(|| {
                Diagnostic::error(span, "this is not a whole number of 64 bits, such as 0x1F, 0o17 or 0b101")
            });
        }
        let whole =
            text.parse::<i128>().ok().and_then(|whole| i64::try_from(if negative { -whole } else { whole }).ok());
        let fraction = || text.parse::<f64>().map(|number| Value::float(if negative { -number } else { number }));
        match whole.map(Value::Int).or_else(|| fraction().ok()) {
            None | Some(Value::Null) => Err(Diagnostic::error(span, "this number is too large for a FLOAT")),
            Some(number) => Ok(number),
        }
    }

    /// Parses a whole number of repeats or rows. `what` names them in an error.
    pub(super) fn count(&mut self, what: &str) -> Result<u32> {
        match self.number(false)? {
            Value::Int(count) if (0..=limits::MAX_REPEATS.into()).contains(&count) => Ok(count as u32),
            Value::Int(_) => Err(over_limit(self.last_span(), &format!("too many {what}"), limits::MAX_REPEATS)),
            _ => Err(Diagnostic::error(self.last_span(), format!("a count of {what} must be a whole number"))),
        }
    }

    /// Parses the whole number that follows `keyword`, from 1 to `max`.
    pub(super) fn count_from_one(&mut self, keyword: &str, max: usize) -> Result<usize> {
        let start = self.span();
        let negative = self.eat("-");
        match self.number(negative)? {
            Value::Int(count) if (1..=max as i64).contains(&count) => Ok(count as usize),
            _ => {
                let message = format!("{keyword} takes a whole number from 1 to {max}");
                Err(Diagnostic::error(start.to(self.last_span()), message))
            }
        }
    }

    pub(super) fn type_name(&mut self) -> Result<Type> {
        self.eat_one_of(&TYPES).map_or_else(|| self.expect_one_of(&TYPES[..7]), Ok)
    }

    /// Parses `item, item, ...`, with at least one item.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn parenthesized<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_word("(")?;
        let inner = inside(self)?;
        self.expect_word(")")?;
        Ok(inner)
    }

    /// Parses into `slot` a clause or option that may be given only once. Its keyword has just been consumed.
    pub(super) fn parse_once<T>(
        &mut self,
        slot: &mut Option<T>,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<()> {
        if slot.is_some() {
            let word = self.text(self.last_span());
            return Err(Diagnostic::error(self.last_span(), format!("`{word}` is given twice")));
        }
        *slot = Some(read(self)?);
        Ok(())
    }

    /// Parses with `read`, and records the span of what that consumed.
    pub(super) fn spanned<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Spanned<T>> {
        let start = self.span();
        let value = read(self)?;
        Ok(Spanned { value, span: start.to(self.last_span()) })
    }

    /// A stable hash of the tokens consumed since position `start`. It ignores spacing, comments and the letter case of
    /// bare words. Row ids and placement depend on it, so it must never change.
    pub(super) fn hash_tokens_since(&self, start: usize) -> u64 {
        self.hash_tokens(start..self.position)
    }

    /// As `hash_tokens_since`, but without the clauses that change no row.
    pub(super) fn hash_effective_tokens_since(&self, start: usize) -> u64 {
        self.hash_tokens((start..self.position).filter(|index| !self.inert_tokens.iter().any(|it| it.contains(index))))
    }

    /// As `hash_tokens_since`, but without the aliases that qualify columns.
    pub(super) fn hash_unqualified_since(&self, start: usize) -> u64 {
        let is_dot = |index: usize| self.text(self.tokens[index].span) == ".";
        self.hash_tokens((start..self.position).filter(|&index| !is_dot(index) && !is_dot(index + 1)))
    }

    fn hash_tokens(&self, positions: impl Iterator<Item = usize>) -> u64 {
        let mut hasher = StableHasher::default();
        for token in positions.map(|index| &self.tokens[index]) {
            match token.kind {
                TokenKind::Word => hasher.name(self.text(token.span)),
                _ => hasher.text(self.text(token.span)),
            };
        }
        hasher.finish()
    }
}

/// The length that a number with a known unit spells.
fn limited_duration(text: &str, span: Span) -> Result<Duration> {
    Duration::parse(text)
        .filter(|&length| length <= Duration::from_secs(limits::MAX_DURATION_DAYS * 86_400))
        .ok_or_else(|| over_limit(span, "this duration is too long", format!("{}d", limits::MAX_DURATION_DAYS)))
}

/// A name as a program must write it: bare where that is safe, and otherwise in double quotes.
pub fn quote_name(name: &str) -> String {
    let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name)) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// Removes the outer quotes, and turns each doubled quote into a single one.
fn unquote(quoted: &str) -> Text {
    let quote = &quoted[..1];
    let inner = &quoted[1..quoted.len() - 1];
    if inner.contains(quote) { inner.replace(&quote.repeat(2), quote).into() } else { inner.into() }
}
