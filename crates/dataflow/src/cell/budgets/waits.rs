//! Finds out who waits for a cell that is behind. What waits is further on in the shard log, or not in it yet, so the
//! cell goes by the sources' progress and end offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use surmise_engine::{Engine, Timeline};
use surmise_event::{StreamId, Timestamp};
use surmise_log::OffsetSpec;

use crate::context::Context;
use crate::error::NodeError;
use crate::io::{Io, Now, Pending};
use crate::metadata::SOURCE_PLANS;
use crate::payloads::topic_of;

/// The sources and timelines that have waited for some time.
pub(super) struct Waiters<'a> {
    sources: BTreeSet<StreamId>,
    timelines: BTreeSet<&'a Timeline>,
}

impl Waiters<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.timelines.is_empty()
    }

    pub(super) fn include(&self, timeline: &Timeline) -> bool {
        timeline.sources.iter().any(|source| self.sources.contains(source)) || self.timelines.contains(timeline)
    }
}

#[derive(Default)]
pub(super) struct Waits {
    /// For each source, a wall-clock time by which it had events that the cell has not taken, and when that was
    /// noticed.
    sources: BTreeMap<StreamId, (Timestamp, Instant)>,
    /// For each timeline, a watermark before which it has work to do, and when that was noticed.
    timelines: BTreeMap<Arc<Timeline>, (Timestamp, Instant)>,
    /// Its answer lists the sources with records that their saved progress does not cover.
    unread: Option<Pending<Vec<StreamId>>>,
}

impl Waits {
    /// `written` is when the cell's latest record was appended to its shard log.
    pub(super) fn update(
        &mut self,
        engine: &Engine,
        written: Timestamp,
        context: &Context,
        now: Now,
        io: &mut Io,
    ) -> Result<(), NodeError> {
        self.sources.retain(|_, (arrived, _)| *arrived > written);
        if let Some(unread) = self.unread.take_if(|unread| unread.is_answered()) {
            // While the log cannot answer, nothing arrives either.
            for &source in unread.get().and_then(Result::ok).into_iter().flatten() {
                self.sources.entry(source).or_insert((now.wall, now.steady));
            }
        }
        let mut positions = Vec::new();
        let mut watermarks = BTreeMap::new();
        for (id, plan) in SOURCE_PLANS.all(&context.metadata) {
            let Some(source) = context.node.statement(id).filter(|it| it.source().is_some()) else { continue };
            watermarks.insert(id, plan.wanted_watermark.watermark.max(plan.min_timeline_watermark));
            for (partition, progress) in (0..).zip(plan.all_progress(&context.metadata, id)?) {
                let arrived = progress.profile.silent_since();
                if progress.events > 0 && arrived > written {
                    self.sources.entry(id).or_insert((arrived, now.steady));
                } else if !progress.is_held_up && !self.sources.contains_key(&id) {
                    positions.push((topic_of(&context.log, &source, partition), (id, progress.offset)));
                }
            }
        }
        if self.unread.is_none() && !positions.is_empty() {
            let (topics, read): (Vec<_>, Vec<_>) = positions.into_iter().unzip();
            self.unread = Some(io.ask(move |log| {
                let ends = log.offsets(&topics, OffsetSpec::LastStable)?;
                Ok(read.into_iter().zip(ends).filter(|((_, read), end)| read < end).map(|((id, _), _)| id).collect())
            }));
        }
        let due = engine.first_dues().filter_map(|(timeline, first_due, watermark)| {
            let coming = timeline.sources.iter().filter_map(|source| watermarks.get(source)).min();
            let fresh = (coming.map_or(watermark, |coming| watermark.max(coming.lagged_by(timeline.lag))), now.steady);
            let noted = self.timelines.get(timeline).copied().into_iter();
            Some((timeline.clone(), noted.chain([fresh]).find(|(watermark, _)| first_due < *watermark)?))
        });
        self.timelines = due.collect();
        Ok(())
    }

    pub(super) fn lasting(&self, patience: Duration, now: Now) -> Waiters<'_> {
        let has_lasted = |(_, since): &(Timestamp, Instant)| now.since(*since) >= patience;
        Waiters {
            sources: self.sources.iter().filter(|(_, wait)| has_lasted(wait)).map(|(id, _)| *id).collect(),
            timelines: self.timelines.iter().filter(|(_, wait)| has_lasted(wait)).map(|(it, _)| &**it).collect(),
        }
    }
}
