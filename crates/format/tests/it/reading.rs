//! Reads input as `run` does, and checks on every record what must hold for all.

use std::io::{self, Read};
use std::sync::Arc;

use surmise_event::{Column, Event, Origin, Schema, Spelling, Timestamp, Type, Value, Version};
use surmise_format::{DecodeError, Decoder, Format, Record, Records, Stamp, write_csv_as_json};

pub(crate) const STAMP: Stamp = Stamp { origin: Origin::DEADLINE, version: Version(0), record_time: Timestamp::EPOCH };

/// A column's name is also its path, with dots between the names.
pub(crate) fn schema(columns: &[(&str, Type)]) -> Schema {
    let column = |&(name, kind): &(&str, Type)| Column {
        path: name.split('.').map(Into::into).collect(),
        ..Column::plain(name, kind)
    };
    let time = columns.iter().position(|(_, kind)| *kind == Type::Timestamp);
    Schema { columns: columns.iter().map(column).collect(), time, probability: None }
}

pub(crate) fn spelt(mut schema: Schema, spelling: Spelling) -> Schema {
    schema.columns[0].spelling = Some(spelling);
    schema
}

pub(crate) type Outcome = (u64, Result<Event, DecodeError>);

pub(crate) fn read_from(input: impl Read + Send, format: Option<Format>, schema: &Schema) -> io::Result<Vec<Outcome>> {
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
