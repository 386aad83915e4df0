//! What clients have to share: connections, threads, and memory for the bodies of requests and answers.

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

use crate::error::{ApiError, Code};

/// So much of a body or a page is never refused, so that small requests get through an overload.
const FREE_BODY_BYTES: usize = 16 << 10;
const FREE_PAGE_BYTES: usize = 64 << 10;
const MOST_PAGE_BYTES: usize = 32 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
const REHEARSAL_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Rations {
    most_body_bytes: usize,
    pub(crate) decoded_bodies: BodyBudget,
    most_connections: usize,
    connections: Arc<Semaphore>,
    /// By the name of a token.
    open_streams: Mutex<HashMap<String, Arc<Semaphore>>>,
    /// These two count bytes.
    bodies: Arc<Semaphore>,
    pages: Arc<Semaphore>,
    decoders: Arc<Semaphore>,
    searches: Arc<Semaphore>,
    rehearsals: Arc<Semaphore>,
}

/// Lives as long as its connection. It has nothing if there were too many.
pub(crate) struct Connection(Option<OwnedSemaphorePermit>);

/// Counts against the memory for bodies until it is dropped.
pub(crate) struct Body {
    bytes: Vec<u8>,
    share: Option<OwnedSemaphorePermit>,
}

impl Body {
    /// A closure that named the field would take it without the share.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// The memory that one page may take.
pub(crate) struct PageShare(Option<OwnedSemaphorePermit>);

impl Rations {
    pub(crate) fn new(most_body_bytes: usize, most_connections: usize) -> Self {
        let room = |count| Arc::new(Semaphore::new(count));
        Self {
            most_body_bytes,
            decoded_bodies: BodyBudget::new(most_body_bytes),
            most_connections,
            connections: room(most_connections),
            open_streams: Mutex::default(),
            bodies: room(2 * most_body_bytes),
            pages: room(8 * MOST_PAGE_BYTES),
            decoders: room(1 + std::thread::available_parallelism().map_or(1, usize::from)),
            searches: room(2),
            rehearsals: room(1),
        }
    }

    pub(crate) fn connection(&self) -> Connection {
        Connection(self.connections.clone().try_acquire_owned().ok())
    }

    pub(crate) fn check_connection(&self, request: &HttpRequest) -> Result<(), ApiError> {
        match request.conn_data() {
            Some(Connection(None)) => {
                let cause = format!("this node has too many connections: the limit is {}", self.most_connections);
                Err(ApiError::new(Code::Overloaded, cause))
            }
            _ => Ok(()),
        }
    }

    /// One client that never closes its streams must leave connections for the others.
    pub(crate) fn open_stream(&self, caller: &Caller) -> Result<Option<OwnedSemaphorePermit>, ApiError> {
        if caller.role() == Role::Admin {
            return Ok(None);
        }
        let (most, mut all) = (self.most_connections.div_ceil(2), self.open_streams.lock());
        let own = all.entry(caller.name().to_owned()).or_insert_with(|| Arc::new(Semaphore::new(most)));
        let too_many = |_| {
            ApiError::new(
                Code::Overloaded,
                format!("`{}` has too many open streams: the limit is {most}", caller.name()),
            )
        };
        own.clone().try_acquire_owned().map(Some).map_err(too_many)
    }

    fn too_large(&self) -> ApiError {
        ApiError::new(Code::TooLarge, format!("the body is over the limit of {} bytes", self.most_body_bytes))
            .help(Some("send it in parts, or raise the setting max_body_bytes".to_owned()))
    }

    /// Refuses what the headers alone rule out. `encodings` are those that the route undoes.
    pub(crate) fn check_headers(&self, request: &HttpRequest, encodings: &[&str]) -> Result<(), ApiError> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        if header("content-length").and_then(|length| length.parse().ok()) > Some(self.most_body_bytes as u64) {
            return Err(self.too_large());
        }
        let is_known = |name: &str| encodings.iter().chain(&["identity"]).any(|known| known.eq_ignore_ascii_case(name));
        match header("content-encoding").filter(|encoding| !is_known(encoding)) {
            Some(encoding) => Err(ApiError::new(
                Code::UnsupportedEncoding,
                format!("this route does not take a body that is compressed by {encoding}"),
            )),
            None => Ok(()),
        }
    }

