//! What an engine can say of itself, and of one statement. None of it changes a row.

use serde::{Deserialize, Serialize};
use surmise_event::{Key, StreamId, Version};
use surmise_matcher::Matcher;
use surmise_predict::{Portrait, Predictor};

use crate::engine::Engine;
use crate::lineage::Tracer;
use crate::operator::{Memory, Operator, subscriptions};

/// How much an engine holds, and how much it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub automata: usize,
    pub clusters: usize,
    pub runs: usize,
    /// Entries in the matchers' lookup tables.
    pub index_entries: usize,
    /// Events that wait for a mark.
    pub waiting_events: usize,
    /// Guards evaluated and runs judged by the matchers that it still has.
    pub visits: u64,
    /// Events that those matchers have bound to a first step.
    pub starts: u64,
}

/// How far events have come through one statement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Funnel {
    /// For each member of its template: the events that it has taken, and the runs that wait for it.
    pub members: Vec<(u64, u64)>,
    /// Events of its streams that wait for a mark.
    pub waiting_events: u64,
}

impl Engine {
    /// Has it count for `funnel`, and give rows their lineage if it may have memory for that. Call it first.
    pub fn watch(&mut self, lineage_bytes: usize) {
        self.is_watched = true;
        self.filters.count_steps();
        self.operators.outlet.tracer = (lineage_bytes > 0).then(|| Box::new(Tracer::new(lineage_bytes)));
    }

    /// `None` unless that version of it runs here. It goes through all runs and waiting events of its stage.
    pub fn funnel(&self, id: StreamId, version: Version) -> Option<Funnel> {
        let statement = Some(&self.operators.all.get(&id)?.statement).filter(|own| own.version == version)?;
        let stage = self.destination(statement).and_then(|place| self.stages[place].as_ref());
        let (matcher, inputs) = (stage.map_or(&self.filters, |stage| &stage.matcher), statement.inputs());
        let waiting = stage.iter().flat_map(|stage| stage.inbox.events()).filter(|it| inputs.contains(&it.stream()));
        let members = subscriptions(statement).filter_map(|own| matcher.funnel(own.tag)).flatten().collect();
        Some(Funnel { members, waiting_events: waiting.count() as u64 })
    }

    /// How many partial matches, windows and keys a statement holds here.
    pub fn held_by(&self, id: StreamId) -> usize {
        let Some(Operator { statement, memory }) = self.operators.all.get(&id) else { return 0 };
        let stage = self.destination(statement).and_then(|place| self.stages[place].as_ref());
        let runs = stage.map_or(0, |stage| {
            subscriptions(statement).map(|subscription| stage.matcher.held_by(subscription.tag)).sum()
        });
        let quiet = self.operators.outlet.throttles.get(&id).map_or(0, |throttle| throttle.held());
        runs + quiet + memory.as_ref().map_or(0, |memory| memory.held())
    }

    /// What a model believes of a key, and a page of what it has learned. `None` unless that version of it runs here.
    pub fn portrait(&self, id: StreamId, version: Version, key: Option<&Key>, skipped_rows: usize) -> Option<Portrait> {
        let Operator { statement, memory } = self.operators.all.get(&id)?;
        let model = statement.definition.model().filter(|_| statement.version == version)?;
        Some(match memory.as_deref() {
            Some(Memory::Model(predictor)) => predictor.portrait(model, key, skipped_rows),
            _ => Predictor::default().portrait(model, key, skipped_rows),
        })
    }

    /// The matcher of the plain filters, then that of each timeline.
    pub fn matchers(&self) -> impl Iterator<Item = &Matcher> {
        std::iter::once(&self.filters).chain(self.stages.iter().flatten().map(|stage| &stage.matcher))
    }

    pub fn load(&self) -> Load {
        let mut load = Load {
            waiting_events: self.stages.iter().flatten().map(|stage| stage.inbox.len()).sum(),
            ..Load::default()
        };
        for footprint in self.matchers().map(Matcher::footprint) {
            load.automata += footprint.automata;
            load.clusters += footprint.clusters;
            load.runs += footprint.runs;
            load.index_entries += footprint.index_entries;
            load.visits += footprint.visits;
            load.starts += footprint.starts;
        }
        load
    }
}
