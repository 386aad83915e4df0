//! The data path: the workers that carry events from source topics to committed rows.
//!
//! ```text
//! source topics ─► dispatchers ── batches ──► shard logs ─► cells ── one transaction ──► rows, dead letters
//!                      ▲ │                      ▲    ▲        │
//!                plans │ ▼ progress             │    └────────┘ derived rows
//! catalog ───────► coordinator ── barriers, ────┘
//!                                 idle time
//! ```
//!
//! A [`Worker`] is a state machine. It is given the time, reads no clock, does no I/O, and leaves what it wants done in
//! an [`Io`]. A node runs each worker on a thread of its own, and the simulator runs a whole cluster on one.
//!
//! A worker can rebuild all its state from the log. So recovery is the same for a failed worker, a killed process and
//! a reassigned task slot: the worker starts again.

mod cell;
mod context;
mod coordinator;
mod dead_letter;
mod dispatcher;
mod entries;
mod error;
mod frame;
mod history;
mod io;
pub mod kept;
mod metadata;
mod payloads;
pub mod records;
mod replay_address;
mod report;
mod rerun;
mod resources;
mod role;
mod runner;
mod table;

pub use cell::{CellQuery, CellReply, Matcher, ORDERS_KEY, Reach, StatementCounts, Usage, UsageReport, lineage_json};
pub use context::{Batching, Context, NodeState, Settings};
pub use coordinator::{Coordinator, MAX_LEAD, first_needed_offsets, offsets_at_birth};
pub use dead_letter::{
    BadValueReport, DeadLetter, DeadLetterReason, DeadLetters, RecordExtras, RecordOrigin, TextOrBytes,
};
pub use dispatcher::Dispatcher;
pub use entries::{DELETION_HEADER, deletion_decoder};
pub use error::NodeError;
pub use history::CatalogHistory;
pub use io::{Effects, FeedHandle, Io, Now, Pending, Query, Refused, Worker};
pub use metadata::{
    APPLIED, COMPLETIONS, CellSuspensions, Completion, GRID_CHOICE, GridChoice, LAYOUT, LOADS, Layout, MAX_CELLS,
    PROGRESS, PartitionProgress, PartitionStart, READINGS, READY, RESCALE, Reading, SOURCE_PLANS, START_TIMES,
    SUPPRESSED_STREAMS, SUSPENSIONS, SourcePlan, due_steps, size_of_grid, task_slot_of,
};
pub use payloads::{
    ASSIGNED_HEADER, LogMessage, SPREAD_HEADER, decoder_of, has_record_time, outgoing_batch, row_appends, row_id,
    schema_file, source_of, topic_of,
};
pub use replay_address::{ADDRESS_HEADER, REPORTED_HEADER, ReplayAddress, UNCHANGED_HEADER, was_rejected};
pub use report::{CellLoad, CellTotals, EventCounts, Report};
pub use rerun::{Ranges, Rerun};
pub use resources::{Allowance, Memory, Resources, TIGHT_PERCENT};
pub use role::Role;
pub use runner::{Runner, TICK_INTERVAL};
pub use table::{Table, TableKey};
