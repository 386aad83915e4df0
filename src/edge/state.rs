//! All that an edge must have to go on after a crash, and the file that holds it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use surmise_edge::Edge;

use super::client::Terms;

const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct Heading {
    format: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    format: u32,
    pub(super) stream: String,
    /// Its `next` is the cursor after the last message that has been obeyed.
    pub(super) terms: Terms,
    pub(super) edge: Edge<String>,
    /// Records that no node has yet acknowledged.
    pub(super) outbox: VecDeque<String>,
    /// It is saved before it is sent, so that a restarted edge repeats it exactly.
    pub(super) request: Option<Request>,
}

/// A request to publish the first records of the outbox.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) idempotency_key: String,
    pub(super) records: usize,
}

impl State {
    pub(super) fn new(stream: &str, terms: Terms) -> Self {
        let keep = terms.thinning.as_ref().map_or(0, |thinning| thinning.keep);
        let edge = Edge::new(format!("{:016x}", fastrand::u64(..)), terms.version, keep);
        Self { format: FORMAT, stream: stream.to_owned(), terms, edge, outbox: VecDeque::new(), request: None }
    }

    /// `None` if there is no such file yet.
    pub(super) fn load(path: &Path, stream: &str) -> anyhow::Result<Option<Self>> {
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let Heading { format } = serde_json::from_slice(&text).context("it is not the state of an edge")?;
        ensure!(format <= FORMAT, "it has format {format}; this build reads up to {FORMAT}");
        let state: Self = serde_json::from_slice(&text).context("it is damaged")?;
        ensure!(surmise_event::same_name(&state.stream, stream), "it is of the stream `{}`", state.stream);
        ensure!(state.request.as_ref().is_none_or(|request| request.records <= state.outbox.len()), "it is damaged");
        Ok(Some(state))
    }

    /// The file has either all of the old state or all of the new.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }
}
