//! The quickest way through a line of JSON, for one that differs from an earlier line only in its values.
//! All that lies between two values is compared at once, and no key is looked up.
//!
//! Invariant: it either gives the values that `scan::object` gives, or gives up.

use surmise_event::{Column, Timestamp, Value, overwrite};
use wide::u8x16;

use crate::fields::{Field, Fields, Literal, Target};
use crate::scan::{self, POWERS_OF_TEN, digit_count, digit_values, joined};

/// The text around the values of one line.
pub(crate) struct Mould<'a> {
    columns: &'a [Column],
    gaps: Vec<Gap<'a>>,
    ending: Literal,
    /// The columns that are no gap's target.
    others: Vec<usize>,
}

/// The place of one value.
struct Gap<'a> {
    lead: Literal,
    target: Target,
    /// `None` if no column reads it.
    field: Option<&'a Field>,
}

/// The text from a value's start on. A value that ends within it is read with no further check of bounds.
type View = [u8; 24];

impl<'a> Mould<'a> {
    /// That of the text's first line.
    pub(crate) fn of(text: &str, fields: &'a Fields, columns: &'a [Column]) -> Option<Self> {
        let (bytes, mut gaps) = (text.as_bytes(), Vec::with_capacity(fields.list.len()));
        let (mut end, mut next, mut is_target) = (0, scan::past(bytes, 0, b'{'), vec![false; columns.len()]);
        while let Some(key) = next {
            let (found, colon) = scan::any_key(text, scan::past_blanks(bytes, key), fields)?;
            let (field, value) = (found.map(|index| &fields.list[index]), scan::past_blanks(bytes, colon));
            // A column with two ways to it is left to the scanner, for which a null does not undo a value.
            let is_plain = |field: &&Field| field.columns.iter().all(|&column| columns[column].path.len() <= 1);
            let target = field.filter(is_plain).map_or(Target::Other, |field| field.target);
            if target.column().is_some_and(|column| std::mem::replace(&mut is_target[column], true)) {
                return None;
            }
            gaps.push(Gap { lead: Literal::of(&bytes[end..value]), target, field });
            end = scan::skip(text, value)?;
            next = scan::past(bytes, end, b',');
        }
        let line_end = scan::past_line_end(bytes, scan::past(bytes, end, b'}')?)?;
        let is_whole = !gaps.is_empty() && bytes[..line_end].ends_with(b"\n");
        let others = (0..columns.len()).filter(|&column| !is_target[column]).collect();
        is_whole.then(|| Self { columns, gaps, ending: Literal::of(&bytes[end..line_end]), others })
    }

    /// Reads the text's first line over `values`. Returns its length, with its end.
    #[inline(never)]
    pub(crate) fn read(&self, text: &str, values: &mut [Value]) -> Option<usize> {
        self.others.iter().for_each(|&column| values[column].set(|| Value::Null));
        let mut rest = text.as_bytes();
        for gap in &self.gaps {
            rest = gap.lead.strip_from(rest)?;
            let at = text.len() - rest.len();
            rest = match rest.first_chunk().and_then(|view| short(view, text, at, gap.target, values)) {
                Some(length) => &rest[length..],
                None => text.as_bytes().get(self.any(text, at, gap, values)?..)?,
            };
        }
        Some(text.len() - self.ending.strip_from(rest)?.len())
    }

    #[inline(never)]
    fn any(&self, text: &str, at: usize, gap: &Gap<'_>, values: &mut [Value]) -> Option<usize> {
        gap.target.column().into_iter().for_each(|column| values[column].set(|| Value::Null));
        match gap.field {
            Some(field) => scan::content::<false>(text, at, field, self.columns, values),
            None => scan::skip(text, at),
        }
    }
}

/// Reads a short text or a short number with no sign, and returns its length. If a number goes on, as with an
/// exponent, the text that must follow it does not fit.
#[inline(always)]
fn short(view: &View, text: &str, at: usize, target: Target, values: &mut [Value]) -> Option<usize> {
    match target {
        Target::Text(column) => {
            let length = text_length(view)?;
            let found = text.get(at + 1..at + 1 + length)?;
            overwrite!(values[column], Text, found.into());
            Some(length + 2)
        }
        Target::Int(column) => {
            let (found, length) = whole(view)?;
            overwrite!(values[column], Int, found);
            Some(length)
        }
        Target::Float(column) => {
            let (found, length) = decimal(view)?;
            overwrite!(values[column], Float, found);
            Some(length)
        }
        Target::Epoch(column, unit) => {
            let (count, length) = whole(view)?;
            let time = Timestamp::from_micros(unit.whole_to_micros(count)?)?;
            overwrite!(values[column], Timestamp, time);
            Some(length)
        }
        Target::Other => None,
    }
}

/// Of a string with up to 15 bytes and no escapes.
#[inline(always)]
fn text_length(view: &View) -> Option<usize> {
    let bytes = u8x16::from(*view[1..].first_chunk()?);
    let quotes = bytes.simd_eq(u8x16::splat(b'"')).to_bitmask();
    let odd = (bytes.simd_eq(u8x16::splat(b'\\')) | bytes.simd_eq(bytes.min(u8x16::splat(b' ' - 1)))).to_bitmask();
    let length = (quotes as u16).trailing_zeros() as usize;
    (view[0] == b'"' && length < 16 && odd & quotes.wrapping_sub(1) == 0).then_some(length)
}

#[inline(always)]
fn word(view: &View, at: usize) -> u64 {
    digit_values(view[at..].first_chunk().map_or(0, |eight| u64::from_le_bytes(*eight)))
}

/// How many digits the view starts with, up to eight.
#[inline(always)]
fn leading_digits(view: &View) -> Option<usize> {
    let count = digit_count(word(view, 0));
    (count > 0 && (view[0] != b'0' || count == 1)).then_some(count)
}

/// One of up to 15 digits, and its length.
#[inline(always)]
fn whole(view: &View) -> Option<(i64, usize)> {
    let count = leading_digits(view)?;
    let first = joined(word(view, 0), count);
    if count < 8 {
        return Some((first as i64, count));
    }
    match digit_count(word(view, 8)) {
        0 => Some((first as i64, 8)),
        more @ ..8 => Some(((first * POWERS_OF_TEN[more] + joined(word(view, 8), more)) as i64, 8 + more)),
        _ => None,
    }
}

/// One of up to 7 digits with a point among them, and its length.
#[inline(always)]
fn decimal(view: &View) -> Option<(f64, usize)> {
    let point = leading_digits(view).filter(|&point| point < 8 && view[point] == b'.')?;
    let after_point = u64::MAX << (8 * point);
    let digits = word(view, 0) & !after_point | word(view, 1) & after_point;
    let count = Some(digit_count(digits)).filter(|&count| point < count && count < 8)?;
    // Both are exact as floats, so their quotient is rounded correctly.
    Some((joined(digits, count) as i64 as f64 / POWERS_OF_TEN[count - point] as i64 as f64, count + 1))
}
