//! The quick way through a JSON object, for what nearly every record is: one line, with names spelt as declared.
//! It expects each key before reading it, and takes text and digits eight bytes at a time.
//!
//! Invariant: it either gives the values that `json::read` gives, or gives up. It reports no errors.

use serde::Deserialize;
use serde::de::IgnoredAny;
use surmise_event::{Column, Text, Timestamp, Value};

use crate::convert::{self, Misfit};
use crate::fields::{Field, Fields, Target};

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

pub(crate) const POWERS_OF_TEN: [u64; 20] = {
    let (mut powers, mut exponent) = ([1; 20], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Reads the object at `at` into `values`, which are null. Returns where it ends, or with `FIRST_ONLY`, where the
/// first field that a column reads does.
#[inline(always)]
pub(crate) fn object<const FIRST_ONLY: bool>(
    text: &str,
    at: usize,
    fields: &Fields,
    columns: &[Column],
    values: &mut [Value],
) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut expected) = (past(bytes, at, b'{')?, 0);
    loop {
        at = past_blanks(bytes, at);
        let opened = |field: &Field| field.opening.strip_from(bytes.get(at..)?);
        let field = match fields.list.get(expected) {
            Some(field) if let Some(rest) = opened(field) => {
                (at, expected) = (bytes.len() - rest.len(), expected + 1);
                Some(field)
            }
            _ => {
                let found;
                (found, at) = any_key(text, at, fields)?;
                expected = found.map_or(expected, |index| index + 1);
                found.map(|index| &fields.list[index])
            }
        };
        at = past_blanks(bytes, at);
        at = match field {
            Some(field) if FIRST_ONLY => return content::<true>(text, at, field, columns, values),
            Some(field) => content::<false>(text, at, field, columns, values)?,
            None => skip(text, at)?,
        };
        match past(bytes, at, b',') {
            Some(next) => at = next,
            None => return past(bytes, at, b'}'),
        }
    }
}

/// The field that the key at `at` names, and where its colon ends.
#[inline(never)]
pub(crate) fn any_key(text: &str, at: usize, fields: &Fields) -> Option<(Option<usize>, usize)> {
    let (key, end) = plain_text(text, at)?;
    let found = match fields.find(key) {
        Some((_, false)) => return None,
        found => found.map(|(index, _)| index),
    };
    Some((found, past(text.as_bytes(), end, b':')?))
}

#[inline(always)]
pub(crate) fn content<const FIRST_ONLY: bool>(
    text: &str,
    at: usize,
    field: &Field,
    columns: &[Column],
    values: &mut [Value],
) -> Option<usize> {
    let bytes = text.as_bytes();
    match field.target {
        Target::Text(column) if let Some((found, end)) = plain_text(text, at) => {
            // The same either way, but a short one is then made in registers.
            match found.len() <= size_of::<Text>() {
                true => values[column].set(|| Value::Text(found.into())),
                false => values[column] = Value::Text(found.into()),
            }
            Some(end)
        }
        Target::Int(column) if let Some((Number::Whole(found), end)) = number(bytes, at) => {
            values[column].set(|| Value::Int(found));
            Some(end)
        }
        Target::Float(column) if let Some((found, end)) = number(bytes, at) => {
            values[column].set(|| Value::Float(found.as_float()));
            Some(end)
        }
        Target::Epoch(column, unit) if let Some((Number::Whole(count), end)) = number(bytes, at) => {
            let time = Timestamp::from_micros(unit.whole_to_micros(count)?)?;
            values[column].set(|| Value::Timestamp(time));
            Some(end)
        }
        _ => any_content::<FIRST_ONLY>(text, at, field, columns, values),
    }
}

