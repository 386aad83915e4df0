//! Measures a server that takes a million subscriptions while events flow, changes a few, and restarts. It runs once
//! without Kafka and once on Kafka.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::broker::{Broker, unique_name};
use super::flow::{self, Arrivals, PROBE};
use super::rows::{Row, ensure_same, output_of_run, parse};
use super::server::Server;
use super::{closing_event, millis, quantile, stream_on};
use crate::bench::Bench;
use crate::figures::{at_most, three_digits, with_commas};
use crate::report::{Report, Table};
use crate::usage::peak_bytes_of;
use crate::workload::{Kind, Quotes, Workload, write_file};

/// The number of subscriptions for the first, small measurement.
const FIRST_SUBSCRIPTIONS: usize = 1_000;
const STATEMENTS_PER_REQUEST: usize = 20_000;
const CHANGES: usize = 50;
const EVENTS_COMPARED: usize = 30_000;
const ROUTES: [&str; 5] = ["/metrics", "/v1/cluster", "/v1/statements", "/v1/statements?search=absent", "/v1/graph"];

/// One server's figures, as pairs of label and value.
type Figures = Vec<(String, String)>;

/// Returns the elapsed seconds of `work`, and its result.
fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    work().map(|result| (started.elapsed().as_secs_f64(), result))
}

pub(crate) fn server(bench: &Bench) -> Result<Report> {
    let workload = Workload::sized(Kind::Many, bench.full_or_quick(1_000_000, 100_000));
    let statements = Vec::from_iter(workload.subscriptions().map(|subscription| subscription.statement()));
    let embedded = measure(bench, "embedded", &["--rows", "1"], &workload, &statements)?;
    let broker = Broker::find(bench)?;
    let name = unique_name();
    broker.create_topic(&format!("{name}.quotes"), 1)?;
    let on_kafka = measure(bench, &name, &["--kafka", &broker.address, "--cluster", &name], &workload, &statements);
    broker.delete_topics(&name)?;
    let mut table = Table::new(&[&workload.to_string(), "Embedded", "On Kafka"]);
    for ((label, embedded), (_, on_kafka)) in embedded.into_iter().zip(on_kafka?) {
        table.row(label.clone(), [label, embedded, on_kafka]);
    }
    Ok(Report::default().table("server", table))
}

/// Takes all the measurements on one server. `name` names its directory and its topic.
fn measure(bench: &Bench, name: &str, flags: &[&str], workload: &Workload, statements: &[String]) -> Result<Figures> {
    let start = || Server::start(bench, &bench.path(name), flags);
    let server = start()?;
    let mut quotes = workload.quotes();
    let mut figures = Figures::new();
    server.create(&(stream_on(workload, &format!("{name}.quotes")) + PROBE))?;
    flow::while_publishing(&server, &mut quotes, |arrivals| {
        server.create(&statements[..FIRST_SUBSCRIPTIONS].concat())?;
        figures.extend(time_changes(&server, arrivals, FIRST_SUBSCRIPTIONS)?);
        let peak_before = peak_bytes_of(server.pid())?;
        let create = || {
            statements[FIRST_SUBSCRIPTIONS..]
                .chunks(STATEMENTS_PER_REQUEST)
                .try_for_each(|batch| server.create(&batch.concat()))?;
            // Changes apply in order, so the cells have all the subscriptions once they have this later one.
            server.create("CREATE SUBSCRIPTION last AS SELECT price FROM quotes WHERE volume < 0;")?;
            await_cells(&server)
        };
        let (gap, (seconds, ())) = arrivals.longest_gap(|| timed(create))?;
        let bytes = (peak_bytes_of(server.pid())? - peak_before) / (statements.len() - FIRST_SUBSCRIPTIONS) as f64;
        figures.extend([
            ("Creating the rest, seconds".into(), format!("{} ({})", three_digits(seconds), at_most(60.0, seconds))),
            ("Longest wait for a row meanwhile".into(), millis(gap)),
            (
                "Peak memory, bytes a subscription".into(),
                format!("{} ({})", three_digits(bytes), at_most(1_500.0, bytes)),
            ),
        ]);
        figures.extend(time_changes(&server, arrivals, statements.len())?);
        Ok(())
    })?;
    for route in ROUTES {
        let answers = (0..5).map(|_| timed(|| server.get(route))).collect::<Result<Vec<_>>>()?;
        let seconds = quantile(&Vec::from_iter(answers.iter().map(|(seconds, _)| *seconds)), 0.5);
        figures.push((
            format!("`GET {route}`"),
            format!("{}, {} bytes", millis(seconds), with_commas(answers[0].1.len() as f64)),
        ));
    }
    server.await_no_lag()?;
    drop(server);
    let (after_kill, server) = timed(start)?;
    server.stop()?;
    let (after_stop, server) = timed(start)?;
    for (signal, seconds) in [("`kill -9`", after_kill), ("SIGTERM", after_stop)] {
        let figure = format!("{} ({})", three_digits(seconds), at_most(60.0, seconds));
        figures.push((format!("Ready again after {signal}, seconds"), figure));
    }
    compare_rows(bench, &server, workload, &mut quotes).map(|()| figures)
}

