//! Tests how values and CSV records are written as JSON.

use surmise_event::{Duration, Timestamp, Type, Value};
use surmise_format::{Record, RecordReader, write_csv_as_json, write_value};

use crate::harness::schema;

#[test]
fn values_are_written_as_json() {
    let values = [
        Value::Null,
        Value::Bool(true),
        Value::Int(i64::MIN),
        Value::Float(93.0),
        Value::Text("\"é\"\n".into()),
        Value::Timestamp(Timestamp::EPOCH),
        Value::Duration(Duration::from_micros(-1_500_000)),
        Value::List([].into()),
        Value::Inet("10.0.0.1/32".parse().unwrap()),
        Value::Inet("::1/64".parse().unwrap()),
    ];
    let mut out = Vec::new();
    write_value(&Value::List(values.into()), &mut out);
    let expected =
        r#"[null,true,-9223372036854775808,93.0,"\"é\"\n","1970-01-01T00:00:00.000Z",-1.5,[],"10.0.0.1","::1/64"]"#;
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}

#[test]
fn a_csv_record_is_written_with_its_declared_fields() {
    let schema = schema(&[("a.b", Type::Int), ("s", Type::Text), ("empty", Type::Text)]);
    let mut records = RecordReader::open(&b"S,other,empty,a.b\n\"x,\"\"\",2,,1"[..], None, &schema).unwrap();
    let Some((_, record @ Record::Csv { fields: csv_fields, layout })) = records.read().unwrap() else {
        panic!("not a row")
    };
    let mut out = Vec::new();
    write_csv_as_json(csv_fields, layout, &schema, &mut out);
    assert_eq!(String::from_utf8(out).unwrap(), r#"{"s":"x,\"","a.b":"1"}"#);
    assert_eq!(record.bytes(), b"\"x,\"\"\",2,,1");
}

#[test]
fn a_text_is_escaped_as_serde_json_escapes_it() {
    for character in ('\0'..='\u{80}').chain(['é']) {
        for before in [0, 15, 16, 40] {
            let text = format!("{}{character}{character}b", "a".repeat(before));
            let mut written = b"x".to_vec();
            surmise_format::write_text(&text, &mut written);
            assert_eq!(String::from_utf8(written).unwrap(), format!("x{}", serde_json::Value::from(text)));
        }
    }
}
