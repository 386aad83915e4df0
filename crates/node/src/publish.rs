//! Sorts the records of a request's body into events for the source topic, and dead letters.
//! The topic holds each event as one line of JSON, whatever form it came in.

use std::io::Read;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use surmise_engine::Statement;
use surmise_event::{Origin, Timestamp};
use surmise_format::{
    Audit, DecodeError, Decoder, Format, MAX_RECORD_BYTES, Record, Records, Stamp, unpacked, write_csv_as_json,
    write_json_line,
};
use surmise_log::Batch;

use crate::dead_letter::{DeadLetter, DeadLetters, Extras, Reason, Whence};
use crate::error::NodeError;
use crate::node::Node;
use crate::shared::now;

/// A body with more is refused whole: it is the wrong file, and would flood the dead letters.
const MOST_BAD_RECORDS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BodyFormat {
    Csv,
    /// One object, an array of them, or JSON Lines.
    Json,
    /// JSON if it starts with `{` or `[`, and else CSV.
    Unknown,
    /// The data of one CloudEvent that has these attributes.
    CloudEventData(Vec<(Vec<u8>, Vec<u8>)>),
}

#[derive(Clone, Debug)]
pub struct BadRecord {
    pub line: u64,
    pub cause: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error("{0}")]
    Unreadable(String),
    #[error("more than {MOST_BAD_RECORDS} records are bad, so none was taken; the first, at line {}: {}", .0.line, .0.cause)]
    MostlyBad(BadRecord),
    #[error("the body unpacks to more than the limit of {0} bytes")]
    UnpacksTooLarge(usize),
    #[error("events of this stream are arriving faster than they can be processed")]
    Overloaded,
    #[error(transparent)]
    Node(#[from] NodeError),
}

/// A body that has been read and checked, and is ready to be published.
pub struct Publication {
    pub(crate) source: Arc<Statement>,
    pub(crate) events: Batch,
    pub(crate) dead_letters: DeadLetters,
    pub(crate) bad_records: Vec<BadRecord>,
    warnings: Vec<String>,
}

impl Publication {
    pub fn read(
        node: &Node,
        source: &Arc<Statement>,
        format: &BodyFormat,
        body: &[u8],
        most_bytes: usize,
    ) -> Result<Self, PublishError> {
        let unreadable = |error: &dyn std::fmt::Display| PublishError::Unreadable(error.to_string());
        let mut text = Vec::with_capacity(body.len() + 1);
        if let Some(file) = crate::payloads::schema_file(source) {
            let cause =
                format_args!("this stream's records have the schema {}, so they are published to Kafka", file.path);
            return Err(unreadable(&cause));
        }
        // Text of UTF-16 may grow by half.
        let most = most_bytes.max(body.len() + body.len() / 2);
        let read = unpacked(body).and_then(|body| body.take((most as u64).saturating_add(1)).read_to_end(&mut text));
        if read.map_err(|error| unreadable(&error))? > most {
            return Err(PublishError::UnpacksTooLarge(most_bytes));
        }
        if let BodyFormat::CloudEventData(attributes) = format {
            let (attributes, data) =
                (attributes.iter().map(|(name, it)| (&name[..], &it[..])), std::mem::take(&mut text));
            surmise_payload::structured(attributes, &data, &mut text).map_err(|error| unreadable(&error))?;
        }
        let publication = Self {
            source: source.clone(),
            events: Batch::default(),
            dead_letters: DeadLetters::new(&*node.shared.log),
            bad_records: Vec::new(),
            warnings: Vec::new(),
        };
        let mut sorter = Sorter {
            source,
            decoder: Decoder::new(source.definition.schema().clone()),
            audit: Audit::new(source.definition.schema().clone()),
            received: now(),
            json: Vec::new(),
            publication,
        };
        if *format != BodyFormat::Csv
            && let Some(values) =
                whole_values(&text).map_err(|error| unreadable(&format_args!("the body is not JSON: {error}")))?
        {
            let (mut line, mut counted) = (1, 0);
            for value in values {
                let start = value.get().as_ptr().addr() - text.as_ptr().addr();
                line +=
                    text[std::mem::replace(&mut counted, start)..start].iter().filter(|&&byte| byte == b'\n').count()
                        as u64;
                sorter.sort(line, &Record::json(value.get().as_bytes()))?;
            }
            return Ok(sorter.finish());
        }
        let format = match format {
            BodyFormat::Csv => Some(Format::Csv),
            BodyFormat::Json | BodyFormat::CloudEventData(_) => Some(Format::JsonLines),
            BodyFormat::Unknown => None,
        };
        let mut records =
            Records::open(&text[..], format, source.definition.schema()).map_err(|error| unreadable(&error))?;
        while let Some((line, record)) = records.read().map_err(|error| unreadable(&error))? {
            sorter.sort(line, &record)?;
        }
        sorter.publication.warnings.extend_from_slice(records.remarks());
        Ok(sorter.finish())
    }

