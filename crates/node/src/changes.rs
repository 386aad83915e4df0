//! The node's methods for changing the catalog. A change passes admission control, is written to the catalog log by the
//! catalog manager, and is acknowledged once its barrier is in the shard logs.

use std::sync::Arc;
use std::time::Duration;

use surmise_access::Caller;
use surmise_dataflow::{CellQuery, CellReply, NodeError};
use surmise_engine::{Catalog, Change, Proposal, Refusal};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::actors::catalog_manager::{Action, ActionOutcome, ChangeRequest, CreateOutcome};
use crate::admission::tight_limit;
use crate::author::Author;
use crate::catch_ups::{Shortfall, shortfalls};
use crate::node::Node;
use crate::shared::Shared;

/// How long a request waits for the catalog manager's reply.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a pause or a delete waits for the cells to finish the statement's events.
const LEFT_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a catalog change was not acknowledged.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    /// The statements are invalid, or the caller may not make them.
    #[error("{}", .0.errors[0].message)]
    Refused(Refusal),
    /// The change would break a latency or memory objective. The text gives the predicted figures.
    #[error("{0}")]
    OverCapacity(String),
    #[error(transparent)]
    Node(#[from] NodeError),
}

/// The result of an [`Action`], with what its caller should know.
pub struct ActionReport {
    pub outcome: ActionOutcome,
    /// How many acknowledged events a pause or a delete has left unprocessed. `None` if that is not known.
    pub events_left: Option<u64>,
    pub warnings: Vec<String>,
}

impl Node {
    /// Creates all the statements of a CEPSL text, or none. They see every event published after this returns.
    pub async fn create(&self, source: Arc<str>, caller: Caller) -> Result<CreateOutcome, ChangeError> {
        self.refresh_catalog().await;
        let text = source.clone();
        let author = caller.clone();
        self.check_objectives(&caller, move |shared, catalog| {
            Some(catalog.propose_as(&text, &Author { caller: &author, settings: &shared.settings }).ok()?.change)
        })
        .await?;
        let created = self.submit(|reply| ChangeRequest::Create(source.clone(), caller, reply)).await?;
        let mut created = created.map_err(ChangeError::Refused)?;
        created.warnings.extend(self.shortfalls_of(created.change.take()).await.iter().map(|it| it.warning(&source)));
        Ok(created)
    }

    /// A dry run of `create` that does not check the objectives. The call blocks, and changes nothing.
    pub fn propose(&self, source: &str, caller: &Caller) -> Result<Proposal, ChangeError> {
        let proposal = self.catalog().propose_as(source, &Author { caller, settings: &self.shared.settings });
        let mut proposal = proposal.map_err(ChangeError::Refused)?;
        proposal.warnings.extend(shortfalls(&self.shared, &proposal.change).iter().map(|it| it.warning(source)));
        Ok(proposal)
    }

    /// Deletes, pauses or resumes the statement with this name.
    pub async fn act(&self, action: Action, name: String, caller: Caller) -> Result<ActionReport, ChangeError> {
        self.refresh_catalog().await;
        if action == Action::Resume {
            let name = name.clone();
            let author = caller.clone();
            self.check_objectives(&caller, move |shared, catalog| action.propose(&name, &author, shared, catalog).ok())
                .await?;
        }
        let statement = self.catalog().find(&name).cloned();
        let progress = statement.map(|it| self.catch_up_progress(&it)).transpose()?.flatten();
        let unread = progress.map_or(Some(0), |progress| progress.unread());
        let (outcome, change) = self.submit(|reply| ChangeRequest::Act(action, name, caller, reply)).await?;
        let events_left = match &change {
            Some(change) => timeout(LEFT_TIMEOUT, self.count_left(change)).await.ok().zip(unread).map(|(a, b)| a + b),
            None => Some(0),
        };
        let warnings = self.shortfalls_of(change).await.into_iter().map(|shortfall| shortfall.message).collect();
        Ok(ActionReport { outcome, events_left, warnings })
    }

    async fn shortfalls_of(&self, change: Option<Arc<Change>>) -> Vec<Shortfall> {
        let Some(change) = change.filter(|change| !change.catch_ups.is_empty()) else { return Vec::new() };
        let shared = self.shared.clone();
        spawn_blocking(move || shortfalls(&shared, &change)).await.unwrap_or_default()
    }

    /// Waits until every cell has said how many events the statement that the change stops has left.
    async fn count_left(&self, change: &Change) -> u64 {
        let Some(stopped) = change.stopped().into_iter().find(|statement| statement.needs_order()) else { return 0 };
        loop {
            let replies = self.peer_exchange.query_cells(CellQuery::Left(stopped.id, change.version)).await;
            let count_of = |reply| if let CellReply::Left(count) = reply { count } else { None };
            match replies.and_then(|replies| replies.map(count_of).sum()) {
                Some(count) => return count,
                None => sleep(Duration::from_millis(5)).await,
            }
        }
    }

    /// Fails if the change that `propose` returns would break an objective. If `propose` returns `None`, the change is
    /// invalid. It passes here, so that the catalog manager can report the cause.
    async fn check_objectives(
        &self,
        caller: &Caller,
        propose: impl FnOnce(&Shared, &Catalog) -> Option<Change> + Send + 'static,
    ) -> Result<(), ChangeError> {
        let shared = self.shared.clone();
        let admission = self.admission.clone();
        let objectives = self.objectives();
        if objectives.latency.is_none() && objectives.memory_bytes.is_none() && tight_limit(&shared).is_none() {
            return Ok(());
        }
        let refusal =
            spawn_blocking(move || admission.refusal(&shared, propose)).await.map_err(|_| NodeError::Panic)??;
        let Some(cause) = refusal else { return Ok(()) };
        self.shared.metrics.refused_changes.inc();
        tracing::warn!(by = caller.name(), cause, "refused a change");
        Err(ChangeError::OverCapacity(cause))
    }

    /// Sends a request to the catalog manager, and waits for the reply and then for the barrier of the new version.
    /// `request` builds the request around the reply channel.
    async fn submit<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> ChangeRequest) -> Result<T, NodeError> {
        let (reply, outcome) = oneshot::channel();
        let request = request(reply);
        self.send_to_actor(&self.catalog_manager, |catalog_manager| catalog_manager.requests.push_back(request)).await;
        let outcome =
            timeout(CHANGE_TIMEOUT, outcome).await.map_err(|_| self.unavailable("other changes keep coming first"))?;
        let outcome = outcome.map_err(|_| self.unavailable("the catalog is starting again"))?;
        let version = self.catalog().version();
        self.await_barrier(version).await?;
        Ok(outcome)
    }
}
