//! Makes rows of a `MONITOR`'s verdicts.

use surmise_event::{Origin, Timestamp, Value};
use surmise_lang::plan::Query;
use surmise_spmon::{Verdict, Watcher};

use super::memory::{Drafts, data_of};
use crate::row::Draft;

pub(super) fn advance(watcher: &mut Watcher, query: &Query, mark: Timestamp, drafts: Drafts<'_>) {
    watcher.advance(query, mark, &mut |Verdict { key, time, band, object, is_satisfied, satisfaction }| {
        let verdict = if is_satisfied { "satisfied" } else { "violated" };
        let own = [
            Value::Text(band.name.clone()),
            object.cloned().unwrap_or_default(),
            Value::Text(verdict.into()),
            Value::Float(satisfaction),
        ];
        drafts(Draft::in_order(key, time, Origin::DEADLINE, 1.0, data_of(query, key, own)));
    });
}
