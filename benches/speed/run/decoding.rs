//! The limit: reading the quotes and doing nothing with them.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use surmise_engine::Catalog;
use surmise_event::{Batch, Origin, Timestamp};
use surmise_format::{Chunk, Decoder, Records, Stamp};

use super::{ONE_OF_EACH, Run};
use crate::bench::Bench;
use crate::figures::{median, ratio, rounded};
use crate::report::{Report, Table};
use crate::usage::own_cpu_seconds;
use crate::workload::Workload;

/// Gives the nanoseconds of CPU time for an event.
type Turn<'a> = Box<dyn Fn() -> Result<f64> + 'a>;

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    let source = ONE_OF_EACH[0];
    let (quotes, rows) = (bench.quotes(&source, bench.events())?, bench.path("rows.jsonl"));
    let run = Run::of(bench, &source, bench.events())?;
    let mut turns: Vec<(String, String, Turn)> = vec![
        ("serde".into(), "`serde_json` into a borrowed struct".into(), Box::new(|| timed(|| with_serde(&quotes)))),
        ("own".into(), "Surmise's decoder".into(), Box::new(|| timed(|| with_own_decoder(&source, &quotes)))),
    ];
    for workload in ONE_OF_EACH.iter().filter(|workload| bench.wants(workload.kind)) {
        let (run, rows) = (Run::of(bench, workload, bench.events())?, &rows);
        let turn = move || Ok(run.on_one_thread(rows)?.nanos_per_event());
        turns.push((workload.kind.to_string(), format!("`surmise run` of {workload}"), Box::new(turn)));
    }
    let work = format!("`surmise run` of {source}, reading its times first");
    turns.push(("two passes".into(), work, Box::new(|| Ok(run.in_two_passes(&rows)?.nanos_per_event()))));
    let mut costs = vec![Vec::new(); turns.len()];
    for _ in 0..bench.rounds(3) {
        for ((_, _, turn), costs) in turns.iter().zip(&mut costs) {
            costs.push(turn()?);
        }
    }
    let mut table = Table::new(&["Work", "An event, ns", "Against `serde_json`"]);
    for ((key, work, _), own) in turns.into_iter().zip(&costs) {
        table.row(key, [work, rounded(median(own.iter().copied())), rounded(ratio(own, &costs[0]))]);
    }
    Ok(Report::default().table("decoding", table))
}

/// `decode` returns the number of events.
pub(super) fn timed(decode: impl FnOnce() -> Result<u64>) -> Result<f64> {
    own_cpu_seconds(decode).map(|(seconds, events)| seconds * 1e9 / events as f64)
}

fn with_serde(quotes: &Path) -> Result<u64> {
    #[derive(Deserialize)]
    struct Quote<'a> {
        ts: i64,
        symbol: &'a str,
        price: f64,
        volume: i64,
        venue: &'a str,
    }
    let (mut file, mut line, mut events) = (BufReader::with_capacity(1 << 16, File::open(quotes)?), String::new(), 0);
    while file.read_line(&mut line)? > 0 {
        let Quote { ts, symbol, price, volume, venue } = serde_json::from_str(&line)?;
        black_box((ts, symbol, price, volume, venue));
        events += 1;
        line.clear();
    }
    Ok(events)
}

pub(super) fn with_own_decoder(source: &Workload, quotes: &Path) -> Result<u64> {
    let proposal = Catalog::default().propose(&source.stream());
    let added = proposal.map_err(|refusal| anyhow!("{}", refusal.errors[0].message))?.change.added;
    let (stream, schema) = (&added[0], added[0].definition.schema());
    let (mut records, decoder) = (Records::open(File::open(quotes)?, None, schema)?, Decoder::new(schema.clone()));
    let (mut chunk, mut batch, mut events) = (Chunk::default(), Batch::default(), 0);
    while records.read_chunk(&mut chunk)? {
        let stamp = |index| {
            let origin = Origin { source: stream.id, partition: 0, offset: events + index };
            Stamp { origin, version: stream.version, record_time: Timestamp::EPOCH }
        };
        decoder.decode_chunk(&chunk, Timestamp::BEGINNING, stamp, &mut batch, |_, cause| panic!("{cause}"));
        events += black_box(&batch).len() as u64;
    }
    Ok(events)
}