#[inline(never)]
fn any_content<const FIRST_ONLY: bool>(
    text: &str,
    at: usize,
    field: &Field,
    columns: &[Column],
    values: &mut [Value],
) -> Option<usize> {
    let rest = text.as_bytes().get(at..)?;
    if rest.starts_with(b"{") && !field.inner.list.is_empty() {
        return object::<FIRST_ONLY>(text, at, &field.inner, columns, values);
    }
    let mut fill = |end: usize, convert: &dyn Fn(&Column) -> Result<Value, Misfit>| {
        for &column in &field.columns {
            values[column] = convert(&columns[column]).ok()?;
        }
        Some(end)
    };
    match rest {
        [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
        [b't', b'r', b'u', b'e', ..] => fill(at + 4, &|column| convert::from_bool(column, true)),
        [b'f', b'a', b'l', b's', b'e', ..] => fill(at + 5, &|column| convert::from_bool(column, false)),
        [b'"', ..] => match plain_text(text, at) {
            Some((found, end)) => fill(end, &|column| convert::from_text(column, found)),
            None => parsed::<String>(text, at)
                .and_then(|(found, end)| fill(end, &|column| convert::from_text(column, &found))),
        },
        _ => match number(text.as_bytes(), at)? {
            (Number::Whole(found), end) => fill(end, &|column| convert::from_int(column, found)),
            (Number::Fraction(found), end) => fill(end, &|column| convert::from_float(column, found)),
        },
    }
}

#[inline(never)]
pub(crate) fn skip(text: &str, at: usize) -> Option<usize> {
    let simple = plain_text(text, at).map(|(_, end)| end).or_else(|| Some(number(text.as_bytes(), at)?.1));
    simple.or_else(|| Some(parsed::<IgnoredAny>(text, at)?.1))
}

/// Leaves one value to the full parser, which is not let past the end of the line.
fn parsed<'a, T: Deserialize<'a>>(text: &'a str, at: usize) -> Option<(T, usize)> {
    let rest = text.get(at..)?;
    let line = &rest[..memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())];
    let mut found = serde_json::Deserializer::from_str(line).into_iter();
    Some((found.next()?.ok()?, at + found.byte_offset()))
}

#[inline(always)]
pub(crate) fn past_blanks(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at) == Some(&b' ') {
        at += 1;
    }
    at
}

#[inline(always)]
pub(crate) fn past(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    if bytes.get(at) == Some(&wanted) {
        return Some(at + 1);
    }
    let at = past_blanks(bytes, at);
    (bytes.get(at) == Some(&wanted)).then_some(at + 1)
}

/// The text's end counts as one.
#[inline(always)]
pub(crate) fn past_line_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'\n', ..] => Some(at + 1),
        [b'\r', b'\n', ..] => Some(at + 2),
        [] => Some(at),
        _ => None,
    }
}

/// Eight bytes, the first lowest, with zeros past the end.
#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    match bytes.get(at..).and_then(<[u8]>::first_chunk) {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes.iter().skip(at).rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Sets the high bit of the first byte that is under `limit`. Later bytes may be marked wrongly.
#[inline(always)]
fn first_under(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

/// A string that has no escapes, and where its closing quote ends.
#[inline(always)]
fn plain_text(text: &str, at: usize) -> Option<(&str, usize)> {
    let bytes = text.as_bytes();
    if bytes.get(at) != Some(&b'"') {
        return None;
    }
    let mut end = at + 1;
    loop {
        let word = word(bytes, end);
        let equal = |byte: u8| first_under(word ^ (ONES * u64::from(byte)), 1);
        match equal(b'"') | equal(b'\\') | first_under(word, b' ') {
            0 => end += 8,
            stops => break end += stops.trailing_zeros() as usize / 8,
        }
    }
    if bytes.get(end) == Some(&b'"') { Some((text.get(at + 1..end)?, end + 1)) } else { None }
}

#[derive(Clone, Copy)]
enum Number {
    Whole(i64),
    Fraction(f64),
}

impl Number {
    #[inline(always)]
    fn as_float(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Fraction(number) => number,
        }
    }
}

/// Turns each byte that is a digit into its value, and any other into more than 9.
#[inline(always)]
pub(crate) fn digit_values(word: u64) -> u64 {
    word ^ (ONES * u64::from(b'0'))
}

