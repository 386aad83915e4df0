//! Tracks what all the values of one field have in common, and concludes from that which type the field has.

use serde_json::Value;
use surmise_event::{Timestamp, Type};

use super::{FieldProfile, PathStep, TimeHint};
use crate::dates::{self, DateOrder, Interpretation};
use crate::numbers::{self, SeparatorEvidence, is_digits};

/// Words that commonly stand for null.
const NULL_WORDS: [&str; 10] = ["NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N", "-", "?"];
/// Formats of dates that are written as digits alone, each with its number of digits.
const COMPACT_DATE_FORMATS: [(usize, &str); 3] = [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")];
const SHORT_YEAR_FORMATS: [&str; 4] = ["%d-%b-%y", "%d.%m.%y", "%d.%m.%y %H:%M", "%d.%m.%y %H:%M:%S"];
/// Formats that count from the Unix epoch, each with its number of units in a second.
const EPOCH_FORMATS: [(f64, &str); 4] = [(1.0, "epoch_s"), (1e3, "epoch_ms"), (1e6, "epoch_us"), (1e9, "epoch_ns")];
/// From 1980 to 2100, in seconds.
const LIKELY_TIMES: std::ops::Range<f64> = 3.15e8..4.1e9;

/// A field of timestamps may have one other value, such as the label of a total, for every this many values.
const VALUES_PER_OUTLIER: u64 = 10;

/// Statistics of one field. Call `observe` or `observe_json` for each value, and then `conclude`. Each `all_` flag
/// starts true, and is cleared by the first value that is not of its kind.
pub(super) struct FieldStats {
    /// The number of values, not counting blanks and the word for null.
    count: u64,
    /// The start of the first value.
    first: String,
    /// The first of `NULL_WORDS` that was seen. Any other of them counts as an ordinary value.
    pub(super) missing: Option<&'static str>,
    pub(super) separators: SeparatorEvidence,
    all_ints: bool,
    all_numbers: bool,
    all_bools: bool,
    all_lists: bool,
    /// Cleared by a JSON float, boolean or array, which a TEXT column rejects.
    all_readable_as_text: bool,
    /// Whether all values are timestamps when read with the day first, and when read with the month first.
    all_timestamps: [bool; 2],
    /// How many values that are not timestamps have been tolerated.
    time_outliers: u64,
    /// Whether some date gives different times with the day first and with the month first.
    has_ambiguous_date: bool,
    all_date_only: bool,
    all_times_of_day: bool,
    all_months: bool,
    /// Whether all values are like `Dec 10 06:55:46`.
    all_yearless: bool,
    /// The compact or short-year format that all values fit, if any.
    pattern: Option<&'static str>,
    /// The minimum and the maximum of the numbers.
    range: (f64, f64),
    /// The previous number.
    last: f64,
    has_risen: bool,
    has_fallen: bool,
}

impl Default for FieldStats {
    fn default() -> Self {
        Self {
            count: 0,
            first: String::new(),
            missing: None,
            separators: SeparatorEvidence::default(),
            all_ints: true,
            all_numbers: true,
            all_bools: true,
            all_lists: true,
            all_readable_as_text: true,
            all_timestamps: [true; 2],
            time_outliers: 0,
            has_ambiguous_date: false,
            all_date_only: true,
            all_times_of_day: true,
            all_months: true,
            all_yearless: true,
            pattern: None,
            range: (f64::INFINITY, f64::NEG_INFINITY),
            last: f64::NAN,
            has_risen: false,
            has_fallen: false,
        }
    }
}

/// Whether a CSV field is surely data, such as a number or a time, and so not a name in a header.
pub(crate) fn is_value(text: &str) -> bool {
    let mut stats = FieldStats::default();
    stats.observe(text);
    stats.is_typed() || (stats.count > 0 && (stats.all_times_of_day || stats.all_yearless || is_digits(text.trim())))
}

/// Whether a CSV field is empty or a common word for null.
pub(crate) fn is_blank(text: &str) -> bool {
    text.trim().is_empty() || NULL_WORDS.contains(&text.trim())
}

impl FieldStats {
    pub(super) fn observe_json(&mut self, value: &Value) {
        self.all_readable_as_text &= value.is_null() || value.is_string() || value.is_i64() || value.is_u64();
        match value {
            Value::Null => {}
            Value::String(text) => self.observe(text),
            other => self.observe(&other.to_string()),
        }
    }

    pub(super) fn observe(&mut self, text: &str) {
        let text = text.trim();
        if text.is_empty() || (self.all_numbers && text == "NaN") {
            return;
        }
        if let Some(&word) = NULL_WORDS.iter().find(|&&word| word == text)
            && *self.missing.get_or_insert(word) == word
        {
            return;
        }
        if self.count == 0 {
            let compact = COMPACT_DATE_FORMATS.iter().filter(|(length, _)| *length == text.len() && is_digits(text));
            self.pattern =
                compact.map(|(_, pattern)| *pattern).chain(SHORT_YEAR_FORMATS).find(|it| fits_format(it, text));
            self.first = text.chars().take(64).collect();
        }
        self.count += 1;
        self.pattern = self.pattern.filter(|pattern| fits_format(pattern, text));
        self.all_bools =
            self.all_bools && ["true", "false", "yes", "no"].iter().any(|word| word.eq_ignore_ascii_case(text));
        self.all_lists = self.all_lists && text.starts_with('[') && serde_json::from_str::<Vec<Value>>(text).is_ok();
        self.all_times_of_day = self.all_times_of_day && dates::is_clock(text);
        self.all_months = self.all_months && dates::month_named(text).is_some();
        self.all_yearless = self.all_yearless
            && text.contains(':')
            && dates::parse(&format!("{text} 2000")).is_some_and(|it| matches!(it, Interpretation::Unambiguous(_)));
        self.all_date_only &= !text.contains(':');
        self.all_numbers = self.all_numbers && self.observe_number(text).is_some();
        if self.all_timestamps != [false; 2] {
            self.observe_timestamp(text);
        }
    }

    fn observe_timestamp(&mut self, text: &str) {
        let interpretation = Timestamp::parse(text).map(Interpretation::Unambiguous).or_else(|| dates::parse(text));
        let interpretation = interpretation.filter(|_| text.parse::<f64>().is_err());
        if interpretation.is_none() && self.count > VALUES_PER_OUTLIER * (self.time_outliers + 1) {
            self.time_outliers += 1;
            return;
        }
        self.has_ambiguous_date |= interpretation.is_some_and(|interpretation| interpretation.resolve(None).is_none());
        for (all_valid, order) in self.all_timestamps.iter_mut().zip([DateOrder::DayFirst, DateOrder::MonthFirst]) {
            *all_valid &= interpretation.is_some_and(|interpretation| interpretation.resolve(Some(order)).is_some());
        }
    }

    /// Records a number, or returns `None` if the text is not one. A leading zero, a plus before an integer, or more
    /// digits than an INT holds indicate a code, such as a phone number, which must stay text.
    fn observe_number(&mut self, text: &str) -> Option<()> {
        let is_code =
            matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) || text.strip_prefix('+').is_some_and(is_digits);
        let is_int = text.parse::<i64>().is_ok();
        let separator = numbers::separator_of(text).filter(|_| !is_code && (is_int || !is_digits(text)))?;
        self.all_ints &= is_int;
        self.separators.observe(separator);
        let number: f64 = numbers::normalize(text, b'.').or_else(|| numbers::normalize(text, b','))?.parse().ok()?;
        self.range = (self.range.0.min(number), self.range.1.max(number));
        self.has_risen |= number > self.last;
        self.has_fallen |= number < self.last;
        self.last = number;
        Some(())
    }

    /// Whether there are values, and all of them have one type other than TEXT.
    pub(super) fn is_typed(&self) -> bool {
        self.count > 0
            && (self.all_numbers
                || self.all_bools
                || self.all_lists
                || self.all_timestamps != [false; 2]
                || self.pattern.is_some())
    }

    /// The field's profile. `records` is the number of records in the input, and `missing` is the word that the stream
    /// will read as null.
    pub(super) fn conclude(&self, path: Vec<PathStep>, records: u64, missing: Option<&str>) -> FieldProfile {
        let patterns = || [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| dates::pattern(&self.first, order));
        let mut format = None;
        let mut either_format = None;
        let (kind, hint) = match () {
            _ if path.contains(&PathStep::EveryItem) => (Type::List, TimeHint::None),
            _ if self.count == 0 || (self.missing.is_some() && self.missing != missing) => (Type::Text, TimeHint::None),
            _ if self.all_numbers => (if self.all_ints { Type::Int } else { Type::Float }, self.numeric_hint()),
            _ if self.all_bools => (Type::Bool, TimeHint::None),
            _ if self.all_lists => (Type::List, TimeHint::None),
            _ if self.is_typed() => {
                match self.all_timestamps {
                    [false, false] => format = self.pattern.map(str::to_owned),
                    _ if !self.has_ambiguous_date => {}
                    [true, true] => either_format = Some(patterns()),
                    [day_first, _] => format = patterns().into_iter().nth(usize::from(!day_first)),
                }
                (Type::Timestamp, if self.all_date_only { TimeHint::Date } else { TimeHint::None })
            }
            _ if self.all_times_of_day => (Type::Text, TimeHint::TimeOfDay),
            _ if self.all_months => (Type::Text, TimeHint::Month),
            _ if self.all_yearless => (Type::Text, TimeHint::Yearless),
            _ => (Type::Text, TimeHint::None),
        };
        FieldProfile {
            path,
            kind: Some(kind).filter(|&kind| kind != Type::Text || self.all_readable_as_text),
            format,
            ambiguous_formats: either_format,
            time_hint: hint,
            is_complete: self.count == records,
            is_monotonic: kind.is_number() && self.has_risen != self.has_fallen,
            example: self.first.clone(),
        }
    }

    /// Whether the field's numbers could be compact dates or times since the epoch.
    fn numeric_hint(&self) -> TimeHint {
        let is_likely =
            |scale: f64| [self.range.0, self.range.1].iter().all(|end| LIKELY_TIMES.contains(&(end / scale)));
        let epoch =
            || EPOCH_FORMATS.iter().find(|(scale, _)| is_likely(*scale)).map(|(_, format)| TimeHint::Epoch(format));
        self.pattern.map(TimeHint::Compact).or_else(epoch).unwrap_or(TimeHint::None)
    }
}

/// Whether the text parses by this format as a time from 1900 to 2099.
fn fits_format(pattern: &str, text: &str) -> bool {
    Timestamp::parse_by(pattern, text).is_ok_and(|time| (1900..2100).contains(&time.civil().year()))
}
