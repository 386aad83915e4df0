//! Tests which field a column reads, and how the field's value is converted to the column's type.

use surmise_event::{Noise, NoiseShape, Schema, Spread, TimeFormat, Type, Unit};

use crate::harness::{read, read_from, schema, with_time_format};

/// Each case is a JSON value for the field `x`, and the literal that it must give or a part of its error. A JSON string
/// must give the same outcome as a CSV field.
#[track_caller]
fn assert_conversions(schema: &Schema, cases: &[(&str, &str)]) {
    for (json, expected) in cases {
        let mut inputs = vec![format!("{{\"x\":{json}}}")];
        if json.starts_with('"') {
            inputs.push(format!("x,other\n{json},1"));
        }
        for input in inputs {
            match read_from(input.as_bytes(), None, schema).unwrap().remove(0).1 {
                Ok(event) => assert_eq!(event.values()[0].to_string(), *expected, "{input}"),
                Err(error) => {
                    assert!(expected.contains(' ') && error.to_string().contains(expected), "{input}: {error}")
                }
            }
        }
    }
}

fn one_column(kind: Type) -> Schema {
    schema(&[("x", kind)])
}

#[test]
fn integers_are_exact_or_refused() {
    assert_conversions(
        &one_column(Type::Int),
        &[
            ("9007199254740993", "9007199254740993"),
            ("\"9223372036854775807\"", "9223372036854775807"),
            ("-9223372036854775808", "-9223372036854775808"),
            ("\" +42 \"", "42"),
            ("3.0", "3"),
            ("\"1e3\"", "1000"),
            ("null", "NULL"),
            ("\" \"", "NULL"),
            ("3.5", "column x: 3.5 is not an INT"),
            ("9223372036854775808", "is not an INT"),
            ("-9223372036854775809", "is not an INT"),
            ("9007199254740993.0", "is not an INT"),
            ("\"1,000\"", "may have a decimal comma"),
            ("true", "is not an INT"),
            ("[1]", "an array is not"),
            ("{}", "an object is not"),
        ],
    );
}

#[test]
fn floats_are_finite() {
    assert_conversions(
        &one_column(Type::Float),
        &[
            ("1", "1.0"),
            ("0.30000000000000004", "0.30000000000000004"),
            ("18446744073709551615", "1.8446744073709552e19"),
            ("\"-1.5e-3\"", "-0.0015"),
            ("\"NaN\"", "NULL"),
            ("\"inf\"", "NULL"),
            ("\"1,5\"", "1.5"),
        ],
    );
}

#[test]
fn integers_may_be_hexadecimal() {
    assert_conversions(
        &one_column(Type::Int),
        &[
            ("\"0x3e4\"", "996"),
            ("\" -0X1F \"", "-31"),
            ("\"0x8020000000000000\"", "-9214364837600034816"),
            ("\"0x10000000000000000\"", "is not an INT"),
            ("\"0x\"", "is not an INT"),
        ],
    );
    assert_conversions(&one_column(Type::Text), &[("\"0x3e4\"", "'0x3e4'")]);
}

#[test]
fn addresses_are_exact_or_refused() {
    assert_conversions(
        &one_column(Type::Inet),
        &[
            ("\" 192.168.100.200 \"", "INET '192.168.100.200'"),
            ("\"10.1.2.3/8\"", "INET '10.1.2.3/8'"),
            ("\"2001:DB8:0::1/128\"", "INET '2001:db8::1'"),
            ("\"\"", "NULL"),
            ("\"10.0.0.256\"", "is not an INET such as"),
            ("\"010.0.0.1\"", "is not an INET such as"),
            ("\"10.0.0.1:80\"", "is not an INET such as"),
            ("\"1.5\"", "is not an INET such as"),
            ("167772161", "is not an INET such as"),
            ("true", "is not an INET such as"),
        ],
    );
}

