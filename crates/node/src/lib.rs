//! A running node: actors that carry batches between a [`surmise_log::Log`] and the engine.
//!
//! ```text
//! publishers ─► source topics ─► dispatchers ── events ──► row logs ─► matchers ─► output topics ─► readers
//!                                   ▲ │                     ▲   ▲          │
//!                             plans │ ▼ progress            │   └──────────┘ derived rows
//! admin API ─► catalog log ─►    timekeeper ── marks, cuts ─┘
//! ```
//!
//! All that an actor knows can be read again from the log, and all that it writes is in one transaction with its
//! position. So an actor that fails, a process that is killed and a seat that moves all just start again.

mod actors;
mod admission;
mod author;
mod changes;
mod dead_letter;
mod error;
mod fold;
mod frame;
mod gossip;
mod history;
mod inspect;
mod meter;
mod metrics;
mod news;
mod node;
mod notes;
mod payloads;
mod publish;
mod reading;
mod records;
mod redelivery;
mod rehearsal;
mod sample;
mod seats;
mod settings;
mod shared;
mod status;
mod suspensions;
mod topic_prefixes;
mod webhook;

use surmise_engine::Statement;
use surmise_lang::plan::Source;
use surmise_log::{Log, Topic};

pub use actors::courier::Progress as WebhookProgress;
pub use actors::keeper::{Action, Created, Handling};
pub use changes::ChangeError;
pub use dead_letter::Reason;
pub use error::NodeError;
pub use inspect::Counts;
pub use meter::Rates;
pub use metrics::Metrics;
pub use node::Node;
pub use payloads::{Logged, Viewer};
pub use publish::{BadRecord, BodyBudget, BodyFormat, IdempotencyKey, Publication, PublishError, PublishOutcome};
pub use reading::Growth;
pub use redelivery::Replayed;
pub use rehearsal::Rehearsal;
pub use settings::{Objectives, Settings};
pub use shared::now;
pub use status::{CellView, ClusterView, NodeView, PartitionView};
pub use webhook::{HostRule, Webhooks};

/// Where a statement's rows are, or a partition of a stream's events.
fn topic_of(log: &dyn Log, statement: &Statement, partition: u32) -> Topic {
    match statement.source() {
        Some(source) => log.source(statement.original().0, &source.topic, partition),
        None => Topic::Output(statement.id.0),
    }
}

fn source_of(stream: &Statement) -> &Source {
    stream.source().expect("only a source is read or watched")
}
