//! Tests that the direct readers give what a record's JSON gives, over random schemas, columns and records, some of
//! them damaged.

mod random_avro;
mod random_protobuf;

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value as Json;
use surmise_event::{Column, EVERY_ITEM, Schema, Text, TimeFormat, Type, Unit, Value};
use surmise_format::{ColumnChoice, Decoder, KeyAndHeaders, PayloadRead, Record, RecordContext};

use crate::avro::Avro;
use crate::codec::Codec;
use crate::protobuf;

/// The names of fields. Some differ only in letter case.
const NAMES: [&str; 8] = ["a", "A", "b", "c", "ts", "name", "Name", "a_rather_long_name"];
/// Texts that columns of various types can read, which also serve as the keys of maps.
const TEXTS: [&str; 12] =
    ["", "a", "A", "b", "7", " 1.5 ", "true", "2026-01-05T09:00:00Z", "10.0.0.1", "15m", "[1]", "é\"\\\n\0"];
const FLOATS: [f64; 10] = [0.0, -0.0, 0.1, 1.0, -2.5, 1e16, 1e-40, 1e300, f64::NAN, f64::NEG_INFINITY];

type MakeRecord = dyn Fn(&mut Rng) -> Vec<u8>;

/// A random schema, and a maker of its records.
struct Writer {
    source: String,
    codec: Codec,
    record: Box<MakeRecord>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A number of up to `bits` bits with its sign. All sizes are equally likely.
fn integer(rng: &mut Rng, bits: u32) -> i64 {
    rng.i64(..) >> rng.u32(64 - bits..64)
}

fn float(rng: &mut Rng) -> f64 {
    if rng.bool() { pick(rng, &FLOATS) } else { (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-5..20)) }
}

fn write_varint(number: u64, out: &mut Vec<u8>) {
    prost_reflect::prost::encoding::encode_varint(number, out);
}

/// A column for some value within `sample`, which is mostly of a type that suits the value.
fn column(rng: &mut Rng, mut sample: &Json, index: usize) -> Column {
    let mut path = Vec::<Text>::new();
    while path.is_empty() || rng.u8(..5) > 0 {
        let (step, inner) = match sample {
            Json::Object(fields) if let Some((name, inner)) = rng.choice(fields) => {
                (if rng.u8(..8) == 0 { name.to_uppercase() } else { name.clone() }, inner)
            }
            Json::Array(items) if let Some(item) = items.first() => (pick(rng, &["0", "1", EVERY_ITEM]).into(), item),
            _ => break,
        };
        path.push(step.into());
        sample = inner;
    }
    let kinds =
        [Type::Bool, Type::Int, Type::Float, Type::Text, Type::Timestamp, Type::Duration, Type::List, Type::Inet];
    let kind = match sample {
        _ if path.iter().any(|step| step == EVERY_ITEM) => Type::List,
        _ if rng.u8(..4) == 0 => pick(rng, &kinds),
        Json::Bool(_) => Type::Bool,
        Json::Number(number) if number.is_i64() => Type::Int,
        Json::Number(_) => Type::Float,
        Json::String(text) if text.ends_with('Z') && rng.u8(..4) > 0 => Type::Timestamp,
        Json::Array(_) => Type::List,
        _ => Type::Text,
    };
    let time_format = match rng.u8(..6) {
        0 | 1 if kind == Type::Timestamp => Some(TimeFormat::Count(Unit::Milliseconds)),
        2 if kind == Type::Timestamp => Some(TimeFormat::Strftime("%Y-%m-%d".into())),
        _ => None,
    };
    Column { path, time_format, is_lenient: rng.u8(..5) == 0, ..Column::plain(format!("c{index}"), kind) }
}

/// A decoder of some of the columns of a stream whose records are like the `samples`.
fn decoder(rng: &mut Rng, samples: &[Json]) -> Decoder {
    let columns = Vec::from_iter((0..rng.usize(1..10)).map(|index| {
        let sample = rng.choice(samples).unwrap_or(&Json::Null);
        column(rng, sample, index)
    }));
    let time = columns.iter().position(|column| column.kind == Type::Timestamp).filter(|_| rng.u8(..4) == 0);
    let schema = Schema { columns, time, ..Schema::default() };
    let choice = ColumnChoice::of(&schema, (0..schema.columns.len()).filter(|_| rng.u8(..4) > 0));
    Decoder::with_columns(Arc::new(schema), choice)
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..=bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 => drop(bytes.splice(at..at, [0xff; 9].into_iter().take(rng.usize(1..10)))),
        _ if at == bytes.len() => bytes.push(rng.u8(..)),
        2 => bytes[at] ^= 1 << rng.u8(..8),
        _ => bytes[at] = rng.u8(..),
    }
}

fn json_of(codec: &Codec, bytes: &[u8]) -> Result<Vec<u8>, String> {
    let mut json = Vec::new();
    codec.write_json(bytes, &mut json).map(|()| json)
}

/// All that a caller can see of a record, in a form that tells 1 from 1.0 and 0 from -0.
fn outcome(decoder: &Decoder, payload: PayloadRead, mut values: Vec<Value>) -> String {
    let decoded = decoder.finish_kafka_record(payload, KeyAndHeaders::default(), RecordContext::NONE, &mut values);
    format!("{decoded:?} {values:?}")
}

