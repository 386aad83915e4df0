//! Tests how an input is split into records, on which lines they are reported, and which inputs are refused.

use std::io::{self, Read};

use surmise_event::{Schema, Type};
use surmise_format::{Chunk, Decoder, Format, MAX_RECORD_BYTES, RecordReader};

use crate::harness::{read, read_from, schema, shown};

fn two_columns() -> Schema {
    schema(&[("n", Type::Int), ("s", Type::Text)])
}

/// The message with which the input as a whole is refused.
#[track_caller]
fn input_error(input: impl AsRef<[u8]>, schema: &Schema) -> String {
    let error = read_from(input.as_ref(), None, schema).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    error.to_string()
}

/// A reader that gives at most the stated number of bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(out)
    }
}

#[test]
fn lines_are_counted_whatever_ends_them() {
    let json = "\n{\"n\":1}\n\n  \n{\"n\":2,\"s\":\"é\"}\n{\"n\":\"x\"}";
    let csv = "n,s\n1,\n\n,\n2,é\nx,";
    let expected = ["2: 1, NULL", "5: 2, 'é'", "6: column n: \"x\" is not an INT (a whole number of 64 bits)"];
    for (input, line_end, last) in [json, csv]
        .into_iter()
        .flat_map(|input| [(input, "\n", ""), (input, "\n", "\n\n"), (input, "\r\n", ""), (input, "\r\n", "\r\n")])
    {
        let input = input.replace('\n', line_end) + last;
        for piece in [1, 2, 3, 7, 1_000] {
            let outcomes = read_from(Trickle(input.as_bytes(), piece), None, &two_columns()).unwrap();
            assert_eq!(shown(outcomes), expected, "{input:?} in pieces of {piece}");
        }
    }
}

#[test]
fn a_csv_record_is_reported_at_its_first_line() {
    assert_eq!(read("\n\nn,s\n\n1,\"a\n\nb,\"\"\"\n2,c", &two_columns()), ["5: 1, 'a\n\nb,\"'", "8: 2, 'c'"]);
    assert_eq!(read("n,s\r\n\r\n1,\"a\r\nb\"\r\n2,c\r\n", &two_columns()), ["3: 1, 'a\r\nb'", "5: 2, 'c'"]);
}

#[test]
fn records_cross_the_read_buffer() {
    let texts: Vec<_> = (0..60).map(|index| "é".repeat(index * index * 13 + 1)).collect();
    let expected: Vec<_> = texts.iter().enumerate().map(|(n, s)| format!("{}: {n}, '{s}'", n + 2)).collect();
    let json: String = texts.iter().enumerate().map(|(n, s)| format!("\r\n{{\"n\":{n},\"s\":\"{s}\"}}")).collect();
    let csv: String = texts.iter().enumerate().map(|(n, s)| format!("\r\n{n},{s}")).collect();
    assert!(read(json, &two_columns()) == expected);
    assert!(read(format!("n,s{csv}"), &two_columns()) == expected);
}

#[test]
fn a_byte_order_mark_says_the_encoding() {
    for text in ["\u{FEFF}n,s\r\n1,é😀\r\n", "\u{FEFF}\n{\"n\":1,\"s\":\"é😀\"}"] {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for input in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read(input, &two_columns()), ["2: 1, 'é😀'"]);
        }
    }
}

#[test]
fn an_empty_input_has_no_records() {
    for input in ["", " \r\n\n", "\u{FEFF}", "n,s", "n,s\r\n"] {
        assert_eq!(read(input, &two_columns()), [""; 0], "{input:?}");
    }
}

#[test]
fn a_given_format_is_not_guessed() {
    let outcomes = read_from(&b"[id],n\n1,2"[..], Some(Format::Csv), &two_columns()).unwrap();
    assert_eq!(shown(outcomes), ["2: 2, NULL"]);
    let outcomes = read_from(&b"n,s"[..], Some(Format::JsonLines), &two_columns()).unwrap();
    assert!(shown(outcomes)[0].starts_with("1: the record is not a JSON object"));
}

