//! Fuzzes the event decoders. No bytes may cause a panic, and decoding records one by one must give the same events as
//! decoding them in chunks.
#![no_main]

use std::sync::{Arc, LazyLock};

use surmise_engine::Catalog;
use surmise_event::{Batch, Schema, Timestamp};
use surmise_format::{Chunk, Decoder, RecordContext, RecordReader};

/// Schemas with many kinds of column, which differ in the format of their time.
static SCHEMAS: LazyLock<Vec<Arc<Schema>>> = LazyLock::new(|| {
    let columns = "symbol TEXT, id TEXT FROM device.id, price FLOAT NOISE GAUSSIAN(sd), sd FLOAT, volume INT, ok BOOL,
                   wait DURATION, p FLOAT, lag TEXT";
    let times =
        ["", "FORMAT 'epoch_ms'", "FORMAT '%d/%m/%Y %H:%M'", "FORMAT 'epoch_s' DELAY HISTOGRAM(lag BETWEEN 0s AND 2s)"];
    let schema = |time| {
        let text = format!("CREATE STREAM s (ts TIMESTAMP {time}, {columns}) WITH (probability = p)");
        Catalog::default().propose(&text).unwrap().change.added[0].definition.schema().clone()
    };
    times.map(schema).into()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for schema in &*SCHEMAS {
        let Ok(mut records) = RecordReader::open(bytes, None, schema) else { continue };
        let mut decoder = Decoder::new(schema.clone());
        let mut singly = Vec::new();
        while let Ok(Some((_, record))) = records.read() {
            decoder.time_of(&record);
            if let Ok(event) = decoder.decode(&record, RecordContext::NONE) {
                singly.push(event.values().to_vec());
            }
        }
        let mut records = RecordReader::open(bytes, None, schema).unwrap();
        let mut chunk = Chunk::default();
        let mut batch = Batch::default();
        let mut chunked = Vec::new();
        while let Ok(true) = records.read_chunk(&mut chunk) {
            decoder.decode_chunk(&chunk, Timestamp::BEGINNING, |_| RecordContext::NONE, &mut batch, |_, _| {});
            chunked.extend(batch.iter_values().map(<[_]>::to_vec));
        }
        assert_eq!(singly, chunked);
    }
});
