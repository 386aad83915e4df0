//! Builds the `CREATE STREAM` that `surmise infer` prints, from a sketch of the fields that the records have.

use std::collections::{HashMap, HashSet};
use std::fmt;

use surmise_event::{Type, Value, fold_case, same_name};
use surmise_format::{FieldProfile, PathStep, Profile};
use surmise_lang::limits::MAX_NAME_BYTES;
use surmise_lang::quote_name;

use crate::failure::count_noun;

/// The max characters of a name that is made from a field's or a file's name.
const MAX_NAME_CHARS: usize = 60;

/// One column of the statement.
pub(super) struct Column<'a> {
    pub(super) name: String,
    pub(super) kind: Type,
    /// The clauses after the type, such as `FROM` and `FORMAT`.
    pub(super) clauses: Vec<String>,
    /// The field that the column reads, or `None` for a computed column.
    pub(super) field: Option<&'a FieldProfile>,
}

/// A `CREATE STREAM` under construction. `from_sketch` makes the columns, `time::choose` then sets the time column, and
/// `Display` prints the statement.
#[derive(Default)]
pub(super) struct Draft<'a> {
    name: String,
    pub(super) columns: Vec<Column<'a>>,
    /// The entries of the `WITH` clause.
    pub(super) options: Vec<String>,
    /// Notes for the user, which are also printed as comments above the statement.
    pub(super) warnings: Vec<String>,
    /// The case-folded column names that are in use.
    used_names: HashSet<String>,
}

/// Writes text as a CEPSL literal.
pub(super) fn quoted(text: &str) -> String {
    Value::Text(text.into()).to_string()
}

/// Turns any text into a lower-case name, which needs no quotes if its letters allow. Returns `fallback` if the text
/// has no letters, digits or underscores.
pub(super) fn to_identifier(text: &str, fallback: &str) -> String {
    let parts = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|part| !part.is_empty());
    let name: String = Vec::from_iter(parts).join("_").to_lowercase().chars().take(MAX_NAME_CHARS).collect();
    match name.chars().next() {
        None => fallback.to_owned(),
        Some(first) if first.is_numeric() => format!("_{name}"),
        Some(_) if name.is_ascii() && quote_name(&name) != name => name + "_",
        Some(_) => name,
    }
}

/// The names along a field's path, without its array steps.
fn names(path: &[PathStep]) -> impl Iterator<Item = &str> {
    path.iter().filter_map(|step| if let PathStep::Name(name) = step { Some(&**name) } else { None })
}

/// Writes a field's path as a `FROM` clause has it.
fn format_path(path: &[PathStep]) -> String {
    let step = |(index, step): (usize, &PathStep)| match step {
        PathStep::Name(name) => format!("{}{}", if index > 0 { "." } else { "" }, quote_name(name)),
        PathStep::EveryItem => "[*]".to_owned(),
    };
    path.iter().enumerate().map(step).collect()
}

