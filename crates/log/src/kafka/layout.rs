//! A cluster's internal topics: how they are created, and which partition holds what. Each topic's name is the
//! cluster's name, a dot and a suffix. The suffixes are part of the stored format.

use std::cell::Cell;
use std::sync::Arc;

use super::brokers::{Brokers, TopicPartition};
use super::settings::MIN_MESSAGE_BYTES;
use crate::{GridSize, LogError, MetadataKey, OffsetSpec, RECEIPT_TTL, Topic, WriterScope};

/// The version of the topics and of all that is in them. A build refuses a cluster of a later format.
pub(super) const FORMAT: u64 = 2;
const DEFAULT_GRID_SIZE: GridSize = GridSize { shards: 4, statement_groups: 1 };
/// The header that each record of the matches, filters and webhooks topics has: its statement's id, in decimal.
pub(super) const STATEMENT_HEADER: &str = "surmise-statement";

/// How long a topic keeps its records.
#[derive(Clone, Copy)]
enum RetentionPolicy {
    /// Records stay until an actor trims them.
    UntilTrimmed,
    Compacted,
    /// Records stay within the operator's limits of time and size.
    Configured,
    ReceiptTtl,
}

/// The names and sizes of a cluster's topics. The log calls `ensure_topics`, reads the stored grid size from the
/// metadata, and passes that to `restore` if there is one.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) first_grid: GridSize,
    /// The number of partitions that the matches topic first had. Partitions that are added later stay empty, so that
    /// no cursor changes its meaning.
    pub(super) matches_partitions: u32,
    /// The largest message that all of these topics accept.
    pub(super) max_message_bytes: usize,
    catalog: Arc<str>,
    /// The shard logs, one in each partition.
    shard_logs: Arc<str>,
    snapshots: Arc<str>,
    /// The rows of all statements.
    matches: Arc<str>,
    dead_letters: Arc<str>,
    filters: Arc<str>,
    webhooks: Arc<str>,
    /// The metadata store.
    metadata: Arc<str>,
    receipts: Arc<str>,
    /// An empty topic with a partition for each task slot of the first grid, which the consumer group assigns.
    task_slots: Arc<str>,
}

impl Layout {
    /// Creates the topics that are missing. If nodes race with different grids, the first to create each topic decides
    /// its size.
    pub(super) fn ensure_topics(brokers: &Brokers) -> Result<Self, LogError> {
        check_no_state_topic_is_missing(brokers)?;
        let wanted = brokers.settings.requested_grid.or(DEFAULT_GRID_SIZE);
        let max_message_bytes = &Cell::new(brokers.settings.max_message_bytes());
        let ensure =
            |suffix, partitions, policy| ensure_internal_topic(brokers, max_message_bytes, suffix, partitions, policy);
        let (shard_logs, shard_count) = ensure("rows", wanted.shards, RetentionPolicy::UntilTrimmed)?;
        let (task_slots, cells) = ensure("seats", shard_count * wanted.statement_groups, RetentionPolicy::Configured)?;
        let (matches, matches_partitions) = ensure("matches", cells, RetentionPolicy::Configured)?;
        // The three topics above decide the sizes. An existing one of the others must be large enough for them.
        let ensure_at_least = |suffix, partitions, policy| match ensure(suffix, partitions, policy)? {
            (name, found) if found < partitions => {
                Err(LogError::Settings(format!("the topic {name} has {found} partitions, but needs {partitions}")))
            }
            (name, _) => Ok(name),
        };
        Ok(Self {
            first_grid: GridSize { shards: shard_count, statement_groups: (cells / shard_count).max(1) },
            matches_partitions,
            catalog: ensure_at_least("catalog", 1, RetentionPolicy::UntilTrimmed)?,
            snapshots: ensure_at_least("snapshots", cells, RetentionPolicy::UntilTrimmed)?,
            dead_letters: ensure_at_least("dead-letters", 1, RetentionPolicy::Configured)?,
            filters: ensure_at_least("filters", 1, RetentionPolicy::Configured)?,
            webhooks: ensure_at_least("webhooks", 1, RetentionPolicy::Configured)?,
            metadata: ensure_at_least("positions", metadata_partition_count(cells), RetentionPolicy::Compacted)?,
            receipts: ensure_at_least("receipts", 1, RetentionPolicy::ReceiptTtl)?,
            max_message_bytes: max_message_bytes.get(),
            shard_logs,
            matches,
            task_slots,
        })
    }

