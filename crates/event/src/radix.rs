//! Parses integers that are written in hexadecimal, octal or binary.

/// Parses an integer that starts with `0x`, `0o` or `0b`, perhaps after a sign. An underscore may precede any digit.
///
/// The digits are the 64 bits of an INT, so a mask that has the highest bit set is a negative number.
pub fn parse_prefixed_int(text: &str) -> Option<i64> {
    let (prefix, digits) = text.strip_prefix(['-', '+']).unwrap_or(text).split_at_checked(2)?;
    let radix = match prefix {
        "0x" | "0X" => 16,
        "0o" | "0O" => 8,
        "0b" | "0B" => 2,
        _ => return None,
    };
    if digits.is_empty() || digits.ends_with('_') || digits.contains("__") {
        return None;
    }
    let append = |bits: u64, digit: char| bits.checked_mul(radix.into())?.checked_add(digit.to_digit(radix)?.into());
    let bits = digits.chars().filter(|&digit| digit != '_').try_fold(0, append)?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(bits) } else { Some(bits.cast_signed()) }
}
