//! Timestamps and durations in whole microseconds, and their conversion from and to text.

use std::fmt;
use std::time::SystemTime;

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch. An event's time lies from `EARLIEST` to `LATEST`, but a watermark may lie outside
/// that range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(i64);

/// A signed length of time, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Duration(i64);

/// The unit of a number that stands for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
}

impl Unit {
    /// Converts a count of this unit, rounding nanoseconds down. `None` on overflow.
    #[inline]
    pub fn int_to_micros(self, count: i64) -> Option<i64> {
        match self {
            Unit::Nanoseconds => Some(count.div_euclid(1_000)),
            Unit::Microseconds => Some(count),
            Unit::Milliseconds => count.checked_mul(1_000),
            Unit::Seconds => count.checked_mul(1_000_000),
        }
    }

    /// Converts a count of this unit to the nearest microsecond. `None` on overflow.
    pub fn float_to_micros(self, count: f64) -> Option<i64> {
        let scale = match self {
            Unit::Nanoseconds => 1e-3,
            Unit::Microseconds => 1.0,
            Unit::Milliseconds => 1e3,
            Unit::Seconds => 1e6,
        };
        Duration::from_fractional_micros(count * scale).map(Duration::micros)
    }
}

impl Timestamp {
    /// The watermark before anything is known.
    pub const BEGINNING: Self = Self(i64::MIN);
    /// The watermark that says that no event will ever come.
    pub const END: Self = Self(i64::MAX);
    pub const EPOCH: Self = Self(0);
    /// 0001-01-01T00:00:00Z.
    pub const EARLIEST: Self = Self(-62_135_596_800_000_000);
    /// 9999-12-30T00:00:00Z.
    pub const LATEST: Self = Self(253_402_128_000_000_000);

    /// `None` if no event may have this time.
    #[inline]
    pub fn from_micros(micros: i64) -> Option<Self> {
        (Self::EARLIEST.0..=Self::LATEST.0).contains(&micros).then_some(Self(micros))
    }

    /// The nearest instant that an event may have.
    #[inline]
    pub fn clamped(micros: i64) -> Self {
        Self(micros.clamp(Self::EARLIEST.0, Self::LATEST.0))
    }

    /// The earliest watermark that has passed the time `micros`.
    #[inline]
    pub fn just_after(micros: i64) -> Self {
        Self(micros.saturating_add(1))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Adds `length`. The result is clamped to the times that an event may have, as is that of `minus`.
    #[inline]
    pub fn plus(self, length: Duration) -> Self {
        Self::clamped(self.0.saturating_add(length.0))
    }

    pub fn minus(self, length: Duration) -> Self {
        Self::clamped(self.0.saturating_sub(length.0))
    }

    /// Moves a watermark back by `lag`. Unlike `minus`, this leaves `BEGINNING` and `END` unchanged.
    pub fn lagged_by(self, lag: Duration) -> Self {
        if self == Self::END { self } else { Self(self.0.saturating_sub(lag.0)) }
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }

    /// Reads an ISO 8601 date or date and time, with `T` or a space between. With no zone it is UTC.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_suffix(" UTC").unwrap_or(text);
        let pieces = Pieces::parse(text).ok()?;
        let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        // A named zone with no offset would need the time zone database.
        if pieces.offset().is_none() && pieces.time_zone_annotation().is_some() {
            return None;
        }
        Self::from_civil(civil, pieces.to_numeric_offset().unwrap_or(Offset::UTC))
    }

    /// Reads text by a strftime pattern. A missing time of day is midnight, and a missing zone UTC.
    pub fn parse_by(pattern: &str, text: &str) -> Result<Self, String> {
        let parts = jiff::fmt::strtime::parse(pattern, text.trim()).map_err(|error| error.to_string())?;
        if parts.year().is_some_and(|year| (0..100).contains(&year) && !text.contains(&format!("{year:04}"))) {
            return Err("its year has two digits; use %y for that, not %Y".to_owned());
        }
        let parsed = match parts.timestamp() {
            Some(instant) => Self::from_micros(instant.as_microsecond()),
            None => {
                let civil = parts.to_datetime().map_err(|error| error.to_string())?;
                Self::from_civil(civil, parts.offset().unwrap_or(Offset::UTC))
            }
        };
        parsed.ok_or_else(|| "it is outside the years 1 to 9999".to_owned())
    }

    /// Formats the time in UTC by a strftime pattern.
    pub fn format_by(self, pattern: &str) -> Result<String, String> {
        let instant = jiff::Timestamp::from_microsecond(self.0).map_err(|error| error.to_string())?;
        let zoned = instant.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        jiff::fmt::strtime::format(pattern, &zoned).map_err(|error| error.to_string())
    }

