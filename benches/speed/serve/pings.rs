//! Times the rows of a plain filter, whose stream `pings` gets 100 events a second.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::TIMEOUT;
use super::server::Server;

const PING_INTERVAL: Duration = Duration::from_millis(10);
pub(super) const PONG: &str = "CREATE SUBSCRIPTION pong AS SELECT n FROM pings";

/// Sends pings while `work` runs, and checks that each gives one row. Returns their latencies in seconds, each from the
/// moment when its ping was due.
pub(super) fn latencies_during(server: &Server, work: impl FnOnce() -> Result<()>) -> Result<Vec<f64>> {
    let rows = BufReader::new(server.follow("pong")?);
    let (arrived, arrivals) = channel();
    // This thread ends when the server closes the connection.
    spawn(move || {
        let lines = rows.lines().map_while(Result::ok);
        let rows = lines.filter_map(|line| line.strip_prefix("data:")?.parse::<Value>().ok());
        rows.filter_map(|row| row["data"]["n"].as_u64()).try_for_each(|n| arrived.send((n, Instant::now())))
    });
    let (started, is_done) = (Instant::now(), AtomicBool::new(false));
    let ping = || {
        let mut count = 0;
        while !is_done.load(Ordering::Relaxed) {
            sleep((started + PING_INTERVAL * count).saturating_duration_since(Instant::now()));
            let due = count..=started.elapsed().div_duration_f64(PING_INTERVAL).max(count.into()) as u32;
            count = due.end() + 1;
            server.send(
                "POST",
                "/v1/streams/pings/events",
                &String::from_iter(due.map(|n| format!("{{\"n\":{n}}}\n"))),
            )?;
        }
        anyhow::Ok(count)
    };
    let count = scope(|scope| {
        let pinger = scope.spawn(ping);
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome.and(pinger.join().map_err(|_| anyhow!("the publisher panicked"))?)
    })?;
    let latency = |wanted| {
        let (n, arrived_at) = arrivals.recv_timeout(TIMEOUT)?;
        ensure!(n == u64::from(wanted), "ping {n} gave a row in place of ping {wanted}");
        Ok((arrived_at - (started + PING_INTERVAL * wanted)).as_secs_f64())
    };
    (0..count).map(latency).collect()
}
