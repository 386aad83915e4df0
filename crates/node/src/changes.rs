//! How a caller changes the catalog: past admission, through the keeper, and on until the cells have the change.

use std::sync::Arc;
use std::time::Duration;

use surmise_access::Caller;
use surmise_engine::{Catalog, Change, Proposal, Refusal};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::actors::keeper::{Action, Created, Handling, Request};
use crate::author::Author;
use crate::error::NodeError;
use crate::node::Node;
use crate::shared::Shared;

const CHANGE_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("{}", .0.errors[0].message)]
    Refused(Refusal),
    /// It would break an objective, by these numbers.
    #[error("{0}")]
    OverCapacity(String),
    #[error(transparent)]
    Node(#[from] NodeError),
}

impl Node {
    /// Takes CEPSL text, all or nothing. Once this returns, its statements see every event that is published.
    pub async fn create(&self, source: Arc<str>, caller: Caller) -> Result<Created, ChangeError> {
        self.catch_up().await;
        let (text, author) = (source.clone(), caller.clone());
        self.admit(&caller, move |shared, catalog| {
            Some(catalog.propose_as(&text, &Author(&author, &shared.settings)).ok()?.change)
        })
        .await?;
        self.change(|reply| Request::Create(source, caller, reply)).await?.map_err(ChangeError::Refused)
    }

    /// What `create` would do, but for the objectives. It blocks, and changes nothing.
    pub fn propose(&self, source: &str, caller: &Caller) -> Result<Proposal, ChangeError> {
        self.catalog().propose_as(source, &Author(caller, &self.shared.settings)).map_err(ChangeError::Refused)
    }

    pub async fn act(&self, action: Action, name: String, caller: Caller) -> Result<Handling, ChangeError> {
        self.catch_up().await;
        if action == Action::Resume {
            let (name, author) = (name.clone(), caller.clone());
            self.admit(&caller, move |shared, catalog| action.propose(&name, &author, shared, catalog).ok()).await?;
        }
        Ok(self.change(|reply| Request::Act(action, name, caller, reply)).await?)
    }

    /// A change that cannot be proposed is left to the keeper, which says why.
    async fn admit(
        &self,
        caller: &Caller,
        propose: impl FnOnce(&Shared, &Catalog) -> Option<Change> + Send + 'static,
    ) -> Result<(), ChangeError> {
        let (shared, admission, objectives) = (self.shared.clone(), self.admission.clone(), self.objectives());
        if objectives.latency.is_none() && objectives.memory_bytes.is_none() {
            return Ok(());
        }
        let objection =
            spawn_blocking(move || admission.objection(&shared, propose)).await.map_err(|_| NodeError::Panic)??;
        let Some(cause) = objection else { return Ok(()) };
        self.shared.metrics.refused_changes.inc();
        tracing::warn!(by = caller.name(), cause, "refused a change");
        Err(ChangeError::OverCapacity(cause))
    }

    async fn change<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, NodeError> {
        let (reply, answer) = oneshot::channel();
        let request = request(reply);
        self.hand(&self.keeper, |keeper| keeper.requests.push_back(request)).await;
        let answer =
            timeout(CHANGE_PATIENCE, answer).await.map_err(|_| self.unavailable("other changes keep coming first"))?;
        let answer = answer.map_err(|_| self.unavailable("the catalog is starting again"))?;
        let version = self.catalog().version();
        self.await_cut(version).await.map(|()| answer)
    }
}
