//! The [`Matcher`], and the steps that each event and each deadline takes through it.

use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Event, EventRef, ExpectedHolders, Key, Origin, StreamId, Timestamp, Value};
use surmise_lang::expr::{Scope, Tails};
use surmise_lang::plan::{Emit, Pattern, Purpose};
use surmise_prob::round_probability;

use crate::automaton::{Automaton, MemberSet, each_bit};
use crate::budget::{Budget, Overrun};
use crate::emit::CompletedRun;
use crate::lookups::{StatementTables, as_read};
use crate::memory::MIN_CHECKED_RUNS;
use crate::meter::{Activity, Meter};
use crate::pending::{Parent, PendingChanges};
use crate::predicate_groups::PredicateGroups;
use crate::probe::{ProbeBatch, ProbeResults, UpcomingEvent};
use crate::runs::{RunKey, Runs};
use crate::shared_buffer::{History, Node, NodePool, WalkItem, start_id};
use crate::side_state::SideState;
use crate::step_counts::StepCounts;
use crate::subscribe::Retired;
use crate::subscription::{Shard, SubscriberKey, Subscribers, Tag};

/// Walking this many dead ends of a merged history counts against the budget as one row.
const DEAD_ENDS_PER_ROW: usize = 16;

/// One match of a subscription's pattern. It is borrowed for the length of the callback.
#[derive(Clone, Copy, Debug)]
pub struct Match<'a> {
    pub tag: Tag,
    /// The bound events in order, each with the index of the member that bound it.
    pub events: &'a [(usize, Event)],
    pub probability: f64,
    /// The time and origin of the event or deadline that completed the match.
    pub time: Timestamp,
    pub origin: Origin,
    /// Whether a deadline completed the match, as after a trailing `THEN NOT`.
    pub ends_at_deadline: bool,
    pub state: RunState,
}

/// What has become of a run. Only a pattern that `reports_progress` gives any but `Matched`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Matched,
    /// It has bound an event, and waits for more or for its deadline.
    Open,
    /// An event has ended it.
    Broken,
}

/// How much a matcher holds, and how much it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MatcherStats {
    pub automata: usize,
    pub predicate_groups: usize,
    pub runs: usize,
    /// The entries in all indexes.
    pub index_entries: usize,
    /// The guards and runs evaluated and the nodes searched since the matcher was made. Tests measure cost by this.
    pub visits: u64,
    /// The events that first steps have bound since the matcher was made.
    pub starts: u64,
}

/// Runs the patterns of many subscriptions over one ordered sequence of events, for the keys of one shard.
///
/// # How it is driven
///
/// 1. After [`new`](Self::new), call [`subscribe`](Self::subscribe) for each pattern, and then `flush_subscriptions`
///    once. Both, and [`unsubscribe`](Self::unsubscribe), may be called again between events.
/// 2. To restore a snapshot, call [`load`](Self::load) now, before any event.
/// 3. Call [`push`](Self::push) for each event in order, and [`advance`](Self::advance) when the watermark moves. Both
///    report matches to a callback. [`next_deadline`](Self::next_deadline) says when `advance` may next have work.
/// 4. After either, call [`take_overrun`](Self::take_overrun) until it returns `None`, to learn which subscriptions
///    passed their budgets and were removed.
/// 5. [`begin_save`](Self::begin_save) may be called between events, once the overruns have been taken.
///
/// # An event's way through it
///
/// 1. `probe` probes both indexes for the event, together with the upcoming events, unless an earlier call has.
/// 2. `advance` fires the deadlines that are before the event.
/// 3. `collect_starts` and `Waiting::find` list the subscribers and the runs whose guards the event passes.
/// 4. `move_runs` evaluates the event for each of those runs, and `start_runs` for each of those subscribers. The new
///    runs and matches are only staged, so that the event cannot meet a run that it has made.
/// 5. `commit` indexes the new runs, reports the matches, and enforces the budgets.
pub struct Matcher {
    shard: Shard,
    pub(crate) budget: Budget,
    pub(crate) subscribers: Subscribers,
    /// The subscribers that have not been retired.
    pub(crate) by_tag: HashMap<Tag, SubscriberKey>,
    /// One automaton for each distinct pattern, with the number of subscribers that share it.
    pub(crate) automata: HashMap<(Arc<Pattern>, Tails), (Arc<Automaton>, usize)>,
    pub(crate) retired: Retired,
    /// The start index, which leads from an event to the subscribers whose first step it may satisfy.
    pub(crate) predicate_groups: PredicateGroups,
    /// The runs, with the waiting index and the deadlines.
    pub(crate) runs: Runs,
    /// The events that each statement keeps for its ordered `LOOKUP`s and its `UNLESS PRECEDED BY`.
    pub(crate) side_states: HashMap<StreamId, SideState>,
    pub(crate) tables: StatementTables,
    /// The sequence number of the latest event or deadline. It orders events whose times are equal.
    pub(crate) sequence: u64,
    /// What the indexes gave for the latest probe batch.
    pub(crate) probes: ProbeResults,
    pub(crate) step_counts: StepCounts,
    /// The two work counters of `MatcherStats`.
    pub(crate) visits: u64,
    starts: u64,
    /// How many events have been pushed and runs have reached their deadlines, until the caller resets it.
    pub event_count: u64,
    pub(crate) meter: Arc<Meter>,
    /// The subscriptions that have passed their budgets, until the caller takes them.
    overruns: Vec<(Tag, Overrun)>,
    scratch: Scratch,
}

