//! What is computed over a key's past: windows, running functions and `EMIT CHANGES`.
//! Each type here is the state of one statement. It is plain data, stored as it is in a snapshot, so a change
//! to its fields needs a new snapshot format.

mod changes;
mod lane;
mod panes;
mod partial;
mod running;
mod windows;

pub use changes::Changes;
pub use running::RunningFunctions;
pub use windows::{Context, WindowRow, Windows};
