//! What a node remembers of the times that were published through it.

use surmise_event::{Timestamp, Version};

/// The watermarks that the events published through this node give a stream's partitions, by an explicit `lateness`.
/// The saved progress shows them only later.
#[derive(Clone, Debug, Default)]
pub(crate) struct PublishedWatermarks {
    /// The version of the stream's definition.
    pub(crate) version: Version,
    pub(crate) by_partition: Vec<Timestamp>,
}

impl PublishedWatermarks {
    pub(crate) fn raise_to(&mut self, other: Self) {
        if (self.version, self.by_partition.len()) == (other.version, other.by_partition.len()) {
            self.by_partition.iter_mut().zip(other.by_partition).for_each(|(own, other)| *own = other.max(*own));
        } else {
            *self = other;
        }
    }
}
