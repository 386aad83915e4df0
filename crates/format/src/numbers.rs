//! Parses numbers as people write them: with a decimal comma, or with their digits in groups of three.

/// What one number shows about its decimal separator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Separator {
    /// The number has no point or comma, as in `12` or `1 234`.
    Absent,
    /// The number is valid only with this decimal separator, as `1,5` is with a comma.
    Decimal(u8),
    /// This character may be the decimal separator or may separate thousands, as in `1,234`.
    Ambiguous(u8),
}

/// `None` if the text is not a number with either decimal separator.
pub(crate) fn separator_of(text: &str) -> Option<Separator> {
    // An address such as 192.168.100.200 would pass for a number with groups of thousands.
    if text.parse::<std::net::Ipv4Addr>().is_ok() {
        return None;
    }
    match (normalize(text, b'.'), normalize(text, b',')) {
        (Some(a), Some(b)) if a == b => Some(Separator::Absent),
        (Some(_), Some(_)) => Some(Separator::Ambiguous(if text.contains(',') { b',' } else { b'.' })),
        (Some(_), None) => Some(Separator::Decimal(b'.')),
        (None, Some(_)) => Some(Separator::Decimal(b',')),
        (None, None) => None,
    }
}

/// Rewrites a number that has this decimal separator in the form that Rust parses. `None` if the text is no such
/// number.
pub(crate) fn normalize(text: &str, separator: u8) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) =
        digits.split_once(char::from(separator)).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let mut plain = String::from(if text.starts_with(['-', '−']) { "-" } else { "" });
    match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => plain.push_str(whole),
        Some(group_separator @ ('.' | ',' | ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’')) => {
            let mut groups = whole.split(group_separator);
            let first = groups.next().filter(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))?;
            plain.push_str(first);
            for group in groups {
                plain.push_str(Some(group).filter(|group| group.len() == 3 && is_digits(group))?);
            }
        }
        Some(_) => return None,
    }
    if let Some(fraction) = fraction {
        plain.push('.');
        plain.push_str(Some(fraction).filter(|fraction| is_digits(fraction))?);
    }
    plain.push_str(exponent);
    plain.parse::<f64>().is_ok().then_some(plain)
}

pub(crate) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Which kinds of `Separator` have been seen among the numbers of a file.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SeparatorEvidence {
    decimal_point: bool,
    decimal_comma: bool,
    pub(crate) ambiguous_comma: bool,
    ambiguous_point: bool,
}

impl SeparatorEvidence {
    pub(crate) fn observe(&mut self, separator: Separator) {
        self.decimal_point |= separator == Separator::Decimal(b'.');
        self.decimal_comma |= separator == Separator::Decimal(b',');
        self.ambiguous_comma |= separator == Separator::Ambiguous(b',');
        self.ambiguous_point |= separator == Separator::Ambiguous(b'.');
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.decimal_point |= other.decimal_point;
        self.decimal_comma |= other.decimal_comma;
        self.ambiguous_comma |= other.ambiguous_comma;
        self.ambiguous_point |= other.ambiguous_point;
    }

    /// A warning for when `1.250` is read in a way that is unusual for files with this delimiter.
    pub(crate) fn warning(self, delimiter: u8) -> Option<&'static str> {
        match (self.decimal_separator(delimiter), delimiter == b';') {
            _ if !self.ambiguous_point => None,
            (None, true) => Some(
                "a number such as 1.250 is read as having a decimal point; \
                if it has thousands, give the stream the option decimal = ','",
            ),
            (Some(b','), false) => Some(
                "a number such as 1.250 is read as having thousands, since another has a decimal comma; \
                if it has a decimal point, give the stream the option decimal = '.'",
            ),
            _ => None,
        }
    }

    /// The decimal separator that the numbers agree on, if any. Semicolons as delimiters settle an ambiguous comma,
    /// since they are used where numbers have decimal commas.
    pub(crate) fn decimal_separator(self, delimiter: u8) -> Option<u8> {
        match (self.decimal_point, self.decimal_comma) {
            (true, false) => Some(b'.'),
            (false, true) => Some(b','),
            (false, false) if self.ambiguous_comma && delimiter == b';' => Some(b','),
            _ => None,
        }
    }
}