impl<'a> Draft<'a> {
    /// Makes a column of each field that can be one, and a warning for each named field that cannot.
    pub(super) fn from_sketch(sketch: &'a Profile, name: String) -> Self {
        let mut draft = Self { name, ..Self::default() };
        let mut path_counts = HashMap::<_, usize>::new();
        for field in &sketch.fields {
            *path_counts.entry(&field.path).or_default() += 1;
        }
        for (field, number) in sketch.fields.iter().zip(1..) {
            let is_invalid =
                |name: &str| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control);
            let cause = match field.kind {
                Some(kind) if sketch.lacks_header => {
                    draft.add_column(&format!("c{number}"), kind, field);
                    continue;
                }
                _ if field.path.is_empty() => continue,
                _ if path_counts[&field.path] > 1 => "another has the same name",
                _ if names(&field.path).any(is_invalid) => "its name is empty, too long, or has control characters",
                None => "it has values of several types",
                Some(kind) => {
                    draft.add_column(
                        &to_identifier(&Vec::from_iter(names(&field.path)).join("_"), &format!("c{number}")),
                        kind,
                        field,
                    );
                    continue;
                }
            };
            draft.warnings.push(format!("the field {:.80} is left out: {cause}", format_path(&field.path)));
        }
        if let Some(remark) = sketch.warning {
            draft.warnings.push(remark.to_owned());
        }
        draft.add_options(sketch);
        draft.add_sketch_warnings(sketch);
        // Text from the input must not end a comment or control a terminal.
        for warning in &mut draft.warnings {
            *warning = warning.replace(char::is_control, " ");
        }
        draft
    }

    /// Adds a column for a field, under `preferred_name` or a numbered form of it.
    fn add_column(&mut self, preferred_name: &str, kind: Type, field: &'a FieldProfile) {
        let name = self.reserve_name(preferred_name);
        // A column needs no `FROM` if it finds its field by its own name, or by position.
        let is_implied = match &field.path[..] {
            [PathStep::Name(only)] => *only == name || (same_name(only, &name) && name == preferred_name),
            other => other.is_empty(),
        };
        let from = (!is_implied).then(|| format!("FROM {}", format_path(&field.path)));
        let format = field.format.iter().map(|format| format!("FORMAT {}", quoted(format)));
        if let Some([day, month]) = &field.ambiguous_formats {
            self.warnings.push(format!(
                "{name} may have the day or the month first; settle it with FORMAT {} or FORMAT {}",
                quoted(day),
                quoted(month)
            ));
        }
        self.columns.push(Column { name, kind, clauses: from.into_iter().chain(format).collect(), field: Some(field) });
    }

    /// Reserves and returns `preferred_name`, or, if that is taken, the first free name with a suffix of `_2`, `_3` and
    /// so on.
    pub(super) fn reserve_name(&mut self, preferred_name: &str) -> String {
        let suffixed = (2..).map(|number| format!("{preferred_name}_{number}"));
        let mut candidates = std::iter::once(preferred_name.to_owned()).chain(suffixed);
        candidates.find(|name| self.used_names.insert(fold_case(name).into())).unwrap_or_default()
    }

    fn add_options(&mut self, sketch: &Profile) {
        if sketch.lacks_header {
            self.options.push("header = FALSE".to_owned());
        }
        let decimal = sketch.has_decimal_comma.map(|is_comma| if is_comma { "," } else { "." });
        for (option, text) in [("decimal", decimal), ("missing", sketch.missing)] {
            if let Some(text) = text {
                self.options.push(format!("{option} = {}", quoted(text)));
            }
        }
    }

    fn add_sketch_warnings(&mut self, sketch: &Profile) {
        if sketch.unreadable > 0 {
            self.warnings
                .push(format!("{} could not be read, and played no part", count_noun(sketch.unreadable, "record")));
        }
        if sketch.has_too_many_fields {
            let warning = "there are more fields than a stream may have, so the later ones are left out";
            self.warnings.push(warning.to_owned());
        }
        if sketch.has_ambiguous_comma {
            let warning = "a number such as 1,234 has two meanings; add the option decimal = ',' or decimal = '.'";
            self.warnings.push(warning.to_owned());
        }
    }
}

impl fmt::Display for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for warning in &self.warnings {
            writeln!(f, "-- Note: {warning}.")?;
        }
        writeln!(f, "CREATE STREAM {} (", quote_name(&self.name))?;
        let width = self.columns.iter().map(|column| quote_name(&column.name).chars().count()).max().unwrap_or(0);
        let line = |Column { name, kind, clauses, .. }: &Column<'_>| {
            format!("  {:width$} {kind} {}", quote_name(name), clauses.join(" ")).trim_end().to_owned()
        };
        writeln!(f, "{}", Vec::from_iter(self.columns.iter().map(line)).join(",\n"))?;
        if self.options.is_empty() { writeln!(f, ");") } else { writeln!(f, ") WITH ({});", self.options.join(", ")) }
    }
}
