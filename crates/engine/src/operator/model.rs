//! Drives a statement's model.

use surmise_event::{Key, Value};
use surmise_lang::plan::Query;
use surmise_predict::{Context, Predictor};

use super::memory::{Drafts, Found};
use crate::row::Draft;

#[inline]
pub(super) fn take(predictor: &mut Predictor, query: &Query, key: Key, found: &Found, drafts: Drafts<'_>) {
    let (Some(model), event) = (query.template.model(), &found.event) else { return };
    let context = Context { model, constants: &query.constants, confidence: query.confidence };
    if !key.iter().any(Value::is_null)
        && let Some((probability, data)) =
            predictor.step(&context, &key, (event.time(), event.values()), found.probability)
    {
        drafts(Draft::in_order(&key, event.time(), event.order().origin, probability, data));
    }
}
