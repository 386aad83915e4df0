//! Profiles an input that has no schema: which fields its records have, and which type fits each. `surmise infer`
//! writes a `CREATE STREAM` statement from the result.

mod field_stats;

use std::collections::HashMap;
use std::io::{self, Read};

use serde_json::Value;
use surmise_event::{Schema, Type};

use crate::csv_reader::CsvReader;
use crate::csv_sniffer::{SniffedCsv, Sniffer};
use crate::head::Head;
use crate::numbers::SeparatorEvidence;
use crate::unpack::invalid_data;
use crate::{CsvLayout, Format, Record, RecordReader};
use field_stats::FieldStats;
pub(crate) use field_stats::{is_blank, is_value};

/// The most columns that a stream may have, less one for a computed time.
pub(crate) const MAX_FIELDS: usize = 999;
/// Fields that are nested deeper than this are ignored.
const MAX_PATH_STEPS: usize = 32;

/// One step of the path to a field: into an object's field, or into every item of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PathStep {
    Name(String),
    EveryItem,
}

/// How a field might supply its record's time, or a part of that time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeHint {
    None,
    /// A TIMESTAMP with no time of day.
    Date,
    /// A TEXT such as `09:30:00`.
    TimeOfDay,
    /// A TEXT such as `Dec`.
    Month,
    /// A TEXT such as `Dec 10 06:55:46`.
    Yearless,
    /// A number such as `20260105`, which would be a date by this FORMAT.
    Compact(&'static str),
    /// A number that would be a likely time since the Unix epoch by this FORMAT.
    Epoch(&'static str),
}

/// What was learned about one field.
#[derive(Clone, Debug)]
pub struct FieldProfile {
    /// Empty for a CSV field that has no name.
    pub path: Vec<PathStep>,
    /// `None` if no type would read all of the field's values.
    pub kind: Option<Type>,
    /// The FORMAT that a TIMESTAMP field needs, if any.
    pub format: Option<String>,
    /// The FORMATs with the day first and with the month first, if no value shows which is right.
    pub ambiguous_formats: Option<[String; 2]>,
    pub time_hint: TimeHint,
    /// Whether every record has a value.
    pub is_complete: bool,
    /// Whether the field holds numbers that only rise, or only fall.
    pub is_monotonic: bool,
    /// The start of the field's first value.
    pub example: String,
}

/// What was learned about a whole input. Build it with `of_file` or `of_objects`.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub fields: Vec<FieldProfile>,
    /// The number of records that were read.
    pub records: u64,
    /// The number of records that could not be read at all.
    pub unreadable: u64,
    /// Whether fields were left out, because there were more than a stream may have.
    pub has_too_many_fields: bool,
    /// Whether the input is CSV with no header.
    pub lacks_header: bool,
    /// The decimal separator to declare: `true` for a comma, and `false` for a point. `None` if none need be declared.
    pub has_decimal_comma: Option<bool>,
    /// Whether some number is like `1,234`, and nothing settles what its comma means.
    pub has_ambiguous_comma: bool,
    /// A warning about how numbers like `1.250` were read.
    pub warning: Option<&'static str>,
    /// The word that stands for null in the CSV fields that are not text, such as `NA`.
    pub missing: Option<&'static str>,
}

impl Profile {
    /// Reads a whole JSON or CSV input. With no `format`, the format is detected.
    pub fn of_file(input: impl Read + Send, format: Option<Format>) -> io::Result<Self> {
        let head = Head::of(input, false)?;
        if !head.is_json(format) {
            return Self::of_csv(head);
        }
        let mut records = RecordReader::of(head, format, &Schema::default())?;
        let mut profiler = JsonProfiler::default();
        while let Some((_, record)) = records.read()? {
            profiler.observe(if let Record::Json(bytes) = record { bytes } else { &[] });
        }
        Ok(profiler.finish())
    }

    fn of_csv(head: Head<'_>) -> io::Result<Self> {
        let (head, _) = head.transcode(None)?;
        let (SniffedCsv { layout, start, .. }, names) = Sniffer::without_schema(&head).map_err(invalid_data)?;
        let CsvLayout { width, delimiter, .. } = layout;
        let path = |position: usize| match &names {
            Some(names) if !names[position].is_empty() => vec![PathStep::Name(names[position].clone())],
            _ => Vec::new(),
        };
        let mut fields =
            Vec::from_iter((0..width.min(MAX_FIELDS)).map(|position| (path(position), FieldStats::default())));
        let mut profile =
            Self { lacks_header: names.is_none(), has_too_many_fields: width > MAX_FIELDS, ..Self::default() };
        let mut reader = CsvReader::open(head, start, layout);
        while let Some((_, record)) = reader.read()? {
            match record {
                Record::Csv { fields: csv_fields, layout } if csv_fields.len() == width && !layout.quote_left_open => {
                    profile.records += 1;
                    for ((_, stats), field) in fields.iter_mut().zip(csv_fields) {
                        stats.observe(str::from_utf8(field).unwrap_or_default());
                    }
                }
                _ => profile.unreadable += 1,
            }
        }
        Ok(profile.with_fields(fields, Some(delimiter)))
    }

