//! Chooses a draft's time column, or computes one from the columns that hold its parts.

use surmise_event::Type;
use surmise_format::{Clue, Sketch, SketchedField};
use surmise_lang::spelt_name;

use super::draft::{Column, Draft, quoted};

/// A leap year, so that every day of a log with no year is in it.
const SOME_YEAR: &str = "2000";
const TIMELY_WORDS: [&str; 12] =
    ["t", "ts", "dt", "at", "time", "date", "day", "epoch", "created", "seconds", "secs", "elapsed"];

type Candidate<'d, 'a> = (usize, &'d Column<'a>, &'a SketchedField);

enum Choice {
    /// A column as it is, or as a TIMESTAMP with this FORMAT.
    Own(usize, Option<&'static str>),
    Computed(String),
}

fn is_timely(name: &str) -> bool {
    name.split('_').any(|word| TIMELY_WORDS.contains(&word))
        || ["time", "stamp", "date"].iter().any(|end| name.ends_with(end))
}

pub(super) fn choose(draft: &mut Draft<'_>, sketch: &Sketch) {
    let mut notes = Vec::new();
    let choice = Chooser { draft, sketch }.best(&mut notes);
    draft.warnings.append(&mut notes);
    let name = match choice {
        None => {
            let hint = "no field looks like a time, so events are timed by their order; a column may compute one, \
                as in: ts TIMESTAMP AS sample_number * 5 FORMAT 'epoch_s'";
            return draft.warnings.push(hint.to_owned());
        }
        Some(Choice::Own(place, format)) => {
            let column = &mut draft.columns[place];
            column.kind = Type::Timestamp;
            column.clauses.extend(format.map(|format| format!("FORMAT {}", quoted(format))));
            column.name.clone()
        }
        Some(Choice::Computed(formula)) => {
            let name = draft.unused("ts");
            let clauses = vec![format!("AS {formula}")];
            draft.columns.push(Column { name: name.clone(), kind: Type::Timestamp, clauses, field: None });
            name
        }
    };
    draft.options.insert(0, format!("time = {}", spelt_name(&name)));
}

struct Chooser<'d, 'a> {
    draft: &'d Draft<'a>,
    sketch: &'d Sketch,
}

impl<'d, 'a> Chooser<'d, 'a> {
    /// Of those that pass: one that every record has, then one with a telling name, then the first.
    fn find(&self, test: impl Fn(&Column<'a>, &SketchedField) -> bool) -> Option<Candidate<'d, 'a>> {
        let all =
            self.draft.columns.iter().enumerate().filter_map(|(place, column)| Some((place, column, column.field?)));
        let passing = all.filter(|(_, column, field)| test(column, field));
        passing.min_by_key(|(_, column, field)| (!field.is_complete, !is_timely(&column.name)))
    }

    fn with(&self, clue: Clue) -> Option<String> {
        self.find(|_, field| field.clue == clue).map(|(_, column, _)| spelt_name(&column.name))
    }

    fn named(&self, word: &str) -> Option<String> {
        self.find(|column, _| column.name == word).map(|(_, column, _)| spelt_name(&column.name))
    }

    fn best(&self, notes: &mut Vec<String>) -> Option<Choice> {
        let whole = self.find(|column, field| column.kind == Type::Timestamp && field.clue != Clue::Date);
        let whole = whole.map(|(place, _, field)| (Choice::Own(place, None), field.is_complete));
        if let Some((choice, true)) = whole {
            return Some(choice);
        }
        let date = || self.find(|_, field| field.clue == Clue::Date).map(|(place, ..)| Choice::Own(place, None));
        let found = self.date_and_clock().or_else(|| self.counted()).or_else(date).or(whole.map(|(choice, _)| choice));
        found.or_else(|| self.yearless(notes)).or_else(|| self.elapsed(notes))
    }

    fn date_and_clock(&self) -> Option<Choice> {
        let clock = self.with(Clue::Clock)?;
        let (_, date, field) = self.find(|_, field| matches!(field.clue, Clue::Date | Clue::Compact("%Y%m%d")))?;
        let name = spelt_name(&date.name);
        Some(Choice::Computed(match field.clue {
            Clue::Date => format!("LEFT(CAST({name} AS TEXT), 10) || ' ' || {clock}"),
            _ => format!("LEFT(CAST(CAST(CAST({name} AS TEXT) AS TIMESTAMP) AS TEXT), 10) || ' ' || {clock}"),
        }))
    }

    fn counted(&self) -> Option<Choice> {
        let (place, _, field) = self.find(|column, field| match field.clue {
            Clue::Compact(format) => format.contains("%H") || is_timely(&column.name) || field.is_ordered,
            Clue::Epoch(_) => is_timely(&column.name) || field.is_ordered,
            _ => false,
        })?;
        let (Clue::Compact(format) | Clue::Epoch(format)) = field.clue else { return None };
        Some(Choice::Own(place, Some(format)))
    }

    fn yearless(&self, notes: &mut Vec<String>) -> Option<Choice> {
        let parts = || {
            let month = self.with(Clue::Month)?;
            Some(format!("{month}, ' ', {}, ' ', {}", self.named("day")?, self.with(Clue::Clock)?))
        };
        let parts = self.with(Clue::Yearless).or_else(parts)?;
        let year = self.named("year").unwrap_or_else(|| {
            notes.push(format!("the records have no year, so {SOME_YEAR} stands in; put the right one in its place"));
            quoted(SOME_YEAR)
        });
        Some(Choice::Computed(format!("CONCAT({parts}, ' ', {year})")))
    }

    /// Numbers that are too small to be counted from 1970.
    fn elapsed(&self, notes: &mut Vec<String>) -> Option<Choice> {
        let (place, column, _) = self.find(|column, field| {
            let is_first = self.sketch.lacks_header && column.name == "c1" && column.kind == Type::Float;
            let is_named = is_timely(&column.name) && !column.name.contains("day") && !column.name.contains("date");
            field.is_ordered && field.is_complete && (is_first || is_named)
        })?;
        let is_in_millis = column.name.split('_').any(|word| matches!(word, "ms" | "millis"));
        let (format, unit) = if is_in_millis { ("epoch_ms", "milliseconds") } else { ("epoch_s", "seconds") };
        notes.push(format!(
            "{} is taken as {unit} from the start; change its FORMAT if it counts something else",
            column.name
        ));
        Some(Choice::Own(place, Some(format)))
    }
}
