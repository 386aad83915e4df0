//! A fast JSON reader for what nearly every record is: an object on one line, with its names in the declared letter
//! case. It predicts each key before reading it, and takes strings and digits eight bytes at a time.
//!
//! Invariant: it either gives the values that `json::read` gives, or gives up by returning `None`. It reports no
//! errors. Throughout, `at` is a byte offset in the text, and a returned offset is just past what was read.

use serde::Deserialize;
use serde::de::IgnoredAny;
use surmise_event::{Column, Text, Timestamp, Value};

use crate::convert::{self, Cause};
use crate::fields::{Field, Fields, Target};

/// A word with 1 in each byte. Multiplying it by a byte repeats that byte eight times.
const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES * 0x80;

pub(crate) const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Reads the object at `at` into `values`, which must be null, and returns the offset past the object. With
/// `FIRST_ONLY`, it stops after the first field that a column reads.
#[inline(always)]
pub(crate) fn object<const FIRST_ONLY: bool>(
    text: &str,
    at: usize,
    fields: &Fields,
    columns: &[Column],
    values: &mut [Value],
) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = skip_byte(bytes, at, b'{')?;
    let mut expected = 0;
    loop {
        at = skip_spaces(bytes, at);
        let after_key = |field: &Field| field.key_literal.strip_prefix_of(bytes.get(at..)?);
        let field = match fields.list.get(expected) {
            Some(field) if let Some(rest) = after_key(field) => {
                at = bytes.len() - rest.len();
                expected += 1;
                Some(field)
            }
            _ => {
                let (found, after_colon) = read_key(text, at, fields)?;
                at = after_colon;
                expected = found.map_or(expected, |index| index + 1);
                found.map(|index| &fields.list[index])
            }
        };
        at = skip_spaces(bytes, at);
        at = match field {
            Some(field) if FIRST_ONLY => return field_value::<true>(text, at, field, columns, values),
            Some(field) => field_value::<false>(text, at, field, columns, values)?,
            None => skip_value(text, at)?,
        };
        match skip_byte(bytes, at, b',') {
            Some(next) => at = next,
            None => return skip_byte(bytes, at, b'}'),
        }
    }
}

/// Reads the key at `at`. Returns the index of its field, if a column reads it, and the offset past its colon. It gives
/// up on a key that matches only in another letter case.
#[inline(never)]
pub(crate) fn read_key(text: &str, at: usize, fields: &Fields) -> Option<(Option<usize>, usize)> {
    let (key, end) = plain_string(text, at)?;
    let found = match fields.find(key) {
        Some((_, false)) => return None,
        found => found.map(|(index, _)| index),
    };
    Some((found, skip_byte(text.as_bytes(), end, b':')?))
}

/// Reads the value at `at` into the field's columns. The common types are converted here, without a call.
#[inline(always)]
pub(crate) fn field_value<const FIRST_ONLY: bool>(
    text: &str,
    at: usize,
    field: &Field,
    columns: &[Column],
    values: &mut [Value],
) -> Option<usize> {
    let bytes = text.as_bytes();
    match field.target {
        Target::Text(column) if let Some((found, end)) = plain_string(text, at) => {
            // Both branches store the same value, but the first lets a short text be built in registers.
            if found.len() <= size_of::<Text>() {
                values[column].set(|| Value::Text(found.into()));
            } else {
                values[column] = Value::Text(found.into());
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
            let time = Timestamp::from_micros(unit.int_to_micros(count)?)?;
            values[column].set(|| Value::Timestamp(time));
            Some(end)
        }
        _ => general_value::<FIRST_ONLY>(text, at, field, columns, values),
    }
}

/// As `field_value`, for any value and any columns. It gives up on an array.
#[inline(never)]
fn general_value<const FIRST_ONLY: bool>(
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
    let mut fill = |end: usize, convert: &dyn Fn(&Column) -> Result<Value, Cause>| {
        for &column in &field.columns {
            values[column] = convert(&columns[column]).ok()?;
        }
        Some(end)
    };
    match rest {
        [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
        [b't', b'r', b'u', b'e', ..] => fill(at + 4, &|column| convert::from_bool(column, true)),
        [b'f', b'a', b'l', b's', b'e', ..] => fill(at + 5, &|column| convert::from_bool(column, false)),
        [b'"', ..] => match plain_string(text, at) {
            Some((found, end)) => fill(end, &|column| convert::from_text(column, found)),
            None => parse_with_serde::<String>(text, at)
                .and_then(|(found, end)| fill(end, &|column| convert::from_text(column, &found))),
        },
        _ => match number(text.as_bytes(), at)? {
            (Number::Whole(found), end) => fill(end, &|column| convert::from_int(column, found)),
            (Number::Fraction(found), end) => fill(end, &|column| convert::from_float(column, found)),
        },
    }
}

/// Skips a value that no column reads.
#[inline(never)]
pub(crate) fn skip_value(text: &str, at: usize) -> Option<usize> {
    let simple = plain_string(text, at).map(|(_, end)| end).or_else(|| Some(number(text.as_bytes(), at)?.1));
    simple.or_else(|| Some(parse_with_serde::<IgnoredAny>(text, at)?.1))
}

/// Parses one value with `serde_json`, which is not allowed past the end of the line.
fn parse_with_serde<'a, T: Deserialize<'a>>(text: &'a str, at: usize) -> Option<(T, usize)> {
    let rest = text.get(at..)?;
    let line = &rest[..memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())];
    let mut found = serde_json::Deserializer::from_str(line).into_iter();
    Some((found.next()?.ok()?, at + found.byte_offset()))
}

#[inline(always)]
pub(crate) fn skip_spaces(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at) == Some(&b' ') {
        at += 1;
    }
    at
}