    /// Profiles records that are each a JSON object.
    pub fn of_objects<'a>(records: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut profiler = JsonProfiler::default();
        for record in records {
            profiler.observe(record);
        }
        profiler.finish()
    }

    /// Completes the profile from each field's path and statistics. `delimiter` is `None` for JSON, to which the
    /// options `missing` and `decimal` do not apply.
    fn with_fields(mut self, fields: Vec<(Vec<PathStep>, FieldStats)>, delimiter: Option<u8>) -> Self {
        let words = fields.iter().filter(|(_, stats)| stats.is_typed()).filter_map(|(_, stats)| stats.missing);
        self.missing = words.clone().max_by_key(|word| words.clone().filter(|other| other == word).count());
        self.missing = self.missing.filter(|_| delimiter.is_some());
        let mut separators = SeparatorEvidence::default();
        for (path, stats) in fields {
            let field = stats.conclude(path, self.records, self.missing);
            if field.kind == Some(Type::Float) {
                separators.merge(stats.separators);
            }
            self.fields.push(field);
        }
        let separator = delimiter.and_then(|delimiter| separators.decimal_separator(delimiter));
        self.has_decimal_comma =
            separator.map(|separator| separator == b',').filter(|&is_comma| is_comma || separators.ambiguous_comma);
        self.warning = delimiter.and_then(|delimiter| separators.warning(delimiter));
        self.has_ambiguous_comma = separator.is_none() && separators.ambiguous_comma;
        self
    }
}

/// Collects statistics for each leaf field of JSON records. Call `observe` for each record, and then `finish`.
#[derive(Default)]
struct JsonProfiler {
    profile: Profile,
    fields: Vec<(Vec<PathStep>, FieldStats)>,
    /// The index of each path in `fields`.
    index_by_path: HashMap<Vec<PathStep>, usize>,
}

impl JsonProfiler {
    fn observe(&mut self, record: &[u8]) {
        match serde_json::from_slice(record) {
            Ok(object @ Value::Object(_)) => {
                self.profile.records += 1;
                let known = self.fields.len();
                self.visit(&object, &mut Vec::new());
                if self.fields.len() > known {
                    self.order_as_written(known, record);
                }
            }
            _ => self.profile.unreadable += 1,
        }
    }

    /// Sorts the fields from index `from` on by where `record` has them. The parser sorts keys by name, but users
    /// expect them in the order written.
    fn order_as_written(&mut self, from: usize, record: &[u8]) {
        let offsets = |(path, _): &(Vec<PathStep>, FieldStats)| {
            let mut at = 0;
            Vec::from_iter(path.iter().map(|step| {
                if let PathStep::Name(name) = step {
                    at += memchr::memmem::find(&record[at..], format!("\"{name}\":").as_bytes()).unwrap_or(0);
                }
                at
            }))
        };
        self.fields[from..].sort_by_cached_key(offsets);
        self.index_by_path.extend(self.fields.iter().map(|(path, _)| path.clone()).zip(0..).skip(from));
    }

    /// Adds each leaf within `value`, which is at `path`, to the statistics of its field.
    fn visit(&mut self, value: &Value, path: &mut Vec<PathStep>) {
        let mut enter = |profiler: &mut Self, step, inner| {
            path.push(step);
            if path.len() <= MAX_PATH_STEPS {
                profiler.visit(inner, path);
            }
            path.pop();
        };
        match value {
            Value::Object(fields) => {
                for (name, inner) in fields {
                    enter(self, PathStep::Name(name.clone()), inner);
                }
            }
            Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_object) => {
                for item in items {
                    enter(self, PathStep::EveryItem, item);
                }
            }
            _ => match self.index_by_path.get(&path[..]) {
                Some(&index) => self.fields[index].1.observe_json(value),
                None if self.fields.len() == MAX_FIELDS => self.profile.has_too_many_fields = true,
                None => {
                    self.index_by_path.insert(path.clone(), self.fields.len());
                    self.fields.push((path.clone(), FieldStats::default()));
                    self.visit(value, path);
                }
            },
        }
    }

    fn finish(mut self) -> Profile {
        // A field that is an object in some records is read through its nested fields, so it gets no column itself.
        let has_nested_fields = |path: &[PathStep]| {
            self.index_by_path.keys().any(|other| other.len() > path.len() && other.starts_with(path))
        };
        self.fields.retain(|(path, _)| !has_nested_fields(path));
        self.profile.with_fields(self.fields, None)
    }
}
