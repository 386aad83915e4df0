//! The grammar of `ANY`, `SOME` and `ALL` after an operator, as in `path LIKE ANY (ARRAY['/a/%', '/b/%'])`.
//! The parser rewrites each as an `OR` or an `AND` of single tests, or as an `IN`.

use surmise_event::{Text, Value};

use super::ast::{ExprKind, ExprNode};
use super::lexer::TokenKind;
use super::parser::Parser;
use crate::diagnostic::{Diagnostic, Result};
use crate::expr::Comparison;

/// How many of the items must pass the test.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AnyOrAll {
    Any,
    All,
}

impl Parser<'_, '_> {
    /// Consumes `ANY`, `SOME` or `ALL` if one comes next. Without a parenthesis after it, the word is a column's name.
    pub(super) fn any_or_all(&mut self) -> Option<AnyOrAll> {
        let words = [("ANY", AnyOrAll::Any), ("SOME", AnyOrAll::Any), ("ALL", AnyOrAll::All)];
        if self.peek_is(1, "(") { self.eat_one_of(&words) } else { None }
    }

    /// Parses the list after `ANY` or `ALL`. As in PostgreSQL, `negated` applies to the test of each item.
    pub(super) fn test_of_each(
        &mut self,
        subject: ExprNode,
        test: ExprKind,
        negated: bool,
        needed: AnyOrAll,
    ) -> Result<ExprNode> {
        let start = subject.span;
        let is_array = self.peek_is(1, "ARRAY") && self.peek_is(2, "[");
        let mut items = self.parenthesized(|parser| parser.items(&test))?;
        if let (ExprKind::Compare(Comparison::Equal), AnyOrAll::Any)
        | (ExprKind::Compare(Comparison::NotEqual), AnyOrAll::All) = (&test, needed)
        {
            let may_be_list = !is_array
                && matches!(&items[..], [only] if !matches!(only.kind, ExprKind::Literal(_) | ExprKind::Untyped(_)));
            items.insert(0, subject);
            let membership = self.node(if may_be_list { ExprKind::EqualsAny } else { ExprKind::In }, items, start)?;
            return self.negated_if(needed == AnyOrAll::All, membership);
        }
        let mut tests = Vec::new();
        for item in items {
            let span = item.span;
            let sides = vec![self.copy(&subject)?, item];
            let single = ExprNode { span, ..self.node(test.clone(), sides, span)? };
            tests.push(self.negated_if(negated, single)?);
        }
        if tests.len() == 1 {
            return Ok(ExprNode { span: start.to(self.last_span()), ..tests.remove(0) });
        }
        self.node(if needed == AnyOrAll::Any { ExprKind::Or } else { ExprKind::And }, tests, start)
    }

    /// Parses `ARRAY[a, b]`, `a, b` or `'{a,b}'`.
    fn items(&mut self, test: &ExprKind) -> Result<Vec<ExprNode>> {
        if self.eat_words(&["ARRAY", "["]) {
            let items = self.list(Self::expression)?;
            self.expect_word("]")?;
            return Ok(items);
        }
        let written = self.text(self.span());
        if !(self.kind() == TokenKind::Text
            && written.starts_with("'{")
            && written.ends_with("}'")
            && self.peek_is(1, ")"))
        {
            return self.list(Self::expression);
        }
        let array = self.quoted_text("an array")?;
        let items = array_items(&array.value[1..array.value.len() - 1]).ok_or_else(|| {
            Diagnostic::error(array.span, r#"this is not an array of one or more items, such as '{a,"b,c"}'"#)
                .help("one text in braces is written as ARRAY['{...}']")
        })?;
        let kind = |item| match item {
            None => ExprKind::Literal(Value::Null),
            Some(text) if matches!(test, ExprKind::Compare(_)) => ExprKind::Untyped(text),
            Some(text) => ExprKind::Literal(Value::Text(text)),
        };
        items.into_iter().map(|item| self.node(kind(item), Vec::new(), array.span)).collect()
    }
}

/// Splits what stands between the braces of PostgreSQL's text for an array. An item of `None` is null.
fn array_items(mut rest: &str) -> Option<Vec<Option<Text>>> {
    let mut items = Vec::new();
    loop {
        let (item, after) = array_item(rest.trim_ascii_start())?;
        items.push(item);
        match after.trim_ascii_start() {
            "" => return Some(items),
            more => rest = more.strip_prefix(',')?,
        }
    }
}

/// The item that `text` starts with, and the text after it. A backslash escapes the next character.
fn array_item(text: &str) -> Option<(Option<Text>, &str)> {
    let is_quoted = text.starts_with('"');
    let ends: &[char] = if is_quoted { &['"'] } else { &[',', '"', '{', '}'] };
    let mut characters = text[usize::from(is_quoted)..].chars();
    let mut item = Text::default();
    // The item's length up to its last escaped character. White space after that is not part of a bare item.
    let mut escaped_length = 0;
    while !characters.as_str().starts_with(ends)
        && let Some(character) = characters.next()
    {
        if character == '\\' {
            item.push(characters.next()?);
            escaped_length = item.len();
        } else {
            item.push(character);
        }
    }
    if is_quoted {
        return Some((Some(item), characters.as_str().strip_prefix('"')?));
    }
    item.truncate(item.trim_ascii_end().len().max(escaped_length));
    let is_null = escaped_length == 0 && item.eq_ignore_ascii_case("NULL");
    (!item.is_empty()).then(|| ((!is_null).then_some(item), characters.as_str()))
}
