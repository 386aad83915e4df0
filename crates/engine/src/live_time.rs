//! Decides how far time has come on live streams, and so which events are late.
//! The wall clock is an argument. The marks are written to the row logs, so no replay ever needs it again.
//!
//! Each source has a mark, which only its own events and silence move. A timeline of several sources has one too,
//! which passes over the idle ones. So no statement can move the time of another that reads other sources.
//! Invariant: a mark never goes back.

use std::collections::BTreeMap;

use surmise_event::{Duration, StreamId, Timestamp};

use crate::catalog::{Change, Statement, Timeline};
use crate::marks::{Marks, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeliness {
    InTime,
    /// The mark that it is behind.
    Late(Timestamp),
    /// In time on its own stream, but behind this mark of statements that read it with others.
    LateBesideOthers(Timestamp),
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
            Self::LateBesideOthers(mark) => {
                format!(
                    "the event is late for statements that also read other streams: it is dated {time}, and their time has reached {mark}"
                )
            }
            Self::TooFarAhead(most) => format!("the event is dated {time}, more than {most} ahead of the clock"),
        })
    }
}

#[derive(Clone, Copy)]
struct Mark {
    time: Timestamp,
    reported: Timestamp,
}

impl Mark {
    const UNKNOWN: Self = Self { time: Timestamp::BEGINNING, reported: Timestamp::BEGINNING };

    fn take_news(&mut self) -> Option<Timestamp> {
        (std::mem::replace(&mut self.reported, self.time) < self.time).then_some(self.time)
    }
}

struct Stream {
    lateness: Duration,
    idle: Option<Duration>,
    mark: Mark,
    /// The latest time of any event, even one that is ahead of the clock.
    newest: Timestamp,
    /// When it last made progress, and its mark then.
    heard: (Timestamp, Timestamp),
    /// Since the last tick: whether it has made progress, and whether it has events that are still to be judged.
    has_spoken: bool,
    has_unread: bool,
    /// Order-dependent statements that read it, and those of them that read no other source.
    readers: usize,
    sole_readers: usize,
    /// The longest that one of them ever waited after an event, and the deepest that one ever stood.
    reach: (Duration, u8),
    /// The highest mark of their timelines.
    joint_mark: Timestamp,
}

impl Stream {
    fn silence(&self, now: Timestamp) -> Option<Duration> {
        Some(now.since(self.heard.0))
            .filter(|&silence| !self.has_unread && self.idle.is_some_and(|idle| silence >= idle))
    }
}

/// A timeline of several sources. It outlives its statements, as its mark does in the engines.
struct Joint {
    mark: Mark,
    statements: usize,
    order_dependent: usize,
}

#[derive(Default)]
pub struct LiveTime {
    streams: BTreeMap<StreamId, Stream>,
    joints: BTreeMap<Timeline, Joint>,
}

impl LiveTime {
    pub const USUAL_MOST_AHEAD: Duration = Duration::from_secs(3_600);

    /// Follows one source alone, whatever reads it.
    pub fn of(source: &Statement, now: Timestamp) -> Self {
        let mut time = Self::default();
        time.add_source(source, now);
        time.streams.values_mut().for_each(|stream| (stream.sole_readers, stream.reach) = (1, (Duration::LONGEST, 1)));
        time
    }

    pub fn apply(&mut self, change: &Change, now: Timestamp) {
        change.removed.iter().for_each(|statement| self.count(statement, -1, now));
        for source in change.dropped().filter(|statement| statement.source().is_some()) {
            self.streams.remove(&source.id);
            self.joints.retain(|timeline, _| !timeline.sources.contains(&source.id));
        }
        for statement in &change.added {
            self.add_source(statement, now);
            self.count(statement, 1, now);
        }
        self.refresh_joint_marks();
    }

    fn add_source(&mut self, statement: &Statement, now: Timestamp) {
        let Some(source) = statement.source() else { return };
        let stream = self.streams.entry(statement.id).or_insert(Stream {
            lateness: source.lateness,
            idle: source.idle,
            mark: Mark::UNKNOWN,
            newest: Timestamp::BEGINNING,
            heard: (now, Timestamp::BEGINNING),
            has_spoken: false,
            has_unread: false,
            readers: 0,
            sole_readers: 0,
            reach: (Duration::ZERO, 0),
            joint_mark: Timestamp::BEGINNING,
        });
        (stream.lateness, stream.idle, stream.heard) = (source.lateness, source.idle, (now, stream.mark.time));
    }

