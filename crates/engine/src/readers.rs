//! Who in one engine reads each stream.

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Header, StreamId, Version};

/// A place in the engine's list of stages, or `None` for its plain filters.
pub(crate) type Destination = Option<usize>;

struct Reader {
    destination: Destination,
    statements: usize,
    /// The version of its oldest statement. Before that, the stream may have had other columns.
    since: Version,
}

#[derive(Default)]
pub(crate) struct Readers(HashMap<StreamId, SmallVec<[Reader; 1]>>);

impl Readers {
    pub(crate) fn add(&mut self, stream: StreamId, destination: Destination, since: Version) {
        let readers = self.0.entry(stream).or_default();
        match readers.iter_mut().find(|reader| reader.destination == destination) {
            Some(reader) => (reader.statements, reader.since) = (reader.statements + 1, reader.since.min(since)),
            None => readers.push(Reader { destination, statements: 1, since }),
        }
    }

    /// Returns whether that was the destination's last reader of the stream.
    pub(crate) fn remove(&mut self, stream: StreamId, destination: Destination) -> bool {
        let Some(readers) = self.0.get_mut(&stream) else { return true };
        let before = readers.len();
        readers.retain(|reader| {
            reader.statements -= usize::from(reader.destination == destination);
            reader.statements > 0
        });
        let was_last = readers.len() < before;
        if readers.is_empty() {
            self.0.remove(&stream);
        }
        was_last
    }

    #[inline]
    pub(crate) fn of(&self, event: &Header) -> impl Iterator<Item = Destination> {
        let (version, readers) = (event.version, self.0.get(&event.order.stream).into_iter().flatten());
        readers.filter(move |reader| reader.since <= version).map(|reader| reader.destination)
    }
}
