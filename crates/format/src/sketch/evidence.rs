//! What all the values of one field have in common.

use serde_json::Value;
use surmise_event::{Timestamp, Type};

use super::{Clue, SketchedField, Step};
use crate::dates::{self, Order, Reading};
use crate::numbers::{self, Marks, is_digits};

const MISSING: [&str; 10] = ["NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N", "-", "?"];
/// Dates of digits alone, by their length.
const COMPACT: [(usize, &str); 3] = [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")];
const SHORT_YEARS: [&str; 4] = ["%d-%b-%y", "%d.%m.%y", "%d.%m.%y %H:%M", "%d.%m.%y %H:%M:%S"];
const EPOCHS: [(f64, &str); 4] = [(1.0, "epoch_s"), (1e3, "epoch_ms"), (1e6, "epoch_us"), (1e9, "epoch_ns")];
/// From 1980 to 2100, in seconds.
const LIKELY_TIMES: std::ops::Range<f64> = 3.15e8..4.1e9;

const VALUES_FOR_A_STRAY: u64 = 10;

/// Each flag holds while every value so far is such.
pub(super) struct Evidence {
    count: u64,
    first: String,
    pub(super) missing: Option<&'static str>,
    pub(super) marks: Marks,
    int: bool,
    number: bool,
    truth: bool,
    list: bool,
    /// JSON's fractions, truths and arrays cannot be read as text.
    text: bool,
    /// By the day first, and by the month first.
    time: [bool; 2],
    /// Values that are no times, such as the label of a total. A few leave it a column of times.
    strays: u64,
    /// Some date in it can be read both ways.
    in_doubt: bool,
    date_only: bool,
    clock: bool,
    month: bool,
    yearless: bool,
    pattern: Option<&'static str>,
    range: (f64, f64),
    last: f64,
    rises: bool,
    falls: bool,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            count: 0,
            first: String::new(),
            missing: None,
            marks: Marks::default(),
            int: true,
            number: true,
            truth: true,
            list: true,
            text: true,
            time: [true; 2],
            strays: 0,
            in_doubt: false,
            date_only: true,
            clock: true,
            month: true,
            yearless: true,
            pattern: None,
            range: (f64::INFINITY, f64::NEG_INFINITY),
            last: f64::NAN,
            rises: false,
            falls: false,
        }
    }
}

/// Whether a cell is surely a value, and not a name.
pub(crate) fn is_value(text: &str) -> bool {
    let mut evidence = Evidence::default();
    evidence.see(text);
    evidence.is_typed() || (evidence.count > 0 && (evidence.clock || evidence.yearless || is_digits(text.trim())))
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.trim().is_empty() || MISSING.contains(&text.trim())
}

impl Evidence {
    pub(super) fn see_json(&mut self, value: &Value) {
        self.text &= value.is_null() || value.is_string() || value.is_i64() || value.is_u64();
        match value {
            Value::Null => {}
            Value::String(text) => self.see(text),
            other => self.see(&other.to_string()),
        }
    }

    pub(super) fn see(&mut self, text: &str) {
        let text = text.trim();
        if text.is_empty() || (self.number && text == "NaN") {
            return;
        }
        if let Some(&word) = MISSING.iter().find(|&&word| word == text)
            && *self.missing.get_or_insert(word) == word
        {
            return;
        }
        if self.count == 0 {
            let compact = COMPACT.iter().filter(|(length, _)| *length == text.len() && is_digits(text));
            self.pattern = compact.map(|(_, pattern)| *pattern).chain(SHORT_YEARS).find(|it| fits(it, text));
            self.first = text.chars().take(64).collect();
        }
        self.count += 1;
        self.pattern = self.pattern.filter(|pattern| fits(pattern, text));
        self.truth = self.truth && ["true", "false", "yes", "no"].iter().any(|word| word.eq_ignore_ascii_case(text));
        self.list = self.list && text.starts_with('[') && serde_json::from_str::<Vec<Value>>(text).is_ok();
        self.clock = self.clock && dates::is_clock(text);
        self.month = self.month && dates::month_named(text).is_some();
        self.yearless = self.yearless
            && text.contains(':')
            && dates::read(&format!("{text} 2000")).is_some_and(|it| matches!(it, Reading::Plain(_)));
        self.date_only &= !text.contains(':');
        self.number = self.number && self.see_number(text).is_some();
        if self.time != [false; 2] {
            let reading = Timestamp::parse(text).map(Reading::Plain).or_else(|| dates::read(text));
            let reading = reading.filter(|_| text.parse::<f64>().is_err());
            if reading.is_none() && self.count > VALUES_FOR_A_STRAY * (self.strays + 1) {
                return self.strays += 1;
            }
            self.in_doubt |= reading.is_some_and(|reading| reading.by(None).is_none());
            for (holds, order) in self.time.iter_mut().zip([Order::DayFirst, Order::MonthFirst]) {
                *holds &= reading.is_some_and(|reading| reading.by(Some(order)).is_some());
            }
        }
    }

