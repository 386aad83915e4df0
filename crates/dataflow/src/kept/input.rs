//! One stream of a reading: it fetches the stream's records, and decodes them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use surmise_engine::Statement;
use surmise_event::{Audience, Origin, Timestamp, Value, Version};
use surmise_format::{ColumnChoice, Decoded, RecordContext};
use surmise_log::{Capabilities, Fetched, Record};
use surmise_payload::{Message, MessageDecoder, SchemaCache};

use super::blocks::{Block, Limits};
use super::{Kept, Problem, Read};
use crate::dead_letter::DeadLetterReason;
use crate::entries::{deletion_of, entry_of};
use crate::error::NodeError;
use crate::payloads::{LogMessage, decoder_of};
use crate::replay_address::{ADDRESS_HEADER, ReplayAddress, UNCHANGED_HEADER};

const SCHEMA_TIMEOUT: Duration = Duration::from_secs(5);

/// Each record's offset and time, which a bad record lacks.
type Times = Vec<(u64, Option<Timestamp>)>;

/// What a stream's records are read as.
pub enum Use {
    /// Events with these columns. Those from the listed offset of each partition on have the version 1, and the earlier
    /// ones 0.
    Events(ColumnChoice, Vec<u64>),
    /// Entries. If they are timed, each comes before the first event that may read it, and otherwise all come first.
    Entries { is_timed: bool },
}

pub struct KeptInput {
    pub(super) stream: Arc<Statement>,
    /// By partition.
    pub(super) offsets: Vec<Range<u64>>,
    used_as: Use,
    /// The log, if it is a node's. Only then can a corrected copy of a dead letter be for this reading.
    log: Option<Arc<Capabilities>>,
    decoder: MessageDecoder,
    time_decoder: MessageDecoder,
    /// Each partition's latest read, with the offset that it began at. A read usually holds several blocks.
    reads: BTreeMap<u32, (u64, Arc<Fetched>)>,
    values: Vec<Value>,
}

fn published(record: Record<'_>) -> Timestamp {
    Timestamp::clamped(record.time)
}

impl KeptInput {
    pub fn new(
        stream: &Arc<Statement>,
        offsets: Vec<Range<u64>>,
        used_as: Use,
        log: Option<Arc<Capabilities>>,
        schemas: &Arc<SchemaCache>,
    ) -> Self {
        let (mut decoder, mut time_decoder) = (decoder_of(stream, schemas), decoder_of(stream, schemas));
        time_decoder.choose_columns(ColumnChoice::of(stream.definition.schema(), []));
        if let Use::Events(choice, _) = &used_as {
            decoder.choose_columns(choice.clone());
        }
        let (reads, values) = Default::default();
        Self { stream: stream.clone(), offsets, used_as, log, decoder, time_decoder, reads, values }
    }

    pub(super) fn has_events(&self) -> bool {
        matches!(self.used_as, Use::Events(..))
    }

    pub(super) fn is_timed(&self) -> bool {
        !matches!(self.used_as, Use::Entries { is_timed: false })
    }

    pub(super) fn offset_count(&self) -> u64 {
        self.offsets.iter().map(|offsets| offsets.end.saturating_sub(offsets.start)).sum()
    }

    /// A read that covers the start of these offsets, and whose schemas both decoders have.
    fn fetch(&mut self, partition: u32, from: u64, read: Read<'_>) -> Result<Arc<Fetched>, NodeError> {
        if let Some((_, fetched)) =
            self.reads.get(&partition).filter(|(start, it)| (*start..it.next_offset).contains(&from))
        {
            return Ok(fetched.clone());
        }
        let mut fetched = read(&self.stream, partition, from..self.offsets[partition as usize].end)?;
        // The offsets were once there, so the topic has been cut short or made anew.
        if fetched.next_offset <= from {
            fetched.next_offset = u64::MAX;
        }
        let messages = Vec::from_iter(LogMessage::all(&fetched));
        for decoder in [&mut self.decoder, &mut self.time_decoder] {
            let waited = decoder.prepare_within(&messages, SCHEMA_TIMEOUT);
            waited.map_err(|wait| {
                NodeError::Unavailable(wait.error.unwrap_or("the schema registry has yet to answer".into()))
            })?;
        }
        let fetched = Arc::new(fetched);
        self.reads.insert(partition, (from, fetched.clone()));
        Ok(fetched)
    }

    fn context(&self, partition: u32, record: Record<'_>) -> RecordContext {
        let is_later = match &self.used_as {
            Use::Events(_, first) => first.get(partition as usize).is_none_or(|&first| record.offset >= first),
            Use::Entries { .. } => false,
        };
        let origin = Origin { source: self.stream.id, partition, offset: record.offset };
        RecordContext { origin, version: Version(is_later.into()), record_time: published(record) }
    }

