//! `surmise edge`: sits beside a sensor, and publishes those of its readings that can change a monitor's rows.

mod client;
mod codec;
mod inputs;
mod pace;
mod relay;
mod state;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use crate::failure::{Failure, counted, tell};
use crate::signals::on_stop_signal;
use client::{Client, Reply};
use inputs::Input;
use relay::{Counts, Relay};
use state::State;

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How often it looks whether it has been told to stop, and for how long it then tries to publish.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const STOPPING_PATIENCE: Duration = Duration::from_secs(5);
const INPUTS_AT_ONCE: usize = 1_000;
const BYTES_IN_A_REQUEST: usize = 1 << 20;
/// With this many records unpublished, it takes no more input.
const MOST_UNPUBLISHED: usize = 100_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The stream that the readings are for. They come on standard input, as JSON Lines
    stream: String,
    /// Any node
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7878", value_parser = parse_server)]
    server: String,
    /// Keep what is held back or unpublished in this file, so that a crash loses none of it
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

fn parse_server(text: &str) -> Result<String, String> {
    let address = text.parse::<ureq::http::Uri>().ok().filter(|address| address.query().is_none());
    match address.as_ref().and_then(|address| address.scheme_str()) {
        Some("http") => Ok(text.to_owned()),
        _ => Err("write it as in http://127.0.0.1:7878".to_owned()),
    }
}

struct Session<'a> {
    arguments: &'a Arguments,
    client: Client,
    /// When it was told to stop.
    stop: Arc<OnceLock<Instant>>,
    /// Why the last request failed, if it did.
    trouble: Option<String>,
    most_bytes: usize,
}

impl Session<'_> {
    /// Says each trouble once, and waits.
    fn endure(&mut self, failure: Reply) {
        if self.trouble.as_ref() != Some(&failure.cause) {
            tell(format_args!("warning: {}: {}; trying again", self.arguments.server, failure.cause));
        }
        self.trouble = Some(failure.cause);
        std::thread::sleep(RETRY_AFTER);
    }

    fn first_state(&mut self) -> Result<State, Failure> {
        let Arguments { stream, state, server } = self.arguments;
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
                Err(failure) => self.endure(failure),
            }
        }
        Err(Failure::Incomplete(anyhow!("{server} never answered, so no reading was taken")))
    }

    fn save(&self, state: &State) -> anyhow::Result<()> {
        let save = |path: &PathBuf| state.save(path).with_context(|| format!("cannot write {}", path.display()));
        self.arguments.state.iter().try_for_each(save)
    }

    /// Makes one request, if there is something to publish.
    fn publish(&mut self, Relay { state, counts, .. }: &mut Relay) -> anyhow::Result<()> {
        let (mut body, mut count) = (String::new(), 0);
        while let Some(line) =
            state.outbox.get(count).filter(|line| count == 0 || body.len() + line.len() < self.most_bytes)
        {
            body.extend([line, "\n"]);
            count += 1;
        }
        let (rejected, errors) = match self.client.publish(&body) {
            Ok(Reply { rejected, errors, .. }) => (rejected, errors),
            Err(refusal) if refusal.status == 413 && count > 1 => {
                self.most_bytes = body.len() / 2;
                return Ok(());
            }
            Err(refusal) if refusal.status == 413 => (1, vec![refusal]),
            Err(refusal) if refusal.error == "invalid_events" => (count as u64, refusal.errors),
            Err(failure) => {
                self.endure(failure);
                return Ok(());
            }
        };
        errors.iter().for_each(|error| tell(format_args!("a record was refused: {}", error.cause)));
        (counts.sent, counts.bad_records) = (counts.sent + count as u64, counts.bad_records + rejected);
        state.outbox.drain(..count);
        self.trouble = None;
        self.save(state)
    }

    /// Until the input ends, or it is told to stop.
    fn relay(&mut self, relay: &mut Relay, inputs: &Receiver<Input>) -> anyhow::Result<()> {
        loop {
            let (waiting, is_stopping) = (relay.state.outbox.len(), self.stop.get().is_some());
            let first = if waiting == 0 && !is_stopping { inputs.recv_timeout(LOOK_INTERVAL).ok() } else { None };
            let room = if waiting < MOST_UNPUBLISHED || is_stopping { INPUTS_AT_ONCE + 1 } else { 0 };
            let mut has_changed = false;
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
            if has_changed {
                self.save(&relay.state)?;
            }
            if !relay.state.outbox.is_empty() {
                self.publish(relay)?;
            }
        }
    }

    fn finish(&mut self, relay: &mut Relay) -> anyhow::Result<()> {
        relay.leave();
        let saved = self.save(&relay.state);
        while !relay.state.outbox.is_empty() && self.stop.get().is_none_or(|told| told.elapsed() < STOPPING_PATIENCE) {
            // What cannot be saved can still be published.
            _ = self.publish(relay);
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
    let (client, stop) = (Client::new(&arguments.server, &arguments.stream), Arc::new(OnceLock::new()));
    let told = stop.clone();
    on_stop_signal(move || _ = told.set(Instant::now())).map_err(|error| Failure::Refused(error.into()))?;
    let mut session =
        Session { arguments, client: client.clone(), stop, trouble: None, most_bytes: BYTES_IN_A_REQUEST };
    let mut relay = Relay::new(session.first_state()?);
    session.save(&relay.state).map_err(Failure::Refused)?;

    let (sender, inputs) = mpsc::sync_channel(INPUTS_AT_ONCE);
    let (id, cursor, lines) = (relay.state.edge.id().to_owned(), relay.state.terms.next.clone(), sender.clone());
    std::thread::spawn(move || inputs::follow_messages(&client, &id, cursor, &sender));
    std::thread::spawn(move || lines.send(Input::End(inputs::read_lines(&lines))).is_ok());
    let relayed = session.relay(&mut relay, &inputs);
    let finished = session.finish(&mut relay);
    relayed.and(finished).map_err(Failure::Incomplete)
}
