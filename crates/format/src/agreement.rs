//! Tests that the three JSON readers give the same values, and that no choice of columns changes one.

use std::sync::Arc;

use fastrand::Rng;
use surmise_event::{Column, Schema, TimeFormat, Type, Unit, Value};

use crate::fields::Fields;
use crate::line_template::LineTemplate;
use crate::scan::{object, skip_line_end};
use crate::{ColumnChoice, Decoder, Record, RecordContext};

const KEYS: [&str; 12] =
    ["ts", "name", "n", "x", "ok", "d", "time_as_iso_text", "other", "Name", "a.b", "a", "\u{212a}"];
/// Edge cases of JSON values, valid and invalid, separated by whitespace.
const ODD_VALUES: &str = r#"null true false nul 0 -0 -0.0 01 1. .5 - 1e 1e+ 1E-2 2.5e3 1e999 1e-999 1.2.3 +1 0x1 "" "7" "é"
    "a\"b" "\u00e9" "\ud800" "\q" "abcdefgh" "twenty-five-bytes-or-more" "2026-01-05T09:00:00Z" "open [] [1,{"a":2}] [1,
    {} {"b":"in"} {"B":"in"} {"b":{}} 9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551617
    [[],{"a":[null,true]}] [1,] {"a"} {"a":1,} {1:2} [} ["\ud800"] [01] [1e999] {"\n":false} "20260105" "2026-01-05"
    "2026-01-05T09:00:00.123456789+01:00" "2026-13-05T09:00:00Z" "1.0e-2-1""#;
/// Pieces of a JSON string that are valid, and pieces that are not, or not always.
const STRING_PIECES: [&str; 14] = [
    "a",
    "é",
    "😀",
    "C:",
    "sixteen-byte-run",
    r"\\",
    r#"\""#,
    r"\/",
    r"\n",
    r"\b\f\r\t",
    r"\u00AE",
    r"\u0000",
    r"\ud83d\ude00",
    "1",
];
const ODD_STRING_PIECES: [&str; 9] = ["\\", "\"", "\t", "\n", r"\x", r"\u12", r"\u+123", r"\ud83d", r"\ude00"];

fn random_string(rng: &mut Rng) -> String {
    let piece = |rng: &mut Rng| match rng.u8(..60) {
        0 => ODD_STRING_PIECES[rng.usize(..ODD_STRING_PIECES.len())],
        _ => STRING_PIECES[rng.usize(..STRING_PIECES.len())],
    };
    let max_pieces = 1 << rng.u8(..7);
    format!("\"{}\"", (0..rng.usize(..=max_pieces)).map(|_| piece(rng)).collect::<String>())
}

fn random_value(rng: &mut Rng, odd: &[&str]) -> String {
    let run = |rng: &mut Rng| (0..rng.usize(1..21)).map(|_| rng.digit(10)).collect::<String>();
    match rng.u8(..9) {
        0 | 4 => odd[rng.usize(..odd.len())].to_owned(),
        5 | 6 => random_string(rng),
        1 => format!("{}.{}", rng.i32(-999..999), run(rng)),
        2 => format!("{:?}", f64::from_bits(rng.u64(..))),
        3 => run(rng),
        _ => (rng.i64(..) >> rng.u32(20..64)).to_string(),
    }
}

fn schema() -> Schema {
    let kinds = [Type::Timestamp, Type::Text, Type::Int, Type::Float, Type::Bool, Type::Duration, Type::Timestamp];
    let mut columns: Vec<_> = KEYS.iter().zip(kinds).map(|(name, kind)| Column::plain(*name, kind)).collect();
    columns[0].time_format = Some(TimeFormat::Count(Unit::Milliseconds));
    columns.push(Column { path: vec!["a".into(), "b".into()], ..Column::plain("inner", Type::Text) });
    columns.push(Column::plain("k", Type::Text));
    Schema { columns, ..Schema::default() }
}

