//! Replays dead letters: events go back to a stream, and rows to their statement's topic or webhook. A record keeps its
//! original bytes, key and headers, since other consumers may read its topic too. If its first copy is in that
//! topic, it also gets an address.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use surmise_dataflow::{
    ADDRESS_HEADER, DeadLetterReason, REPORTED_HEADER, ReplayAddress, TextOrBytes, UNCHANGED_HEADER, decoder_of,
    outgoing_batch, topic_of,
};
use surmise_engine::Statement;
use surmise_event::{StreamId, Timestamp, Value};
use surmise_format::{BadValues, Decoded, RecordContext};
use surmise_log::{Batch, Operation, Topic};
use surmise_payload::{Message, MessageDecoder};

use crate::clock::now;
use crate::node::Node;
use crate::publish::{Partitioner, PublishError};

const SCHEMA_TIMEOUT: Duration = Duration::from_secs(5);

/// Dead letters that have been checked and are ready to be sent again. [`Node::replay`] commits them.
pub struct DeadLetterReplay {
    target: Arc<Statement>,
    /// Each batch with its source partition, which is 0 for rows.
    batches: Vec<(u32, Batch)>,
    /// The cause for each dead letter that cannot be replayed.
    pub skipped: Vec<String>,
}

/// The fields of a stored dead letter that a replay needs.
#[derive(Deserialize)]
struct StoredLetter {
    stream_id: Option<u64>,
    reason: String,
    origin: Option<StoredOrigin>,
    replay_address: Option<ReplayAddress>,
    record: Option<String>,
    record_base64: Option<String>,
    record_json: Option<String>,
    key: Option<TextOrBytes>,
    #[serde(default)]
    headers: Vec<(TextOrBytes, TextOrBytes)>,
    #[serde(default)]
    is_cut_short: bool,
}

#[derive(Deserialize)]
struct StoredOrigin {
    /// `None` if the record was not read from a topic.
    offset: Option<u64>,
}

impl StoredLetter {
    /// The address of the record's replay to `target`. It needs none unless its first copy is in the same topic.
    fn address(&self, node: &Node, target: &Statement) -> Option<ReplayAddress> {
        let log = &*node.shared.log;
        let stream = node.catalog().get(StreamId(self.stream_id?)).filter(|stream| stream.source().is_some())?.clone();
        let is_in_topic =
            self.replay_address.is_some() || self.origin.as_ref().is_some_and(|origin| origin.offset.is_some());
        if !is_in_topic || topic_of(log.capabilities(), &stream, 0) != topic_of(log.capabilities(), target, 0) {
            return None;
        }
        Some(match &self.replay_address {
            _ if stream.original() != target.id => ReplayAddress::new(log.capabilities(), target, &[]),
            Some(address) => address.clone(),
            None => ReplayAddress::new(log.capabilities(), &stream, &[]),
        })
    }
}

/// The record that a dead letter was made from.
struct OriginalRecord {
    value: Vec<u8>,
    key: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Vec<u8>)>,
    /// The address that is among the headers, if one is.
    address: Option<ReplayAddress>,
}

impl<'a> Message<'a> for &'a OriginalRecord {
    fn value(self) -> &'a [u8] {
        &self.value
    }

    fn key(self) -> Option<&'a [u8]> {
        self.key.as_deref()
    }

    fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.headers.iter().map(|(name, value)| (&name[..], &value[..]))
    }
}

impl OriginalRecord {
    /// Extracts the record from a dead letter's JSON, or says why it cannot be replayed to `target`.
    fn of(letter: &str, node: &Node, target: &Statement) -> Result<Self, String> {
        let letter: StoredLetter = serde_json::from_str(letter).map_err(|error| error.to_string())?;
        let address = letter.address(node, target);
        let StoredLetter { stream_id, reason, record, record_base64, record_json, key, headers, is_cut_short, .. } =
            letter;
        let has_reason = |other: DeadLetterReason| reason == other.label();
        let original = |id| node.catalog().get(StreamId(id)).map(|stream| stream.original());
        let is_from_target = stream_id.and_then(original) == Some(target.id);
        let record =
            record_json.or(record).map(TextOrBytes::Text).or(record_base64.map(|base64| TextOrBytes::Bytes { base64 }));
        let record = record.filter(|_| !has_reason(DeadLetterReason::Lost) && !has_reason(DeadLetterReason::TooLarge));
        let record = record.ok_or_else(|| format!("a letter of the reason {reason} has no whole record"))?;
        let refusal = match target.source() {
            None if !is_from_target => "it is of an earlier statement of that name",
            None if is_cut_short => "its row was cut short",
            Some(_) if has_reason(DeadLetterReason::Undeliverable) => "it is a row, not an event",
            Some(_) if is_cut_short => "its record was cut short",
            Some(_) if is_from_target && has_reason(DeadLetterReason::Late) => {
                "it would be late again; give `into` another stream"
            }
            _ => {
                let headers = headers.into_iter().map(|(name, value)| (name.into_bytes(), value.into_bytes()));
                let headers = headers
                    .filter(|(name, _)| ![ADDRESS_HEADER, REPORTED_HEADER, UNCHANGED_HEADER].contains(&&name[..]))
                    .chain(address.iter().map(|address| (ADDRESS_HEADER.to_vec(), address.to_header())))
                    .chain(address.iter().map(|_| (UNCHANGED_HEADER.to_vec(), Vec::new())))
                    .collect();
                let key = key.map(TextOrBytes::into_bytes);
                return Ok(Self { value: record.into_bytes(), key, headers, address });
            }
        };
        Err(refusal.to_owned())
    }

