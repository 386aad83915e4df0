//! Runs a `JOIN`: passes its events to the [`Joiner`], and makes a row of each pair that results.

use surmise_event::Key;
use surmise_lang::plan::{Output, Query};
use surmise_ptmon::{Joiner, Pair};

use super::filter::Projector;
use super::state::{DraftSink, MatchedEvent};
use crate::lineage::Basis;
use crate::row::RowDraft;

/// The event's pattern is its side of the join. The event is the later one of every pair that it completes, so it gives
/// the rows their time and origin.
pub(super) fn process(joiner: &mut Joiner, query: &Query, key: &Key, matched: &MatchedEvent, emit: DraftSink<'_>) {
    let Output::Join(join) = &query.template.output else { return };
    let later = matched.event.order();
    let mut projector = Projector::default();
    joiner.process(
        query,
        key,
        matched.pattern,
        &matched.event,
        matched.probability,
        &mut |Pair { events, probability }| {
            let bound = Vec::from([0, 1].map(|side| (side, events[side].clone())));
            if let Some(data) =
                projector.project(&join.projection, &query.constants, key, (&bound, probability), &mut None)
            {
                emit(
                    RowDraft::in_order(key, later.time, later.origin, probability, data)
                        .with_basis(Basis::Bound(bound.into())),
                );
            }
        },
    );
}
