//! Decides how far time has come on live streams, and so which events are late.
//! The wall clock is an argument. The marks are written to the row logs, so no replay ever needs it again.
//!
//! A source's mark moves only with its own events. Silence moves the marks of timelines, each on its own, so a
//! statement cannot move the time of one that reads other streams. Invariant: no mark goes back.

mod clock;
mod escrow;
mod lineage;
mod partition;

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Duration, StreamId, Timestamp};

use crate::catalog::{Change, Statement, Timeline, count_down};
use crate::marks::{Marks, Subject};
use clock::{Clock, Stream, Streams};
pub use escrow::Escrow;
use lineage::{Lineage, Lineages};
pub use partition::{PartitionTime, Promise, Timeliness};

/// A filter of several sources counts equal rows for this long behind the fastest, even if another never moves.
const FILTER_MEMORY: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub struct LiveTime {
    streams: Streams,
    /// A clock outlives its statements, as its mark does in the engines.
    clocks: BTreeMap<Arc<Timeline>, Clock>,
    lineages: Lineages,
    /// The timelines of plain filters with several sources, and how many have each.
    filters: foldhash::HashMap<Arc<Timeline>, usize>,
}

impl LiveTime {
    pub const USUAL_MOST_AHEAD: Duration = Duration::from_secs(3_600);

    /// Follows one source as if a statement on its own timeline were forever waiting.
    pub fn of(source: &Statement, now: Timestamp) -> Self {
        let mut time = Self::default();
        time.add_source(source);
        time.clock(&source.timeline).count(Duration::LONGEST, &[], true, 1, now);
        time
    }

