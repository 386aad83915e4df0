//! Which field a column takes, and what value it makes of it.

use surmise_event::{Noise, NoiseShape, Schema, Spelling, Spread, Type, Unit};

use crate::reading::{read, read_from, schema, spelt};

/// Each case is a JSON value, and a literal or a part of the error. A string must read the same as a CSV cell.
#[track_caller]
fn converts(schema: &Schema, cases: &[(&str, &str)]) {
    for (json, expected) in cases {
        let mut inputs = vec![format!("{{\"x\":{json}}}")];
        inputs.extend(json.starts_with('"').then(|| format!("x,other\n{json},1")));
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

fn of(kind: Type) -> Schema {
    schema(&[("x", kind)])
}

#[test]
fn integers_are_exact_or_refused() {
    converts(
        &of(Type::Int),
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
    converts(
        &of(Type::Float),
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
fn text_keeps_its_spelling() {
    converts(
        &of(Type::Text),
        &[
            ("\" 007 \"", "' 007 '"),
            ("\"größe\"", "'größe'"),
            ("-12", "'-12'"),
            ("18446744073709551615", "'18446744073709551615'"),
            ("1.10", "without quotes, only a whole number"),
            ("true", "is not a TEXT"),
        ],
    );
    assert_eq!(read(r#"{"\u0078":"\ud83d\ude00\""} "#, &of(Type::Text)), ["1: '😀\"'"]);
    assert_eq!(read(r#"{"x":""}"#, &of(Type::Text)), ["1: ''"]);
    assert_eq!(read("x,y\n\"\",1", &of(Type::Text)), ["2: NULL"]);
}

#[test]
fn truth_has_several_spellings() {
    converts(
        &of(Type::Bool),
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

const NINE: &str = "TIMESTAMP '2026-01-05T09:00:00.000Z'";

#[test]
fn times_are_iso_unless_a_format_says_otherwise() {
    converts(
        &of(Type::Timestamp),
        &[
            ("\"2026-01-05T09:00:00Z\"", NINE),
            ("\"2026-01-05 09:00\"", NINE),
            ("\"2026-01-05T10:00:00+01:00\"", NINE),
            ("\"2026-01-05T09:00:00.0000009Z\"", NINE),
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
    let counted = |unit| spelt(of(Type::Timestamp), Spelling::Count(unit));
    converts(
        &counted(Unit::Seconds),
        &[
            ("1767603600", NINE),
            ("\"1767603600.000001\"", "TIMESTAMP '2026-01-05T09:00:00.000001Z'"),
            ("-0.5", "TIMESTAMP '1969-12-31T23:59:59.500Z'"),
            ("1767603600000", "years 1 to 9999"),
            ("9223372036854775807", "years 1 to 9999"),
        ],
    );
    converts(&counted(Unit::Milliseconds), &[("\"1767603600000\"", NINE), ("1.7676036e12", NINE)]);
    converts(&counted(Unit::Microseconds), &[("1767603600000000", NINE)]);
    converts(&counted(Unit::Nanoseconds), &[("1767603600000000999", NINE)]);
}

#[test]
fn strftime_patterns_are_followed() {
    let by = |pattern: &str| spelt(of(Type::Timestamp), Spelling::Strftime(pattern.into()));
    converts(&by("%d/%m/%Y %H:%M"), &[("\"05/01/2026 09:00\"", NINE), ("\"2026-01-05\"", "does not fit the FORMAT")]);
    converts(&by("%d/%b/%Y:%H:%M:%S %z"), &[("\"05/Jan/2026:04:00:00 -0500\"", NINE)]);
    converts(&by("%Y%m%d%H%M"), &[("202601050900", NINE)]);
}

#[test]
fn durations_are_seconds_unless_a_unit_is_given() {
    converts(
        &of(Type::Duration),
        &[("90", "90s"), ("\"1.5\"", "1500ms"), ("\"2h\"", "2h"), ("\"2 h\"", "not a DURATION")],
    );
    converts(&spelt(of(Type::Duration), Spelling::Count(Unit::Milliseconds)), &[("250", "250ms"), ("-0.5", "-500us")]);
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
    // Many fields are looked up in another way than few.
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
fn one_cell_serves_several_columns() {
    assert_eq!(read("x\n7", &schema(&[("x", Type::Int), ("x", Type::Text), ("X", Type::Float)])), ["2: 7, '7', 7.0"]);
}

#[test]
fn probabilities_and_spreads_are_checked() {
    let mut schema =
        Schema { probability: Some(0), ..schema(&[("p", Type::Float), ("sd", Type::Int), ("x", Type::Float)]) };
    schema.columns[2].noise = Some(Noise { shape: NoiseShape::Gaussian, spread: Spread::Column(1) });
    let outcomes = read_from(&b"p,sd,x\n0.25,0,1\n,,1\n1.5,1,1\n1,-1,1"[..], None, &schema).unwrap();
    let chances = outcomes
        .into_iter()
        .map(|(_, event)| event.map(|event| event.probability()).map_err(|error| error.to_string()));
    assert_eq!(
        chances.collect::<Vec<_>>(),
        [
            Ok(0.25),
            Ok(1.0),
            Err("column p: 1.5 is not a probability from 0 to 1".to_owned()),
            Err("column sd: -1.0 is negative, so it is no spread of noise".to_owned()),
        ]
    );
}
