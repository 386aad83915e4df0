//! The schemas that a process knows. A registry is asked on a thread of its own, so that no reader waits on a socket.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::avro::Avro;
use crate::codec::Codec;
use crate::framing::SchemaId;
use crate::registry::{Registry, Setback};
use crate::{Wait, protobuf};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A schema that is registered later is then found.
const REFUSAL_LASTS: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 10_000;

/// An Avro or Protobuf schema below the directory of schemas.
#[derive(Clone, Copy)]
pub struct SchemaFile<'a> {
    pub path: &'a str,
    pub message: Option<&'a str>,
}

/// A codec, or why records of that schema cannot be read.
pub(crate) type Verdict = Result<Arc<Codec>, Arc<str>>;

#[derive(Default)]
pub struct Schemas {
    registry: Option<Registry>,
    directory: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    verdicts: HashMap<SchemaId, (Verdict, Instant)>,
    /// With the time at which the registry first did not know each. A replica may be a moment behind.
    wanted: HashMap<SchemaId, Option<Instant>>,
    queue: VecDeque<SchemaId>,
    is_asking: bool,
    outage: Option<String>,
}

impl std::fmt::Debug for Schemas {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Schemas").field(&self.registry).field(&self.directory).finish()
    }
}

impl Schemas {
    pub fn new(registry: Option<Registry>, directory: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { registry, directory, state: Mutex::default() })
    }

    /// Says why records could not be read by it.
    pub fn check(&self, file: SchemaFile<'_>) -> Result<(), String> {
        self.compile(file).map(drop)
    }

    pub(crate) fn compile(&self, SchemaFile { path, message }: SchemaFile<'_>) -> Result<Codec, String> {
        let unusable = |cause: String| format!("the schema {path} cannot be used: {cause}");
        let directory =
            self.directory.as_ref().ok_or_else(|| unusable("the setting schema_dir is empty".to_owned()))?;
        let text = std::fs::File::open(directory.join(path)).and_then(surmise_format::read_text);
        let text = text.map_err(|error| unusable(error.to_string()))?;
        let codec = match path.ends_with(".proto") {
            true => protobuf::compile_file(directory, path)
                .and_then(|file| protobuf::message_named(&file, message))
                .map(Codec::Protobuf),
            false => Avro::compile(&text, std::iter::empty()).map(Codec::Avro),
        };
        codec.map_err(unusable)
    }

    pub(crate) fn has_registry(&self) -> bool {
        self.registry.is_some()
    }

    /// It does not wait: what is not known yet is asked for.
    pub(crate) fn verdict(self: &Arc<Self>, id: SchemaId) -> Result<Verdict, Wait> {
        let Some(registry) = &self.registry else {
            let cause = format!(
                "it is framed for a schema registry, with the id {id}, but the setting schema_registry is empty"
            );
            return Ok(Err(cause.into()));
        };
        let mut state = self.state.lock();
        if let Some((verdict, _)) =
            state.verdicts.get(&id).filter(|(it, when)| it.is_ok() || when.elapsed() < REFUSAL_LASTS)
        {
            return Ok(verdict.clone());
        }
        if state.wanted.len() < MOST_KEPT && !state.wanted.contains_key(&id) {
            state.wanted.insert(id, None);
            state.queue.push_back(id);
        }
        if !state.is_asking {
            let (schemas, registry) = (Arc::downgrade(self), registry.clone());
            let thread = std::thread::Builder::new().name("schema registry".to_owned());
            state.is_asking = thread.spawn(move || while ask(&schemas, &registry).is_some() {}).is_ok();
        }
        Err(Wait { trouble: state.outage.clone() })
    }
}

/// Asks for one schema. `None` when there is no more to do.
fn ask(schemas: &Weak<Schemas>, registry: &Registry) -> Option<()> {
    let schemas = schemas.upgrade()?;
    let (id, denied) = {
        let mut state = schemas.state.lock();
        state.is_asking = !state.queue.is_empty();
        let id = state.queue.pop_front()?;
        (id, state.wanted[&id])
    };
    std::thread::sleep(denied.map_or(Duration::ZERO, |when| RETRY_AFTER.saturating_sub(when.elapsed())));
    let answer = registry.codec(id);
    let mut state = schemas.state.lock();
    state.outage = None;
    let verdict = match answer {
        Ok(codec) => Ok(Arc::new(codec)),
        Err(Setback::Unusable(cause)) => Err(format!("its schema {id} cannot be used: {cause}").into()),
        Err(Setback::Unknown) if denied.is_some() => Err(format!("the schema registry has no schema {id}").into()),
        Err(Setback::Unknown) => {
            state.wanted.insert(id, Some(Instant::now()));
            state.queue.push_back(id);
            return Some(());
        }
        Err(Setback::Outage(cause)) => {
            state.outage = Some(cause);
            state.queue.push_back(id);
            drop(state);
            std::thread::sleep(RETRY_AFTER);
            return Some(());
        }
    };
    if state.verdicts.len() >= 2 * MOST_KEPT {
        state.verdicts.retain(|_, (_, when)| when.elapsed() < REFUSAL_LASTS);
    }
    state.wanted.remove(&id);
    state.verdicts.insert(id, (verdict, Instant::now()));
    Some(())
}
