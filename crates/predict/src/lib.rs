//! The operators that learn: models, and forecasts of patterns. Neither reads a clock.
//!
//! A [`Predictor`] runs one `CREATE MODEL`, a dynamic Bayesian network with fuzzy evidence, by exact inference. A step's
//! cost is set by the model's junction trees, and not by the events before it. The API reads beliefs and learned tables
//! with [`Predictor::view`]. A [`Forecaster`] runs one `FORECAST`. [`combine`] is separate: it makes the text of one
//! model out of two.

mod chain;
mod circuit;
mod combine;
mod evidence;
mod forecaster;
mod format_1;
mod inference;
mod key_state;
mod layout;
mod means;
mod network;
mod predictor;
mod rows;
mod view;
mod wide_float;

pub use combine::{CombineError, CombineInput, combine};
pub use evidence::{LeftOut, Omission, state_of};
pub use forecaster::{Checkpoint, ForecastContext, Forecaster};
pub use format_1::Format1Predictor;
pub use key_state::Omissions;
pub use predictor::{ModelContext, Predictor};
pub use rows::ModelRow;
pub use view::{Belief, LearnedDistributions, ModelView, Subject};