#[test]
fn an_oversized_record_is_skipped() {
    let too_large = format!("3: the record is over the limit of {MAX_RECORD_BYTES} bytes");
    let json = |size: usize| format!("{{\"n\":1,\"x\":\"{}\"}}\r\n", "a".repeat(size - 14));
    let csv = |size: usize| format!("1,{}\r\n", "a".repeat(size - 2));
    for over in [1, 2, 3, MAX_RECORD_BYTES] {
        let at_limit = MAX_RECORD_BYTES;
        let over_limit = MAX_RECORD_BYTES + over;
        for input in [
            format!("\n{}{}{}", json(at_limit), json(over_limit), json(20)),
            format!("n,x\n{}{}{}", csv(at_limit), csv(over_limit), csv(20)),
        ] {
            assert_eq!(read(input, &two_columns()), ["2: 1, NULL", &too_large, "4: 1, NULL"]);
        }
    }
    assert_eq!(read(format!("n,s\n\n1{}", ",".repeat(MAX_RECORD_BYTES)), &two_columns()), [too_large]);
    assert!(
        input_error(format!("n{}", ",".repeat(MAX_RECORD_BYTES)), &two_columns()).contains("header is over the limit")
    );
}

#[test]
fn a_bad_record_names_its_cause_and_spoils_no_other() {
    for (input, cause) in [
        (&b"\n{\"s\":\"\xE9\"}\n{\"n\":1}"[..], "not UTF-8"),
        (b"\n{\"n\":1,}\n{\"n\":1}", "trailing comma at column 8"),
        (b"\n{\"n\":1}{\"n\":2}\n{\"n\":1}", "trailing characters"),
        (b"\n{\n{\"n\":1}", "spread over several lines"),
        (b"n,s\n1\n1,", "the row has 1 fields, but should have 2"),
        (b"n,s\n1,a,b\n1,", "the row has 3 fields"),
    ] {
        let outcomes = read(input, &two_columns());
        assert!(outcomes[0].starts_with("2: ") && outcomes[0].contains(cause), "{outcomes:?}");
        assert_eq!(outcomes[1..], ["3: 1, NULL"]);
    }
}

#[test]
fn an_open_quote_is_never_read_as_text() {
    let cause = "a quote is opened and never closed, so the row takes in the rest of the input";
    for rest in ["", "\n", "\n3,c\n4,d\n"] {
        assert_eq!(
            read(format!("n,s\n1,a\n2,\"b{rest}"), &two_columns()),
            ["2: 1, 'a'".to_owned(), format!("3: {cause}")]
        );
    }
    assert_eq!(input_error("n,\"s\n1,a\n", &two_columns()), cause);
    let endless = format!("n,s\n\n2,\"{}", "3,c\n".repeat(5 * MAX_RECORD_BYTES));
    assert!(input_error(endless, &two_columns()).starts_with("the row at line 3 has no end"));
}

#[test]
fn a_file_that_would_be_misread_is_refused_with_the_cause() {
    let timed = schema(&[("ts", Type::Timestamp), ("größe", Type::Int)]);
    for (input, cause) in [
        (&b"\x1F\x8B\x08\0\0\0"[..], "the gzip data is cut short"),
        (b"PK\x03\x04\x14\0", "an Excel workbook"),
        (b"PAR1\x15\x04", "a Parquet file"),
        (b"\xff\xfe\0\0t\0\0\0", "UTF-32"),
    ] {
        let input_error = input_error(input, &timed);
        assert!(input_error.contains(cause), "{input_error}");
    }
    assert!(input_error("time,größe\n", &timed).contains("has no field ts, which holds the event's time"));
    assert_eq!(input_error("n,s,n\n", &two_columns()), "the header names the field n twice");
    assert_eq!(read(b"n,s,\xB0C\n1,a,\xB0", &two_columns()), ["2: 1, 'a'"]);
}

#[test]
fn a_chunk_of_a_wide_stream_has_few_records() {
    let names: Vec<_> = (0..500).map(|column| format!("c{column}")).collect();
    let wide = schema(&names.iter().map(|name| (name.as_str(), Type::Int)).collect::<Vec<_>>());
    for input in ["{\"c7\":1}\n\n".repeat(4_000), format!("c7\n{}", "1\n".repeat(4_000))] {
        assert_eq!(read_from(input.as_bytes(), None, &wide).unwrap().len(), 4_000);
        let mut records = RecordReader::open(input.as_bytes(), None, &wide).unwrap();
        let mut chunk = Chunk::default();
        assert!(records.read_chunk(&mut chunk).unwrap());
        assert!((1..50).contains(&Decoder::new(wide.clone().into()).summarize(&chunk).records));
    }
}

#[test]
fn a_truncated_record_does_not_hide_that_records_start_with_row_names() {
    let outcomes = read("n,s\nr1,1,a\nr2,2,b\nr3,3", &two_columns());
    assert!(outcomes[..2] == ["2: 1, 'a'", "3: 2, 'b'"] && outcomes[2].contains("has 2 fields"), "{outcomes:?}");
}
