//! Decides how far time has come on live streams, and so which events are late.
//! The wall clock is an argument. The marks are written to the row logs, so no replay ever needs it again.
//!
//! A source's mark moves only with its own events. Silence moves the marks of timelines, each on its own, so a
//! statement cannot move the time of one that reads other streams. Invariant: no mark goes back.

mod clock;
mod lineage;

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Duration, StreamId, Timestamp};

use crate::catalog::{Change, Statement, Timeline, count_down};
use crate::marks::{Marks, Subject};
use clock::{Clock, Mark, Stream, Streams};
use lineage::Lineages;

/// A filter of several sources counts equal rows for this long behind the fastest, even if another never moves.
const FILTER_MEMORY: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeliness {
    InTime,
    /// It is behind this mark of its own stream.
    Late(Timestamp),
    /// Some statements went on to this mark while its stream was idle.
    Overtaken(Timestamp),
    /// The most that it may be ahead of the clock.
    TooFarAhead(Duration),
}

impl Timeliness {
    /// What is wrong with an event of this time.
    pub fn complaint(self, time: Timestamp) -> Option<String> {
        Some(match self {
            Self::InTime => return None,
            Self::Late(mark) => {
                format!("the event is late: it is dated {time}, and its stream's time has reached {mark}")
            }
            Self::Overtaken(mark) => {
                format!(
                    "the event is late: it is dated {time}, and while its stream was idle, statements that read it went on to {mark}"
                )
            }
            Self::TooFarAhead(most) => format!("the event is dated {time}, more than {most} ahead of the clock"),
        })
    }
}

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
        time.clock(&source.timeline).count(Duration::LONGEST, &[], 1, now);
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
        self.lineages.apply(change, &mut |timeline, reach, upstream, step| {
            clocks.entry(timeline.clone()).or_insert_with(|| Clock::new(timeline)).count(reach, upstream, step, now);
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

    /// Judges an event that was received at `received`, and moves its stream's mark.
    #[inline]
    pub fn observe(
        &mut self,
        stream: StreamId,
        time: Timestamp,
        received: Timestamp,
        most_ahead: Duration,
    ) -> Timeliness {
        let Some(stream) = self.streams.0.get_mut(&stream) else { return Timeliness::InTime };
        if time > received.plus(most_ahead) {
            return Timeliness::TooFarAhead(most_ahead);
        }
        if time < stream.mark.time {
            return Timeliness::Late(stream.mark.time);
        }
        // A publisher that fell behind in a silence must be able to catch up, so a newest event counts for everyone.
        stream.spoke_at = stream.spoke_at.max(Some(if time > stream.newest { Timestamp::END } else { time }));
        stream.newest = stream.newest.max(time);
        stream.mark.time = stream.mark.time.max(time.min(received).minus(stream.lateness));
        if time < stream.overtaken_to { Timeliness::Overtaken(stream.overtaken_to) } else { Timeliness::InTime }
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

    /// An event of this stream that is earlier is late for some statement.
    pub fn late_before(&self, stream: StreamId) -> Timestamp {
        self.streams.0.get(&stream).map_or(Timestamp::BEGINNING, |stream| stream.mark.time.max(stream.overtaken_to))
    }

    pub fn mark_of(&self, timeline: &Timeline) -> Timestamp {
        let own = self.clocks.get(timeline).map_or(Timestamp::BEGINNING, |clock| clock.mark.time);
        own.max(self.streams.least_mark(timeline))
    }

    /// A stream that this one's events must wait for.
    pub fn slower_partner(&self, stream: StreamId) -> Option<StreamId> {
        let mark = |id| self.streams.0.get(&id).map_or(Timestamp::BEGINNING, |stream| stream.mark.time);
        let behind = self
            .in_use()
            .filter(|timeline| timeline.sources.contains(&stream) && self.mark_of(timeline) < mark(stream));
        behind.flat_map(|timeline| &timeline.sources).copied().min_by_key(|&partner| mark(partner))
    }

    /// No event after this time has yet been seen on the timeline, nor would be late. `None`: that holds of all time.
    pub fn horizon(&self, timeline: &Timeline) -> Option<Timestamp> {
        Some(self.streams.newest(timeline).max(self.mark_of(timeline))).filter(|&time| time > Timestamp::BEGINNING)
    }

    /// A stream's mark and newest time, to be stored with its position.
    pub fn save(&self, stream: StreamId) -> Option<[Timestamp; 2]> {
        self.streams.0.get(&stream).map(|stream| [stream.mark.time, stream.newest])
    }

    pub fn load(&mut self, stream: StreamId, [mark, newest]: [Timestamp; 2]) {
        self.streams.0.entry(stream).and_modify(|stream| (stream.mark, stream.newest) = (Mark::reported(mark), newest));
    }

    pub fn save_timelines(&self) -> Vec<(Arc<Timeline>, Timestamp)> {
        let moved = self.clocks.iter().filter(|(_, clock)| clock.mark.time > Timestamp::BEGINNING);
        moved.map(|(timeline, clock)| (timeline.clone(), clock.mark.time)).collect()
    }

    /// Silence goes on from these marks, and the time that the node was down is no part of it.
    pub fn load_timelines(&mut self, marks: &[(Arc<Timeline>, Timestamp)]) {
        marks.iter().for_each(|(timeline, time)| self.clock(timeline).mark = Mark::reported(*time));
        self.forget_silence();
        self.note_overtaking();
    }
}
