//! Runs a `MATCH_RECOGNIZE`: passes its events and watermarks to the [`Recognizer`], and emits the rows that result.

use surmise_event::{Duration, Event, Key, Origin, Timestamp};
use surmise_lang::plan::Query;
use surmise_recognize::{Context, RecognizedRow, Recognizer};

use super::state::DraftSink;
use crate::lineage::Basis;
use crate::row::{RowDraft, Tie};

fn context(query: &Query) -> Option<Context<'_>> {
    let within = Some(query.within).filter(|&within| within > Duration::ZERO);
    let (plan, forget_after) = (query.template.recognition()?, query.template.forget_after);
    Some(Context { plan, constants: &query.constants, within, forget_after })
}

/// Makes drafts of the rows that an event has decided, or else the passing of time.
fn row_sink(cause: Option<&Event>, emit: DraftSink<'_>) -> impl FnMut(&Key, Timestamp, u64, RecognizedRow<'_>) {
    let origin = cause.map_or(Origin::DEADLINE, |event| event.order().origin);
    let cause = cause.map_or(u64::MAX, |event| event.order().tie);
    move |key, time, index, RecognizedRow { data, events }| {
        let draft = RowDraft::in_order(key, time, origin, 1.0, data).with_basis(Basis::Bound(events.into()));
        emit(RowDraft { tie: Tie::InSequence { cause, index }, ..draft });
    }
}

pub(super) fn process(recognizer: &mut Recognizer, query: &Query, key: &Key, event: &Event, emit: DraftSink<'_>) {
    if let Some(context) = context(query) {
        recognizer.process(&context, key, event, &mut row_sink(Some(event), emit));
    }
}

pub(super) fn advance(recognizer: &mut Recognizer, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
    if let Some(context) = context(query) {
        recognizer.advance(&context, watermark, &mut row_sink(None, emit));
    }
}
