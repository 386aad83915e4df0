//! What one step of a dispatcher sends on: it decodes each record, judges its time, and routes it.

use surmise_engine::{Router, Statement, Timeliness};
use surmise_event::{Duration, Origin, Timestamp, Value, Version};
use surmise_format::Stamp;
use surmise_log::{Fetched, Log};
use surmise_payload::MessageDecoder;

use crate::dead_letter::{DeadLetter, DeadLetters, Extras, Reason, Whence};
use crate::frame::FrameWriter;
use crate::notes::Progress;
use crate::payloads::Logged;
use crate::shared::now;
use crate::source_of;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) events: u64,
    pub(super) unneeded: u64,
    pub(super) tombstones: u64,
    pub(super) null_keys: u64,
}

pub(super) struct Outbox<'a> {
    router: &'a Router,
    /// Of the catalog that the router has.
    pub(super) version: Version,
    /// On Kafka a publisher stamps its records as it likes, so their time is no clock.
    trusts_record_time: bool,
    pub(super) frames: FrameWriter,
    pub(super) dead_letters: DeadLetters,
    pub(super) counts: Counts,
}

/// The partition that some records are from.
pub(super) struct Sender<'a> {
    pub(super) stream: &'a Statement,
    pub(super) partition: u32,
    pub(super) decoder: &'a mut MessageDecoder,
    pub(super) progress: &'a mut Progress,
    pub(super) most_ahead: Duration,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(log: &dyn Log, router: &'a Router, version: Version) -> Self {
        let (frames, dead_letters) = (FrameWriter::new(log), DeadLetters::new(log));
        let trusts_record_time = log.cluster().is_none();
        Self { router, version, trusts_record_time, frames, dead_letters, counts: Counts::default() }
    }

    /// Returns how many events went to some row, and the latest time of those.
    pub(super) fn take(&mut self, fetched: &Fetched, sender: Sender<'_>) -> (u64, Timestamp) {
        let Sender { stream, partition, decoder, progress, most_ahead } = sender;
        let (lateness, clock) = (source_of(stream).lateness, now());
        let (before, letters) = (self.counts, self.dead_letters.len());
        let (mut rows, mut sent, mut latest) = (Vec::new(), 0, Timestamp::BEGINNING);
        let mut values = vec![Value::Null; stream.definition.schema().columns.len()];
        progress.time.spoke_at = None;
        for record in fetched.records() {
            if record.is_tombstone {
                self.counts.tombstones += 1;
                continue;
            }
            self.counts.events += 1;
            let record_time = if record.time > 0 { Timestamp::clamped(record.time) } else { clock };
            let received = if self.trusts_record_time { record_time } else { clock };
            let mut reject = |reason, cause: &str| {
                let (stream, origin) = (Some(stream), Whence::Topic { partition, offset: record.offset });
                let letter = DeadLetter { stream, reason, cause, received, origin, record: record.bytes };
                self.dead_letters.push_with(letter, Extras { beside: record.beside, json: None });
            };
            let origin = Origin { source: stream.id, partition, offset: record.offset };
            let stamp = Stamp { origin, version: self.version, record_time };
            values.fill(Value::Null);
            let mut header = match decoder.decode_into(Logged(record), stamp, &mut values) {
                Ok(header) => header,
                Err(error) => {
                    reject(Reason::of(&error), &error.to_string());
                    continue;
                }
            };
            let time = header.order.time;
            let timeliness = progress.time.observe(time, received, lateness, most_ahead);
            if let Some(cause) = timeliness.complaint(time) {
                if matches!(timeliness, Timeliness::TooFarAhead(_)) {
                    reject(Reason::Future, &cause);
                    continue;
                }
                reject(Reason::Late, &cause);
                progress.late += 1;
            }
            self.counts.null_keys += u64::from(self.router.route(stream.id, &values, &mut rows));
            if rows.is_empty() {
                self.counts.unneeded += 1;
                continue;
            }
            header.late = matches!(timeliness, Timeliness::Late(_));
            self.frames.send(&rows, &header, &values);
            (sent, latest) = (sent + 1, latest.max(time));
        }
        progress.events += self.counts.events - before.events;
        progress.null_keys += self.counts.null_keys - before.null_keys;
        progress.dead_letters += (self.dead_letters.len() - letters) as u64;
        (sent, latest)
    }
}
