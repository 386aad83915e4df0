//! Runs a `TIMING`: passes its events and watermarks to the timing monitor, and makes a row of each verdict.

use surmise_event::{Key, Timestamp, Value};
use surmise_lang::plan::{Output, Query};
use surmise_ptmon::{InstanceVerdict, TimingMonitor, Verdict};

use super::state::{DraftSink, MatchedEvent, data_of};
use crate::lineage::Basis;
use crate::row::RowDraft;

pub(super) fn process(
    monitor: &mut TimingMonitor,
    query: &Query,
    key: &Key,
    matched: &MatchedEvent,
    emit: DraftSink<'_>,
) {
    monitor.process(query, key, matched.member, &matched.event, &mut |verdict| emit_verdict(query, verdict, emit));
}

pub(super) fn advance(monitor: &mut TimingMonitor, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
    monitor.advance(query, watermark, &mut |verdict| emit_verdict(query, verdict, emit));
}

/// Emits a row whose data is the key, the verdict, and for a violation the constraint's name and the probability that
/// it is satisfied, where those are known.
fn emit_verdict(
    query: &Query,
    InstanceVerdict { key, opened, time, origin, verdict }: InstanceVerdict<'_>,
    emit: DraftSink<'_>,
) {
    let Output::Timing(timing) = &query.template.output else { return };
    let (verdict, constraint, satisfaction) = match verdict {
        Verdict::Satisfied => ("satisfied", None, None),
        Verdict::Violated { constraint, satisfaction } => ("violated", constraint, satisfaction),
        Verdict::Unknown => ("unknown", None, None),
    };
    let verdict_columns = [
        Value::Text(verdict.into()),
        constraint.map_or(Value::Null, |index| Value::Text(timing.constraints[index].name.clone())),
        satisfaction.map_or(Value::Null, Value::Float),
    ];
    emit(
        RowDraft::in_order(key, time, origin, 1.0, data_of(query, key, verdict_columns))
            .with_basis(Basis::Since(opened)),
    );
}
