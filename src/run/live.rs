//! Standard input, taken as a server takes a stream: with lateness, idleness and the clock.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::anyhow;
use surmise_engine::{LiveTime, Timeliness};
use surmise_event::{Event, Header, Timestamp};
use surmise_format::{Audit, Chunk, DecodeError, Decoder, Records};
use surmise_node::now;

use super::block::Block;
use super::inputs::{Input, Partition, Undecoded};
use super::report::Report;
use crate::failure::Failure;

/// How many records are read between time marks.
const BLOCK: usize = 512;
/// A live input has no end to wait for, so a column that this many records lack is reported.
const RECORDS_AUDITED: u64 = 100;
/// How often a silence is looked at.
const TICK: Duration = Duration::from_millis(50);

enum Message {
    Record { line: u64, event: Result<Event, DecodeError> },
    Warning(String),
    Broken(io::Error),
}

pub(super) struct LiveInput {
    partition: Arc<Partition>,
    messages: Receiver<Message>,
    time: LiveTime,
    has_ended: bool,
}

impl LiveInput {
    pub(super) fn start(partition: Partition) -> Self {
        let (sender, messages) = mpsc::sync_channel(4 * BLOCK);
        let partition = Arc::new(partition);
        let theirs = partition.clone();
        std::thread::spawn(move || {
            relay(&theirs, &sender).unwrap_or_else(|error| _ = sender.send(Message::Broken(error)))
        });
        Self { time: LiveTime::of(&partition.source, now()), partition, messages, has_ended: false }
    }
}

fn relay(partition: &Partition, sender: &SyncSender<Message>) -> io::Result<()> {
    let schema = partition.source.definition.schema();
    let mut records = Records::open_live(io::stdin(), schema)?;
    let mut decoder = Decoder::new(schema.clone());
    let warn = |warnings: &[String]| {
        warnings
            .iter()
            .for_each(|warning| _ = sender.send(Message::Warning(format!("{}: {warning}", partition.label))));
    };
    warn(records.remarks());
    let mut audit = Some(Audit::new(schema.clone()));
    let mut count = 0;
    while let Some((line, record)) = records.read()? {
        count += 1;
        audit.iter_mut().for_each(|audit| audit.see(&record));
        if let Some(audit) = audit.take_if(|audit| audit.is_settled() || count == RECORDS_AUDITED) {
            warn(&Vec::from_iter(audit.warnings().iter().map(|warning| format!("so far, {warning}"))));
        }
        if sender.send(Message::Record { line, event: decoder.decode(&record, partition.stamp(line, now())) }).is_err()
        {
            break;
        }
    }
    audit.iter().for_each(|audit| warn(&audit.warnings()));
    Ok(())
}

impl Input for LiveInput {
    fn mark(&self) -> Timestamp {
        if self.has_ended { Timestamp::END } else { self.time.late_before(self.partition.source.id) }
    }

    fn rewind(&mut self, _: &mut Report) -> Result<(), Failure> {
        Err(Failure::Incomplete(anyhow!("{} cannot be read again", self.partition.label)))
    }

    fn read(&mut self, _: &mut Chunk, block: &mut Block, report: &Report) -> Result<Option<Undecoded>, Failure> {
        block.events.reset(self.partition.decoder.width());
        let stream = self.partition.source.id;
        let label = &self.partition.label;
        let first = match self.messages.recv_timeout(TICK) {
            Ok(first) => first,
            Err(silence) => {
                self.has_ended = silence == RecvTimeoutError::Disconnected;
                self.time.tick(now());
                return Ok(None);
            }
        };
        let mut read = 0;
        for message in std::iter::once(first).chain(self.messages.try_iter()).take(BLOCK) {
            read += 1;
            match message {
                Message::Warning(warning) => report.warn(warning),
                Message::Broken(error) => return Err(Failure::Incomplete(anyhow!("{label}: {error}"))),
                Message::Record { line, event: Err(cause) } => report.bad_record(label, line, cause),
                Message::Record { line, event: Ok(event) } => {
                    let timeliness = self.time.observe(stream, event.time(), now(), LiveTime::USUAL_MOST_AHEAD);
                    timeliness
                        .complaint(event.time())
                        .into_iter()
                        .for_each(|cause| report.bad_record(label, line, cause));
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
        if read == BLOCK {
            self.time.expect(stream);
        }
        self.time.tick(now());
        Ok(None)
    }
}
