//! How many messages edge filters save. The real filter and thinner run in one thread, so these are counts, not times.

#[path = "../../../crates/spmon/tests/it/field.rs"]
mod field;
mod motes;
mod walks;

use anyhow::{Result, ensure};

use crate::bench::Bench;
use crate::report::Report;
use field::Field;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let (table, plot) = walks::many_constraints(bench)?;
    let report = Report::default().table("edge-difference", walks::one_difference(bench)?);
    let report = report.table("edge-grid", table).plot("edge-plot", plot);
    let Some(data) = &bench.data else { return Ok(report) };
    Ok(report.table("edge-motes", motes::measure(&data.join("wsn-singlehop/data.csv"))?))
}

/// The messages for each reading, and how many rows there are. Those must be the rows of all readings.
fn outcome(mut field: Field) -> Result<(f64, usize)> {
    let [thinned, whole] = field.finish();
    ensure!(thinned == whole, "the filters have changed the rows");
    Ok((field.message_rate(), whole.len()))
}
