//! Tests that `surmise run` gives the same output on any number of threads, and whether or not it scans its files
//! first.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::support::{Finished, Scratch};

const STREAMS: &str = "CREATE STREAM s (ts TIMESTAMP FORMAT 'epoch_ms', k INT, v INT);
    CREATE STREAM t (ts TIMESTAMP FORMAT 'epoch_ms', k INT, v INT);";
const KEYED_AND_NOT: &str = "
    CREATE SUBSCRIPTION high AS SELECT k FROM s WHERE v = 9;
    CREATE SUBSCRIPTION rise AS SELECT k, b.v FROM s a NEXT s b WHERE v > a.v + 5 PARTITION BY k WITHIN 1s;
    CREATE SUBSCRIPTION echo AS SELECT a.k FROM s a WHERE v = 0 THEN t b WHERE v = 0 PARTITION BY k WITHIN 2s;
    CREATE SUBSCRIPTION lone AS SELECT a.v FROM s a WHERE k = 3 THEN NOT t WHERE k = 3 WITHIN 50ms;
    CREATE SUBSCRIPTION by_v AS SELECT v, COUNT(*) AS n FROM s PARTITION BY v WINDOW TUMBLE(1s);";
const DERIVED: &str = "CREATE SUBSCRIPTION tally AS SELECT COUNT(*) AS n FROM rise WINDOW TUMBLE(1s);";

/// Enough events for many chunks. They share times, and some are out of order, some bad and some without a key.
fn events(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let line = |n: i32| {
        let ts = n / 3 * 10 - if rng.u16(..3_000) == 0 { rng.i32(0..9_000) } else { 0 };
        match rng.u16(..2_000) {
            0 => "broken\n".to_owned(),
            1 => format!("{{\"ts\":{ts},\"v\":1}}\n\n"),
            _ => format!("{{\"ts\":{ts},\"k\":{},\"v\":{}}}\n", rng.u8(..20), rng.u8(..10)),
        }
    };
    (0..20_000).map(line).collect()
}

#[test]
fn any_number_of_threads_gives_the_same_bytes_and_reports() {
    for more in ["", DERIVED] {
        let program = format!("{STREAMS}{KEYED_AND_NOT}{more}");
        let scratch = Scratch::with(&[("p", &program), ("a", &events(1)), ("b", &events(2)), ("c", &events(3))]);
        let run = |threads| scratch.run(&["run", "p", "s=a", "s=b", "t=c", "--threads", threads]);
        let alone = run("1");
        alone.assert_exit(1, "had a null in a key");
        for name in ["high", "rise", "echo", "lone", "by_v"] {
            assert!(alone.stdout.matches(&format!("\"stream\":\"{name}\"")).count() > 100, "{name}");
        }
        for threads in ["2", "3", "8"] {
            let Finished { stdout, stderr, status } = run(threads);
            assert!(stdout == alone.stdout, "{threads} threads");
            assert_eq!((&stderr, status), (&alone.stderr, alone.status));
        }
    }
}

/// Enough events for many chunks, in order of time. Many are identical, and two long records are bad.
fn ordered_events() -> String {
    let line = |n: u32| match n {
        12_000..12_002 => format!("{}\n\n", "broken".repeat(9_000)),
        _ => format!("{{\"ts\":{},\"k\":{},\"v\":{}}}\n", n / 50 * 10, n % 7, n * n / 3 % 10),
    };
    (0..30_000).map(line).collect()
}

/// Asserts that the output is the same for a lone file, which `run` assumes to be in order, and for a file beside
/// another, whose times it scans first. Returns the result of the latter.
fn assert_same_with_and_without_scan(statements: &str, events: &str, flags: &[&str]) -> Finished {
    let scratch = Scratch::with(&[("p", &format!("{STREAMS}{statements}")), ("a", events), ("empty", "")]);
    let run = |inputs: &[&str]| scratch.run(&[&["run", "p", "s=a"], inputs, flags].concat());
    let sorted_stderr = |done: &Finished| {
        let mut lines: Vec<_> =
            done.stderr.lines().filter(|line| !line.contains("no file")).map(String::from).collect();
        lines.sort_unstable();
        lines
    };
    let scanned = run(&["t=empty", "--threads", "1"]);
    for threads in ["1", "3"] {
        let unscanned = run(&["--threads", threads]);
        assert!(unscanned.stdout == scanned.stdout, "{threads} threads");
        assert_eq!((sorted_stderr(&unscanned), unscanned.status), (sorted_stderr(&scanned), scanned.status));
    }
    scanned
}

const OUT_OF_ORDER_EVENT: &str = "{\"ts\":5,\"k\":3,\"v\":9}\n";

#[test]
fn a_file_that_begins_in_order_need_not_stay_so() {
    let filter = "CREATE SUBSCRIPTION high AS SELECT k FROM s WHERE v > 4;";
    for statements in [KEYED_AND_NOT, &format!("{KEYED_AND_NOT}{DERIVED}"), filter] {
        for last in ["", OUT_OF_ORDER_EVENT] {
            let done = assert_same_with_and_without_scan(statements, &(ordered_events() + last), &[]);
            done.assert_exit(1, "2 bad records");
            assert!(done.rows().len() > 1_000);
        }
    }
}

