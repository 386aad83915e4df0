//! The requests that an edge makes to a node. None of them is retried here.

use surmise_api::wire::{EdgeConfig, PublishResponse};
use surmise_edge::Message;
use ureq::Agent;

use super::state::StreamConfig;
use crate::remote::{self, RequestResult, check_status, parse_json, read_body};

/// A client for the routes of one stream.
#[derive(Clone)]
pub(super) struct NodeClient {
    agent: Agent,
    /// The URL under which the stream's routes lie.
    base_url: String,
}

impl NodeClient {
    pub(super) fn new(server: &str, stream: &str) -> Self {
        Self {
            agent: remote::agent(remote::STREAM_TIMEOUT),
            base_url: format!("{server}/v1/streams/{}", remote::path_segment(stream)),
        }
    }

    /// Fetches the stream's definition and filter policy.
    pub(super) fn config(&self) -> RequestResult<StreamConfig> {
        let response = check_status(self.agent.get(format!("{}/edge", self.base_url)).call())?;
        parse_json::<EdgeConfig>(&read_body(response)?).map(StreamConfig::from)
    }

    /// Publishes JSON Lines. The request is safe to repeat with the same arguments.
    pub(super) fn publish(&self, idempotency_key: &str, lines: &str) -> RequestResult<PublishResponse> {
        let url = format!("{}/events", self.base_url);
        let response = check_status(remote::post_events(&self.agent, &url, idempotency_key, lines.as_bytes()))?;
        parse_json(&read_body(response)?)
    }

    /// Streams the messages after the cursor `after` for the edge `id`, each with the cursor that follows it. The
    /// iterator ends when the connection does, or at a message that cannot be parsed.
    pub(super) fn follow(
        &self,
        id: &str,
        after: &str,
    ) -> RequestResult<impl Iterator<Item = (Message, String)> + use<>> {
        let request = self.agent.get(format!("{}/filters", self.base_url)).query("edge", id).query("after", after);
        let events = remote::server_sent_events(check_status(request.header("Accept", "text/event-stream").call())?);
        let events = events.filter_map(|event| Some((event.data?, event.cursor)));
        Ok(events.map_while(|(data, cursor)| Some((serde_json::from_str(&data).ok()?, cursor))))
    }
}
