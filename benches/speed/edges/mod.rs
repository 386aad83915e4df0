//! Measures how many messages edge filters save. The real filters and edge controller run in one simulated thread, so
//! the results are counts, not times.

mod motes;
#[path = "../../../crates/spmon/tests/it/simulation.rs"]
mod simulation;
mod walks;

use anyhow::{Result, ensure};

use crate::bench::Bench;
use crate::report::Report;
use simulation::Simulation;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let (table, plot) = walks::many_constraints(bench)?;
    let report = Report::default().table("edge-difference", walks::one_difference(bench)?);
    let report = report.table("edge-grid", table).plot("edge-plot", plot);
    let Some(data) = &bench.data else { return Ok(report) };
    Ok(report.table("edge-motes", motes::measure(&data.join("wsn-singlehop/data.csv"))?))
}

/// Ends the simulation, and returns the messages per reading and the number of rows. It fails if filtering has changed
/// the rows.
fn message_rate_and_rows(mut simulation: Simulation) -> Result<(f64, usize)> {
    let [filtered, unfiltered] = simulation.finish();
    ensure!(filtered == unfiltered, "the filters have changed the rows");
    Ok((simulation.message_rate(), unfiltered.len()))
}
