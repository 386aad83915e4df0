//! The sections that measure real `surmise serve` processes, and the helpers that they share.

mod broker;
mod flow;
pub(crate) mod isolation;
pub(crate) mod kafka;
mod load;
mod million;
mod pings;
pub(crate) mod rescale;
mod rows;
mod server;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::workload::Workload;
pub(crate) use load::{capacity, overload};
pub(crate) use million::server;

/// The timeout of every wait. It is long, so it only ends a measurement that has failed.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How far a closing event moves time, which is further than any subscription's `WITHIN`.
const CLOSING_MILLIS: usize = 60_000;

/// Polls `is_so` until it is true. `what` names the wait in the error after a timeout.
fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while !is_so()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// An event that no subscription wants, and that moves time past every deadline of the events up to `last_ts`.
fn closing_event(last_ts: i64) -> String {
    format!(r#"{{"ts":{}}}"#, last_ts + CLOSING_MILLIS as i64)
}

/// The smallest of the values that at least `share` of them do not exceed.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values.get(((values.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// Formats seconds as milliseconds, for a table.
fn millis(seconds: f64) -> String {
    format!("{} ms", crate::figures::three_digits(seconds * 1e3))
}

/// The statement that creates the workload's stream on this topic. The stream never goes idle, so a pause in publishing
/// changes no row.
fn stream_on(workload: &Workload, topic: &str) -> String {
    stream_with(workload, &format!("topic = '{topic}', idle = NEVER, lateness = 1s"))
}

/// The statement that creates the workload's stream with these options.
fn stream_with(workload: &Workload, options: &str) -> String {
    format!("{} WITH ({options});\n", workload.stream().trim_end_matches([';', '\n']))
}
