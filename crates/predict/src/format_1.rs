//! Reads a model's state as format 1 stored it.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp};
use surmise_keyed::KeyedStore;

use crate::key_state::KeyState;
use crate::predictor::Predictor;
use crate::wide_float::WideFloat;

/// Each key's numbers, count of steps and time; the shared counts; and the size.
#[derive(Deserialize)]
pub struct Format1Predictor(KeyedStore<Key, Format1Key>, Vec<WideFloat>, usize);

#[derive(Clone, Serialize, Deserialize)]
struct Format1Key(Box<[WideFloat]>, u64, Timestamp);

impl From<Format1Predictor> for Predictor {
    fn from(Format1Predictor(keys, shared_counts, size): Format1Predictor) -> Self {
        let mut predictor = Self::default();
        (predictor.shared_counts, predictor.size) = (shared_counts, size);
        for (key, Format1Key(numbers, steps, time)) in keys.into_entries() {
            predictor.keys.adopt(&key, KeyState { numbers, steps, time, more: None });
        }
        predictor
    }
}
