//! Decides how far time has come on each live stream, and so which events are late.
//! Invariant: a stream's mark never goes back, and an event before the mark is late.
//! The wall clock is an argument. The marks are written to the row logs, so no replay ever needs it again.

use std::collections::BTreeMap;

use surmise_event::{Duration, StreamId, Timestamp};

use crate::catalog::{Change, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeliness {
    InTime,
    /// The mark that it is behind.
    Late(Timestamp),
    /// The most that it may be ahead of the clock.
    TooFarAhead(Duration),
}

impl Timeliness {
    /// What is wrong with an event of this time.
    pub fn complaint(self, time: Timestamp) -> Option<String> {
        match self {
            Self::InTime => None,
            Self::Late(mark) => {
                Some(format!("the event is late: it is dated {time}, and its stream's time has reached {mark}"))
            }
            Self::TooFarAhead(most) => Some(format!("the event is dated {time}, more than {most} ahead of the clock")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    mark: Timestamp,
    /// The latest time of any event, even one that is ahead of the clock.
    newest: Timestamp,
}

struct Stream {
    lateness: Duration,
    idle: Option<Duration>,
    progress: Progress,
    /// When it was last known to have something to deliver, and its mark then.
    heard: (Timestamp, Timestamp),
    reported: Timestamp,
}

impl Stream {
    fn silence(&self, now: Timestamp) -> Option<Duration> {
        Some(now.since(self.heard.0)).filter(|&silence| self.idle.is_some_and(|idle| silence >= idle))
    }
}

#[derive(Default)]
pub struct LiveTime {
    streams: BTreeMap<StreamId, Stream>,
    /// The sets of sources that order-dependent statements read, and by how many.
    read_together: BTreeMap<Vec<StreamId>, usize>,
}

impl LiveTime {
    pub const USUAL_MOST_AHEAD: Duration = Duration::from_secs(3_600);

    /// Follows one source alone.
    pub fn of(source: &Statement, now: Timestamp) -> Self {
        let mut time = Self::default();
        time.add(source, now);
        time.read_together.insert(vec![source.id], 1);
        time
    }

    pub fn apply(&mut self, change: &Change, now: Timestamp) {
        for statement in change.removed.iter().filter(|statement| statement.needs_order()) {
            match self.read_together.get_mut(&statement.timeline.sources) {
                Some(readers @ 2..) => *readers -= 1,
                _ => drop(self.read_together.remove(&statement.timeline.sources)),
            }
        }
        for statement in change.dropped() {
            self.streams.remove(&statement.id);
        }
        change.added.iter().for_each(|statement| self.add(statement, now));
    }

    fn add(&mut self, statement: &Statement, now: Timestamp) {
        if let Some(source) = statement.source() {
            let unknown = Progress { mark: Timestamp::BEGINNING, newest: Timestamp::BEGINNING };
            let progress = self.streams.get(&statement.id).map_or(unknown, |replaced| replaced.progress);
            let stream = Stream {
                lateness: source.lateness,
                idle: source.idle,
                progress,
                heard: (now, progress.mark),
                reported: Timestamp::BEGINNING,
            };
            self.streams.insert(statement.id, stream);
        } else if statement.needs_order() {
            match self.read_together.get_mut(&statement.timeline.sources) {
                Some(readers) => *readers += 1,
                None => self.start_reading(&statement.timeline.sources, now),
            }
        }
    }

    /// A silence that nothing was waiting on does not count against the first statement that waits.
    fn start_reading(&mut self, sources: &[StreamId], now: Timestamp) {
        for &source in sources {
            if !self.read_together.keys().any(|known| known.contains(&source)) {
                self.hear(source, now);
            }
        }
        self.read_together.insert(sources.to_vec(), 1);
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
        let Some(Stream { lateness, progress, .. }) = self.streams.get_mut(&stream) else { return Timeliness::InTime };
        if time > received.plus(most_ahead) {
            return Timeliness::TooFarAhead(most_ahead);
        }
        if time < progress.mark {
            return Timeliness::Late(progress.mark);
        }
        progress.newest = progress.newest.max(time);
        progress.mark = progress.mark.max(time.min(received).minus(*lateness));
        Timeliness::InTime
    }

    /// Says that the stream is not silent: it has just delivered, or has events waiting.
    pub fn hear(&mut self, stream: StreamId, now: Timestamp) {
        if let Some(stream) = self.streams.get_mut(&stream) {
            stream.heard = (now, stream.progress.mark);
        }
    }

    /// Moves idle streams on, and returns the marks that have changed since the last call.
    /// An idle stream keeps up with those that it is read with. When all of them are idle, their time moves on
    /// by the length of the silence.
    pub fn tick(&mut self, now: Timestamp) -> Vec<(StreamId, Timestamp)> {
        for sources in self.read_together.keys() {
            let streams = || sources.iter().filter_map(|source| self.streams.get(source));
            let active =
                streams().filter(|stream| stream.silence(now).is_none()).map(|stream| stream.progress.mark).min();
            let after_silence = || {
                let reached =
                    streams().map(|stream| stream.heard.1).max().filter(|&mark| mark > Timestamp::BEGINNING)?;
                Some(reached.plus(streams().filter_map(|stream| stream.silence(now)).min()?))
            };
            let Some(time) = active.or_else(after_silence) else { continue };
            for source in sources {
                if let Some(stream) = self.streams.get_mut(source).filter(|stream| stream.silence(now).is_some()) {
                    stream.progress.mark = stream.progress.mark.max(time.min(now.minus(stream.lateness)));
                }
            }
        }
        let moved = self.streams.iter_mut().filter(|(_, stream)| stream.progress.mark > stream.reported);
        moved
            .map(|(&id, stream)| {
                stream.reported = stream.progress.mark;
                (id, stream.reported)
            })
            .collect()
    }

    /// Whether its events must wait for a stream that it is read with.
    pub fn is_ahead(&self, stream: StreamId) -> bool {
        let partners = self.read_together.keys().filter(|sources| sources.contains(&stream)).flatten();
        partners.map(|&partner| self.mark(partner)).any(|mark| mark < self.mark(stream))
    }

    pub fn mark(&self, stream: StreamId) -> Option<Timestamp> {
        self.streams.get(&stream).map(|stream| stream.progress.mark).filter(|&mark| mark > Timestamp::BEGINNING)
    }

    /// No event after this time has yet been seen on these sources, nor would be late. `None`: that holds of all time.
    pub fn horizon(&self, sources: &[StreamId]) -> Option<Timestamp> {
        let streams = sources.iter().filter_map(|source| self.streams.get(source));
        streams
            .map(|stream| stream.progress.newest.max(stream.progress.mark))
            .max()
            .filter(|&time| time > Timestamp::BEGINNING)
    }

    /// A stream's mark and newest time, to be stored with its position.
    pub fn save(&self, stream: StreamId) -> Option<[Timestamp; 2]> {
        self.streams.get(&stream).map(|stream| [stream.progress.mark, stream.progress.newest])
    }

    /// Silence starts again from `now`, so the time that a node was down raises no alarm.
    pub fn load(&mut self, stream: StreamId, [mark, newest]: [Timestamp; 2], now: Timestamp) {
        if let Some(stream) = self.streams.get_mut(&stream) {
            (stream.progress, stream.heard, stream.reported) = (Progress { mark, newest }, (now, mark), mark);
        }
    }
}
