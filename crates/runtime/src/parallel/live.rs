//! A live input of a run, such as standard input. It is treated as a server treats a stream: its watermark follows from
//! the stream's lateness and idleness, and from the clock. A thread of its own reads and decodes the records, so that
//! time can move on while the input is idle.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use surmise_engine::Timeliness;
use surmise_event::{Event, Header, Timestamp, Value};
use surmise_format::{Audit, Chunk, DecodeError, RecordReader};

use super::RunError;
use super::block::Block;
use super::inputs::{DecodeContext, InputReader, Partition};
use super::live_clock::{LiveClock, now};
use super::report::Report;

/// The most records that are read between two watermarks.
const MAX_BLOCK_RECORDS: usize = 512;
/// The most records that the [`Audit`] sees before its warnings, such as of a missing column, are reported. A live
/// input has no end to wait for.
const RECORDS_AUDITED: u64 = 100;
/// How long `read` waits for a record before it checks whether the stream is idle.
const TICK: Duration = Duration::from_millis(50);

/// What the reading thread sends. The channel closes at the end of the input.
enum Message {
    Event {
        line: u64,
        event: Event,
    },
    /// A record that is malformed or has a bad value. In the second case its event follows.
    BadRecord {
        line: u64,
        cause: DecodeError,
    },
    Warning(String),
    ReadFailed(io::Error),
}

pub(super) struct LiveReader {
    partition: Arc<Partition>,
    messages: Receiver<Message>,
    clock: LiveClock,
    has_ended: bool,
}

impl LiveReader {
    pub(super) fn start(input: Box<dyn Read + Send>, partition: Partition) -> Self {
        let (sender, messages) = mpsc::sync_channel(4 * MAX_BLOCK_RECORDS);
        let partition = Arc::new(partition);
        let reader_partition = partition.clone();
        std::thread::spawn(move || {
            if let Err(error) = read_records(input, &reader_partition, &sender) {
                // Sending fails only if the run has already ended.
                _ = sender.send(Message::ReadFailed(error));
            }
        });
        Self { clock: LiveClock::new(&partition.source), partition, messages, has_ended: false }
    }
}

/// The reading thread: decodes each record and sends it, until the input or the receiver is gone.
fn read_records(input: Box<dyn Read + Send>, partition: &Partition, sender: &SyncSender<Message>) -> io::Result<()> {
    let schema = partition.source.definition.schema();
    let mut records = RecordReader::open_live(input, schema)?;
    let mut values = vec![Value::Null; schema.columns.len()];
    let warn = |warnings: &[String]| {
        for warning in warnings {
            _ = sender.send(Message::Warning(warning.clone()));
        }
    };
    warn(records.warnings());
    let mut audit = Some(Audit::new(schema.clone()));
    let mut count = 0;
    while let Some((line, record)) = records.read()? {
        count += 1;
        if let Some(audit) = &mut audit {
            audit.observe(&record);
        }
        if let Some(audit) = audit.take_if(|audit| audit.is_complete() || count == RECORDS_AUDITED) {
            warn(&Vec::from_iter(audit.warnings().iter().map(|warning| format!("so far, {warning}"))));
        }
        values.fill(Value::Null);
        let (event, cause) = match partition.decoder.decode_partly(&record, partition.stamp(line, now()), &mut values) {
            Ok(decoded) => {
                let (event, cause) = decoded.into_event(&mut values);
                (Some(event), cause)
            }
            Err(cause) => (None, Some(cause)),
        };
        let bad_record = cause.map(|cause| Message::BadRecord { line, cause });
        let mut messages = bad_record.into_iter().chain(event.map(|event| Message::Event { line, event }));
        if messages.any(|message| sender.send(message).is_err()) {
            break;
        }
    }
    if let Some(audit) = &audit {
        warn(&audit.warnings());
    }
    Ok(())
}

impl InputReader for LiveReader {
    fn watermark(&self) -> Timestamp {
        if self.has_ended { Timestamp::END } else { self.clock.watermark() }
    }

    fn rewind(&mut self, _: &Report) -> Result<(), RunError> {
        Err(self.partition.unreadable(io::Error::other("it cannot be read again")))
    }

    fn read(&mut self, _: &mut Chunk, block: &mut Block, report: &Report) -> Result<Option<DecodeContext>, RunError> {
        block.events.reset(self.partition.decoder.width());
        let label = &self.partition.label;
        let first = match self.messages.recv_timeout(TICK) {
            Ok(first) => first,
            Err(error) => {
                self.has_ended = error == RecvTimeoutError::Disconnected;
                self.clock.tick(true);
                return Ok(None);
            }
        };
        let mut read = 0;
        for message in std::iter::once(first).chain(self.messages.try_iter()).take(MAX_BLOCK_RECORDS) {
            read += 1;
            match message {
                Message::Warning(warning) => report.warn(label, &warning),
                Message::ReadFailed(error) => return Err(self.partition.unreadable(error)),
                Message::BadRecord { line, cause } => report.bad_record(label, line, cause),
                Message::Event { line, event } => {
                    let timeliness = self.clock.observe(event.time());
                    if let Some(cause) = timeliness.error_message(event.time()) {
                        report.bad_record(label, line, cause);
                    }
                    match timeliness {
                        Timeliness::InTime => block.events.push(*event.header(), event.values()),
                        Timeliness::Late(_) | Timeliness::Overtaken(_) => {
                            block.events.push(Header { late: true, ..*event.header() }, event.values())
                        }
                        Timeliness::TooFarAhead(_) => {}
                    }
                }
            }
        }
        self.clock.tick(read < MAX_BLOCK_RECORDS);
        Ok(None)
    }
}
