//! `CREATE MODEL`: a dynamic Bayesian network with fuzzy evidence, which takes one exact step for each event.
//! Reads no clock. A step costs what the model's junction tree does, whatever came before it.

mod chain;
mod circuit;
mod combine;
mod evidence;
mod layout;
mod network;
mod portrait;
mod predictor;
mod tables;
mod wide;

pub use combine::{CombineError, Part, combine};
pub use portrait::{Belief, LearnedRows, Portrait};
pub use predictor::{Context, Predictor};
pub use tables::states_in_row;