/// Returns once every cell has had no lag, and so has processed all that its shard log held at the call.
fn await_cells(server: &Server) -> Result<()> {
    let mut behind = None::<BTreeSet<usize>>;
    super::wait_until("the cells", || {
        let view = server.get_json("/v1/cluster")?;
        let cells = view["cells"].as_array().context("there are no cells")?;
        let behind = behind.get_or_insert_with(|| (0..cells.len()).collect());
        behind.retain(|&cell| cells[cell]["lag"] != 0);
        Ok(behind.is_empty())
    })
}

/// Times the creation and deletion of single subscriptions, on a server that has `others` subscriptions.
fn time_changes(server: &Server, arrivals: &Arrivals, others: usize) -> Result<Figures> {
    let mut creates = Vec::new();
    let mut deletes = Vec::new();
    let (gap, ()) = arrivals.longest_gap(|| {
        for subscription in Workload::sized(Kind::Many, CHANGES).subscriptions() {
            let statement = format!("CREATE SUBSCRIPTION passing AS {};", subscription.query);
            creates.push(timed(|| server.create(&statement))?.0);
            deletes.push(timed(|| server.send("DELETE", "/v1/statements/passing", ""))?.0);
        }
        Ok(())
    })?;
    let median_and_max =
        |seconds: &[f64]| format!("{}; {}", millis(quantile(seconds, 0.5)), millis(quantile(seconds, 1.0)));
    let others = with_commas(others as f64);
    Ok(vec![
        (format!("Among {others}, one create: median; slowest"), median_and_max(&creates)),
        (format!("Among {others}, one delete: median; slowest"), median_and_max(&deletes)),
        (format!("Among {others}, longest wait for a row meanwhile"), millis(gap)),
    ])
}

/// Publishes the next quotes, and checks that the server gives the rows of `surmise run`.
fn compare_rows(bench: &Bench, server: &Server, workload: &Workload, quotes: &mut Quotes) -> Result<()> {
    server.send("DELETE", "/v1/statements/probe", "")?;
    server.await_no_lag()?;
    let quotes = Vec::from_iter(quotes.take(EVENTS_COMPARED));
    let file = bench.path("compared.jsonl");
    let lines = String::from_iter(quotes.iter().map(|quote| format!("{quote}\n")));
    write_file(&file, [lines.clone()])?;
    let wanted = parse(&output_of_run(bench, &bench.program(workload)?, &file)?)?;
    let before = server.metric("rows_total")?;
    server.publish(&(lines + &closing_event(quotes[quotes.len() - 1].ts)))?;
    super::wait_until("the rows", || Ok(server.metric("rows_total")? - before >= wanted.len() as f64))?;
    let mut found = Vec::new();
    for name in BTreeSet::from_iter(wanted.iter().map(|row| &row.stream)) {
        let page = server.get_json(&format!("/v1/streams/{name}/events"))?["events"].take();
        for row in serde_json::from_value::<Vec<Row>>(page)? {
            if row.ts()? >= quotes[0].ts {
                found.push(row);
            }
        }
    }
    ensure!(
        server.metric("rows_total")? - before == wanted.len() as f64,
        "the server gave more rows than `surmise run`"
    );
    ensure_same(&found, &wanted)
}
