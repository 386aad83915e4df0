//! The deterministic core: statements and events in, rows out, state to and from a snapshot.
//! Nothing here reads a clock, starts a thread or does I/O, and no hash order reaches a row.
//!
//! A [`Catalog`] turns CEPSL into [`Change`]s, and an [`Engine`] applies them and runs the statements.
//! [`PartitionTime`], [`LiveTime`] and [`Router`] are the decisions that are made before an engine sees an event.

mod advance;
mod catalog;
mod engine;
mod errand;
mod feed;
mod gate;
mod grid;
mod inbox;
mod inspect;
mod lineage;
mod live_time;
mod marks;
mod operator;
mod output;
mod rank;
mod readers;
mod router;
mod row;
mod snapshot;
mod stage;

pub use advance::Advance;
pub use catalog::{
    Authority, Catalog, Change, Ground, Outcome, Proposal, Refusal, Replay, Statement, Status, StoredChange,
    Suspension, Timeline, Venue,
};
pub use engine::Engine;
pub use errand::{Errand, Specialists};
pub use feed::Turn;
pub use grid::{Cell, Grid};
pub use inspect::{Funnel, Load};
pub use lineage::Lineage;
pub use live_time::{Escrow, LiveTime, PartitionTime, Promise, Timeliness};
pub use marks::Marks;
pub use operator::Specialty;
pub use output::{Forward, Output};
pub use router::Router;
pub use row::Row;
pub use snapshot::RestoreError;
pub use surmise_matcher::{Budget, Overrun};
