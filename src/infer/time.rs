//! Chooses the time column of an inferred stream, or computes one from the columns that hold the parts of a time.

use surmise_event::Type;
use surmise_format::{FieldProfile, Profile, TimeHint};
use surmise_lang::quote_name;

use super::draft::{Column, Draft, quoted};

/// The year given to records that have none. It is a leap year, so that every date exists in it.
const PLACEHOLDER_YEAR: &str = "2000";
/// Words of a column's name that suggest a time.
const TIME_WORDS: [&str; 12] =
    ["t", "ts", "dt", "at", "time", "date", "day", "epoch", "created", "seconds", "secs", "elapsed"];

/// A column's index in the draft, the column, and the field that it reads.
type Candidate<'d, 'a> = (usize, &'d Column<'a>, &'a FieldProfile);

/// Where the stream's time comes from.
enum Choice {
    /// The column with this index, read as a `TIMESTAMP`, with this `FORMAT` if it needs one.
    Existing(usize, Option<&'static str>),
    /// A new column with this formula.
    Computed(String),
}

fn suggests_time(name: &str) -> bool {
    name.split('_').any(|word| TIME_WORDS.contains(&word))
        || ["time", "stamp", "date"].iter().any(|end| name.ends_with(end))
}

/// Sets the draft's `time` option, or adds a warning if nothing looks like a time.
pub(super) fn choose(draft: &mut Draft<'_>, sketch: &Profile) {
    let mut notes = Vec::new();
    let choice = Chooser { draft, sketch }.best(&mut notes);
    draft.warnings.append(&mut notes);
    let name = match choice {
        None => {
            let hint = "no field looks like a time, so events are timed by their order; a column may compute one, \
                as in: ts TIMESTAMP AS sample_number * 5 FORMAT 'epoch_s'";
            return draft.warnings.push(hint.to_owned());
        }
        Some(Choice::Existing(index, format)) => {
            let column = &mut draft.columns[index];
            column.kind = Type::Timestamp;
            if let Some(format) = format {
                column.clauses.push(format!("FORMAT {}", quoted(format)));
            }
            column.name.clone()
        }
        Some(Choice::Computed(formula)) => {
            let name = draft.reserve_name("ts");
            let clauses = vec![format!("AS {formula}")];
            draft.columns.push(Column { name: name.clone(), kind: Type::Timestamp, clauses, field: None });
            name
        }
    };
    draft.options.insert(0, format!("time = {}", quote_name(&name)));
}

/// Searches a draft's columns for a time. Each method that returns a [`Choice`] tries one way of finding one.
struct Chooser<'d, 'a> {
    draft: &'d Draft<'a>,
    sketch: &'d Profile,
}

impl<'d, 'a> Chooser<'d, 'a> {
    /// Returns the best column that passes the test. It prefers a column that every record has, then one whose name
    /// suggests a time, and then the first.
    fn find(&self, test: impl Fn(&Column<'a>, &FieldProfile) -> bool) -> Option<Candidate<'d, 'a>> {
        let all =
            self.draft.columns.iter().enumerate().filter_map(|(index, column)| Some((index, column, column.field?)));
        let passing = all.filter(|(_, column, field)| test(column, field));
        passing.min_by_key(|(_, column, field)| (!field.is_complete, !suggests_time(&column.name)))
    }

    /// The name, as CEPSL, of the best column whose values look like this part of a time.
    fn name_by_pattern(&self, clue: TimeHint) -> Option<String> {
        self.find(|_, field| field.time_hint == clue).map(|(_, column, _)| quote_name(&column.name))
    }

    /// The name, as CEPSL, of the column that is called exactly `word`.
    fn named(&self, word: &str) -> Option<String> {
        self.find(|column, _| column.name == word).map(|(_, column, _)| quote_name(&column.name))
    }

    /// Tries each way in turn, the most reliable first. A guess that the user should check is added to `notes`.
    fn best(&self, notes: &mut Vec<String>) -> Option<Choice> {
        let timestamp = self.find(|column, field| column.kind == Type::Timestamp && field.time_hint != TimeHint::Date);
        if let Some((index, _, field)) = timestamp
            && field.is_complete
        {
            return Some(Choice::Existing(index, None));
        }
        let unchanged = |(index, ..): Candidate<'_, '_>| Choice::Existing(index, None);
        self.date_and_time_of_day()
            .or_else(|| self.numeric())
            .or_else(|| self.find(|_, field| field.time_hint == TimeHint::Date).map(unchanged))
            .or_else(|| timestamp.map(unchanged))
            .or_else(|| self.yearless(notes))
            .or_else(|| self.elapsed(notes))
    }

    /// Joins a column of dates with a column of times of day.
    fn date_and_time_of_day(&self) -> Option<Choice> {
        let clock = self.name_by_pattern(TimeHint::TimeOfDay)?;
        let (_, date, field) =
            self.find(|_, field| matches!(field.time_hint, TimeHint::Date | TimeHint::Compact("%Y%m%d")))?;
        let name = quote_name(&date.name);
        Some(Choice::Computed(match field.time_hint {
            TimeHint::Date => format!("LEFT(CAST({name} AS TEXT), 10) || ' ' || {clock}"),
            _ => format!("LEFT(CAST(CAST(CAST({name} AS TEXT) AS TIMESTAMP) AS TEXT), 10) || ' ' || {clock}"),
        }))
    }

    /// Finds numbers that are a time since the epoch, or a date written as digits, such as 20240131.
    fn numeric(&self) -> Option<Choice> {
        let (index, _, field) = self.find(|column, field| match field.time_hint {
            TimeHint::Compact(format) => format.contains("%H") || suggests_time(&column.name) || field.is_monotonic,
            TimeHint::Epoch(_) => suggests_time(&column.name) || field.is_monotonic,
            _ => false,
        })?;
        let (TimeHint::Compact(format) | TimeHint::Epoch(format)) = field.time_hint else { return None };
        Some(Choice::Existing(index, Some(format)))
    }

    /// Finds a month, day and time of day, as in syslog, and adds the year.
    fn yearless(&self, notes: &mut Vec<String>) -> Option<Choice> {
        let parts = || {
            let month = self.name_by_pattern(TimeHint::Month)?;
            Some(format!("{month}, ' ', {}, ' ', {}", self.named("day")?, self.name_by_pattern(TimeHint::TimeOfDay)?))
        };
        let parts = self.name_by_pattern(TimeHint::Yearless).or_else(parts)?;
        let year = self.named("year").unwrap_or_else(|| {
            notes.push(format!(
                "the records have no year, so {PLACEHOLDER_YEAR} stands in; put the right one in its place"
            ));
            quoted(PLACEHOLDER_YEAR)
        });
        Some(Choice::Computed(format!("CONCAT({parts}, ' ', {year})")))
    }

    /// Finds ordered numbers that are too small to count from 1970, and reads them as the time since the start.
    fn elapsed(&self, notes: &mut Vec<String>) -> Option<Choice> {
        let (index, column, _) = self.find(|column, field| {
            let is_first = self.sketch.lacks_header && column.name == "c1" && column.kind == Type::Float;
            let is_named = suggests_time(&column.name) && !column.name.contains("day") && !column.name.contains("date");
            field.is_monotonic && field.is_complete && (is_first || is_named)
        })?;
        let is_in_millis = column.name.split('_').any(|word| matches!(word, "ms" | "millis"));
        let (format, unit) = if is_in_millis { ("epoch_ms", "milliseconds") } else { ("epoch_s", "seconds") };
        notes.push(format!(
            "{} is taken as {unit} from the start; change its FORMAT if it counts something else",
            column.name
        ));
        Some(Choice::Existing(index, Some(format)))
    }
}
