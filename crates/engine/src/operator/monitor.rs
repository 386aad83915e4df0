//! Makes rows of a `MONITOR`'s verdicts. A monitor gives verdicts only as the watermark advances.

use surmise_event::{Origin, Timestamp, Value};
use surmise_lang::plan::Query;
use surmise_spmon::{ValueMonitor, Verdict};

use super::state::{DraftSink, data_of};
use crate::row::RowDraft;

/// Emits a row for each verdict before the watermark. The row's data is the key, the band's name, the object if there
/// is one, the verdict, and the probability that the band is satisfied.
pub(super) fn advance(monitor: &mut ValueMonitor, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
    monitor.advance(query, watermark, &mut |Verdict { key, time, band, object, is_satisfied, satisfaction }| {
        let verdict = if is_satisfied { "satisfied" } else { "violated" };
        let verdict_columns = [
            Value::Text(band.name.clone()),
            object.cloned().unwrap_or_default(),
            Value::Text(verdict.into()),
            Value::Float(satisfaction),
        ];
        emit(RowDraft::in_order(key, time, Origin::DEADLINE, 1.0, data_of(query, key, verdict_columns)));
    });
}
