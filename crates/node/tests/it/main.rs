//! Tests of a node over a log that fails on demand.

mod faults;
mod faulty_log;