#[test]
fn a_statement_is_not_suspended_for_want_of_an_event_that_comes_late() {
    let waiting = "CREATE SUBSCRIPTION q AS SELECT a.v FROM s a WHERE k = 1 THEN s b WHERE k = 9 WITHIN 1h;";
    for (last, is_suspended) in [("", true), ("{\"ts\":3000,\"k\":9}\n", false)] {
        let done = assert_same_with_and_without_scan(waiting, &(ordered_events() + last), &["--max-runs", "3000"]);
        assert_eq!(done.stderr.contains("`q` is suspended"), is_suspended, "{}", done.stderr);
    }
}

#[test]
fn more_rows_than_can_be_withheld_all_come_out() {
    let wide = format!("CREATE SUBSCRIPTION wide AS SELECT k, '{}' AS filling FROM s;", "x".repeat(1_500));
    for last in ["", OUT_OF_ORDER_EVENT] {
        assert!(assert_same_with_and_without_scan(&wide, &(ordered_events() + last), &[]).stdout.len() > 48_000_000);
    }
}

#[test]
fn an_empty_file_holds_no_statement_back() {
    let program = format!("{STREAMS}{KEYED_AND_NOT}");
    let scratch = Scratch::with(&[("p", &program), ("a", "{\"ts\":1,\"k\":3,\"v\":5}"), ("empty", "")]);
    let rows = scratch.run(&["run", "p", "s=a", "t=empty", "--only", "lone"]).rows();
    assert_eq!(rows.iter().map(|row| &row["time"]).collect::<Vec<_>>(), ["1970-01-01T00:00:00.051Z"]);
}

#[test]
fn stats_count_events_rows_and_starts() {
    let program =
        format!("{STREAMS} CREATE SUBSCRIPTION q AS SELECT k FROM s a WHERE v < 2 NEXT s PARTITION BY k WITHIN 1s");
    let events: String =
        (0..6).map(|n| format!("{{\"ts\":{n},\"k\":{n},\"v\":{n}}}\n{{\"ts\":9,\"k\":{n},\"v\":1}}\n")).collect();
    let done =
        Scratch::with(&[("p", &program), ("in", &events)]).run(&["run", "p", "s=in", "--stats", "--threads", "3"]);
    let stats: Value = serde_json::from_str(&done.stderr).unwrap();
    let counts = ["statements", "events", "rows", "runs_started", "threads"].map(|name| stats[name].as_u64());
    assert_eq!(counts, [3, 12, 2, 8, 3].map(Some));
}

#[test]
fn a_budget_is_for_a_whole_statement_with_any_number_of_threads() {
    let greedy = "CREATE SUBSCRIPTION greedy AS SELECT k FROM s a WHERE v = 1 THEN s b WHERE v = 2 AND k < 0 PARTITION BY k WITHIN 1h;";
    let scratch = Scratch::with(&[("p", &format!("{STREAMS}{KEYED_AND_NOT}{greedy}")), ("a", &events(1))]);
    // About 2,000 runs start. That is over the first budget, and over any one thread's share of the second.
    for (budget, is_suspended) in [("1500", true), ("3000", false)] {
        let run = |threads| scratch.run(&["run", "p", "s=a", "--max-runs", budget, "--threads", threads]);
        let alone = run("1");
        let shared = run("3");
        assert_eq!(alone.stderr.contains("`greedy` is suspended"), is_suspended, "{}", alone.stderr);
        assert!(shared.stdout == alone.stdout && alone.rows().len() > 1_000);
        let [shared, alone] = [&shared, &alone].map(|done| {
            let mut lines: Vec<_> = done.stderr.lines().collect();
            lines.sort_unstable();
            lines
        });
        assert_eq!(shared, alone);
    }
}

#[test]
fn a_files_bad_record_is_reported_once_beside_standard_input() {
    let scratch = Scratch::with(&[("p", &format!("{STREAMS}{KEYED_AND_NOT}")), ("a", "{\"ts\":1,\"k\":1}\n{")]);
    let mut command = scratch.command(&["run", "p", "s=a", "t=-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let lines: String = (0..3_000).map(|n| format!("{{\"ts\":{},\"k\":1}}\n", 100_000 + n)).collect();
    child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    Finished::from(child.wait_with_output().unwrap()).assert_exit(1, "1 bad record;");
}

#[test]
fn a_burst_of_rows_and_a_time_given_twice_survive_a_fresh_start() {
    let program = format!(
        "CREATE STREAM q (ts TIMESTAMP FORMAT 'epoch_ms');
         CREATE SUBSCRIPTION pairs AS SELECT '{}' AS padding FROM q a THEN ANY q b WITHIN 1h",
        "x".repeat(1_000)
    );
    let events: String = (2..402).map(|ts| format!("{{\"ts\":{ts}}}\n")).collect();
    let scratch = Scratch::with(&[("p", &program), ("q", &format!("{{\"ts\":9,\"ts\":1}}\nbad\n{events}"))]);
    let done = scratch.run(&["run", "p", "q=q"]);
    assert_eq!(done.stdout.lines().count(), 400 * 399 / 2);
    assert_eq!([done.stderr.matches("q:1:").count(), done.stderr.matches("q:2:").count()], [1, 1], "{}", done.stderr);
}
