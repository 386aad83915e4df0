//! Drives engines. A [`Driver`] gives one engine its events and watermarks, in order and in bounded slices.

mod driver;

pub use driver::Driver;