/// `None` if the direct reader gives up.
fn read_directly(decoder: &Decoder, codec: &Codec, bytes: &[u8]) -> Option<String> {
    let mut values = vec![Value::Null; decoder.width()];
    let payload = decoder.read_binary_payload(&mut values, |sink| codec.read(bytes, sink));
    assert!(payload.is_some() || values.iter().all(Value::is_null), "it gave up, but left {values:?}");
    Some(outcome(decoder, payload?, values))
}

fn read_as_json(decoder: &Decoder, codec: &Codec, bytes: &[u8]) -> Result<String, String> {
    let mut values = vec![Value::Null; decoder.width()];
    let payload = decoder.read_payload(&Record::json(&json_of(codec, bytes)?), &mut values);
    Ok(outcome(decoder, payload.map_err(|error| error.to_string())?, values))
}

/// Compares the two ways. The direct reader must take at least `min_percent` of the undamaged records that have JSON.
fn check_agreement(writer_of: fn(&mut Rng) -> Writer, min_percent: usize) {
    let [mut valid, mut taken, mut taken_though_damaged] = [0; 3];
    let mut seen = ["Int(", "Float(", "Text(", ", Timestamp(", "List(", "BadValues", "Err("].map(|word| (word, 0));
    let seeds = std::env::var("AGREEMENT_SEEDS").map_or(500, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let Writer { source, codec, record } = writer_of(rng);
        let samples = (0..4).filter_map(|_| serde_json::from_slice(&json_of(&codec, &record(rng)).ok()?).ok());
        let samples = Vec::from_iter(samples);
        let decoder = decoder(rng, &samples);
        for round in 0..30 {
            let mut bytes = record(rng);
            let is_damaged = round % 2 == 1;
            if is_damaged {
                damage(rng, &mut bytes);
            }
            let expected = read_as_json(&decoder, &codec, &bytes);
            valid += usize::from(!is_damaged && expected.is_ok());
            let Some(direct) = read_directly(&decoder, &codec, &bytes) else { continue };
            // The JSON of a Protobuf map is in hash order, which may decide between keys that differ only in case.
            let is_some_order = || (0..200).any(|_| read_as_json(&decoder, &codec, &bytes).as_ref() == Ok(&direct));
            assert!(
                expected.as_ref() == Ok(&direct) || is_some_order(),
                "seed {seed}: {source}\n{bytes:x?}\n{:?}\ndirect: {direct}\nas JSON: {expected:?}",
                json_of(&codec, &bytes).map(String::from_utf8),
            );
            *(if is_damaged { &mut taken_though_damaged } else { &mut taken }) += 1;
            seen.iter_mut().for_each(|(word, count)| *count += usize::from(direct.contains(*word)));
        }
    }
    println!("took {taken} of {valid} valid records, and {taken_though_damaged} damaged ones: {seen:?}");
    assert!(valid > 5_000 && 100 * taken >= min_percent * valid && taken_though_damaged > 500);
    assert!(seen.iter().all(|(_, count)| *count > 40));
}

#[test]
fn avro_gives_the_values_of_its_json() {
    check_agreement(random_avro::writer, 100);
}

#[test]
fn protobuf_gives_the_values_of_its_json() {
    check_agreement(random_protobuf::writer, 80);
}

/// Checks a record that is beyond some limit, with a column that reads its field `a` and with one that does not.
fn assert_gives_up(codec: &Codec, bytes: &[u8]) {
    for name in ["a", "other"] {
        let schema = Schema { columns: vec![Column::plain(name, Type::List)], ..Schema::default() };
        assert_eq!(read_directly(&Decoder::new(Arc::new(schema)), codec, bytes), None);
    }
    assert!(json_of(codec, bytes).map_or(true, |json| json.len() > surmise_format::MAX_RECORD_BYTES));
}

#[test]
fn avro_that_claims_too_much_is_left_to_the_library() {
    let record_of = |field: &str| {
        let text = format!(r#"{{"type": "record", "name": "R", "fields": [{{"name": "a", "type": {field}}}]}}"#);
        Codec::Avro(Avro::compile(&text, std::iter::empty()).unwrap())
    };
    for count in [400_000, u64::MAX - 1, u64::MAX] {
        let mut bytes = Vec::new();
        write_varint(count, &mut bytes);
        bytes.push(0);
        for field in [r#"{"type": "array", "items": "null"}"#, r#"{"type": "map", "values": "int"}"#, r#""bytes""#] {
            assert_gives_up(&record_of(field), &bytes);
        }
    }
    assert_gives_up(&record_of(r#"["null", "R"]"#), &[vec![2; 100_000], vec![0]].concat());
    let mut zeros = Vec::new();
    write_varint(2 * 200_000, &mut zeros);
    zeros.extend([0; 200_000]);
    assert_gives_up(&record_of(r#""string""#), &zeros);
}

#[test]
fn protobuf_that_expands_too_much_is_left_to_the_library() {
    let file = protobuf::compile(r#"syntax = "proto3"; message M { repeated M a = 1; int32 number = 2; }"#, &[]);
    let codec = Codec::of_protobuf_message(protobuf::message_at(&file.unwrap(), &[0]).unwrap());
    assert_gives_up(&codec, &b"\x0a\0".repeat(50_000));
    let nested = (0..200).fold(Vec::new(), |inner, _| {
        let mut outer = vec![0x0a];
        write_varint(inner.len() as u64, &mut outer);
        [outer, inner].concat()
    });
    assert_gives_up(&codec, &nested);
}
