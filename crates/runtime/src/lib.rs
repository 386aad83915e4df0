//! Drives engines. A [`Driver`] gives one engine its events and watermarks, in order and in bounded slices. The module
//! `parallel`, behind the feature of that name, runs a program over files on several threads, with a driver for each
//! shard.

mod cell_driver;
mod driver;
#[cfg(feature = "parallel")]
pub mod parallel;

pub use cell_driver::{Barrier, CellDriver, CellHead, CellShare};
pub use driver::Driver;
