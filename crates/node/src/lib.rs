//! A running node: actors that carry batches between a [`surmise_log::Log`] and the engine.
//!
//! ```text
//! publishers ─► source topics ─► dispatcher ─► row logs ─► matchers ─► output topics ─► readers
//! admin API ─► keeper ─► catalog log ──┘                ▲      └─ derived rows, marks ─┐
//!                                                       └──────────────────────────────┘
//! ```
//!
//! All that an actor knows can be read again from the log, and all that it writes goes through the committer in
//! one transaction with its position. So an actor that fails, or a process that is killed, just starts again.

mod actors;
mod dead_letter;
mod error;
mod frame;
mod history;
mod metrics;
mod node;
mod publish;
mod settings;
mod shared;

pub use actors::keeper::{Created, Removal};
pub use error::NodeError;
pub use metrics::Metrics;
pub use node::{Counts, Node};
pub use publish::{BadRecord, BodyFormat, Publication, PublishError};
pub use settings::Settings;
pub use shared::now;