    fn count(&mut self, statement: &Statement, step: isize, now: Timestamp) {
        let (Some(query), timeline) = (statement.query(), &*statement.timeline) else { return };
        let ordered_step = if statement.needs_order() { step } else { 0 };
        if timeline.sources.len() > 1 {
            let joint = self.joint(timeline);
            joint.statements = joint.statements.saturating_add_signed(step);
            joint.order_dependent = joint.order_dependent.saturating_add_signed(ordered_step);
        }
        for source in timeline.sources.iter().filter(|_| ordered_step != 0) {
            let Some(stream) = self.streams.get_mut(source) else { continue };
            // A silence that nothing was waiting on does not count against the first statement that waits.
            if stream.readers == 0 {
                stream.heard = (now, stream.mark.time);
            }
            stream.readers = stream.readers.saturating_add_signed(step);
            stream.sole_readers =
                stream.sole_readers.saturating_add_signed(if timeline.sources.len() == 1 { step } else { 0 });
            stream.reach = (stream.reach.0.max(query.reach()), stream.reach.1.max(timeline.depth));
        }
    }

    fn joint(&mut self, timeline: &Timeline) -> &mut Joint {
        self.joints.entry(timeline.clone()).or_insert(Joint { mark: Mark::UNKNOWN, statements: 0, order_dependent: 0 })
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
        let Some(stream) = self.streams.get_mut(&stream) else { return Timeliness::InTime };
        if time > received.plus(most_ahead) {
            return Timeliness::TooFarAhead(most_ahead);
        }
        // A publisher that fell behind in a silence must be able to catch up, but stale events end no silence.
        stream.has_spoken |= time >= stream.mark.time || time > stream.newest;
        stream.newest = stream.newest.max(time);
        if time < stream.mark.time {
            return Timeliness::Late(stream.mark.time);
        }
        stream.mark.time = stream.mark.time.max(time.min(received).minus(stream.lateness));
        if time < stream.joint_mark { Timeliness::LateBesideOthers(stream.joint_mark) } else { Timeliness::InTime }
    }

    /// Says that the stream has events that are yet to be observed, so that the next tick does not find it idle.
    pub fn expect(&mut self, stream: StreamId) {
        self.streams.get_mut(&stream).into_iter().for_each(|stream| stream.has_unread = true);
    }

    /// Starts every silence anew, after a time in which nothing could be heard.
    pub fn forget_silence(&mut self) {
        self.streams.values_mut().for_each(|stream| stream.has_spoken = true);
    }

    /// Lets silence move time on, and returns the marks that have changed since the last call.
    pub fn tick(&mut self, now: Timestamp) -> Marks {
        for stream in self.streams.values_mut() {
            if std::mem::take(&mut stream.has_spoken) {
                stream.heard = (now, stream.mark.time);
            }
        }
        let lone = self.streams.iter().filter(|(_, stream)| stream.sole_readers > 0);
        let moved: Vec<_> =
            lone.filter_map(|(&id, stream)| Some((id, self.after_silence(&[id], stream.mark.time, now)?))).collect();
        for (id, time) in moved {
            self.streams.entry(id).and_modify(|stream| stream.mark.time = time);
        }
        // Shallow timelines come first, as they may hold deeper ones back.
        let in_use: Vec<_> = self
            .joints
            .iter()
            .filter(|(_, joint)| joint.statements > 0)
            .map(|(timeline, _)| timeline.clone())
            .collect();
        for timeline in in_use {
            let time = self.joint_time(&timeline, now);
            self.joints.entry(timeline).and_modify(|joint| joint.mark.time = joint.mark.time.max(time));
        }
        self.streams.values_mut().for_each(|stream| stream.has_unread = false);
        self.refresh_joint_marks();
        let sources =
            self.streams.iter_mut().filter_map(|(&id, stream)| Some((Subject::Source(id), stream.mark.take_news()?)));
        let joints = self.joints.iter_mut().filter_map(|(timeline, joint)| {
            joint.mark.take_news().map(|time| (Subject::Joint(timeline.clone()), time))
        });
        Marks::of(sources.chain(joints).collect())
    }

    fn each(&self, sources: &[StreamId]) -> impl Iterator<Item = &Stream> {
        sources.iter().filter_map(|source| self.streams.get(source))
    }

    /// Where sources that are all idle have come to, if that is worth a new mark. Each mark is a write to the log,
    /// so they thin out as the silence grows, and stop once no statement can be waiting for one.
    fn after_silence(&self, sources: &[StreamId], mark: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let silence = self.each(sources).map(|stream| stream.silence(now)).min()??;
        let time = self.each(sources).map(|stream| stream.heard.1).max()?.plus(silence);
        let least_step = Duration::from_micros(silence.micros() / 50).min(Duration::from_secs(1));
        (self.may_be_waiting(sources, mark) && time.since(mark) > least_step).then_some(time)
    }

