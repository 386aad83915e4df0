//! Measures how long rows pause while the grid changes under many partial matches.

use anyhow::Result;
use serde_json::Value;

use super::broker::{Broker, unique_name};
use super::pings::{PONG, latencies_during};
use super::server::Server;
use super::{millis, quantile, wait_until};
use crate::bench::Bench;
use crate::figures::{met_or_missed, with_commas};
use crate::report::{Report, Table};

/// The grids that a server of 2 by 1 cells takes in turn.
const GRIDS: [(usize, usize); 3] = [(8, 1), (3, 1), (3, 2)];
const EVENTS_PER_REQUEST: usize = 100_000;
const MAX_PAUSE_SECONDS: f64 = 10.0;

/// Waits until all cells of this grid run, and hold this many partial matches between them.
fn await_cells(server: &Server, (rows, columns): (usize, usize), partial_matches: usize) -> Result<()> {
    wait_until("the cells to hold the partial matches", || {
        let view = server.get_json("/v1/cluster")?;
        let cells = view["cells"].as_array().cloned().unwrap_or_default();
        let held: u64 = cells.iter().map(|cell| &cell["partial_matches"]).filter_map(Value::as_u64).sum();
        let is_running = cells.iter().all(|cell| cell["state"] == "running");
        Ok(view["rows"] == rows && view["columns"] == columns && is_running && held == partial_matches as u64)
    })
}

/// The longest wait for a row at each change of the grid. The server's topics begin with `name`.
fn pauses(bench: &Bench, name: &str, flags: &[&str], count: usize) -> Result<Vec<f64>> {
    let server = Server::start(bench, &bench.path(name), &[&["--rows", "2"], flags].concat())?;
    server.create(&format!(
        "CREATE STREAM pings (n INT) WITH (topic = '{name}.pings');
         CREATE STREAM logs (ts TIMESTAMP FORMAT 'epoch_ms', k INT) WITH (topic = '{name}.logs', lateness = 0s);
         CREATE SUBSCRIPTION pairs AS SELECT k FROM logs x THEN logs y PARTITION BY k WITHIN 3650d"
    ))?;
    for first in (0..count).step_by(EVENTS_PER_REQUEST) {
        let events = (first..first + EVENTS_PER_REQUEST).map(|k| format!("{},{k}\n", 1_767_600_000_000 + k));
        server.send("POST", "/v1/streams/logs/events", &format!("ts,k\n{}", String::from_iter(events)))?;
    }
    await_cells(&server, (2, 1), count)?;
    let pause = |(rows, columns)| {
        server.create(PONG)?;
        let latencies = latencies_during(&server, || {
            server.send("PUT", &format!("/v1/cluster/grid?rows={rows}&columns={columns}"), "")?;
            await_cells(&server, (rows, columns), count)
        })?;
        server.send("DELETE", "/v1/statements/pong", "")?;
        Ok(quantile(&latencies, 1.0))
    };
    GRIDS.into_iter().map(pause).collect()
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let count = bench.full_or_quick(1_000_000, EVENTS_PER_REQUEST);
    let embedded = pauses(bench, "rescale", &[], count)?;
    let (broker, name) = (Broker::find(bench)?, unique_name());
    ["pings", "logs"].into_iter().try_for_each(|topic| broker.create_topic(&format!("{name}.{topic}"), 1))?;
    let on_kafka = pauses(bench, &name, &["--kafka", &broker.address, "--cluster", &name], count);
    broker.delete_topics(&name)?;
    let mut table = Table::new(&["New grid", "Partial matches", "Pause, embedded", "Pause, on Kafka", "Target"]);
    for ((rows, columns), (embedded, on_kafka)) in GRIDS.into_iter().zip(embedded.into_iter().zip(on_kafka?)) {
        let grid = format!("{rows} × {columns}");
        let target = format!("Under 10 s: {}", met_or_missed(embedded.max(on_kafka) < MAX_PAUSE_SECONDS));
        table.row(grid.clone(), [grid, with_commas(count as f64), millis(embedded), millis(on_kafka), target]);
    }
    Ok(Report::default().table("rescale", table))
}
