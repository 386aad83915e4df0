//! The common spellings of a date and time that are not ISO 8601.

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

static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi-u) (?: ^ | [\ T:_] ) (?<hour>\d\d?) : (?<minute>\d\d)
        (?: : (?<second>\d\d) (?<fraction>[.,]\d{1,9})? )?
        (?: \ ? (?<half>[ap]m) )? (?: \ ? (?:z|utc|gmt) )? (?: \ ? (?<offset>[+-]\d\d(?::?\d\d)?) )?";
    Regex::new(pattern).expect("the pattern is sound")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Plain(Timestamp),
    /// Such as `03/04/2026`, by either order. At least one is a date.
    Numeric {
        day_first: Option<Timestamp>,
        month_first: Option<Timestamp>,
    },
}

impl Reading {
    /// With no order, the time if there is only one that it can be.
    pub(crate) fn by(self, order: Option<Order>) -> Option<Timestamp> {
        match (self, order) {
            (Self::Plain(time), _) => Some(time),
            (Self::Numeric { day_first, .. }, Some(Order::DayFirst)) => day_first,
            (Self::Numeric { month_first, .. }, Some(Order::MonthFirst)) => month_first,
            (Self::Numeric { day_first: Some(one), month_first: Some(other) }, None) => (one == other).then_some(one),
            (Self::Numeric { day_first, month_first }, None) => day_first.or(month_first),
        }
    }

    /// The order that it proves.
    pub(crate) fn order(self) -> Option<Order> {
        match self {
            Self::Numeric { month_first: None, .. } => Some(Order::DayFirst),
            Self::Numeric { day_first: None, .. } => Some(Order::MonthFirst),
            _ => None,
        }
    }
}

pub(crate) fn read(text: &str) -> Option<Reading> {
    if text.len() > 64 {
        return None;
    }
    let clock = CLOCK.captures(text);
    let around = clock.as_ref().map_or(text.len()..text.len(), |clock| clock.get_match().range());
    let (time, offset) = clock.as_ref().map_or(Some((Time::midnight(), Offset::UTC)), time_of_day)?;
    let (before, after) = (&text[..around.start], &text[around.end..]);
    let words = [before, after].into_iter().flat_map(|part| part.split([' ', ',', '/', '.', '-']));
    let mut words = words.filter(|word| !word.is_empty() && *word != "at").peekable();
    words.next_if(|word| named(word, &WEEKDAYS).is_some());
    let (Some(first), Some(second), Some(third), None) = (words.next(), words.next(), words.next(), words.next())
    else {
        return None;
    };
    let at = |year: &str, month: Option<i8>, day: &str| {
        let year = Some(year).filter(|year| year.len() == 4 && is_digits(year))?.parse().ok()?;
        let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
        Timestamp::from_civil(Date::new(year, month?, small(day)?).ok()?.to_datetime(time), offset)
    };
    let plain = match (month_named(first), month_named(second)) {
        (Some(month), _) => at(third, Some(month), second),
        (_, month) if first.len() == 4 && is_digits(first) => at(first, month.or_else(|| small(second)), third),
        (_, Some(month)) => at(third, Some(month), first),
        // Wherever dates have dots, the day is first.
        _ if before.contains('.') => at(third, small(second), first),
        _ => {
            let (day_first, month_first) = (at(third, small(second), first), at(third, small(first), second));
            return day_first.or(month_first).map(|_| Reading::Numeric { day_first, month_first });
        }
    };
    plain.map(Reading::Plain)
}

fn small(word: &str) -> Option<i8> {
    Some(word).filter(|word| word.len() <= 2 && is_digits(word))?.parse().ok()
}

fn named(word: &str, names: &[&str]) -> Option<usize> {
    let begins = |name: &&str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    names.iter().position(begins).filter(|_| word.len() >= 3)
}

pub(crate) fn month_named(word: &str) -> Option<i8> {
    named(word, &MONTHS).map(|month| month as i8 + 1)
}

fn time_of_day(clock: &Captures<'_>) -> Option<(Time, Offset)> {
    let part = |name| clock.name(name).map(|part| part.as_str());
    let hour = match (small(part("hour")?)?, part("half")) {
        (hour, None) => hour,
        (hour @ 1..=12, Some(half)) => hour % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 },
        _ => return None,
    };
    let nanos = part("fraction").map_or(Some(0), |fraction| format!("{:0<9}", &fraction[1..]).parse().ok())?;
    let time = Time::new(hour, small(part("minute")?)?, part("second").map_or(Some(0), small)?, nanos).ok()?;
    let Some(offset) = part("offset") else { return Some((time, Offset::UTC)) };
    let minutes = if offset.len() > 3 { small(&offset[offset.len() - 2..]).filter(|&it| it < 60)? } else { 0 };
    let seconds = i32::from(small(&offset[1..3])?) * 3_600 + i32::from(minutes) * 60;
    Some((time, Offset::from_seconds(if offset.starts_with('-') { -seconds } else { seconds }).ok()?))
}

/// Whether it is a time of day and nothing else.
pub(crate) fn is_clock(text: &str) -> bool {
    let clock = CLOCK.captures(text).filter(|clock| clock.get_match().len() == text.len());
    clock.is_some_and(|clock| time_of_day(&clock).is_some())
}

/// The FORMAT for a text whose reading is `Numeric`.
pub(crate) fn pattern(text: &str, order: Order) -> String {
    let between = text.chars().find(|c| matches!(c, '/' | '-')).unwrap_or(' ');
    let (first, second) = if order == Order::DayFirst { ("%d", "%m") } else { ("%m", "%d") };
    let mut pattern = format!("{first}{between}{second}{between}%Y");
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
