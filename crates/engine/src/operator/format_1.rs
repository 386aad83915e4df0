//! Reads an operator's state as format 1 stored it.

use serde::Deserialize;
use surmise_keyed::KeyExpiry;
use surmise_predict::Format1Predictor;
use surmise_ptmon::{Format1TimingMonitor, Joiner};
use surmise_recovery::Format1Recovery;
use surmise_spmon::ValueMonitor;
use surmise_window::{Changes, Episodes, RunningFunctions, Windows};

use super::OperatorState;
use super::filter::FilterState;
use super::model::ModelState;
use super::windows::WindowState;

#[derive(Deserialize)]
pub(crate) enum Format1State {
    Filter(RunningFunctions, Changes),
    Windows(Windows, Changes),
    Timing(Format1TimingMonitor),
    Join(Joiner),
    Model(Format1Predictor),
    Monitor(ValueMonitor),
    Recovery(Format1Recovery),
    Episode(Episodes),
}

impl From<Format1State> for OperatorState {
    fn from(stored: Format1State) -> Self {
        let expiry = KeyExpiry::default();
        match stored {
            Format1State::Filter(functions, changes) => Self::Filter(FilterState { functions, changes, expiry }),
            Format1State::Windows(windows, changes) => Self::Windows(WindowState { windows, changes, expiry }),
            Format1State::Timing(monitor) => Self::Timing(monitor.into()),
            Format1State::Join(joiner) => Self::Join(joiner),
            Format1State::Model(predictor) => Self::Model(ModelState { predictor: predictor.into(), expiry }),
            Format1State::Monitor(monitor) => Self::Monitor(monitor),
            Format1State::Recovery(recovery) => Self::Recovery(recovery.into()),
            Format1State::Episode(episodes) => Self::Episode(episodes.into()),
        }
    }
}
