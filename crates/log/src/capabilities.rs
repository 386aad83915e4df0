//! The ways in which logs differ. A node asks for the difference that matters to it, and never for the kind of log.

use std::sync::Arc;

use crate::{GridSize, Topic};

/// What is fixed about a log for as long as it is open.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// The size of the grid that the log was created for.
    pub first_grid: GridSize,
    pub max_record_bytes: usize,
    /// Tells this log from others that read the same user topics. `None` if no other can.
    pub name: Option<String>,
    /// Whether other nodes may use the log at the same time.
    pub has_peers: bool,
    /// Whether streams read, and statements write, topics that belong to users. Anyone may then publish to a stream,
    /// choose a record's timestamp, add partitions, or delete a topic and create it again.
    pub has_user_topics: bool,
    /// The log's internal topics, which no statement may name.
    pub own_topics: Vec<Arc<str>>,
    /// Whether all topics share this node's disk under one limit. The node must then apply retention itself, and slow
    /// down the publishers of streams that it reads too slowly.
    pub is_on_local_disk: bool,
    /// Set if statements share this many partitions for their rows, and one for their webhooks. Retention then goes by
    /// partition, whoever wrote the rows.
    pub output_partitions: Option<u32>,
}

impl Capabilities {
    /// The number of the shared partition that holds a statement's topic, if it is in one.
    pub fn shared_partition(&self, topic: &Topic) -> Option<u32> {
        let count = self.output_partitions?;
        match *topic {
            Topic::Output(id) => Some((id % u64::from(count)) as u32),
            Topic::Outbox(_) => Some(count),
            _ => None,
        }
    }

    /// The topic that holds one partition of a stream's events, given the stream's id and its `topic` option.
    pub fn source(&self, stream: u64, topic: &str, partition: u32) -> Topic {
        if self.has_user_topics { Topic::User(topic.into(), partition) } else { Topic::Source(stream) }
    }
}