/// Skips any spaces and then the byte `wanted`, which must be there.
#[inline(always)]
pub(crate) fn skip_byte(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    if bytes.get(at) == Some(&wanted) {
        return Some(at + 1);
    }
    let at = skip_spaces(bytes, at);
    (bytes.get(at) == Some(&wanted)).then_some(at + 1)
}

/// Skips the line end that must be at `at`. The end of the text counts as a line end.
#[inline(always)]
pub(crate) fn skip_line_end(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'\n', ..] => Some(at + 1),
        [b'\r', b'\n', ..] => Some(at + 2),
        [] => Some(at),
        _ => None,
    }
}

/// The eight bytes from `at` on as a little-endian word, with zeros past the end of `bytes`.
#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    match bytes.get(at..).and_then(<[u8]>::first_chunk) {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes.iter().skip(at).rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Sets the high bit of the first byte of `word` that is below `limit`. Later bytes may be marked wrongly.
#[inline(always)]
fn first_byte_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

/// The contents of the string at `at`, and the offset past its closing quote. It gives up on an escape.
#[inline(always)]
fn plain_string(text: &str, at: usize) -> Option<(&str, usize)> {
    let bytes = text.as_bytes();
    if bytes.get(at) != Some(&b'"') {
        return None;
    }
    let mut end = at + 1;
    loop {
        let word = word(bytes, end);
        let equal = |byte: u8| first_byte_below(word ^ (ONES * u64::from(byte)), 1);
        match equal(b'"') | equal(b'\\') | first_byte_below(word, b' ') {
            0 => end += 8,
            stops => {
                end += stops.trailing_zeros() as usize / 8;
                break;
            }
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

/// How many leading bytes of a result of `digit_values` were digits.
#[inline(always)]
pub(crate) fn digit_count(values: u64) -> usize {
    ((values.wrapping_add(ONES * (0x80 - 10)) | values) & HIGH_BITS).trailing_zeros() as usize / 8
}

/// The number that the first `count` bytes of a result of `digit_values` spell. `count` is from 1 to 8.
#[inline(always)]
pub(crate) fn digits_to_number(values: u64, count: usize) -> u64 {
    // Neighbouring digits are combined three times over: into pairs, into fours, and into the whole number.
    let singles = values << (64 - 8 * count);
    let pairs = (singles.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// Appends the digits at `at` to `number`, which wraps past 19 digits. Returns the result and the offset past them.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize, mut number: u64) -> (u64, usize) {
    loop {
        let values = digit_values(word(bytes, at));
        let count = digit_count(values);
        if count == 0 {
            return (number, at);
        }
        number = number.wrapping_mul(POWERS_OF_TEN[count]).wrapping_add(digits_to_number(values, count));
        at += count;
        if count < 8 {
            return (number, at);
        }
    }
}

/// The JSON number at `start`, and the offset past it.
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
                return parse_float(bytes, start, end);
            }
            // Both operands are exact as floats, so their quotient is rounded correctly.
            let magnitude = all as i64 as f64 / POWERS_OF_TEN[decimals] as i64 as f64;
            Some((Number::Fraction(if is_negative { -magnitude } else { magnitude }), end))
        }
        Some(b'e' | b'E') => parse_float(bytes, start, point),
        // The general reader takes -0 as a float, and more than 19 digits may have wrapped.
        _ if length > 19 || (is_negative && whole == 0) => None,
        _ => i64::try_from(whole)
            .ok()
            .map(|magnitude| (Number::Whole(if is_negative { -magnitude } else { magnitude }), point)),
    }
}

