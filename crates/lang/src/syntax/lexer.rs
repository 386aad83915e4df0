//! Splits a program into statements, and each statement into tokens. Whitespace and comments are skipped.

use logos::Logos;

use super::over_limit;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;

/// The kind of a token.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0C\u{A0}\u{FEFF}]+")]
#[logos(skip(r"--[^\r\n]*", allow_greedy = true))]
pub(super) enum TokenKind {
    /// A keyword or a bare name.
    #[regex(r"[\p{L}_][\p{L}\p{M}0-9_]*")]
    Word,
    #[token("\"", |lexer| scan_quoted(lexer, '"'))]
    QuotedName,
    #[token("'", |lexer| scan_quoted(lexer, '\''))]
    Text,
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")]
    #[regex(r"0[xXoObB][0-9a-zA-Z_]*", priority = 10)]
    Number,
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)[a-zA-Z]+")]
    Duration,
    #[regex(r"<<=?|>>=?|<=|>=|<>|!=|&&|\|\||::|[\[\](){},.:+*/%^?=<>&|#~$-]")]
    Symbol,
    /// The end of a statement.
    #[token(";")]
    End,
}

/// Consumes up to the closing quote, and returns whether there was one. A doubled quote stands for itself.
fn scan_quoted(lexer: &mut logos::Lexer<'_, TokenKind>, quote: char) -> bool {
    while let Some(length) = lexer.remainder().find(quote) {
        lexer.bump(length + 1);
        if !lexer.remainder().starts_with(quote) {
            return true;
        }
        lexer.bump(1);
    }
    lexer.bump(lexer.remainder().len());
    false
}

/// A token. Its text is the span of the source.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub(super) kind: TokenKind,
    pub(super) span: Span,
}

/// Yields a program's tokens, one statement at a time.
pub(super) struct Lexer<'a>(logos::Lexer<'a, TokenKind>);

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self(TokenKind::lexer(source))
    }

    /// Fills `tokens` with the next statement, or returns `None` at the end of the program. The last token is `End`,
    /// even where the final `;` is left out. After an error, the rest of the statement is skipped.
    pub(super) fn next_statement(&mut self, tokens: &mut Vec<Token>) -> Option<Result<()>> {
        tokens.clear();
        let mut error = None;
        while let Some(kind) = self.0.next() {
            let span = Span { start: self.0.span().start, end: self.0.source().ceil_char_boundary(self.0.span().end) };
            match kind {
                Ok(TokenKind::End) if tokens.is_empty() && error.is_none() => {}
                Ok(TokenKind::End) => {
                    tokens.push(Token { kind: TokenKind::End, span });
                    return Some(error.map_or(Ok(()), Err));
                }
                _ if error.is_some() => {}
                Err(()) => error = Some(unexpected_character(&self.0.source()[span.start..], span)),
                Ok(_)
                    if tokens
                        .first()
                        .is_some_and(|first| span.end - first.span.start > limits::MAX_STATEMENT_BYTES) =>
                {
                    let limit = format!("{} bytes", limits::MAX_STATEMENT_BYTES);
                    error = Some(over_limit(tokens[0].span, "this statement is too long", limit));
                }
                Ok(kind) => tokens.push(Token { kind, span }),
            }
        }
        if let Some(error) = error {
            return Some(Err(error));
        }
        let end = tokens.last()?.span.end;
        tokens.push(Token { kind: TokenKind::End, span: Span { start: end, end } });
        Some(Ok(()))
    }
}

/// The error for text that starts no token. `rest` is the program from there on.
fn unexpected_character(rest: &str, span: Span) -> Diagnostic {
    match rest.chars().next().unwrap_or_default() {
        quote @ ('\'' | '"') => Diagnostic::error(span, format!("this {quote} is never closed")),
        quote @ ('‘' | '’' | '“' | '”' | '`') => {
            Diagnostic::error(span, format!("unexpected character {quote}"))
                .help("write text in straight single quotes, and a name in straight double quotes")
        }
        '!' => Diagnostic::error(span, "unexpected character '!'").help("conditions are combined with AND, OR and NOT"),
        other => Diagnostic::error(span, format!("unexpected character {other:?}")),
    }
}
