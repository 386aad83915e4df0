//! Gives dead letters another chance: events to a stream, and rows to where their statement sends them.
//! A record goes back with its own bytes, key and headers, since others may read its topic too.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use surmise_engine::Statement;
use surmise_event::Value;
use surmise_format::Stamp;
use surmise_log::{Batch, Operation, Topic};
use surmise_payload::{Message, MessageDecoder};

use crate::dead_letter::{Blob, Reason};
use crate::node::Node;
use crate::payloads::{decoder_of, outgoing};
use crate::publish::PublishError;
use crate::shared::now;

const SCHEMA_PATIENCE: Duration = Duration::from_secs(5);

/// Dead letters that have been sorted, and are ready to be sent again.
pub struct Replayed {
    target: Arc<Statement>,
    batches: Vec<Batch>,
    /// Why each of the others is left as it is.
    pub skipped: Vec<String>,
}

#[derive(Deserialize)]
struct Letter {
    stream_id: Option<u64>,
    reason: String,
    record: Option<String>,
    record_base64: Option<String>,
    record_json: Option<String>,
    key: Option<Blob>,
    #[serde(default)]
    headers: Vec<(Blob, Blob)>,
    #[serde(default)]
    is_cut_short: bool,
}

struct Revived {
    value: Vec<u8>,
    key: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Vec<u8>)>,
}

impl<'a> Message<'a> for &'a Revived {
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

impl Revived {
    fn of(letter: &str, target: &Statement) -> Result<Self, String> {
        let Letter { stream_id, reason, record, record_base64, record_json, key, headers, is_cut_short } =
            serde_json::from_str(letter).map_err(|error| error.to_string())?;
        let (is, is_own) = (|other: Reason| reason == other.label(), stream_id == Some(target.id.0));
        let record = record_json.or(record).map(Blob::Text).or(record_base64.map(|base64| Blob::Bytes { base64 }));
        let record = record.filter(|_| !is(Reason::Lost) && !is(Reason::TooLarge));
        let record = record.ok_or_else(|| format!("a letter of the reason {reason} has no whole record"))?;
        let refusal = match target.source() {
            None if !is_own => "it is of an earlier statement of that name",
            None if is_cut_short => "its row was cut short",
            Some(_) if is(Reason::Undeliverable) => "it is a row, not an event",
            Some(_) if is_cut_short => "its record was cut short",
            Some(_) if is_own && is(Reason::Late) => "it would be late again; give `into` another stream",
            _ => {
                let headers =
                    headers.into_iter().map(|(name, value)| (name.into_bytes(), value.into_bytes())).collect();
                return Ok(Self { value: record.into_bytes(), key: key.map(Blob::into_bytes), headers });
            }
        };
        Err(refusal.to_owned())
    }

    /// Says why it would be a dead letter again.
    fn try_on(&self, decoder: &mut MessageDecoder, stream: &Statement, node: &Node) -> Result<(), String> {
        let mut values = vec![Value::Null; stream.definition.schema().columns.len()];
        let header = decoder.decode_into(self, Stamp { record_time: now(), ..Stamp::NONE }, &mut values);
        match header.map_err(|error| error.to_string())?.order.time {
            time if time > now().plus(node.shared.settings.most_ahead) => {
                Err(format!("its time, {time}, is still too far ahead"))
            }
            _ => Ok(()),
        }
    }
}

impl Replayed {
    /// The target is the letters' own statement, or for events any stream.
    pub fn sort<'a>(node: &Node, target: Arc<Statement>, letters: impl Iterator<Item = &'a str>) -> Self {
        let all: Vec<_> = letters.map(|letter| Revived::of(letter, &target)).collect();
        let mut decoder = target.source().map(|_| decoder_of(&target, &node.shared.settings.schemas));
        if let Some(decoder) = &mut decoder {
            // A letter whose schema does not come says so when it is tried.
            _ = decoder.prepare_within(&Vec::from_iter(all.iter().flatten()), SCHEMA_PATIENCE);
        }
        let (mut batches, mut skipped, mut last) = (Vec::<Batch>::new(), Vec::new(), None);
        for revived in &all {
            let mut tried = |it: &Revived| decoder.as_mut().map_or(Ok(()), |decoder| it.try_on(decoder, &target, node));
            match revived.as_ref().map_err(String::clone).and_then(|it| tried(it).map(|()| it)) {
                Err(cause) => skipped.push(cause),
                Ok(revived) => {
                    if last.replace((&revived.key, &revived.headers)) != Some((&revived.key, &revived.headers)) {
                        batches.push(batch_for(&target, revived));
                    }
                    batches.last_mut().into_iter().for_each(|batch| batch.push(&revived.value));
                }
            }
        }
        Self { target, batches, skipped }
    }

    pub fn count(&self) -> u64 {
        self.batches.iter().map(Batch::len).sum()
    }
}

fn batch_for(target: &Statement, revived: &Revived) -> Batch {
    if target.source().is_none() {
        return outgoing(target);
    }
    let mut batch = Batch::default();
    batch.set_beside(revived.key(), revived.headers());
    batch
}

impl Node {
    /// Returns once they are durable.
    pub async fn replay(&self, Replayed { target, batches, .. }: Replayed) -> Result<(), PublishError> {
        if batches.is_empty() {
            return Ok(());
        }
        if target.source().is_some() {
            self.await_room(&target).await?;
        }
        let operation = |batch| match (target.source(), target.export()) {
            (Some(_), _) => Operation::Append(crate::topic_of(&*self.shared.log, &target, 0), batch),
            (None, Some(topic)) => Operation::Export(topic.as_str().into(), batch),
            (None, None) => Operation::Append(Topic::Outbox(target.id.0), batch),
        };
        Ok(self.commit(batches.into_iter().map(operation).collect()).await?)
    }
}
