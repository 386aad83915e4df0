//! Tests of what the benchmark's figures rest on: its workloads, its comparison of rows, and its arithmetic.
#![allow(dead_code, unused_imports, reason = "the benchmark uses the rest of these modules")]

mod figures;
#[path = "peers/rows.rs"]
mod rows;
mod workload;

use std::collections::HashSet;
use std::process::Command;

use workload::{Kind, Quote, Shape, Workload};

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
