//! Measures a server without Kafka under an open-loop load, which does not wait for answers. `capacity` stays below the
//! server's top rate, and `overload` goes above it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::server::Server;
use super::{millis, wait_until};
use crate::bench::Bench;
use crate::figures::{three_digits, with_commas};
use crate::report::{Report, Table};

/// The number of filters. No index serves them, so the cell is the bottleneck, and the publishers get the other core.
const FILTERS: usize = 500;
const PUBLISHERS: usize = 256;

/// A server with the filters, and the counts of what has been published to it.
struct LoadedServer {
    server: Server,
    /// The events a second that the server processed in a first burst.
    top_rate: f64,
    /// The number of events that were acknowledged, and the number that were refused.
    counts: [AtomicUsize; 2],
}

fn request_body(events: usize) -> String {
    (0..events).map(|number| format!("{{\"symbol\":\"S{}\",\"price\":{}.5}}\n", number % 1_000, number % 200)).collect()
}

impl LoadedServer {
    fn start(bench: &Bench, name: &str, flags: &[&str]) -> Result<Self> {
        let server = Server::start(bench, &bench.path(name), flags)?;
        let filter = |number| {
            format!("CREATE SUBSCRIPTION f{number} AS SELECT symbol FROM quotes WHERE ABS(price - {number}) < 0.1;")
        };
        server.create(&format!(
            "CREATE STREAM quotes (symbol TEXT, price FLOAT) WITH (idle = 1s);
             CREATE SUBSCRIPTION counted AS SELECT COUNT(*) AS events FROM quotes WINDOW TUMBLE(1s); {}",
            String::from_iter((0..FILTERS).map(filter))
        ))?;
        let events = bench.full_or_quick(300_000, 20_000);
        let started = Instant::now();
        server.publish(&request_body(events))?;
        wait_until("the cell", || Ok(server.metric("cell_events_total")? == events as f64))?;
        Ok(Self {
            server,
            top_rate: events as f64 / started.elapsed().as_secs_f64(),
            counts: [events, 0].map(AtomicUsize::new),
        })
    }

    /// Sends requests of `events` events as a Poisson process, at `load` times the top rate, until `watch` returns.
    /// Refused requests are not sent again.
    fn offer<T>(&self, load: f64, events: usize, watch: impl FnOnce() -> Result<T>) -> Result<T> {
        let request_body = request_body(events);
        let mean_gap = events as f64 / (load * self.top_rate);
        // The time of the latest request. Taking the schedule away stops the publishers.
        let schedule = Mutex::new(Some((Instant::now(), fastrand::Rng::with_seed(1))));
        let next_moment = || {
            let mut schedule = schedule.lock().ok()?;
            let (next, rng) = schedule.as_mut()?;
            *next += Duration::from_secs_f64(-mean_gap * (1.0 - rng.f64()).ln());
            Some(*next)
        };
        let publish = || {
            while let Some(moment) = next_moment() {
                sleep(moment.saturating_duration_since(Instant::now()));
                let is_refused = !self.server.offer(&request_body)?;
                self.counts[usize::from(is_refused)].fetch_add(events, Ordering::Relaxed);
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

/// Compares the latency that `/v1/capacity` predicts with the latency that it observes, at three loads.
pub(crate) fn capacity(bench: &Bench) -> Result<Report> {
    let loaded = LoadedServer::start(bench, "capacity", &["--rows", "1"])?;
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
        let shown = loaded.offer(load, 200, || {
            sleep(Duration::from_secs(bench.full_or_quick(12, 2)));
            loaded.server.get_json("/v1/capacity")
        })?;
        let figure = |name: &str| shown["cells"][0][name].as_f64().with_context(|| format!("there is no {name}"));
        let predicted = figure("predicted_latency_seconds")?;
        let observed = figure("observed_latency_seconds")?;
        let rates = [figure("arrival_rate")?, figure("service_rate")?, figure("load")?].map(three_digits);
        let times = [figure("commit_seconds")?, predicted, observed].map(millis);
        table.row(load, rates.into_iter().chain(times).chain([three_digits(predicted / observed)]));
    }
    Ok(Report::default().table("capacity", table))
}

/// Offers twice the top rate for thirty minutes, and checks that every acknowledged event is processed.
pub(crate) fn overload(bench: &Bench) -> Result<Report> {
    let loaded = LoadedServer::start(bench, "overload", &["--memory-limit", "1GiB"])?;
    let period = Duration::from_secs(bench.full_or_quick(300, 1));
    let mut table = Table::new(&[
        "Up to minute",
        "Offered, events a second",
        "Acknowledged",
        "Refused with 429",
        "Most memory, MB",
    ]);
    loaded.offer(2.0, 5_000, || {
        for minute in (5..=30).step_by(5) {
            let before = loaded.counts();
            let started = Instant::now();
            let mut max_memory = 0.0;
            while started.elapsed() < period {
                sleep(period / 300);
                max_memory = loaded.server.metric("memory_bytes")?.max(max_memory);
            }
            let [taken, refused] =
                [0, 1].map(|kind| (loaded.counts()[kind] - before[kind]) / started.elapsed().as_secs_f64());
            table.row(
                minute,
                [minute.to_string()]
                    .into_iter()
                    .chain([taken + refused, taken, refused, max_memory / 1e6].map(three_digits)),
            );
        }
        Ok(())
    })?;
    let [acknowledged, _] = loaded.counts();
    let mut counted = 0.0;
    let mut cursor = String::new();
    wait_until("every acknowledged event to be counted", || {
        let page = loaded.server.get_json(&format!("/v1/streams/counted/events?after={cursor}"))?;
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
    totals.row("all", [three_digits(loaded.top_rate), with_commas(acknowledged), with_commas(counted)]);
    Ok(Report::default().table("overload", table).table("overload-totals", totals))
}
