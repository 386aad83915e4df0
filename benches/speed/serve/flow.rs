//! Keeps quotes flowing through a server's API, and records when the rows of one pattern arrive. The gaps between those
//! rows show whether other work stalls the server.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::server::Server;
use super::{TIMEOUT, closing_event};
use crate::workload::Quotes;

/// A pattern that gives rows all the time.
pub(super) const PROBE: &str = "CREATE SUBSCRIPTION probe AS SELECT a.price FROM quotes a WHERE volume > 9500
    THEN quotes b WHERE volume > 9500 WITHIN 1s;\n";
pub(super) const EVENTS_A_SECOND: usize = 5_000;
const REQUESTS_A_SECOND: usize = 50;

/// The arrival times of the probe's rows.
pub(super) struct Arrivals(Receiver<Instant>);

impl Arrivals {
    /// Runs `work`. Returns the longest time without a row in seconds, from before `work` began until after it ended,
    /// and the result of `work`.
    pub(super) fn longest_gap<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        // Discard the arrivals from before this measurement.
        while self.0.try_recv().is_ok() {}
        let mut last = self.0.recv_timeout(TIMEOUT)?;
        let result = work()?;
        let ended = Instant::now();
        let mut max_gap = Duration::ZERO;
        while last < ended {
            let next = self.0.recv_timeout(TIMEOUT)?;
            max_gap = max_gap.max(next - last);
            last = next;
        }
        Ok((max_gap.as_secs_f64(), result))
    }
}

/// Runs `work` while another thread publishes quotes steadily. Afterwards every deadline has passed, and `quotes`
/// continues from a time that is not late.
pub(super) fn while_publishing<T>(
    server: &Server,
    quotes: &mut Quotes,
    work: impl FnOnce(&Arrivals) -> Result<T>,
) -> Result<T> {
    let rows = BufReader::new(server.follow("probe")?);
    let (arrived, arrivals) = channel();
    // This thread ends when the server closes the connection.
    spawn(move || {
        let mut data = rows.lines().map_while(Result::ok).filter(|line| line.starts_with("data:"));
        data.try_for_each(|_| arrived.send(Instant::now()))
    });
    let is_done = AtomicBool::new(false);
    let publish = || {
        while !is_done.load(Ordering::Relaxed) {
            let next = Instant::now() + Duration::from_secs(1) / REQUESTS_A_SECOND as u32;
            let batch = quotes.by_ref().take(EVENTS_A_SECOND / REQUESTS_A_SECOND);
            server.publish(&String::from_iter(batch.map(|quote| format!("{quote}\n"))))?;
            sleep(next.saturating_duration_since(Instant::now()));
        }
        server.publish(&closing_event(quotes.next().map_or(0, |quote| quote.ts)))?;
        // Skip the quotes that the closing event has made late.
        quotes.nth(super::CLOSING_MILLIS);
        anyhow::Ok(())
    };
    scope(|scope| {
        let publisher = scope.spawn(publish);
        let result = work(&Arrivals(arrivals));
        is_done.store(true, Ordering::Relaxed);
        publisher.join().map_err(|_| anyhow!("the publisher panicked"))?.and(result)
    })
}
