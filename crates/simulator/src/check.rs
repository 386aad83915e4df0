//! Judges what a simulated cluster has committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use surmise_engine::{Budget, Change, Engine, Output, Statement, Watermarks};
use surmise_event::{Header, Origin, Timestamp, Version};
use surmise_format::{Decoder, Record, RecordContext};
use surmise_log::Topic;
use surmise_runtime::Driver;

use crate::broker::Broker;
use crate::faults::{LATE_EVENT, Tally};

/// A record that was published. Its column `n` is its index in the history.
pub(crate) struct Published {
    pub(crate) stream: &'static str,
    pub(crate) partition: u32,
    pub(crate) offset: u64,
    pub(crate) json: String,
    /// The catalog version that had been acknowledged by then.
    pub(crate) applied_version: Version,
    /// When it was published, in microseconds since the epoch.
    pub(crate) at: i64,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) events: Vec<Published>,
}

#[derive(Deserialize)]
struct Letter {
    stream: String,
    reason: String,
    origin: LetterOrigin,
}

#[derive(Deserialize)]
struct LetterOrigin {
    partition: u32,
    offset: u64,
}

#[derive(Deserialize)]
struct NumberedRow {
    data: Numbered,
}

#[derive(Deserialize)]
struct Numbered {
    n: usize,
}

fn committed(broker: &Broker, topic: &Topic) -> Vec<String> {
    let fetched = broker.read(topic, 0, usize::MAX).expect("rows and dead letters are never trimmed");
    fetched.records().map(|record| String::from_utf8_lossy(record.bytes).into_owned()).collect()
}

pub(crate) fn rows_of(broker: &Broker, statement: &Statement) -> Vec<String> {
    committed(broker, &Topic::Output(statement.id.0))
}

/// The numbers of the events that a statement's rows name.
pub(crate) fn numbers_in(rows: &[String]) -> BTreeSet<usize> {
    rows.iter().filter_map(|row| serde_json::from_str(row).ok()).map(|NumberedRow { data }| data.n).collect()
}

/// For each published record, the reason of its dead letter, if it has one.
fn fates(history: &History, broker: &Broker) -> Result<Vec<Option<String>>, String> {
    let mut reasons = BTreeMap::new();
    for json in committed(broker, &Topic::DeadLetters) {
        let Letter { stream, reason, origin } =
            serde_json::from_str(&json).map_err(|_| format!("unexpected: {json}"))?;
        if reasons.insert((stream, origin.partition, origin.offset), reason).is_some() {
            return Err(format!("a record has a second dead letter: {json}"));
        }
    }
    let reason_of = |event: &Published| reasons.remove(&(event.stream.to_owned(), event.partition, event.offset));
    Ok(history.events.iter().map(reason_of).collect())
}

/// The rows that one engine gives for the program's statements, by statement. It gets every event that the cluster
/// accepted, and then the end of time.
pub(crate) fn expected_rows(
    history: &History,
    fates: &[Option<String>],
    program: &Change,
) -> BTreeMap<String, Vec<String>> {
    let mut output = Output::default();
    let mut engine = Engine::new(Budget::default());
    engine.apply(&Change::of(program.version, program.added.clone()), &mut output);
    let mut driver = Driver::new(engine);
    for source in program.sources() {
        let schema = source.definition.schema();
        let mut decoder = Decoder::new(schema.clone());
        let mut batch = driver.spare_batch(schema.columns.len());
        for (event, fate) in history.events.iter().zip(fates).filter(|(event, _)| event.stream == source.name()) {
            let origin = Origin { source: source.id, partition: event.partition, offset: event.offset };
            let context = RecordContext { origin, version: program.version, ..RecordContext::NONE };
            if let Ok((event, _)) = decoder.decode_event(&Record::json(event.json.as_bytes()), context)
                && fate.as_deref() != Some("future")
            {
                batch.push(Header { late: fate.is_some(), ..*event.header() }, event.values());
            }
        }
        driver.feed(batch);
    }
    driver.advance(Watermarks::of_sources(program.sources().map(|source| (source.id, Timestamp::END)).collect()));
    while !driver.is_idle() {
        driver.step(&mut output);
    }
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for row in output.rows {
        let mut json = Vec::new();
        row.write_json(&mut json);
        rows.entry(row.statement.name().to_owned()).or_default().push(String::from_utf8_lossy(&json).into_owned());
    }
    rows
}

