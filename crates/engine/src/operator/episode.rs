//! Makes rows of the episodes of a condition with `FOR`.

use surmise_event::{Key, Origin, Timestamp};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Output, Query};
use surmise_window::Episodes;

use super::filter::Projector;
use super::memory::{Drafts, Found};
use crate::lineage::Basis;
use crate::row::Draft;

pub(super) fn take(episodes: &mut Episodes, query: &Query, key: &Key, found: &Found) {
    let Output::Episode(episode) = &query.template.output else { return };
    let schema = &query.template.patterns[0].members[0].input.schema;
    let satisfies = episode.condition.formula(schema, &Scope::of(&found.event, &query.constants)).chance();
    episodes.take(key, &found.event, satisfies, episode.length, query.confidence);
}

pub(super) fn advance(episodes: &mut Episodes, query: &Query, mark: Timestamp, drafts: Drafts<'_>) {
    let Output::Episode(episode) = &query.template.output else { return };
    let mut projector = Projector::default();
    episodes.advance(mark, episode.length, &mut |key, first, time, probability| {
        if let Some(data) =
            projector.project(&episode.projection, &query.constants, key, &[(0, first.clone())], &mut None)
        {
            drafts(
                Draft::in_order(key, time, Origin::DEADLINE, probability, data).resting_on(Basis::Since(first.time())),
            );
        }
    });
}
