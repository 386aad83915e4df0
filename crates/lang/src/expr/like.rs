//! SQL's `LIKE` and `ILIKE`. In a pattern, `%` matches any text, `_` matches any character, and a backslash escapes the
//! next character.

use surmise_event::fold_case;

pub(super) fn like(text: &str, pattern: &str) -> bool {
    matches::<false>(text.as_bytes(), pattern.as_bytes())
}

pub(super) fn ilike(text: &str, pattern: &str) -> bool {
    if text.is_ascii() && pattern.is_ascii() {
        return matches::<true>(text.as_bytes(), pattern.as_bytes());
    }
    // A capital sigma's lower case depends on what follows it, which differs between a pattern and a text.
    let fold = |text: &str| fold_case(text).replace('ς', "σ");
    like(&fold(text), &fold(pattern))
}

/// Both arguments are UTF-8, in which one character's bytes never match in the middle of another's.
fn matches<const IGNORE_ASCII_CASE: bool>(mut text: &[u8], mut pattern: &[u8]) -> bool {
    // On a mismatch, only the latest `%` takes one more character: it can take whatever an earlier `%` could have.
    // `retry` has the text and the pattern that follow it.
    let mut retry = None;
    loop {
        let rest = match pattern {
            [b'%'] => return true,
            [] if text.is_empty() => return true,
            [] => None,
            [b'%', later @ ..] => {
                let Some(found) = skip_to_candidate::<IGNORE_ASCII_CASE>(text, later) else { return false };
                retry = Some((found, pattern));
                Some((found, later))
            }
            [b'_', later @ ..] => without_first_character(text).map(|text| (text, later)),
            [b'\\', wanted, later @ ..] | [wanted, later @ ..] => {
                let is_wanted = |byte: &u8| byte == wanted || IGNORE_ASCII_CASE && byte.eq_ignore_ascii_case(wanted);
                text.split_first().filter(|(first, _)| is_wanted(first)).map(|(_, text)| (text, later))
            }
        };
        let next = rest.or_else(|| retry.and_then(|(from, pattern)| Some((without_first_character(from)?, pattern))));
        let Some(next) = next else { return false };
        (text, pattern) = next;
    }
}

/// Skips the text up to the first byte with which `pattern` can begin. Returns `None` if there is no such byte.
fn skip_to_candidate<'a, const IGNORE_ASCII_CASE: bool>(text: &'a [u8], pattern: &[u8]) -> Option<&'a [u8]> {
    let start = match pattern {
        [] | [b'%' | b'_', ..] => 0,
        [b'\\', first, ..] | [first, ..] if IGNORE_ASCII_CASE => {
            memchr::memchr2(first.to_ascii_lowercase(), first.to_ascii_uppercase(), text)?
        }
        [b'\\', first, ..] | [first, ..] => memchr::memchr(*first, text)?,
    };
    Some(&text[start..])
}

fn without_first_character(text: &[u8]) -> Option<&[u8]> {
    let (first, _) = text.split_first()?;
    text.get((first.leading_ones() as usize).max(1)..)
}

/// The pattern's plain texts, without their escapes. A wildcard stands between each two, so some may be empty. The flag
/// says whether any wildcard is a `_`.
pub(super) fn split_at_wildcards(pattern: &str) -> (Vec<String>, bool) {
    let mut pieces = Vec::new();
    let mut piece = String::new();
    let mut has_underscore = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' | '_' => pieces.push(std::mem::take(&mut piece)),
            '\\' => piece.push(characters.next().unwrap_or('\\')),
            plain => piece.push(plain),
        }
        has_underscore |= character == '_';
    }
    pieces.push(piece);
    (pieces, has_underscore)
}
