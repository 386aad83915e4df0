//! Helpers that read an input as `surmise run` does. On every input they also check that the ways to decode it agree:
//! record by record, in chunks, and after a CSV record is rewritten as JSON.

use std::io::{self, Read};
use std::sync::Arc;

use surmise_event::{Batch, Column, Event, Origin, Schema, TimeFormat, Timestamp, Type, Value, Version};
use surmise_format::{
    Chunk, ChunkSummary, DecodeError, Decoder, Format, Record, RecordContext, RecordReader, write_csv_as_json,
};

pub(crate) const STAMP: RecordContext =
    RecordContext { origin: Origin::DEADLINE, version: Version(0), record_time: Timestamp::EPOCH };

/// A schema whose first TIMESTAMP column is its time. A column's name is also its path, with dots between the steps.
pub(crate) fn schema(columns: &[(&str, Type)]) -> Schema {
    let column = |&(name, kind): &(&str, Type)| Column {
        path: name.split('.').map(Into::into).collect(),
        ..Column::plain(name, kind)
    };
    let time = columns.iter().position(|(_, kind)| *kind == Type::Timestamp);
    Schema { columns: columns.iter().map(column).collect(), time, ..Schema::default() }
}

/// Gives the schema's first column this `FORMAT`.
pub(crate) fn with_time_format(mut schema: Schema, format: TimeFormat) -> Schema {
    schema.columns[0].time_format = Some(format);
    schema
}

/// A record's line number, and its event or error.
pub(crate) type Outcome = (u64, Result<Event, DecodeError>);

/// A reader that keeps a copy of the bytes that it gives.
struct Tee<'a, R>(R, &'a mut Vec<u8>);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&length| self.1.extend_from_slice(&out[..length]))
    }
}

/// Decodes the input record by record, and asserts that decoding it in chunks gives the same outcomes.
pub(crate) fn read_from(input: impl Read + Send, format: Option<Format>, schema: &Schema) -> io::Result<Vec<Outcome>> {
    let mut bytes = Vec::new();
    let outcomes = read_records(Tee(input, &mut bytes), format, schema)?;
    let mut records = RecordReader::open(&bytes[..], format, schema)?;
    let mut decoder = Decoder::new(Arc::new(schema.clone()));
    let mut chunk = Chunk::default();
    let mut batch = Batch::default();
    let mut unchecked = &outcomes[..];
    while records.read_chunk(&mut chunk)? {
        let mut errors_found = Vec::new();
        let on_error = |line, cause| errors_found.push((line, cause));
        let count = decoder.decode_chunk(&chunk, Timestamp::BEGINNING, |_| STAMP, &mut batch, on_error);
        let wanted = unchecked.split_off(..count as usize).unwrap();
        let events = || wanted.iter().filter_map(|(_, decoded)| decoded.as_ref().ok());
        let errors = wanted.iter().filter_map(|(line, decoded)| Some((*line, decoded.clone().err()?)));
        assert_eq!(errors_found, errors.collect::<Vec<_>>());
        assert!(
            batch
                .iter()
                .filter(|event| !event.header().is_restricted())
                .map(|event| (*event.header(), event.values()))
                .eq(events().map(|event| (*event.header(), event.values())))
        );
        let earliest = batch.times().min().filter(|_| schema.time.is_some()).unwrap_or(Timestamp::LATEST);
        assert_eq!(decoder.summarize(&chunk), ChunkSummary { records: count, earliest });
    }
    assert!(unchecked.is_empty());
    Ok(outcomes)
}

/// Decodes the input record by record, and checks `time_of` and `write_csv_as_json` on each valid record.
fn read_records(input: impl Read + Send, format: Option<Format>, schema: &Schema) -> io::Result<Vec<Outcome>> {
    let mut records = RecordReader::open(input, format, schema)?;
    let mut decoder = Decoder::new(Arc::new(schema.clone()));
    let mut outcomes = Vec::new();
    while let Some((line, record)) = records.read()? {
        let decoded = decoder.decode(&record, STAMP);
        if let Ok(event) = &decoded {
            assert_eq!(decoder.time_of(&record), schema.time.map(|_| event.time()), "line {line}");
            if let Record::Csv { fields: csv_fields, layout } = record {
                let mut json = Vec::new();
                write_csv_as_json(csv_fields, layout, schema, &mut json);
                let again = decoder.decode(&Record::Json(&json), STAMP).unwrap();
                assert_eq!((again.header(), again.values()), (event.header(), event.values()), "line {line}");
            }
        }
        outcomes.push((line, decoded));
    }
    Ok(outcomes)
}

/// Formats each outcome as its line number, and then its values as literals or its error.
pub(crate) fn shown(outcomes: Vec<Outcome>) -> Vec<String> {
    let show = |(line, decoded): Outcome| match decoded {
        Ok(event) => format!("{line}: {}", event.values().iter().map(Value::to_string).collect::<Vec<_>>().join(", ")),
        Err(error) => format!("{line}: {error}"),
    };
    outcomes.into_iter().map(show).collect()
}

/// Decodes an input whose format is detected, and formats the outcomes as `shown` does.
#[track_caller]
pub(crate) fn read(input: impl AsRef<[u8]>, schema: &Schema) -> Vec<String> {
    shown(read_from(input.as_ref(), None, schema).unwrap())
}
