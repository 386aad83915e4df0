//! A model's step against decoding alone, and what more sensors add to it.

use anyhow::{Result, ensure};

use super::Run;
use super::decoding::{timed, with_own_decoder};
use crate::bench::Bench;
use crate::figures::{at_least, grouped, median, ratio, rounded};
use crate::report::{Report, Table};
use crate::workload::{Kind, Workload, write_file};

const SENSORS: [&str; 3] = [
    "(low = TRAPEZOID(0, 0, 3000, 7000), high = TRAPEZOID(3000, 7000, 10000, 10000)) FROM volume",
    "(low = TRAPEZOID(0, 0, 60, 180), high = TRAPEZOID(60, 180, 220, 220)) FROM price",
    "(low, high) FROM CASE WHEN venue < 'IEXG' THEN 'low' ELSE 'high' END",
];

/// Its label, its sensors, and its last clauses.
const MODELS: [(&str, usize, &str); 4] = [
    ("Three sensors, a row for each event", 3, "PREDICT mood"),
    ("Three sensors, rows only when sure", 3, "PREDICT mood IS busy CONFIDENCE 0.99"),
    ("One sensor, a row for each event", 1, "PREDICT mood"),
    ("Twenty sensors, a row for each event", 20, "PREDICT mood"),
];

fn model(sensors: usize, ending: &str) -> String {
    let table = "RULES (IF mood IS busy THEN (low = 0.3, high = 0.7), ELSE (low = 0.6, high = 0.4))";
    let sensors: String = (0..sensors).map(|own| format!("VARIABLE s{own} {} {table}\n", SENSORS[own % 3])).collect();
    format!(
        "CREATE MODEL m AS FROM quotes PARTITION BY symbol
         VARIABLE mood (calm, busy)
           RULES (IF PREV(mood) IS calm THEN (calm = 0.95, busy = 0.05), ELSE (calm = 0.05, busy = 0.95))
         {sensors}{ending};"
    )
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let (source, events) = (Workload::new(Kind::Sequence), bench.events());
    let (quotes, program) = (bench.quotes(&source, events)?, bench.path("model.cepsl"));
    let (mut decoding, mut costs, mut rows) = (Vec::new(), MODELS.map(|_| Vec::new()), [0.0; MODELS.len()]);
    for _ in 0..bench.rounds(5) {
        decoding.push(timed(|| with_own_decoder(&source, &quotes))?);
        for (place, (_, sensors, ending)) in MODELS.into_iter().enumerate() {
            write_file(&program, [source.stream(), model(sensors, ending)])?;
            let run = Run { bench, program: program.clone(), quotes: quotes.clone(), events };
            let outcome = run.on_one_thread(&bench.path("rows.jsonl"))?;
            costs[place].push(outcome.nanos_per_event());
            rows[place] = outcome.stats.rows;
        }
    }
    ensure!(rows[0] == events as f64, "the model gave {} rows for {events} events", rows[0]);
    let mut table = Table::new(&["Work", "Rows", "An event, ns", "Its rate, against decoding's", "Target"]);
    table.row(
        "decoding",
        ["Decoding alone".into(), String::new(), rounded(median(decoding.clone())), rounded(1.0), String::new()],
    );
    for (((label, sensors, _), costs), rows) in MODELS.into_iter().zip(costs).zip(rows) {
        let share = ratio(&decoding, &costs);
        let target = if sensors == 3 { at_least(0.2, share) } else { String::new() };
        table.row(label, [label.into(), grouped(rows), rounded(median(costs)), rounded(share), target]);
    }
    Ok(Report::default().table("model", table))
}
