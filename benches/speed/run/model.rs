//! Compares the cost of a model's step with that of decoding alone, for different numbers of sensors.

use anyhow::{Result, ensure};

use super::Run;
use super::decoding::{cpu_nanos_per_event, decode_with_surmise};
use crate::bench::Bench;
use crate::figures::{at_least, median, ratio, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::workload::{Kind, Workload, write_file};

/// The states and sources of the observed variables. A model with more than three repeats them.
const SENSORS: [&str; 3] = [
    "(low = TRAPEZOID(0, 0, 3000, 7000), high = TRAPEZOID(3000, 7000, 10000, 10000)) FROM volume",
    "(low = TRAPEZOID(0, 0, 60, 180), high = TRAPEZOID(60, 180, 220, 220)) FROM price",
    "(low, high) FROM CASE WHEN venue < 'IEXG' THEN 'low' ELSE 'high' END",
];

/// Each model's label, its number of sensors, and its `PREDICT` clause.
const MODELS: [(&str, usize, &str); 4] = [
    ("Three sensors, a row for each event", 3, "PREDICT mood"),
    ("Three sensors, rows only when sure", 3, "PREDICT mood IS busy CONFIDENCE 0.99"),
    ("One sensor, a row for each event", 1, "PREDICT mood"),
    ("Twenty sensors, a row for each event", 20, "PREDICT mood"),
];

/// An event may cost 1 µs where decoding it costs 80 ns.
const TARGET: f64 = 0.08;

/// How many members each step of the relational model has.
const MEMBERS: [usize; 4] = [10, 100, 1_000, 10_000];

const RELATIONAL: &str = "
    CREATE STREAM moves (ts TIMESTAMP FORMAT 'epoch_s', symbol INT, way TEXT);
    CREATE MODEL m AS FROM moves
    VARIABLE mood (bull, bear) RULES (IF PREV(mood) IS bull THEN (bull = 0.9, bear = 0.1), ELSE (bull = 0.2, bear = 0.8))
    EACH symbol (VARIABLE move (up, down) FROM way LEARN GIVEN (mood))
    PREDICT NEXT move IS up;";

/// The cost of a member's event under `EACH`, for steps of several sizes.
fn members(bench: &Bench) -> Result<Table> {
    let (program, events) = (bench.path("each.cepsl"), bench.events() / 3);
    write_file(&program, [RELATIONAL.to_owned()])?;
    let mut costs = MEMBERS.map(|_| Vec::new());
    for _ in 0..bench.rounds(5) {
        for (members, costs) in MEMBERS.into_iter().zip(&mut costs) {
            let mut rng = fastrand::Rng::with_seed(members as u64);
            let event = |index| {
                let way = if rng.bool() { "up" } else { "down" };
                format!(r#"{{"ts":{},"symbol":{},"way":"{way}"}}"#, index / members, index % members) + "\n"
            };
            let moves = bench.path("moves.jsonl");
            write_file(&moves, (0..events).map(event))?;
            let run = Run::new(bench, program.clone(), "moves", moves, events);
            costs.push(run.on_one_thread(&bench.path("rows.jsonl"))?.nanos_per_event());
        }
    }
    let mut table = Table::new(&["Members in a step", "CPU time for a member, ns", "Against 10 members"]);
    for (members, own) in MEMBERS.into_iter().zip(&costs) {
        let label = with_commas(members as f64);
        table.row(&label, [label.clone(), three_digits(median(own.clone())), three_digits(ratio(own, &costs[0]))]);
    }
    Ok(table)
}

/// The statement of a model with one hidden variable and `sensors` observed variables.
fn model(sensors: usize, predict_clause: &str) -> String {
    let table = "RULES (IF mood IS busy THEN (low = 0.3, high = 0.7), ELSE (low = 0.6, high = 0.4))";
    let sensors: String =
        (0..sensors).map(|sensor| format!("VARIABLE s{sensor} {} {table}\n", SENSORS[sensor % 3])).collect();
    format!(
        "CREATE MODEL m AS FROM quotes PARTITION BY symbol
         VARIABLE mood (calm, busy)
           RULES (IF PREV(mood) IS calm THEN (calm = 0.95, busy = 0.05), ELSE (calm = 0.05, busy = 0.95))
         {sensors}{predict_clause};"
    )
}

pub(crate) fn measure(bench: &Bench) -> Result<Report> {
    if !bench.workloads.is_empty() {
        return Ok(Report::default());
    }
    let source = Workload::new(Kind::Sequence);
    let events = bench.events();
    let quotes = bench.quotes(&source, events)?;
    let program = bench.path("model.cepsl");
    let mut decoding = Vec::new();
    let mut costs = MODELS.map(|_| Vec::new());
    let mut rows = [0.0; MODELS.len()];
    for _ in 0..bench.rounds(5) {
        decoding.push(cpu_nanos_per_event(|| decode_with_surmise(&source, &quotes))?);
        for (index, (_, sensors, predict_clause)) in MODELS.into_iter().enumerate() {
            write_file(&program, [source.stream(), model(sensors, predict_clause)])?;
            let run = Run::new(bench, program.clone(), "quotes", quotes.clone(), events);
            let outcome = run.on_one_thread(&bench.path("rows.jsonl"))?;
            costs[index].push(outcome.nanos_per_event());
            rows[index] = outcome.stats.rows;
        }
    }
    ensure!(rows[0] == events as f64, "the model gave {} rows for {events} events", rows[0]);
    let mut table =
        Table::new(&["Work", "Rows", "CPU time for an event, ns", "Its rate, against decoding's", "Target"]);
    table.row(
        "decoding",
        [
            "Decoding alone".into(),
            String::new(),
            three_digits(median(decoding.clone())),
            three_digits(1.0),
            String::new(),
        ],
    );
    for (((label, ..), costs), rows) in MODELS.into_iter().zip(costs).zip(rows) {
        let share = ratio(&decoding, &costs);
        let target = if label == MODELS[0].0 { at_least(TARGET, share) } else { String::new() };
        table.row(label, [label.into(), with_commas(rows), three_digits(median(costs)), three_digits(share), target]);
    }
    Ok(Report::default().table("model", table).table("members", members(bench)?))
}
