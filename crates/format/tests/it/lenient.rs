//! Tests of columns that have `FORMAT 'any'`.

use surmise_event::{Schema, Type};

use crate::harness::{read, schema};

fn lenient(columns: &[(&str, Type)]) -> Schema {
    let mut schema = Schema { time: None, ..schema(columns) };
    schema.columns.iter_mut().for_each(|column| column.is_lenient = true);
    schema
}

/// Checks the value that each JSON text gives a lenient column of this type.
#[track_caller]
fn assert_reads(kind: Type, cases: &[(&str, &str)]) {
    for (json, wanted) in cases {
        assert_eq!(read(format!(r#"{{"a":{json}}}"#), &lenient(&[("a", kind)])), [format!("1: {wanted}")], "{json}");
    }
}

#[test]
fn text_takes_any_value() {
    let cases = [
        ("true", "'true'"),
        ("1.50", "'1.5'"),
        ("null", "NULL"),
        (r#"{"b": 1}"#, r#"'{"b":1}'"#),
        ("[]", "'[]'"),
        (r#"["x"]"#, "'x'"),
        (r#"[1, ["x"], null, {"b": 2}]"#, r#"'["1","x",{"b":2}]'"#),
    ];
    assert_reads(Type::Text, &cases);
}

#[test]
fn another_type_is_null_unless_the_value_fits() {
    assert_reads(Type::Int, &[("7", "7"), ("[7]", "7"), ("1.5", "NULL"), (r#""-""#, "NULL"), ("{}", "NULL")]);
    assert_reads(Type::Float, &[("2.5", "2.5"), ("true", "NULL")]);
    let float = lenient(&[("a", Type::Float)]);
    assert_eq!(read(r#"{"a":"0x10"}"#, &float), read(r#"{"a":16}"#, &float));
}

#[test]
fn the_size_of_a_count_gives_the_unit_of_its_time() {
    let time = |json: &str| read(format!(r#"{{"a":{json}}}"#), &lenient(&[("a", Type::Timestamp)]));
    for count in ["1767603600", "1767603600.0", "1767603600000", r#""1767603600000000""#, "1767603600000000000"] {
        assert_eq!(time(count), time(r#""2026-01-05T09:00:00Z""#), "{count}");
    }
    assert_reads(Type::Timestamp, &[("0.25", "NULL"), ("1e300", "NULL"), (r#""soon""#, "NULL")]);
}

#[test]
fn a_path_leads_into_objects_and_through_arrays() {
    let schema = lenient(&[("a.b", Type::Text), ("a.b.c", Type::Text)]);
    let input = r#"{"a": {"b": {"c": 1}}}
        {"a": [{"b": [{"C": 1}]}, 2, {"b": {"c": 3}}]}"#;
    assert_eq!(read(input, &schema), [r#"1: '{"c":1}', '1'"#, r#"2: '[{"C":1},{"c":3}]', '["1","3"]'"#]);
}

#[test]
fn a_header_that_lacks_some_columns_is_still_a_header() {
    assert_eq!(
        read("a,c\n1,2\n-,3\n", &lenient(&[("a", Type::Int), ("b", Type::Int)])),
        ["2: 1, NULL", "3: NULL, NULL"]
    );
}
