//! The coordinator's decisions at a barrier that begins a round of a catch-up, or the loading of a table.

use std::collections::{BTreeMap, BTreeSet};

use surmise_engine::{CatchUp, LiveTime, Offsets, Round, Timeline};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_lang::plan::Memory;

use super::source_tracker::SourceTracker;
use super::starts::offsets_at_birth;
use crate::context::Context;
use crate::error::NodeError;
use crate::kept::Limits;
use crate::metadata::{MAX_CUT_LEAD, Reading};

/// Live events wait in the cells during the last round, so that must be short. But streams may outrun the reading.
const MAX_EARLIER_ROUNDS: u32 = 4;
/// A reading may keep this many times as many events waiting as a live stream, since they are late otherwise.
const WAITING_FACTOR: u64 = 4;

/// What is known at a barrier, where every source that the change concerns has stopped.
pub(super) struct Barrier<'a> {
    pub(super) version: Version,
    pub(super) sources: &'a BTreeMap<StreamId, SourceTracker>,
    pub(super) time: &'a LiveTime,
    pub(super) context: &'a Context,
    pub(super) now: Timestamp,
}

impl Barrier<'_> {
    fn trackers(&self, ids: impl IntoIterator<Item = StreamId>) -> impl Iterator<Item = &SourceTracker> {
        ids.into_iter().filter_map(|id| self.sources.get(&id))
    }

    pub(super) fn offsets(&self, sources: impl IntoIterator<Item = StreamId>) -> Offsets {
        Offsets(self.trackers(sources).map(|tracker| (tracker.statement.id, tracker.offsets())).collect())
    }

    /// The reading of a table's stream, from its start.
    pub(super) fn load(&self, stream: StreamId) -> Reading {
        let settings = &self.context.settings;
        let limits = Limits {
            floor: Timestamp::BEGINNING,
            ceiling: self.now.plus(settings.max_future),
            safe: None,
            max_waiting: WAITING_FACTOR * settings.max_waiting_events as u64,
            block_offsets: settings.batching.block_offsets,
        };
        Reading {
            round: self.version,
            earlier_rounds: 0,
            is_last: true,
            from: Some(Offsets::default()),
            entries_from: Offsets::default(),
            to: self.offsets([stream]),
            first: Offsets::default(),
            first_row: Timestamp::BEGINNING,
            born: Offsets::default(),
            limits,
            position: None,
            read: 0,
            total: 0,
            failure: None,
            is_done: false,
        }
    }

    /// The next round of a catch-up, and its reading. `previous` is that of the round before.
    pub(super) fn round(&self, catch_up: &CatchUp, previous: Option<&Reading>) -> Result<(Round, Reading), NodeError> {
        let all = || catch_up.statements().chain(&catch_up.retiring).chain(&catch_up.retiring_inputs);
        let offsets = self.offsets(all().filter(|it| it.source().is_some()).map(|it| it.id));
        let horizons = self.horizons(catch_up);
        let latest_cut = self.now.plus(MAX_CUT_LEAD);
        let cuts = horizons.keys().map(|timeline| self.time.watermark_after_events(timeline, latest_cut));
        let cut = cuts.max().unwrap_or(Timestamp::BEGINNING);
        let sources = catch_up.event_sources();
        let born = |tracker: &SourceTracker| {
            let id = tracker.statement.id;
            Ok((id, offsets_at_birth(&self.context.metadata, &catch_up.needs.births, id, &tracker.plan)?))
        };
        let born = Offsets(self.trackers(sources.clone()).map(born).collect::<Result<_, NodeError>>()?);
        let is_last = !catch_up.is_blocked && self.may_be_last(catch_up, &sources, &offsets, previous);
        let base = self.load(StreamId::default());
        let safe = self.safe_time(catch_up, &sources);
        // With no predecessor to give them, the rows of later events that are dated before the cut are a target's too.
        let has_gap = catch_up.targets().filter(|(_, target)| target.has_predecessor).count() > catch_up.retiring.len();
        let first_row =
            previous.map_or(safe.filter(|_| has_gap).unwrap_or(cut).min(cut), |previous| previous.first_row);
        let limits = Limits { floor: floor_of(catch_up, first_row), safe, ..base.limits };
        let reading = Reading {
            earlier_rounds: previous.map_or(0, |previous| previous.earlier_rounds + 1),
            is_last,
            from: previous.map(|it| it.to.clone()).or_else(|| catch_up.needs.is_empty().then(|| offsets.clone())),
            entries_from: previous.map(|previous| previous.to.clone()).unwrap_or_default(),
            to: offsets.clone(),
            first: previous.map_or(&offsets, |previous| &previous.first).clone(),
            first_row,
            born,
            limits,
            ..base
        };
        Ok((Round { offsets, cut, horizons, is_last }, reading))
    }

    /// A statement's horizon is after all that its inputs have emitted too, which idle time may have taken further.
    fn horizons(&self, catch_up: &CatchUp) -> BTreeMap<Timeline, Timestamp> {
        let mut horizons = BTreeMap::<Timeline, Timestamp>::new();
        for program in [catch_up.program(self.version), catch_up.retiring_program()] {
            let mut by_id = foldhash::HashMap::default();
            for statement in program.added.iter().filter(|statement| statement.query().is_some()) {
                let inputs = statement.event_inputs().into_iter().filter_map(|input| by_id.get(&input).copied());
                let horizon =
                    inputs.fold(self.time.watermark_after_events(&statement.timeline, Timestamp::END), Timestamp::max);
                by_id.insert(statement.id, horizon);
                match horizons.get_mut(&*statement.timeline) {
                    Some(known) => *known = horizon.max(*known),
                    None => _ = horizons.insert(Timeline::clone(&statement.timeline), horizon),
                }
            }
        }
        horizons
    }

    fn may_be_last(
        &self,
        catch_up: &CatchUp,
        sources: &BTreeSet<StreamId>,
        to: &Offsets,
        previous: Option<&Reading>,
    ) -> bool {
        let trackers = || self.trackers(sources.iter().copied());
        if catch_up.needs.is_empty() && previous.is_none() {
            return true;
        }
        // The horizons know nothing of records from before a stream's start until those have been read.
        let has_skipped = |it: &SourceTracker| it.plan.partitions.iter().any(|start| start.offset > 0);
        if trackers().any(|it| it.plan.pending_start_time.is_some() || previous.is_none() && has_skipped(it)) {
            return false;
        }
        let sum = |offsets: &Offsets| sources.iter().filter_map(|id| offsets.0.get(id)).flatten().sum::<u64>();
        let count = sum(to).saturating_sub(previous.map_or(0, |previous| sum(&previous.to)));
        count <= self.context.settings.max_waiting_events as u64
            || previous.is_some_and(|previous| previous.earlier_rounds + 1 >= MAX_EARLIER_ROUNDS)
    }

    /// A time that no later event is before without being late. `None` if the sources have had no event of their own.
    fn safe_time(&self, catch_up: &CatchUp, sources: &BTreeSet<StreamId>) -> Option<Timestamp> {
        let trackers = || self.trackers(sources.iter().copied());
        let promised = trackers().map(|tracker| tracker.min_watermark().late_before());
        let queries = catch_up.statements().filter(|statement| statement.query().is_some());
        let reached = queries.map(|statement| self.time.watermark_of(&statement.timeline));
        promised.chain(reached).min().filter(|_| trackers().any(SourceTracker::has_had_events))
    }
}

/// The time before which no event can bear on a row of the time `first_row` or later.
fn floor_of(catch_up: &CatchUp, first_row: Timestamp) -> Timestamp {
    let needs = &catch_up.needs;
    match needs.memory {
        Some(Memory::Span(span)) if needs.starts.is_empty() && needs.looked_up.is_empty() => {
            let has_only_replacements =
                catch_up.targets().all(|(it, target)| target.has_predecessor && it.needs_order());
            if has_only_replacements { first_row.lagged_by(span) } else { Timestamp::BEGINNING }
        }
        _ => Timestamp::BEGINNING,
    }
}
