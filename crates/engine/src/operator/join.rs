//! Makes rows of a `JOIN`'s pairs.

use surmise_event::Key;
use surmise_lang::plan::{Output, Query};
use surmise_ptmon::{Joiner, Pair};

use super::filter::Projector;
use super::memory::{Drafts, Found};
use crate::lineage::Basis;
use crate::row::Draft;

pub(super) fn take(joiner: &mut Joiner, query: &Query, key: &Key, found: &Found, drafts: Drafts<'_>) {
    let Output::Join(join) = &query.template.output else { return };
    let (later, mut projector) = (found.event.order(), Projector::default());
    joiner.take(query, key, found.pattern, (&found.event, found.probability), &mut |Pair { events, probability }| {
        let bound = Vec::from([0, 1].map(|side| (side, events[side].clone())));
        if let Some(data) = projector.project(&join.projection, &query.constants, key, &bound, &mut None) {
            drafts(
                Draft::in_order(key, later.time, later.origin, probability, data)
                    .resting_on(Basis::Bound(bound.into())),
            );
        }
    });
}
