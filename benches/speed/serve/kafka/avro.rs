//! Encodes quotes as plain Avro records.

use anyhow::Result;
use apache_avro::Schema;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;

use crate::workload::{Quote, symbol_name};

pub(super) const SCHEMA: &str = r#"{"type": "record", "name": "Record", "fields": [
    {"name": "ts", "type": "long"},
    {"name": "symbol", "type": "string"},
    {"name": "price", "type": "double"},
    {"name": "volume", "type": "int"},
    {"name": "venue", "type": "string"}
]}"#;

#[derive(Serialize)]
struct Record {
    ts: i64,
    symbol: String,
    price: f64,
    volume: i32,
    venue: &'static str,
}

pub(super) fn encode(quotes: &[Quote]) -> Result<Vec<Vec<u8>>> {
    let schema = Schema::parse_str(SCHEMA)?;
    let writer = GenericDatumWriter::builder(&schema).build()?;
    let encode = |&Quote { ts, symbol, price, volume, venue, .. }| {
        Ok(writer.write_ser_to_vec(&Record { ts, symbol: symbol_name(symbol), price, volume, venue })?)
    };
    quotes.iter().map(encode).collect()
}
