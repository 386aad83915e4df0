//! Runs a model: each event is one step of the [`Predictor`] for the event's key.

use surmise_event::{Key, Value};
use surmise_lang::plan::Query;
use surmise_predict::{ModelContext, Predictor};

use super::state::{DraftSink, MatchedEvent};
use crate::row::RowDraft;

/// Takes one step, and emits a row if the step gives one. An event with a null in its key is skipped.
#[inline]
pub(super) fn process(predictor: &mut Predictor, query: &Query, key: Key, matched: &MatchedEvent, emit: DraftSink<'_>) {
    let Some(model) = query.template.model() else { return };
    let event = &matched.event;
    let context = ModelContext { model, constants: &query.constants, confidence: query.confidence };
    if !key.iter().any(Value::is_null)
        && let Some((probability, data)) =
            predictor.step(&context, &key, event.time(), event.values(), matched.probability)
    {
        emit(RowDraft::in_order(&key, event.time(), event.order().origin, probability, data));
    }
}
