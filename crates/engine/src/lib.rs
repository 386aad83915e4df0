//! The deterministic core of Surmise: statements and events go in, rows come out, and state goes to and from snapshots.
//! Nothing here reads a clock, starts a thread or does I/O, and no hash order reaches a row.
//!
//! The caller connects four types, each of which documents its order of calls:
//!
//! 1. A [`Catalog`] checks CEPSL text and turns it into a [`Change`]. The caller applies every change, in order, to the
//!    catalog and to each of the other three types.
//! 2. [`LiveTime`] decides how far event time has come on live streams, and produces [`Watermarks`]. A caller that
//!    knows its watermarks, as from a file, does without it.
//! 3. A [`Router`] says which shards of a [`Grid`] need an event. A caller with a single engine does without it.
//! 4. An [`Engine`] runs the statements of one cell of the grid. It takes events and watermarks, and writes rows to an
//!    [`Output`]. The `Driver` of `surmise-runtime` gives it those in order.

mod advance;
mod apply;
mod catalog;
mod catch_up;
mod column_readers;
mod engine;
mod feed;
mod finish;
mod gate;
mod grid;
mod inbox;
mod input_end;
mod inspect;
mod job;
mod lineage;
mod live_time;
mod operator;
mod output;
mod rank;
mod readers;
mod router;
mod row;
mod snapshot;
mod stage;
mod tables;
mod tally;
mod tenure;
mod text_gate;
mod usage;
mod watermark;

pub use advance::Advance;
pub use catalog::{
    Authority, Catalog, CatchUp, CatchUpChange, CatchUpId, CatchUpSteps, Change, Environment, Needs, Outcome, Part,
    Proposal, Refusal, RefusalKind, Replay, Statement, Status, StoredChange, Suspension, Target, Timeline,
};
pub use catch_up::{Offsets, Round};
pub use column_readers::{ColumnReaders, Loss};
pub use engine::Engine;
pub use feed::FeedOrder;
pub use grid::{Cell, Grid, Overlap};
pub use inspect::{DivertedMatch, EngineStats, StepCounts};
pub use job::{Job, JobPool};
pub use lineage::{Lineage, MAX_LINEAGE_DATA_BYTES};
pub use live_time::{
    ApiHandling, BatchTimes, CLOCK_TOLERANCE, Completeness, LiveTime, PartitionProfile, PartitionReport, PartitionTime,
    PartitionWatermark, ReaderState, SILENCE, Settler, SourceReport, Timeliness, WatermarkHoldback, learned_idle,
};
pub use operator::JobKind;
pub use output::{Forward, Output};
pub use router::Router;
pub use row::Row;
pub use snapshot::{RestoreError, Restoring, Share, SnapshotHead, SnapshotInput};
pub use surmise_matcher::{Activity, Budget, Entry, Instance, Meter, Overrun, Samples, Table as EntryTable};
pub use usage::CopiedBytes;
pub use watermark::Watermarks;
