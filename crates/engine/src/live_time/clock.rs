//! The time of one timeline: the least mark of its sources that are not idle, or else the length of their silence.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_event::{Duration, StreamId, Timestamp};

use super::lineage::Upstream;
use crate::catalog::Timeline;

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) time: Timestamp,
    reported: Timestamp,
}

impl Mark {
    pub(super) const fn reported(time: Timestamp) -> Self {
        Self { time, reported: time }
    }

    pub(super) fn take_news(&mut self) -> Option<Timestamp> {
        (std::mem::replace(&mut self.reported, self.time) < self.time).then_some(self.time)
    }
}

pub(super) struct Stream {
    pub(super) lateness: Duration,
    pub(super) idle: Option<Duration>,
    pub(super) mark: Mark,
    /// The highest mark of its partitions, which its own comes to as the others fall idle.
    pub(super) lead: Timestamp,
    /// The latest time of any event, even one that is ahead of the clock.
    pub(super) newest: Timestamp,
    /// Since the last tick: it has ended the silence of every timeline that is not past this time.
    pub(super) spoke_at: Option<Timestamp>,
    pub(super) has_unread: bool,
    /// The highest mark of the timelines that read it.
    pub(super) overtaken_to: Timestamp,
}

impl Stream {
    pub(super) const UNHEARD: Self = Self {
        lateness: Duration::ZERO,
        idle: None,
        mark: Mark::reported(Timestamp::BEGINNING),
        lead: Timestamp::BEGINNING,
        newest: Timestamp::BEGINNING,
        spoke_at: None,
        has_unread: false,
        overtaken_to: Timestamp::BEGINNING,
    };
}

#[derive(Default)]
pub(super) struct Streams(pub(super) BTreeMap<StreamId, Stream>);

impl Streams {
    fn of(&self, timeline: &Timeline) -> impl Iterator<Item = &Stream> {
        timeline.sources.iter().map(|source| self.0.get(source).unwrap_or(&Stream::UNHEARD))
    }

    pub(super) fn least_mark(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.mark.time).fold(Timestamp::END, Timestamp::min)
    }

    pub(super) fn highest_mark(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.mark.time).fold(Timestamp::BEGINNING, Timestamp::max)
    }

    pub(super) fn newest(&self, timeline: &Timeline) -> Timestamp {
        self.of(timeline).map(|stream| stream.newest).fold(Timestamp::BEGINNING, Timestamp::max)
    }

    /// Whether a statement with this reach, at this mark, may still give a row for events that have come.
    pub(super) fn may_owe_rows(&self, timeline: &Timeline, reach: Duration, mark: Timestamp) -> bool {
        let newest = self.newest(timeline);
        newest > Timestamp::BEGINNING && mark <= newest.plus(reach)
    }
}

pub(super) struct Clock {
    /// Only ever set above the least mark of the sources.
    pub(super) mark: Mark,
    /// When each source was last heard, and the highest mark at the last of those moments, once a tick has read it.
    heard: Vec<Timestamp>,
    mark_when_heard: Option<Timestamp>,
    /// Those of its order-dependent statements, each with how many have it.
    reaches: BTreeMap<Duration, usize>,
    upstream: BTreeMap<Upstream, usize>,
    /// How many of those statements events can reach.
    fed: usize,
}

fn count<K: Ord + Clone>(counts: &mut BTreeMap<K, usize>, key: &K, step: isize) {
    match counts.get(key).unwrap_or(&0).saturating_add_signed(step) {
        0 => counts.remove(key),
        count => counts.insert(key.clone(), count),
    };
}

impl Clock {
    pub(super) fn new(timeline: &Timeline) -> Self {
        let (heard, never) = (vec![Timestamp::BEGINNING; timeline.sources.len()], Timestamp::BEGINNING);
        Self {
            mark: Mark::reported(never),
            heard,
            mark_when_heard: None,
            reaches: BTreeMap::new(),
            upstream: BTreeMap::new(),
            fed: 0,
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.reaches.is_empty()
    }

    /// Whether events may be waiting for its mark.
    pub(super) fn holds_events(&self) -> bool {
        self.fed > 0
    }

    /// Counts a statement in or out.
    pub(super) fn count(&mut self, reach: Duration, upstream: &[Upstream], is_fed: bool, step: isize, now: Timestamp) {
        // A silence that nothing was waiting on does not count against the first statement that waits.
        if !self.is_in_use() {
            self.heard.fill(now);
            self.mark_when_heard = None;
        }
        count(&mut self.reaches, &reach, step);
        if is_fed {
            self.fed = self.fed.saturating_add_signed(step);
        }
        upstream.iter().for_each(|other| count(&mut self.upstream, other, step));
    }

    /// The timeline and reach of each order-dependent statement whose rows its own read.
    pub(super) fn upstream(&self) -> impl Iterator<Item = (&Arc<Timeline>, Duration)> {
        self.upstream.keys().map(|(timeline, reach)| (timeline, *reach))
    }

    /// It does not pass `ceiling`, from where on rows that it reads may yet come.
    pub(super) fn tick(&mut self, timeline: &Timeline, streams: &Streams, ceiling: Timestamp, now: Timestamp) {
        let mut least_active = None;
        for (stream, heard) in streams.of(timeline).zip(&mut self.heard) {
            if stream.spoke_at >= Some(self.mark.time) {
                (*heard, self.mark_when_heard) = (now, None);
            }
            if stream.has_unread || stream.idle.is_none_or(|idle| now.since(*heard) < idle) {
                least_active = Some(stream.mark.time.min(least_active.unwrap_or(Timestamp::END)));
            }
        }
        let leads = streams.of(timeline).map(|stream| stream.lead.max(stream.mark.time));
        self.mark_when_heard.get_or_insert_with(|| leads.fold(self.mark.time, Timestamp::max));
        let mark = self.mark.time.max(streams.least_mark(timeline));
        let time =
            least_active.or_else(|| self.after_silence(timeline, streams, mark, now)).map(|time| time.min(ceiling));
        self.mark.time = time.filter(|&time| time > mark).unwrap_or(self.mark.time);
    }

    /// Where time has come to with all sources idle, if that is worth a new mark. Each mark is a write to the log,
    /// so they thin out as the silence grows, and stop once no statement can be waiting for one.
    fn after_silence(
        &self,
        timeline: &Timeline,
        streams: &Streams,
        mark: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let silence = now.since(*self.heard.iter().max()?);
        let time = self.mark_when_heard?.plus(silence);
        let least_step = Duration::from_micros(silence.micros() / 50).min(Duration::from_secs(1));
        let (&longest_reach, _) = self.reaches.last_key_value()?;
        (streams.may_owe_rows(timeline, longest_reach, mark) && time.since(mark) > least_step).then_some(time)
    }
}
