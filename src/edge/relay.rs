//! Passes the sensor's readings and the node's messages to the edge filter, and moves its output to the outbox.

use std::time::Instant;

use surmise_edge::{Command, Edge, Outgoing, Reading};
use surmise_engine::LiveTime;

use super::codec::ReadingCodec;
use super::inputs::EdgeInput;
use super::replay_detector::ReplayDetector;
use super::state::{EdgeState, StreamConfig};
use crate::failure::print_stderr;

/// The totals that the edge reports when it exits.
#[derive(Default)]
pub(super) struct EdgeCounts {
    pub(super) readings: u64,
    pub(super) bad_records: u64,
    pub(super) sent: u64,
    pub(super) filters: u64,
    pub(super) probes: u64,
}

/// The edge's processing, with no requests and no files. The main loop calls `handle` with each input, and `leave` at
/// the end.
pub(super) struct Relay {
    pub(super) state: EdgeState,
    pub(super) counts: EdgeCounts,
    /// `None` while every reading must be sent.
    codec: Option<ReadingCodec>,
    replay_detector: ReplayDetector,
    /// Whether a filter has arrived since the edge last dropped its filters of its own accord.
    may_have_filters: bool,
    /// The filter's output, until it is encoded.
    outgoing: Vec<Outgoing<String>>,
}

/// Returns `None`, with a warning, if the stream cannot be filtered.
fn codec_of(state: &EdgeState) -> Option<ReadingCodec> {
    let warn = |cause: &String| {
        print_stderr(format_args!("warning: every reading of `{}` is sent, since {cause}", state.stream))
    };
    ReadingCodec::of(&state.config).inspect_err(warn).ok()
}

impl Relay {
    pub(super) fn new(state: EdgeState) -> Self {
        Self {
            codec: codec_of(&state),
            state,
            counts: EdgeCounts::default(),
            replay_detector: ReplayDetector::default(),
            may_have_filters: false,
            outgoing: Vec::new(),
        }
    }

    /// How many microseconds back a probe that is now on its way may reach. Older readings might be late if they were
    /// sent. It is 0 if the node sends no probes.
    fn probe_lookback(&self) -> i64 {
        self.codec.as_ref().filter(|codec| codec.policy.probes).map_or(0, |codec| codec.policy.keep / 2)
    }

    pub(super) fn handle(&mut self, input: EdgeInput) {
        match input {
            EdgeInput::Line(line) => self.handle_line(line),
            EdgeInput::BadLine(cause) => {
                self.counts.bad_records += 1;
                print_stderr(cause);
            }
            EdgeInput::Message(message, cursor) => {
                let is_filter = matches!(message.command, Command::Filter(_));
                self.may_have_filters |= is_filter;
                self.counts.filters += u64::from(is_filter);
                self.counts.probes += u64::from(matches!(message.command, Command::Probe { .. }));
                self.state.edge.apply_message(&message, &mut self.outgoing);
                self.state.config.next = cursor;
            }
            EdgeInput::Config(config) => {
                self.update_config(StreamConfig { next: self.state.config.next.clone(), ..config })
            }
            EdgeInput::Restart(config) => {
                self.reset_filters(config.version, &config);
                self.update_config(config);
            }
            EdgeInput::Disconnected if std::mem::take(&mut self.may_have_filters) => {
                self.state.edge.flush(self.probe_lookback(), &mut self.outgoing)
            }
            EdgeInput::Disconnected | EdgeInput::PublishEnded | EdgeInput::End(_) => {}
        }
        self.move_to_outbox();
    }

    fn handle_line(&mut self, line: String) {
        self.counts.readings += 1;
        // A reading from the future bypasses the filter. Otherwise every later reading would seem out of order.
        let max_time = surmise_node::now().plus(LiveTime::DEFAULT_MAX_FUTURE).micros();
        let is_plausible = |(_, reading): &(_, Reading<String>)| reading.time <= max_time;
        let Some((object, reading)) = self.codec.as_mut().and_then(|codec| codec.decode(&line)).filter(is_plausible)
        else {
            return self.state.outbox.push_back(line);
        };
        // When event time outruns the probes, the edge drops its filters and sends the recent readings.
        if let Some(from) = self
            .replay_detector
            .observe(Instant::now(), reading.time, self.probe_lookback())
            .filter(|_| self.probe_lookback() > 0)
            && std::mem::take(&mut self.may_have_filters)
        {
            self.state.edge.withdraw(from, &mut self.outgoing);
        }
        self.state.edge.process_reading(&object, reading, &mut self.outgoing);
    }

    /// Stores the configuration. If the definition or the policy has changed, filtering starts again.
    fn update_config(&mut self, config: StreamConfig) {
        let old = &self.state.config;
        if (&old.definition, &old.policy, &old.reason) == (&config.definition, &config.policy, &config.reason) {
            self.state.config = config;
            return;
        }
        self.reset_filters(self.state.edge.version(), &config);
        self.state.config = config;
        self.codec = codec_of(&self.state);
    }

    /// Sends the held readings that a probe may still need, and forgets every object. `version` is that of the last
    /// message that counts as applied.
    fn reset_filters(&mut self, version: u64, config: &StreamConfig) {
        let keep = config.policy.as_ref().map_or(0, |policy| policy.keep);
        self.state.edge.flush(self.probe_lookback(), &mut self.outgoing);
        self.state.edge = Edge::new(self.state.edge.id().to_owned(), version, keep);
        self.move_to_outbox();
    }

    /// Sends the held readings that a probe may still need, and tells the node that the edge is exiting.
    pub(super) fn leave(&mut self) {
        self.state.edge.leave(self.probe_lookback(), &mut self.outgoing);
        self.move_to_outbox();
    }

    fn move_to_outbox(&mut self) {
        if let Some(codec) = &mut self.codec {
            self.state.outbox.extend(self.outgoing.drain(..).map(|outgoing| codec.encode(outgoing)));
        }
    }
}
