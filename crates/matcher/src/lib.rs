//! Finds the matches of many patterns in one ordered sequence of events.
//!
//! An event is looked up in two indexes: `clusters` leads to the subscriptions that it starts, and `waiting` to
//! the runs that it can move. Nothing else is visited, so its cost does not grow with the number of
//! subscriptions. The indexes only narrow the search: conditions are always evaluated on what they find.
//!
//! The set of matches is a function of the events. Their order within one event or deadline is not.

mod access;
mod agenda;
mod automaton;
mod clusters;
mod deadlines;
mod emit;
mod explain;
mod funnel;
mod index;
mod judge;
mod lookups;
mod matcher;
mod merged;
mod merging;
mod outcome;
mod recall;
mod roster;
mod runs;
mod search;
mod snapshot;
mod subscription;
mod trail;
mod waiting;

pub use explain::{AutomatonView, ClusterView, Edge};
pub use lookups::{MOST_AHEAD, Preview, Upcoming};
pub use matcher::{Footprint, Match, Matcher};
pub use snapshot::{MatcherState, StateMismatch};
pub use subscription::{Budget, Overrun, Shard, Subscription, Tag};
