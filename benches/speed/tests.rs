//! Tests of what the benchmark's figures rest on: its workloads, its comparison of rows, and its arithmetic.
#![allow(dead_code, unused_imports, reason = "the benchmark uses the rest of these modules")]

mod figures;
#[path = "peers/rows.rs"]
mod rows;
mod workload;

use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::time::Duration;

use workload::{Kind, Processes, Quote, Shape, Workload, bursts, logs};

/// A line of JSON for a row. `time` gives only the seconds.
fn row(stream: &str, time: &str, price: &str) -> String {
    format!(r#"{{"stream":"{stream}","time":"2026-01-05T08:00:{time}Z","data":{{"symbol":"S","price":{price}}}}}"#)
        + "\n"
}

#[test]
fn rows_agree_in_any_order_and_format() {
    let ours = row("a", "01.000", "20.0") + &row("b", "02.500", "1.5");
    let theirs = row("b", "02.5", "1.50") + &row("a", "01", "20");
    assert_eq!(rows::ensure_same(&ours, &theirs).unwrap(), 2);
}

#[test]
fn rows_differ_by_statement_time_data_or_number() {
    let ours = row("a", "01", "20");
    for theirs in
        [row("b", "01", "20"), row("a", "01.001", "20"), row("a", "01", "20.01"), ours.repeat(2), String::new()]
    {
        assert!(rows::ensure_same(&ours, &theirs).is_err(), "{theirs}");
        assert!(rows::ensure_same(&theirs, &ours).is_err(), "{theirs}");
    }
}

#[test]
fn hits_differ_by_rule_or_time() {
    let hit = |rule, second| format!(r#"{{"time":"2026-01-05T08:00:0{second}Z","data":{{"rule_id":"{rule}"}}}}"#);
    assert_eq!(rows::ensure_same_hits(&hit("a", 1), &hit("a", 1)).unwrap(), 1);
    assert!(rows::ensure_same_hits(&hit("a", 1), &hit("b", 1)).is_err());
    assert!(rows::ensure_same_hits(&hit("a", 1), &hit("a", 2)).is_err());
}

#[test]
fn copies_of_a_process_differ_in_the_fields_that_rules_read() {
    let recorded = r#"{"ts": "", "User": "LAB\\kim", "Image": "C:\\Users\\kim\\a.exe", "CommandLine": "a.exe \"b\"",
        "Hashes": "MD5=00112233445566778899AABBCCDDEEFF,IMPHASH=0A", "Company": "Acme"}"#
        .replace('\n', "");
    let copies = Processes::new(&recorded).unwrap().take(100);
    let copies = Vec::from_iter(copies.map(|copy| serde_json::from_str::<HashMap<String, String>>(&copy).unwrap()));
    let distinct = |field: &str| HashSet::<_>::from_iter(copies.iter().map(|copy| &copy[field])).len();
    assert_eq!(["ts", "User", "Image", "CommandLine", "Hashes", "Company"].map(distinct), [100, 100, 100, 100, 100, 1]);
    assert!(copies[7]["CommandLine"].starts_with("a.exe \"b\" "));
    assert!(copies[7]["Hashes"].ends_with(",IMPHASH=0A"));
}

#[test]
fn a_line_has_as_many_subscribed_words_at_any_size() {
    const LINES: usize = 20_000;
    let rare_word = regex::Regex::new("message I?LIKE '%([a-zA-Z]+)%'").unwrap();
    let lines = String::from_iter(logs::lines().take(LINES)).to_lowercase();
    for count in [1_000, 30_000] {
        let program = logs::program(count);
        let words: HashSet<_> = rare_word.captures_iter(&program).map(|found| found[1].to_lowercase()).collect();
        let found = lines.split([' ', '=', '"']).filter(|word| words.contains(*word)).count();
        assert!((LINES * 4 / 100..LINES * 6 / 100).contains(&found), "{found} among {count}");
    }
}

#[test]
fn a_ratio_pairs_the_rounds() {
    assert_eq!(figures::ratio(&[10.0, 40.0, 90.0], &[5.0, 20.0, 10.0]), 2.0);
    assert_eq!(figures::median([4.0, 1.0, 2.0, 9.0]), 3.0);
    assert_eq!(
        [0.01234, 0.9996, 12.34, 1_236_000.0].map(figures::three_digits),
        ["0.0123", "1.00", "12.3", "1,240,000"]
    );
}

#[test]
fn uncertain_quotes_are_the_certain_ones_with_a_probability() {
    let certain = Workload::new(Kind::Sequence);
    for (plain, uncertain) in certain.quotes().zip(Workload { uncertain: true, ..certain }.quotes()).take(10_000) {
        assert!((0.5..1.0).contains(&uncertain.trust.unwrap()));
        assert_eq!(plain, Quote { trust: None, ..uncertain });
    }
}

#[test]
fn the_quotes_of_a_burst_have_the_time_at_which_it_is_due_and_distinct_symbols() {
    let quotes = bursts::quotes(Duration::from_secs(1));
    assert_eq!(quotes.len(), 20_000);
    for (burst, index) in quotes.chunks(bursts::QUOTES_PER_BURST).zip(0..) {
        assert!(burst.iter().all(|quote| bursts::due(quote.ts) == bursts::INTERVAL * index));
        assert_eq!(HashSet::<_>::from_iter(burst.iter().map(|quote| quote.symbol)).len(), burst.len());
    }
}

#[test]
fn no_two_subscriptions_are_equal() {
    let queries: HashSet<_> = Workload::sized(Kind::Filters, 100_000).subscriptions().map(|each| each.query).collect();
    assert_eq!(queries.len(), 100_000);
}

#[test]
fn an_event_starts_as_many_runs_at_any_size() {
    for count in [1_000, 100_000] {
        let share = |[low, high]: [i32; 2]| f64::from(high - low + 1) / 10_000.0;
        let chance_of_a_start = |shape| match shape {
            Shape::Climb { volumes, .. } | Shape::Swing { volumes, .. } | Shape::Quiet { volumes, .. } => {
                share(volumes) / 1_000.0
            }
            Shape::Ranges { prices: [low, high], volumes, .. } => share(volumes) * (high - low + 0.01) / 200.0,
            _ => unreachable!(),
        };
        for kind in [Kind::Many, Kind::Ranges] {
            let starts: f64 =
                Workload::sized(kind, count).subscriptions().map(|each| chance_of_a_start(each.shape)).sum();
            assert!((0.19..0.21).contains(&starts), "{kind} at {count}: {starts}");
        }
    }
}

#[test]
fn every_workload_runs_and_gives_a_few_rows_in_a_hundred_events() {
    const EVENTS: usize = 60_000;
    let folder = tempfile::tempdir().unwrap();
    let count_rows = |workload: Workload| {
        workload.write_program(&folder.path().join("program.cepsl")).unwrap();
        workload.write_quotes(&folder.path().join("quotes.jsonl"), EVENTS).unwrap();
        let mut run = Command::new(env!("CARGO_BIN_EXE_surmise"));
        let output = run.current_dir(&folder).args(["run", "program.cepsl", "quotes=quotes.jsonl"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().count()
    };
    let with_rows = [Kind::Sequence, Kind::Rebound, Kind::Many, Kind::Ranges, Kind::Filters].map(Workload::new);
    for workload in with_rows.into_iter().chain([Workload::sized(Kind::Filters, 10_000), Workload::window_with_rows()])
    {
        for uncertain in [false, true] {
            let rows = count_rows(Workload { uncertain, ..workload });
            assert!((EVENTS / 100..EVENTS / 20).contains(&rows), "{workload}, uncertain {uncertain}: {rows} rows");
        }
    }
    assert_eq!(count_rows(Workload::new(Kind::Window)), 0);
}

#[test]
fn cargo_bench_runs_no_harness_that_would_refuse_its_flags() {
    let manifest: toml::Table = include_str!("../../Cargo.toml").parse().unwrap();
    for binary in manifest["bin"].as_array().unwrap() {
        assert_eq!(binary.get("bench"), Some(&toml::Value::Boolean(false)), "{binary}");
    }
}
