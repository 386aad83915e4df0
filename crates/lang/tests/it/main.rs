//! The tests of the language, through its public interface. `program` has the helpers that they share.

mod alerting;
mod diagnostics;
mod fuzz;
mod limits;
mod manual;
mod models;
mod monitors;
mod names;
mod operators;
mod program;
mod recoveries;
mod regexes;
mod timing;
mod values;
