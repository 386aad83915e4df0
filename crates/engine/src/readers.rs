//! Records which matchers of an engine read each stream, so that an event goes only to those.

use foldhash::HashMap;
use smallvec::SmallVec;
use surmise_event::{Header, StreamId, Version};

/// One of an engine's matchers: the index of a stage, or `None` for the matcher of the plain filters.
pub(crate) type Destination = Option<usize>;

/// A destination that reads a stream.
struct Reader {
    destination: Destination,
    /// How many of the destination's statements read the stream.
    statement_count: usize,
    /// The catalog version of the first of those statements. An older event may have other columns, so it is not
    /// delivered.
    since: Version,
}

#[derive(Default)]
pub(crate) struct Readers(HashMap<StreamId, SmallVec<[Reader; 1]>>);

impl Readers {
    /// Counts a statement, of catalog version `since`, that reads the stream at the destination.
    pub(crate) fn add(&mut self, stream: StreamId, destination: Destination, since: Version) {
        let readers = self.0.entry(stream).or_default();
        match readers.iter_mut().find(|reader| reader.destination == destination) {
            Some(reader) => {
                reader.statement_count += 1;
                reader.since = reader.since.min(since);
            }
            None => readers.push(Reader { destination, statement_count: 1, since }),
        }
    }

    /// Undoes one `add`. Returns whether the destination no longer reads the stream.
    pub(crate) fn remove(&mut self, stream: StreamId, destination: Destination) -> bool {
        let Some(readers) = self.0.get_mut(&stream) else { return true };
        let before = readers.len();
        readers.retain(|reader| {
            reader.statement_count -= usize::from(reader.destination == destination);
            reader.statement_count > 0
        });
        let was_last = readers.len() < before;
        if readers.is_empty() {
            self.0.remove(&stream);
        }
        was_last
    }

    pub(crate) fn is_read_at(&self, stream: StreamId, destination: Destination) -> bool {
        self.0.get(&stream).into_iter().flatten().any(|reader| reader.destination == destination)
    }

    /// The destinations that should get this event.
    #[inline]
    pub(crate) fn of(&self, event: &Header) -> impl Iterator<Item = Destination> {
        let version = event.version;
        let readers = self.0.get(&event.order.stream).into_iter().flatten();
        readers.filter(move |reader| reader.since <= version).map(|reader| reader.destination)
    }
}
