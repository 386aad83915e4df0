//! Limits on what clients share: connections, blocking threads, and memory for request and response bodies.
//!
//! Each resource is a semaphore. A request holds a permit for as long as it uses the resource.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix_web::body::SizedStream;
use actix_web::web::{self, Bytes, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use surmise_access::{Caller, Role};
use surmise_node::BodyBudget;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use crate::wire::{ApiError, ErrorCode};

/// Bodies and pages up to these sizes need no permit, so that small requests get through an overload.
const UNMETERED_BODY_BYTES: usize = 16 << 10;
const UNMETERED_PAGE_BYTES: usize = 64 << 10;
const MAX_PAGE_BYTES: usize = 32 << 20;
/// The time in which each `UNMETERED_BODY_BYTES` of a request body must arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How many requests may read streams' events or dead letters from Kafka at once. They share a few consumers, so more
/// threads would only wait for those.
const MAX_TOPIC_READS: usize = 16;
/// How long a trial or a rebuild waits for others to finish.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);

/// The server's shared resources.
pub(crate) struct Limits {
    max_body_bytes: usize,
    /// The memory for published bodies once they are decoded.
    pub(crate) decoded_bodies: BodyBudget,
    max_connections: usize,
    connections: Arc<Semaphore>,
    /// The permits for server-sent event streams, by the name of the caller's token.
    open_streams: Mutex<HashMap<String, Arc<Semaphore>>>,
    /// One permit for each byte of request bodies in memory.
    body_bytes: Arc<Semaphore>,
    /// One permit for each byte of pages in memory.
    page_bytes: Arc<Semaphore>,
    /// This and the next four have one permit for each blocking task of their kind.
    decoders: Arc<Semaphore>,
    catalog_scans: Arc<Semaphore>,
    topic_reads: Arc<Semaphore>,
    trials: Arc<Semaphore>,
    rebuilds: Arc<Semaphore>,
}

/// Stored with each connection. It holds `None` if the connection is over the limit.
pub(crate) struct ConnectionPermit(Option<OwnedSemaphorePermit>);

/// A request body, which counts against the memory for bodies until it is dropped.
pub(crate) struct RequestBody {
    bytes: Vec<u8>,
    permit: Option<OwnedSemaphorePermit>,
}

impl RequestBody {
    /// The field is private, because a closure that named it would capture the bytes and drop the permit.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The memory reserved for one page. With `None`, the page gets only `UNMETERED_PAGE_BYTES`.
pub(crate) struct PageReservation(Option<OwnedSemaphorePermit>);

impl Limits {
    pub(crate) fn new(max_body_bytes: usize, max_connections: usize) -> Self {
        let semaphore = |count| Arc::new(Semaphore::new(count));
        Self {
            max_body_bytes,
            decoded_bodies: BodyBudget::new(max_body_bytes),
            max_connections,
            connections: semaphore(max_connections),
            open_streams: Mutex::default(),
            body_bytes: semaphore(2 * max_body_bytes),
            page_bytes: semaphore(8 * MAX_PAGE_BYTES),
            decoders: semaphore(1 + std::thread::available_parallelism().map_or(1, usize::from)),
            catalog_scans: semaphore(2),
            topic_reads: semaphore(MAX_TOPIC_READS),
            trials: semaphore(1),
            rebuilds: semaphore(1),
        }
    }

    pub(crate) fn acquire_connection(&self) -> ConnectionPermit {
        ConnectionPermit(self.connections.clone().try_acquire_owned().ok())
    }

    /// Fails if the request came on a connection that is over the limit.
    pub(crate) fn check_connection(&self, request: &HttpRequest) -> Result<(), ApiError> {
        match request.conn_data() {
            Some(ConnectionPermit(None)) => {
                let cause = format!("this node has too many connections: the limit is {}", self.max_connections);
                Err(ApiError::new(ErrorCode::Overloaded, cause))
            }
            _ => Ok(()),
        }
    }

    /// Takes a permit for a server-sent event stream. A token may use half of the connections, so that a client which
    /// never closes its streams leaves some for others. An admin has no limit, and gets `None`.
    pub(crate) fn acquire_stream(&self, caller: &Caller) -> Result<Option<OwnedSemaphorePermit>, ApiError> {
        if caller.role() == Role::Admin {
            return Ok(None);
        }
        let max_streams = self.max_connections.div_ceil(2);
        let mut all = self.open_streams.lock();
        let own = all.entry(caller.name().to_owned()).or_insert_with(|| Arc::new(Semaphore::new(max_streams)));
        let too_many = |_| {
            ApiError::new(
                ErrorCode::Overloaded,
                format!("`{}` has too many open streams: the limit is {max_streams}", caller.name()),
            )
        };
        own.clone().try_acquire_owned().map(Some).map_err(too_many)
    }

    fn too_large(&self) -> ApiError {
        ApiError::new(ErrorCode::TooLarge, format!("the body is over the limit of {} bytes", self.max_body_bytes))
            .with_help("send it in parts, or raise the setting max_body_bytes")
    }

    /// Refuses a body whose declared length is too large, or whose compression is not among `encodings`.
    pub(crate) fn check_headers(&self, request: &HttpRequest, encodings: &[&str]) -> Result<(), ApiError> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        if header("content-length").and_then(|length| length.parse().ok()) > Some(self.max_body_bytes as u64) {
            return Err(self.too_large());
        }
        let is_known = |name: &str| encodings.iter().chain(&["identity"]).any(|known| known.eq_ignore_ascii_case(name));
        match header("content-encoding").filter(|encoding| !is_known(encoding)) {
            Some(encoding) => Err(ApiError::new(
                ErrorCode::UnsupportedEncoding,
                format!("this route does not take a body that is compressed by {encoding}"),
            )),
            None => Ok(()),
        }
    }

    /// Reads a whole body. Memory is reserved as the bytes arrive, so a client cannot reserve more than it sends.
    pub(crate) async fn read_body(&self, mut payload: Payload) -> Result<RequestBody, ApiError> {
        let mut body = RequestBody { bytes: Vec::new(), permit: None };
        let mut deadline = BodyDeadline::new();
        while let Some(chunk) = deadline.next_chunk(&mut payload).await? {
            if body.bytes.len() + chunk.len() > self.max_body_bytes {
                return Err(self.too_large());
            }
            body.bytes.extend_from_slice(&chunk);
            if body.bytes.len() > UNMETERED_BODY_BYTES {
                let Ok(permit) = self.body_bytes.clone().try_acquire_many_owned(chunk.len() as u32) else {
                    drop(body);
                    return Err(self
                        .discard_body(
                            payload,
                            ApiError::new(ErrorCode::Overloaded, "this node holds too many requests already"),
                        )
                        .await);
                };
                match &mut body.permit {
                    Some(held) => held.merge(permit),
                    None => body.permit = Some(permit),
                }
            }
        }
        Ok(body)
    }

    /// Runs the decoding of a body on a blocking thread. Threads are limited, because delayed publishers all resume at
    /// once and each thread keeps memory of its own.
    pub(crate) async fn run_decode<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        run_with_permit(&self.decoders, work).await
    }

    /// Runs work that goes through the whole catalog on a blocking thread.
    pub(crate) async fn run_catalog_scan<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        run_with_permit(&self.catalog_scans, work).await
    }

    /// Runs a read of a stream's events or of dead letters from Kafka on a blocking thread.
    pub(crate) async fn run_topic_read<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        run_with_permit(&self.topic_reads, work).await
    }

    /// Runs work that has an engine of its own on a blocking thread. Only one such task runs at a time.
    pub(crate) async fn run_trial<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let permit = self.acquire_trial_permit().await?;
        block_holding(permit, work).await
    }

    /// Waits until no trial is running. No other trial begins until the result is dropped.
    pub(crate) async fn acquire_trial_permit(&self) -> Result<impl Send + 'static + use<>, ApiError> {
        let busy = |_| ApiError::new(ErrorCode::Overloaded, "this node is busy with other trials");
        timeout(QUEUE_TIMEOUT, self.trials.clone().acquire_owned()).await.map_err(busy)
    }

    pub(crate) async fn acquire_rebuild_permit(&self) -> Result<impl Send + use<>, ApiError> {
        let busy = |_| ApiError::new(ErrorCode::Overloaded, "this node is busy with another rebuild");
        timeout(QUEUE_TIMEOUT, self.rebuilds.clone().acquire_owned()).await.map_err(busy)
    }

    /// Reads and drops a body, and then returns `refusal`. A client that is cut off while sending never sees the error.
    pub(crate) async fn discard_body(&self, mut payload: Payload, refusal: ApiError) -> ApiError {
        let mut bytes_left = self.max_body_bytes;
        let mut deadline = BodyDeadline::new();
        while let Ok(Some(chunk)) = deadline.next_chunk(&mut payload).await
            && let Some(rest) = bytes_left.checked_sub(chunk.len())
        {
            bytes_left = rest;
        }
        refusal
    }

    /// Reserves memory for a page. While slow readers hold all of that memory, other readers get short pages.
    pub(crate) fn reserve_page(&self) -> PageReservation {
        PageReservation(self.page_bytes.clone().try_acquire_many_owned(MAX_PAGE_BYTES as u32).ok())
    }
}

