//! Reads input as `run` does, and checks on every record what must hold for all.

use std::io::{self, Read};
use std::sync::Arc;

use surmise_event::{Batch, Column, Event, Origin, Schema, Spelling, Timestamp, Type, Value, Version};
use surmise_format::{Chunk, DecodeError, Decoder, Format, Record, Records, Stamp, Survey, write_csv_as_json};

pub(crate) const STAMP: Stamp = Stamp { origin: Origin::DEADLINE, version: Version(0), record_time: Timestamp::EPOCH };

/// A column's name is also its path, with dots between the names.
pub(crate) fn schema(columns: &[(&str, Type)]) -> Schema {
    let column = |&(name, kind): &(&str, Type)| Column {
        path: name.split('.').map(Into::into).collect(),
        ..Column::plain(name, kind)
    };
    let time = columns.iter().position(|(_, kind)| *kind == Type::Timestamp);
    Schema { columns: columns.iter().map(column).collect(), time, ..Schema::default() }
}

pub(crate) fn spelt(mut schema: Schema, spelling: Spelling) -> Schema {
    schema.columns[0].spelling = Some(spelling);
    schema
}

pub(crate) type Outcome = (u64, Result<Event, DecodeError>);

/// Keeps a copy of what is read.
struct Tee<'a, R>(R, &'a mut Vec<u8>);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&length| self.1.extend_from_slice(&out[..length]))
    }
}

/// Record by record, and again in chunks, which must agree.
pub(crate) fn read_from(input: impl Read + Send, format: Option<Format>, schema: &Schema) -> io::Result<Vec<Outcome>> {
    let mut bytes = Vec::new();
    let outcomes = read_records(Tee(input, &mut bytes), format, schema)?;
    let (mut records, mut decoder) =
        (Records::open(&bytes[..], format, schema)?, Decoder::new(Arc::new(schema.clone())));
    let (mut chunk, mut batch, mut left) = (Chunk::default(), Batch::default(), &outcomes[..]);
    while records.read_chunk(&mut chunk)? {
        let mut refused = Vec::new();
        let refuse = |line, cause| refused.push((line, cause));
        let count = decoder.decode_chunk(&chunk, Timestamp::BEGINNING, |_| STAMP, &mut batch, refuse);
        let wanted = left.split_off(..count as usize).unwrap();
        let events = || wanted.iter().filter_map(|(_, decoded)| decoded.as_ref().ok());
        let errors = wanted.iter().filter_map(|(line, decoded)| Some((*line, decoded.clone().err()?)));
        assert_eq!(refused, errors.collect::<Vec<_>>());
        assert!(batch.iter().map(|it| (*it.header(), it.values())).eq(events().map(|it| (*it.header(), it.values()))));
        let earliest = events().map(Event::time).min().filter(|_| schema.time.is_some()).unwrap_or(Timestamp::LATEST);
        assert_eq!(decoder.survey(&chunk), Survey { records: count, earliest });
    }
    assert!(left.is_empty());
    Ok(outcomes)
}

fn read_records(input: impl Read + Send, format: Option<Format>, schema: &Schema) -> io::Result<Vec<Outcome>> {
    let (mut records, mut decoder) = (Records::open(input, format, schema)?, Decoder::new(Arc::new(schema.clone())));
    let mut outcomes = Vec::new();
    while let Some((line, record)) = records.read()? {
        let decoded = decoder.decode(&record, STAMP);
        if let Ok(event) = &decoded {
            assert_eq!(decoder.time_of(&record), schema.time.map(|_| event.time()), "line {line}");
            if let Record::Csv { cells, layout } = record {
                let mut json = Vec::new();
                write_csv_as_json(cells, layout, schema, &mut json);
                let again = decoder.decode(&Record::Json(&json), STAMP).unwrap();
                assert_eq!((again.header(), again.values()), (event.header(), event.values()), "line {line}");
            }
        }
        outcomes.push((line, decoded));
    }
    Ok(outcomes)
}

/// Each record as its line, then its values as literals or its error.
pub(crate) fn shown(outcomes: Vec<Outcome>) -> Vec<String> {
    let show = |(line, decoded): Outcome| match decoded {
        Ok(event) => format!("{line}: {}", event.values().iter().map(Value::to_string).collect::<Vec<_>>().join(", ")),
        Err(error) => format!("{line}: {error}"),
    };
    outcomes.into_iter().map(show).collect()
}

#[track_caller]
pub(crate) fn read(input: impl AsRef<[u8]>, schema: &Schema) -> Vec<String> {
    shown(read_from(input.as_ref(), None, schema).unwrap())
}
