//! The process's cache of Avro and Protobuf schemas. Schemas are fetched from the registry on a background thread, so
//! that no reader of a topic blocks on a socket.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::avro::Avro;
use crate::codec::Codec;
use crate::framing::SchemaId;
use crate::registry::{FetchError, Registry};
use crate::{SchemaPending, protobuf};

/// The pause before the registry is asked again, after an outage or a first "not found".
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// How long a failure is cached. Expiry lets a schema be found that was registered later.
const ERROR_TTL: Duration = Duration::from_secs(10);
/// The most ids that may wait to be fetched. Once twice as many are cached, the older entries are evicted.
const MAX_PENDING_IDS: usize = 10_000;

/// An Avro or Protobuf schema file that a stream names in its option `schema`.
#[derive(Clone, Copy)]
pub struct SchemaFile<'a> {
    /// The path, relative to the setting `schema_dir`.
    pub path: &'a str,
    /// The name of the Protobuf message. `None` stands for the file's first.
    pub message: Option<&'a str>,
}

/// A codec, or why records of that schema cannot be read.
pub(crate) type CodecResult = Result<Arc<Codec>, Arc<str>>;

/// Compiles schema files, and fetches and caches the registry's schemas. All decoders of a process share one. A decoder
/// calls `codec` with a record's schema id, again and again until the background thread has fetched it.
#[derive(Default)]
pub struct SchemaCache {
    registry: Option<Registry>,
    /// The setting `schema_dir`.
    directory: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The outcome of each fetch, and when it was cached.
    codecs: HashMap<SchemaId, (CodecResult, Instant)>,
    /// The ids that are queued or being fetched, each with the time of the registry's first "not found", if any. Such
    /// an id is tried once more, since a replica of the registry may be a moment behind.
    pending: HashMap<SchemaId, Option<Instant>>,
    queue: VecDeque<SchemaId>,
    /// Whether the background thread is running.
    is_fetching: bool,
    /// Why the last request failed, if the registry is unavailable.
    outage: Option<String>,
}

impl std::fmt::Debug for SchemaCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Schemas").field(&self.registry).field(&self.directory).finish()
    }
}

impl SchemaCache {
    pub fn new(registry: Option<Registry>, directory: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { registry, directory, state: Mutex::default() })
    }

    /// Returns an error that says why, if the file cannot be compiled.
    pub fn check(&self, file: SchemaFile<'_>) -> Result<(), String> {
        self.compile(file).map(drop)
    }

    pub(crate) fn compile(&self, SchemaFile { path, message }: SchemaFile<'_>) -> Result<Codec, String> {
        let unusable = |cause: String| format!("the schema {path} cannot be used: {cause}");
        let directory =
            self.directory.as_ref().ok_or_else(|| unusable("the setting schema_dir is empty".to_owned()))?;
        let text = std::fs::File::open(directory.join(path)).and_then(surmise_format::read_text);
        let text = text.map_err(|error| unusable(error.to_string()))?;
        let codec = if path.ends_with(".proto") {
            protobuf::compile_file(directory, path)
                .and_then(|file| protobuf::message_named(&file, message))
                .map(Codec::of_protobuf_message)
        } else {
            Avro::compile(&text, std::iter::empty()).map(Codec::Avro)
        };
        codec.map_err(unusable)
    }

    pub(crate) fn has_registry(&self) -> bool {
        self.registry.is_some()
    }

    /// The cached outcome for `id`. If there is none, this queues a fetch and returns `SchemaPending` without blocking.
    pub(crate) fn codec(self: &Arc<Self>, id: SchemaId) -> Result<CodecResult, SchemaPending> {
        let Some(registry) = &self.registry else {
            let cause = format!(
                "it is framed for a schema registry, with the id {id}, but the setting schema_registry is empty"
            );
            return Ok(Err(cause.into()));
        };
        let mut state = self.state.lock();
        if let Some((codec_result, _)) =
            state.codecs.get(&id).filter(|(result, since)| result.is_ok() || since.elapsed() < ERROR_TTL)
        {
            return Ok(codec_result.clone());
        }
        if state.pending.len() < MAX_PENDING_IDS && !state.pending.contains_key(&id) {
            state.pending.insert(id, None);
            state.queue.push_back(id);
        }
        if !state.is_fetching {
            let schemas = Arc::downgrade(self);
            let registry = registry.clone();
            let thread = std::thread::Builder::new().name("schema registry".to_owned());
            state.is_fetching = thread.spawn(move || while fetch_next(&schemas, &registry).is_some() {}).is_ok();
        }
        Err(SchemaPending { error: state.outage.clone() })
    }
}

/// Fetches the next schema in the queue. Returns `None` when the thread should end, because the queue is empty or the
/// cache has been dropped.
fn fetch_next(schemas: &Weak<SchemaCache>, registry: &Registry) -> Option<()> {
    let schemas = schemas.upgrade()?;
    let (id, not_found_at) = {
        let mut state = schemas.state.lock();
        state.is_fetching = !state.queue.is_empty();
        let id = state.queue.pop_front()?;
        (id, state.pending[&id])
    };
    std::thread::sleep(not_found_at.map_or(Duration::ZERO, |since| RETRY_INTERVAL.saturating_sub(since.elapsed())));
    let fetched = registry.codec(id);
    let mut state = schemas.state.lock();
    state.outage = None;
    let codec_result = match fetched {
        Ok(codec) => Ok(Arc::new(codec)),
        Err(FetchError::Unusable(cause)) => Err(format!("its schema {id} cannot be used: {cause}").into()),
        Err(FetchError::NotFound) if not_found_at.is_some() => {
            Err(format!("the schema registry has no schema {id}").into())
        }
        Err(FetchError::NotFound) => {
            state.pending.insert(id, Some(Instant::now()));
            state.queue.push_back(id);
            return Some(());
        }
        Err(FetchError::Outage(cause)) => {
            state.outage = Some(cause);
            state.queue.push_back(id);
            drop(state);
            std::thread::sleep(RETRY_INTERVAL);
            return Some(());
        }
    };
    if state.codecs.len() >= 2 * MAX_PENDING_IDS {
        state.codecs.retain(|_, (_, since)| since.elapsed() < ERROR_TTL);
    }
    state.pending.remove(&id);
    state.codecs.insert(id, (codec_result, Instant::now()));
    Some(())
}
