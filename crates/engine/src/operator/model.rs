//! Runs a model: passes its events and watermarks to the [`Predictor`], and emits the rows that result.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Origin, Timestamp};
use surmise_keyed::{Divisible, KeyExpiry, ShareOf};
use surmise_lang::plan::Query;
use surmise_predict::{ModelContext, ModelRow, Predictor};

use super::state::{DraftSink, MatchedEvent};
use crate::lineage::Basis;
use crate::row::RowDraft;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ModelState {
    pub(crate) predictor: Predictor,
    pub(super) expiry: KeyExpiry,
}

fn context(query: &Query) -> Option<ModelContext<'_>> {
    Some(ModelContext { model: query.template.model()?, constants: &query.constants, confidence: query.confidence })
}

#[inline]
fn draft(ModelRow { key, time, probability, data, left_out }: ModelRow<'_>, origin: Origin) -> RowDraft<'_> {
    RowDraft::in_order(key, time, origin, probability, data).with_basis(Basis::Step(left_out.into()))
}

impl ModelState {
    /// An event that names no member takes no part.
    #[inline]
    pub(super) fn process(&mut self, query: &Query, key: &Key, matched: &MatchedEvent, emit: DraftSink<'_>) {
        let event = &matched.event;
        let Some(context) = context(query) else { return };
        if context.model.each.as_ref().is_some_and(|each| event.values()[each.column].is_null()) {
            return;
        }
        if let Some(after) = query.template.forget_after {
            self.expiry.sweep(event.time(), after, |key| self.predictor.forget(key));
            if self.expiry.touch(key, event.time(), after) {
                self.predictor.forget(key);
            }
        }
        let origin = event.order().origin;
        self.predictor.process(&context, key, event, matched.probability, &mut |row| emit(draft(row, origin)));
    }

    pub(super) fn advance(&mut self, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
        if let Some(context) = context(query) {
            self.predictor.advance(&context, watermark, &mut |row| emit(draft(row, Origin::DEADLINE)));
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
