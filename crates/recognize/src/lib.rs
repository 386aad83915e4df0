//! Runs SQL's `MATCH_RECOGNIZE`. The engine passes a statement's events and watermarks to its [`Recognizer`].
//!
//! Each key is a `partition`, which buffers its `rows`. Its `search` looks for the most preferred match that starts
//! earliest. Once no better one can come, `output` makes the match's rows, and the search begins again where
//! `AFTER MATCH SKIP` says. Conditions and measures see a match through `reading`.

mod output;
mod partition;
mod reading;
mod recognizer;
mod rows;
mod search;

pub use output::RecognizedRow;
pub use recognizer::{Context, MAX_STEPS_AT_ONCE, MAX_THREADS, Recognizer};