/// Waits for a permit, and then runs `work` on a blocking thread.
async fn run_with_permit<T: Send + 'static>(
    semaphore: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let permit = semaphore.clone().acquire_owned().await;
    block_holding(permit, work).await
}

/// Runs `work` on a blocking thread, which holds `permit`. The work goes on if the request is cancelled, and so must
/// the permit.
pub(crate) async fn block_holding<T: Send + 'static>(
    permit: impl Send + 'static,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let run = move || {
        let _permit = permit;
        work()
    };
    Ok(web::block(run).await?)
}

/// Times out a body that arrives too slowly, which would otherwise hold its memory for ever.
struct BodyDeadline {
    deadline: Instant,
    /// The bytes that must still arrive before the deadline is renewed.
    bytes_due: usize,
}

impl BodyDeadline {
    fn new() -> Self {
        Self { deadline: Instant::now() + BODY_TIMEOUT, bytes_due: UNMETERED_BODY_BYTES }
    }

    /// Returns `None` at the end of the body.
    async fn next_chunk(&mut self, payload: &mut Payload) -> Result<Option<Bytes>, ApiError> {
        let stalled = |_| {
            let cause = format!(
                "less than {UNMETERED_BODY_BYTES} bytes of the body came in {} seconds",
                BODY_TIMEOUT.as_secs()
            );
            ApiError::new(ErrorCode::RequestTimeout, cause)
        };
        let chunk = timeout_at(self.deadline, payload.next()).await.map_err(stalled)?.transpose();
        let chunk = chunk
            .map_err(|error| ApiError::new(ErrorCode::BadRequest, format!("the body could not be read: {error}")))?;
        self.bytes_due = self.bytes_due.saturating_sub(chunk.as_ref().map_or(0, Bytes::len));
        if self.bytes_due == 0 {
            *self = Self::new();
        }
        Ok(chunk)
    }
}

impl PageReservation {
    /// How large the page may be.
    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(UNMETERED_PAGE_BYTES, OwnedSemaphorePermit::num_permits)
    }

    /// Sends the page. As much of the reservation as its JSON takes is held until the client has read it.
    pub(crate) fn respond(self, page: &impl Serialize) -> HttpResponse {
        let json = Bytes::from(serde_json::to_vec(page).expect("a page serializes to JSON"));
        let length = json.len();
        let permit = self.0.and_then(|mut permit| permit.split(json.len().min(permit.num_permits())));
        let chunk = move |start: usize| {
            // Capturing the permit ties it to the response body.
            let _held = &permit;
            Ok::<_, Infallible>(json.slice(start..length.min(start + UNMETERED_PAGE_BYTES)))
        };
        let chunks = stream::iter((0..length).step_by(UNMETERED_PAGE_BYTES).map(chunk));
        HttpResponse::Ok().content_type("application/json").body(SizedStream::new(length as u64, chunks))
    }
}
