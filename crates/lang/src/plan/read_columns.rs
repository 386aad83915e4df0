//! The columns that a statement reads. Only those need to be decoded for it, and only a bad value in one of those costs
//! it an event.

use surmise_event::StreamId;

use super::Pattern;

/// Pairs of a stream and the index of one of its columns, in ascending order.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ReadColumns(Box<[(StreamId, usize)]>);

impl ReadColumns {
    /// `named` has the columns that the statement's text names. A lookup's are counted as those of its stream, which is
    /// in `looked_up`.
    pub(crate) fn new(mut named: Vec<(StreamId, usize)>, patterns: &[Pattern], looked_up: &[StreamId]) -> Self {
        for member in patterns.iter().flat_map(|pattern| &pattern.members) {
            let stream = member.input.id;
            let mut start = member.width();
            for attachment in &member.attachments {
                let attached = start..start + attachment.width;
                for read in named.iter_mut().filter(|(id, column)| *id == stream && attached.contains(column)) {
                    *read = (looked_up[attachment.lookup], read.1 - start);
                }
                start = attached.end;
            }
        }
        named.sort_unstable();
        named.dedup();
        Self(named.into())
    }

    pub fn contains(&self, stream: StreamId, column: usize) -> bool {
        self.0.binary_search(&(stream, column)).is_ok()
    }

    /// The indexes of the columns that are read of this stream, in ascending order.
    pub fn of(&self, stream: StreamId) -> impl Iterator<Item = usize> {
        self.0.iter().filter(move |(id, _)| *id == stream).map(|(_, column)| *column)
    }
}
