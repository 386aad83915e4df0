//! The operator of `CREATE MODEL`: a dynamic Bayesian network with fuzzy evidence, which takes one exact inference step
//! for each event. It reads no clock. A step's cost is set by the model's junction tree, and not by the events before
//! it.
//!
//! The engine keeps one [`Predictor`] for each model, and calls [`Predictor::step`] for each event in order. The API
//! reads beliefs and learned tables with [`Predictor::view`]. [`combine`] is separate: it makes the text of one model
//! out of two.

mod chain;
mod circuit;
mod combine;
mod evidence;
mod layout;
mod network;
mod predictor;
mod tables;
mod view;
mod wide_float;

pub use combine::{CombineError, CombineInput, combine};
pub use predictor::{ModelContext, Predictor};
pub use tables::states_of_entry;
pub use view::{Belief, LearnedDistributions, ModelView};
