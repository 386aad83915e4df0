//! Watches records for what decodes without an error but is still likely to be a mistake: a column that no record has,
//! or a time that is counted in another unit than was declared.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;
use surmise_event::{ColumnSource, EVERY_ITEM, Schema, Text, TimeFormat, Unit, fold_case};

use crate::decoder::shortened;
use crate::{Decoder, Record, json};

/// After this many records, a record is parsed only if it matches the prefilter.
const FULLY_PARSED_RECORDS: u64 = 100;
/// The most field names that are collected and compared for a suggestion.
const MAX_NAMES: usize = 1_000;
/// The years 2000 to 2100, in seconds.
const LIKELY_TIMES: std::ops::Range<i64> = 946_684_800..4_102_444_800;

/// Collects warnings about one input. Call `observe` for each record until `is_complete`, and then `warnings`.
pub struct Audit {
    schema: Arc<Schema>,
    /// Reads the first record's time, to check its unit. `None` once that is done, or if the time is not a count.
    decoder: Option<Decoder>,
    /// The indexes of the columns whose field no record has had so far.
    unseen_columns: Vec<usize>,
    /// Matches the records that might have the field of an unseen column.
    prefilter: Option<Regex>,
    /// The field paths that the records do have, from which a near name is suggested.
    names: BTreeSet<String>,
    parsed_objects: u64,
    time_warning: Option<String>,
}

impl Audit {
    pub fn new(schema: Arc<Schema>) -> Self {
        let is_epoch = |time: usize| matches!(schema.columns[time].time_format, Some(TimeFormat::Count(_)));
        Self {
            decoder: schema.time.is_some_and(is_epoch).then(|| Decoder::new(schema.clone())),
            unseen_columns: schema.read_columns().filter(|&column| !schema.columns[column].is_lenient).collect(),
            prefilter: None,
            names: BTreeSet::new(),
            parsed_objects: 0,
            time_warning: None,
            schema,
        }
    }

    /// An audit of Kafka records. It ignores the columns that come from a key, a header or the record's time.
    pub fn for_kafka(schema: Arc<Schema>) -> Self {
        let mut audit = Self::new(schema);
        audit.unseen_columns.retain(|&column| audit.schema.columns[column].source == ColumnSource::Field);
        audit
    }

    /// Whether further records could not change the warnings.
    pub fn is_complete(&self) -> bool {
        self.unseen_columns.is_empty() && self.decoder.is_none()
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        if let Some(time) = self.decoder.as_mut().and_then(|decoder| decoder.time_of(record)) {
            self.time_warning = self.check_time_unit(time);
            self.decoder = None;
        }
        match record {
            Record::Json(bytes) if !self.unseen_columns.is_empty() => self.observe_object(bytes),
            // The sniffer has already warned of the columns that a CSV header lacks.
            Record::Csv { .. } => self.unseen_columns.clear(),
            _ => {}
        }
    }

    fn observe_object(&mut self, bytes: &[u8]) {
        if self.prefilter.as_ref().is_some_and(|prefilter| !prefilter.is_match(bytes)) {
            return;
        }
        let Ok(object @ Value::Object(_)) = serde_json::from_slice(bytes) else { return };
        let columns = &self.schema.columns;
        let before = self.unseen_columns.len();
        let has = |path: &[Text]| {
            let mut found = Vec::new();
            json::gather(&object, path, &mut found);
            !found.is_empty()
        };
        let has_flat = |path: &[Text]| path.len() > 1 && has(&[path.join(".").into()]);
        self.unseen_columns
            .retain(|&column| !has(columns[column].field_path()) && !has_flat(columns[column].field_path()));
        self.parsed_objects += 1;
        if self.parsed_objects <= FULLY_PARSED_RECORDS && !self.unseen_columns.is_empty() {
            add_names(&object, "", &mut self.names);
        }
        if self.parsed_objects == FULLY_PARSED_RECORDS
            || (self.prefilter.is_some() && self.unseen_columns.len() < before)
        {
            self.rebuild_prefilter();
        }
    }

