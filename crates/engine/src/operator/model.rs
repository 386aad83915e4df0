//! Runs a model: each event is one step of the [`Predictor`] for the event's key.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Value};
use surmise_keyed::{Divisible, KeyExpiry, ShareOf};
use surmise_lang::plan::Query;
use surmise_predict::{ModelContext, Predictor};

use super::state::{DraftSink, MatchedEvent};
use crate::row::RowDraft;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ModelState {
    pub(crate) predictor: Predictor,
    pub(super) expiry: KeyExpiry,
}

impl ModelState {
    /// Takes one step, and emits a row if the step gives one. An event with a null in its key is skipped.
    #[inline]
    pub(super) fn process(&mut self, query: &Query, key: Key, matched: &MatchedEvent, emit: DraftSink<'_>) {
        let Some(model) = query.template.model().filter(|_| !key.iter().any(Value::is_null)) else { return };
        let event = &matched.event;
        if let Some(after) = query.template.forget_after {
            self.expiry.sweep(event.time(), after, |key| self.predictor.forget(key));
            if self.expiry.touch(&key, event.time(), after) {
                self.predictor.forget(&key);
            }
        }
        let context = ModelContext { model, constants: &query.constants, confidence: query.confidence };
        if let Some((probability, data)) =
            self.predictor.step(&context, &key, event.time(), event.values(), matched.probability)
        {
            emit(RowDraft::in_order(&key, event.time(), event.order().origin, probability, data));
        }
    }

    /// Makes this the state of another definition with the same variables.
    pub(super) fn adapt(&mut self, query: &Query) {
        let Some(model) = query.template.model() else { return };
        self.predictor.adapt(model);
        self.expiry = KeyExpiry::default();
        if let Some(after) = query.template.forget_after {
            self.predictor.last_events().for_each(|(key, time)| _ = self.expiry.touch(key, time, after));
        }
    }
}

impl Divisible for ModelState {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.predictor.divide_field(shares, |share| &mut share.predictor, share_of);
        self.expiry.divide_field(shares, |share| &mut share.expiry, share_of);
    }
}