/// How many of these values, from the first on, are those of digits.
#[inline(always)]
pub(crate) fn digit_count(values: u64) -> usize {
    ((values.wrapping_add(ONES * (0x80 - 10)) | values) & HIGH_BITS).trailing_zeros() as usize / 8
}

/// The number that the first `count` values spell. There is at least one.
#[inline(always)]
pub(crate) fn joined(values: u64, count: usize) -> u64 {
    // Neighbours are joined three times over: into pairs, fours and the whole.
    let singles = values << (64 - 8 * count);
    let pairs = (singles.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Appends the digits at `at` to `number`, which wraps past 19 of them. Returns it, and where they end.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, mut number: u64) -> (u64, usize) {
    loop {
        let values = digit_values(word(bytes, at));
        let count = digit_count(values);
        if count == 0 {
            return (number, at);
        }
        number = number.wrapping_mul(POWERS_OF_TEN[count]).wrapping_add(joined(values, count));
        at += count;
        if count < 8 {
            return (number, at);
        }
    }
}

#[inline(always)]
fn number(bytes: &[u8], start: usize) -> Option<(Number, usize)> {
    let is_negative = bytes.get(start) == Some(&b'-');
    let first = start + usize::from(is_negative);
    let (whole, point) = digits(bytes, first, 0);
    let length = point - first;
    if length == 0 || (length > 1 && bytes[first] == b'0') {
        return None;
    }
    match bytes.get(point) {
        Some(b'.') => {
            let (all, end) = digits(bytes, point + 1, whole);
            let decimals = end - point - 1;
            if decimals == 0 {
                return None;
            }
            if length + decimals > 15 || matches!(bytes.get(end), Some(b'e' | b'E')) {
                return long_fraction(bytes, start, end);
            }
            // Both are exact as floats, so their quotient is rounded correctly.
            let size = all as i64 as f64 / POWERS_OF_TEN[decimals] as i64 as f64;
            Some((Number::Fraction(if is_negative { -size } else { size }), end))
        }
        Some(b'e' | b'E') => long_fraction(bytes, start, point),
        // The full parser reads -0 as a fraction.
        _ if length > 19 || (is_negative && whole == 0) => None,
        _ => i64::try_from(whole).ok().map(|size| (Number::Whole(if is_negative { -size } else { size }), point)),
    }
}

/// `end` is where its exponent starts, if it has one.
#[inline(never)]
fn long_fraction(bytes: &[u8], start: usize, mut end: usize) -> Option<(Number, usize)> {
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits(bytes, end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))), 0).1;
    }
    let found: f64 = std::str::from_utf8(&bytes[start..end]).ok()?.parse().ok()?;
    found.is_finite().then_some((Number::Fraction(found), end))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use surmise_event::{Schema, Spelling, Type, Unit};

    use super::*;
    use crate::mould::Mould;

    const KEYS: [&str; 10] = ["ts", "name", "n", "x", "ok", "d", "other", "Name", "a.b", "a"];
    const ODD: &str = r#"null true false nul 0 -0 -0.0 01 1. .5 - 1e 1e+ 1E-2 2.5e3 1e999 1e-999 1.2.3 +1 0x1 "" "7" "é"
        "a\"b" "\u00e9" "\ud800" "\q" "abcdefgh" "twenty-five-bytes-or-more" "2026-01-05T09:00:00Z" "open [] [1,{"a":2}] [1,
        {} {"b":"in"} {"B":"in"} {"b":{}} 9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551617"#;

    fn value(dice: &mut Rng, odd: &[&str]) -> String {
        let run = |dice: &mut Rng| (0..dice.usize(1..21)).map(|_| dice.digit(10)).collect::<String>();
        match dice.u8(..6) {
            0 => odd[dice.usize(..odd.len())].to_owned(),
            1 => format!("{}.{}", dice.i32(-999..999), run(dice)),
            2 => format!("{:?}", f64::from_bits(dice.u64(..))),
            3 => run(dice),
            _ => (dice.i64(..) >> dice.u32(20..64)).to_string(),
        }
    }

    fn schema() -> Schema {
        let kinds = [Type::Timestamp, Type::Text, Type::Int, Type::Float, Type::Bool, Type::Duration];
        let mut columns: Vec<_> = KEYS.iter().zip(kinds).map(|(name, kind)| Column::plain(*name, kind)).collect();
        columns[0].spelling = Some(Spelling::Count(Unit::Milliseconds));
        columns.push(Column { path: vec!["a".into(), "b".into()], ..Column::plain("inner", Type::Text) });
        Schema { columns, ..Schema::default() }
    }

    #[test]
    fn a_mould_gives_the_scanners_values_or_gives_up() {
        let schema = schema();
        let (fields, odd) = (Fields::of(&schema), ODD.split_whitespace().collect::<Vec<_>>());
        let (mut moulded, mut taken) = (vec![Value::Null; schema.columns.len()], 0);
        for seed in 0..60_000 {
            let mut dice = Rng::with_seed(seed);
            let keys: Vec<_> = (0..dice.usize(1..4)).map(|_| KEYS[dice.usize(..KEYS.len())]).collect();
            let (blank, end) = (["", " ", "                "][dice.usize(..3)], ["\n", "\r\n"][dice.usize(..2)]);
            let line = |value: &mut dyn FnMut() -> String| {
                let pairs: Vec<_> = keys.iter().map(|key| format!("\"{key}\":{blank}{}", value())).collect();
                format!("{{{}}}{end}{}", pairs.join(","), " ".repeat(seed as usize % 40))
            };
            let text = line(&mut || match dice.u8(..4) {
                0 => format!("{}.{:02}", dice.u32(..) >> dice.u32(8..32), dice.u32(..) >> dice.u32(16..32)),
                1 => format!("\"{}\"", ["a", "é", "\t", "\\n"][dice.usize(..4)].repeat(dice.usize(..18))),
                _ => value(&mut dice, &odd),
            });
            let mould = Mould::of(&line(&mut || "0".to_owned()), &fields, &schema.columns);
            if let Some(length) = mould.and_then(|mould| mould.read(&text, &mut moulded)) {
                let mut scanned = vec![Value::Null; schema.columns.len()];
                let end = object::<false>(&text, 0, &fields, &schema.columns, &mut scanned);
                assert_eq!(end.and_then(|end| past_line_end(text.as_bytes(), end)), Some(length), "{text}");
                assert_eq!(format!("{moulded:?}"), format!("{scanned:?}"), "{text}");
                taken += 1;
            }
        }
        assert!(taken > 5_000, "it took only {taken} records");
    }

    #[test]
    fn gives_the_full_parsers_values_or_gives_up() {
        let schema = schema();
        let (fields, odd) = (Fields::of(&schema), ODD.split_whitespace().collect::<Vec<_>>());
        let mut taken = 0;
        for seed in 0..60_000 {
            let mut dice = Rng::with_seed(seed);
            let mut text = "{".to_owned();
            for place in 0..dice.usize(1..4) {
                let key = KEYS[if dice.bool() { place } else { dice.usize(..KEYS.len()) }];
                let [a, b, c] = [0; 3].map(|_| ["", "", "", "", "", "", " ", " ", " ", "\t"][dice.usize(..10)]);
                text += &format!("{}{a}\"{key}\"{b}:{c}{}", if place == 0 { "" } else { "," }, value(&mut dice, &odd));
            }
            text += ["}", "}", "}", " }", ",}", ""][dice.usize(..6)];
            let [mut quick, mut full] = [0; 2].map(|_| vec![Value::Null; schema.columns.len()]);
            if object::<false>(&text, 0, &fields, &schema.columns, &mut quick) == Some(text.len()) {
                assert_eq!(crate::json::read(&text, &schema, &fields, &mut full), Ok(()), "{text}");
                assert_eq!(format!("{quick:?}"), format!("{full:?}"), "{text}");
                taken += 1;
            }
        }
        assert!(taken > 5_000, "it took only {taken} records");
    }
}
