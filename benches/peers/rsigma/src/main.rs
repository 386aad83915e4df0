//! Takes the files of the Sigma rules, the events and the hits. Makes a pass for each line of standard input, and
//! answers with what it took.

mod event;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;
use rsigma_eval::{Engine, Event, RuleHeader};
use serde_json::json;

use event::FlatEvent;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BUFFER_BYTES: usize = 1 << 16;

/// Returns the number of events.
fn pass(engine: &Engine, events: &str, hits: &str) -> Result<u64> {
    let mut events = BufReader::with_capacity(BUFFER_BYTES, File::open(events)?);
    let mut hits = BufWriter::with_capacity(BUFFER_BYTES, File::create(hits)?);
    let (mut line, mut count) = (String::new(), 0);
    while events.read_line(&mut line)? > 0 {
        let event: FlatEvent = serde_json::from_str(&line)?;
        for hit in engine.evaluate(&event) {
            let RuleHeader { rule_title, rule_id, level, .. } = hit.header;
            let time = event.get_field("ts").context("an event has no ts")?.to_json();
            let data = json!({"rule_title": rule_title, "rule_id": rule_id, "rule_level": level});
            serde_json::to_writer(&mut hits, &json!({"time": time, "data": data}))?;
            hits.write_all(b"\n")?;
        }
        count += 1;
        line.clear();
    }
    hits.flush()?;
    Ok(count)
}

fn main() -> Result<()> {
    let files: Vec<_> = std::env::args().skip(1).collect();
    let [rules, events, hits] = files.first_chunk().context("usage: RULES EVENTS HITS")?;
    let version = include_str!("../Cargo.toml").split('"').find_map(|text| text.strip_prefix('='));
    // The default settings are the fastest on these rules: the two optional prefilters only add work.
    let mut engine = Engine::new();
    engine.add_collection(&rsigma_parser::parse_sigma_yaml(&fs::read_to_string(rules)?)?)?;
    for request in io::stdin().lines() {
        request?;
        let started = ProcessTime::now();
        let events = pass(&engine, events, hits)?;
        let cpu_seconds = started.elapsed().as_secs_f64();
        println!("{}", json!({"version": version, "events": events, "cpu_seconds": cpu_seconds}));
    }
    Ok(())
}
