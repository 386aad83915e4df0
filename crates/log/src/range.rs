//! Reads a range of a topic through a feed, and blocks until all of it has come.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::notifier::{Parker, WakeFn};
use crate::{LogError, Reader, Record, Topic};

const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Implements [`Log::read_range`](crate::Log::read_range).
pub(crate) fn read(
    make_reader: impl FnOnce(WakeFn) -> Box<dyn Reader>,
    topic: &Topic,
    mut offsets: Range<u64>,
    on_record: &mut dyn FnMut(Record<'_>) -> bool,
) -> Result<u64, LogError> {
    if offsets.is_empty() {
        return Ok(offsets.start);
    }
    let parker = Arc::new(Parker::default());
    let mut feed = make_reader(parker.waker()).open(topic.clone(), offsets.start)?;
    let mut last_progress = Instant::now();
    while !offsets.is_empty() {
        let fetched = feed.read(1 << 20)?;
        if let Some(last) = fetched.records().find(|&record| !on_record(record)) {
            return Ok(last.offset + 1);
        }
        if std::mem::replace(&mut offsets.start, fetched.next_offset) < fetched.next_offset {
            last_progress = Instant::now();
        } else if last_progress.elapsed() > STALL_TIMEOUT {
            return Err(LogError::Unavailable("a read timed out".to_owned()));
        } else {
            parker.park(Duration::from_millis(100));
        }
    }
    Ok(offsets.start)
}
