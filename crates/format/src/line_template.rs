//! The fastest JSON reader, for a line that differs from an earlier line only in its values. All the text between two
//! values is compared at once, and no key is looked up. A line that lacks or adds some keys is read by the template
//! where it agrees, and by the scanner elsewhere.
//!
//! Invariant: it either gives the values that `scan::object` gives, or gives up.

use surmise_event::{Column, Timestamp, Value, overwrite};
use wide::u8x16;

use crate::fields::{Field, Fields, Literal, Target};
use crate::scan::{self, POWERS_OF_TEN, digit_count, digit_values, digits_to_number};

/// Where a line departs from its template, this many slots are tried in case it only lacks some.
const SLOTS_TRIED: usize = 3;

/// The fixed text around the values of a JSON line. Build it from one line with `of`, and `read` later lines by it.
pub(crate) struct LineTemplate<'a> {
    fields: &'a Fields,
    columns: &'a [Column],
    slots: Vec<Slot<'a>>,
    /// The text after the last value, up to and including the line end.
    suffix: Literal,
    /// The columns that are no slot's target. They are set to null before each line is read.
    untargeted_columns: Vec<usize>,
}

/// One value of the line.
struct Slot<'a> {
    /// The text between the previous value and this one, such as `,"price":`.
    prefix: Literal,
    target: Target,
    /// `None` if no column reads the value.
    field: Option<&'a Field>,
}

/// The 24 bytes from a value's start on. A value that ends within them is read with no further bounds check.
type Window = [u8; 24];

impl<'a> LineTemplate<'a> {
    /// The template of the first line of `text`. `None` if that is not a complete line with an object that suits one.
    pub(crate) fn of(text: &str, fields: &'a Fields, columns: &'a [Column]) -> Option<Self> {
        let bytes = text.as_bytes();
        let mut slots = Vec::with_capacity(fields.list.len());
        let mut end = 0;
        let mut next = scan::skip_byte(bytes, 0, b'{');
        let mut is_target = vec![false; columns.len()];
        while let Some(key) = next {
            let (found, colon) = scan::read_key(text, scan::skip_spaces(bytes, key), fields)?;
            let field = found.map(|index| &fields.list[index]).filter(|field| field.is_read);
            let value = scan::skip_spaces(bytes, colon);
            // A nested column may be written both nested and with dots in one record. It is left to the scanner, where
            // a null in one place does not undo the value from the other.
            let is_top_level = |field: &&Field| field.columns.iter().all(|&column| columns[column].path.len() <= 1);
            let target = field.filter(is_top_level).map_or(Target::Other, |field| field.target);
            if target.column().is_some_and(|column| std::mem::replace(&mut is_target[column], true)) {
                return None;
            }
            slots.push(Slot { prefix: Literal::of(&bytes[end..value]), target, field });
            end = scan::skip_value(text, value)?;
            next = scan::skip_byte(bytes, end, b',');
        }
        let line_end = scan::skip_line_end(bytes, scan::skip_byte(bytes, end, b'}')?)?;
        let is_whole = !slots.is_empty() && bytes[..line_end].ends_with(b"\n");
        let untargeted_columns = (0..columns.len()).filter(|&column| !is_target[column]).collect();
        is_whole.then(|| Self {
            fields,
            columns,
            slots,
            suffix: Literal::of(&bytes[end..line_end]),
            untargeted_columns,
        })
    }

    /// Reads the first line of `text` into `values`, which may be stale. Returns the line's length with its line end,
    /// or `None` if the line does not fit the template.
    #[inline(never)]
    pub(crate) fn read(&self, text: &str, values: &mut [Value]) -> Option<usize> {
        for &column in &self.untargeted_columns {
            values[column].set(|| Value::Null);
        }
        let mut rest = text.as_bytes();
        let mut slots = &self.slots[..];
        while let [slot, later_slots @ ..] = slots
            && let Some(after_prefix) = slot.prefix.strip_prefix_of(rest)
        {
            rest = after_prefix;
            slots = later_slots;
            let at = text.len() - rest.len();
            rest = match rest.first_chunk().and_then(|window| read_short(window, text, at, slot, values)) {
                Some(length) => &rest[length..],
                None => text.as_bytes().get(self.read_general(text, at, slot, values)?..)?,
            };
        }
        match self.suffix.strip_prefix_of(rest) {
            Some(after_line) if slots.is_empty() => Some(text.len() - after_line.len()),
            _ => self.read_departing(text, text.len() - rest.len(), slots, values),
        }
    }