    pub fn apply(&mut self, change: &Change, now: Timestamp) {
        for source in change.added.iter().filter(|statement| statement.source().is_some()) {
            self.add_source(source);
        }
        let is_wide_filter =
            |statement: &&Arc<Statement>| !statement.needs_order() && statement.timeline.sources.len() > 1;
        change
            .removed
            .iter()
            .filter(is_wide_filter)
            .for_each(|filter| count_down(&mut self.filters, filter.timeline.clone()));
        change
            .added
            .iter()
            .filter(is_wide_filter)
            .for_each(|filter| *self.filters.entry(filter.timeline.clone()).or_default() += 1);
        let clocks = &mut self.clocks;
        self.lineages.apply(change, &mut |Lineage { statement, reach, upstream, is_fed }, step| {
            let clock = clocks.entry(statement.timeline.clone()).or_insert_with(|| Clock::new(&statement.timeline));
            clock.count(*reach, upstream, *is_fed, step, now);
        });
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.streams.0.remove(&source.id);
            self.clocks.retain(|timeline, _| !timeline.sources.contains(&source.id));
        }
        self.note_overtaking();
    }

    fn add_source(&mut self, statement: &Statement) {
        let Some(source) = statement.source() else { return };
        let stream = self.streams.0.entry(statement.id).or_insert(Stream::UNHEARD);
        (stream.lateness, stream.idle) = (source.lateness, source.idle);
    }

    fn clock(&mut self, timeline: &Arc<Timeline>) -> &mut Clock {
        self.clocks.entry(timeline.clone()).or_insert_with(|| Clock::new(timeline))
    }

    /// Judges an event of a stream that has one partition, and hears of it.
    pub fn observe(
        &mut self,
        stream: StreamId,
        time: Timestamp,
        received: Timestamp,
        most_ahead: Duration,
    ) -> Timeliness {
        let Some(&Stream { newest, lateness, .. }) = self.streams.0.get(&stream) else { return Timeliness::InTime };
        let mut partition = PartitionTime { promise: self.wanted_promise(stream), newest, spoke_at: None };
        let timeliness = partition.observe(time, received, lateness, most_ahead);
        self.hear(stream, [partition.promise.mark; 2], partition.newest, partition.spoke_at);
        timeliness
    }

    /// Takes the news of a stream's partitions: the mark that they give it, and the highest of their own.
    pub fn hear(
        &mut self,
        stream: StreamId,
        [mark, lead]: [Timestamp; 2],
        newest: Timestamp,
        spoke_at: Option<Timestamp>,
    ) {
        if let Some(stream) = self.streams.0.get_mut(&stream) {
            (stream.mark.time, stream.lead) = (stream.mark.time.max(mark), stream.lead.max(lead));
            (stream.newest, stream.spoke_at) = (stream.newest.max(newest), stream.spoke_at.max(spoke_at));
        }
    }

    /// Says that the stream has events that are yet to be observed, so that the next tick does not find it idle.
    pub fn expect(&mut self, stream: StreamId) {
        self.streams.0.entry(stream).and_modify(|stream| stream.has_unread = true);
    }

    /// Starts every silence anew, after a time in which nothing could be heard.
    pub fn forget_silence(&mut self) {
        self.streams.0.values_mut().for_each(|stream| stream.spoke_at = Some(Timestamp::END));
    }

    /// Lets silence move time on, and returns the marks that have changed since the last call.
    pub fn tick(&mut self, now: Timestamp) -> Marks {
        // Shallow timelines come first, as they may hold deeper ones back.
        for timeline in self.in_use().cloned().collect::<Vec<_>>() {
            let upstream = self.clocks[&timeline].upstream().map(|(other, reach)| (other, reach, self.mark_of(other)));
            let owing = upstream.filter(|&(other, reach, mark)| self.streams.may_owe_rows(other, reach, mark));
            let ceiling = owing.map(|(.., mark)| mark).min().unwrap_or(Timestamp::END);
            self.clocks.entry(timeline.clone()).and_modify(|clock| clock.tick(&timeline, &self.streams, ceiling, now));
        }
        self.streams.0.values_mut().for_each(|stream| (stream.spoke_at, stream.has_unread) = (None, false));
        self.note_overtaking();
        let mut times: Vec<_> = self
            .streams
            .0
            .iter_mut()
            .filter_map(|(&id, stream)| Some((Subject::Source(id), stream.mark.take_news()?)))
            .collect();
        let filters =
            self.filters.keys().filter(|timeline| times.iter().any(|(subject, _)| subject.concerns(timeline)));
        let mut filters: Vec<_> = filters
            .map(|timeline| {
                (Subject::Filters(Timeline::clone(timeline)), self.streams.highest_mark(timeline).minus(FILTER_MEMORY))
            })
            .collect();
        filters.sort();
        times.append(&mut filters);
        for (timeline, clock) in &mut self.clocks {
            times.extend(clock.mark.take_news().map(|time| (Subject::Timeline(Timeline::clone(timeline)), time)));
        }
        Marks::of(times)
    }

    fn in_use(&self) -> impl Iterator<Item = &Arc<Timeline>> {
        self.clocks.iter().filter(|(_, clock)| clock.is_in_use()).map(|(timeline, _)| timeline)
    }

    fn note_overtaking(&mut self) {
        self.streams.0.values_mut().for_each(|stream| stream.overtaken_to = Timestamp::BEGINNING);
        for (timeline, clock) in self.clocks.iter().filter(|(_, clock)| clock.is_in_use()) {
            for source in &timeline.sources {
                self.streams
                    .0
                    .entry(*source)
                    .and_modify(|stream| stream.overtaken_to = stream.overtaken_to.max(clock.mark.time));
            }
        }
    }

    /// What the marks so far need of each of this stream's partitions.
    pub fn wanted_promise(&self, stream: StreamId) -> Promise {
        let promise = |stream: &Stream| Promise { mark: stream.mark.time, overtaken_to: stream.overtaken_to };
        self.streams.0.get(&stream).map_or(Promise::NONE, promise)
    }

    /// An event of this stream that is earlier is late for some statement.
    pub fn late_before(&self, stream: StreamId) -> Timestamp {
        self.wanted_promise(stream).late_before()
    }

    pub fn mark_of(&self, timeline: &Timeline) -> Timestamp {
        let own = self.clocks.get(timeline).map_or(Timestamp::BEGINNING, |clock| clock.mark.time);
        own.max(self.streams.least_mark(timeline))
    }

    /// For each stream whose events must wait: the time before which none does, and the stream that they wait for.
    pub fn waits(&self, promise_of: impl Fn(StreamId) -> Option<Promise>) -> BTreeMap<StreamId, (Timestamp, StreamId)> {
        let mut waits = BTreeMap::new();
        let promised = |id| promise_of(id).unwrap_or(Promise::ALL).late_before();
        for (timeline, _) in self.clocks.iter().filter(|(_, clock)| clock.holds_events()) {
            let Some(slowest) = timeline.sources.iter().copied().min_by_key(|&id| promised(id)) else { continue };
            let wait = (self.mark_of(timeline).min(promised(slowest)), slowest);
            for &source in &timeline.sources {
                waits.entry(source).and_modify(|least| *least = wait.min(*least)).or_insert(wait);
            }
        }
        waits
    }

    /// No event after this time has yet been seen on the timeline, nor would be late. `None`: that holds of all time.
    pub fn horizon(&self, timeline: &Timeline) -> Option<Timestamp> {
        Some(self.streams.newest(timeline).max(self.mark_of(timeline))).filter(|&time| time > Timestamp::BEGINNING)
    }

    pub fn newest(&self, stream: StreamId) -> Timestamp {
        self.streams.0.get(&stream).map_or(Timestamp::BEGINNING, |stream| stream.newest)
    }

    pub fn save_timelines(&self) -> Vec<(Arc<Timeline>, Timestamp)> {
        let moved = self.clocks.iter().filter(|(_, clock)| clock.mark.time > Timestamp::BEGINNING);
        moved.map(|(timeline, clock)| (timeline.clone(), clock.mark.time)).collect()
    }

    /// Silence goes on from these marks, and the time that the node was down is no part of it.
    /// The next tick gives them again.
    pub fn load_timelines(&mut self, marks: &[(Arc<Timeline>, Timestamp)]) {
        marks.iter().for_each(|(timeline, time)| self.clock(timeline).mark.time = *time);
        self.forget_silence();
        self.note_overtaking();
    }
}
