//! Numbers as people write them: with a decimal comma, or with their digits in groups.

/// What a number shows of its decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// Such as `12`, or `1 234`.
    Unseen,
    Is(u8),
    /// Such as `1,234`, where this may be the decimal mark or stand between groups.
    InDoubt(u8),
}

/// `None` for what is no number by either mark.
pub(crate) fn mark_of(text: &str) -> Option<Mark> {
    if text.parse::<std::net::Ipv4Addr>().is_ok() {
        return None;
    }
    match (with_mark(text, b'.'), with_mark(text, b',')) {
        (Some(a), Some(b)) if a == b => Some(Mark::Unseen),
        (Some(_), Some(_)) => Some(Mark::InDoubt(if text.contains(',') { b',' } else { b'.' })),
        (Some(_), None) => Some(Mark::Is(b'.')),
        (None, Some(_)) => Some(Mark::Is(b',')),
        (None, None) => None,
    }
}

/// The number as Rust reads it, if it is one with this decimal mark.
pub(crate) fn with_mark(text: &str, mark: u8) -> Option<String> {
    let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) =
        digits.split_once(char::from(mark)).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let mut plain = String::from(if text.starts_with(['-', '−']) { "-" } else { "" });
    match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => plain.push_str(whole),
        Some(gap @ ('.' | ',' | ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’')) => {
            let mut groups = whole.split(gap);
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

/// What many numbers show of the mark that they share.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Marks {
    point: bool,
    comma: bool,
    pub(crate) comma_in_doubt: bool,
    point_in_doubt: bool,
}

impl Marks {
    pub(crate) fn see(&mut self, mark: Mark) {
        self.point |= mark == Mark::Is(b'.');
        self.comma |= mark == Mark::Is(b',');
        self.comma_in_doubt |= mark == Mark::InDoubt(b',');
        self.point_in_doubt |= mark == Mark::InDoubt(b'.');
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.point |= other.point;
        self.comma |= other.comma;
        self.comma_in_doubt |= other.comma_in_doubt;
        self.point_in_doubt |= other.point_in_doubt;
    }

    /// What is to be said where `1.250` is read against the habit of files with this delimiter.
    pub(crate) fn remark(self, delimiter: u8) -> Option<&'static str> {
        match (self.shared(delimiter), delimiter == b';') {
            _ if !self.point_in_doubt => None,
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

    /// Semicolons are used between fields because commas are in the numbers.
    pub(crate) fn shared(self, delimiter: u8) -> Option<u8> {
        match (self.point, self.comma) {
            (true, false) => Some(b'.'),
            (false, true) => Some(b','),
            (false, false) if self.comma_in_doubt && delimiter == b';' => Some(b','),
            _ => None,
        }
    }
}
