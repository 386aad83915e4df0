//! Looks at records for what decodes without an error and is still likely to be a mistake:
//! a column that none of them has, and a time that is counted in another unit than was declared.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;
use surmise_event::{EVERY_ITEM, Provenance, Schema, Spelling, Text, Unit, fold_case};

use crate::decoder::shortened;
use crate::{Decoder, Record, json};

/// After this many records, only those are parsed that seem to have a field which is still sought.
const RECORDS_PARSED: u64 = 100;
const MOST_NAMES: usize = 1_000;
/// The years 2000 to 2100, in seconds.
const LIKELY_TIMES: std::ops::Range<i64> = 946_684_800..4_102_444_800;

pub struct Audit {
    schema: Arc<Schema>,
    /// Until a record has given a time.
    decoder: Option<Decoder>,
    unseen: Vec<usize>,
    sieve: Option<Regex>,
    names: BTreeSet<String>,
    objects: u64,
    odd_time: Option<String>,
}

impl Audit {
    pub fn new(schema: Arc<Schema>) -> Self {
        let is_counted = |time: usize| matches!(schema.columns[time].spelling, Some(Spelling::Count(_)));
        Self {
            decoder: schema.time.is_some_and(is_counted).then(|| Decoder::new(schema.clone())),
            unseen: schema.read_columns().collect(),
            sieve: None,
            names: BTreeSet::new(),
            objects: 0,
            odd_time: None,
            schema,
        }
    }

    /// For records that come with keys, headers and times of their own.
    pub fn of_messages(schema: Arc<Schema>) -> Self {
        let mut audit = Self::new(schema);
        audit.unseen.retain(|&column| audit.schema.columns[column].provenance == Provenance::Field);
        audit
    }

    /// Whether more records could tell it nothing.
    pub fn is_settled(&self) -> bool {
        self.unseen.is_empty() && self.decoder.is_none()
    }

    pub fn see(&mut self, record: &Record<'_>) {
        if let Some(time) = self.decoder.as_mut().and_then(|decoder| decoder.time_of(record)) {
            (self.decoder, self.odd_time) = (None, self.doubt(time));
        }
        match record {
            Record::Json(bytes) if !self.unseen.is_empty() => self.see_object(bytes),
            // What a header lacks is told when it is read.
            Record::Csv { .. } => self.unseen.clear(),
            _ => {}
        }
    }

    fn see_object(&mut self, bytes: &[u8]) {
        if self.sieve.as_ref().is_some_and(|sieve| !sieve.is_match(bytes)) {
            return;
        }
        let Ok(object @ Value::Object(_)) = serde_json::from_slice(bytes) else { return };
        let (columns, before) = (&self.schema.columns, self.unseen.len());
        let has = |path: &[Text]| {
            let mut found = Vec::new();
            json::gather(&object, path, &mut found);
            !found.is_empty()
        };
        let has_flat = |path: &[Text]| path.len() > 1 && has(&[path.join(".").into()]);
        self.unseen.retain(|&column| !has(columns[column].field_path()) && !has_flat(columns[column].field_path()));
        self.objects += 1;
        if self.objects <= RECORDS_PARSED && !self.unseen.is_empty() {
            add_names(&object, "", &mut self.names);
        }
        if self.objects == RECORDS_PARSED || (self.sieve.is_some() && self.unseen.len() < before) {
            let is_name = |step: &&Text| *step != EVERY_ITEM && step.parse::<usize>().is_err();
            let last_name = |&column: &usize| columns[column].field_path().iter().rfind(is_name);
            let names =
                self.unseen.iter().map(|column| last_name(column).map_or(String::new(), |name| regex::escape(name)));
            let pattern = names.chain([r"\\".to_owned()]).collect::<Vec<_>>().join("|");
            self.sieve = RegexBuilder::new(&pattern).case_insensitive(true).build().ok();
        }
    }

    fn doubt(&self, time: surmise_event::Timestamp) -> Option<String> {
        let column = &self.schema.columns[self.schema.time?];
        let Some(Spelling::Count(declared)) = column.spelling else { return None };
        let units =
            [(Unit::Seconds, "s"), (Unit::Milliseconds, "ms"), (Unit::Microseconds, "us"), (Unit::Nanoseconds, "ns")];
        let place = units.iter().position(|(unit, _)| *unit == declared)?;
        let seconds_if = |meant: usize| time.micros().saturating_mul(1_000_i64.pow((place - meant) as u32)) / 1_000_000;
        let meant = (0..place).find(|&meant| LIKELY_TIMES.contains(&seconds_if(meant)))?;
        Some(format!(
            "column {} has FORMAT 'epoch_{}', which puts an event at {time}; if it counts {}, write FORMAT 'epoch_{}'",
            column.name,
            units[place].1,
            ["seconds", "milliseconds", "microseconds"][meant],
            units[meant].1
        ))
    }

    pub fn warnings(&self) -> Vec<String> {
        let names = || self.names.iter().map(String::as_str);
        let unseen = self.unseen.iter().filter(|_| self.objects > 0);
        let absent = unseen.map(|&column| absence("no record has the", &self.schema, column, names()));
        absent.chain(self.odd_time.clone()).collect()
    }
}

fn add_names(value: &Value, path: &str, names: &mut BTreeSet<String>) {
    match value {
        _ if names.len() >= MOST_NAMES || path.len() > 255 => {}
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            fields.iter().for_each(|(name, inner)| add_names(inner, &format!("{path}{dot}{name}"), names));
        }
        Value::Array(items) if let Some(first @ Value::Object(_)) = items.first() => {
            add_names(first, &format!("{path}[*]"), names);
        }
        _ => drop(names.insert(path.to_owned())),
    }
}

/// Says that a column's field is not among these names.
pub(crate) fn absence<'a>(
    lacks: &str,
    schema: &Schema,
    column: usize,
    names: impl Iterator<Item = &'a str> + Clone,
) -> String {
    let column = &schema.columns[column];
    let field = column.field_path().join(".");
    let outcome = if column.provenance == Provenance::RecordTime { "has no time of the record" } else { "is null" };
    let hint = match nearest_names(&field, names.clone()) {
        none if none.is_empty() => format!("; the fields are {}", shortened(&Vec::from_iter(names).join(", "), 200)),
        nearest => nearest,
    };
    format!("{lacks} field {field}, so that column {outcome}{}", hint.escape_debug().to_string().replace("\\'", "'"))
}

/// A clause that names up to three, or nothing if none is near.
pub(crate) fn nearest_names<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    let letters = |name: &str| fold_case(name).chars().filter(|c| c.is_alphanumeric()).take(64).collect::<String>();
    let (whole, leaf) = (letters(wanted), letters(wanted.rsplit('.').next().unwrap_or(wanted)));
    let likeness = |name: &str| {
        let (other, other_leaf) = (letters(name), letters(name.rsplit('.').next().unwrap_or(name)));
        let is_part =
            leaf.len().min(other_leaf.len()) >= 3 && (other_leaf.contains(&leaf) || leaf.contains(&other_leaf));
        let of_leaves = 0.99 * strsim::jaro_winkler(&leaf, &other_leaf);
        strsim::jaro_winkler(&whole, &other).max(of_leaves).max(if is_part { 0.8 } else { 0.0 })
    };
    let mut near: Vec<_> =
        names.take(MOST_NAMES).map(|name| (likeness(name), name)).filter(|(it, _)| *it >= 0.75).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| shortened(name, 60)).collect();
    match near.len() {
        0 => String::new(),
        1 => format!("; the nearest is {}", near[0]),
        _ => format!("; the nearest are {}", near.join(", ")),
    }
}
