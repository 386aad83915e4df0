//! Makes rows of a `RECOVERY`'s ticks. A tick is one set of input values, with its error and its diagnosis.

use surmise_event::{Key, Origin, Value};
use surmise_lang::plan::{Query, Recovery};
use surmise_recovery::Tick;

use super::state::{DraftSink, data_of};
use crate::row::RowDraft;

/// Returns the callback that emits a row for each tick. The row's data is the key, the inputs, the error, the name of
/// the mode, the status, and the likelihood of each signature.
pub(super) fn tick_handler<'a>(query: &'a Query, emit: DraftSink<'a>) -> impl FnMut(&Key, Tick) + 'a {
    move |key, Tick { time, inputs, error, mode, status, likelihoods }| {
        let Some(Recovery { signatures, .. }) = query.template.recovery() else { return };
        let diagnosis_columns = [
            Value::Float(error),
            Value::Text(mode.map_or(Recovery::UNKNOWN.into(), |mode| signatures[mode].name.clone())),
            Value::Text(status.label().into()),
            Value::Object(signatures.iter().map(|signature| signature.name.clone()).zip(likelihoods).collect()),
        ];
        emit(RowDraft::in_order(
            key,
            time,
            Origin::DEADLINE,
            1.0,
            data_of(query, key, inputs.into_iter().chain(diagnosis_columns)),
        ));
    }
}
