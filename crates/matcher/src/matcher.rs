//! Takes events and time in order, moves the runs that they reach, and reports the matches.

use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Event, EventRef, Keepers, Key, Origin, StreamId, Timestamp, Value};
use surmise_lang::expr::Scope;
use surmise_lang::plan::{Emit, Pattern, Purpose};
use surmise_prob::reported;

use crate::automaton::{Automaton, Members, each_bit};
use crate::clusters::Clusters;
use crate::emit::Finished;
use crate::funnel::Funnels;
use crate::lookups::{Lookups, Preview, Upcoming};
use crate::outcome::{Outcome, Parent};
use crate::recall::Recall;
use crate::roster::Retired;
use crate::runs::{RunKey, Runs};
use crate::subscription::{Budget, Overrun, Shard, SubscriberKey, Subscribers, Tag};
use crate::trail::{Node, Reached, Spares, start_of};

#[derive(Clone, Copy, Debug)]
pub struct Match<'a> {
    pub tag: Tag,
    /// In order, each with the member that bound it.
    pub events: &'a [(usize, Event)],
    pub probability: f64,
    pub time: Timestamp,
    pub origin: Origin,
    pub ends_at_deadline: bool,
}

/// How much a matcher holds, and how much it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub automata: usize,
    pub clusters: usize,
    pub runs: usize,
    /// Entries in all lookup tables.
    pub index_entries: usize,
    /// Guards evaluated, runs judged and nodes searched, since it was made.
    pub visits: u64,
    /// Events that its first steps have bound, since it was made.
    pub starts: u64,
}

pub struct Matcher {
    shard: Shard,
    pub(crate) budget: Budget,
    pub(crate) subscribers: Subscribers,
    pub(crate) by_tag: HashMap<Tag, SubscriberKey>,
    /// Each with the number of its subscriptions.
    pub(crate) automata: HashMap<Arc<Pattern>, (Arc<Automaton>, usize)>,
    pub(crate) retired: Retired,
    pub(crate) clusters: Clusters,
    pub(crate) runs: Runs,
    /// By statement.
    pub(crate) recalls: HashMap<StreamId, Recall>,
    /// Numbers the events and deadlines.
    pub(crate) clock: u64,
    pub(crate) lookups: Lookups,
    pub(crate) funnels: Funnels,
    pub(crate) visits: u64,
    starts: u64,
    overruns: Vec<(Tag, Overrun)>,
    scratch: Scratch,
}

/// Empty between events, and kept for its capacity.
#[derive(Default)]
struct Scratch {
    reached_runs: Vec<(RunKey, u32)>,
    reached_starts: Vec<(SubscriberKey, u32)>,
    outcome: Outcome,
    /// Subscribers that have branches and have lost a run.
    bereaved: Vec<SubscriberKey>,
    path: Vec<(usize, Event)>,
    spares: Spares,
    /// What a filter last matched. Unless something has kept it, the next event takes its memory.
    last_filtered: Option<(usize, Event)>,
    to_recall: Vec<(SubscriberKey, Key, Event)>,
}

/// Groups what an index found by owner, with the members that each was reached through.
#[inline]
fn grouped<K: Copy + Ord>(reached: &mut [(K, u32)]) -> impl Iterator<Item = (K, Members)> {
    if reached.len() > 1 {
        reached.sort_unstable();
    }
    let members = |group: &[(K, u32)]| {
        group.iter().fold(0, |members, (_, test)| members | Members::checked_shl(1, *test).unwrap_or(0))
    };
    reached.chunk_by(|a, b| a.0 == b.0).map(move |group| (group[0].0, members(group)))
}

impl Matcher {
    pub fn new(shard: Shard, budget: Budget) -> Self {
        let (subscribers, by_tag, automata, retired, clusters, runs, overruns, scratch, lookups) = Default::default();
        Self {
            shard,
            budget,
            subscribers,
            by_tag,
            automata,
            retired,
            clusters,
            runs,
            recalls: HashMap::default(),
            lookups,
            funnels: Funnels::default(),
            clock: 0,
            visits: 0,
            starts: 0,
            overruns,
            scratch,
        }
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    /// No deadline is earlier. With none, it may be `Timestamp::END`.
    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        self.runs.next_deadline()
    }

