//! Encodes and reads the node's own records. A record is a format byte followed by postcard.
//!
//! Postcard stores no names, so an enum may gain a variant only at its end. Any other change to a stored type needs the
//! next format number, for that type alone. Its reader must then check the byte and keep the old type. The fixtures in
//! `tests/stored` enforce this.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_log::{Log, LogError, Record, Topic};

use crate::error::NodeError;

const FORMAT: u8 = 1;
/// Large values are split into records of this size, which is under Kafka's default message limit and under a page size
/// of the embedded store.
pub(crate) const CHUNK_BYTES: usize = (512 << 10) - 512;

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("memory takes any record")
}

/// Decodes the value at the start of a record, and returns it with the bytes that follow it.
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

/// Blocks while it reads the records at these offsets, and stops early if `on_record` returns false. Returns the offset
/// to continue from.
pub(crate) fn read_range(
    log: &dyn Log,
    topic: Topic,
    mut offsets: Range<u64>,
    mut on_record: impl FnMut(Record<'_>) -> Result<bool, NodeError>,
) -> Result<u64, NodeError> {
    const STALL_TIMEOUT: Duration = Duration::from_secs(30);
    if offsets.is_empty() {
        return Ok(offsets.start);
    }
    let thread = std::thread::current();
    let mut feed = log.reader(Arc::new(move || thread.unpark())).open(topic, offsets.start)?;
    let mut last_progress = Instant::now();
    while !offsets.is_empty() {
        let fetched = feed.read(1 << 20)?;
        for record in fetched.records() {
            if !on_record(record)? {
                return Ok(record.offset + 1);
            }
        }
        let has_advanced = fetched.next_offset > offsets.start;
        offsets.start = fetched.next_offset;
        if has_advanced {
            last_progress = Instant::now();
        } else if last_progress.elapsed() > STALL_TIMEOUT {
            return Err(LogError::Unavailable("a read timed out".to_owned()).into());
        } else {
            std::thread::park_timeout(Duration::from_millis(100));
        }
    }
    Ok(offsets.start)
}
