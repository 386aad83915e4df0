//! Publishes the outbox, a request at a time. Requests are made on a thread of their own, so that a node which hangs
//! keeps no reading from being taken and saved.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use super::client::Client;
use super::inputs::Input;
use super::relay::Relay;
use super::state::{Request, State};
use super::{RETRY_AFTER, Troubles};
use crate::failure::tell;
use crate::remote::{Answer, Reply, new_idempotency_key};

const BYTES_IN_A_REQUEST: usize = 1 << 20;

pub(super) struct Publisher {
    /// Each with its key.
    bodies: Sender<(String, String)>,
    outcomes: Receiver<Answer<Reply>>,
    /// The records and the bytes of the request that is under way.
    under_way: Option<(usize, usize)>,
    most_bytes: usize,
    /// The last request was refused, and the same again will be too.
    pub(super) is_refused: bool,
}

impl Publisher {
    pub(super) fn start(client: Client, inputs: SyncSender<Input>) -> Self {
        let ((bodies, to_send), (done, outcomes)) = (mpsc::channel::<(String, String)>(), mpsc::channel());
        std::thread::spawn(move || {
            for (key, body) in to_send {
                let outcome = client.publish(&key, &body);
                let pause = if outcome.as_ref().is_err_and(|failure| !failure.is_of_the_records()) {
                    RETRY_AFTER
                } else {
                    Duration::ZERO
                };
                _ = done.send(outcome);
                _ = inputs.try_send(Input::Answered);
                std::thread::sleep(pause);
            }
        });
        Self { bodies, outcomes, under_way: None, most_bytes: BYTES_IN_A_REQUEST, is_refused: false }
    }

    /// Chooses the next request, unless the last is still to be answered. Returns whether it did.
    pub(super) fn prepare(&self, state: &mut State) -> bool {
        if state.request.is_some() || state.outbox.is_empty() {
            return false;
        }
        let mut bytes = 0;
        let fitting = state.outbox.iter().take_while(|line| {
            bytes += line.len() + 1;
            bytes <= self.most_bytes
        });
        state.request = Some(Request { idempotency_key: new_idempotency_key(), records: fitting.count().max(1) });
        true
    }

    /// Begins the request that is prepared, unless it is under way.
    pub(super) fn send(&mut self, state: &State) {
        let Some(request) = state.request.as_ref().filter(|_| self.under_way.is_none()) else { return };
        let body = String::from_iter(state.outbox.iter().take(request.records).flat_map(|line| [line, "\n"]));
        self.under_way = Some((request.records, body.len()));
        _ = self.bodies.send((request.idempotency_key.clone(), body));
    }

    /// Waits so long for the request to end. Returns whether records have left the outbox.
    pub(super) fn settle(
        &mut self,
        Relay { state, counts, .. }: &mut Relay,
        troubles: &mut Troubles,
        patience: Duration,
    ) -> bool {
        let Ok(outcome) = self.outcomes.recv_timeout(patience) else { return false };
        let (count, bytes) = self.under_way.take().unwrap_or_default();
        self.is_refused = false;
        // A request of unknown outcome is repeated as it was.
        state.request.take_if(|_| outcome.as_ref().err().is_none_or(|failure| failure.is_of_the_records()));
        let (rejected, errors) = match outcome {
            Ok(Reply { rejected, errors, .. }) => (rejected, errors),
            Err(failure) if !failure.is_of_the_records() => {
                self.is_refused = failure.is_final();
                troubles.note(*failure);
                return false;
            }
            Err(refusal) if refusal.status != 413 => (count as u64, refusal.errors),
            Err(refusal) if count == 1 => (1, vec![*refusal]),
            Err(_) => {
                self.most_bytes = bytes / 2;
                return false;
            }
        };
        errors.iter().for_each(|error| tell(format_args!("a record was refused: {}", error.cause)));
        (counts.sent, counts.bad_records) = (counts.sent + count as u64, counts.bad_records + rejected);
        state.outbox.drain(..count);
        troubles.last = None;
        true
    }
}
