//! Runs a condition with `FOR`. An episode is a stretch of time in which the condition holds for a key, and it gives a
//! row once it has lasted long enough.

use surmise_event::{Key, Origin, Timestamp};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Output, Query};
use surmise_window::Episodes;

use super::filter::Projector;
use super::state::{DraftSink, MatchedEvent};
use crate::lineage::Basis;
use crate::row::RowDraft;

/// Passes an event to its key's episodes, with the probability that the event satisfies the condition.
pub(super) fn process(episodes: &mut Episodes, query: &Query, key: &Key, matched: &MatchedEvent) {
    let Output::Episode(episode) = &query.template.output else { return };
    let schema = &query.template.patterns[0].members[0].input.schema;
    let satisfies = episode.condition.formula(schema, &Scope::of(&matched.event, &query.constants)).probability();
    episodes.process(key, &matched.event, satisfies, episode.length, query.confidence);
}

/// Emits a row for each episode that reaches its length before the watermark. The row selects from the episode's first
/// event.
pub(super) fn advance(episodes: &mut Episodes, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
    let Output::Episode(episode) = &query.template.output else { return };
    let mut projector = Projector::default();
    episodes.advance(watermark, episode.length, &mut |key, first, time, probability| {
        if let Some(data) =
            projector.project(&episode.projection, &query.constants, key, &[(0, first.clone())], &mut None)
        {
            emit(
                RowDraft::in_order(key, time, Origin::DEADLINE, probability, data)
                    .with_basis(Basis::Since(first.time())),
            );
        }
    });
}
