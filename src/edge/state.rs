//! The state that an edge needs to continue after a crash, and the `--state` file that stores it as JSON.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use surmise_api::wire::{EdgeConfig, EdgeFilterPolicy};
use surmise_edge::Edge;

/// The version of the file's format.
const FORMAT: u32 = 1;

/// The one field that every format of the file has.
#[derive(Deserialize)]
struct FormatHeader {
    format: u32,
}

/// Everything that an edge stores.
#[derive(Serialize, Deserialize)]
pub(super) struct EdgeState {
    format: u32,
    pub(super) stream: String,
    #[serde(rename = "terms")]
    pub(super) config: StreamConfig,
    /// The filters in force, and the readings that they hold back.
    pub(super) edge: Edge<String>,
    /// Records that no node has yet acknowledged.
    pub(super) outbox: VecDeque<String>,
    /// The request that has yet to be acknowledged. It is saved before it is sent, so that a restarted edge repeats it
    /// exactly.
    pub(super) request: Option<PendingRequest>,
}

/// A request to publish the first records of the outbox.
#[derive(Serialize, Deserialize)]
pub(super) struct PendingRequest {
    pub(super) idempotency_key: String,
    /// The number of records in the request.
    pub(super) records: usize,
}

/// The parts of the node's [`EdgeConfig`] that an edge stores. It is a type of its own so that a new field in the API
/// does not change the file's format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StreamConfig {
    /// The stream's `CREATE STREAM` statement.
    pub(super) definition: String,
    /// `None` if every reading must be sent, in which case `reason` says why.
    #[serde(rename = "thinning")]
    pub(super) policy: Option<StoredPolicy>,
    pub(super) reason: Option<String>,
    /// The version of the node's latest message when this was fetched.
    pub(super) version: u64,
    /// The cursor after the last message that the edge has applied.
    pub(super) next: String,
}

/// The parts of an [`EdgeFilterPolicy`] that an edge uses.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredPolicy {
    /// The columns that identify the measured object.
    pub(super) object: Vec<String>,
    /// The columns of measured values, and of their noise spreads.
    pub(super) values: Vec<String>,
    pub(super) spreads: Vec<String>,
    /// Whether the node may send probes.
    pub(super) probes: bool,
    /// For how many microseconds of event time the node may ask for a reading that was held back.
    pub(super) keep: i64,
}

impl From<EdgeConfig> for StreamConfig {
    fn from(EdgeConfig { definition, policy, reason, version, next }: EdgeConfig) -> Self {
        let policy = policy.map(|EdgeFilterPolicy { object, values, spreads, probes, keep, .. }| StoredPolicy {
            object,
            values,
            spreads,
            probes,
            keep,
        });
        Self { definition, policy, reason, version, next }
    }
}

impl EdgeState {
    /// The state of a new edge, with a random id.
    pub(super) fn new(stream: &str, config: StreamConfig) -> Self {
        let keep = config.policy.as_ref().map_or(0, |policy| policy.keep);
        let edge = Edge::new(format!("{:016x}", fastrand::u64(..)), config.version, keep);
        Self { format: FORMAT, stream: stream.to_owned(), config, edge, outbox: VecDeque::new(), request: None }
    }

    /// Returns `None` if the file does not exist yet.
    pub(super) fn load(path: &Path, stream: &str) -> anyhow::Result<Option<Self>> {
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let FormatHeader { format } = serde_json::from_slice(&text).context("it is not the state of an edge")?;
        ensure!(format <= FORMAT, "it has format {format}; this build reads up to {FORMAT}");
        let state: Self = serde_json::from_slice(&text).context("it is damaged")?;
        ensure!(surmise_event::same_name(&state.stream, stream), "it is of the stream `{}`", state.stream);
        ensure!(state.request.as_ref().is_none_or(|request| request.records <= state.outbox.len()), "it is damaged");
        Ok(Some(state))
    }

    /// Replaces the file atomically, so a crash leaves either the old state or the new one.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_data()?;
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    }
}