    /// A zero in front, a plus, or more digits than an INT holds mark a code, which a number would spoil.
    fn see_number(&mut self, text: &str) -> Option<()> {
        let is_code =
            matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) || text.strip_prefix('+').is_some_and(is_digits);
        let is_int = text.parse::<i64>().is_ok();
        let mark = numbers::mark_of(text).filter(|_| !is_code && (is_int || !is_digits(text)))?;
        self.int &= is_int;
        self.marks.see(mark);
        let number: f64 = numbers::with_mark(text, b'.').or_else(|| numbers::with_mark(text, b','))?.parse().ok()?;
        self.range = (self.range.0.min(number), self.range.1.max(number));
        (self.rises, self.falls, self.last) =
            (self.rises || number > self.last, self.falls || number < self.last, number);
        Some(())
    }

    pub(super) fn is_typed(&self) -> bool {
        self.count > 0 && (self.number || self.truth || self.list || self.time != [false; 2] || self.pattern.is_some())
    }

    /// `missing` is the word that the stream will take for no value.
    pub(super) fn verdict(&self, path: Vec<Step>, records: u64, missing: Option<&str>) -> SketchedField {
        let patterns = || [Order::DayFirst, Order::MonthFirst].map(|order| dates::pattern(&self.first, order));
        let (mut format, mut either_format) = (None, None);
        let (kind, clue) = match () {
            _ if path.contains(&Step::EveryItem) => (Type::List, Clue::None),
            _ if self.count == 0 || (self.missing.is_some() && self.missing != missing) => (Type::Text, Clue::None),
            _ if self.number => (if self.int { Type::Int } else { Type::Float }, self.numeric_clue()),
            _ if self.truth => (Type::Bool, Clue::None),
            _ if self.list => (Type::List, Clue::None),
            _ if self.is_typed() => {
                match self.time {
                    [false, false] => format = self.pattern.map(str::to_owned),
                    _ if !self.in_doubt => {}
                    [true, true] => either_format = Some(patterns()),
                    [day_first, _] => format = patterns().into_iter().nth(usize::from(!day_first)),
                }
                (Type::Timestamp, if self.date_only { Clue::Date } else { Clue::None })
            }
            _ if self.clock => (Type::Text, Clue::Clock),
            _ if self.month => (Type::Text, Clue::Month),
            _ if self.yearless => (Type::Text, Clue::Yearless),
            _ => (Type::Text, Clue::None),
        };
        SketchedField {
            path,
            kind: Some(kind).filter(|&kind| kind != Type::Text || self.text),
            format,
            either_format,
            clue,
            is_complete: self.count == records,
            is_ordered: kind.is_number() && self.rises != self.falls,
            example: self.first.clone(),
        }
    }

    fn numeric_clue(&self) -> Clue {
        let is_likely =
            |scale: f64| [self.range.0, self.range.1].iter().all(|end| LIKELY_TIMES.contains(&(end / scale)));
        let epoch = || EPOCHS.iter().find(|(scale, _)| is_likely(*scale)).map(|(_, format)| Clue::Epoch(format));
        self.pattern.map(Clue::Compact).or_else(epoch).unwrap_or(Clue::None)
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    Timestamp::parse_by(pattern, text).is_ok_and(|time| (1900..2100).contains(&time.civil().year()))
}