#[test]
fn text_is_kept_as_written() {
    assert_conversions(
        &one_column(Type::Text),
        &[
            ("\" 007 \"", "' 007 '"),
            ("\"größe\"", "'größe'"),
            ("-12", "'-12'"),
            ("18446744073709551615", "'18446744073709551615'"),
            ("1.10", "without quotes, only a whole number"),
            ("true", "is not a TEXT"),
        ],
    );
    assert_eq!(read(r#"{"\u0078":"\ud83d\ude00\""} "#, &one_column(Type::Text)), ["1: '😀\"'"]);
    assert_eq!(read(r#"{"x":""}"#, &one_column(Type::Text)), ["1: ''"]);
    assert_eq!(read("x,y\n\"\",1", &one_column(Type::Text)), ["2: NULL"]);
}

#[test]
fn booleans_may_be_written_in_several_ways() {
    assert_conversions(
        &one_column(Type::Bool),
        &[
            ("true", "TRUE"),
            ("0", "FALSE"),
            ("\"Yes\"", "TRUE"),
            ("\"f\"", "FALSE"),
            ("2", "is not a BOOL"),
            ("\"maybe\"", "is not a BOOL"),
        ],
    );
}

const NINE_AM: &str = "TIMESTAMP '2026-01-05T09:00:00.000Z'";

#[test]
fn times_are_iso_unless_a_format_says_otherwise() {
    assert_conversions(
        &one_column(Type::Timestamp),
        &[
            ("\"2026-01-05T09:00:00Z\"", NINE_AM),
            ("\"2026-01-05 09:00\"", NINE_AM),
            ("\"2026-01-05T10:00:00+01:00\"", NINE_AM),
            ("\"2026-01-05T09:00:00.0000009Z\"", NINE_AM),
            ("\"2026-01-05\"", "TIMESTAMP '2026-01-05T00:00:00.000Z'"),
            ("\"05/01/2026\"", "may have the day or the month first"),
            ("\"2026-02-30\"", "is not a TIMESTAMP"),
            ("1767603600000", "FORMAT 'epoch_ms'"),
            ("\"1767603600\"", "FORMAT 'epoch_s'"),
            ("null", "the event has no time"),
        ],
    );
}

#[test]
fn epochs_count_in_their_unit() {
    let counted = |unit| with_time_format(one_column(Type::Timestamp), TimeFormat::Count(unit));
    assert_conversions(
        &counted(Unit::Seconds),
        &[
            ("1767603600", NINE_AM),
            ("\"1767603600.000001\"", "TIMESTAMP '2026-01-05T09:00:00.000001Z'"),
            ("-0.5", "TIMESTAMP '1969-12-31T23:59:59.500Z'"),
            ("1767603600000", "years 1 to 9999"),
            ("9223372036854775807", "years 1 to 9999"),
        ],
    );
    assert_conversions(&counted(Unit::Milliseconds), &[("\"1767603600000\"", NINE_AM), ("1.7676036e12", NINE_AM)]);
    assert_conversions(&counted(Unit::Microseconds), &[("1767603600000000", NINE_AM)]);
    assert_conversions(&counted(Unit::Nanoseconds), &[("1767603600000000999", NINE_AM)]);
}

#[test]
fn strftime_patterns_are_followed() {
    let by = |pattern: &str| with_time_format(one_column(Type::Timestamp), TimeFormat::Strftime(pattern.into()));
    assert_conversions(
        &by("%d/%m/%Y %H:%M"),
        &[("\"05/01/2026 09:00\"", NINE_AM), ("\"2026-01-05\"", "does not fit the FORMAT")],
    );
    assert_conversions(&by("%d/%b/%Y:%H:%M:%S %z"), &[("\"05/Jan/2026:04:00:00 -0500\"", NINE_AM)]);
    assert_conversions(&by("%Y%m%d%H%M"), &[("202601050900", NINE_AM)]);
}

#[test]
fn durations_are_seconds_unless_a_unit_is_given() {
    assert_conversions(
        &one_column(Type::Duration),
        &[("90", "90s"), ("\"1.5\"", "1500ms"), ("\"2h\"", "2h"), ("\"2 h\"", "not a DURATION")],
    );
    assert_conversions(
        &with_time_format(one_column(Type::Duration), TimeFormat::Count(Unit::Milliseconds)),
        &[("250", "250ms"), ("-0.5", "-500us")],
    );
}

#[test]
fn fields_may_be_nested_or_flattened() {
    let schema = schema(&[("device.id", Type::Text), ("Device.place.floor", Type::Int), ("id", Type::Int)]);
    let json = r#"{"skip":[{"id":9}],"device":{"place":{"floor":3},"id":"a"},"id":1}
        {"device.id":"a","device.place.floor":3}
        {"device":null}"#;
    assert_eq!(read(json, &schema), ["1: 'a', 3, 1", "2: 'a', 3, NULL", "3: NULL, NULL, NULL"]);
    assert_eq!(read("id,device.id\n1,a", &schema), ["2: 'a', NULL, 1"]);
}

#[test]
fn an_exact_name_comes_before_one_in_another_case() {
    // A schema with many fields uses a binary search, and one with few a linear search.
    for more in [0, 100] {
        let names: Vec<_> = (0..more).map(|index| format!("other{index}")).collect();
        let mut columns = vec![("größe", Type::Int)];
        columns.extend(names.iter().map(|name| (name.as_str(), Type::Int)));
        for input in [
            r#"{"a":0,"GRÖßE":1}"#,
            r#"{"größe":1,"Größe":2}"#,
            r#"{"Größe":2,"größe":1}"#,
            "a, GRÖßE \n0,1",
            "Größe,größe\n2,1",
        ] {
            let event = read_from(input.as_bytes(), None, &schema(&columns)).unwrap().remove(0).1.unwrap();
            assert_eq!(event.values()[0].to_string(), "1", "{input}");
        }
    }
}

#[test]
fn one_field_serves_several_columns() {
    assert_eq!(read("x\n7", &schema(&[("x", Type::Int), ("x", Type::Text), ("X", Type::Float)])), ["2: 7, '7', 7.0"]);
}

#[test]
fn probabilities_and_spreads_are_checked() {
    let mut schema =
        Schema { probability: Some(0), ..schema(&[("p", Type::Float), ("sd", Type::Int), ("x", Type::Float)]) };
    schema.columns[2].noise = Some(Noise { shape: NoiseShape::Gaussian, spread: Spread::Column(1), measured: 2 });
    let outcomes = read_from(&b"p,sd,x\n0.25,0,1\n,,1\n1.5,1,1\n1,-1,1"[..], None, &schema).unwrap();
    let probabilities = outcomes
        .into_iter()
        .map(|(_, event)| event.map(|event| event.probability()).map_err(|error| error.to_string()));
    assert_eq!(
        probabilities.collect::<Vec<_>>(),
        [
            Ok(0.25),
            Ok(1.0),
            Err("column p: 1.5 is not a probability from 0 to 1".to_owned()),
            Err("column sd: -1.0 is negative, so it is no spread of noise".to_owned()),
        ]
    );
}