    /// Gives the topics the partitions that a grid needs. Returns the topic of its task slots. A topic cannot lose
    /// partitions, and a group would assign the spare ones too, so each number of task slots has a topic of its own.
    pub(super) fn make_room(&self, brokers: &Brokers, grid: GridSize) -> Result<Arc<str>, LogError> {
        let cells = grid.cells();
        brokers.ensure_partitions(&self.metadata, metadata_partition_count(cells))?;
        brokers.ensure_partitions(&self.snapshots, cells)?;
        brokers.ensure_partitions(&self.shard_logs, grid.shards)?;
        if cells == self.first_grid.cells() {
            return Ok(self.task_slots.clone());
        }
        let (max_bytes, suffix) = (Cell::new(self.max_message_bytes), format!("seats-{cells}"));
        let (topic, _) = ensure_internal_topic(brokers, &max_bytes, &suffix, cells, RetentionPolicy::Configured)?;
        brokers.ensure_partitions(&topic, cells).map(|()| topic)
    }

    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        [
            &self.catalog,
            &self.shard_logs,
            &self.snapshots,
            &self.matches,
            &self.dead_letters,
            &self.filters,
            &self.webhooks,
            &self.metadata,
            &self.receipts,
            &self.task_slots,
        ]
        .map(Arc::clone)
        .into()
    }

    /// Encodes the format and the sizes for the metadata store. They are stored because an operator can add partitions,
    /// after which the topics no longer show them.
    pub(super) fn encode(&self) -> Vec<u8> {
        let numbers = (FORMAT, self.first_grid.shards, self.first_grid.statement_groups, self.matches_partitions);
        postcard::to_stdvec(&numbers).expect("memory takes four numbers")
    }

    /// Replaces the sizes that were found from the topics with those that `encode` stored. Returns the stored format.
    pub(super) fn restore(&mut self, stored: &[u8]) -> Result<u64, LogError> {
        let damaged = |error| LogError::Store(format!("the cluster's shape is damaged: {error}"));
        let (found, rest) = postcard::take_from_bytes(stored).map_err(damaged)?;
        if found > FORMAT {
            return Err(LogError::FormatTooNew { found, newest: FORMAT });
        }
        (self.first_grid.shards, self.first_grid.statement_groups, self.matches_partitions) =
            postcard::from_bytes(rest).map_err(damaged)?;
        Ok(found)
    }

    /// Returns the Kafka partition that holds a topic. All of a statement's rows are in one partition, so that one
    /// offset is a cursor.
    pub(super) fn partition_of(&self, topic: &Topic) -> TopicPartition {
        match topic {
            Topic::Catalog => (self.catalog.clone(), 0),
            Topic::User(name, partition) => (name.clone(), *partition as i32),
            Topic::Shard(shard) => (self.shard_logs.clone(), *shard as i32),
            Topic::Output(id) => (self.matches.clone(), (id % u64::from(self.matches_partitions)) as i32),
            Topic::DeadLetters => (self.dead_letters.clone(), 0),
            Topic::Filters(_) => (self.filters.clone(), 0),
            Topic::Outbox(_) => (self.webhooks.clone(), 0),
            Topic::Snapshots(cell) => (self.snapshots.clone(), *cell as i32),
            Topic::Source(_) => unreachable!("only an embedded log names such a topic"),
        }
    }

    pub(super) fn receipts(&self) -> TopicPartition {
        (self.receipts.clone(), 0)
    }

    /// Returns the metadata partition of a writer. That of [`WriterScope::Node`] also holds the announcements.
    pub(super) fn metadata_partition(&self, scope: WriterScope) -> TopicPartition {
        let partition = match scope {
            WriterScope::Node => 0,
            WriterScope::Cluster { number } => 1 + number,
            WriterScope::TaskSlot { task_slot, number } => metadata_partition_count(task_slot) + number,
        };
        (self.metadata.clone(), partition as i32)
    }

    /// All the partitions that the metadata topic has now. Those of a larger grid's task slots keep their records.
    pub(super) fn metadata_partitions(&self, brokers: &Brokers) -> Result<Vec<TopicPartition>, LogError> {
        let count = brokers.partitions(&[&self.metadata])?[0].unwrap_or(0);
        Ok((0..count as i32).map(|partition| (self.metadata.clone(), partition)).collect())
    }
}

/// The metadata topic has a partition for announcements, and then one for each writer of the cluster and of the task
/// slots.
fn metadata_partition_count(task_slot_count: u32) -> u32 {
    1 + WriterScope::WRITERS_PER_CLUSTER + WriterScope::WRITERS_PER_TASK_SLOT * task_slot_count
}

/// Whether this metadata partition is that of a [lazily followed](WriterScope::LAZILY_FOLLOWED) writer.
pub(super) fn is_followed_lazily(partition: i32) -> bool {
    let index = (partition as u32).checked_sub(metadata_partition_count(0));
    index.is_some_and(|index| index % WriterScope::WRITERS_PER_TASK_SLOT == WriterScope::LAZILY_FOLLOWED)
}

/// Encodes the Kafka key of a record in the metadata topic.
pub(super) fn encode_metadata_key(key: MetadataKey) -> Vec<u8> {
    postcard::to_stdvec(&key.to_stored()).expect("memory takes three numbers")
}

