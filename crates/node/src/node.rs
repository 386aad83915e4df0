//! The handle through which a node is started, used and stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::Arbiter;
use parking_lot::{Mutex, RwLockReadGuard};
use surmise_engine::{Catalog, Statement};
use surmise_event::Version;
use surmise_log::{At, Link, Log, LogError, Role, Topic, Transaction};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::actors::committer::{Commit, Committer, Refused};
use crate::actors::keeper::Keeper;
use crate::actors::{Hired, Worker};
use crate::admission::Admission;
use crate::error::NodeError;
use crate::fold::Fold;
use crate::gossip::Gossip;
use crate::metrics::Metrics;
use crate::publish::{PublishError, Reservation};
use crate::seats::Seats;
use crate::settings::{Objectives, Settings};
use crate::shared::{Shared, StreamStats};
use crate::status::{self, ClusterView};

/// How long a publisher is held up before it is told to come back later.
const PUBLISHER_PATIENCE: Duration = Duration::from_secs(5);
const CUT_PATIENCE: Duration = Duration::from_secs(60);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);
/// A cell that moves or a transaction that is fenced takes less. A longer trouble makes the node unready.
const PASSING_FOR: Duration = Duration::from_secs(15);

pub struct Node {
    pub(crate) shared: Arc<Shared>,
    pub(crate) keeper: Hired<Keeper>,
    pub(crate) admission: Arc<Admission>,
    committer: Hired<Committer>,
    seats: Arc<Seats>,
    pub(crate) gossip: Arc<Gossip>,
    gossip_thread: Arbiter,
    has_been_ready: AtomicBool,
    /// Scrapes take turns, since each clears gauges before it sets them.
    scrape: Mutex<()>,
}

impl Node {
    /// Reads the catalog and joins the other nodes. Its seats then recover on their own threads.
    /// It blocks, and needs an actix system.
    pub fn start(log: Arc<dyn Log>, settings: Settings) -> Result<Self, NodeError> {
        let (fold, view) = Fold::load(&*log)?;
        let shared = Shared::new(log, settings, view);
        let (grid, statements) = (shared.grid, shared.view.catalog.read().len());
        tracing::info!(rows = grid.rows, columns = grid.columns, statements, "opened the log");
        let seats = Arc::new(Seats::new(&shared));
        let node = Self {
            keeper: Hired::start(&shared, Role::Keeper, "keeper".to_owned(), Arc::new(Mutex::new(fold))),
            admission: Arc::default(),
            committer: Hired::start(&shared, Role::Publisher, "committer".to_owned(), ()),
            gossip: Arc::new(Gossip::new(&shared, &seats)),
            gossip_thread: Arbiter::new(),
            has_been_ready: AtomicBool::new(false),
            scrape: Mutex::new(()),
            shared,
            seats,
        };
        node.shared.log.join(node.seats.clone())?;
        if node.shared.log.cluster().is_some() {
            node.gossip_thread.spawn(node.gossip.clone().keep_announcing());
            node.gossip_thread.spawn(node.gossip.clone().keep_answering());
        }
        Ok(node)
    }

