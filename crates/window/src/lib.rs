//! What is computed over a key's past: windows, episodes, running functions, `EMIT CHANGES` and `THROTTLE`.
//! Each type here is the state of one statement. It is plain data, stored as it is in a snapshot, so a change
//! to its fields needs a new snapshot format.

mod changes;
mod during;
mod episodes;
mod lane;
mod panes;
mod partial;
mod ranks;
mod running;
mod throttle;
mod windows;

pub use changes::Changes;
pub use episodes::Episodes;
pub use running::RunningFunctions;
pub use throttle::Throttle;
pub use windows::{Context, WindowRow, Windows};
