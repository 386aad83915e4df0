//! Samples the latest events of some statements' sources and measures their rate, for trials and admission control.

use std::collections::BTreeSet;

use serde::Deserialize;
use surmise_dataflow::{
    ADDRESS_HEADER, DeadLetterReason, LogMessage, NodeError, SOURCE_PLANS, decoder_of, source_of, topic_of,
};
use surmise_engine::{Change, PartitionTime, PartitionWatermark, Statement, Timeliness};
use surmise_event::{Event, Origin, StreamId, Timestamp, Value};
use surmise_format::RecordContext;
use surmise_log::{Fetched, Log, OffsetSpec, Topic};
use surmise_payload::Message;

use crate::clock::now;
use crate::rate_meter::RATE_WINDOW;
use crate::shared::Shared;

const MAX_EVENTS: u64 = 20_000;
const MAX_BYTES: usize = 8 << 20;
/// Each sampled partition costs a read. The rate still covers all partitions.
const MAX_PARTITIONS_READ: usize = 8;
const SCHEMA_TIMEOUT: std::time::Duration = std::time::Duration::from_millis(250);

/// The latest events of some sources, decoded.
#[derive(Default)]
pub(crate) struct Sample {
    /// The events in event order. An event is flagged as late if it was, or if an explicit `lateness` would make it so.
    pub(crate) events: Vec<Event>,
    /// Events per second, over the last ten seconds.
    pub(crate) rate: f64,
    pub(crate) bytes_per_event: f64,
}

/// Reads up to `record_count` records before the offset `end`, within about `max_bytes`. A read stops at its byte
/// limit, so if it falls short of `end`, it is repeated from a later offset.
fn read_tail(
    log: &dyn Log,
    topic: &Topic,
    end: u64,
    mut record_count: u64,
    max_bytes: usize,
) -> Result<Fetched, NodeError> {
    loop {
        let fetched = log.read(topic, end.saturating_sub(record_count), max_bytes)?;
        if fetched.next_offset >= end || record_count <= 1 {
            return Ok(fetched);
        }
        let covered = fetched.get(0).map_or(0, |first| fetched.next_offset - first.offset);
        record_count = (covered.min(record_count) * 9 / 10).max(1);
    }
}

/// The fields of a dead letter that say which event was late.
#[derive(Deserialize)]
struct Letter<'a> {
    stream_id: u64,
    reason: &'a str,
    origin: LetterOrigin,
}

#[derive(Deserialize)]
struct LetterOrigin {
    partition: u32,
    offset: u64,
}

/// The late events among the latest dead letters. A learned lateness depends on when events arrived, so the events alone
/// do not show which were late.
fn late_events(log: &dyn Log) -> Result<BTreeSet<Origin>, NodeError> {
    let end = log.offset(&Topic::DeadLetters, OffsetSpec::LastStable)?;
    let letters = read_tail(log, &Topic::DeadLetters, end, MAX_EVENTS, MAX_BYTES)?;
    let letters = letters.records().filter_map(|record| serde_json::from_slice::<Letter<'_>>(record.bytes).ok());
    let late = letters.filter(|letter| letter.reason == DeadLetterReason::Late.label());
    Ok(late
        .map(|Letter { stream_id, origin: LetterOrigin { partition, offset }, .. }| Origin {
            source: StreamId(stream_id),
            partition,
            offset,
        })
        .collect())
}

/// Whether the source learns its lateness, and has had a late event.
fn has_had_late_events(shared: &Shared, source: &Statement) -> bool {
    let plan = SOURCE_PLANS.get(shared.metadata(), source.id).ok().flatten();
    let progress = plan.and_then(|plan| plan.all_progress(shared.metadata(), source.id).ok()).unwrap_or_default();
    source_of(source).lateness.is_none() && progress.iter().any(|progress| progress.late > 0)
}

impl Sample {
    /// Samples the sources among `statements`. Blocks on the log.
    pub(crate) fn of(shared: &Shared, statements: &Change) -> Result<Self, NodeError> {
        let log = &*shared.log;
        let mut partitions = Vec::new();
        for source in statements.sources() {
            let count = log.partitions(&[&source_of(source).topic])?[0].unwrap_or(0);
            partitions.extend((0..count).map(|partition| (source, partition)));
        }
        if partitions.is_empty() {
            return Ok(Self::default());
        }
        // This interleaves the sources, so that the limit on partitions does not favour the first source.
        partitions.sort_by_key(|(_, partition)| *partition);
        let topics: Vec<_> =
            partitions.iter().map(|&(source, partition)| topic_of(log.capabilities(), source, partition)).collect();
        let window_start = OffsetSpec::Time(now().micros() - RATE_WINDOW.as_micros() as i64);
        let recent = log.offsets(&topics, window_start)?;
        let ends = log.offsets(&topics, OffsetSpec::LastStable)?;
        let rate = recent.iter().zip(&ends).map(|(recent, end)| end.saturating_sub(*recent)).sum::<u64>() as f64
            / RATE_WINDOW.as_secs_f64();

        let needs_letters = statements.sources().any(|source| has_had_late_events(shared, source));
        let known_late = if needs_letters { late_events(log)? } else { BTreeSet::new() };
        let mut events = Vec::new();
        let mut bytes = 0;
        let count = topics.len().min(MAX_PARTITIONS_READ);
        for (((source, partition), topic), end) in partitions.into_iter().zip(&topics).zip(ends).take(count) {
            let fetched = read_tail(log, topic, end, MAX_EVENTS / count as u64, MAX_BYTES / count)?;
            bytes += fetched.byte_len();
            let mut decoder = decoder_of(source, &shared.settings.schemas);
            // A replayed record's first copy stands for it.
            let is_first_copy = |message: &LogMessage<'_>| message.header(ADDRESS_HEADER).is_none();
            let messages = Vec::from_iter(LogMessage::all(&fetched).filter(is_first_copy));
            // Records whose schemas do not arrive in time are left out of the sample.
            _ = decoder.prepare_within(&messages, SCHEMA_TIMEOUT);
            let mut time = PartitionTime::new(PartitionWatermark::NONE);
            let lateness = source_of(source).lateness;
            events.extend(messages.into_iter().filter_map(|message @ LogMessage(record)| {
                let origin = Origin { source: source.id, partition, offset: record.offset };
                let stamp =
                    RecordContext { origin, version: statements.version, record_time: Timestamp::clamped(record.time) };
                let mut values = vec![Value::Null; source.definition.schema().columns.len()];
                let mut decoded = decoder.decode_partly(message, stamp, &mut values).ok()?;
                let header = &mut decoded.header;
                match time.observe(header.order.time, now(), lateness, shared.settings.max_future) {
                    Timeliness::TooFarAhead(_) => return None,
                    Timeliness::Late(_) => header.late = true,
                    _ => header.late = known_late.contains(&origin),
                }
                Some(decoded.into_event(&mut values).0)
            }));
        }
        events.sort_by(|a, b| a.order().cmp(b.order()));
        Ok(Self { bytes_per_event: bytes as f64 / events.len().max(1) as f64, events, rate })
    }
}
