//! Cuts text into tokens, and tokens into statements.

use logos::Logos;

use super::over_limit;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::limits;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0C\u{A0}\u{FEFF}]+")]
#[logos(skip(r"--[^\r\n]*", allow_greedy = true))]
pub(super) enum Kind {
    #[regex(r"[\p{L}_][\p{L}\p{M}0-9_]*")]
    Word,
    #[token("\"", |lexer| closed(lexer, '"'))]
    QuotedName,
    #[token("'", |lexer| closed(lexer, '\''))]
    Text,
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")]
    Number,
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)[a-zA-Z]+")]
    Duration,
    #[regex(r"<=|>=|<>|!=|\|\||::|[\[\](){},.:+*/%^?=<>-]")]
    Symbol,
    #[token(";")]
    End,
}

/// Takes text up to the closing quote. A doubled quote stands for itself.
fn closed(lexer: &mut logos::Lexer<'_, Kind>, quote: char) -> bool {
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

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub(super) kind: Kind,
    pub(super) span: Span,
}

pub(super) struct Lexer<'a>(logos::Lexer<'a, Kind>);

impl<'a> Lexer<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self(Kind::lexer(source))
    }

    /// Fills `tokens` with the next statement. They close with `End`, even where the last `;` is left out.
    pub(super) fn next_statement(&mut self, tokens: &mut Vec<Token>) -> Option<Result<()>> {
        tokens.clear();
        let mut mistake = None;
        while let Some(kind) = self.0.next() {
            let span = Span { start: self.0.span().start, end: self.0.source().ceil_char_boundary(self.0.span().end) };
            match kind {
                Ok(Kind::End) if tokens.is_empty() && mistake.is_none() => {}
                Ok(Kind::End) => {
                    tokens.push(Token { kind: Kind::End, span });
                    return Some(mistake.map_or(Ok(()), Err));
                }
                _ if mistake.is_some() => {}
                Err(()) => mistake = Some(stray(&self.0.source()[span.start..], span)),
                Ok(_) if tokens.first().is_some_and(|first| span.end - first.span.start > limits::STATEMENT_BYTES) => {
                    let limit = format!("{} bytes", limits::STATEMENT_BYTES);
                    mistake = Some(over_limit(tokens[0].span, "this statement is too long", limit));
                }
                Ok(kind) => tokens.push(Token { kind, span }),
            }
        }
        if let Some(mistake) = mistake {
            return Some(Err(mistake));
        }
        let end = tokens.last()?.span.end;
        tokens.push(Token { kind: Kind::End, span: Span { start: end, end } });
        Some(Ok(()))
    }
}

fn stray(rest: &str, span: Span) -> Diagnostic {
    match rest.chars().next().unwrap_or_default() {
        quote @ ('\'' | '"') => Diagnostic::error(span, format!("this {quote} is never closed")),
        quote @ ('‘' | '’' | '“' | '”' | '`') => {
            Diagnostic::error(span, format!("unexpected character {quote}"))
                .help("write text in straight single quotes, and a name in straight double quotes")
        }
        symbol @ ('&' | '|' | '!') => Diagnostic::error(span, format!("unexpected character {symbol:?}"))
            .help("conditions are combined with AND, OR and NOT"),
        other => Diagnostic::error(span, format!("unexpected character {other:?}")),
    }
}
