//! How input is cut into records, on which lines, and what is refused.

use std::io::{self, Read};

use surmise_event::{Schema, Type};
use surmise_format::{Chunk, Decoder, Format, MAX_RECORD_BYTES, Records};

use crate::reading::{read, read_from, schema, shown};

fn pair() -> Schema {
    schema(&[("n", Type::Int), ("s", Type::Text)])
}

#[track_caller]
fn refusal(input: impl AsRef<[u8]>, schema: &Schema) -> String {
    let error = read_from(input.as_ref(), None, schema).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    error.to_string()
}

/// Gives a few bytes at a time, as a pipe may.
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
            let outcomes = read_from(Trickle(input.as_bytes(), piece), None, &pair()).unwrap();
            assert_eq!(shown(outcomes), expected, "{input:?} in pieces of {piece}");
        }
    }
}

#[test]
fn a_csv_row_is_at_its_first_line() {
    assert_eq!(read("\n\nn,s\n\n1,\"a\n\nb,\"\"\"\n2,c", &pair()), ["5: 1, 'a\n\nb,\"'", "8: 2, 'c'"]);
    assert_eq!(read("n,s\r\n\r\n1,\"a\r\nb\"\r\n2,c\r\n", &pair()), ["3: 1, 'a\r\nb'", "5: 2, 'c'"]);
}

#[test]
fn records_cross_the_read_buffer() {
    let texts: Vec<_> = (0..60).map(|index| "é".repeat(index * index * 13 + 1)).collect();
    let expected: Vec<_> = texts.iter().enumerate().map(|(n, s)| format!("{}: {n}, '{s}'", n + 2)).collect();
    let json: String = texts.iter().enumerate().map(|(n, s)| format!("\r\n{{\"n\":{n},\"s\":\"{s}\"}}")).collect();
    let csv: String = texts.iter().enumerate().map(|(n, s)| format!("\r\n{n},{s}")).collect();
    assert!(read(json, &pair()) == expected);
    assert!(read(format!("n,s{csv}"), &pair()) == expected);
}

#[test]
fn a_byte_order_mark_says_the_encoding() {
    for text in ["\u{FEFF}n,s\r\n1,é😀\r\n", "\u{FEFF}\n{\"n\":1,\"s\":\"é😀\"}"] {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for input in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read(input, &pair()), ["2: 1, 'é😀'"]);
        }
    }
}

#[test]
fn no_input_is_no_records() {
    for input in ["", " \r\n\n", "\u{FEFF}", "n,s", "n,s\r\n"] {
        assert_eq!(read(input, &pair()), [""; 0], "{input:?}");
    }
}

#[test]
fn a_given_format_is_not_guessed() {
    let outcomes = read_from(&b"[id],n\n1,2"[..], Some(Format::Csv), &pair()).unwrap();
    assert_eq!(shown(outcomes), ["2: 2, NULL"]);
    let outcomes = read_from(&b"n,s"[..], Some(Format::JsonLines), &pair()).unwrap();
    assert!(shown(outcomes)[0].starts_with("1: the record is not a JSON object"));
}

#[test]
fn an_oversized_record_is_skipped() {
    let too_large = format!("3: the record is over the limit of {MAX_RECORD_BYTES} bytes");
    let json = |size: usize| format!("{{\"n\":1,\"x\":\"{}\"}}\r\n", "a".repeat(size - 14));
    let csv = |size: usize| format!("1,{}\r\n", "a".repeat(size - 2));
    for over in [1, 2, 3, MAX_RECORD_BYTES] {
        let (most, more) = (MAX_RECORD_BYTES, MAX_RECORD_BYTES + over);
        for input in [
            format!("\n{}{}{}", json(most), json(more), json(20)),
            format!("n,x\n{}{}{}", csv(most), csv(more), csv(20)),
        ] {
            assert_eq!(read(input, &pair()), ["2: 1, NULL", &too_large, "4: 1, NULL"]);
        }
    }
    assert_eq!(read(format!("n,s\n\n1{}", ",".repeat(MAX_RECORD_BYTES)), &pair()), [too_large]);
    assert!(refusal(format!("n{}", ",".repeat(MAX_RECORD_BYTES)), &pair()).contains("header is over the limit"));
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
        let outcomes = read(input, &pair());
        assert!(outcomes[0].starts_with("2: ") && outcomes[0].contains(cause), "{outcomes:?}");
        assert_eq!(outcomes[1..], ["3: 1, NULL"]);
    }
}

#[test]
fn an_open_quote_is_never_read_as_text() {
    let cause = "a quote is opened and never closed, so the row takes in the rest of the input";
    for rest in ["", "\n", "\n3,c\n4,d\n"] {
        assert_eq!(read(format!("n,s\n1,a\n2,\"b{rest}"), &pair()), ["2: 1, 'a'".to_owned(), format!("3: {cause}")]);
    }
    assert_eq!(refusal("n,\"s\n1,a\n", &pair()), cause);
    let endless = format!("n,s\n\n2,\"{}", "3,c\n".repeat(5 * MAX_RECORD_BYTES));
    assert!(refusal(endless, &pair()).starts_with("the row at line 3 has no end"));
}

#[test]
fn a_file_that_would_be_misread_is_refused_by_name() {
    let timed = schema(&[("ts", Type::Timestamp), ("größe", Type::Int)]);
    for (input, cause) in [
        (&b"\x1F\x8B\x08\0\0\0"[..], "the gzip data is cut short"),
        (b"PK\x03\x04\x14\0", "an Excel workbook"),
        (b"PAR1\x15\x04", "a Parquet file"),
        (b"\xff\xfe\0\0t\0\0\0", "UTF-32"),
    ] {
        let refusal = refusal(input, &timed);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(refusal("time,größe\n", &timed).contains("has no field ts, which holds the event's time"));
    assert_eq!(refusal("n,s,n\n", &pair()), "the header names the field n twice");
    assert_eq!(read(b"n,s,\xB0C\n1,a,\xB0", &pair()), ["2: 1, 'a'"]);
}

#[test]
fn a_chunk_of_a_wide_stream_has_few_records() {
    let names: Vec<_> = (0..500).map(|column| format!("c{column}")).collect();
    let wide = schema(&names.iter().map(|name| (name.as_str(), Type::Int)).collect::<Vec<_>>());
    for input in ["{\"c7\":1}\n\n".repeat(4_000), format!("c7\n{}", "1\n".repeat(4_000))] {
        assert_eq!(read_from(input.as_bytes(), None, &wide).unwrap().len(), 4_000);
        let (mut records, mut chunk) = (Records::open(input.as_bytes(), None, &wide).unwrap(), Chunk::default());
        assert!(records.read_chunk(&mut chunk).unwrap());
        assert!((1..50).contains(&Decoder::new(wide.clone().into()).survey(&chunk).records));
    }
}

#[test]
fn a_row_that_is_cut_short_leaves_the_names_of_rows_unnamed() {
    let outcomes = read("n,s\nr1,1,a\nr2,2,b\nr3,3", &pair());
    assert!(outcomes[..2] == ["2: 1, 'a'", "3: 2, 'b'"] && outcomes[2].contains("has 2 fields"), "{outcomes:?}");
}
