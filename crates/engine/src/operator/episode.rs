//! Runs a condition with `FOR`. An episode is a stretch of time in which the condition holds for a key, and it gives a
//! row once it has lasted long enough.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, Origin, Timestamp};
use surmise_keyed::{Divisible, KeyedStore, ShareOf, Timers};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Output, Query};
use surmise_window::{Episodes, Instant};

use super::filter::Projector;
use super::state::{DraftSink, MatchedEvent};
use crate::lineage::Basis;
use crate::row::RowDraft;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EpisodeState {
    episodes: Episodes,
    /// On a stream with alternatives, each key's events of the latest time. They are judged together once it is over.
    instants: KeyedStore<Key, Instant>,
    /// One for each of those events.
    instant_ends: Timers<Key>,
}

impl From<Episodes> for EpisodeState {
    fn from(episodes: Episodes) -> Self {
        Self { episodes, ..Self::default() }
    }
}

impl EpisodeState {
    /// Passes an event to its key's episodes, with the probability that the event satisfies the condition.
    pub(super) fn process(&mut self, query: &Query, key: &Key, MatchedEvent { event, .. }: &MatchedEvent) {
        let Output::Episode(episode) = &query.template.output else { return };
        let input = &query.template.patterns[0].members[0].input;
        let condition = episode.condition.formula(&input.schema, &Scope::of(event, &query.constants));
        let satisfies = input.probability_of(event.values(), condition);
        if input.schema.alternatives.is_some() && input.uncertain {
            self.instants.get_or_insert_with(key, Instant::default).events.push((event.clone(), satisfies));
            self.instant_ends.set(event.time().micros(), key.clone());
        } else {
            self.episodes.process(key, event, satisfies, episode.length, query.confidence);
        }
    }

    /// Emits a row for each episode that reaches its length before the watermark. The row selects from the episode's
    /// first event.
    pub(super) fn advance(&mut self, query: &Query, watermark: Timestamp, emit: DraftSink<'_>) {
        let Output::Episode(episode) = &query.template.output else { return };
        let input = &query.template.patterns[0].members[0].input;
        while let Some((_, key)) = self.instant_ends.pop_before(watermark.micros()) {
            if let Some(instant) = self.instants.remove(&key) {
                self.episodes.process_instant(&key, &instant, input, episode.length, query.confidence);
            }
        }
        let mut projector = Projector::default();
        self.episodes.advance(watermark, episode.length, &mut |key, first, time, probability| {
            let basis = Basis::Since(first.time());
            let events = (&[(0, first)][..], probability);
            if let Some(data) = projector.project(&episode.projection, &query.constants, key, events, &mut None) {
                emit(RowDraft::in_order(key, time, Origin::DEADLINE, probability, data).with_basis(basis));
            }
        });
    }

    pub(super) fn state_size(&self) -> usize {
        self.episodes.state_size() + self.instant_ends.len()
    }

    pub(super) fn next_due(&self) -> Option<i64> {
        self.episodes.next_due().into_iter().chain(self.instant_ends.next_due()).min()
    }
}

impl Divisible for EpisodeState {
    fn divide(self, shares: &mut [&mut Self], share_of: ShareOf<'_>) {
        self.episodes.divide_field(shares, |share| &mut share.episodes, share_of);
        self.instants.divide_field(shares, |share| &mut share.instants, share_of);
        self.instant_ends.divide_field(shares, |share| &mut share.instant_ends, share_of);
    }
}