    /// Hold it briefly, as changes wait for it, and never twice at once: a change between the two would deadlock.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.shared.view.catalog.read()
    }

    /// Brings the catalog up to every change that any node has answered. If the log is away, it stays as it is.
    pub async fn catch_up(&self) {
        let log = self.shared.log.clone();
        if log.cluster().is_some()
            && let Ok(Ok(end)) = spawn_blocking(move || log.offset(&Topic::Catalog, At::Readable)).await
        {
            _ = timeout(CATCH_UP_PATIENCE, self.shared.folded.subscribe().wait_for(|&folded| folded >= end)).await;
        }
    }

    pub(crate) fn unavailable(&self, otherwise: &str) -> NodeError {
        NodeError::Unavailable(self.troubles(Duration::ZERO).pop().unwrap_or_else(|| otherwise.to_owned()))
    }

    /// Gives an actor something to do, once it has started. If it is down, that is dropped with its reply.
    pub(crate) async fn hand<W: Worker>(&self, actor: &Hired<W>, visit: impl FnOnce(&mut W) + Send + 'static) {
        let is_down = || matches!(self.shared.log.link(), Link::Down(_));
        let give_up = Instant::now() + CATCH_UP_PATIENCE;
        while !actor.vitals.is_up() && !is_down() && Instant::now() < give_up {
            sleep(Duration::from_millis(10)).await;
        }
        if !is_down() {
            actor.visit(visit).await;
        }
    }

    pub(crate) async fn await_cut(&self, version: Version) -> Result<(), NodeError> {
        match timeout(CUT_PATIENCE, self.shared.told.subscribe().wait_for(|&told| told >= version)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(self.unavailable("the change is stored, but has yet to reach the cells")),
        }
    }

    /// Waits while the stream has too large a backlog to take more. A publisher calls it before it reads a body.
    pub async fn await_room(&self, source: &Statement) -> Result<(), PublishError> {
        let (shared, give_up) = (&*self.shared, Instant::now() + PUBLISHER_PATIENCE);
        // Until then, where the stream begins is open, and could be after these events.
        self.await_cut(source.version).await?;
        let is_full =
            |stats: &StreamStats| stats.backlogs.values().any(|&bytes| bytes > shared.settings.most_backlog_bytes());
        while shared.streams.get(&source.id).is_some_and(|stats| is_full(&stats)) {
            if Instant::now() > give_up {
                return Err(PublishError::Overloaded);
            }
            sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<(), NodeError> {
        self.try_commit(transaction, None).await?.map_err(|refused| LogError::Refused(refused.refusal).into())
    }

    /// The reservation is held until the commit ends, even if the caller stops waiting.
    pub(crate) async fn try_commit(
        &self,
        transaction: Transaction,
        reservation: Option<Arc<Reservation>>,
    ) -> Result<Result<(), Refused>, NodeError> {
        let (reply, outcome) = oneshot::channel();
        let commit = Commit { transaction, reservation, reply };
        self.hand(&self.committer, |committer| committer.waiting.push_back(commit)).await;
        outcome.await.map_err(|_| self.unavailable("the node cannot write"))
    }

    pub fn objectives(&self) -> Objectives {
        self.shared.settings.objectives
    }

    pub fn is_in_cluster(&self) -> bool {
        self.shared.log.cluster().is_some()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.shared.metrics
    }

    /// In Prometheus's text format. Waits for the log.
    pub fn render_metrics(&self) -> String {
        let (_turn, metrics) = (self.scrape.lock(), self.metrics());
        status::measure(&self.shared);
        metrics.log_reachable.set((!matches!(self.shared.log.link(), Link::Down(_))).into());
        metrics.healthy.set(self.faults().is_empty().into());
        metrics.render()
    }

    /// Waits for the log.
    pub fn cluster(&self) -> ClusterView {
        status::cluster(&self.shared)
    }

    /// The faults, and what may pass by itself but has lasted so long.
    fn troubles(&self, lasted: Duration) -> Vec<String> {
        let faults = self.shared.actors().into_iter().filter_map(|actor| {
            let fault =
                actor.fault().filter(|fault| fault.passing_since.is_none_or(|since| since.elapsed() >= lasted))?;
            Some(format!("{}: {}", actor.name, fault.cause))
        });
        let link = match self.shared.log.link() {
            Link::Hung(cause) => Some(cause),
            Link::Down(cause) if lasted < Duration::MAX => Some(cause),
            _ => None,
        };
        faults.chain(link).collect()
    }

    /// What is wrong with this node itself. An outage of Kafka is not.
    pub fn faults(&self) -> Vec<String> {
        self.troubles(Duration::MAX)
    }

    /// Whether every actor is back where its seat was left.
    pub fn has_recovered(&self) -> bool {
        self.seats.has_joined()
            && self.shared.actors().iter().all(|actor| actor.is_up())
            && status::own_status(&self.shared).cells.values().all(|cell| cell.is_recovered)
    }

    /// Why it should get no requests, if it should not. Cells that it takes over later are no reason: then every
    /// node would be unready at once.
    pub fn unready(&self) -> Option<String> {
        if self.is_stopping() {
            return Some("the node is stopping".to_owned());
        }
        let trouble = self.troubles(PASSING_FOR).pop();
        let has_been_ready = self.has_been_ready.load(Ordering::SeqCst) || self.has_recovered();
        self.has_been_ready.fetch_or(has_been_ready, Ordering::SeqCst);
        trouble.or_else(|| (!has_been_ready).then(|| "the node is still recovering".to_owned()))
    }

    /// Tells probes and long readers that the end is near.
    pub fn begin_stopping(&self) {
        self.shared.is_stopping.store(true, Ordering::SeqCst);
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping.load(Ordering::SeqCst)
    }

    /// Hands its seats over and closes the log. It blocks, for 15 seconds at most on Kafka.
    pub fn stop(&self) {
        self.begin_stopping();
        self.seats.give_up_all();
        [&self.keeper.vitals, &self.committer.vitals].into_iter().for_each(|actor| actor.retire());
        self.gossip_thread.stop();
        self.gossip.forget(self.shared.id);
        self.shared.log.close();
    }
}
