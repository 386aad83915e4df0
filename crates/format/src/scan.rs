//! A fast JSON reader for what nearly every record is: an object on one line, with its names in the declared letter
//! case. It predicts each key before reading it, takes digits eight bytes at a time, and leaves strings to `strings`.
//!
//! Invariant: it either gives the values that `json::read` gives, or gives up by returning `None`. It reports no
//! errors. Throughout, `at` is a byte offset in the text, and a returned offset is just past what was read.

use surmise_event::{Column, Text, Timestamp, Value};

use crate::convert::{self, Cause};
use crate::fields::{Field, Fields, Target};
use crate::{strings, utc_time};

/// An unread value that is nested deeper than this is left to the general reader, which needs no stack to skip it.
const MAX_SKIPPED_DEPTH: usize = 16;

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

/// Reads the key at `at`. Returns the index of its field, if it has one, and the offset past its colon. It gives
/// up on a key that matches only in another letter case.
#[inline(never)]
pub(crate) fn read_key(text: &str, at: usize, fields: &Fields) -> Option<(Option<usize>, usize)> {
    let (key, end) = strings::plain(text, at)?;
    let found = match fields.find(key) {
        Some((index, false)) if fields.list[index].is_read => return None,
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
        Target::Text(column) if bytes.get(at) == Some(&b'"') => read_text(text, at, &mut values[column]),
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
        Target::Time(column)
            if let Some((found, end)) = strings::plain(text, at)
                && let Some(time) = utc_time::parse(found) =>
        {
            values[column].set(|| Value::Timestamp(time));
            Some(end)
        }
        _ => general_value::<FIRST_ONLY>(text, at, field, columns, values),
    }
}

/// Reads the string at `at` into `value`, and reuses the buffer of any text that it holds.
#[inline(always)]
pub(crate) fn read_text(text: &str, at: usize, value: &mut Value) -> Option<usize> {
    if !matches!(value, Value::Text(_)) {
        value.set(|| Value::Text(Text::default()));
    }
    let Value::Text(out) = value else { return None };
    strings::read(text, at, out)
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
    if !field.is_read {
        return skip_value(text, at);
    }
    let rest = text.as_bytes().get(at..)?;
    if rest.starts_with(b"{") && !field.inner.list.is_empty() && !field.has_lenient_column {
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
        [b'"', ..] => match strings::plain(text, at) {
            Some((found, end)) => fill(end, &|column| convert::from_text(column, found)),
            None => {
                let mut found = Text::default();
                fill(strings::read(text, at, &mut found)?, &|column| convert::from_text(column, &found))
            }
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
    skip_nested(text.as_bytes(), at, MAX_SKIPPED_DEPTH)
}

/// As `skip_value`, for a value in which up to `depth` objects and arrays may be nested.
#[inline(always)]
fn skip_nested(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'"', ..] => strings::skip(bytes, at),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        [b'{', ..] => skip_items(bytes, at + 1, b'}', depth.checked_sub(1)?),
        [b'[', ..] => skip_items(bytes, at + 1, b']', depth.checked_sub(1)?),
        _ => skip_number(bytes, at),
    }
}

/// Skips the fields of an object or the items of an array, and then the bracket `close`.
fn skip_items(bytes: &[u8], mut at: usize, close: u8, depth: usize) -> Option<usize> {
    if let Some(end) = skip_byte(bytes, at, close) {
        return Some(end);
    }
    loop {
        if close == b'}' {
            at = skip_byte(bytes, strings::skip(bytes, skip_spaces(bytes, at))?, b':')?;
        }
        at = skip_nested(bytes, skip_spaces(bytes, at), depth)?;
        match skip_byte(bytes, at, b',') {
            Some(next) => at = next,
            None => return skip_byte(bytes, at, close),
        }
    }
}

/// Skips a JSON number of any size.
#[inline(always)]
fn skip_number(bytes: &[u8], start: usize) -> Option<usize> {
    let skip_digits = |at: usize| Some(digits(bytes, at, 0).1).filter(|&end| end > at);
    let first = start + usize::from(bytes.get(start) == Some(&b'-'));
    let mut end = skip_digits(first).filter(|&end| end == first + 1 || bytes[first] != b'0')?;
    if bytes.get(end) == Some(&b'.') {
        end = skip_digits(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = skip_digits(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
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
