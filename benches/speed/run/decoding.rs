//! Compares `surmise run` with its lower bound: decoding the quotes and doing nothing with them.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use surmise_engine::Catalog;
use surmise_event::{Batch, Origin, Timestamp};
use surmise_format::{Chunk, Decoder, RecordContext, RecordReader};

use super::{DEFAULT_WORKLOADS, Run};
use crate::bench::Bench;
use crate::figures::{median, ratio, three_digits};
use crate::report::{Report, Table};
use crate::usage::own_cpu_seconds;
use crate::workload::Workload;

/// Takes one measurement, and returns the nanoseconds of CPU time per event.
type Measurement<'a> = Box<dyn Fn() -> Result<f64> + 'a>;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let source = DEFAULT_WORKLOADS[0];
    let quotes = bench.quotes(&source, bench.events())?;
    let rows = bench.path("rows.jsonl");
    let run = Run::of(bench, &source, bench.events())?;
    // Each entry has the key and the label of a line of the table. The first is the baseline.
    let mut measurements: Vec<(String, String, Measurement)> = vec![
        (
            "serde".into(),
            "`serde_json` into a borrowed struct".into(),
            Box::new(|| cpu_nanos_per_event(|| decode_with_serde(&quotes))),
        ),
        (
            "own".into(),
            "Surmise's decoder".into(),
            Box::new(|| cpu_nanos_per_event(|| decode_with_surmise(&source, &quotes))),
        ),
    ];
    for workload in DEFAULT_WORKLOADS.iter().filter(|workload| bench.wants(workload.kind)) {
        let run = Run::of(bench, workload, bench.events())?;
        let rows = &rows;
        let measurement = move || Ok(run.on_one_thread(rows)?.nanos_per_event());
        measurements.push((workload.kind.to_string(), format!("`surmise run` of {workload}"), Box::new(measurement)));
    }
    let label = format!("`surmise run` of {source}, reading its times first");
    measurements.push(("two passes".into(), label, Box::new(|| Ok(run.in_two_passes(&rows)?.nanos_per_event()))));
    let mut costs = vec![Vec::new(); measurements.len()];
    for _ in 0..bench.rounds(3) {
        for ((_, _, measurement), costs) in measurements.iter().zip(&mut costs) {
            costs.push(measurement()?);
        }
    }
    let mut table = Table::new(&["Work", "CPU time for an event, ns", "Against `serde_json`"]);
    for ((key, label, _), round_costs) in measurements.into_iter().zip(&costs) {
        table.row(
            key,
            [label, three_digits(median(round_costs.iter().copied())), three_digits(ratio(round_costs, &costs[0]))],
        );
    }
    Ok(Report::default().table("decoding", table))
}

/// Runs `decode`, which returns its number of events, and returns the nanoseconds of CPU time per event.
pub(super) fn cpu_nanos_per_event(decode: impl FnOnce() -> Result<u64>) -> Result<f64> {
    own_cpu_seconds(decode).map(|(seconds, events)| seconds * 1e9 / events as f64)
}

fn decode_with_serde(quotes: &Path) -> Result<u64> {
    #[derive(Deserialize)]
    struct Quote<'a> {
        ts: i64,
        symbol: &'a str,
        price: f64,
        volume: i64,
        venue: &'a str,
    }
    let mut file = BufReader::with_capacity(1 << 16, File::open(quotes)?);
    let mut line = String::new();
    let mut events = 0;
    while file.read_line(&mut line)? > 0 {
        let Quote { ts, symbol, price, volume, venue } = serde_json::from_str(&line)?;
        black_box((ts, symbol, price, volume, venue));
        events += 1;
        line.clear();
    }
    Ok(events)
}

/// Decodes the quotes in chunks, as `surmise run` does, and returns their number.
pub(super) fn decode_with_surmise(source: &Workload, quotes: &Path) -> Result<u64> {
    let proposal = Catalog::default().propose(&source.stream());
    let added = proposal.map_err(|refusal| anyhow!("{}", refusal.errors[0].message))?.change.added;
    let stream = &added[0];
    let schema = added[0].definition.schema();
    let mut records = RecordReader::open(File::open(quotes)?, None, schema)?;
    let decoder = Decoder::new(schema.clone());
    let mut chunk = Chunk::default();
    let mut batch = Batch::default();
    let mut events = 0;
    while records.read_chunk(&mut chunk)? {
        let stamp = |index| {
            let origin = Origin { source: stream.id, partition: 0, offset: events + index };
            RecordContext { origin, version: stream.version, record_time: Timestamp::EPOCH }
        };
        decoder.decode_chunk(&chunk, Timestamp::BEGINNING, stamp, &mut batch, |_, cause| panic!("{cause}"));
        events += black_box(&batch).len() as u64;
    }
    Ok(events)
}
