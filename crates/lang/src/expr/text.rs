//! The text functions. Positions count characters from 1.

use surmise_event::{Text, Value};

use crate::limits;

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
