//! Tests that CSV is read in the encoding that it was saved in, or else rejected with the cause.

use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
use surmise_event::{Dialect, Schema, Type};
use surmise_format::RecordReader;

use crate::harness::{read, read_from, schema};

fn names() -> Schema {
    schema(&[("n", Type::Int), ("name", Type::Text)])
}

/// A file with `ascii_records` records in ASCII, and then one record for each of `texts`.
fn file(encoding: &'static Encoding, ascii_records: usize, texts: &[&str]) -> Vec<u8> {
    let records: String = texts.iter().map(|text| format!("1|{text}\n")).collect();
    encoding.encode(&format!("n|name\n{}{records}", "0|plain\n".repeat(ascii_records))).0.into_owned()
}

/// What `read` gives for the records of `texts` in such a file.
fn expected(ascii_records: usize, texts: &[&str]) -> Vec<String> {
    texts.iter().zip(ascii_records + 2..).map(|(text, line)| format!("{line}: 1, '{text}'")).collect()
}

#[test]
fn the_encoding_is_detected_however_late_its_first_letter_comes() {
    let western = "Zoë café Müller Straße São_Paulo España £5 €5 20°C µg/m³ Århus Tromsø crème naïve it’s Ørsted \
        Þór Cañón città Äänekoski ½ «oui» Île à É ÉTÉ São_João Côte Göteborg garçon 1\u{a0}000 a–b ©";
    let western = Vec::from_iter(western.split(' '));
    let mut cases = Vec::from_iter(western.chunks(1).map(|word| (WINDOWS_1252, word)));
    cases.extend([
        (WINDOWS_1252, &western[..]),
        (UTF_8, &["Zoë"]),
        (UTF_8, &["Москва", "東京"]),
        (WINDOWS_1251, &["Москва", "Санкт-Петербург", "Нижний Новгород"]),
        (WINDOWS_1251, &["Иван", "Мария"]),
        (SHIFT_JIS, &["東京", "大阪"]),
        // The second byte of ポ is that of the delimiter.
        (SHIFT_JIS, &["東京都", "ポンプの温度", "さくら"]),
    ]);
    let mut misread = Vec::new();
    for (encoding, texts) in cases {
        for ascii_records in [0, 10_000] {
            let found = read(file(encoding, ascii_records, texts), &names()).split_off(ascii_records);
            if found != expected(ascii_records, texts) {
                misread.push((texts, found));
            }
        }
    }
    assert!(misread.is_empty(), "{misread:?}");
}

#[test]
fn a_damaged_byte_in_declared_utf8_spoils_only_its_own_record() {
    let dialect = Dialect { encoding: Some(UTF_8), ..Dialect::DEFAULT };
    let declared = Schema { dialect: Some(dialect.into()), ..names() };
    for ascii_records in [0, 10_000] {
        for damaged in 0..2 {
            let mut texts = ["Zoë"; 2];
            texts[damaged] = "a?b";
            let mut bytes = file(UTF_8, ascii_records, &texts);
            *bytes.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xE9;
            let mut wanted = expected(ascii_records, &texts);
            wanted[damaged] = format!("{}: the record is not UTF-8 text", ascii_records + 2 + damaged);
            assert_eq!(read(bytes, &declared)[ascii_records..], wanted);
        }
    }
}

#[test]
fn a_detected_encoding_is_named_in_a_warning_and_a_declared_one_is_obeyed() {
    let warnings = |bytes: &[u8], schema: &Schema| RecordReader::open(bytes, None, schema).unwrap().warnings().concat();
    assert!(warnings(&file(WINDOWS_1252, 0, &["Zoë"]), &names()).contains("read as windows-1252"));
    assert_eq!(warnings(&file(UTF_8, 0, &["Zoë"]), &names()), "");
    let mixed = [file(UTF_8, 0, &["Zoë"]), b"2|caf\xE9\n".to_vec()].concat();
    assert!(warnings(&mixed, &names()).contains("it is not UTF-8, so it is read as"));

    let dialect = Dialect { encoding: Some(WINDOWS_1250), ..Dialect::DEFAULT };
    let declared = Schema { dialect: Some(dialect.into()), ..names() };
    for encoding in [WINDOWS_1250, UTF_8] {
        let bytes = file(encoding, 0, &["č"]);
        assert_eq!(read(&bytes, &declared), expected(0, &["č"]));
        assert_eq!(warnings(&bytes, &declared), "");
    }
}

#[test]
fn a_live_record_is_read_without_waiting_for_the_next() {
    struct NotYetWritten;
    impl std::io::Read for NotYetWritten {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            panic!("this read would wait");
        }
    }
    for encoding in [UTF_8, WINDOWS_1252] {
        let bytes = file(encoding, 0, &["Zoë"]);
        let mut records = RecordReader::open_live(std::io::Read::chain(&bytes[..], NotYetWritten), &names()).unwrap();
        assert_eq!(records.read().unwrap().unwrap().1.bytes(), "1|Zoë".as_bytes());
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_with_the_cause() {
    for text in ["n,name\n1,a\n", "{\"n\":1}\n"] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes = Vec::from_iter(text.encode_utf16().flat_map(to_bytes));
            let error = read_from(&bytes[..], None, &names()).unwrap_err().to_string();
            assert!(error.contains("UTF-16 text with no byte-order mark"), "{error}");
        }
    }
}
