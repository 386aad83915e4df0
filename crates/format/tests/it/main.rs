//! Tests of reading and writing JSON and CSV, through the public API of the crate.

mod encodings;
mod fields;
mod files;
mod fuzz;
mod harness;
mod lenient;
mod writing;
