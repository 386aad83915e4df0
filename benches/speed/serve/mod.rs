//! The sections on `surmise serve`: real processes, whose rows must be those of `surmise run`.

mod broker;
mod cluster;
mod flow;
mod kafka;
mod load;
mod million;
mod rows;
mod server;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::workload::Workload;
pub(crate) use kafka::kafka;
pub(crate) use load::{capacity, overload};
pub(crate) use million::server;

/// Only ends a measurement that has failed.
const PATIENCE: Duration = Duration::from_secs(300);
/// Longer than any subscription's `WITHIN`.
const CLOSING_MILLIS: usize = 60_000;

fn await_that(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let give_up = Instant::now() + PATIENCE;
    while !is_so()? {
        ensure!(Instant::now() < give_up, "gave up waiting for {what}");
        sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// An event that no subscription wants, and that moves time past every deadline of the events up to `last_ts`.
fn closing_event(last_ts: i64) -> String {
    format!(r#"{{"ts":{}}}"#, last_ts + CLOSING_MILLIS as i64)
}

/// The least of the values that this share of them do not exceed.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values.get(((values.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

fn millis(seconds: f64) -> String {
    format!("{} ms", crate::figures::rounded(seconds * 1e3))
}

/// Silence does not move its time, so a pause in publishing changes no row.
fn stream_on(workload: &Workload, topic: &str) -> String {
    format!("{} WITH (topic = '{topic}', idle = NEVER);\n", workload.stream().trim_end_matches([';', '\n']))
}
