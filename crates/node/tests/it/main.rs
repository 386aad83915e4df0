//! Nodes over a log that misbehaves, or that they share.

mod faults;
mod faulty_log;
