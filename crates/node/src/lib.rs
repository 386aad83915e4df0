//! A running node: the actors that carry batches between a [`surmise_log::Log`] and the engine.
//!
//! ```text
//! publishers ─► source topics ─► dispatchers ── events ──► shard logs ─► matchers ─► output topics ─► readers
//!                                   ▲ │                        ▲   ▲         │
//!                             plans │ ▼ progress               │   └─────────┘ derived rows
//! admin API ─► catalog log ─►   coordinator ── watermarks, ────┘
//!                                              barriers
//! ```
//!
//! The server calls [`Node::start`], serves requests through the other methods of [`Node`], and ends with
//! [`Node::stop`]. Every node runs a catalog manager and a committer. The log also assigns task slots to the node. Each
//! task slot runs a dispatcher and a matcher, and task slot 0 adds the coordinator, the edge controller and the
//! webhook sink.
//!
//! An actor can rebuild all its state from the log, and commits its output and its position in one transaction. So
//! recovery is the same for a failed actor, a killed process and a reassigned task slot: the actor starts again.

mod actors;
mod admission;
mod author;
mod catalog_log;
mod changes;
mod dead_letter;
mod dead_letter_replay;
mod error;
mod frame;
mod history;
mod inspect;
mod lineage;
mod metadata;
mod metrics;
mod node;
mod payloads;
mod peer_exchange;
mod peer_messages;
mod publish;
mod rate_meter;
mod reading;
mod records;
mod replay_address;
mod sample;
mod settings;
mod shared;
mod status;
mod suspensions;
mod task_slots;
mod topic_prefixes;
mod trial;
mod webhook;

use surmise_engine::Statement;
use surmise_lang::plan::Source;
use surmise_log::{Log, Topic};

pub use actors::catalog_manager::{Action, ActionOutcome, CreateOutcome};
pub use actors::webhook_sink::WebhookProgress;
pub use changes::ChangeError;
pub use dead_letter::DeadLetterReason;
pub use dead_letter_replay::DeadLetterReplay;
pub use error::NodeError;
pub use inspect::StatementStats;
pub use lineage::{CellLineage, span_in};
pub use metrics::Metrics;
pub use node::Node;
pub use payloads::{JsonViewer, LogMessage};
pub use publish::{
    BadRecord, BodyBudget, BodyFormat, IdempotencyKey, MAX_BAD_RECORDS, Publication, PublishError, PublishOutcome,
};
pub use rate_meter::Rates;
pub use reading::TopicWatcher;
pub use replay_address::{ReplayAddress, was_rejected};
pub use settings::{Objectives, Settings};
pub use shared::now;
pub use status::{CellView, ClusterView, NodeView, PartitionView};
pub use trial::TrialOutcome;
pub use webhook::{HostRule, WebhookSettings};

/// The topic that holds a query's rows, or one partition of a source's events. A query ignores `partition`.
fn topic_of(log: &dyn Log, statement: &Statement, partition: u32) -> Topic {
    match statement.source() {
        Some(source) => log.source(statement.original().0, &source.topic, partition),
        None => Topic::Output(statement.id.0),
    }
}

/// The options of a statement that the caller knows to be a source stream.
fn source_of(stream: &Statement) -> &Source {
    stream.source().expect("only a source is read or watched")
}
