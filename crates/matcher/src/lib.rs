//! Finds the matches of many patterns in one ordered sequence of events. The engine drives a [`Matcher`], whose doc
//! gives the order of calls and an event's way through it.
//!
//! The words used here:
//!
//! - A **subscription** is one pattern with its constants. A pattern has **steps**, and a step has one or more
//!   **members**, each a stream with a condition. A condition's **guard** is the part that reads only the event.
//! - A **run** is a partial match. It **binds** an event to a member, or skips it. Its **history** is the events that
//!   it has bound, and its **registers** are the values of those events that later conditions read.
//! - A **start** is the first event of a match. Merged runs may stand for many starts.
//!
//! Each event probes two indexes. The start index (`predicate_groups`) gives the subscriptions for which the event may
//! start a run, and the waiting index (`waiting`) gives the runs that it may move. Nothing else is visited, so an
//! event's cost does not grow with the number of subscriptions. Both leave the guards that test text to a text index
//! (`text_index`).
//!
//! The set of matches is a function of the events. The order of the matches of one event or deadline is not.

mod access;
mod automaton;
mod budget;
mod count_caps;
mod deadlines;
mod emit;
mod evaluate;
mod explain;
mod guard;
mod index;
mod lookups;
mod matcher;
mod memory;
mod merge_policy;
mod meter;
mod multi_start;
mod pending;
mod predicate_groups;
mod probe;
mod related;
mod runs;
mod saver;
mod search;
mod shared_buffer;
mod shares;
mod side_state;
mod skip;
mod snapshot;
mod state_writer;
mod step_counts;
mod subscribe;
mod subscription;
mod table;
mod text_index;
mod timer_queue;
mod waiting;

pub use budget::{Budget, Overrun};
pub use explain::{AutomatonView, Edge, PredicateGroupView};
pub use matcher::{Match, Matcher, MatcherStats, RunState};
pub use meter::{Activity, Instance, Meter, Samples};
pub use probe::{MAX_PROBE_BATCH, ProbeBatch, UpcomingEvent};
pub use shares::Heirs;
pub use snapshot::{Loader, MatcherState, StateMismatch};
pub use subscription::{Shard, Subscription, Tag};
pub use table::{EarlierEvents, Entry, SharedTable, Table};
pub use text_index::AtomMap;