#[test]
fn a_line_template_gives_the_scanners_values_or_gives_up() {
    let schema = schema();
    let fields = Fields::of(&schema);
    let odd = ODD_VALUES.split_whitespace().collect::<Vec<_>>();
    let mut templated = vec![Value::Null; schema.columns.len()];
    let mut accepted = 0;
    for seed in 0..60_000 {
        let mut rng = Rng::with_seed(seed);
        let random_key = |rng: &mut Rng| KEYS[rng.usize(..KEYS.len())];
        let template_keys: Vec<_> = (0..rng.usize(1..5)).map(|_| random_key(&mut rng)).collect();
        let mut keys = template_keys.clone();
        keys.retain(|_| rng.u8(..5) > 0);
        if rng.u8(..3) == 0 {
            keys.insert(rng.usize(..=keys.len()), random_key(&mut rng));
        }
        let blank = ["", " ", "                "][rng.usize(..3)];
        let end = ["\n", "\r\n"][rng.usize(..2)];
        let line = |keys: &[&str], value: &mut dyn FnMut() -> String| {
            let pairs: Vec<_> = keys.iter().map(|key| format!("\"{key}\":{blank}{}", value())).collect();
            format!("{{{}}}{end}{}", pairs.join(","), " ".repeat(seed as usize % 40))
        };
        let text = line(&keys, &mut || match rng.u8(..4) {
            0 => format!("{}.{:02}", rng.u32(..) >> rng.u32(8..32), rng.u32(..) >> rng.u32(16..32)),
            1 => format!("\"{}\"", ["a", "é", "\t", "\\n"][rng.usize(..4)].repeat(rng.usize(..18))),
            _ => random_value(&mut rng, &odd),
        });
        let template = LineTemplate::of(&line(&template_keys, &mut || "0".to_owned()), &fields, &schema.columns);
        if let Some(length) = template.and_then(|template| template.read(&text, &mut templated)) {
            let mut scanned = vec![Value::Null; schema.columns.len()];
            let end = object::<false>(&text, 0, &fields, &schema.columns, &mut scanned);
            assert_eq!(end.and_then(|end| skip_line_end(text.as_bytes(), end)), Some(length), "{text}");
            assert_eq!(format!("{templated:?}"), format!("{scanned:?}"), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 5_000, "it took only {accepted} records");
}

#[test]
fn the_scanner_gives_the_general_readers_values_or_gives_up() {
    let schema = schema();
    let fields = Fields::of(&schema);
    let odd = ODD_VALUES.split_whitespace().collect::<Vec<_>>();
    let mut accepted = 0;
    for seed in 0..60_000 {
        let mut rng = Rng::with_seed(seed);
        let mut text = "{".to_owned();
        for index in 0..rng.usize(1..4) {
            let key = KEYS[if rng.bool() { index } else { rng.usize(..KEYS.len()) }];
            let [a, b, c] = [0; 3].map(|_| ["", "", "", "", "", "", " ", " ", " ", "\t"][rng.usize(..10)]);
            text +=
                &format!("{}{a}\"{key}\"{b}:{c}{}", if index == 0 { "" } else { "," }, random_value(&mut rng, &odd));
        }
        text += ["}", "}", "}", " }", ",}", ""][rng.usize(..6)];
        let [mut quick, mut full] = [0; 2].map(|_| vec![Value::Null; schema.columns.len()]);
        if object::<false>(&text, 0, &fields, &schema.columns, &mut quick) == Some(text.len()) {
            let mut errors = Vec::new();
            assert_eq!(crate::json::read(&text, &schema, &fields, &mut full, &mut errors), Ok(()), "{text}");
            assert_eq!(errors, [], "{text}");
            assert_eq!(format!("{quick:?}"), format!("{full:?}"), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 5_000, "it took only {accepted} records");
}

#[test]
fn the_fast_readers_take_every_valid_string_whether_it_is_read_or_skipped() {
    let schema = schema();
    let fields = Fields::of(&schema);
    let line = |string: &str| format!("{{\"other\":{string},\"name\":{string}}}\n");
    let template = LineTemplate::of(&line("0"), &fields, &schema.columns).unwrap();
    let mut templated = vec![Value::Null; schema.columns.len()];
    for seed in 0..20_000 {
        let string = random_string(&mut Rng::with_seed(seed));
        let expected = serde_json::from_str::<String>(&string).ok();
        let text = line(&string);
        let mut scanned = vec![Value::Null; schema.columns.len()];
        let end = object::<false>(&text, 0, &fields, &schema.columns, &mut scanned);
        assert_eq!(end.and(scanned[1].as_text()), expected.as_deref(), "{text}");
        assert_eq!(template.read(&text, &mut templated).and(templated[1].as_text()), expected.as_deref(), "{text}");
    }
}

#[test]
fn a_column_has_the_same_outcome_whichever_others_are_decoded() {
    let mut schema = schema();
    schema.columns.push(Column { path: vec!["a".into(), "c".into()], ..Column::plain("items", Type::List) });
    schema.columns.push(Column { path: vec!["Name".into()], ..Column::plain("capital", Type::Int) });
    schema.columns.push(Column { is_lenient: true, ..Column::plain("a", Type::Text) });
    let schema = Arc::new(schema);
    let width = schema.columns.len();
    let odd = ODD_VALUES.split_whitespace().collect::<Vec<_>>();
    let decode = |choice, text: &str| {
        let mut values = vec![Value::Null; width];
        let decoder = Decoder::with_columns(schema.clone(), choice);
        let decoded = decoder.decode_partly(&Record::Json(text.as_bytes()), RecordContext::NONE, &mut values).ok()?;
        let mut outcomes: Vec<_> = values.into_iter().map(Some).collect();
        for column in decoded.bad_values.into_iter().flat_map(|bad| bad.columns) {
            outcomes[column] = None;
        }
        Some(outcomes)
    };
    let mut partly_bad = 0;
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let pair = |rng: &mut Rng| match KEYS[rng.usize(..KEYS.len())] {
            "a" => format!("\"a\":{{\"b\":{},\"c\":[{}]}}", random_value(rng, &odd), random_value(rng, &odd)),
            key => format!("\"{key}\":{}", random_value(rng, &odd)),
        };
        let text = format!("{{{}}}", Vec::from_iter((0..rng.usize(1..5)).map(|_| pair(&mut rng))).join(","));
        let read = Vec::from_iter((0..width).filter(|_| rng.bool()));
        let all = decode(ColumnChoice::all(&schema), &text);
        partly_bad += usize::from(all.as_ref().is_some_and(|outcomes| outcomes.contains(&None)));
        let if_read = |(column, outcome)| if read.contains(&column) { outcome } else { Some(Value::Null) };
        let expected = all.map(|outcomes| Vec::from_iter(outcomes.into_iter().enumerate().map(if_read)));
        assert_eq!(decode(ColumnChoice::of(&schema, read.clone()), &text), expected, "{text} {read:?}");
    }
    assert!(partly_bad > 2_000, "only {partly_bad} records had bad values");
}
