//! Drives a statement's windows.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Timestamp};
use surmise_lang::plan::{Output, Query};
use surmise_window::{Changes, Context, WindowRow, Windows};

use super::memory::{Drafts, Found};
use crate::lineage::Basis;
use crate::row::Draft;

/// A window leaves out an event whose chance of being in it is less.
pub(super) const LEAST_CHANCE: f64 = 1e-9;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct WindowMemory {
    windows: Windows,
    changes: Changes,
}

impl WindowMemory {
    pub(super) fn take(&mut self, query: &Query, key: &Key, found: &Found, drafts: Drafts<'_>) {
        self.drive(query, drafts, |windows, context, rows| match found.pattern {
            0 => windows.add(context, key, &found.event, found.probability, rows),
            _ => windows.open(context, key, &found.event, rows),
        });
    }

    pub(super) fn advance(&mut self, query: &Query, mark: Timestamp, drafts: Drafts<'_>) {
        self.drive(query, drafts, |windows, context, rows| windows.advance(context, mark, rows));
    }

    pub(super) fn held(&self) -> usize {
        self.windows.held() + self.changes.held()
    }

    pub(super) fn next_due(&self) -> Option<i64> {
        self.windows.next_due()
    }

    fn drive(
        &mut self,
        query: &Query,
        drafts: Drafts<'_>,
        drive: impl FnOnce(&mut Windows, &Context<'_>, &mut dyn FnMut(WindowRow<'_>)),
    ) {
        let Output::Windows(window) = &query.template.output else { return };
        let context = Context { window, constants: &query.constants, confidence: query.confidence };
        drive(&mut self.windows, &context, &mut |WindowRow { key, start, time, origin, probability, data }| {
            if !window.only_changes || self.changes.admits(key, &data) {
                drafts(Draft::in_order(key, time, origin, probability, data).resting_on(Basis::Since(start)));
            }
        });
    }
}
