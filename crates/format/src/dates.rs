//! Parses the common ways to write a date and time other than ISO 8601, such as `5 Jan 2026 9:00 PM`.

use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use regex::{Captures, Regex};
use surmise_event::Timestamp;

use crate::numbers::is_digits;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Finds a time of day, with its optional seconds, AM or PM, and UTC offset.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi-u) (?: ^ | [\ T:_] ) (?<hour>\d\d?) : (?<minute>\d\d)
        (?: : (?<second>\d\d) (?<fraction>[.,]\d{1,9})? )?
        (?: \ ? (?<half>[ap]m) )? (?: \ ? (?:z|utc|gmt) )? (?: \ ? (?<offset>[+-]\d\d(?::?\d\d)?) )?";
    Regex::new(pattern).expect("the pattern is sound")
});

/// The order of day and month in a date such as `03/04/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The time or times that a text may stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interpretation {
    Unambiguous(Timestamp),
    /// A date such as `03/04/2026`, read in each order. At least one of the two is valid.
    Numeric {
        day_first: Option<Timestamp>,
        month_first: Option<Timestamp>,
    },
}

impl Interpretation {
    /// The time in the given order. With no order, the time only if the text can mean no other.
    pub(crate) fn resolve(self, order: Option<DateOrder>) -> Option<Timestamp> {
        match (self, order) {
            (Self::Unambiguous(time), _) => Some(time),
            (Self::Numeric { day_first, .. }, Some(DateOrder::DayFirst)) => day_first,
            (Self::Numeric { month_first, .. }, Some(DateOrder::MonthFirst)) => month_first,
            (Self::Numeric { day_first: Some(one), month_first: Some(other) }, None) => (one == other).then_some(one),
            (Self::Numeric { day_first, month_first }, None) => day_first.or(month_first),
        }
    }

    /// The order that the text proves, by being invalid in the other.
    pub(crate) fn order(self) -> Option<DateOrder> {
        match self {
            Self::Numeric { month_first: None, .. } => Some(DateOrder::DayFirst),
            Self::Numeric { day_first: None, .. } => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

/// Parses an optional weekday and three words for day, month and year, with an optional time of day among them.
pub(crate) fn parse(text: &str) -> Option<Interpretation> {
    if text.len() > 64 {
        return None;
    }
    let clock = CLOCK.captures(text);
    let clock_range = clock.as_ref().map_or(text.len()..text.len(), |clock| clock.get_match().range());
    let (time, offset) = clock.as_ref().map_or(Some((Time::midnight(), Offset::UTC)), time_of_day)?;
    let before = &text[..clock_range.start];
    let after = &text[clock_range.end..];
    let words = [before, after].into_iter().flat_map(|part| part.split([' ', ',', '/', '.', '-']));
    let mut words = words.filter(|word| !word.is_empty() && *word != "at").peekable();
    words.next_if(|word| find_name(word, &WEEKDAYS).is_some());
    let (Some(first), Some(second), Some(third), None) = (words.next(), words.next(), words.next(), words.next())
    else {
        return None;
    };
    let timestamp_of = |year: &str, month: Option<i8>, day: &str| {
        let year = Some(year).filter(|year| year.len() == 4 && is_digits(year))?.parse().ok()?;
        let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
        Timestamp::from_civil(Date::new(year, month?, parse_two_digits(day)?).ok()?.to_datetime(time), offset)
    };
    let plain = match (month_named(first), month_named(second)) {
        (Some(month), _) => timestamp_of(third, Some(month), second),
        (_, month) if first.len() == 4 && is_digits(first) => {
            timestamp_of(first, month.or_else(|| parse_two_digits(second)), third)
        }
        (_, Some(month)) => timestamp_of(third, Some(month), first),
        // Wherever dates have dots, the day is first.
        _ if before.contains('.') => timestamp_of(third, parse_two_digits(second), first),
        _ => {
            let day_first = timestamp_of(third, parse_two_digits(second), first);
            let month_first = timestamp_of(third, parse_two_digits(first), second);
            return day_first.or(month_first).map(|_| Interpretation::Numeric { day_first, month_first });
        }
    };
    plain.map(Interpretation::Unambiguous)
}

/// Parses a number of one or two digits.
fn parse_two_digits(word: &str) -> Option<i8> {
    Some(word).filter(|word| word.len() <= 2 && is_digits(word))?.parse().ok()
}

/// The index of the name that `word` spells out, or abbreviates to three letters or more.
fn find_name(word: &str, names: &[&str]) -> Option<usize> {
    let begins = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(begins).filter(|_| word.len() >= 3)
}

/// The number, from 1, of the month that has this English name or abbreviation.
pub(crate) fn month_named(word: &str) -> Option<i8> {
    find_name(word, &MONTHS).map(|month| month as i8 + 1)
}

/// Converts a match of `CLOCK`. With no offset, the time is in UTC.
fn time_of_day(clock: &Captures<'_>) -> Option<(Time, Offset)> {
    let part = |name| clock.name(name).map(|part| part.as_str());
    let hour = match (parse_two_digits(part("hour")?)?, part("half")) {
        (hour, None) => hour,
        (hour @ 1..=12, Some(half)) => hour % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        _ => return None,
    };
    let nanos = part("fraction").map_or(Some(0), |fraction| format!("{:0<9}", &fraction[1..]).parse().ok())?;
    let time =
        Time::new(hour, parse_two_digits(part("minute")?)?, part("second").map_or(Some(0), parse_two_digits)?, nanos)
            .ok()?;
    let Some(offset) = part("offset") else { return Some((time, Offset::UTC)) };
    let minutes = if offset.len() > 3 {
        parse_two_digits(&offset[offset.len() - 2..]).filter(|&minutes| minutes < 60)?
    } else {
        0
    };
    let seconds = i32::from(parse_two_digits(&offset[1..3])?) * 3_600 + i32::from(minutes) * 60;
    Some((time, Offset::from_seconds(if offset.starts_with('-') { -seconds } else { seconds }).ok()?))
}

/// Whether the text is a time of day and nothing else.
pub(crate) fn is_clock(text: &str) -> bool {
    let clock = CLOCK.captures(text).filter(|clock| clock.get_match().len() == text.len());
    clock.is_some_and(|clock| time_of_day(&clock).is_some())
}

/// The strftime `FORMAT` that reads this text in the given order. The text must parse as `Interpretation::Numeric`.
pub(crate) fn pattern(text: &str, order: DateOrder) -> String {
    let separator = text.chars().find(|c| matches!(c, '/' | '-')).unwrap_or(' ');
    let (first, second) = if order == DateOrder::DayFirst { ("%d", "%m") } else { ("%m", "%d") };
    let mut pattern = format!("{first}{separator}{second}{separator}%Y");
    let Some(clock) = CLOCK.captures(text) else { return pattern };
    let mut from = text[..clock.get_match().start()].trim_end_matches([' ', ',']).len();
    let hour = if clock.name("half").is_some() { "%I" } else { "%H" };
    let offset = if clock.name("offset").is_some_and(|offset| offset.as_str().contains(':')) { "%:z" } else { "%z" };
    let parts =
        [("hour", hour), ("minute", "%M"), ("second", "%S"), ("fraction", "%.f"), ("half", "%p"), ("offset", offset)];
    for (part, directive) in parts.into_iter().filter_map(|(name, directive)| Some((clock.name(name)?, directive))) {
        pattern.extend([&text[from..part.start()], directive]);
        from = part.end();
    }
    pattern + &text[from..]
}
