//! Corrupts valid input at random. Every record must decode or be rejected, on a line that the input has.

use fastrand::Rng;
use surmise_event::{TimeFormat, Type, Unit};

use crate::harness::{read_from, schema, with_time_format};

/// Bytes that matter to JSON, CSV, numbers or encodings, and are spliced into the input.
const FRAGMENTS: [&[u8]; 16] = [
    b"\"",
    b",",
    b"\n",
    b"\r",
    b"\\",
    b"{",
    b"}",
    b"[",
    b" ",
    b"\0",
    b"\xFF\xFE",
    b"\xC3",
    b"-",
    b"e99",
    b".",
    b"99999999999",
];

#[test]
fn mangled_input_never_panics() {
    let plain = schema(&[
        ("ts", Type::Timestamp),
        ("a.b", Type::Text),
        ("n", Type::Int),
        ("x", Type::Float),
        ("ok", Type::Bool),
        ("d", Type::Duration),
    ]);
    let times = [
        (plain.clone(), "\"2026-01-05T09:00:00.25+01:00\""),
        (with_time_format(plain.clone(), TimeFormat::Count(Unit::Seconds)), "1767603600.25"),
        (with_time_format(plain.clone(), TimeFormat::Count(Unit::Nanoseconds)), "1767603600250000000"),
        (with_time_format(plain, TimeFormat::Strftime("%d/%m/%Y %H:%M".into())), "\"05/01/2026 09:00\""),
    ];
    let mut good = 0;
    let mut bad = 0;
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let (schema, time) = &times[rng.usize(..times.len())];
        let mut input = if rng.bool() {
            format!("{{\"ts\":{time},\"a\":{{\"b\":\"é\"}},\"n\":1,\"x\":2.5,\"ok\":true,\"d\":3}}\n").repeat(2)
        } else {
            format!("ts,a.b,n,x,ok,d\r\n{time},\"é\n\",1,2.5,t,3s\r\n{time},,,,,\n")
        }
        .into_bytes();
        for _ in 0..rng.usize(1..=4) {
            let at = rng.usize(..=input.len());
            let end = input.len().min(at + rng.usize(..3));
            let byte = [rng.u8(..)];
            input.splice(
                at..end,
                if rng.u8(..4) == 0 { &byte[..] } else { FRAGMENTS[rng.usize(..FRAGMENTS.len())] }.iter().copied(),
            );
        }
        let outcomes = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            read_from(&input[..], None, schema).unwrap_or_default()
        }));
        let outcomes = outcomes.unwrap_or_else(|_| panic!("seed {seed}: {}", input.escape_ascii()));
        // Where JSON is spread over lines, each further value on a line is counted as on the next.
        let lines = 1..=input.split(|&byte| byte == b'\n').count().max(outcomes.len() + 2) as u64;
        assert!(outcomes.is_sorted_by_key(|(line, _)| *line), "seed {seed}");
        for (line, decoded) in outcomes {
            assert!(lines.contains(&line), "seed {seed}: line {line} of {}", input.escape_ascii());
            if decoded.is_ok() {
                good += 1;
            } else {
                bad += 1;
            }
        }
    }
    assert!(good > 2_000 && bad > 2_000, "{good} good and {bad} bad records, so the mangling tests little");
}