    /// Returns the event's time. Fails with the cause if the record would reach no statement that lost it.
    fn check_against(
        &self,
        decoder: &mut MessageDecoder,
        target: &Arc<Statement>,
        node: &Node,
    ) -> Result<Timestamp, String> {
        let addressed = self.address.as_ref().and_then(|address| node.addressed_stream(address, target));
        let stream = addressed.as_ref().unwrap_or(target);
        let recipients = self.address.as_ref().map(|address| address.recipients(stream)).unwrap_or_default();
        let readers = node.shared.view.column_readers.read();
        if !recipients.is_empty() && !readers.has_any(stream.id, &recipients) {
            return Err("no statement that lost it is running".to_owned());
        }
        decoder.choose_columns(readers.choice(stream));
        let mut values = vec![Value::Null; stream.definition.schema().columns.len()];
        let stamp = RecordContext { record_time: now(), ..RecordContext::NONE };
        let Decoded { header, bad_values } =
            decoder.decode_partly(self, stamp, &mut values).map_err(|error| error.to_string())?;
        if let Some(BadValues { columns, cause: Some(cause) }) = bad_values.as_deref()
            && !readers.loss(stream.id, columns, &recipients).is_seen
        {
            return Err(cause.to_string());
        }
        match header.order.time {
            time if time > now().plus(node.shared.settings.max_future) => {
                Err(format!("its time, {time}, is still too far ahead"))
            }
            time => Ok(time),
        }
    }
}

impl DeadLetterReplay {
    /// Checks the dead letters, given as JSON, and batches those that can be replayed. For rows, `target` must be their
    /// own statement. For events, it may be any stream. The call may block on the schema registry.
    pub fn prepare<'a>(node: &Node, target: Arc<Statement>, letters: impl Iterator<Item = &'a str>) -> Self {
        let records: Vec<_> = letters.map(|letter| OriginalRecord::of(letter, node, &target)).collect();
        let mut decoder = target.source().map(|_| decoder_of(&target, &node.shared.settings.schemas));
        if let Some(decoder) = &mut decoder {
            // A record whose schema does not arrive fails its check below, with the cause.
            _ = decoder.prepare_within(&Vec::from_iter(records.iter().flatten()), SCHEMA_TIMEOUT);
        }
        let partitioner = target.source().map(|_| Partitioner::new(&node.shared, &target));
        let mut batches = Vec::<(u32, Batch)>::new();
        let mut skipped = Vec::new();
        let mut last_shared = None;
        for extracted in &records {
            let checked = extracted.as_ref().map_err(String::clone).and_then(|record| {
                let Some((decoder, partitioner)) = decoder.as_mut().zip(partitioner.as_ref()) else {
                    return Ok((0, record));
                };
                Ok((partitioner.partition(record.check_against(decoder, &target, node)?, &record.value), record))
            });
            match checked {
                Err(cause) => skipped.push(cause),
                Ok((partition, record)) => {
                    // All the records of a batch share one partition, one key and one set of headers.
                    let shared = Some((partition, &record.key, &record.headers));
                    if shared != last_shared {
                        last_shared = shared;
                        batches.push((partition, batch_for(&target, record)));
                    }
                    if let Some((_, batch)) = batches.last_mut() {
                        batch.push(&record.value);
                    }
                }
            }
        }
        Self { target, batches, skipped }
    }

    /// How many records will be replayed.
    pub fn count(&self) -> u64 {
        self.batches.iter().map(|(_, batch)| batch.len()).sum()
    }
}

/// An empty batch with the key and headers that the record is to be sent with.
fn batch_for(target: &Statement, record: &OriginalRecord) -> Batch {
    if target.source().is_none() {
        return outgoing_batch(target);
    }
    let mut batch = Batch::default();
    batch.set_key_and_headers(record.key(), record.headers());
    batch
}

impl Node {
    /// The stream that the address is for, if that is `target` or one of its replays. It then has the target's columns.
    pub(crate) fn addressed_stream(&self, address: &ReplayAddress, target: &Statement) -> Option<Arc<Statement>> {
        let stream = self.catalog().get(address.stream)?.clone();
        let is_of_target = stream.original() == target.id && stream.definition.schema() == target.definition.schema();
        (is_of_target && address.is_for(self.shared.log.capabilities(), &stream)).then_some(stream)
    }

    /// Writes the records to their target, and returns once they are durable.
    pub async fn replay(&self, DeadLetterReplay { target, batches, .. }: DeadLetterReplay) -> Result<(), PublishError> {
        if batches.is_empty() {
            return Ok(());
        }
        if target.source().is_some() {
            self.await_capacity(&target).await?;
        }
        let operation = |(partition, batch)| match (target.source(), target.output_topic()) {
            (Some(_), _) => Operation::Append(topic_of(self.shared.log.capabilities(), &target, partition), batch),
            (None, Some(topic)) => Operation::Export(topic.as_str().into(), batch),
            (None, None) => Operation::Append(Topic::Outbox(target.id.0), batch),
        };
        Ok(self.commit(batches.into_iter().map(operation).collect()).await?)
    }
}
