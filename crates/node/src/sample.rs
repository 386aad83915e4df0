//! The latest events of some statements' sources, and how fast they come.

use surmise_engine::{Change, PartitionTime, Promise, Timeliness};
use surmise_event::{Event, Origin, Timestamp, Value};
use surmise_format::Stamp;
use surmise_log::{At, Fetched, Log, Topic};

use crate::error::NodeError;
use crate::meter::WINDOW;
use crate::payloads::{Logged, decoder_of};
use crate::shared::{Shared, now};
use crate::source_of;

const MOST_EVENTS: u64 = 20_000;
const MOST_BYTES: usize = 8 << 20;
/// Each costs a read. The rate is that of all.
const MOST_PARTITIONS_READ: usize = 8;
const SCHEMA_PATIENCE: std::time::Duration = std::time::Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Sample {
    /// In order. One that was behind the others by more than its lateness is flagged, as it was live.
    pub(crate) events: Vec<Event>,
    /// Events a second.
    pub(crate) rate: f64,
    pub(crate) bytes_an_event: f64,
}

/// A read stops at its bytes, so where records are large it must begin later to reach the end.
fn latest(log: &dyn Log, topic: &Topic, end: u64, (mut back, bytes): (u64, usize)) -> Result<Fetched, NodeError> {
    loop {
        let fetched = log.read(topic, end.saturating_sub(back), bytes)?;
        if fetched.next >= end || back <= 1 {
            return Ok(fetched);
        }
        let covered = fetched.get(0).map_or(0, |first| fetched.next - first.offset);
        back = (covered.min(back) * 9 / 10).max(1);
    }
}

impl Sample {
    pub(crate) fn of(shared: &Shared, statements: &Change) -> Result<Self, NodeError> {
        let (log, mut partitions) = (&*shared.log, Vec::new());
        for source in statements.sources() {
            let count = log.partitions(&[&source_of(source).topic])?[0].unwrap_or(0);
            partitions.extend((0..count).map(|partition| (source, partition)));
        }
        if partitions.is_empty() {
            return Ok(Self::default());
        }
        partitions.sort_by_key(|(_, partition)| *partition);
        let topics: Vec<_> =
            partitions.iter().map(|&(source, partition)| crate::topic_of(log, source, partition)).collect();
        let since = At::Time(now().micros() - WINDOW.as_micros() as i64);
        let (recent, ends) = (log.offsets(&topics, since)?, log.offsets(&topics, At::Readable)?);
        let rate = recent.iter().zip(&ends).map(|(recent, end)| end.saturating_sub(*recent)).sum::<u64>() as f64
            / WINDOW.as_secs_f64();

        let (mut events, mut bytes, count) = (Vec::new(), 0, topics.len().min(MOST_PARTITIONS_READ));
        for (((source, partition), topic), end) in partitions.into_iter().zip(&topics).zip(ends).take(count) {
            let fetched = latest(log, topic, end, (MOST_EVENTS / count as u64, MOST_BYTES / count))?;
            bytes += fetched.byte_len();
            let (mut decoder, messages) =
                (decoder_of(source, &shared.settings.schemas), Vec::from_iter(Logged::all(&fetched)));
            // A sample can do without the records whose schemas are slow to come.
            _ = decoder.prepare_within(&messages, SCHEMA_PATIENCE);
            let (mut time, lateness) = (PartitionTime::new(Promise::NONE), source_of(source).lateness);
            events.extend(messages.into_iter().filter_map(|message @ Logged(record)| {
                let origin = Origin { source: source.id, partition, offset: record.offset };
                let stamp = Stamp { origin, version: statements.version, record_time: Timestamp::clamped(record.time) };
                let mut values = vec![Value::Null; source.definition.schema().columns.len()];
                let mut header = decoder.decode_into(message, stamp, &mut values).ok()?;
                match time.observe(header.order.time, now(), lateness, shared.settings.most_ahead) {
                    Timeliness::TooFarAhead(_) => return None,
                    timeliness => header.late = matches!(timeliness, Timeliness::Late(_)),
                }
                Some(Event::new(header, values.into_iter()))
            }));
        }
        events.sort_by(|a, b| a.order().cmp(b.order()));
        Ok(Self { bytes_an_event: bytes as f64 / events.len().max(1) as f64, events, rate })
    }
}
