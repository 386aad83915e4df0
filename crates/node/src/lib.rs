//! A running node: the actors that run the workers of [`surmise_dataflow`] over a [`surmise_log::Backend`], and the
//! methods that the API calls.
//!
//! The server calls [`Node::start`], serves requests through the other methods of [`Node`], and ends with
//! [`Node::stop`]. Every node runs a catalog manager and a committer. The log also assigns task slots to the node. Each
//! task slot runs a dispatcher and a matcher, and task slot 0 adds the coordinator, the edge controller and the
//! webhook sink.
//!
//! No modules of this crate import each other in a circle, which a test checks.

mod actors;
mod admission;
mod author;
mod catalog_log;
mod catch_ups;
mod changes;
mod clock;
mod dead_letter_replay;
mod grid_choice;
mod grid_memory;
mod health;
mod inspect;
mod job_pool;
mod kept_entries;
mod kept_since;
mod lineage;
mod metrics;
mod node;
mod peer_exchange;
mod peer_messages;
mod publish;
mod published_watermarks;
mod rate_meter;
mod reading;
mod rebuild;
mod sample;
mod settings;
mod shared;
mod source_offsets;
mod status;
mod stream_time;
mod suspensions;
mod task_slots;
mod timed_run;
mod topic_prefixes;
mod trial;
mod usage;
mod watchdog;
mod watcher;
mod webhook;

pub use actors::catalog_manager::{Action, ActionOutcome, CreateOutcome};
pub use actors::webhook_sink::WebhookProgress;
pub use catch_ups::{CatchUpPhase, CatchUpProgress};
pub use changes::{ActionReport, ChangeError};
pub use clock::now;
pub use dead_letter_replay::DeadLetterReplay;
pub use grid_choice::{MAX_STATEMENT_GROUPS, check_grid_size};
pub use inspect::StatementStats;
pub use lineage::{CellLineage, span_in};
pub use metrics::Metrics;
pub use node::Node;
pub use publish::{
    BadRecord, BodyBudget, BodyFormat, IdempotencyKey, MAX_BAD_RECORDS, Publication, PublishError, PublishOutcome,
};
pub use rate_meter::Rates;
pub use reading::JsonViewer;
pub use rebuild::{RebuildError, Rebuilt};
pub use settings::{Objectives, Settings};
pub use status::{CellView, ClusterView, NodeView, PartitionView};
pub use stream_time::{StreamTime, TimeHolder};
pub use surmise_dataflow::{
    DeadLetterReason, LogMessage, MAX_CELLS, Memory, NodeError, ReplayAddress, Usage, was_rejected,
};
pub use surmise_log::{LogError, RequestedGrid};
pub use trial::TrialOutcome;
pub use usage::Ranking;
pub use watchdog::resident_bytes;
pub use watcher::TopicWatcher;
pub use webhook::{HostRule, WebhookSettings};