/// The working buffers of one event or deadline. They are kept between events only for their memory.
#[derive(Default)]
struct Scratch {
    /// The runs that the event may move, each with the index of a condition whose guard the event passes.
    reached_runs: Vec<(RunKey, u32)>,
    /// The subscribers for which the event may start a run, each with a member whose guard the event passes.
    reached_starts: Vec<(SubscriberKey, u32)>,
    pending: PendingChanges,
    /// The subscribers that have lost a run, and so may own branches of the shared buffer that can now be freed.
    lost_runs: Vec<SubscriberKey>,
    /// The runs that have opened, moved on or been broken, for the patterns that report their progress.
    progress: Vec<(Tag, History, RunState)>,
    /// The events of the match that is being reported.
    path: Vec<(usize, Event)>,
    node_pool: NodePool,
    /// The member and event of a filter's last match. The next match reuses the event's memory, unless it is shared.
    last_filtered: Option<(usize, Event)>,
    /// The events that `commit` adds to side states, each with its subscriber and key.
    side_state_inserts: Vec<(SubscriberKey, Key, Event)>,
}

/// Turns the (run or subscriber, condition) pairs that an index gave into one set of members for each run or
/// subscriber. Only the conditions of `NEXT` can lie beyond the set's 64 bits, and `NEXT` does not read the set.
#[inline]
fn group_by_key<K: Copy + Ord>(reached: &mut [(K, u32)]) -> impl Iterator<Item = (K, MemberSet)> {
    if reached.len() > 1 {
        reached.sort_unstable();
    }
    let members = |group: &[(K, u32)]| {
        group.iter().fold(0, |members, (_, condition)| members | MemberSet::checked_shl(1, *condition).unwrap_or(0))
    };
    reached.chunk_by(|a, b| a.0 == b.0).map(move |group| (group[0].0, members(group)))
}

impl Matcher {
    pub fn new(shard: Shard, budget: Budget, meter: Arc<Meter>) -> Self {
        Self {
            shard,
            budget,
            subscribers: Subscribers::default(),
            by_tag: HashMap::default(),
            automata: HashMap::default(),
            retired: Retired::default(),
            predicate_groups: PredicateGroups::default(),
            runs: Runs::default(),
            side_states: HashMap::default(),
            tables: HashMap::default(),
            probes: ProbeResults::default(),
            step_counts: StepCounts::default(),
            sequence: 0,
            visits: 0,
            starts: 0,
            event_count: 0,
            meter,
            overruns: Vec::new(),
            scratch: Scratch::default(),
        }
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    /// A time that no run's deadline is before. It is `Timestamp::END` only if there is no deadline to wait for.
    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        self.runs.next_deadline()
    }