    /// Memory is taken as the bytes come, so a client cannot hold what it does not send.
    pub(crate) async fn read(&self, mut payload: Payload) -> Result<Body, ApiError> {
        let mut body = Body { bytes: Vec::new(), share: None };
        let mut pace = Pace::new();
        while let Some(chunk) = pace.next_chunk(&mut payload).await? {
            if body.bytes.len() + chunk.len() > self.most_body_bytes {
                return Err(self.too_large());
            }
            body.bytes.extend_from_slice(&chunk);
            if body.bytes.len() > FREE_BODY_BYTES {
                let Ok(share) = self.bodies.clone().try_acquire_many_owned(chunk.len() as u32) else {
                    drop(body);
                    return Err(self
                        .decline(payload, ApiError::new(Code::Overloaded, "this node holds too many requests already"))
                        .await);
                };
                match &mut body.share {
                    Some(held) => held.merge(share),
                    None => body.share = Some(share),
                }
            }
        }
        Ok(body)
    }

    /// Publishers who were held up all come at once, and each thread that they got would keep memory of its own.
    pub(crate) async fn decode<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        in_turn(&self.decoders, work).await
    }

    /// For work that goes through the whole catalog.
    pub(crate) async fn search<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        in_turn(&self.searches, work).await
    }

    /// For work that runs an engine of its own. It takes a core at most, and waits only so long for that.
    pub(crate) async fn rehearse<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.await_rehearsal().await?;
        Ok(web::block(move || (work(), turn)).await?.0)
    }

    /// No other such work begins until the result is dropped.
    pub(crate) async fn await_rehearsal(&self) -> Result<impl Send + 'static + use<>, ApiError> {
        let busy = |_| ApiError::new(Code::Overloaded, "this node is busy with other trials");
        timeout(REHEARSAL_PATIENCE, self.rehearsals.clone().acquire_owned()).await.map_err(busy)
    }

    /// Reads a body and drops it, since a client that is cut off in mid-send never hears why.
    pub(crate) async fn decline(&self, mut payload: Payload, refusal: ApiError) -> ApiError {
        let (mut left, mut pace) = (self.most_body_bytes, Pace::new());
        while let Ok(Some(chunk)) = pace.next_chunk(&mut payload).await
            && let Some(rest) = left.checked_sub(chunk.len())
        {
            left = rest;
        }
        refusal
    }

    /// While slow readers hold the memory for pages, the others get short ones.
    pub(crate) fn page(&self) -> PageShare {
        PageShare(self.pages.clone().try_acquire_many_owned(MOST_PAGE_BYTES as u32).ok())
    }
}

async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let turn = turns.clone().acquire_owned().await;
    Ok(web::block(move || (work(), turn)).await?.0)
}

/// A body that trickles would hold its memory for good.
struct Pace {
    deadline: Instant,
    owed: usize,
}

impl Pace {
    fn new() -> Self {
        Self { deadline: Instant::now() + BODY_PATIENCE, owed: FREE_BODY_BYTES }
    }

    async fn next_chunk(&mut self, payload: &mut Payload) -> Result<Option<Bytes>, ApiError> {
        let stalled = |_| {
            let cause =
                format!("less than {FREE_BODY_BYTES} bytes of the body came in {} seconds", BODY_PATIENCE.as_secs());
            ApiError::new(Code::RequestTimeout, cause)
        };
        let chunk = timeout_at(self.deadline, payload.next()).await.map_err(stalled)?.transpose();
        let chunk =
            chunk.map_err(|error| ApiError::new(Code::BadRequest, format!("the body could not be read: {error}")))?;
        self.owed = self.owed.saturating_sub(chunk.as_ref().map_or(0, Bytes::len));
        if self.owed == 0 {
            *self = Self::new();
        }
        Ok(chunk)
    }
}

impl PageShare {
    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(FREE_PAGE_BYTES, OwnedSemaphorePermit::num_permits)
    }

    /// Keeps as much of the share as the answer takes, until the client has read it.
    pub(crate) fn answer(self, page: &impl Serialize) -> HttpResponse {
        let json = Bytes::from(serde_json::to_vec(page).expect("memory takes any page"));
        let (length, share) =
            (json.len(), self.0.and_then(|mut share| share.split(json.len().min(share.num_permits()))));
        let piece = move |start: usize| {
            let _held = &share;
            Ok::<_, Infallible>(json.slice(start..length.min(start + FREE_PAGE_BYTES)))
        };
        let pieces = stream::iter((0..length).step_by(FREE_PAGE_BYTES).map(piece));
        HttpResponse::Ok().content_type("application/json").body(SizedStream::new(length as u64, pieces))
    }
}
