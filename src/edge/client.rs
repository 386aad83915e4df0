//! An edge's requests to a node.

use serde::{Deserialize, Serialize};
use surmise_edge::Message;
use ureq::Agent;

use crate::remote::{self, Answer, Reply, answered};

/// What `GET /v1/streams/{name}/edge` says.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Terms {
    pub(super) definition: String,
    pub(super) thinning: Option<Thinning>,
    pub(super) reason: Option<String>,
    pub(super) version: u64,
    pub(super) next: String,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Thinning {
    pub(super) object: Vec<String>,
    pub(super) values: Vec<String>,
    pub(super) spreads: Vec<String>,
    pub(super) probes: bool,
    pub(super) keep: i64,
}

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    /// Of the stream's routes.
    base: String,
}

impl Client {
    pub(super) fn new(server: &str, stream: &str) -> Self {
        Self {
            agent: remote::agent(remote::LONGEST_SILENCE),
            base: format!("{server}/v1/streams/{}", remote::escaped(stream)),
        }
    }

    pub(super) fn terms(&self) -> Answer<Terms> {
        let mut response = answered(self.agent.get(format!("{}/edge", self.base)).call())?;
        serde_json::from_reader(response.body_mut().as_reader()).map_err(Reply::none)
    }

    pub(super) fn publish(&self, key: &str, lines: &str) -> Answer<Reply> {
        let url = format!("{}/events", self.base);
        answered(remote::post_events(&self.agent, &url, key, lines.as_bytes())).map(|response| *Reply::of(response))
    }

    /// The messages for this edge, each with the cursor after it, until the connection ends.
    pub(super) fn follow(&self, id: &str, after: &str) -> Answer<impl Iterator<Item = (Message, String)> + use<>> {
        let request = self.agent.get(format!("{}/filters", self.base)).query("edge", id).query("after", after);
        let events = remote::pushed(answered(request.header("Accept", "text/event-stream").call())?);
        let events = events.filter_map(|(data, cursor)| Some((data?, cursor)));
        Ok(events.map_while(|(data, cursor)| Some((serde_json::from_str(&data).ok()?, cursor))))
    }
}