    /// Events must come in order, unless every pattern is a filter. `upcoming` gives those that will probably be
    /// pushed next with the same preview, which makes them quicker.
    #[inline(always)]
    pub fn push<'a, I: Iterator<Item = Upcoming<'a>>>(
        &mut self,
        event: &EventRef<'a>,
        preview: &mut Preview<'a>,
        upcoming: impl FnOnce() -> I,
        found: &mut dyn FnMut(Match<'_>),
    ) {
        let place = self.look_up(event, preview, upcoming);
        self.take(event, place, found);
    }

    fn take(&mut self, event: &EventRef<'_>, place: usize, found: &mut dyn FnMut(Match<'_>)) {
        self.advance(event.time(), found);
        let Scratch { reached_runs, reached_starts, .. } = &mut self.scratch;
        while let Some((_, cluster)) = self.lookups.starts.pop_if(|(of, _)| *of as usize == place) {
            match self.clusters.all.get(cluster).map_or(&[][..], |cluster| &cluster.subscribers) {
                [only] => reached_starts.push(*only),
                all => reached_starts.extend_from_slice(all),
            }
        }
        if event.probability() == 0.0 {
            // It cannot move a run, and only a model or a lookup wants to hear of it.
            reached_starts.retain(|(owner, _)| self.subscribers[*owner].confidence == 0.0);
            self.start_runs(event, Keepers::Many, found);
            return self.settle(event.time(), event.order().origin, found);
        }
        self.clock += 1;
        let looked_up = (&self.lookups, place);
        self.visits += self.runs.waiting.reach(event, looked_up, &self.subscribers, &self.runs.all, reached_runs);
        let moves = !self.scratch.reached_runs.is_empty();
        let starts = !self.scratch.reached_starts.is_empty();
        let reached = self.scratch.reached_runs.len() + self.scratch.reached_starts.len();
        let keepers = if reached <= 2 { Keepers::Few } else { Keepers::Many };
        if moves {
            self.move_runs(event, keepers);
        }
        if starts {
            self.start_runs(event, keepers, found);
        }
        if moves || starts {
            self.settle(event.time(), event.order().origin, found);
        }
    }

