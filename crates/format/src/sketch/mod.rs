//! Reads records with no schema, to learn which fields they have and what those hold.

mod evidence;

use std::collections::HashMap;
use std::io::{self, Read};

use serde_json::Value;
use surmise_event::{Schema, Type};

use crate::head::Head;
use crate::numbers::Marks;
use crate::rows::Rows;
use crate::sniff::{Sniffer, Table};
use crate::unpack::invalid;
use crate::{CsvLayout, Format, Record, Records};
use evidence::Evidence;
pub(crate) use evidence::{is_blank, is_value};

/// As many as a stream may have, less one for a computed time.
pub(crate) const MOST_FIELDS: usize = 999;
const MOST_STEPS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Name(String),
    EveryItem,
}

/// What a field might tell of its record's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    None,
    /// A TIMESTAMP with no time of day.
    Date,
    /// A TEXT such as `09:30:00`.
    Clock,
    /// A TEXT such as `Dec`.
    Month,
    /// A TEXT such as `Dec 10 06:55:46`.
    Yearless,
    /// A number that would be a date by this FORMAT.
    Compact(&'static str),
    /// A number that would be a likely time by this FORMAT.
    Epoch(&'static str),
}

#[derive(Clone, Debug)]
pub struct SketchedField {
    /// Empty for a cell with no name.
    pub path: Vec<Step>,
    /// `None` if no type would read all of its values.
    pub kind: Option<Type>,
    pub format: Option<String>,
    /// The FORMATs with the day and with the month first, where no value shows which is right.
    pub either_format: Option<[String; 2]>,
    pub clue: Clue,
    /// Every record has a value.
    pub is_complete: bool,
    /// It holds numbers that never fall, or never rise.
    pub is_ordered: bool,
    /// Its first value.
    pub example: String,
}

#[derive(Clone, Debug, Default)]
pub struct Sketch {
    pub fields: Vec<SketchedField>,
    pub records: u64,
    /// How many could not be read at all.
    pub unreadable: u64,
    /// There were more than a stream may have.
    pub lacks_fields: bool,
    pub lacks_header: bool,
    pub has_decimal_comma: Option<bool>,
    /// Some number is like `1,234`, and no other says what that means.
    pub is_comma_in_doubt: bool,
    /// What to say of a guess about numbers like `1.250`.
    pub remark: Option<&'static str>,
    /// What stands for no value among numbers.
    pub missing: Option<&'static str>,
}

impl Sketch {
    pub fn of_file(input: impl Read + Send, format: Option<Format>) -> io::Result<Self> {
        let head = Head::of(input, false)?;
        if !head.is_json(format) {
            return Self::of_csv(head);
        }
        let (mut records, mut objects) = (Records::of(head, format, &Schema::default())?, Objects::default());
        while let Some((_, record)) = records.read()? {
            objects.see(if let Record::Json(bytes) = record { bytes } else { &[] });
        }
        Ok(objects.finish())
    }

    fn of_csv(head: Head<'_>) -> io::Result<Self> {
        let (head, _) = head.transcode(None)?;
        let (Table { layout, start, .. }, names) = Sniffer::without_schema(&head).map_err(invalid)?;
        let CsvLayout { width, delimiter, .. } = layout;
        let path = |position: usize| match &names {
            Some(names) if !names[position].is_empty() => vec![Step::Name(names[position].clone())],
            _ => Vec::new(),
        };
        let mut fields =
            Vec::from_iter((0..width.min(MOST_FIELDS)).map(|position| (path(position), Evidence::default())));
        let mut sketch = Self { lacks_header: names.is_none(), lacks_fields: width > MOST_FIELDS, ..Self::default() };
        let mut reader = Rows::open(head, start, layout);
        while let Some((_, record)) = reader.read()? {
            match record {
                Record::Csv { cells, layout } if cells.len() == width && !layout.quote_left_open => {
                    sketch.records += 1;
                    for ((_, evidence), cell) in fields.iter_mut().zip(cells) {
                        evidence.see(str::from_utf8(cell).unwrap_or_default());
                    }
                }
                _ => sketch.unreadable += 1,
            }
        }
        Ok(sketch.with(fields, Some(delimiter)))
    }

    pub fn of_objects<'a>(records: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut objects = Objects::default();
        records.for_each(|record| objects.see(record));
        objects.finish()
    }

    /// `delimiter` is that of a CSV file. The options of a stream apply to no other.
    fn with(mut self, fields: Vec<(Vec<Step>, Evidence)>, delimiter: Option<u8>) -> Self {
        let words = fields.iter().filter(|(_, evidence)| evidence.is_typed()).filter_map(|(_, it)| it.missing);
        self.missing = words.clone().max_by_key(|word| words.clone().filter(|other| other == word).count());
        self.missing = self.missing.filter(|_| delimiter.is_some());
        let mut marks = Marks::default();
        for (path, evidence) in fields {
            let field = evidence.verdict(path, self.records, self.missing);
            if field.kind == Some(Type::Float) {
                marks.add(evidence.marks);
            }
            self.fields.push(field);
        }
        let mark = delimiter.and_then(|delimiter| marks.shared(delimiter));
        self.has_decimal_comma = mark.map(|mark| mark == b',').filter(|&is_comma| is_comma || marks.comma_in_doubt);
        self.remark = delimiter.and_then(|delimiter| marks.remark(delimiter));
        self.is_comma_in_doubt = mark.is_none() && marks.comma_in_doubt;
        self
    }
}