    /// Processes one event, and gives its matches to `on_match`, after those of the deadlines before it. Events must
    /// come in order, unless every pattern is a filter.
    ///
    /// `upcoming` gives the events that will probably be pushed next with the same `batch`, so that the indexes can be
    /// probed for all of them at once. It affects only speed, and may be empty.
    #[inline(always)]
    pub fn push<'a, I: Iterator<Item = UpcomingEvent<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        batch: &mut ProbeBatch<'a>,
        upcoming: impl FnOnce() -> I,
        on_match: &mut dyn FnMut(Match<'_>),
    ) {
        let index = self.probe(event, batch, upcoming);
        self.event_count += 1;
        self.process(event, index, on_match);
        self.meter.leave();
    }

    /// Takes an event through every step after the probe. `index` is the event's index in the probe batch.
    fn process(&mut self, event: &EventRef<'_>, index: usize, on_match: &mut dyn FnMut(Match<'_>)) {
        self.advance(event.time(), on_match);
        self.collect_starts(index);
        let Scratch { reached_runs, reached_starts, .. } = &mut self.scratch;
        if event.probability() == 0.0 {
            // An event that did not happen cannot move a run. Only models and lookups, whose confidence is 0, want it.
            reached_starts.retain(|(subscriber_key, _)| self.subscribers[*subscriber_key].confidence == 0.0);
            self.start_runs(event, ExpectedHolders::Many, on_match);
            return self.commit(event.time(), event.order().origin, self.overruns.len(), on_match);
        }
        self.sequence += 1;
        self.visits +=
            self.runs.waiting.find(event, &self.probes, index, &self.subscribers, &self.runs.all, reached_runs);
        let has_runs = !self.scratch.reached_runs.is_empty();
        let has_starts = !self.scratch.reached_starts.is_empty();
        let reached = self.scratch.reached_runs.len() + self.scratch.reached_starts.len();
        // Where few runs may keep the event, a copy for each is quicker than sharing one.
        let holders = if reached <= 2 { ExpectedHolders::Few } else { ExpectedHolders::Many };
        let earlier_overruns = self.overruns.len();
        if self.scratch.reached_runs.len() >= MIN_CHECKED_RUNS {
            let mut reached_runs = std::mem::take(&mut self.scratch.reached_runs);
            self.fit_in_room(&mut reached_runs);
            self.scratch.reached_runs = reached_runs;
        }
        if has_runs {
            self.move_runs(event, holders);
        }
        if has_starts {
            self.start_runs(event, holders, on_match);
        }
        if has_runs || has_starts {
            self.commit(event.time(), event.order().origin, earlier_overruns, on_match);
        }
    }

    /// Puts in `reached_starts` the subscribers of the predicate groups that the event at this index of the probe batch
    /// has passed.
    #[inline(always)]
    fn collect_starts(&mut self, index: usize) {
        while let Some((_, group)) = self.probes.starts.pop_if(|(event_index, _)| *event_index as usize == index) {
            match self.predicate_groups.all.get(group).map_or(&[][..], |group| &group.subscribers) {
                [only] => self.scratch.reached_starts.push(*only),
                all => self.scratch.reached_starts.extend_from_slice(all),
            }
        }
    }

    /// Fires the deadlines before `watermark`. Every event before `watermark` must have been pushed.
    #[inline]
    pub fn advance(&mut self, watermark: Timestamp, on_match: &mut dyn FnMut(Match<'_>)) {
        while self.runs.next_deadline() < watermark {
            self.fire_deadline(self.runs.next_deadline(), on_match);
        }
    }

    /// Removes the runs whose deadline is `deadline`. A run that waited only for its deadline is a match.
    fn fire_deadline(&mut self, deadline: Timestamp, on_match: &mut dyn FnMut(Match<'_>)) {
        self.sequence += 1;
        while let Some(key) = self.runs.next_due(deadline) {
            let run = &self.runs.all[key];
            let subscriber = &self.subscribers[run.subscriber];
            self.event_count += 1;
            self.meter.enter(subscriber.tag.statement, Activity::KeepingRuns);
            if !subscriber.branches.is_empty() {
                self.scratch.lost_runs.push(run.subscriber);
            }
            if subscriber.is_retired() {
                self.retired.runs -= 1;
            } else if subscriber.automaton.has_many_deadlines(run.state, &run.history) {
                self.visits += self.scratch.pending.split(subscriber, run, deadline);
            } else if subscriber.automaton.states[run.state as usize].step.is_none() {
                self.scratch.pending.complete(subscriber, Parent::of(run), run.history.clone());
            }
            self.scratch.node_pool.recycle(self.runs.remove(key, &mut self.subscribers));
        }
        self.commit(deadline, Origin::DEADLINE, self.overruns.len(), on_match);
        self.meter.leave();
        self.reclaim_memory();
    }

    /// Evaluates the event for each run in `reached_runs`. Each binding stages new runs or a match. The run itself
    /// skips the event and stays, unless that puts its confidence out of reach.
    #[inline(never)]
    fn move_runs(&mut self, event: &EventRef<'_>, holders: ExpectedHolders) {
        let mut reached_runs = std::mem::take(&mut self.scratch.reached_runs);
        self.visits += reached_runs.len() as u64;
        for (key, reached) in group_by_key(&mut reached_runs) {
            let Some(run) = self.runs.all.get(key) else { continue };
            let subscriber = &self.subscribers[run.subscriber];
            self.meter.enter(subscriber.tag.statement, Activity::ComparingRuns);
            let automaton = &*subscriber.automaton;
            // Addresses are hashes and may collide, so the event's stream and key must still be checked.
            let Some(stream_member) = automaton.pattern.members.iter().find(|member| member.input.id == event.stream())
            else {
                continue;
            };
            if automaton.has_fast_path {
                if stream_member.has_key(event.values(), &run.data.key) {
                    self.move_run::<true>(key, reached, MemberSet::MAX, event, holders);
                }
            } else if let with_key @ 1.. = automaton.members_with_key(event, &run.data.key) {
                let eligible = with_key & subscriber.members_in_time(run, event.time());
                let copy = as_read(&self.tables, &self.side_states, subscriber, stream_member, event);
                let borrowed = copy.as_ref().map(Event::as_event_ref);
                self.move_run::<false>(key, reached, eligible, borrowed.as_ref().unwrap_or(event), holders);
            }
        }
        reached_runs.clear();
        self.scratch.reached_runs = reached_runs;
    }

    /// Evaluates the event for one run. `HAS_FAST_PATH` is as for `start_run`.
    #[inline(always)]
    fn move_run<const HAS_FAST_PATH: bool>(
        &mut self,
        key: RunKey,
        reached: MemberSet,
        eligible: MemberSet,
        event: &EventRef<'_>,
        holders: ExpectedHolders,
    ) {
        let Scratch { pending, lost_runs, node_pool, progress, .. } = &mut self.scratch;
        let run = &mut self.runs.all[key];
        let subscriber = &self.subscribers[run.subscriber];
        let automaton = &*subscriber.automaton;
        let scope = Scope { slots: &run.data.registers, ..Scope::over(event.values(), &subscriber.constants) };
        let state =
            if HAS_FAST_PATH { run.state } else { automaton.released_state(run.state, eligible, event, &scope) };
        let position = (&automaton.states[state as usize], run.progress);
        let (evaluation, related) = automaton.evaluate_any::<HAS_FAST_PATH>(position, reached, eligible, event, &scope);
        for member in each_bit(evaluation.violations) {
            self.step_counts.record(run.subscriber, member, self.sequence);
        }
        for (index, &(member, probability)) in evaluation.bindings.iter().enumerate() {
            let probability = probability * run.history.skip_probability;
            if subscriber.may_reach(run.history.node.max_probability * probability) {
                self.step_counts.record(run.subscriber, member, self.sequence);
                let last = Some(&run.history.node);
                let counter = subscriber.counter_after(&run.history.node);
                let history = node_pool.bound(last, (event, holders), member, self.sequence, probability, counter);
                let first_new = pending.new_runs.len();
                pending.bind(subscriber, Parent::of(run), member, history, event, &mut self.runs.data_pool);
                if let Some(related) = &related {
                    pending.assume(first_new, &related.after_bindings[index]);
                }
            }
        }
        if evaluation.skip_probability != 1.0
            && let Some(saver) = &mut self.runs.saver
        {
            saver.save(run, subscriber);
        }
        run.history.skip_probability *= evaluation.skip_probability;
        if subscriber.may_reach(run.history.max_probability()) {
            let state = position.0.after_next.filter(|_| !HAS_FAST_PATH).map_or(state, |next| next as u32);
            let assumptions = related.as_ref().and_then(|related| related.after_skipping.as_ref());
            if state == run.state && assumptions.is_none() {
                return;
            }
            pending.restage(subscriber, run, state, assumptions);
        } else if !HAS_FAST_PATH && automaton.pattern.reports_progress && evaluation.bindings.is_empty() {
            progress.push((subscriber.tag, run.history.clone(), RunState::Broken));
        }
        if !subscriber.branches.is_empty() {
            lost_runs.push(run.subscriber);
        }
        node_pool.recycle(self.runs.remove(key, &mut self.subscribers));
    }

    /// Evaluates the event for the first step of each subscriber in `reached_starts`.
    #[inline(never)]
    fn start_runs(&mut self, event: &EventRef<'_>, holders: ExpectedHolders, on_match: &mut dyn FnMut(Match<'_>)) {
        let mut reached_starts = std::mem::take(&mut self.scratch.reached_starts);
        self.visits += reached_starts.len() as u64;
        for (subscriber_key, reached) in group_by_key(&mut reached_starts) {
            let subscriber = &self.subscribers[subscriber_key];
            self.meter.enter(subscriber.tag.statement, Activity::TestingEvents);
            if subscriber.automaton.has_fast_path {
                self.start_run::<true>(subscriber_key, (0, reached), event, holders, on_match);
            } else {
                self.start_for_each_key(subscriber_key, reached, event, holders, on_match);
            }
        }
        reached_starts.clear();
        self.scratch.reached_starts = reached_starts;
    }

    /// Starts the runs of an automaton that is not plain. The event gets its looked-up columns, and is evaluated once
    /// for each key that it has, since the members in `reached` may partition the stream by different columns.
    #[inline(never)]
    fn start_for_each_key(
        &mut self,
        subscriber_key: SubscriberKey,
        mut reached: MemberSet,
        event: &EventRef<'_>,
        holders: ExpectedHolders,
        on_match: &mut dyn FnMut(Match<'_>),
    ) {
        let automaton = self.subscribers[subscriber_key].automaton.clone();
        let subscriber = &self.subscribers[subscriber_key];
        if !subscriber.sees(event) {
            return;
        }
        let first_of = |members: MemberSet| &automaton.pattern.members[members.trailing_zeros() as usize];
        let widened = as_read(&self.tables, &self.side_states, subscriber, first_of(reached), event);
        let borrowed = widened.as_ref().map(Event::as_event_ref);
        while reached != 0 {
            let same_key = automaton.members_with_key(event, &first_of(reached).key_of(event.values()));
            for state in (0..automaton.starts).filter(|&state| automaton.states[state].wanted & reached & same_key != 0)
            {
                let start = (state as u32, reached & same_key);
                self.start_run::<false>(subscriber_key, start, borrowed.as_ref().unwrap_or(event), holders, on_match);
            }
            reached &= !same_key;
        }
    }

    /// Evaluates the event in a start state for the members in `reached`, for all of which it must have the same key.
    /// `HAS_FAST_PATH` is the automaton's `has_fast_path`, as a constant so that the usual case is compiled without
    /// side state.
    #[inline(always)]
    fn start_run<const HAS_FAST_PATH: bool>(
        &mut self,
        subscriber_key: SubscriberKey,
        (mut state, reached): (u32, MemberSet),
        event: &EventRef<'_>,
        holders: ExpectedHolders,
        on_match: &mut dyn FnMut(Match<'_>),
    ) {
        let Scratch { pending, node_pool, last_filtered, side_state_inserts, .. } = &mut self.scratch;
        let subscriber = &self.subscribers[subscriber_key];
        let first = reached.trailing_zeros();
        let automaton = &*subscriber.automaton;
        let pattern = &*subscriber.automaton.pattern;
        let key = pattern.members[first as usize].key_of(event.values());
        if !subscriber.sees(event) || key.iter().any(Value::is_null) || !(self.shard.owns(&key) || pattern.is_undivided)
        {
            return;
        }
        let registers = &automaton.initial_registers;
        let scope = Scope { slots: registers, ..Scope::over(event.values(), &subscriber.constants) };
        let mut eligible = reached;
        if !HAS_FAST_PATH && !automaton.is_flat {
            eligible = automaton.members_with_key(event, &key);
            state = automaton.released_state(state, eligible, event, &scope);
        }
        let position = (&automaton.states[state as usize], 0);
        let (evaluation, related) = automaton.evaluate_any::<HAS_FAST_PATH>(position, reached, eligible, event, &scope);
        for (index, &(member, mut probability)) in evaluation.bindings.iter().enumerate() {
            if self.step_counts.is_on() && probability > 0.0 && subscriber.may_reach(probability) {
                self.step_counts.record(subscriber_key, member, self.sequence);
            }
            // The pattern only feeds the statement's side state.
            if !HAS_FAST_PATH && pattern.purpose != Purpose::Output {
                side_state_inserts.push((subscriber_key, key, event.to_event()));
                return;
            }
            if !HAS_FAST_PATH
                && let Some(unless) = &pattern.unless
                && let Some(side_state) = self.side_states.get(&subscriber.tag.statement)
            {
                probability *=
                    side_state.probability_of_no_precedent(unless, &key, member, event, &subscriber.constants);
            }
            self.starts += 1;
            // A filter's match is the event alone, so it is reported at once, with no run.
            if pattern.emit == Emit::All && pattern.is_filter() {
                let tag = subscriber.tag;
                let rounded = round_probability(probability);
                let order = event.order();
                if rounded >= subscriber.confidence {
                    let borrowed = match last_filtered {
                        Some((_, previous)) => {
                            event.store_in(previous, holders);
                            last_filtered.as_mut_slice()
                        }
                        None => std::slice::from_mut(last_filtered.insert((member, event.to_event()))),
                    };
                    borrowed[0].0 = member;
                    on_match(Match {
                        tag,
                        events: borrowed,
                        probability: rounded,
                        time: order.time,
                        origin: order.origin,
                        ends_at_deadline: false,
                        state: RunState::Matched,
                    });
                }
            } else if subscriber.may_reach(probability) {
                let start = Parent {
                    subscriber: subscriber_key,
                    state,
                    progress: 0,
                    key: &key,
                    registers,
                    start: start_id(self.sequence, first as usize),
                    first_deadline: Timestamp::BEGINNING,
                };
                let history = node_pool.bound(None, (event, holders), member, self.sequence, probability, None);
                let first_new = pending.new_runs.len();
                pending.bind(subscriber, start, member, history, event, &mut self.runs.data_pool);
                if let Some(related) = &related {
                    pending.assume(first_new, &related.after_bindings[index]);
                }
            }
        }
    }

    /// Applies all that one event or deadline has staged, and removes the subscriptions that passed their budgets.
    /// The first `earlier_overruns` have been removed already.
    fn commit(
        &mut self,
        time: Timestamp,
        origin: Origin,
        earlier_overruns: usize,
        on_match: &mut dyn FnMut(Match<'_>),
    ) {
        self.update_side_states();
        self.admit_new_runs(time);
        if !self.scratch.progress.is_empty() {
            self.report_progress(time, origin, on_match);
        }
        self.emit_completed(time, origin, on_match);
        if !self.runs.open_starts.changed.is_empty() {
            self.release_held(time, origin, on_match);
        }
        self.release_branches(time);
        self.runs.waiting.sweep(&self.subscribers);
        for index in earlier_overruns..self.overruns.len() {
            self.unsubscribe(self.overruns[index].0);
        }
    }

    /// Adds the event to the side states that want it, now that it can no longer see itself there.
    #[inline(always)]
    fn update_side_states(&mut self) {
        while let Some((subscriber_key, key, event)) = self.scratch.side_state_inserts.pop() {
            let subscriber = &self.subscribers[subscriber_key];
            let side_state = self.side_states.entry(subscriber.tag.statement).or_default();
            side_state.add(&subscriber.automaton.pattern.purpose, key, event);
            let max = self.budget.limited_by(subscriber.own_budget).runs;
            if side_state.state_size() > max {
                self.overrun(subscriber_key, Overrun::Runs(max));
            }
        }
    }

    /// Merges or indexes each run that the event or deadline has made, and checks its subscriber's budget.
    #[inline(always)]
    fn admit_new_runs(&mut self, time: Timestamp) {
        self.scratch.pending.sort_new_runs();
        while let Some(run) = self.scratch.pending.new_runs.pop() {
            let subscriber_key = run.subscriber;
            let subscriber = &self.subscribers[subscriber_key];
            self.meter.enter(subscriber.tag.statement, Activity::KeepingRuns);
            if subscriber.automaton.pattern.reports_progress {
                self.scratch.progress.push((subscriber.tag, run.history.clone(), RunState::Open));
            }
            self.runs.admit(run, &mut self.subscribers, time);
            let subscriber = &self.subscribers[subscriber_key];
            if subscriber.state_size() > self.budget.limited_by(subscriber.own_budget).runs {
                self.enforce_budget(subscriber_key, time);
            }
        }
    }

    #[cold]
    fn report_progress(&mut self, time: Timestamp, origin: Origin, on_match: &mut dyn FnMut(Match<'_>)) {
        for (tag, history, state) in self.scratch.progress.drain(..) {
            let report = |reached: WalkItem<'_>| {
                if let WalkItem::Path(events, probability) = reached {
                    on_match(Match { tag, events, probability, time, origin, ends_at_deadline: false, state });
                }
                true
            };
            history.walk(&mut self.scratch.path, |_, _| true, report);
        }
    }

    /// Reports the matches, and removes the runs that `EMIT FIRST` or `DISJOINT` ends with them.
    #[inline(always)]
    fn emit_completed(&mut self, time: Timestamp, origin: Origin, on_match: &mut dyn FnMut(Match<'_>)) {
        while let Some(completed) = self.scratch.pending.completed.take() {
            let subscriber = &self.subscribers[completed.subscriber];
            self.meter.enter(subscriber.tag.statement, Activity::MakingRows);
            if let Some(held) = subscriber.automaton.held {
                self.hold(completed, held);
                continue;
            }
            if subscriber.automaton.uses_search() {
                self.emit_chosen(&completed, time, origin, on_match);
                self.scratch.lost_runs.push(completed.subscriber);
            } else {
                self.emit(&completed, time, origin, on_match);
                if let Some(emit_group) = &completed.emit_group {
                    self.runs.remove_emit_group(emit_group, &mut self.subscribers);
                }
            }
            self.scratch.node_pool.recycle(Some(completed.history));
        }
    }

    /// Frees the expired branches of the subscribers that have lost a run, or all branches of those with no run left.
    #[inline(always)]
    fn release_branches(&mut self, time: Timestamp) {
        while let Some(subscriber_key) = self.scratch.lost_runs.pop() {
            let subscriber = &mut self.subscribers[subscriber_key];
            subscriber.release_branches(if subscriber.runs == 0 { Timestamp::END } else { time });
        }
    }

    /// Records an overrun if the subscriber holds too much even without the branches that it no longer needs.
    #[cold]
    fn enforce_budget(&mut self, subscriber_key: SubscriberKey, now: Timestamp) {
        let subscriber = &mut self.subscribers[subscriber_key];
        if self.overruns.iter().any(|(tag, _)| *tag == subscriber.tag) {
            return;
        }
        subscriber.sweep_branches(now);
        let max = self.budget.limited_by(subscriber.own_budget).runs;
        if subscriber.state_size() > max {
            self.overrun(subscriber_key, Overrun::Runs(max));
        }
    }

    /// Reports each path of a completed run's history as a match, or records an overrun if there are too many.
    pub(crate) fn emit(
        &mut self,
        completed: &CompletedRun,
        time: Timestamp,
        origin: Origin,
        on_match: &mut dyn FnMut(Match<'_>),
    ) {
        let subscriber = &self.subscribers[completed.subscriber];
        let is_viable = |node: &Node, rest_probability: f64| {
            subscriber.last_end_of(node) >= time && subscriber.may_reach(node.max_probability * rest_probability)
        };
        let max = self.budget.limited_by(subscriber.own_budget).rows;
        let ends_at_deadline = !completed.history.node.has_number(self.sequence);
        let mut rows = subscriber.rows_at(self.sequence);
        if completed.history.has_forks() {
            // The paths are counted first, so that a statement with too many reports none of them.
            let mut dead_ends = 0;
            completed.history.walk(&mut self.scratch.path, is_viable, |reached| {
                match reached {
                    WalkItem::DeadEnd => dead_ends += 1,
                    WalkItem::Path(..) => rows += 1,
                }
                rows = rows.max(dead_ends / DEAD_ENDS_PER_ROW);
                rows <= max
            });
        } else {
            rows += 1;
        }
        if rows <= max {
            completed.history.walk(&mut self.scratch.path, is_viable, |reached| {
                // A run that competed in an emit group was checked against the confidence before it competed.
                if let WalkItem::Path(events, probability) = reached
                    && let probability = round_probability(probability)
                    && (completed.emit_group.is_some() || probability >= subscriber.confidence)
                {
                    let (tag, state) = (subscriber.tag, RunState::Matched);
                    on_match(Match { tag, events, probability, time, origin, ends_at_deadline, state });
                }
                true
            });
        } else {
            self.overrun(completed.subscriber, Overrun::Rows(max));
        }
        self.subscribers[completed.subscriber].latest_row_count = (self.sequence, rows);
    }

    /// Records an overrun for every pattern of the subscriber's statement, since one pattern may feed another.
    pub(crate) fn overrun(&mut self, subscriber: SubscriberKey, overrun: Overrun) {
        let statement = self.subscribers[subscriber].tag.statement;
        if self.overruns.iter().all(|(known, _)| known.statement != statement) {
            let tags = (0..).map(|pattern| Tag { statement, pattern }).take_while(|tag| self.by_tag.contains_key(tag));
            self.overruns.extend(tags.map(|tag| (tag, overrun)));
        }
    }

    /// Takes a subscription that has passed its budget. The matcher has already unsubscribed it.
    #[inline]
    pub fn take_overrun(&mut self) -> Option<(Tag, Overrun)> {
        self.overruns.pop()
    }

    /// What a subscription holds, as its budget counts it. A statement's side state is counted with its first pattern.
    pub fn state_size(&self, tag: Tag) -> usize {
        let side_state_size =
            self.side_states.get(&tag.statement).filter(|_| tag.pattern == 0).map_or(0, SideState::state_size);
        side_state_size + self.by_tag.get(&tag).map_or(0, |&key| self.subscribers[key].state_size())
    }

    pub fn stats(&self) -> MatcherStats {
        MatcherStats {
            automata: self.automata.len(),
            predicate_groups: self.predicate_groups.all.len(),
            runs: self.runs.all.len() - self.retired.runs,
            index_entries: self.predicate_groups.index_len() + self.runs.index_len(),
            visits: self.visits,
            starts: self.starts,
        }
    }
}
