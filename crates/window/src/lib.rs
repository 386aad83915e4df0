//! The operators that compute over a key's past: windows, episodes, running functions, `EMIT CHANGES` and `THROTTLE`.
//!
//! Each public state type belongs to one statement, and starts as its `Default`. The engine gives it the statement's
//! events or rows in order, with the parts of the statement's plan that it needs, and checks its `state_size` against
//! the budget. [`Windows`] and [`Episodes`] also give rows as time passes: the engine calls `advance` with the
//! watermark, and `next_due` says when that next has work.
//!
//! The state is plain data that is stored as it is in snapshots, so a change to its fields needs a new snapshot format.

mod alternatives;
mod changes;
mod during;
mod episode_worlds;
mod episodes;
mod key_state;
mod panes;
mod partial;
mod percentile;
mod ranking;
mod running;
mod throttle;
mod windows;

pub use changes::Changes;
pub use episodes::{Episodes, Instant};
pub use running::RunningFunctions;
pub use throttle::Throttle;
pub use windows::{WindowContext, WindowRow, Windows};
