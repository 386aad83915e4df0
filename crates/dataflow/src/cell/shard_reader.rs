//! A cursor over a cell's shard log.

use std::rc::Rc;

use surmise_log::{Fetched, LogError, Topic};

use crate::context::Context;
use crate::error::NodeError;
use crate::io::{FeedHandle, Io};

pub(super) struct ShardReader {
    feed: FeedHandle,
    /// The latest read, of which the first `done` records are finished.
    fetched: Rc<Fetched>,
    done: usize,
    /// The records before this offset are finished. Once `next_record` has found a record, this is its offset.
    pub(super) offset: u64,
}

impl ShardReader {
    pub(super) fn open(shard: u32, offset: u64, context: &Context, io: &mut Io) -> Self {
        let feed = io.open(Topic::Shard(shard), offset, context.settings.batching.read_bytes);
        Self { feed, fetched: Rc::default(), done: 0, offset }
    }

    /// The first unfinished record, as a read and an index into it. `None` if it has yet to come.
    pub(super) fn next_record(&mut self) -> Result<Option<(Rc<Fetched>, usize)>, NodeError> {
        while self.done == self.fetched.len() {
            self.offset = self.offset.max(self.fetched.next_offset);
            let fetched = self.feed.take().map_err(|error| match error {
                // A cell cannot skip records.
                LogError::Gap { .. } => NodeError::Damaged(format!("the shard log has a gap: {error}")),
                other => other.into(),
            })?;
            let Some(fetched) = fetched else { return Ok(None) };
            self.fetched = Rc::new(fetched);
            self.done = 0;
        }
        self.offset = self.fetched.get(self.done).map_or(self.offset, |record| record.offset);
        Ok(Some((self.fetched.clone(), self.done)))
    }

    pub(super) fn finish_record(&mut self) {
        self.done += 1;
        self.offset += 1;
    }
}