/// Checks that each event of the stream `s` was either seen or is a dead letter.
fn check_fates(history: &History, fates: &[Option<String>], seen: &BTreeSet<usize>) -> Result<(), String> {
    for (n, (event, fate)) in history.events.iter().zip(fates).enumerate().filter(|(_, (it, _))| it.stream == "s") {
        match (seen.contains(&n), fate) {
            (true, Some(reason)) => return Err(format!("an event is both seen and {reason}: {}", event.json)),
            (false, None) => return Err(format!("an event is neither seen nor a dead letter: {}", event.json)),
            _ => {}
        }
    }
    Ok(())
}

/// Checks that a filter which was added on the way has seen one unbroken run of each partition's events. Unless it was
/// deleted, that run has all the events that were published after the filter was acknowledged.
fn check_added_filter(
    history: &History,
    fates: &[Option<String>],
    filter: &Statement,
    seen: &BTreeSet<usize>,
    is_deleted: bool,
) -> Result<(), String> {
    let mut runs = BTreeMap::<_, Vec<bool>>::new();
    for (n, (event, fate)) in history.events.iter().zip(fates).enumerate() {
        if event.stream == "s" && matches!(fate.as_deref(), None | Some("late")) {
            if !is_deleted && event.applied_version >= filter.version && !seen.contains(&n) {
                return Err(format!("{} has missed {}", filter.name(), event.json));
            }
            runs.entry(event.partition).or_default().push(seen.contains(&n));
        }
    }
    let is_broken = |run: &Vec<bool>| run.split(|is_seen| !is_seen).filter(|part| !part.is_empty()).count() > 1;
    if runs.values().any(is_broken) { Err(format!("{} has a hole", filter.name())) } else { Ok(()) }
}

pub(crate) fn check(
    history: &History,
    changes: &[Arc<Change>],
    broker: &Broker,
    is_calm: bool,
    tally: &mut Tally,
) -> Result<(), String> {
    let fates = fates(history, broker)?;
    let late_count = fates.iter().filter(|fate| fate.as_deref() == Some("late")).count() as u64;
    if is_calm && late_count > 0 {
        return Err(format!("{late_count} events are late, although their publishers kept to the lateness"));
    }
    tally.note(LATE_EVENT, late_count);
    let mut expected = expected_rows(history, &fates, &changes[0]);
    for statement in changes.iter().flat_map(|change| &change.added).filter(|added| added.query().is_some()) {
        let name = statement.name();
        let rows = rows_of(broker, statement);
        tally.note("rows", rows.len() as u64);
        if name == "seen" {
            check_fates(history, &fates, &numbers_in(&rows))?;
        } else if name.starts_with("added") {
            let is_deleted = changes.iter().flat_map(|change| change.dropped()).any(|it| it.id == statement.id);
            check_added_filter(history, &fates, statement, &numbers_in(&rows), is_deleted)?;
        }
        let mut distinct = BTreeSet::new();
        if let Some(row) = rows.iter().find(|&row| !distinct.insert(row.clone())) {
            return Err(format!("a row is repeated: {row}"));
        }
        let wanted = BTreeSet::from_iter(expected.remove(name).unwrap_or_default());
        if statement.version == changes[0].version
            && let Some(row) = wanted.symmetric_difference(&distinct).next()
        {
            return Err(format!("a row is {}: {row}", if wanted.contains(row) { "lost" } else { "wrong" }));
        }
    }
    Ok(())
}

/// How many events were late, and how long the others waited.
#[derive(Default)]
pub struct Timeliness {
    pub events: usize,
    pub late: usize,
    /// For each event of the stream `s` that was seen, in order of publishing, the seconds from its publishing to its
    /// row.
    pub delays: Vec<f64>,
}

pub(crate) fn timeliness(history: &History, program: &Change, broker: &Broker) -> Result<Timeliness, String> {
    let seen = program.added.iter().find(|statement| statement.name() == "seen").ok_or("nothing shows the events")?;
    let rows = broker.read(&Topic::Output(seen.id.0), 0, usize::MAX).map_err(|error| error.to_string())?;
    let delays = rows.records().filter_map(|row| {
        let NumberedRow { data } = serde_json::from_slice(row.bytes).ok()?;
        Some((data.n, (row.time - history.events[data.n].at) as f64 / 1e6))
    });
    let delays = BTreeMap::from_iter(delays).into_values();
    let late = fates(history, broker)?.iter().filter(|fate| fate.as_deref() == Some("late")).count();
    Ok(Timeliness { events: history.events.len(), late, delays: delays.collect() })
}
