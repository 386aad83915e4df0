//! Runs a statement with `WINDOW`: passes its events and watermarks to [`Windows`], and emits the rows that result.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp, Value};
use surmise_keyed::{Divisible, KeyExpiry, ShareOf};
use surmise_lang::plan::{Output, Query};
use surmise_window::{Changes, WindowContext, WindowRow, Windows};

use super::state::{DraftSink, MatchedEvent};
use crate::lineage::Basis;
use crate::row::{RowDraft, Tie};

/// A window leaves out an event whose probability of being in it is below this.
pub(super) const MIN_PROBABILITY: f64 = 1e-9;

/// The open windows of each key, and each key's last data for `EMIT CHANGES`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WindowState {
    pub(super) windows: Windows,
    pub(super) changes: Changes,
    /// When each key of `changes` last had a window's row.
    pub(super) expiry: KeyExpiry,
}

impl WindowState {
    /// Pattern 0 matches the events that go into windows. Any other pattern matches the events that open `DURING`
    /// windows.
    pub(super) fn process(&mut self, query: &Query, key: &Key, matched: &MatchedEvent, emit: DraftSink<'_>) {
        self.with_emitter(query, emit, |windows, context, rows| match matched.pattern {
            0 => windows.process(context, key, &matched.event, matched.probability, rows),
            _ => windows.open(context, key, &matched.event, rows),
        });
        if let Some(after) = query.template.forget_after {
            self.expiry.sweep(matched.event.time(), after, |key| self.changes.forget(key));
        }
    }

    pub(super) fn advance(&mut self, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
        self.with_emitter(query, emit, |windows, context, rows| windows.advance(context, watermark, rows));
    }

    pub(super) fn state_size(&self) -> usize {
        self.windows.state_size() + self.changes.state_size()
    }

    pub(super) fn next_due(&self) -> Option<i64> {
        self.windows.next_due()
    }

    /// Calls `action` on the windows, with a callback that emits each row unless `EMIT CHANGES` suppresses it.
    fn with_emitter(
        &mut self,
        query: &Query,
        emit: DraftSink<'_>,
        action: impl FnOnce(&mut Windows, &WindowContext<'_>, &mut dyn FnMut(WindowRow<'_>)),
    ) {
        let Output::Windows(window) = &query.template.output else { return };
        let input = &query.template.patterns[0].members[0].input;
        let context = WindowContext { window, input, constants: &query.constants, confidence: query.confidence };
        action(&mut self.windows, &context, &mut |WindowRow { key, start, time, origin, probability, data }| {
            if query.template.forget_after.is_some_and(|after| self.expiry.touch(key, time, after)) {
                self.changes.forget(key);
            }
            if !window.only_changes || self.changes.admits(key, &data) {
                let tie = match data.last() {
                    Some(&Value::Int(rank)) if window.ranking.is_some() => Tie::ByRank(rank as u16),
                    _ => Tie::ById,
                };
                emit(RowDraft {
                    tie,
                    basis: Basis::Since(start),
                    ..RowDraft::in_order(key, time, origin, probability, data)
                });
            }
        });
    }
}

impl Divisible for WindowState {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.windows.divide_field(shares, |share| &mut share.windows, share_of);
        self.changes.divide_field(shares, |share| &mut share.changes, share_of);
        self.expiry.divide_field(shares, |share| &mut share.expiry, share_of);
    }
}
