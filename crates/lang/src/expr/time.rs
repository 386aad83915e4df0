//! `EXTRACT` and `DATE_TRUNC`, which work on the parts of a timestamp in UTC.

use jiff::civil::{DateTime, date};
use jiff::tz::Offset;
use surmise_event::{Duration, Timestamp, Value};

/// The parts that `EXTRACT` accepts.
pub(crate) const EXTRACT_PARTS: [&str; 10] =
    ["epoch", "year", "month", "day", "hour", "minute", "second", "dow", "isodow", "doy"];
/// The parts that `DATE_TRUNC` accepts.
pub(crate) const TRUNCATE_PARTS: [&str; 7] = ["year", "month", "week", "day", "hour", "minute", "second"];

/// A part of a timestamp, or the seconds in a duration.
pub(super) fn extract(part: &str, value: &Value) -> Option<f64> {
    let Value::Timestamp(time) = value else { return value.as_f64().map(|micros| micros / 1e6) };
    let civil = time.civil();
    Some(match part {
        "epoch" => time.micros() as f64 / 1e6,
        "year" => civil.year().into(),
        "month" => civil.month().into(),
        "day" => civil.day().into(),
        "hour" => civil.hour().into(),
        "minute" => civil.minute().into(),
        "second" => time.micros().rem_euclid(60_000_000) as f64 / 1e6,
        "dow" => civil.weekday().to_sunday_zero_offset().into(),
        "isodow" => civil.weekday().to_monday_one_offset().into(),
        "doy" => civil.day_of_year().into(),
        _ => return None,
    })
}

/// Rounds a timestamp down to the start of its `part`. Weeks start on Monday.
pub(super) fn truncate(part: &str, time: Timestamp) -> Option<Timestamp> {
    let civil = time.civil();
    let down_to = |seconds: i64| time.minus(Duration::from_micros(time.micros().rem_euclid(seconds * 1_000_000)));
    let first_of = |month| Timestamp::from_civil(DateTime::from(date(civil.year(), month, 1)), Offset::UTC);
    match part {
        "year" => first_of(1),
        "month" => first_of(civil.month()),
        "week" => Some(
            down_to(86_400).minus(Duration::from_secs(86_400 * i64::from(civil.weekday().to_monday_zero_offset()))),
        ),
        "day" => Some(down_to(86_400)),
        "hour" => Some(down_to(3_600)),
        "minute" => Some(down_to(60)),
        "second" => Some(down_to(1)),
        _ => None,
    }
}
