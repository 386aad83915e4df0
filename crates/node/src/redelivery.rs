//! Gives dead letters another chance: events to a stream, and rows to where their statement sends them.

use std::sync::Arc;

use serde::Deserialize;
use surmise_engine::Statement;
use surmise_format::{Decoder, Record, Stamp};
use surmise_log::{Batch, Operation, Topic};

use crate::dead_letter::Reason;
use crate::node::Node;
use crate::publish::PublishError;
use crate::shared::now;

/// Dead letters that have been sorted, and are ready to be sent again.
pub struct Replayed {
    target: Arc<Statement>,
    batch: Batch,
    /// Why each of the others is left as it is.
    pub skipped: Vec<String>,
}

#[derive(Deserialize)]
struct Letter {
    stream_id: Option<u64>,
    reason: String,
    record: Option<String>,
    record_json: Option<String>,
}

impl Replayed {
    /// The target is the letters' own statement, or for events any stream.
    pub fn sort<'a>(node: &Node, target: Arc<Statement>, letters: impl Iterator<Item = &'a str>) -> Self {
        let (mut batch, mut skipped) = (Batch::default(), Vec::new());
        let mut decoder = Decoder::new(target.definition.schema().clone());
        let horizon = now().plus(node.shared.settings.most_ahead);
        let mut revive = |letter: &str| {
            let Letter { stream_id, reason, record, record_json } =
                serde_json::from_str(letter).map_err(|it| it.to_string())?;
            let (is, is_own) = (|other: Reason| reason == other.label(), stream_id == Some(target.id.0));
            let record = record_json.or(record).filter(|_| !is(Reason::Lost) && !is(Reason::TooLarge));
            let record =
                record.ok_or_else(|| format!("a letter of the reason {reason} has no whole record as text"))?;
            match target.source() {
                None if !is_own => Err("it is of an earlier statement of that name".to_owned()),
                None => serde_json::from_str::<serde::de::IgnoredAny>(&record)
                    .map(|_| record)
                    .map_err(|_| "its row was cut short".to_owned()),
                Some(_) if is(Reason::Undeliverable) => Err("it is a row, not an event".to_owned()),
                Some(_) if is_own && is(Reason::Late) => {
                    Err("it would be late again; give `into` another stream".to_owned())
                }
                Some(_) => match decoder
                    .decode(&Record::json(record.as_bytes()), Stamp { record_time: now(), ..Stamp::NONE })
                {
                    Ok(event) if event.time() > horizon => {
                        Err(format!("its time, {}, is still too far ahead", event.time()))
                    }
                    decoded => decoded.map(|_| record.replace(['\r', '\n'], " ")).map_err(|error| error.to_string()),
                },
            }
        };
        for letter in letters {
            match revive(letter) {
                Ok(record) => batch.push(record.as_bytes()),
                Err(cause) => skipped.push(cause),
            }
        }
        Self { target, batch, skipped }
    }

    pub fn count(&self) -> u64 {
        self.batch.len()
    }
}

impl Node {
    /// Returns once they are durable.
    pub async fn replay(&self, Replayed { target, mut batch, .. }: Replayed) -> Result<(), PublishError> {
        if batch.is_empty() {
            return Ok(());
        }
        batch.key = target.query().map(|_| target.name().into());
        let operation = match (target.source(), target.export()) {
            (Some(_), _) => {
                self.await_room(&target).await?;
                Operation::Append(crate::topic_of(&*self.shared.log, &target, 0), batch)
            }
            (None, Some(topic)) => Operation::Export(topic.as_str().into(), batch),
            (None, None) => Operation::Append(Topic::Outbox(target.id.0), batch),
        };
        Ok(self.commit(vec![operation]).await?)
    }
}
