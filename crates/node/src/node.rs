//! The handle through which a node is started, used and stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::Arbiter;
use parking_lot::{Mutex, RwLockReadGuard};
use surmise_dataflow::{GRID_CHOICE, Layout, NodeError, Refused, Role, Worker};
use surmise_engine::{Catalog, Grid};
use surmise_event::Version;
use surmise_log::{Backend, ConnectionState, LogError, OffsetSpec, RequestedGrid, Topic, Transaction};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::actors::ActorHandle;
use crate::actors::catalog_manager::CatalogManager;
use crate::actors::committer::{CommitRequest, Committer};
use crate::admission::Admission;
use crate::catalog_log::CatalogLog;
use crate::grid_choice::{await_choice, obey_settings, requested_choice};
use crate::metrics::Metrics;
use crate::peer_exchange::PeerExchange;
use crate::settings::{Objectives, Settings};
use crate::shared::Shared;
use crate::source_offsets::show_offsets_forever;
use crate::status::{self, ClusterView};
use crate::task_slots::TaskSlots;

/// How long a request waits for a catalog change to reach the shard logs.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request waits for this node to read the catalog log, or for an actor to start.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);
/// A transient fault makes the node unready only after this long. Moving a cell or fencing a transaction takes less.
const TRANSIENT_FAULT_GRACE: Duration = Duration::from_secs(15);

/// A running node, shared by all request handlers.
///
/// Call [`Node::start`] once, then any other method from any thread. To shut down, call [`Node::begin_stopping`], let
/// the open requests finish, and call [`Node::stop`]. The methods for changing the catalog, publishing, reading,
/// inspecting and trials are in the modules for those jobs.
pub struct Node {
    pub(crate) shared: Arc<Shared>,
    pub(crate) catalog_manager: ActorHandle<CatalogManager>,
    /// Checks catalog changes against the latency and memory objectives.
    pub(crate) admission: Arc<Admission>,
    committer: ActorHandle<Committer>,
    task_slots: Arc<TaskSlots>,
    /// Exchanges status and queries with the other nodes.
    pub(crate) peer_exchange: Arc<PeerExchange>,
    peer_thread: Arbiter,
    was_ever_ready: AtomicBool,
    /// Serializes scrapes, since each clears the gauges before it sets them.
    scrape_lock: Mutex<()>,
}

impl Node {
    /// Reads the catalog and joins the cluster. The assigned task slots then recover on their own threads. The call
    /// blocks, and needs an actix system.
    pub fn start(log: Arc<dyn Backend>, settings: Settings) -> Result<Self, NodeError> {
        let Layout { grid, .. } = Layout::latest(log.metadata(), log.capabilities())?;
        obey_settings(&*log, settings.grid)?;
        let (catalog_log, view) = CatalogLog::load(&*log)?;
        let shared = Shared::new(log, settings, view);
        crate::watchdog::start(&shared.resources)?;
        let layout_changes = shared.layout_changed.subscribe();
        let statements = shared.view.catalog.read().len();
        tracing::info!(rows = grid.shards, columns = grid.statement_groups, statements, "opened the log");
        let task_slots = Arc::new(TaskSlots::new(&shared));
        let node = Self {
            catalog_manager: ActorHandle::start(
                &shared,
                Role::CatalogManager,
                "catalog manager".to_owned(),
                (shared.clone(), Arc::new(Mutex::new(catalog_log))),
            ),
            admission: Arc::default(),
            committer: ActorHandle::start(&shared, Role::Committer, "committer".to_owned(), shared.clone()),
            peer_exchange: Arc::new(PeerExchange::new(&shared, &task_slots)),
            peer_thread: Arbiter::new(),
            was_ever_ready: AtomicBool::new(false),
            scrape_lock: Mutex::new(()),
            shared,
            task_slots,
        };
        node.task_slots.join()?;
        node.peer_thread.spawn(node.task_slots.clone().follow_layout_forever(layout_changes));
        if node.shared.log.capabilities().has_peers {
            node.peer_thread.spawn(node.peer_exchange.clone().announce_status_forever());
            node.peer_thread.spawn(node.peer_exchange.clone().reply_forever());
            node.peer_thread.spawn(show_offsets_forever(node.shared.clone()));
        }
        Ok(node)
    }