    /// Returns an error if `parse_by` cannot read back a time that was written by this pattern.
    pub fn check_pattern(pattern: &str) -> Result<(), String> {
        let sample = Self(1_767_603_723_000_000); // 2026-01-05T09:02:03Z
        Self::parse_by(pattern, &sample.format_by(pattern)?).map(drop)
    }

    /// The instant of a date and time of day at a UTC offset. `None` if no event may have this time.
    pub fn from_civil(civil: jiff::civil::DateTime, offset: Offset) -> Option<Self> {
        let nanos = offset.to_timestamp(civil).ok()?.as_nanosecond();
        Self::from_micros(i64::try_from(nanos.div_euclid(1_000)).ok()?)
    }

    /// The date and time of day in UTC.
    pub fn civil(self) -> jiff::civil::DateTime {
        let instant = jiff::Timestamp::from_microsecond(Self::clamped(self.0).0).expect("jiff covers our range");
        Offset::UTC.to_datetime(instant)
    }

    /// Appends the time as RFC 3339 text, with three decimals, or six where they are needed.
    pub fn write(self, out: &mut Vec<u8>) {
        let civil = self.civil();
        let micros = civil.subsec_nanosecond() / 1_000;
        let [month, day, hour, minute, second] =
            [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()].map(i32::from);
        let year = i32::from(civil.year());
        let mut text = *b"0000-00-00T00:00:00.000000Z";
        let pairs = [year / 100, year, month, day, hour, minute, second, micros / 10_000, micros / 100, micros];
        for (place, number) in [0, 2, 5, 8, 11, 14, 17, 20, 22, 24].into_iter().zip(pairs) {
            let pair = (number as u32 % 100) as u8;
            text[place] += pair / 10;
            text[place + 1] += pair % 10;
        }
        if micros % 1_000 == 0 {
            text[23] = b'Z';
            out.extend_from_slice(&text[..24]);
        } else {
            out.extend_from_slice(&text);
        }
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::clamped(jiff::Timestamp::try_from(time).map_or(0, jiff::Timestamp::as_microsecond))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

/// The unit suffixes of a duration, largest first, with the microseconds in each unit.
const SUFFIXES: [(&str, i64); 6] =
    [("d", 86_400_000_000), ("h", 3_600_000_000), ("m", 60_000_000), ("s", 1_000_000), ("ms", 1_000), ("us", 1)];

impl Duration {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds * 1_000_000)
    }

    /// Rounds to the nearest microsecond. `None` on overflow or NaN.
    pub fn from_fractional_micros(micros: f64) -> Option<Self> {
        (micros.abs() < i64::MAX as f64).then(|| Self(micros.round() as i64))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Adds `other`. The result saturates, as does that of `minus`.
    pub const fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub const fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// Reads `250ms`, `1.5s`, `15m`, `2h` or `7d`.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let (_, unit) = SUFFIXES.iter().find(|(known, _)| known.eq_ignore_ascii_case(suffix))?;
        match number.parse::<i64>() {
            Ok(whole) => whole.checked_mul(*unit).map(Self),
            Err(_) => Self::from_fractional_micros(number.parse::<f64>().ok()? * *unit as f64),
        }
    }
}

/// Writes the length in the largest unit that divides it.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SUFFIXES.iter().find(|(_, unit)| self.0 != 0 && self.0 % unit == 0) {
            Some((suffix, unit)) => write!(f, "{}{suffix}", self.0 / unit),
            None => f.write_str("0s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iso_variants_parse_to_the_same_instant() {
        for text in ["2026-01-05T09:00:00Z", "2026-01-05 09:00", "2026-01-05T10:00:00+01:00", "2026-01-05 09:00:00 UTC"]
        {
            assert_eq!(Timestamp::parse(text), Timestamp::from_micros(1_767_603_600_000_000), "{text}");
        }
        assert_eq!(Timestamp::parse("05/01/2026"), None);
    }

    #[test]
    fn decimals_are_three_or_six() {
        assert_eq!(Timestamp(1_767_603_600_250_000).to_string(), "2026-01-05T09:00:00.250Z");
        assert_eq!(Timestamp(-1).to_string(), "1969-12-31T23:59:59.999999Z");
        assert_eq!(Timestamp::BEGINNING.to_string(), "0001-01-01T00:00:00.000Z");
        assert_eq!(Timestamp::END.to_string(), "9999-12-30T00:00:00.000Z");
    }

    #[test]
    fn a_pattern_must_give_a_date() {
        assert_eq!(Timestamp::check_pattern("%d/%m/%Y %H:%M"), Ok(()));
        assert!(Timestamp::check_pattern("%H:%M").is_err());
        assert!(Timestamp::check_pattern("epoch_millis").is_err());
    }

    #[test]
    fn durations_parse_and_print() {
        assert_eq!(Duration::parse("1.5s"), Some(Duration(1_500_000)));
        assert_eq!(Duration::parse("999999999999d"), None);
        assert_eq!(Duration(900_000_000).to_string(), "15m");
    }
}