    /// Makes the prefilter match the last name in each unseen column's path. It also matches any key that is
    /// written with escapes.
    fn rebuild_prefilter(&mut self) {
        let columns = &self.schema.columns;
        let is_name = |step: &&Text| *step != EVERY_ITEM && step.parse::<usize>().is_err();
        let last_name = |&column: &usize| columns[column].field_path().iter().rfind(is_name);
        let names = self
            .unseen_columns
            .iter()
            .map(|column| last_name(column).map_or(String::new(), |name| regex::escape(name)));
        let pattern = names.chain([r#"\\.[^"\\]*"\s*:"#.to_owned()]).collect::<Vec<_>>().join("|");
        self.prefilter = RegexBuilder::new(&pattern).case_insensitive(true).build().ok();
    }

    /// A warning if reading the count in a larger unit than the declared one would give a likely time.
    fn check_time_unit(&self, time: surmise_event::Timestamp) -> Option<String> {
        let column = &self.schema.columns[self.schema.time?];
        let Some(TimeFormat::Count(declared)) = column.time_format else { return None };
        let units =
            [(Unit::Seconds, "s"), (Unit::Milliseconds, "ms"), (Unit::Microseconds, "us"), (Unit::Nanoseconds, "ns")];
        let index = units.iter().position(|(unit, _)| *unit == declared)?;
        let seconds_if =
            |intended: usize| time.micros().saturating_mul(1_000_i64.pow((index - intended) as u32)) / 1_000_000;
        let intended = (0..index).find(|&intended| LIKELY_TIMES.contains(&seconds_if(intended)))?;
        Some(format!(
            "column {} has FORMAT 'epoch_{}', which puts an event at {time}; if it counts {}, write FORMAT 'epoch_{}'",
            column.name,
            units[index].1,
            ["seconds", "milliseconds", "microseconds"][intended],
            units[intended].1
        ))
    }

    pub fn warnings(&self) -> Vec<String> {
        let absent = self.unseen_warnings("no record has the").map(|(_, warning)| warning);
        absent.chain(self.time_warning.clone()).collect()
    }

    /// Stops looking for the columns that no record has had so far. Returns each with the warning that is due if the
    /// input's other records leave it null too.
    pub fn take_unseen_columns(&mut self) -> Vec<(usize, String)> {
        let unseen = self.unseen_warnings("no record has a value in the").collect();
        self.unseen_columns.clear();
        unseen
    }

    fn unseen_warnings(&self, opening: &str) -> impl Iterator<Item = (usize, String)> {
        let names = || self.names.iter().map(String::as_str);
        let unseen_columns = self.unseen_columns.iter().filter(|_| self.parsed_objects > 0);
        unseen_columns.map(move |&column| (column, absent_field_warning(opening, &self.schema, column, names())))
    }
}

/// Adds the dotted path of each leaf field in `value`, which is itself at `path`.
fn add_names(value: &Value, path: &str, names: &mut BTreeSet<String>) {
    match value {
        _ if names.len() >= MAX_NAMES || path.len() > 255 => {}
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, inner) in fields {
                add_names(inner, &format!("{path}{dot}{name}"), names);
            }
        }
        Value::Array(items) if let Some(first @ Value::Object(_)) = items.first() => {
            add_names(first, &format!("{path}[*]"), names);
        }
        _ => {
            names.insert(path.to_owned());
        }
    }
}

/// A warning that a column's field is not among `names`. `opening` starts the sentence, as "the header has no" does.
pub(crate) fn absent_field_warning<'a>(
    opening: &str,
    schema: &Schema,
    column: usize,
    names: impl Iterator<Item = &'a str> + Clone,
) -> String {
    let column = &schema.columns[column];
    let field = column.field_path().join(".");
    let outcome = if column.source == ColumnSource::RecordTime { "has no time of the record" } else { "is null" };
    let hint = match nearest_names(&field, names.clone()) {
        none if none.is_empty() => format!("; the fields are {}", shortened(&Vec::from_iter(names).join(", "), 200)),
        nearest => nearest,
    };
    format!("{opening} field {field}, so that column {outcome}{}", hint.escape_debug().to_string().replace("\\'", "'"))
}

/// A clause such as "; the nearest is x" with up to three names that resemble `wanted`. It is empty if none does.
pub(crate) fn nearest_names<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    let letters = |name: &str| fold_case(name).chars().filter(|c| c.is_alphanumeric()).take(64).collect::<String>();
    let whole = letters(wanted);
    let leaf = letters(wanted.rsplit('.').next().unwrap_or(wanted));
    let similarity = |name: &str| {
        let other = letters(name);
        let other_leaf = letters(name.rsplit('.').next().unwrap_or(name));
        let is_part =
            leaf.len().min(other_leaf.len()) >= 3 && (other_leaf.contains(&leaf) || leaf.contains(&other_leaf));
        let of_leaves = 0.99 * strsim::jaro_winkler(&leaf, &other_leaf);
        strsim::jaro_winkler(&whole, &other).max(of_leaves).max(if is_part { 0.8 } else { 0.0 })
    };
    let mut near: Vec<_> =
        names.take(MAX_NAMES).map(|name| (similarity(name), name)).filter(|(score, _)| *score >= 0.75).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| shortened(name, 60)).collect();
    match near.len() {
        0 => String::new(),
        1 => format!("; the nearest is {}", near[0]),
        _ => format!("; the nearest are {}", near.join(", ")),
    }
}
