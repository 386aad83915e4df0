//! What publishing adds for a looked-up stream: deleting its entries, and waiting until its tables have what was sent.

use std::sync::Arc;
use std::time::Duration;

use surmise_dataflow::{DELETION_HEADER, NodeError, SOURCE_PLANS, deletion_decoder, source_of, topic_of};
use surmise_engine::Statement;
use surmise_format::{Record, RecordContext};
use surmise_lang::plan::{LookupTable, lookup_key};
use surmise_log::{Batch, OffsetSpec, Operation};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::PublishError;
use crate::node::Node;

/// The records are stored whatever becomes of the wait, so a stalled dispatcher must not fail their request.
const DISPATCH_TIMEOUT: Duration = Duration::from_secs(2);

impl Node {
    /// Waits until all that the stream has now is in the shard logs.
    pub(crate) async fn await_dispatch(&self, stream: &Arc<Statement>) -> Result<(), NodeError> {
        let (shared, own) = (self.shared.clone(), stream.clone());
        let find_ends = move || Ok::<_, NodeError>(shared.log.offsets(&shared.read_topics(&own)?, OffsetSpec::End)?);
        let ends = spawn_blocking(find_ends).await.map_err(|_| NodeError::Panic)??;
        let Some(plan) = SOURCE_PLANS.get(self.shared.metadata(), stream.id)? else { return Ok(()) };
        for (partition, end) in (0..plan.partitions.len() as u32).zip(ends) {
            while plan.progress(self.shared.metadata(), stream.id, partition)?.offset < end {
                sleep(Duration::from_millis(3)).await;
            }
        }
        Ok(())
    }

    /// If the stream is looked up, waits until an event that is published next would find its entries.
    pub(super) async fn await_tables(&self, stream: &Arc<Statement>) {
        let is_a_table = self.shared.view.column_readers.read().is_a_table(stream.id);
        if is_a_table && !matches!(timeout(DISPATCH_TIMEOUT, self.await_dispatch(stream)).await, Ok(Ok(()))) {
            tracing::warn!(stream = stream.name(), "entries are stored, but have yet to reach their tables");
        }
    }

    /// Deletes, in each table of the stream, the entry whose key has these values of its columns. Returns a warning for
    /// each table whose key they do not make up.
    pub async fn delete_entry(
        &self,
        stream: &Arc<Statement>,
        columns: &[(String, String)],
    ) -> Result<Vec<String>, PublishError> {
        let refuse = |cause: String| Err(PublishError::Unreadable(cause));
        let schema = stream.definition.schema();
        let mut fields = serde_json::Map::new();
        for (name, value) in columns {
            let Some(column) = schema.find(name) else {
                return refuse(format!("`{}` has no column `{name}`", stream.name()));
            };
            if fields.insert(schema.columns[column].name.to_string(), value.as_str().into()).is_some() {
                return refuse(format!("`{name}` is given twice, and a request deletes one entry"));
            }
        }
        let json = serde_json::Value::Object(fields).to_string();
        let event = match deletion_decoder(stream).decode(&Record::json(json.as_bytes()), RecordContext::NONE) {
            Ok(_) if columns.is_empty() => {
                return refuse("name the entry by its key's columns, as in ?card=c1".to_owned());
            }
            Ok(event) => event,
            Err(cause) => return refuse(cause.to_string()),
        };
        let tables = Vec::from_iter(self.catalog().tables().filter(|table| table.input.id == stream.id).cloned());
        let is_given = |column: &usize| !event.values()[*column].is_null();
        let is_missed = |table: &&LookupTable| {
            !table.key.iter().flat_map(|part| part.columns()).all(is_given)
                || lookup_key(&table.key, event.values()).is_none()
        };
        let key_of = |table: &LookupTable| Vec::from_iter(table.key.iter().map(|part| part.text(schema))).join(", ");
        let mut missed = Vec::from_iter(tables.iter().filter(is_missed).map(key_of));
        if !tables.is_empty() && missed.len() == tables.len() {
            return refuse(format!(
                "`{}` is looked up by ({}), so give a value for each of those columns",
                stream.name(),
                missed[0]
            ));
        }
        // With the value as its key, the tombstone also serves Kafka's compaction of a topic that is keyed by it.
        let record_key = if let [(_, only)] = columns { only } else { &json };
        let tombstone = Batch::tombstone(record_key.as_bytes(), [(DELETION_HEADER, json.as_bytes())].into_iter());
        let log = self.shared.log.capabilities();
        let operation = if log.has_user_topics {
            Operation::Export(source_of(stream).topic.as_str().into(), tombstone)
        } else {
            Operation::Append(topic_of(log, stream, 0), tombstone)
        };
        self.await_capacity(stream).await?;
        self.commit(vec![operation]).await?;
        self.await_tables(stream).await;
        if tables.is_empty() {
            return Ok(vec![format!(
                "no statement reads `{}` as a table yet, so the deletion holds only for one that will",
                stream.name()
            )]);
        }
        missed.sort();
        missed.dedup();
        Ok(missed
            .iter()
            .map(|key| format!("lookups by ({key}) still find the entry; give those columns too"))
            .collect())
    }
}