#[derive(Default)]
struct Objects {
    sketch: Sketch,
    fields: Vec<(Vec<Step>, Evidence)>,
    places: HashMap<Vec<Step>, usize>,
}

impl Objects {
    fn see(&mut self, record: &[u8]) {
        match serde_json::from_slice(record) {
            Ok(object @ Value::Object(_)) => {
                self.sketch.records += 1;
                let known = self.fields.len();
                self.visit(&object, &mut Vec::new());
                if self.fields.len() > known {
                    self.order_as_written(known, record);
                }
            }
            _ => self.sketch.unreadable += 1,
        }
    }

    /// The parser sorts names, and people expect them as they wrote them.
    fn order_as_written(&mut self, from: usize, record: &[u8]) {
        let offsets = |(path, _): &(Vec<Step>, Evidence)| {
            let mut at = 0;
            Vec::from_iter(path.iter().map(|step| {
                if let Step::Name(name) = step {
                    at += memchr::memmem::find(&record[at..], format!("\"{name}\":").as_bytes()).unwrap_or(0);
                }
                at
            }))
        };
        self.fields[from..].sort_by_cached_key(offsets);
        self.places.extend(self.fields.iter().map(|(path, _)| path.clone()).zip(0..).skip(from));
    }

    fn visit(&mut self, value: &Value, path: &mut Vec<Step>) {
        let mut enter = |objects: &mut Self, step, inner| {
            path.push(step);
            if path.len() <= MOST_STEPS {
                objects.visit(inner, path);
            }
            path.pop();
        };
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, inner)| enter(self, Step::Name(name.clone()), inner))
            }
            Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_object) => {
                items.iter().for_each(|item| enter(self, Step::EveryItem, item));
            }
            _ => match self.places.get(&path[..]) {
                Some(&place) => self.fields[place].1.see_json(value),
                None if self.fields.len() == MOST_FIELDS => self.sketch.lacks_fields = true,
                None => {
                    self.places.insert(path.clone(), self.fields.len());
                    self.fields.push((path.clone(), Evidence::default()));
                    self.visit(value, path);
                }
            },
        }
    }

    fn finish(mut self) -> Sketch {
        // What is an object in some records is read through its fields, where the others give null.
        let is_above_another =
            |path: &[Step]| self.places.keys().any(|other| other.len() > path.len() && other.starts_with(path));
        self.fields.retain(|(path, _)| !is_above_another(path));
        self.sketch.with(self.fields, None)
    }
}
