//! Divides an engine's state among the cells of the next grid.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use surmise_event::{Event, StreamId, Timestamp, Value};
use surmise_lang::plan::Query;
use surmise_matcher::{Heirs, Matcher};
use surmise_window::Throttle;

use super::save::{take_section, write_section};
use super::{Addendum, Head, Section, SnapshotHead};
use crate::catalog::Change;
use crate::engine::Engine;
use crate::grid::Overlap;
use crate::operator::OperatorState;
use crate::router::Router;
use crate::watermark::WatermarkScope;

/// What an engine leaves to one cell of the next grid. The written head and the sections form a snapshot.
pub struct Share {
    pub head: SnapshotHead,
    pub sections: Vec<u8>,
}

impl Engine {
    /// Whether every cell has sent all that it will ever send on this grid.
    pub fn is_sealed(&self) -> bool {
        self.watermarks.of_scope(WatermarkScope::Sealed, self.max_depth().max(1), self.grid) == Timestamp::END
    }

    /// Returns a share for each of the `heirs`' cells, which are those of the next grid that overlap this one. The grid
    /// must be sealed, and the engine must be dropped afterwards.
    pub fn divide(&mut self, heirs: &Overlap) -> Vec<Share> {
        self.cancel_snapshot();
        self.prune_row_counts(Timestamp::END);
        let mut heads = self.common_heads(heirs);
        let mut sections = vec![Vec::new(); heads.len()];
        self.divide_operators(heirs, &mut heads);
        let stages = self.stage_indexes.values().filter_map(|&index| self.stages[index].as_ref());
        let waiting = Vec::from_iter(stages.map(|stage| Vec::from_iter(stage.inbox.events().cloned())));
        let waiting = self.divide_events(heirs, &waiting);
        let heirs_of = |id| heirs.heirs_of(self.operators.by_id.get(&id)?.statement.query()?);
        for (number, ((timeline, &index), waiting)) in self.stage_indexes.iter().zip(waiting).enumerate() {
            let Some(stage) = &mut self.stages[index] else { continue };
            let mut write = |share: usize, runs| write_section(Some(Section::Runs(number, runs)), &mut sections[share]);
            let firsts = stage.matcher.divide(heads.len(), &heirs_of, &mut write);
            for (head, first) in heads.iter_mut().zip(firsts) {
                head.stages.push(((**timeline).clone(), Vec::new(), first));
            }
            for (sections, events) in sections.iter_mut().zip(waiting) {
                let mut events = VecDeque::from(events);
                while !events.is_empty() {
                    write_section(Some(Section::Events(number, take_section(&mut events))), sections);
                }
            }
        }
        let tables = self.tables.divide(&heirs.first_group()).into_iter().cycle();
        let share = |((head, mut sections), tables)| {
            write_section(None, &mut sections);
            let addendum = Addendum {
                tables,
                tenures: self.tenures.iter().map(|(id, tenure)| (*id, tenure.clone())).collect(),
                catch_up: self.private.as_ref().map(|private| private.progress.for_next_grid()),
                is_share: true,
            };
            Share { head: SnapshotHead(Box::new((head, addendum))), sections }
        };
        heads.into_iter().zip(sections).zip(tables).map(share).collect()
    }

    /// Divides each list of events into one for each of the `heirs`' cells, which has those that the cell may need.
    pub fn divide_events(&self, heirs: &Overlap, lists: &[Vec<Event>]) -> Vec<Vec<Vec<Event>>> {
        let has_events = lists.iter().any(|events| !events.is_empty());
        let readers = Vec::from_iter(self.all_running().chain(self.places.values()).filter(|_| has_events).cloned());
        let mut widths = HashMap::<StreamId, usize>::default();
        for member in readers.iter().filter_map(|it| it.query()).flat_map(|query| query.template.members()) {
            let width = widths.entry(member.input.id).or_default();
            *width = member.width().max(*width);
        }
        let mut router = Router::in_process(heirs.grid);
        router.apply(&Change::of(self.operators.collector.factory.version, readers));
        let (mut values, mut shards) = (Vec::new(), Vec::new());
        let mut divide = |events: &Vec<Event>| {
            let mut by_shard = vec![Vec::new(); heirs.shards.len()];
            for event in events {
                // An event may be from before its stream gained the columns that a later statement reads.
                values.clear();
                values.extend_from_slice(event.values());
                values.resize(widths.get(&event.stream()).map_or(0, |&width| width.max(values.len())), Value::Null);
                if widths.contains_key(&event.stream()) {
                    router.route(event.stream(), &values, &mut shards);
                    for shard in shards.iter().filter(|shard| heirs.shards.contains(shard)) {
                        by_shard[(shard - heirs.shards.start) as usize].push(event.clone());
                    }
                }
            }
            by_shard.into_iter().cycle().take(heirs.cells().count()).collect()
        };
        lists.iter().map(&mut divide).collect()
    }

    /// A head for each heir, with what every cell has alike. A statement's step counts go to the first that runs it.
    fn common_heads(&self, heirs: &Overlap) -> Vec<Head<OperatorState>> {
        let mut step_counts = Vec::from_iter(heirs.cells().map(|_| Vec::new()));
        for (tag, counts) in self.matchers().flat_map(Matcher::save_step_counts) {
            if let Some(own) = self.running(tag.statement).and_then(|it| heirs.heirs_of(it.query()?)) {
                step_counts[own.first_share].push((tag, counts));
            }
        }
        let head = |step_counts| Head {
            grid: heirs.grid,
            budget: self.budget,
            factory: self.operators.collector.factory.clone(),
            watermarks: self.watermarks.for_grid(heirs.grid, self.max_depth()),
            suspended: self.operators.suspended.iter().map(|(id, overrun)| (*id, *overrun)).collect(),
            stages: Vec::new(),
            states: Vec::new(),
            paused_models: Vec::new(),
            throttles: BTreeMap::new(),
            step_counts: postcard::to_stdvec(&step_counts).unwrap_or_default(),
        };
        step_counts.into_iter().map(head).collect()
    }

    fn divide_operators(&mut self, heirs: &Overlap, heads: &mut [Head<OperatorState>]) {
        let divide = |state: Box<OperatorState>, query: &Query, own: &Heirs| {
            Vec::from_iter(own.divide(*state, || *OperatorState::new(query)).filter(|(_, it)| it.state_size() > 0))
        };
        #[expect(clippy::iter_over_hash_type, reason = "each statement's state is divided by itself")]
        for (&id, operator) in &mut self.operators.by_id {
            let Some(query) = operator.statement.query() else { continue };
            let Some(own) = heirs.heirs_of(query) else { continue };
            for (share, state) in operator.state.take().into_iter().flat_map(|state| divide(state, query, &own)) {
                heads[share].states.push((id, state));
            }
            if let Some(throttle) = self.operators.collector.throttles.remove(&id) {
                own.divide(throttle, Throttle::default)
                    .for_each(|(share, it)| _ = heads[share].throttles.insert(id, it));
            }
        }
        for (id, state) in std::mem::take(&mut self.operators.paused_models) {
            let Some(query) = self.models.get(&id).and_then(|model| model.query()) else { continue };
            for (share, state) in heirs.heirs_of(query).map(|own| divide(state, query, &own)).unwrap_or_default() {
                heads[share].paused_models.push((id, state));
            }
        }
    }
}