/// Parses a float that has many digits or an exponent, with the standard library. `end` is the offset past its digits,
/// where any exponent starts.
#[inline(never)]
fn parse_float(bytes: &[u8], start: usize, mut end: usize) -> Option<(Number, usize)> {
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits(bytes, end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))), 0).1;
    }
    let found: f64 = std::str::from_utf8(&bytes[start..end]).ok()?.parse().ok()?;
    found.is_finite().then_some((Number::Fraction(found), end))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use surmise_event::{Schema, TimeFormat, Type, Unit};

    use super::*;
    use crate::line_template::LineTemplate;

    const KEYS: [&str; 10] = ["ts", "name", "n", "x", "ok", "d", "other", "Name", "a.b", "a"];
    /// Edge cases of JSON values, valid and invalid, separated by whitespace.
    const ODD_VALUES: &str = r#"null true false nul 0 -0 -0.0 01 1. .5 - 1e 1e+ 1E-2 2.5e3 1e999 1e-999 1.2.3 +1 0x1 "" "7" "é"
        "a\"b" "\u00e9" "\ud800" "\q" "abcdefgh" "twenty-five-bytes-or-more" "2026-01-05T09:00:00Z" "open [] [1,{"a":2}] [1,
        {} {"b":"in"} {"B":"in"} {"b":{}} 9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551617"#;

    fn random_value(rng: &mut Rng, odd: &[&str]) -> String {
        let run = |rng: &mut Rng| (0..rng.usize(1..21)).map(|_| rng.digit(10)).collect::<String>();
        match rng.u8(..6) {
            0 => odd[rng.usize(..odd.len())].to_owned(),
            1 => format!("{}.{}", rng.i32(-999..999), run(rng)),
            2 => format!("{:?}", f64::from_bits(rng.u64(..))),
            3 => run(rng),
            _ => (rng.i64(..) >> rng.u32(20..64)).to_string(),
        }
    }

    fn schema() -> Schema {
        let kinds = [Type::Timestamp, Type::Text, Type::Int, Type::Float, Type::Bool, Type::Duration];
        let mut columns: Vec<_> = KEYS.iter().zip(kinds).map(|(name, kind)| Column::plain(*name, kind)).collect();
        columns[0].time_format = Some(TimeFormat::Count(Unit::Milliseconds));
        columns.push(Column { path: vec!["a".into(), "b".into()], ..Column::plain("inner", Type::Text) });
        Schema { columns, ..Schema::default() }
    }

    #[test]
    fn a_line_template_gives_the_scanners_values_or_gives_up() {
        let schema = schema();
        let fields = Fields::of(&schema);
        let odd = ODD_VALUES.split_whitespace().collect::<Vec<_>>();
        let mut templated = vec![Value::Null; schema.columns.len()];
        let mut accepted = 0;
        for seed in 0..60_000 {
            let mut rng = Rng::with_seed(seed);
            let keys: Vec<_> = (0..rng.usize(1..4)).map(|_| KEYS[rng.usize(..KEYS.len())]).collect();
            let blank = ["", " ", "                "][rng.usize(..3)];
            let end = ["\n", "\r\n"][rng.usize(..2)];
            let line = |value: &mut dyn FnMut() -> String| {
                let pairs: Vec<_> = keys.iter().map(|key| format!("\"{key}\":{blank}{}", value())).collect();
                format!("{{{}}}{end}{}", pairs.join(","), " ".repeat(seed as usize % 40))
            };
            let text = line(&mut || match rng.u8(..4) {
                0 => format!("{}.{:02}", rng.u32(..) >> rng.u32(8..32), rng.u32(..) >> rng.u32(16..32)),
                1 => format!("\"{}\"", ["a", "é", "\t", "\\n"][rng.usize(..4)].repeat(rng.usize(..18))),
                _ => random_value(&mut rng, &odd),
            });
            let template = LineTemplate::of(&line(&mut || "0".to_owned()), &fields, &schema.columns);
            if let Some(length) = template.and_then(|template| template.read(&text, &mut templated)) {
                let mut scanned = vec![Value::Null; schema.columns.len()];
                let end = object::<false>(&text, 0, &fields, &schema.columns, &mut scanned);
                assert_eq!(end.and_then(|end| skip_line_end(text.as_bytes(), end)), Some(length), "{text}");
                assert_eq!(format!("{templated:?}"), format!("{scanned:?}"), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 5_000, "it took only {accepted} records");
    }

    #[test]
    fn the_scanner_gives_the_general_readers_values_or_gives_up() {
        let schema = schema();
        let fields = Fields::of(&schema);
        let odd = ODD_VALUES.split_whitespace().collect::<Vec<_>>();
        let mut accepted = 0;
        for seed in 0..60_000 {
            let mut rng = Rng::with_seed(seed);
            let mut text = "{".to_owned();
            for index in 0..rng.usize(1..4) {
                let key = KEYS[if rng.bool() { index } else { rng.usize(..KEYS.len()) }];
                let [a, b, c] = [0; 3].map(|_| ["", "", "", "", "", "", " ", " ", " ", "\t"][rng.usize(..10)]);
                text += &format!(
                    "{}{a}\"{key}\"{b}:{c}{}",
                    if index == 0 { "" } else { "," },
                    random_value(&mut rng, &odd)
                );
            }
            text += ["}", "}", "}", " }", ",}", ""][rng.usize(..6)];
            let [mut quick, mut full] = [0; 2].map(|_| vec![Value::Null; schema.columns.len()]);
            if object::<false>(&text, 0, &fields, &schema.columns, &mut quick) == Some(text.len()) {
                assert_eq!(crate::json::read(&text, &schema, &fields, &mut full), Ok(()), "{text}");
                assert_eq!(format!("{quick:?}"), format!("{full:?}"), "{text}");
                accepted += 1;
            }
        }
        assert!(accepted > 5_000, "it took only {accepted} records");
    }
}
