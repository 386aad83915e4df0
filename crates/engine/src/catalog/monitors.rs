//! Which monitors read each published stream, and so whether that may be thinned.

use surmise_event::StreamId;
use surmise_spmon::{Charter, Unthinned};

use super::{Catalog, Statement};

impl Catalog {
    /// For a monitor whose stream is in the catalog: that stream, as it is published, and the monitor.
    pub(super) fn monitoring(&self, statement: &Statement) -> Option<(StreamId, StreamId)> {
        let template = &statement.running().filter(|query| query.template.monitor().is_some())?.template;
        let stream = self.get(template.members().next()?.input.id).filter(|stream| stream.source().is_some())?;
        Some((stream.original(), statement.id))
    }

    /// The published streams that have monitors.
    pub fn monitored(&self) -> impl Iterator<Item = StreamId> {
        let first_from = |least: u64| self.monitors.range((StreamId(least), StreamId(0))..).next().map(|pair| pair.0);
        std::iter::successors(first_from(0), move |stream| first_from(stream.0 + 1))
    }

    pub fn monitors_of(&self, stream: StreamId) -> impl Iterator<Item = &Statement> {
        let pairs = self.monitors.range((stream, StreamId(0))..=(stream, StreamId(u64::MAX)));
        pairs.filter_map(|(_, monitor)| self.get(*monitor).map(|monitor| &**monitor))
    }

    pub fn charter(&self, stream: StreamId) -> Result<Charter, Unthinned> {
        let source = self.get(stream).and_then(|stream| stream.source()).ok_or(Unthinned::Unmonitored)?;
        let monitors = self.monitors_of(stream).filter_map(|monitor| Some((monitor.name(), monitor.query()?)));
        Charter::of((stream, source), monitors, self.reader_count(stream))
    }
}
