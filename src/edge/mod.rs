//! `surmise edge`: runs beside a sensor, and publishes only the readings that can change a monitor's rows.
//!
//! Two threads in `inputs` send the sensor's lines and the node's messages to the main loop here. The loop gives them
//! to the [`Relay`], which filters the readings into an outbox. It then saves the [`EdgeState`], and has the
//! [`OutboxPublisher`] publish the outbox.

mod client;
mod codec;
mod inputs;
mod publisher;
mod relay;
mod replay_detector;
mod state;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use backon::BlockingRetryable;

use crate::failure::{Failure, count_noun, print_stderr};
use crate::remote::{RETRY_POLICY, RetryWarnings, ServerAddress};
use crate::signals::on_stop_signal;
use crate::terminal::escape_controls;
use client::NodeClient;
use inputs::EdgeInput;
use publisher::OutboxPublisher;
use relay::{EdgeCounts, Relay};
use state::EdgeState;

/// How often the main loop checks for a stop signal.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the edge keeps trying to publish after a stop signal.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// How many inputs may be queued. About as many are handled between two saves of the state.
const INPUT_QUEUE_LENGTH: usize = 1_000;
/// With this many records unpublished, the edge stops reading its input.
const MAX_OUTBOX_RECORDS: usize = 100_000;

#[derive(clap::Args)]
pub(crate) struct EdgeArguments {
    /// The stream that the readings are for. They come on standard input, as JSON Lines
    stream: String,
    #[command(flatten)]
    address: ServerAddress,
    /// Keep held and unpublished readings in this file, so that a crash loses none of them
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

/// The main loop of an edge: `initial_state`, then `run`, then `finish`.
struct EdgeSession<'a> {
    arguments: &'a EdgeArguments,
    client: NodeClient,
    /// When the stop signal came, if it has.
    stopped_at: Arc<OnceLock<Instant>>,
    warnings: RetryWarnings,
    publisher: OutboxPublisher,
}

