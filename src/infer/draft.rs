//! A `CREATE STREAM` in the making, and its text.

use std::collections::{HashMap, HashSet};
use std::fmt;

use surmise_event::{Type, Value, fold_case, same_name};
use surmise_format::{Sketch, SketchedField, Step};
use surmise_lang::limits::NAME_BYTES;
use surmise_lang::spelt_name;

use crate::failure::counted;

const LONGEST_WORD: usize = 60;

pub(super) struct Column<'a> {
    pub(super) name: String,
    pub(super) kind: Type,
    /// What follows the type.
    pub(super) clauses: Vec<String>,
    /// `None` if it is computed.
    pub(super) field: Option<&'a SketchedField>,
}

#[derive(Default)]
pub(super) struct Draft<'a> {
    name: String,
    pub(super) columns: Vec<Column<'a>>,
    pub(super) options: Vec<String>,
    /// Each is also a comment above the statement.
    pub(super) warnings: Vec<String>,
    taken: HashSet<String>,
}

pub(super) fn quoted(text: &str) -> String {
    Value::Text(text.into()).to_string()
}

/// A name that needs no quotes, if its letters allow.
pub(super) fn word_of(text: &str, otherwise: &str) -> String {
    let parts = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|part| !part.is_empty());
    let word: String = Vec::from_iter(parts).join("_").to_lowercase().chars().take(LONGEST_WORD).collect();
    match word.chars().next() {
        None => otherwise.to_owned(),
        Some(first) if first.is_numeric() => format!("_{word}"),
        Some(_) if word.is_ascii() && spelt_name(&word) != word => word + "_",
        Some(_) => word,
    }
}

fn names(path: &[Step]) -> impl Iterator<Item = &str> {
    path.iter().filter_map(|step| if let Step::Name(name) = step { Some(&**name) } else { None })
}

fn spelt_path(path: &[Step]) -> String {
    let step = |(place, step): (usize, &Step)| match step {
        Step::Name(name) => format!("{}{}", if place > 0 { "." } else { "" }, spelt_name(name)),
        Step::EveryItem => "[*]".to_owned(),
    };
    path.iter().enumerate().map(step).collect()
}

impl<'a> Draft<'a> {
    pub(super) fn of(sketch: &'a Sketch, name: String) -> Self {
        let (mut draft, mut counts) = (Self { name, ..Self::default() }, HashMap::<_, usize>::new());
        sketch.fields.iter().for_each(|field| *counts.entry(&field.path).or_default() += 1);
        for (field, number) in sketch.fields.iter().zip(1..) {
            let is_unfit = |name: &str| name.is_empty() || name.len() > NAME_BYTES || name.contains(char::is_control);
            let cause = match field.kind {
                Some(kind) if sketch.lacks_header => {
                    draft.add(&format!("c{number}"), kind, field);
                    continue;
                }
                _ if field.path.is_empty() => continue,
                _ if counts[&field.path] > 1 => "another has the same name",
                _ if names(&field.path).any(is_unfit) => "its name is empty, too long, or has control characters",
                None => "it has values of several types",
                Some(kind) => {
                    draft.add(
                        &word_of(&Vec::from_iter(names(&field.path)).join("_"), &format!("c{number}")),
                        kind,
                        field,
                    );
                    continue;
                }
            };
            draft.warnings.push(format!("the field {:.80} is left out: {cause}", spelt_path(&field.path)));
        }
        draft.warnings.extend(sketch.remark.map(str::to_owned));
        draft.add_options(sketch);
        draft
    }

    fn add(&mut self, word: &str, kind: Type, field: &'a SketchedField) {
        let name = self.unused(word);
        let is_own = match &field.path[..] {
            [Step::Name(only)] => *only == name || (same_name(only, &name) && name == word),
            other => other.is_empty(),
        };
        let from = (!is_own).then(|| format!("FROM {}", spelt_path(&field.path)));
        let format = field.format.iter().map(|format| format!("FORMAT {}", quoted(format)));
        if let Some([day, month]) = &field.either_format {
            self.warnings.push(format!(
                "{name} may have the day or the month first; settle it with FORMAT {} or FORMAT {}",
                quoted(day),
                quoted(month)
            ));
        }
        self.columns.push(Column { name, kind, clauses: from.into_iter().chain(format).collect(), field: Some(field) });
    }

    pub(super) fn unused(&mut self, word: &str) -> String {
        let mut numbered = std::iter::once(word.to_owned()).chain((2..).map(|number| format!("{word}_{number}")));
        numbered.find(|name| self.taken.insert(fold_case(name).into())).unwrap_or_default()
    }

    fn add_options(&mut self, sketch: &Sketch) {
        self.options.extend(sketch.lacks_header.then(|| "header = FALSE".to_owned()));
        let decimal = sketch.has_decimal_comma.map(|is_comma| if is_comma { "," } else { "." });
        for (option, text) in [("decimal", decimal), ("missing", sketch.missing)] {
            self.options.extend(text.map(|text| format!("{option} = {}", quoted(text))));
        }
        let unreadable = format!("{} could not be read, and played no part", counted(sketch.unreadable, "record"));
        let warnings = [
            (sketch.unreadable > 0, &*unreadable),
            (sketch.lacks_fields, "there are more fields than a stream may have, so the later ones are left out"),
            (
                sketch.is_comma_in_doubt,
                "a number such as 1,234 has two meanings; add the option decimal = ',' or decimal = '.'",
            ),
        ];
        self.warnings.extend(warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()));
        // What came from the file must not end a comment, or steer a terminal.
        self.warnings.iter_mut().for_each(|warning| *warning = warning.replace(char::is_control, " "));
    }
}

impl fmt::Display for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.warnings.iter().try_for_each(|warning| writeln!(f, "-- Note: {warning}."))?;
        writeln!(f, "CREATE STREAM {} (", spelt_name(&self.name))?;
        let width = self.columns.iter().map(|column| spelt_name(&column.name).chars().count()).max().unwrap_or(0);
        let line = |Column { name, kind, clauses, .. }: &Column<'_>| {
            format!("  {:width$} {kind} {}", spelt_name(name), clauses.join(" ")).trim_end().to_owned()
        };
        writeln!(f, "{}", Vec::from_iter(self.columns.iter().map(line)).join(",\n"))?;
        if self.options.is_empty() { writeln!(f, ");") } else { writeln!(f, ") WITH ({});", self.options.join(", ")) }
    }
}