    /// Reads the rest of a line that departs from the template at offset `at`, where the first of `slots` was due.
    #[inline(never)]
    fn read_departing(&self, text: &str, mut at: usize, mut slots: &[Slot<'_>], values: &mut [Value]) -> Option<usize> {
        if at == 0 {
            return None;
        }
        let bytes = text.as_bytes();
        for column in slots.iter().filter_map(|slot| slot.target.column()) {
            values[column].set(|| Value::Null);
        }
        loop {
            let after_prefix =
                |(index, slot): (usize, &Slot<'_>)| Some((index, slot.prefix.strip_prefix_of(&bytes[at..])?));
            let (field, value) =
                if let Some((index, rest)) = slots.iter().enumerate().take(SLOTS_TRIED).find_map(after_prefix) {
                    let field = slots[index].field;
                    slots = &slots[index + 1..];
                    (field, bytes.len() - rest.len())
                } else if let Some(key) = scan::skip_byte(bytes, at, b',') {
                    let (found, colon) = scan::read_key(text, scan::skip_spaces(bytes, key), self.fields)?;
                    (found.map(|index| &self.fields.list[index]), scan::skip_spaces(bytes, colon))
                } else {
                    return scan::skip_line_end(bytes, scan::skip_byte(bytes, at, b'}')?);
                };
            at = match field {
                Some(field) => scan::field_value::<false>(text, value, field, self.columns, values)?,
                None => scan::skip_value(text, value)?,
            };
        }
    }

    /// Leaves the value at offset `at` to the scanner, and returns the offset past it.
    #[inline(never)]
    fn read_general(&self, text: &str, at: usize, slot: &Slot<'_>, values: &mut [Value]) -> Option<usize> {
        if let Target::Text(column) = slot.target
            && text.as_bytes().get(at) == Some(&b'"')
        {
            return scan::read_text(text, at, &mut values[column]);
        }
        if let Some(column) = slot.target.column() {
            values[column].set(|| Value::Null);
        }
        match slot.field {
            Some(field) => scan::field_value::<false>(text, at, field, self.columns, values),
            None => scan::skip_value(text, at),
        }
    }
}

/// Reads a short string or a short unsigned number into the target column, or skips a short string that no column
/// reads, and returns its length in bytes. If the
/// number goes on, as with an exponent, neither the template's next literal nor a comma follows, so the line is given
/// up.
#[inline(always)]
fn read_short(window: &Window, text: &str, at: usize, slot: &Slot<'_>, values: &mut [Value]) -> Option<usize> {
    match slot.target {
        Target::Text(column) => {
            let length = string_length(window)?;
            let found = text.get(at + 1..at + 1 + length)?;
            overwrite!(values[column], Text, found.into());
            Some(length + 2)
        }
        Target::Int(column) => {
            let (found, length) = read_integer(window)?;
            overwrite!(values[column], Int, found);
            Some(length)
        }
        Target::Float(column) => {
            let (found, length) = read_decimal(window)?;
            overwrite!(values[column], Float, found);
            Some(length)
        }
        Target::Epoch(column, unit) => {
            let (count, length) = read_integer(window)?;
            let time = Timestamp::from_micros(unit.int_to_micros(count)?)?;
            overwrite!(values[column], Timestamp, time);
            Some(length)
        }
        Target::Other if slot.field.is_none() => string_length(window).map(|length| length + 2),
        Target::Time(_) | Target::Other => None,
    }
}

/// The length, without quotes, of the string that starts the window, if it has up to 15 bytes and no escapes.
#[inline(always)]
fn string_length(window: &Window) -> Option<usize> {
    let bytes = u8x16::from(*window[1..].first_chunk()?);
    let quotes = bytes.simd_eq(u8x16::splat(b'"')).to_bitmask();
    let special = (bytes.simd_eq(u8x16::splat(b'\\')) | bytes.simd_eq(bytes.min(u8x16::splat(b' ' - 1)))).to_bitmask();
    let length = (quotes as u16).trailing_zeros() as usize;
    (window[0] == b'"' && length < 16 && special & quotes.wrapping_sub(1) == 0).then_some(length)
}

/// The eight bytes from `at` on, with each digit turned into its value.
#[inline(always)]
fn digits_at(window: &Window, at: usize) -> u64 {
    digit_values(window[at..].first_chunk().map_or(0, |eight| u64::from_le_bytes(*eight)))
}

/// How many digits start the window, up to eight. `None` if there is none, or a leading zero that JSON forbids.
#[inline(always)]
fn leading_digits(window: &Window) -> Option<usize> {
    let count = digit_count(digits_at(window, 0));
    (count > 0 && (window[0] != b'0' || count == 1)).then_some(count)
}

/// The value and the length of an unsigned integer of up to 15 digits.
#[inline(always)]
fn read_integer(window: &Window) -> Option<(i64, usize)> {
    let count = leading_digits(window)?;
    let first = digits_to_number(digits_at(window, 0), count);
    if count < 8 {
        return Some((first as i64, count));
    }
    match digit_count(digits_at(window, 8)) {
        0 => Some((first as i64, 8)),
        more @ ..8 => {
            Some(((first * POWERS_OF_TEN[more] + digits_to_number(digits_at(window, 8), more)) as i64, 8 + more))
        }
        _ => None,
    }
}

/// The value and the length of an unsigned number of up to 7 digits with a decimal point among them.
#[inline(always)]
fn read_decimal(window: &Window) -> Option<(f64, usize)> {
    let point = leading_digits(window).filter(|&point| point < 8 && window[point] == b'.')?;
    let after_point = u64::MAX << (8 * point);
    // The digits after the point are taken from one byte further on, which removes the point.
    let digits = digits_at(window, 0) & !after_point | digits_at(window, 1) & after_point;
    let count = Some(digit_count(digits)).filter(|&count| point < count && count < 8)?;
    // Both operands are exact as floats, so their quotient is rounded correctly.
    Some((digits_to_number(digits, count) as i64 as f64 / POWERS_OF_TEN[count - point] as i64 as f64, count + 1))
}
