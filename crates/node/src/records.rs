//! How all of a node's own records are encoded, a format byte and then postcard, and how a range of them is read.
//!
//! Postcard has no names. An enum may gain a last variant. Any other change of a stored type takes the next format, for that
//! type alone, and its reader must then go by the byte and keep the old type. `tests/stored` holds later builds to that.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_log::{Log, LogError, Record, Topic};

use crate::error::NodeError;

const FORMAT: u8 = 1;
/// Under Kafka's default limit for a message, and under a size of page in the embedded store.
pub(crate) const CHUNK_BYTES: usize = (512 << 10) - 512;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("memory takes any record")
}

/// Also returns the bytes that follow it.
pub(crate) fn decode_first<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), NodeError> {
    match bytes {
        [FORMAT, body @ ..] => Ok(postcard::take_from_bytes(body)?),
        &[found, ..] if found > FORMAT => {
            Err(LogError::FormatTooNew { found: found.into(), newest: FORMAT.into() }.into())
        }
        _ => Err(NodeError::Damaged("a record has no format".to_owned())),
    }
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, NodeError> {
    decode_first(bytes).map(|(value, _)| value)
}

/// Waits for the records at these offsets, for as long as `take` wants more. Returns the offset to go on from.
pub(crate) fn read_range(
    log: &dyn Log,
    topic: Topic,
    mut offsets: Range<u64>,
    mut take: impl FnMut(Record<'_>) -> Result<bool, NodeError>,
) -> Result<u64, NodeError> {
    const PATIENCE: Duration = Duration::from_secs(30);
    if offsets.is_empty() {
        return Ok(offsets.start);
    }
    let thread = std::thread::current();
    let (mut feed, mut moved) =
        (log.reader(Arc::new(move || thread.unpark())).open(topic, offsets.start)?, Instant::now());
    while !offsets.is_empty() {
        let fetched = feed.read(1 << 20)?;
        for record in fetched.records() {
            if !take(record)? {
                return Ok(record.offset + 1);
            }
        }
        if std::mem::replace(&mut offsets.start, fetched.next) < fetched.next {
            moved = Instant::now();
        } else if moved.elapsed() > PATIENCE {
            return Err(LogError::Unavailable("a read timed out".to_owned()).into());
        } else {
            std::thread::park_timeout(Duration::from_millis(100));
        }
    }
    Ok(offsets.start)
}
