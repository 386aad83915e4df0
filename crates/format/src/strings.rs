//! Finds the end of a JSON string and undoes its escapes, looking at 16 bytes at a time.
//!
//! As in `scan`, `at` is a byte offset in the text, a returned offset is just past what was read, and `None` means that
//! the general reader must take over.

use std::cell::RefCell;

use surmise_event::Text;
use wide::u8x16;

const BLOCK_BYTES: usize = 16;

thread_local! {
    /// Where a string is unescaped. Whole blocks are written to it, which a `Text` has no room for and does not allow.
    static UNESCAPED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The block of bytes from `at` on, with zeros past the end of `bytes`. A zero is special, so a search stops there.
#[inline(always)]
fn block_at(bytes: &[u8], at: usize) -> [u8; BLOCK_BYTES] {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or_else(|| last_block(bytes, at))
}

#[inline(never)]
fn last_block(bytes: &[u8], at: usize) -> [u8; BLOCK_BYTES] {
    let rest = bytes.get(at..).unwrap_or_default();
    let mut block = [0; BLOCK_BYTES];
    block[..rest.len()].copy_from_slice(rest);
    block
}

/// The index of the block's first special byte: a quote, a backslash or a control character.
#[inline(always)]
fn special_in(block: [u8; BLOCK_BYTES]) -> Option<usize> {
    let block = u8x16::from(block);
    let quotes = block.simd_eq(u8x16::splat(b'"'));
    let backslashes = block.simd_eq(u8x16::splat(b'\\'));
    let controls = block.simd_eq(block.min(u8x16::splat(b' ' - 1)));
    let found = (quotes | backslashes | controls).to_bitmask();
    (found != 0).then(|| found.trailing_zeros() as usize)
}

/// The offset of the first special byte from `at` on.
#[inline(always)]
pub(crate) fn next_special(bytes: &[u8], mut at: usize) -> Option<usize> {
    while let Some(block) = bytes.get(at..)?.first_chunk() {
        match special_in(*block) {
            Some(index) => return Some(at + index),
            None => at += BLOCK_BYTES,
        }
    }
    bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')).map(|index| at + index)
}

/// The offset of the first special byte within the string that starts at `at`.
#[inline(always)]
fn first_special(bytes: &[u8], at: usize) -> Option<usize> {
    if bytes.get(at) == Some(&b'"') { next_special(bytes, at + 1) } else { None }
}

/// The contents of the string at `at`, and the offset past its closing quote. It gives up on an escape.
#[inline(always)]
pub(crate) fn plain(text: &str, at: usize) -> Option<(&str, usize)> {
    let end = first_special(text.as_bytes(), at).filter(|&end| text.as_bytes()[end] == b'"')?;
    Some((text.get(at + 1..end)?, end + 1))
}

/// Skips the string at `at`. Like the general reader, it lets half of a surrogate pair pass in a string that it skips.
#[inline(always)]
pub(crate) fn skip(bytes: &[u8], at: usize) -> Option<usize> {
    let mut stop = first_special(bytes, at)?;
    loop {
        let resume = match bytes[stop..] {
            [b'"', ..] => return Some(stop + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => stop + 2,
            _ => code_unit(bytes, stop).map(|_| stop + 6)?,
        };
        stop = next_special(bytes, resume)?;
    }
}

/// Replaces the contents of `out` with those of the string at `at`, and returns the offset past its closing quote.
#[inline(always)]
pub(crate) fn read(text: &str, at: usize, out: &mut Text) -> Option<usize> {
    let stop = first_special(text.as_bytes(), at)?;
    if text.as_bytes()[stop] != b'"' {
        return read_escaped(text.as_bytes(), at + 1, out);
    }
    assign(out, text.get(at + 1..stop)?);
    Some(stop + 1)
}

/// Copies `text` to `out`, in its own buffer if that suits. A buffer that is far too large is not kept, or else every
/// value of a reused batch would in time hold the largest.
#[inline(always)]
fn assign(out: &mut Text, text: &str) {
    if text.len() > size_of::<Text>() && (text.len()..4 * text.len()).contains(&out.capacity()) {
        out.clear();
        out.push_str(text);
    } else {
        *out = text.into();
    }
}

/// As `read`, for contents that begin at `start` and have escapes.
#[inline(never)]
fn read_escaped(bytes: &[u8], start: usize, out: &mut Text) -> Option<usize> {
    UNESCAPED.with_borrow_mut(|buffer| {
        // Escapes are longer than what they stand for, so the buffer needs no more room than the bytes that are left.
        let room = bytes.len() - start + BLOCK_BYTES;
        if buffer.len() < room {
            buffer.resize(room, 0);
        }
        let (length, end) = unescape(bytes, start, buffer)?;
        assign(out, simdutf8::basic::from_utf8(&buffer[..length]).ok()?);
        Some(end)
    })
}

/// Writes the contents that begin at `at` to `out`. Returns their length, and the offset past the closing quote.
#[inline(always)]
fn unescape(bytes: &[u8], mut at: usize, out: &mut [u8]) -> Option<(usize, usize)> {
    let mut length = 0;
    loop {
        let block = block_at(bytes, at);
        *out.get_mut(length..)?.first_chunk_mut()? = block;
        let Some(index) = special_in(block) else {
            at += BLOCK_BYTES;
            length += BLOCK_BYTES;
            continue;
        };
        at += index;
        length += index;
        match *bytes.get(at..)? {
            [b'"', ..] => return Some((length, at + 1)),
            [b'\\', itself @ (b'"' | b'\\' | b'/'), ..] => {
                out[length] = itself;
                at += 2;
                length += 1;
            }
            _ => {
                let (character, end) = escaped_character(bytes, at)?;
                at = end;
                length += character.encode_utf8(&mut out[length..]).len();
            }
        }
    }
}

/// The character that the escape at `at` names by a letter or a number, and the offset past the escape.
#[inline(never)]
fn escaped_character(bytes: &[u8], at: usize) -> Option<(char, usize)> {
    let character = match bytes.get(at..at + 2)? {
        br"\b" => '\x08',
        br"\f" => '\x0c',
        br"\n" => '\n',
        br"\r" => '\r',
        br"\t" => '\t',
        _ => {
            let units = [at, at + 6].into_iter().map_while(|at| code_unit(bytes, at));
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((character, at + 6 * character.len_utf16()));
        }
    };
    Some((character, at + 2))
}

/// The UTF-16 code unit of the escape `\uXXXX` at `at`.
fn code_unit(bytes: &[u8], at: usize) -> Option<u16> {
    let digits = bytes.get(at..at + 6)?.strip_prefix(br"\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