    /// Whether a statement on these sources may still owe a row for events that it already has.
    fn may_be_waiting(&self, sources: &[StreamId], mark: Timestamp) -> bool {
        let Some(newest) =
            self.each(sources).map(|stream| stream.newest).max().filter(|&time| time > Timestamp::BEGINNING)
        else {
            return false;
        };
        let (longest, deepest) = self
            .each(sources)
            .fold((Duration::ZERO, 0), |most, stream| (most.0.max(stream.reach.0), most.1.max(stream.reach.1)));
        mark <= newest.plus(Duration::from_micros(longest.micros().saturating_mul(deepest.into())))
    }

    fn joint_time(&self, timeline: &Timeline, now: Timestamp) -> Timestamp {
        let mark = self.mark_of(timeline);
        let active = self
            .each(&timeline.sources)
            .filter(|stream| stream.silence(now).is_none())
            .map(|stream| stream.mark.time)
            .min();
        let time = active.or_else(|| self.after_silence(&timeline.sources, mark, now)).unwrap_or(mark);
        if timeline.depth == 1 {
            return time;
        }
        // It may read the rows of statements on fewer sources. However idle those are, it must not pass a row to come.
        let lone = timeline.sources.iter().filter_map(|id| {
            self.streams
                .get(id)
                .filter(|stream| stream.sole_readers > 0)
                .map(|stream| (std::slice::from_ref(id), stream.mark.time))
        });
        let joint = self.order_dependent().filter(|other| {
            other.depth < timeline.depth && other.sources.iter().all(|id| timeline.sources.contains(id))
        });
        let upstream = lone.chain(joint.map(|other| (&other.sources[..], self.mark_of(other))));
        upstream
            .filter(|(sources, mark)| self.may_be_waiting(sources, *mark))
            .map(|(_, mark)| mark)
            .fold(time, Timestamp::min)
    }

    fn order_dependent(&self) -> impl Iterator<Item = &Timeline> {
        self.joints.iter().filter(|(_, joint)| joint.order_dependent > 0).map(|(timeline, _)| timeline)
    }

    fn refresh_joint_marks(&mut self) {
        self.streams.values_mut().for_each(|stream| stream.joint_mark = Timestamp::BEGINNING);
        for (timeline, joint) in self.joints.iter().filter(|(_, joint)| joint.order_dependent > 0) {
            for source in &timeline.sources {
                self.streams
                    .entry(*source)
                    .and_modify(|stream| stream.joint_mark = stream.joint_mark.max(joint.mark.time));
            }
        }
    }

    /// [`Timestamp::BEGINNING`] until it has had an event.
    pub fn mark(&self, stream: StreamId) -> Timestamp {
        self.streams.get(&stream).map_or(Timestamp::BEGINNING, |stream| stream.mark.time)
    }

    pub fn mark_of(&self, timeline: &Timeline) -> Timestamp {
        let least = timeline.sources.iter().map(|&source| self.mark(source)).min();
        least.max(self.joints.get(timeline).map(|joint| joint.mark.time)).unwrap_or(Timestamp::BEGINNING)
    }

    /// A stream that this one's events must wait for.
    pub fn slower_partner(&self, stream: StreamId) -> Option<StreamId> {
        let behind = self
            .order_dependent()
            .filter(|timeline| timeline.sources.contains(&stream) && self.mark_of(timeline) < self.mark(stream));
        behind.flat_map(|timeline| &timeline.sources).copied().min_by_key(|&partner| self.mark(partner))
    }

    /// No event after this time has yet been seen on the timeline, nor would be late. `None`: that holds of all time.
    pub fn horizon(&self, timeline: &Timeline) -> Option<Timestamp> {
        let times = self.each(&timeline.sources).map(|stream| stream.newest.max(stream.mark.time));
        times.chain([self.mark_of(timeline)]).max().filter(|&time| time > Timestamp::BEGINNING)
    }

    /// A stream's mark and newest time, to be stored with its position.
    pub fn save(&self, stream: StreamId) -> Option<[Timestamp; 2]> {
        self.streams.get(&stream).map(|stream| [stream.mark.time, stream.newest])
    }

    /// Silence starts again from `now`, so the time that a node was down raises no alarm.
    pub fn load(&mut self, stream: StreamId, [mark, newest]: [Timestamp; 2], now: Timestamp) {
        if let Some(stream) = self.streams.get_mut(&stream) {
            (stream.mark, stream.newest, stream.heard) = (Mark { time: mark, reported: mark }, newest, (now, mark));
        }
    }

    /// The marks of the timelines that have several sources.
    pub fn save_joints(&self) -> Vec<(Timeline, Timestamp)> {
        self.joints.iter().map(|(timeline, joint)| (timeline.clone(), joint.mark.time)).collect()
    }

    pub fn load_joints(&mut self, marks: &[(Timeline, Timestamp)]) {
        for (timeline, time) in marks {
            self.joint(timeline).mark = Mark { time: *time, reported: *time };
        }
        self.refresh_joint_marks();
    }
}
