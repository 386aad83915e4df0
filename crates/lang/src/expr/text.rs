//! The text functions, `LIKE` and regular expressions. Positions count characters from 1.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use regex_automata::meta;
use surmise_event::{Text, Value};

use crate::limits;

/// A compiled regular expression, equal to any other with the same source.
#[derive(Clone, Debug)]
pub struct Regex(Arc<CompiledRegex>);

/// The `regex` crate wraps the same engine, but does not say how much memory an expression takes.
#[derive(Debug)]
struct CompiledRegex {
    source: Box<str>,
    engine: meta::Regex,
}

impl Regex {
    /// Compiles `source`. The error is a one-line cause for a diagnostic.
    pub(crate) fn new(source: &str) -> Result<Self, String> {
        let config = meta::Config::new().nfa_size_limit(Some(limits::MAX_COMPILED_REGEX_BYTES));
        let engine = meta::Regex::builder().configure(config).build(source).map_err(|error| {
            match (error.syntax_error(), error.size_limit()) {
                (Some(syntax), _) => {
                    syntax.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
                }
                (None, Some(limit)) => format!("Compiled regex exceeds size limit of {limit} bytes."),
                (None, None) => error.to_string(),
            }
        })?;
        Ok(Self(Arc::new(CompiledRegex { source: source.into(), engine })))
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.0.engine.memory_usage()
    }

    /// An upper bound on the character classes that compiling `source` would have to extend to both letter cases.
    pub(crate) fn caseless_classes(source: &str) -> usize {
        let sets_flag = |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
        if !source.split("(?").skip(1).any(sets_flag) {
            return 0;
        }
        ["[", "\\p", "\\P", "&&", "--", "~~"].iter().map(|opening| source.matches(opening).count()).sum()
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub(super) fn is_found_in(&self, text: &str) -> bool {
        self.0.engine.is_match(text)
    }

    /// The number of capture groups, not counting the whole match.
    pub(crate) fn groups(&self) -> u32 {
        self.0.engine.captures_len() as u32 - 1
    }

    /// The text of a capture group in the first match. Group 0 is the whole match.
    pub(super) fn extract(&self, text: &str, group: u32) -> Option<Text> {
        let mut captures = self.0.engine.create_captures();
        self.0.engine.captures(text, &mut captures);
        Some(text[captures.get_group(group as usize)?].into())
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl Eq for Regex {}

impl Hash for Regex {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source().hash(state);
    }
}

/// SQL's `LIKE`: `%` matches any text, `_` matches any character, and a backslash escapes the next character.
pub(super) fn like(text: &str, pattern: &str) -> bool {
    let mut text = text.chars();
    let mut pattern = pattern.chars();
    // On a mismatch, only the latest `%` takes one more character: it can take whatever an earlier `%` could have.
    // `retry` has the text and the pattern that follow it.
    let mut retry = None;
    loop {
        let fits = match pattern.next() {
            Some('%') if pattern.as_str().is_empty() => return true,
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some('\\') => text.next() == pattern.next().or(Some('\\')),
            Some(plain) => text.next() == Some(plain),
            None if text.as_str().is_empty() => return true,
            None => false,
        };
        if !fits {
            let Some((from, rest)) = &mut retry else { return false };
            if from.next().is_none() {
                return false;
            }
            text = from.clone();
            pattern = rest.clone();
        }
    }
}

/// The value as `CAST(... AS TEXT)` gives it.
pub(super) fn to_text(value: &Value) -> Text {
    match value {
        Value::Null => Text::default(),
        Value::Text(text) => text.clone(),
        Value::Bool(truth) => truth.to_string().into(),
        Value::Float(number) => format!("{number:?}").trim_end_matches(".0").into(),
        Value::Timestamp(time) => time.to_string().into(),
        Value::Inet(inet) => inet.to_string().into(),
        other => other.to_string().into(),
    }
}

/// Joins the parts as text. The result is `None` if it would be over the limit for a computed text.
pub(super) fn concatenate(parts: impl Iterator<Item = Value>) -> Option<Text> {
    let mut whole = Text::default();
    for part in parts {
        whole.push_str(&to_text(&part));
        if whole.len() > limits::MAX_COMPUTED_TEXT_BYTES {
            return None;
        }
    }
    Some(whole)
}

/// The characters from `start` up to but without `end`, as far as the text has them.
pub(super) fn between(text: &str, start: i64, end: i64) -> Text {
    let start = start.max(1);
    let wanted = usize::try_from(end.saturating_sub(start)).unwrap_or(0);
    text.chars().skip(start as usize - 1).take(wanted).collect()
}

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// `REPLACE`. The result is `None` if it would be over the limit for a computed text.
pub(super) fn replace(text: &str, old: &str, new: &str) -> Option<Text> {
    if old.is_empty() {
        return Some(text.into());
    }
    let growth = text.matches(old).count() * new.len().saturating_sub(old.len());
    (text.len() + growth <= limits::MAX_COMPUTED_TEXT_BYTES).then(|| text.replace(old, new).into())
}

/// `SPLIT_PART`. Parts count from 1, or from the end if `position` is negative. Position 0 gives `None`.
pub(super) fn split_part(text: &str, separator: &str, position: i64) -> Option<Text> {
    let skipped = position.unsigned_abs().checked_sub(1)? as usize;
    let part = match (separator, position > 0) {
        ("", _) => (skipped == 0).then_some(text),
        (_, true) => text.split(separator).nth(skipped),
        (_, false) => text.rsplit(separator).nth(skipped),
    };
    Some(part.unwrap_or_default().into())
}
