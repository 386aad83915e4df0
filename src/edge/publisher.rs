//! Publishes the outbox, one request at a time.
//!
//! Requests are made and retried on a thread of their own, so that the edge goes on reading and saving while a node
//! hangs.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use backon::BlockingRetryable;
use surmise_api::wire::PublishResponse;

use super::client::NodeClient;
use super::inputs::EdgeInput;
use super::relay::Relay;
use super::state::{EdgeState, PendingRequest};
use crate::failure::print_stderr;
use crate::remote::{RETRY_POLICY, RequestError, RequestResult, RetryWarnings, new_idempotency_key};
use crate::terminal::escape_controls;

const MAX_REQUEST_BYTES: usize = 1 << 20;

/// A request for the publishing thread to make.
struct Batch {
    idempotency_key: String,
    /// The records, as JSON Lines.
    body: String,
}

#[derive(Default)]
struct BatchSize {
    records: usize,
    bytes: usize,
}

/// What the publishing thread reports after each attempt.
enum Attempt {
    /// The attempt failed, and the thread will repeat it.
    Retrying(Box<RequestError>),
    /// The request is over. An error means that the node rejected the records themselves.
    Finished(RequestResult<PublishResponse>),
}

/// The main loop's side of the publishing thread.
///
/// For each request the main loop calls `prepare`, saves the state, calls `send`, and then calls `poll` until the
/// request is over. `prepare` and `send` do nothing while an earlier request is unfinished.
pub(super) struct OutboxPublisher {
    batches: Sender<Batch>,
    attempts: Receiver<Attempt>,
    /// The size of the request that the thread is making.
    in_flight: Option<BatchSize>,
    /// The size limit of a request. It is lowered when the node finds a request too large.
    max_bytes: usize,
    /// Whether the last attempt failed in a way that a retry will not mend, such as an unknown token.
    pub(super) is_refused: bool,
}

impl OutboxPublisher {
    /// Starts the thread, which wakes the main loop through `inputs` after each attempt.
    pub(super) fn start(client: NodeClient, inputs: SyncSender<EdgeInput>) -> Self {
        let (batches, batch_receiver) = mpsc::channel();
        let (attempt_sender, attempts) = mpsc::channel();
        std::thread::spawn(move || {
            // A send fails only if the main loop has gone, or has other inputs to wake it.
            let report = |attempt| {
                _ = attempt_sender.send(attempt);
                _ = inputs.try_send(EdgeInput::PublishEnded);
            };
            for Batch { idempotency_key, body } in batch_receiver {
                let publish = || client.publish(&idempotency_key, &body);
                let result = publish
                    .retry(RETRY_POLICY)
                    .when(|error| !error.rejects_records())
                    .notify(|error, _| report(Attempt::Retrying(error.clone())))
                    .call();
                report(Attempt::Finished(result));
            }
        });
        Self { batches, attempts, in_flight: None, max_bytes: MAX_REQUEST_BYTES, is_refused: false }
    }

    /// Chooses the records and the idempotency key of the next request. Returns whether it changed `state`.
    pub(super) fn prepare(&self, state: &mut EdgeState) -> bool {
        if state.request.is_some() || state.outbox.is_empty() {
            return false;
        }
        let mut bytes = 0;
        let fitting = state.outbox.iter().take_while(|line| {
            bytes += line.len() + 1;
            bytes <= self.max_bytes
        });
        state.request =
            Some(PendingRequest { idempotency_key: new_idempotency_key(), records: fitting.count().max(1) });
        true
    }

    /// Hands the prepared request to the thread, unless it is already in flight.
    pub(super) fn send(&mut self, state: &EdgeState) {
        let Some(request) = state.request.as_ref().filter(|_| self.in_flight.is_none()) else { return };
        let body = String::from_iter(state.outbox.iter().take(request.records).flat_map(|line| [line, "\n"]));
        self.in_flight = Some(BatchSize { records: request.records, bytes: body.len() });
        _ = self.batches.send(Batch { idempotency_key: request.idempotency_key.clone(), body });
    }

    /// Waits up to `timeout` for an attempt to end, and applies its result. Returns whether records left the outbox.
    pub(super) fn poll(
        &mut self,
        Relay { state, counts, .. }: &mut Relay,
        warnings: &mut RetryWarnings,
        timeout: Duration,
    ) -> bool {
        let result = match self.attempts.recv_timeout(timeout) {
            Ok(Attempt::Finished(result)) => result,
            Ok(Attempt::Retrying(error)) => {
                self.is_refused = error.is_final();
                warnings.warn(&error);
                return false;
            }
            Err(_) => return false,
        };
        let BatchSize { records, bytes } = self.in_flight.take().unwrap_or_default();
        self.is_refused = false;
        state.request = None;
        let (rejected, problems) = match result {
            Ok(response) => (response.rejected, response.errors),
            Err(error) if !error.is_too_large() => (records, error.all_problems),
            Err(error) if records == 1 => (1, vec![error.problem]),
            // The records stay in the outbox, and go in smaller requests.
            Err(_) => {
                self.max_bytes = bytes / 2;
                return false;
            }
        };
        for problem in problems {
            print_stderr(format_args!("a record was refused: {}", escape_controls(&problem.cause)));
        }
        counts.sent += records as u64;
        counts.bad_records += rejected as u64;
        state.outbox.drain(..records);
        warnings.reset();
        true
    }
}
