//! The actors. Each is a [`Worker`](surmise_dataflow::Worker) in a supervised host, with a bounded mailbox and a thread
//! of its own, and is owned through an [`ActorHandle`]. Batches travel through the log, so a message only tells the
//! worker to take a step.
//!
//! The dispatcher, the matcher and the coordinator are in `surmise_dataflow`, and the other workers are here.

pub(crate) mod catalog_manager;
pub(crate) mod committer;
mod context;
pub(crate) mod edge_controller;
mod host;
mod reports;
mod retention;
pub(crate) mod webhook_sink;

pub(crate) use context::dataflow_context;
pub(crate) use host::ActorHandle;
