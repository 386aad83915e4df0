//! Measures what a well-behaved statement suffers beside another team's offenders, and beside large snapshots.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::pings::{PONG, latencies_during};
use super::server::Server;
use super::{millis, quantile, wait_until};
use crate::bench::Bench;
use crate::figures::{met_or_missed, three_digits, with_commas};
use crate::report::{Report, Table};

const STREAMS: &str = "CREATE STREAM pings (n INT);
    CREATE STREAM logs (ts TIMESTAMP FORMAT 'epoch_ms', k INT, line TEXT) WITH (lateness = 0s);
    CREATE STREAM ledger (ts TIMESTAMP, k INT) WITH (idle = NEVER);";

/// Copies of one query, and the events of `logs` that they get.
struct Offender {
    name: &'static str,
    query: &'static str,
    copies: usize,
    /// The events of each request. There are ten requests a second.
    batch: usize,
    line_bytes: usize,
}

const OFFENDERS: [Offender; 6] = [
    Offender { name: "None", query: "", copies: 0, batch: 0, line_bytes: 0 },
    Offender {
        name: "A `THEN ANY` that keeps each pair of events",
        query: "SELECT x.k FROM logs x THEN ANY logs y THEN logs z WHERE line = x.line AND line > y.line WITHIN 1h EMIT ALL",
        copies: 1,
        batch: 100,
        line_bytes: 1_000,
    },
    Offender {
        name: "Eight absence rules on ever new keys",
        query: "SELECT k FROM logs x THEN NOT logs y PARTITION BY k WITHIN 1d",
        copies: 8,
        batch: 5_000,
        line_bytes: 20,
    },
    Offender {
        name: "A pattern that no index serves",
        query: "SELECT y.k FROM logs x THEN logs y WHERE ABS(k - x.k) > 1000000000 WITHIN 1h",
        copies: 1,
        batch: 1_000,
        line_bytes: 0,
    },
    Offender {
        name: "A join with a silent stream",
        query: "SELECT k, x.line FROM ledger l THEN logs x PARTITION BY k WITHIN 1m",
        copies: 1,
        batch: 20_000,
        line_bytes: 200,
    },
    Offender {
        name: "A flood of rows",
        query: "SELECT LIST(line) AS lines FROM logs WINDOW ROWS(500)",
        copies: 1,
        batch: 200,
        line_bytes: 600,
    },
];

/// Publishes events of `logs` with these keys, each a millisecond after the last.
fn publish_logs(server: &Server, keys: std::ops::Range<usize>, line_bytes: usize) -> Result<()> {
    let line = "x".repeat(line_bytes);
    let events = String::from_iter(keys.map(|k| format!("{},{k},{k}{line}\n", 1_767_600_000_000 + k)));
    server.send("POST", "/v1/streams/logs/events", &format!("ts,k,line\n{events}")).map(drop)
}

/// Runs each offender on a new server with two subscribers.
pub(crate) fn offenders(bench: &Bench) -> Result<Report> {
    let file = bench.path("tokens.toml");
    let issue = |name, role: &[&str]| {
        let output = Command::new(&bench.surmise)
            .args(["token", name, "--file"])
            .arg(&file)
            .arg("--role")
            .args(role)
            .output()?;
        anyhow::Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    };
    let subscriber = ["subscriber", "--streams", "*"];
    let (admin, a, b) = (issue("ops", &["admin"])?, issue("a", &subscriber)?, issue("b", &subscriber)?);
    let flags = ["--memory-limit", "1GiB", "--tokens-file", file.to_str().context("the path is not text")?];
    let mut table =
        Table::new(&["Offender", "Suspended", "Peak memory, MiB", "Median", "99th percentile", "Slowest", "Target"]);
    let mut alone = None;
    for (index, Offender { name, query, copies, batch, line_bytes }) in OFFENDERS.into_iter().enumerate() {
        let mut server = Server::start(bench, &bench.path(&format!("offender-{index}")), &flags)?;
        server.token.clone_from(&admin);
        server.create(STREAMS)?;
        server.send_as(&b, "POST", "/v1/statements", PONG)?;
        for copy in 0..copies {
            server.send_as(&a, "POST", "/v1/statements", &format!("CREATE SUBSCRIPTION offender{copy} AS {query}"))?;
        }
        let latencies = latencies_during(&server, || {
            let started = Instant::now();
            for request in 0..bench.full_or_quick(200, 10) {
                sleep(
                    (started + Duration::from_millis(100 * request as u64)).saturating_duration_since(Instant::now()),
                );
                if batch > 0 {
                    publish_logs(&server, request * batch..(request + 1) * batch, line_bytes)?;
                }
            }
            Ok(())
        })?;
        let [median, p99, slowest] = [0.5, 0.99, 1.0].map(|share| quantile(&latencies, share));
        let target = alone.map(|alone| format!("Adds at most 1 s: {}", met_or_missed(p99 - alone <= 1.0)));
        alone.get_or_insert(p99);
        let counts = [
            format!("{} of {copies}", server.metric("statements_suspended")?),
            three_digits(server.peak_bytes()? / 2f64.powi(20)),
        ];
        let cells = [name.to_owned()].into_iter().chain(counts).chain([median, p99, slowest].map(millis));
        table.row(index, cells.chain([target.unwrap_or_default()]));
    }
    Ok(Report::default().table("offenders", table))
}

/// Times a filter's rows while a cell takes two snapshots of many partial matches.
pub(crate) fn snapshots(bench: &Bench) -> Result<Report> {
    let count = bench.full_or_quick(5_000_000, 100_000);
    let flags = ["--rows", "1", "--snapshot-interval", bench.full_or_quick("1m", "1s")];
    let server = Server::start(bench, &bench.path("snapshots"), &flags)?;
    server.create(&format!(
        "{STREAMS} {PONG}; CREATE SUBSCRIPTION pairs AS SELECT k FROM logs x THEN logs y PARTITION BY k WITHIN 30d"
    ))?;
    for first in (0..count).step_by(100_000) {
        publish_logs(&server, first..first + 100_000, 0)?;
    }
    wait_until("the partial matches", || Ok(server.get_json("/v1/cluster")?["cells"][0]["partial_matches"] == count))?;
    let totals = || {
        anyhow::Ok([server.metric("snapshot_duration_seconds_count")?, server.metric("snapshot_duration_seconds_sum")?])
    };
    let [count_before, seconds_before] = totals()?;
    let latencies =
        latencies_during(&server, || wait_until("two snapshots", || Ok(totals()?[0] >= count_before + 2.0)))?;
    let [count_after, seconds_after] = totals()?;
    let [median, slowest] = [0.5, 1.0].map(|share| quantile(&latencies, share));
    let mut table = Table::new(&["Partial matches", "A snapshot takes", "Rows", "Median", "Slowest", "Target"]);
    let duration = format!("{} s", three_digits((seconds_after - seconds_before) / (count_after - count_before)));
    let target = format!("Adds at most 100 ms: {}", met_or_missed(slowest - median <= 0.1));
    table.row(
        "all",
        [
            with_commas(count as f64),
            duration,
            with_commas(latencies.len() as f64),
            millis(median),
            millis(slowest),
            target,
        ],
    );
    Ok(Report::default().table("snapshots", table))
}
