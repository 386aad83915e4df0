//! An embedded server under a load that does not wait for it: below what it can take, and above.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::server::Server;
use super::{await_that, millis};
use crate::bench::Bench;
use crate::figures::{grouped, rounded};
use crate::report::{Report, Table};

/// No index serves them, so the cell is the bottleneck, and the publishers get the other core.
const FILTERS: usize = 500;
const PUBLISHERS: usize = 256;

struct Rig {
    server: Server,
    /// Events a second.
    top_rate: f64,
    /// Events that were acknowledged, and that were refused.
    counts: [AtomicUsize; 2],
}

fn body(events: usize) -> String {
    (0..events).map(|number| format!("{{\"symbol\":\"S{}\",\"price\":{}.5}}\n", number % 1_000, number % 200)).collect()
}

impl Rig {
    fn start(bench: &Bench, name: &str) -> Result<Self> {
        let server = Server::start(bench, &bench.path(name), &[])?;
        let filter = |number| {
            format!("CREATE SUBSCRIPTION f{number} AS SELECT symbol FROM quotes WHERE ABS(price - {number}) < 0.1;")
        };
        server.create(&format!(
            "CREATE STREAM quotes (symbol TEXT, price FLOAT) WITH (idle = 1s);
             CREATE SUBSCRIPTION counted AS SELECT COUNT(*) AS events FROM quotes WINDOW TUMBLE(1s); {}",
            String::from_iter((0..FILTERS).map(filter))
        ))?;
        let (events, begun) = (bench.full_or_quick(300_000, 20_000), Instant::now());
        server.publish(&body(events))?;
        await_that("the cell", || Ok(server.metric("cell_events_total")? == events as f64))?;
        Ok(Self {
            server,
            top_rate: events as f64 / begun.elapsed().as_secs_f64(),
            counts: [events, 0].map(AtomicUsize::new),
        })
    }

    /// Sends requests of so many events at random moments, until `watch` returns. Refused ones are not sent again.
    fn offer<T>(&self, load: f64, events: usize, watch: impl FnOnce() -> Result<T>) -> Result<T> {
        let (body, mean_gap) = (body(events), events as f64 / (load * self.top_rate));
        let schedule = Mutex::new(Some((Instant::now(), fastrand::Rng::with_seed(1))));
        let next_moment = || {
            let mut schedule = schedule.lock().ok()?;
            let (next, dice) = schedule.as_mut()?;
            *next += Duration::from_secs_f64(-mean_gap * (1.0 - dice.f64()).ln());
            Some(*next)
        };
        let publish = || {
            while let Some(moment) = next_moment() {
                sleep(moment.saturating_duration_since(Instant::now()));
                self.counts[usize::from(!self.server.offer(&body)?)].fetch_add(events, Ordering::Relaxed);
            }
            anyhow::Ok(())
        };
        scope(|scope| {
            let publishers: Vec<_> = (0..PUBLISHERS).map(|_| scope.spawn(publish)).collect();
            let watched = watch();
            schedule.lock().map_err(|_| anyhow!("a publisher panicked"))?.take();
            publishers
                .into_iter()
                .try_for_each(|publisher| publisher.join().map_err(|_| anyhow!("a publisher panicked"))?)?;
            watched
        })
    }

    fn counts(&self) -> [f64; 2] {
        self.counts.each_ref().map(|count| count.load(Ordering::Relaxed) as f64)
    }
}

pub(crate) fn capacity(bench: &Bench) -> Result<Report> {
    let rig = Rig::start(bench, "capacity")?;
    let mut table = Table::new(&[
        "Arrival, events a second",
        "Service",
        "Load",
        "A commit",
        "Predicted latency",
        "Observed",
        "Ratio",
    ]);
    for load in [0.2, 0.5, 0.8] {
        let shown = rig.offer(load, 200, || {
            sleep(Duration::from_secs(bench.full_or_quick(12, 2)));
            rig.server.get_json("/v1/capacity")
        })?;
        let figure = |name: &str| shown["cells"][0][name].as_f64().with_context(|| format!("there is no {name}"));
        let (predicted, observed) = (figure("predicted_latency_seconds")?, figure("observed_latency_seconds")?);
        let rates = [figure("arrival_rate")?, figure("service_rate")?, figure("load")?].map(rounded);
        let times = [figure("commit_seconds")?, predicted, observed].map(millis);
        table.row(load, rates.into_iter().chain(times).chain([rounded(predicted / observed)]));
    }
    Ok(Report::default().table("capacity", table))
}

pub(crate) fn overload(bench: &Bench) -> Result<Report> {
    let (rig, period) = (Rig::start(bench, "overload")?, Duration::from_secs(bench.full_or_quick(60, 1)));
    let mut table =
        Table::new(&["Minute", "Offered, events a second", "Acknowledged", "Refused with 429", "Most memory, MB"]);
    rig.offer(2.0, 5_000, || {
        for minute in 1..=5 {
            let (before, begun, mut most) = (rig.counts(), Instant::now(), 0.0);
            while begun.elapsed() < period {
                sleep(period / 60);
                most = rig.server.metric("memory_bytes")?.max(most);
            }
            let [taken, refused] =
                [0, 1].map(|kind| (rig.counts()[kind] - before[kind]) / begun.elapsed().as_secs_f64());
            table.row(
                minute,
                [minute.to_string()].into_iter().chain([taken + refused, taken, refused, most / 1e6].map(rounded)),
            );
        }
        Ok(())
    })?;
    let ([acknowledged, _], mut counted, mut cursor) = (rig.counts(), 0.0, String::new());
    await_that("every acknowledged event to be counted", || {
        let page = rig.server.get_json(&format!("/v1/streams/counted/events?after={cursor}"))?;
        counted += page["events"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|row| row["data"]["events"].as_f64())
            .sum::<f64>();
        page["next"].as_str().unwrap_or_default().clone_into(&mut cursor);
        Ok(counted >= acknowledged)
    })?;
    ensure!(counted == acknowledged, "{counted} events were counted, but {acknowledged} acknowledged");
    let mut totals = Table::new(&["Top rate, events a second", "Events acknowledged", "Events counted by a window"]);
    totals.row("all", [rounded(rig.top_rate), grouped(acknowledged), grouped(counted)]);
    Ok(Report::default().table("overload", table).table("overload-totals", totals))
}