pub(super) fn decode_metadata_key(key: &[u8]) -> Option<MetadataKey> {
    postcard::from_bytes(key).ok().map(MetadataKey::from_stored)
}

/// Fails if a topic with the cluster's state is missing while another has records. Creating the missing topic again,
/// empty, would repeat or lose rows.
fn check_no_state_topic_is_missing(brokers: &Brokers) -> Result<(), LogError> {
    let names = ["catalog", "rows", "snapshots", "positions"].map(|suffix| brokers.settings.name(suffix));
    let names = names.each_ref().map(String::as_str);
    let found = names.into_iter().zip(brokers.partitions(&names)?).filter(|(_, count)| *count > Some(0));
    let ends = brokers.offsets(&Vec::from_iter(found.map(|(name, _)| (name.into(), 0))), OffsetSpec::End)?;
    // Ask again, since another node may have created all the topics and begun to write in the meantime.
    let missing = names.into_iter().zip(brokers.partitions(&names)?).find(|(_, count)| *count == Some(0));
    match missing.filter(|_| ends.iter().any(|&end| end > 0)) {
        Some((name, _)) => Err(LogError::Settings(format!(
            "the topic {name} is missing from a cluster that has state; restore it, or delete the cluster's other topics too"
        ))),
        None => Ok(()),
    }
}

/// Creates a topic unless it exists, checks its configs, and returns its name and its number of partitions. Lowers
/// `max_message_bytes` to the topic's own limit.
fn ensure_internal_topic(
    brokers: &Brokers,
    max_message_bytes: &Cell<usize>,
    suffix: &str,
    partitions: u32,
    policy: RetentionPolicy,
) -> Result<(Arc<str>, u32), LogError> {
    let settings = &brokers.settings;
    let text = str::to_owned;
    // An existing topic must have these configs too. The defaults below apply only to a new topic.
    let required = match policy {
        RetentionPolicy::UntilTrimmed => {
            vec![("cleanup.policy", text("delete")), ("retention.ms", text("-1")), ("retention.bytes", text("-1"))]
        }
        RetentionPolicy::Compacted => vec![("cleanup.policy", text("compact"))],
        RetentionPolicy::Configured | RetentionPolicy::ReceiptTtl => vec![("cleanup.policy", text("delete"))],
    };
    // Kafka deletes and compacts only whole segments, and never the newest, so segments are kept small.
    let segment_bytes = |bytes: u64| ("segment.bytes", bytes.max(2 * settings.max_message_bytes() as u64).to_string());
    let defaults = match policy {
        RetentionPolicy::UntilTrimmed => vec![segment_bytes(64 << 20)],
        RetentionPolicy::Compacted => vec![
            segment_bytes(0),
            ("segment.ms", text("600000")),
            ("min.cleanable.dirty.ratio", text("0.1")),
            ("delete.retention.ms", text("3600000")),
        ],
        RetentionPolicy::Configured => vec![
            segment_bytes((settings.retention_bytes / 4).min(1 << 30)),
            ("retention.ms", settings.retention.as_millis().min(i64::MAX as u128).to_string()),
            ("retention.bytes", settings.retention_bytes.min(i64::MAX as u64).to_string()),
        ],
        RetentionPolicy::ReceiptTtl => vec![
            segment_bytes(64 << 20),
            ("segment.ms", text("600000")),
            // Twice as long, since the brokers' clocks may be ahead of the nodes'.
            ("retention.ms", (2 * RECEIPT_TTL).as_millis().to_string()),
            ("retention.bytes", (1_u64 << 30).to_string()),
        ],
    };
    let name = settings.name(suffix);
    let size_limit = ("max.message.bytes", settings.max_message_bytes().to_string());
    let count = brokers.ensure_topic(&name, Some(partitions), &[&required[..], &defaults, &[size_limit]].concat());
    let count = count.map_err(|error| match error {
        LogError::Refused(refusal) => LogError::Settings(refusal.to_string()),
        other => other,
    })?;
    // An operator may have created the topic with configs under which the broker would silently discard state.
    let found = brokers.topic_configs(&name);
    let topic_limit = found.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(usize::MAX);
    max_message_bytes.set(topic_limit.min(max_message_bytes.get()));
    if max_message_bytes.get() < MIN_MESSAGE_BYTES {
        return Err(LogError::Settings(format!(
            "the topic {name} needs a max.message.bytes of {MIN_MESSAGE_BYTES} or more"
        )));
    }
    match required.iter().find(|(key, value)| found.get(*key).is_some_and(|found| found != value)) {
        Some((key, value)) => {
            Err(LogError::Settings(format!("the topic {name} has {key}={}, but needs {value}", found[*key])))
        }
        None => Ok((name.into(), count)),
    }
}