impl EdgeSession<'_> {
    /// Loads the `--state` file. If there is none, it asks the node for the stream's configuration until it answers.
    fn initial_state(&mut self) -> Result<EdgeState, Failure> {
        let EdgeArguments { stream, state, address: ServerAddress { server } } = self.arguments;
        let load =
            |path: &PathBuf| EdgeState::load(path, stream).with_context(|| format!("cannot use {}", path.display()));
        if let Some(stored) = state.as_ref().map(load).transpose().map_err(Failure::Refused)?.flatten() {
            return Ok(stored);
        }
        let fetch_config = || self.client.config();
        let config = fetch_config
            .retry(RETRY_POLICY)
            .when(|error| !error.is_final() && self.stopped_at.get().is_none())
            .notify(|error, _| self.warnings.warn(error))
            .call();
        match config {
            Ok(config) => Ok(EdgeState::new(stream, config)),
            Err(error) if error.is_final() => {
                Err(Failure::Refused(anyhow!("{server}: {}", escape_controls(&error.problem.cause))))
            }
            Err(_) => Err(Failure::Incomplete(anyhow!("{server} never answered, so no reading was taken"))),
        }
    }

    /// Writes the `--state` file, if there is one.
    fn save(&self, state: &EdgeState) -> anyhow::Result<()> {
        let Some(path) = &self.arguments.state else { return Ok(()) };
        state.save(path).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Handles inputs, saves and publishes, until standard input ends or a stop signal comes.
    fn run(&mut self, relay: &mut Relay, inputs: &Receiver<EdgeInput>) -> anyhow::Result<()> {
        loop {
            let is_stopping = self.stopped_at.get().is_some();
            let has_room = relay.state.outbox.len() < MAX_OUTBOX_RECORDS || is_stopping;
            self.publisher.send(&relay.state);
            let first = if has_room && !is_stopping { inputs.recv_timeout(POLL_INTERVAL).ok() } else { None };
            // While the outbox is full, the loop takes no input and waits for the publisher.
            let max_inputs = if has_room { INPUT_QUEUE_LENGTH + 1 } else { 0 };
            let timeout = if has_room { Duration::ZERO } else { POLL_INTERVAL };
            let mut has_changed = self.publisher.poll(relay, &mut self.warnings, timeout);
            for input in first.into_iter().chain(inputs.try_iter().take(max_inputs)) {
                match input {
                    EdgeInput::End(outcome) => return outcome.context("cannot read standard input"),
                    input => relay.handle(input),
                }
                has_changed = true;
            }
            if is_stopping {
                return Ok(());
            }
            has_changed |= self.publisher.prepare(&mut relay.state);
            if has_changed {
                self.save(&relay.state)?;
            }
        }
    }

    /// Publishes what is left and prints the totals. Fails if any record was bad or remains unpublished.
    fn finish(&mut self, relay: &mut Relay) -> anyhow::Result<()> {
        relay.leave();
        let mut saved = self.save(&relay.state);
        self.publisher.is_refused = false;
        while !(relay.state.outbox.is_empty() || self.publisher.is_refused)
            && self.stopped_at.get().is_none_or(|stopped_at| stopped_at.elapsed() < STOP_TIMEOUT)
        {
            if self.publisher.prepare(&mut relay.state) {
                saved = self.save(&relay.state);
            }
            // Publishing goes on even if the state could not be saved.
            self.publisher.send(&relay.state);
            if self.publisher.poll(relay, &mut self.warnings, POLL_INTERVAL) {
                saved = self.save(&relay.state);
            }
        }
        let EdgeCounts { readings, bad_records, sent, filters, probes } = relay.counts;
        let readings = count_noun(readings, "reading");
        let filters = count_noun(filters, "filter");
        let probes = count_noun(probes, "probe");
        print_stderr(format_args!("{readings} taken and {sent} sent, with {filters} and {probes}"));
        match (relay.state.outbox.len() as u64, &self.arguments.state) {
            (0, _) if bad_records > 0 => Err(anyhow!("{} not published", count_noun(bad_records, "bad record"))),
            (0, _) => saved,
            (unpublished, Some(path)) if saved.is_ok() => {
                Err(anyhow!("{} not published yet, and kept in {}", count_noun(unpublished, "record"), path.display()))
            }
            (unpublished, _) => Err(anyhow!("{} not published, and lost", count_noun(unpublished, "record"))),
        }
    }
}

/// Starts the threads, and runs the edge until its input ends or a stop signal comes.
pub(crate) fn edge(arguments: &EdgeArguments) -> Result<(), Failure> {
    let client = NodeClient::new(&arguments.address.server, &arguments.stream);
    let stopped_at = Arc::new(OnceLock::new());
    let signal_time = stopped_at.clone();
    on_stop_signal(move || _ = signal_time.set(Instant::now())).map_err(|error| Failure::Refused(error.into()))?;
    let (sender, inputs) = mpsc::sync_channel(INPUT_QUEUE_LENGTH);
    let warnings = RetryWarnings::for_server(&arguments.address.server);
    let publisher = OutboxPublisher::start(client.clone(), sender.clone());
    let mut session = EdgeSession { arguments, client: client.clone(), stopped_at, warnings, publisher };
    let mut relay = Relay::new(session.initial_state()?);
    session.save(&relay.state).map_err(Failure::Refused)?;

    let id = relay.state.edge.id().to_owned();
    let cursor = relay.state.config.next.clone();
    let line_sender = sender.clone();
    std::thread::spawn(move || inputs::follow_messages(&client, &id, cursor, &sender));
    std::thread::spawn(move || line_sender.send(EdgeInput::End(inputs::read_lines(&line_sender))).is_ok());
    let relayed = session.run(&mut relay, &inputs);
    let finished = session.finish(&mut relay);
    relayed.and(finished).map_err(Failure::Incomplete)
}