    /// Says that every event before `mark` has been pushed, so that the deadlines before it pass.
    #[inline]
    pub fn advance(&mut self, mark: Timestamp, found: &mut dyn FnMut(Match<'_>)) {
        while self.runs.next_deadline() < mark {
            self.pass(self.runs.next_deadline(), found);
        }
    }

    fn pass(&mut self, deadline: Timestamp, found: &mut dyn FnMut(Match<'_>)) {
        self.clock += 1;
        while let Some(key) = self.runs.next_due(deadline) {
            let run = &self.runs.all[key];
            let subscriber = &self.subscribers[run.subscriber];
            if !subscriber.branches.is_empty() {
                self.scratch.bereaved.push(run.subscriber);
            }
            if subscriber.is_retired() {
                self.retired.runs -= 1;
            } else if subscriber.automaton.has_many_deadlines(run.state, &run.trail) {
                self.visits += self.scratch.outcome.split(subscriber, run, deadline);
            } else if subscriber.automaton.states[run.state as usize].step.is_none() {
                self.scratch.outcome.finish(subscriber, Parent::of(run), run.trail.clone());
            }
            self.scratch.spares.take_back(self.runs.remove(key, &mut self.subscribers));
        }
        self.settle(deadline, Origin::DEADLINE, found);
        self.tidy();
    }

    #[inline(never)]
    fn move_runs(&mut self, event: &EventRef<'_>, keepers: Keepers) {
        let Scratch { reached_runs, outcome, bereaved, spares, .. } = &mut self.scratch;
        self.visits += reached_runs.len() as u64;
        for (key, reached) in grouped(reached_runs) {
            let Some(run) = self.runs.all.get_mut(key) else { continue };
            let subscriber = &self.subscribers[run.subscriber];
            let automaton = &*subscriber.automaton;
            // Addresses are hashes, so the event may be of another key.
            let Some(own) = automaton.pattern.members.iter().find(|member| member.input.id == event.stream()) else {
                continue;
            };
            let mut event = event;
            let mut eligible = Members::MAX;
            let (widened, lent);
            if !automaton.is_plain {
                eligible = automaton.members_with_key(event, &run.carried.key);
                if eligible == 0 {
                    continue;
                }
                eligible &= subscriber.members_in_time(run, event.time());
                widened = Recall::widened(self.recalls.get(&subscriber.tag.statement), own, event);
                lent = widened.as_ref().map(Event::lend);
                event = lent.as_ref().unwrap_or(event);
            } else if !own.has_key(event.values(), &run.carried.key) {
                continue;
            }
            let scope = Scope { slots: &run.carried.readings, ..Scope::over(event.values(), &subscriber.constants) };
            let state = &automaton.states[run.state as usize];
            let verdict = automaton.judge(state, run.progress, (reached, eligible), event, &scope);
            each_bit(verdict.offences).for_each(|member| self.funnels.note(run.subscriber, member, self.clock));
            for &(member, chance) in &verdict.bindings {
                let chance = chance * run.trail.passed_over;
                if subscriber.may_reach(run.trail.node.best * chance) {
                    self.funnels.note(run.subscriber, member, self.clock);
                    let last = Some(&run.trail.node);
                    let counter = subscriber.counter_after(&run.trail.node);
                    let trail = spares.bound(last, (event, keepers), member, self.clock, chance, counter);
                    outcome.bind(subscriber, Parent::of(run), member, trail, event, &mut self.runs.castoffs);
                }
            }
            run.trail.passed_over *= verdict.passed_over;
            if !subscriber.may_reach(run.trail.best()) {
                if !subscriber.branches.is_empty() {
                    bereaved.push(run.subscriber);
                }
                spares.take_back(self.runs.remove(key, &mut self.subscribers));
            }
        }
        reached_runs.clear();
    }

    #[inline(never)]
    fn start_runs(&mut self, event: &EventRef<'_>, keepers: Keepers, found: &mut dyn FnMut(Match<'_>)) {
        let mut reached_starts = std::mem::take(&mut self.scratch.reached_starts);
        self.visits += reached_starts.len() as u64;
        for (owner, reached) in grouped(&mut reached_starts) {
            match self.subscribers[owner].automaton.is_plain {
                true => self.start_run::<true>(owner, reached, (event, keepers), found),
                false => self.start_for_each_key(owner, reached, (event, keepers), found),
            }
        }
        reached_starts.clear();
        self.scratch.reached_starts = reached_starts;
    }

    #[inline(never)]
    fn start_for_each_key(
        &mut self,
        owner: SubscriberKey,
        mut reached: Members,
        (event, keepers): (&EventRef<'_>, Keepers),
        found: &mut dyn FnMut(Match<'_>),
    ) {
        let automaton = self.subscribers[owner].automaton.clone();
        let statement = self.subscribers[owner].tag.statement;
        let first_of = |members: Members| &automaton.pattern.members[members.trailing_zeros() as usize];
        let widened = Recall::widened(self.recalls.get(&statement), first_of(reached), event);
        let lent = widened.as_ref().map(Event::lend);
        while reached != 0 {
            let alike = automaton.members_with_key(event, &first_of(reached).key_of(event.values()));
            self.start_run::<false>(owner, reached & alike, (lent.as_ref().unwrap_or(event), keepers), found);
            reached &= !alike;
        }
    }

    /// The event has one key for all the members that it has reached.
    #[inline(always)]
    fn start_run<const IS_PLAIN: bool>(
        &mut self,
        owner: SubscriberKey,
        reached: Members,
        (event, keepers): (&EventRef<'_>, Keepers),
        found: &mut dyn FnMut(Match<'_>),
    ) {
        let Scratch { outcome, spares, last_filtered, to_recall, .. } = &mut self.scratch;
        let subscriber = &self.subscribers[owner];
        let first = reached.trailing_zeros();
        let automaton = &*subscriber.automaton;
        let pattern = &*subscriber.automaton.pattern;
        let key = pattern.members[first as usize].key_of(event.values());
        if event.header().version < subscriber.since || key.iter().any(Value::is_null) || !self.shard.owns(&key) {
            return;
        }
        let readings = &automaton.first_readings;
        let scope = Scope { slots: readings, ..Scope::over(event.values(), &subscriber.constants) };
        for &(member, mut chance) in
            &automaton.judge(&automaton.states[0], 0, (reached, reached), event, &scope).bindings
        {
            if self.funnels.is_on() && chance > 0.0 && subscriber.may_reach(chance) {
                self.funnels.note(owner, member, self.clock);
            }
            if !IS_PLAIN && pattern.purpose != Purpose::Output {
                return to_recall.push((owner, key, event.keep()));
            }
            if !IS_PLAIN
                && let Some(unless) = &pattern.unless
                && let Some(recall) = self.recalls.get(&subscriber.tag.statement)
            {
                chance *= recall.unprecedented(unless, &key, (member, event), &subscriber.constants);
            }
            self.starts += 1;
            if pattern.emit == Emit::All && pattern.is_filter() {
                let tag = subscriber.tag;
                let probability = reported(chance);
                let order = event.order();
                if probability >= subscriber.confidence {
                    let lent = match last_filtered {
                        Some((_, spent)) => {
                            event.keep_in(spent, keepers);
                            last_filtered.as_mut_slice()
                        }
                        None => std::slice::from_mut(last_filtered.insert((member, event.keep()))),
                    };
                    lent[0].0 = member;
                    found(Match {
                        tag,
                        events: lent,
                        probability,
                        time: order.time,
                        origin: order.origin,
                        ends_at_deadline: false,
                    });
                }
            } else if subscriber.may_reach(chance) {
                let start = Parent {
                    subscriber: owner,
                    state: 0,
                    progress: 0,
                    key: &key,
                    readings,
                    start: start_of(self.clock, first as usize),
                    first_deadline: Timestamp::BEGINNING,
                };
                let trail = spares.bound(None, (event, keepers), member, self.clock, chance, None);
                outcome.bind(subscriber, start, member, trail, event, &mut self.runs.castoffs);
            }
        }
    }

    /// Closes one end: admits the new runs, emits the chosen matches, and tidies up.
    fn settle(&mut self, time: Timestamp, origin: Origin, found: &mut dyn FnMut(Match<'_>)) {
        let earlier_overruns = self.overruns.len();
        while let Some((owner, key, event)) = self.scratch.to_recall.pop() {
            let subscriber = &self.subscribers[owner];
            let recall = self.recalls.entry(subscriber.tag.statement).or_default();
            recall.add(subscriber.automaton.pattern.purpose, key, event);
            let most = self.budget.within(subscriber.allowance).runs;
            if recall.held() > most {
                self.overrun(owner, Overrun::Runs(most));
            }
        }
        self.scratch.outcome.order_born();
        while let Some(run) = self.scratch.outcome.born.pop() {
            let owner = run.subscriber;
            self.runs.admit(run, &mut self.subscribers, time);
            let subscriber = &self.subscribers[owner];
            if subscriber.held() > self.budget.within(subscriber.allowance).runs {
                self.enforce_budget(owner, time);
            }
        }
        while let Some(finished) = self.scratch.outcome.finishers.take() {
            if self.subscribers[finished.subscriber].automaton.searches() {
                self.emit_chosen(&finished, time, origin, found);
                self.scratch.bereaved.push(finished.subscriber);
            } else {
                self.emit(&finished, time, origin, found);
                if let Some(family) = &finished.family {
                    self.runs.remove_family(family, &mut self.subscribers);
                }
            }
            self.scratch.spares.take_back(Some(finished.trail));
        }
        while let Some(owner) = self.scratch.bereaved.pop() {
            let subscriber = &mut self.subscribers[owner];
            subscriber.release_branches(if subscriber.runs == 0 { Timestamp::END } else { time });
        }
        self.runs.waiting.sweep(&self.subscribers);
        for index in earlier_overruns..self.overruns.len() {
            self.unsubscribe(self.overruns[index].0);
        }
    }

    /// Suspends a subscriber that holds too much even without the branches that it no longer needs.
    #[cold]
    fn enforce_budget(&mut self, owner: SubscriberKey, now: Timestamp) {
        let subscriber = &mut self.subscribers[owner];
        if self.overruns.iter().any(|(tag, _)| *tag == subscriber.tag) {
            return;
        }
        subscriber.sweep_branches(now);
        let most = self.budget.within(subscriber.allowance).runs;
        if subscriber.held() > most {
            self.overrun(owner, Overrun::Runs(most));
        }
    }

    fn emit(&mut self, finished: &Finished, time: Timestamp, origin: Origin, found: &mut dyn FnMut(Match<'_>)) {
        let subscriber = &self.subscribers[finished.subscriber];
        let is_viable =
            |node: &Node, after: f64| subscriber.last_end_of(node) >= time && subscriber.may_reach(node.best * after);
        let most = self.budget.within(subscriber.allowance).rows;
        let ends_at_deadline = !finished.trail.node.is_numbered(self.clock);
        let mut rows = subscriber.rows_at(self.clock);
        if finished.trail.has_forks() {
            // Counting first keeps an explosion from flooding the output before it is caught.
            let mut dead_ends = 0;
            finished.trail.walk(&mut self.scratch.path, is_viable, |reached| {
                *if matches!(reached, Reached::DeadEnd) { &mut dead_ends } else { &mut rows } += 1;
                rows = rows.max(dead_ends / 16);
                rows <= most
            });
        } else {
            rows += 1;
        }
        if rows <= most {
            finished.trail.walk(&mut self.scratch.path, is_viable, |reached| {
                if let Reached::Path(events, probability) = reached
                    && let probability = reported(probability)
                    && (finished.family.is_some() || probability >= subscriber.confidence)
                {
                    found(Match { tag: subscriber.tag, events, probability, time, origin, ends_at_deadline });
                }
                true
            });
        } else {
            self.overrun(finished.subscriber, Overrun::Rows(most));
        }
        self.subscribers[finished.subscriber].rows_at_end = (self.clock, rows);
    }

    /// All of a statement's patterns stop together, since one may feed another.
    pub(crate) fn overrun(&mut self, subscriber: SubscriberKey, overrun: Overrun) {
        let statement = self.subscribers[subscriber].tag.statement;
        if self.overruns.iter().all(|(known, _)| known.statement != statement) {
            let tags = (0..).map(|pattern| Tag { statement, pattern }).take_while(|tag| self.by_tag.contains_key(tag));
            self.overruns.extend(tags.map(|tag| (tag, overrun)));
        }
    }

    /// A subscription that has passed its budget, and is already gone.
    #[inline]
    pub fn take_overrun(&mut self) -> Option<(Tag, Overrun)> {
        self.overruns.pop()
    }

    /// How many partial matches a subscription holds. A statement's first has what it recalls too.
    pub fn held_by(&self, tag: Tag) -> usize {
        let recalled = self.recalls.get(&tag.statement).filter(|_| tag.pattern == 0).map_or(0, Recall::held);
        recalled + self.by_tag.get(&tag).map_or(0, |&key| self.subscribers[key].held())
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            automata: self.automata.len(),
            clusters: self.clusters.all.len(),
            runs: self.runs.all.len() - self.retired.runs,
            index_entries: self.clusters.index_len() + self.runs.index_len(),
            visits: self.visits,
            starts: self.starts,
        }
    }
}