    /// Locks the catalog for reading. Hold the guard briefly, since changes wait for it. Never hold two guards at once:
    /// a change that arrives between them would deadlock.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.shared.view.catalog.read()
    }

    /// Waits until the catalog has every change that any node has acknowledged. If the log is unreachable or slow, the
    /// call returns with the catalog as it is.
    pub async fn refresh_catalog(&self) {
        let log = self.shared.log.clone();
        if log.capabilities().has_peers
            && let Ok(Ok(end)) = spawn_blocking(move || log.offset(&Topic::Catalog, OffsetSpec::LastStable)).await
        {
            let mut catalog_offset = self.shared.catalog_offset.subscribe();
            if timeout(REFRESH_TIMEOUT, catalog_offset.wait_for(|&offset| offset >= end)).await.is_err() {
                tracing::debug!(end, "a request goes on before the catalog is up to date");
            }
        }
    }

    /// An error that names one of the node's current faults, or `default_cause` if there is none.
    pub(crate) fn unavailable(&self, default_cause: &str) -> NodeError {
        NodeError::Unavailable(self.faults_lasting(Duration::ZERO).pop().unwrap_or_else(|| default_cause.to_owned()))
    }

    /// Waits for an actor to start, and runs `action` on its thread. If the actor or the log is down, `action` is
    /// dropped, which closes any reply channel that it holds.
    pub(crate) async fn send_to_actor<W: Worker>(
        &self,
        actor: &ActorHandle<W>,
        action: impl FnOnce(&mut W) + Send + 'static,
    ) {
        let is_down = || matches!(self.shared.log.connection_state(), ConnectionState::Down(_));
        let deadline = Instant::now() + REFRESH_TIMEOUT;
        while !actor.health.is_up() && !is_down() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
        if !is_down() {
            actor.call(action).await;
        }
    }

    /// Waits until the coordinator has placed the barrier of this catalog version.
    pub(crate) async fn await_barrier(&self, version: Version) -> Result<(), NodeError> {
        match timeout(
            BARRIER_TIMEOUT,
            self.shared.applied_version.subscribe().wait_for(|&applied_version| applied_version >= version),
        )
        .await
        {
            Ok(Ok(_)) => Ok(()),
            _ => Err(self.unavailable("the change is stored, but has yet to reach the cells")),
        }
    }

    /// Commits a transaction through the committer, and returns once it is durable.
    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<(), NodeError> {
        self.try_commit(transaction, None).await?.map_err(|refused| LogError::Refused(refused.refusal).into())
    }

    /// Like `commit`, but a refused transaction comes back in the inner error, so that it can be retried. The
    /// reservation is held until the commit ends, even if the caller stops waiting.
    pub(crate) async fn try_commit(
        &self,
        transaction: Transaction,
        reservation: Option<Arc<dyn Send + Sync>>,
    ) -> Result<Result<(), Refused>, NodeError> {
        let (reply, outcome) = oneshot::channel();
        let commit = CommitRequest { transaction, reservation, reply };
        self.send_to_actor(&self.committer, |committer| committer.waiting.push_back(commit)).await;
        outcome.await.map_err(|_| self.unavailable("the node cannot write"))
    }

    /// Pins the grid, which the cluster then goes on to rescale to, and returns it. With `None`, lets the grid grow by
    /// itself.
    pub async fn choose_grid(&self, requested: Option<RequestedGrid>) -> Result<Option<Grid>, NodeError> {
        let (shared, log) = (self.shared.clone(), self.shared.log.clone());
        let choice =
            spawn_blocking(move || requested_choice(&shared, requested)).await.map_err(|_| NodeError::Panic)??;
        self.commit(vec![GRID_CHOICE.set((), &choice)]).await?;
        // This node's status should show the choice by the time that the caller asks for it.
        spawn_blocking(move || await_choice(&*log, choice)).await.map_err(|_| NodeError::Panic)??;
        Ok(choice.pinned)
    }

    pub fn objectives(&self) -> Objectives {
        self.shared.settings.objectives
    }

    /// Whether streams read, and statements write, topics that belong to users.
    pub fn has_user_topics(&self) -> bool {
        self.shared.log.capabilities().has_user_topics
    }

    pub fn metrics(&self) -> &Metrics {
        &self.shared.metrics
    }

    /// The metrics in Prometheus's text format. Blocks on the log.
    pub fn render_metrics(&self) -> String {
        let _guard = self.scrape_lock.lock();
        let metrics = self.metrics();
        status::update_gauges(&self.shared);
        metrics.log_reachable.set((!matches!(self.shared.log.connection_state(), ConnectionState::Down(_))).into());
        metrics.healthy.set(self.faults().is_empty().into());
        metrics.render()
    }

    /// The state of the nodes, cells and partitions. Blocks on the log.
    pub fn cluster(&self) -> ClusterView {
        status::cluster(&self.shared)
    }

    /// Describes every permanent fault, and every transient fault of an actor that has lasted `min_duration`. An
    /// unreachable log is included unless `min_duration` is `Duration::MAX`.
    fn faults_lasting(&self, min_duration: Duration) -> Vec<String> {
        let faults = self.shared.actors().into_iter().filter_map(|actor| {
            let fault = actor
                .fault()
                .filter(|fault| fault.transient_since.is_none_or(|since| since.elapsed() >= min_duration))?;
            Some(format!("{}: {}", actor.name, fault.cause))
        });
        let link = match self.shared.log.connection_state() {
            ConnectionState::Hung(cause) => Some(cause),
            ConnectionState::Down(cause) if min_duration < Duration::MAX => Some(cause),
            _ => None,
        };
        faults.chain(link).collect()
    }

    /// Describes what is wrong with this node itself. Transient faults, such as an outage of Kafka, are left out.
    pub fn faults(&self) -> Vec<String> {
        self.faults_lasting(Duration::MAX)
    }

    /// Whether every actor is up, and every cell has replayed its shard log to its committed position.
    pub fn has_recovered(&self) -> bool {
        self.task_slots.has_joined()
            && self.shared.actors().iter().all(|actor| actor.is_up())
            && status::own_status(&self.shared).cells.values().all(|cell| cell.load.is_recovered)
    }

    /// Why the node should get no requests, or `None` if it is ready. Only the first recovery counts. If cells taken
    /// over later counted too, a rebalance would make every node unready at once.
    pub fn unready_reason(&self) -> Option<String> {
        if self.is_stopping() {
            return Some("the node is stopping".to_owned());
        }
        let fault = self.faults_lasting(TRANSIENT_FAULT_GRACE).pop();
        let was_ever_ready = self.was_ever_ready.load(Ordering::SeqCst) || self.has_recovered();
        self.was_ever_ready.fetch_or(was_ever_ready, Ordering::SeqCst);
        fault.or_else(|| (!was_ever_ready).then(|| "the node is still recovering".to_owned()))
    }

    /// Makes the node unready, and tells long-running readers to finish.
    pub fn begin_stopping(&self) {
        self.shared.is_stopping.store(true, Ordering::SeqCst);
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping.load(Ordering::SeqCst)
    }

    /// Hands the task slots over and closes the log. On Kafka this blocks for at most 15 seconds.
    pub fn stop(&self) {
        self.begin_stopping();
        self.task_slots.release_all();
        self.catalog_manager.health.mark_stopped();
        self.committer.health.mark_stopped();
        self.peer_thread.stop();
        self.peer_exchange.remove_node(self.shared.id);
        self.shared.log.close();
    }
}
