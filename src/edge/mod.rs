//! `surmise edge`: sits beside a sensor, and publishes those of its readings that can change a monitor's rows.

mod client;
mod codec;
mod inputs;
mod pace;
mod publisher;
mod relay;
mod state;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use crate::failure::{Failure, counted, tell};
use crate::remote::{Address, Reply};
use crate::signals::on_stop_signal;
use client::Client;
use inputs::Input;
use publisher::Publisher;
use relay::{Counts, Relay};
use state::State;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How often it looks whether it has been told to stop, and for how long it then tries to publish.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const STOPPING_PATIENCE: Duration = Duration::from_secs(5);
const INPUTS_AT_ONCE: usize = 1_000;
/// With this many records unpublished, it takes no more input.
const MOST_UNPUBLISHED: usize = 100_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The stream that the readings are for. They come on standard input, as JSON Lines
    stream: String,
    #[command(flatten)]
    address: Address,
    /// Keep what is held back or unpublished in this file, so that a crash loses none of it
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

/// Says each trouble with the node once.
struct Troubles {
    server: String,
    /// Why the last request failed, if it did.
    last: Option<String>,
}

impl Troubles {
    fn note(&mut self, failure: Reply) {
        if self.last.as_ref() != Some(&failure.cause) {
            tell(format_args!("warning: {}: {}; trying again", self.server, failure.cause));
        }
        self.last = Some(failure.cause);
    }
}

struct Session<'a> {
    arguments: &'a Arguments,
    client: Client,
    /// When it was told to stop.
    stop: Arc<OnceLock<Instant>>,
    troubles: Troubles,
    publisher: Publisher,
}

impl Session<'_> {
    fn first_state(&mut self) -> Result<State, Failure> {
        let Arguments { stream, state, address: Address { server } } = self.arguments;
        let load = |path: &PathBuf| State::load(path, stream).with_context(|| format!("cannot use {}", path.display()));
        if let Some(stored) = state.as_ref().map(load).transpose().map_err(Failure::Refused)?.flatten() {
            return Ok(stored);
        }
        while self.stop.get().is_none() {
            match self.client.terms() {
                Ok(terms) => return Ok(State::new(stream, terms)),
                Err(refusal) if refusal.is_final() => {
                    return Err(Failure::Refused(anyhow!("{server}: {}", refusal.cause)));
                }
                Err(failure) => self.troubles.note(*failure),
            }
            std::thread::sleep(RETRY_AFTER);
        }
        Err(Failure::Incomplete(anyhow!("{server} never answered, so no reading was taken")))
    }

    fn save(&self, state: &State) -> anyhow::Result<()> {
        let save = |path: &PathBuf| state.save(path).with_context(|| format!("cannot write {}", path.display()));
        self.arguments.state.iter().try_for_each(save)
    }

    /// Until the input ends, or it is told to stop.
    fn relay(&mut self, relay: &mut Relay, inputs: &Receiver<Input>) -> anyhow::Result<()> {
        loop {
            let is_stopping = self.stop.get().is_some();
            let has_room = relay.state.outbox.len() < MOST_UNPUBLISHED || is_stopping;
            self.publisher.send(&relay.state);
            let first = if has_room && !is_stopping { inputs.recv_timeout(LOOK_INTERVAL).ok() } else { None };
            let (room, patience) = if has_room { (INPUTS_AT_ONCE + 1, Duration::ZERO) } else { (0, LOOK_INTERVAL) };
            let mut has_changed = self.publisher.settle(relay, &mut self.troubles, patience);
            for input in first.into_iter().chain(inputs.try_iter().take(room)) {
                match input {
                    Input::End(outcome) => return outcome.context("cannot read standard input"),
                    input => relay.take(input),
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

    fn finish(&mut self, relay: &mut Relay) -> anyhow::Result<()> {
        relay.leave();
        let mut saved = self.save(&relay.state);
        self.publisher.is_refused = false;
        while !(relay.state.outbox.is_empty() || self.publisher.is_refused)
            && self.stop.get().is_none_or(|told| told.elapsed() < STOPPING_PATIENCE)
        {
            if self.publisher.prepare(&mut relay.state) {
                saved = self.save(&relay.state);
            }
            // What cannot be saved can still be published.
            self.publisher.send(&relay.state);
            if self.publisher.settle(relay, &mut self.troubles, LOOK_INTERVAL) {
                saved = self.save(&relay.state);
            }
        }
        let Counts { readings, bad_records, sent, filters, probes } = relay.counts;
        let (readings, filters, probes) =
            (counted(readings, "reading"), counted(filters, "filter"), counted(probes, "probe"));
        tell(format_args!("{readings} taken and {sent} sent, with {filters} and {probes}"));
        match (relay.state.outbox.len() as u64, &self.arguments.state) {
            (0, _) if bad_records > 0 => Err(anyhow!("{} not published", counted(bad_records, "bad record"))),
            (0, _) => saved,
            (left, Some(path)) if saved.is_ok() => {
                Err(anyhow!("{} not published yet, and kept in {}", counted(left, "record"), path.display()))
            }
            (left, _) => Err(anyhow!("{} not published, and lost", counted(left, "record"))),
        }
    }
}

pub(crate) fn edge(arguments: &Arguments) -> Result<(), Failure> {
    let (client, stop) = (Client::new(&arguments.address.server, &arguments.stream), Arc::new(OnceLock::new()));
    let told = stop.clone();
    on_stop_signal(move || _ = told.set(Instant::now())).map_err(|error| Failure::Refused(error.into()))?;
    let ((sender, inputs), troubles) =
        (mpsc::sync_channel(INPUTS_AT_ONCE), Troubles { server: arguments.address.server.clone(), last: None });
    let publisher = Publisher::start(client.clone(), sender.clone());
    let mut session = Session { arguments, client: client.clone(), stop, troubles, publisher };
    let mut relay = Relay::new(session.first_state()?);
    session.save(&relay.state).map_err(Failure::Refused)?;

    let (id, cursor, lines) = (relay.state.edge.id().to_owned(), relay.state.terms.next.clone(), sender.clone());
    std::thread::spawn(move || inputs::follow_messages(&client, &id, cursor, &sender));
    std::thread::spawn(move || lines.send(Input::End(inputs::read_lines(&lines))).is_ok());
    let relayed = session.relay(&mut relay, &inputs);
    let finished = session.finish(&mut relay);
    relayed.and(finished).map_err(Failure::Incomplete)
}
