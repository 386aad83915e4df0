//! Keeps quotes flowing through a server's API, and notes when the rows of one pattern come out.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::thread::{scope, sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::server::Server;
use super::{PATIENCE, closing_event};
use crate::workload::Quotes;

pub(super) const PROBE: &str = "CREATE SUBSCRIPTION probe AS SELECT a.price FROM quotes a WHERE volume > 9500
    THEN quotes b WHERE volume > 9500 WITHIN 1s;\n";
pub(super) const EVENTS_A_SECOND: usize = 5_000;
const REQUESTS_A_SECOND: usize = 50;

/// When each of the probe's rows came.
pub(super) struct Arrivals(Receiver<Instant>);

impl Arrivals {
    /// Also returns the longest time with no row, from before `work` began until after it ended.
    pub(super) fn longest_gap<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        self.0.try_iter().for_each(drop);
        let mut last = self.0.recv_timeout(PATIENCE)?;
        let (result, ended, mut longest) = (work()?, Instant::now(), Duration::ZERO);
        while last < ended {
            let next = self.0.recv_timeout(PATIENCE)?;
            (longest, last) = (longest.max(next - last), next);
        }
        Ok((longest.as_secs_f64(), result))
    }
}

/// Afterwards every deadline has passed, and `quotes` goes on from a time that is not late.
pub(super) fn during<T>(server: &Server, quotes: &mut Quotes, work: impl FnOnce(&Arrivals) -> Result<T>) -> Result<T> {
    let (rows, (arrived, arrivals)) = (BufReader::new(server.follow("probe")?), channel());
    // It ends with the server.
    spawn(move || {
        let mut data = rows.lines().map_while(Result::ok).filter(|line| line.starts_with("data:"));
        data.try_for_each(|_| arrived.send(Instant::now()))
    });
    let is_done = AtomicBool::new(false);
    let publish = || {
        while !is_done.load(Ordering::Relaxed) {
            let next = Instant::now() + Duration::from_secs(1) / REQUESTS_A_SECOND as u32;
            let some = quotes.by_ref().take(EVENTS_A_SECOND / REQUESTS_A_SECOND);
            server.publish(&String::from_iter(some.map(|quote| format!("{quote}\n"))))?;
            sleep(next.saturating_duration_since(Instant::now()));
        }
        server.publish(&closing_event(quotes.next().map_or(0, |quote| quote.ts)))?;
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