    /// Reads from the start of these offsets. Also returns the offset to go on from, and the bytes read.
    pub(super) fn survey(
        &mut self,
        partition: u32,
        offsets: Range<u64>,
        read: Read<'_>,
    ) -> Result<(Times, u64, usize), NodeError> {
        let fetched = self.fetch(partition, offsets.start, read)?;
        let mut times =
            Vec::from_iter(fetched.unreadable.iter().filter(|it| offsets.contains(it)).map(|&it| (it, None)));
        for record in fetched.records().filter(|record| offsets.contains(&record.offset)) {
            let context = self.context(partition, record);
            if !record.is_tombstone {
                self.clear_values();
                let decoded = self.time_decoder.decode_partly(LogMessage(record), context, &mut self.values);
                times.push((record.offset, decoded.ok().map(|decoded| decoded.header.order.time)));
            } else if !self.has_events() {
                times.push((record.offset, Some(context.record_time)));
            }
        }
        times.sort_by_key(|(offset, _)| *offset);
        Ok((times, fetched.next_offset.min(offsets.end), fetched.byte_len()))
    }

    fn clear_values(&mut self) {
        self.values.clear();
        self.values.resize(self.stream.definition.schema().columns.len(), Value::Null);
    }

    /// Reads from the start of a block. Returns the offset to go on from, and the bytes read.
    pub(super) fn read(
        &mut self,
        block: &Block,
        limits: Limits,
        read: Read<'_>,
        on_kept: &mut dyn FnMut(Kept<'_>),
    ) -> Result<(u64, usize), NodeError> {
        let Block { partition, ref offsets, .. } = *block;
        let fetched = self.fetch(partition, offsets.start, read)?;
        let unread = |offset, reason, cause: &str| {
            let (stream, cause) = (&*self.stream, cause.to_owned());
            Kept::Problem(Problem { stream, partition, offset, reason, cause, record: None, bad_columns: &[] })
        };
        if self.has_events() && fetched.retained.start > offsets.start {
            on_kept(unread(
                offsets.start,
                DeadLetterReason::Lost,
                "records from here on were removed while they were read",
            ));
        }
        for &offset in fetched.unreadable.iter().filter(|offset| offsets.contains(offset)) {
            on_kept(unread(offset, DeadLetterReason::Malformed, "its batch cannot be decompressed"));
        }
        let mut bytes = 1;
        for record in fetched.records_from(offsets.start).take_while(|record| record.offset < offsets.end) {
            bytes += record.bytes.len();
            self.decode(record, block, limits, on_kept);
        }
        Ok((fetched.next_offset.min(offsets.end), bytes))
    }

    fn decode(&mut self, record: Record<'_>, block: &Block, limits: Limits, on_kept: &mut dyn FnMut(Kept<'_>)) {
        let context = self.context(block.partition, record);
        if record.is_tombstone {
            let deletion = deletion_of(record, &self.stream, context.origin, published(record));
            return deletion.filter(|_| !self.has_events()).into_iter().for_each(|entry| on_kept(Kept::Entry(entry)));
        }
        let address = LogMessage(record).header(ADDRESS_HEADER).and_then(|header| ReplayAddress::parse(header).ok());
        let is_owed = |address: &ReplayAddress| {
            LogMessage(record).header(UNCHANGED_HEADER).is_none()
                && self.log.as_ref().is_some_and(|log| address.is_for(log, &self.stream))
        };
        if !address.as_ref().is_none_or(is_owed) {
            return;
        }
        self.clear_values();
        let decoded = self.decoder.decode_partly(LogMessage(record), context, &mut self.values);
        let stream = &*self.stream;
        let mut report = |reason, cause, bad_columns: &[usize]| {
            let (partition, offset) = (block.partition, record.offset);
            on_kept(Kept::Problem(Problem {
                stream,
                partition,
                offset,
                reason,
                cause,
                record: Some(record),
                bad_columns,
            }));
        };
        let Decoded { mut header, bad_values } = match decoded {
            Ok(decoded) => decoded,
            Err(error) => return report(DeadLetterReason::of(&error), error.to_string(), &[]),
        };
        let time = header.order.time;
        let has_events = matches!(self.used_as, Use::Events(..));
        if has_events && !(limits.floor..=limits.ceiling).contains(&time) {
            return;
        }
        if let Some((cause, bad)) = bad_values.as_ref().and_then(|bad| Some((bad.cause.as_ref()?, bad))) {
            report(DeadLetterReason::Malformed, cause.to_string(), &bad.columns);
        }
        header.late = has_events && time < block.watermark;
        if header.late {
            let cause = format!("the event is late: more than {} later ones came before it", limits.max_waiting);
            report(DeadLetterReason::Late, cause, &[]);
        }
        let recipients = address.map(|address| address.recipients(stream)).unwrap_or_default();
        if bad_values.is_some() || !recipients.is_empty() {
            let bad_columns = bad_values.as_ref().map_or(&[][..], |bad| &bad.columns);
            Audience { bad_columns, recipients: if has_events { &recipients } else { &[] } }
                .restrict(&mut header, &mut self.values);
        }
        on_kept(if has_events {
            Kept::Event(block.key, header, &self.values)
        } else {
            Kept::Entry(entry_of(record, published(record), header, &self.values))
        });
    }
}
