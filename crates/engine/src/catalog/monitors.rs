//! Finds the monitors of each published stream, and from them whether the stream's sensors may filter at the edge.

use surmise_event::StreamId;
use surmise_spmon::{FilterPolicy, UnfilteredReason};

use super::{Catalog, Statement};

impl Catalog {
    /// The statement's entry in `monitors`: the id of the published stream that it reads, and its own id. Returns
    /// `None` unless the statement is a running monitor of a source stream that is in the catalog.
    pub(super) fn monitor_entry(&self, statement: &Statement) -> Option<(StreamId, StreamId)> {
        let template = &statement.running_query().filter(|query| query.template.monitor().is_some())?.template;
        let stream = self.get(template.members().next()?.input.id).filter(|stream| stream.source().is_some())?;
        Some((stream.original(), statement.id))
    }

    /// The published streams that have running monitors, each once.
    pub fn monitored(&self) -> impl Iterator<Item = StreamId> {
        let first_from = |min_id: u64| self.monitors.range((StreamId(min_id), StreamId(0))..).next().map(|pair| pair.0);
        std::iter::successors(first_from(0), move |stream| first_from(stream.0 + 1))
    }

    pub fn monitors_of(&self, stream: StreamId) -> impl Iterator<Item = &Statement> {
        let pairs = self.monitors.range((stream, StreamId(0))..=(stream, StreamId(u64::MAX)));
        pairs.filter_map(|(_, monitor)| self.get(*monitor).map(|monitor| &**monitor))
    }

    /// The policy by which the stream's readings may be filtered at the edge, or the reason why they may not.
    pub fn filter_policy(&self, stream: StreamId) -> Result<FilterPolicy, UnfilteredReason> {
        let source = self.get(stream).and_then(|stream| stream.source()).ok_or(UnfilteredReason::Unmonitored)?;
        let monitors = self.monitors_of(stream).filter_map(|monitor| Some((monitor.name(), monitor.query()?)));
        FilterPolicy::of(stream, source, monitors, self.reader_count(stream))
    }
}
