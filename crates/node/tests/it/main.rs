//! Tests of a node over a log that fails on demand, and of the layering of its modules.

mod faults;
mod faulty_log;
mod layers;