    pub fn accepted(&self) -> u64 {
        self.events.len()
    }

    /// What decodes, but is likely to be a mistake.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn bad_records(&self) -> &[BadRecord] {
        &self.bad_records
    }
}

/// The items of an array, or objects that are spread over lines. `None` for what is to be read line by line.
fn whole_values(text: &[u8]) -> serde_json::Result<Option<Vec<&RawValue>>> {
    let first_line = text.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    match first_line.first() {
        Some(b'[') => serde_json::from_slice(text).map(Some),
        Some(b'{') if serde_json::from_slice::<IgnoredAny>(first_line).is_err() => {
            Ok(serde_json::Deserializer::from_slice(text).into_iter().collect::<Result<_, _>>().ok())
        }
        _ => Ok(None),
    }
}

struct Sorter<'a> {
    source: &'a Statement,
    decoder: Decoder,
    audit: Audit,
    received: Timestamp,
    json: Vec<u8>,
    publication: Publication,
}

impl Sorter<'_> {
    fn finish(mut self) -> Publication {
        self.publication.warnings.extend(self.audit.warnings());
        self.publication
    }

    fn sort(&mut self, line: u64, record: &Record<'_>) -> Result<(), PublishError> {
        self.audit.see(record);
        let Err(error) = self.as_json(record) else {
            self.publication.events.push(&self.json);
            return Ok(());
        };
        let Publication { dead_letters, bad_records, .. } = &mut self.publication;
        if bad_records.len() == MOST_BAD_RECORDS {
            return Err(PublishError::MostlyBad(bad_records.swap_remove(0)));
        }
        let (stream, reason, cause) = (Some(self.source), Reason::of(&error), error.to_string());
        self.json.clear();
        if let Record::Csv { cells, layout } = *record
            && !matches!(
                error,
                DecodeError::TooLarge | DecodeError::NotText | DecodeError::FieldCount { .. } | DecodeError::OpenQuote
            )
        {
            write_csv_as_json(cells, layout, self.source.definition.schema(), &mut self.json);
        }
        let (received, origin, record) = (self.received, Whence::Request { line }, &record.bytes());
        let json = str::from_utf8(&self.json).ok().filter(|json| !json.is_empty());
        dead_letters.push_with(
            DeadLetter { stream, reason, cause: &cause, received, origin, record },
            Extras { json, ..Extras::default() },
        );
        bad_records.push(BadRecord { line, cause });
        Ok(())
    }

    fn as_json(&mut self, record: &Record<'_>) -> Result<(), DecodeError> {
        let origin = Origin { source: self.source.id, partition: 0, offset: 0 };
        self.decoder.decode(record, Stamp { origin, version: self.source.version, record_time: self.received })?;
        self.json.clear();
        write_json_line(record, self.source.definition.schema(), &mut self.json);
        if self.json.len() > MAX_RECORD_BYTES { Err(DecodeError::TooLarge) } else { Ok(()) }
    }
}
