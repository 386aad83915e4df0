//! The handle through which a node is started, used and stopped.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{Addr, Arbiter};
use parking_lot::{Mutex, RwLockReadGuard};
use surmise_engine::{Catalog, Grid, Overrun, Refusal, Statement};
use surmise_event::{StreamId, Timestamp};
use surmise_log::{Fetched, Log, Operation, Position, Topic};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::actors::committer::Committer;
use crate::actors::dispatcher::Dispatcher;
use crate::actors::keeper::{Created, Fold, Keeper, Removal, Request};
use crate::actors::matcher::Matcher;
use crate::actors::{Shell, Visit, Wake};
use crate::error::NodeError;
use crate::frame::{encode, stored};
use crate::metrics::Metrics;
use crate::publish::{Publication, PublishError};
use crate::settings::Settings;
use crate::shared::{Mailboxes, Shared, now};

/// How long a publisher is held up before it is told to come back later.
const PUBLISHER_PATIENCE: Duration = Duration::from_secs(10);
const DISPATCHER_PATIENCE: Duration = Duration::from_secs(120);
const VISITOR_PATIENCE: Duration = Duration::from_secs(2);

/// How one statement is doing.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    /// Events published to it or rows emitted by it, ever.
    pub records: u64,
    /// These two count from the start of the process.
    pub dead_letters: u64,
    pub null_keys: u64,
    /// For a source: an event before this is late.
    pub mark: Option<Timestamp>,
}

pub struct Node {
    shared: Arc<Shared>,
    keeper: Addr<Shell<Keeper>>,
    matchers: Vec<Addr<Shell<Matcher>>>,
    arbiters: Mutex<Vec<Arbiter>>,
}

impl Node {
    /// Reads the catalog and starts the actors, which then recover on their own threads. Needs an actix system.
    pub fn start(log: Arc<dyn Log>, settings: Settings) -> Result<Self, NodeError> {
        let grid = settle_grid(&*log, &settings)?;
        let shared = Arc::new(Shared::new(log, settings, grid));
        let mut fold = Fold::default();
        fold.catch_up(&shared)?;
        tracing::info!(
            rows = grid.rows,
            columns = grid.columns,
            statements = shared.catalog.read().len(),
            "opened the log"
        );

        let arbiters: Vec<_> = (0..3 + grid.cells().count()).map(|_| Arbiter::new()).collect();
        let keeper = Shell::<Keeper>::start(&shared, "keeper".to_owned(), Arc::new(Mutex::new(fold)), &arbiters[0]);
        let dispatcher = Shell::<Dispatcher>::start(&shared, "dispatcher".to_owned(), (), &arbiters[1]).recipient();
        let committer = Committer::start(&shared, &arbiters[arbiters.len() - 1]);
        let seats = grid.cells().zip(&arbiters[2..]);
        let matchers: Vec<_> = seats
            .map(|(cell, arbiter)| {
                Shell::start(&shared, format!("matcher {},{}", cell.row, cell.column), cell, arbiter)
            })
            .collect();
        let cells = grid.cells().zip(matchers.iter().map(|matcher| matcher.clone().recipient())).collect();
        shared.mailboxes.get_or_init(|| Mailboxes { committer, dispatcher, cells });
        Ok(Self { shared, keeper, matchers, arbiters: Mutex::new(arbiters) })
    }

    /// Hold it briefly, as changes wait for it, and never twice at once: a change between the two would deadlock.
    pub fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.shared.catalog.read()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.shared.metrics
    }

    /// Takes CEPSL text, all or nothing. Once this returns, its statements see every event that is published.
    pub async fn create(&self, source: Arc<str>) -> Result<Result<Created, Refusal>, NodeError> {
        self.change(|reply| Request::Create(source, reply)).await
    }

    pub async fn delete(&self, name: String) -> Result<Removal, NodeError> {
        self.change(|reply| Request::Delete(name, reply)).await
    }

    async fn change<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T, NodeError> {
        let (reply, answer) = oneshot::channel();
        let request = request(reply);
        // If it is not delivered, its sender is dropped, and that is the error.
        _ = self.keeper.send(Visit(Box::new(|keeper: &mut Keeper| keeper.requests.push_back(request)))).await;
        _ = self.keeper.try_send(Wake);
        let unavailable = |cause: &str| NodeError::Unavailable(self.faults().pop().unwrap_or_else(|| cause.to_owned()));
        let answer = answer.await.map_err(|_| unavailable("the catalog is starting again"))?;
        let (version, mut dispatched) = (self.catalog().version(), self.shared.dispatched_version.subscribe());
        match timeout(DISPATCHER_PATIENCE, dispatched.wait_for(|dispatched| *dispatched >= Some(version))).await {
            Ok(Ok(_)) => Ok(answer),
            _ => Err(unavailable("the change is stored, but earlier events are still being read")),
        }
    }

    /// Returns once the events and the dead letters are durable.
    pub async fn publish(&self, publication: Publication) -> Result<(), PublishError> {
        let (shared, Publication { stream, events, dead_letters, .. }) = (&*self.shared, publication);
        let give_up = Instant::now() + PUBLISHER_PATIENCE;
        while shared
            .streams
            .get(&stream)
            .is_some_and(|stats| stats.backlog_bytes > shared.settings.most_backlog_bytes())
        {
            if Instant::now() > give_up {
                return Err(PublishError::Overloaded);
            }
            sleep(Duration::from_millis(5)).await;
        }
        let count = events.len();
        let batches = [(Topic::Source(stream.0), events), (Topic::DeadLetters, dead_letters.batch)];
        shared
            .commit(
                batches
                    .into_iter()
                    .filter(|(_, batch)| !batch.is_empty())
                    .map(|(topic, batch)| Operation::Append(topic, batch))
                    .collect(),
            )
            .await?;
        shared.metrics.events_published.inc_by(count);
        shared.count_dead_letters(stream, &dead_letters.reasons);
        Ok(())
    }

    /// Where a statement's events or rows are kept.
    pub fn topic_of(statement: &Statement) -> Topic {
        if statement.source().is_some() { Topic::Source(statement.id.0) } else { Topic::Output(statement.id.0) }
    }

    /// May wait for the disk.
    pub fn read(&self, topic: Topic, from: u64, most_bytes: usize) -> Result<Fetched, NodeError> {
        Ok(self.shared.log.read(topic, from, most_bytes)?)
    }

    /// Changes whenever the topic grows.
    pub fn watch(&self, topic: Topic) -> watch::Receiver<()> {
        self.shared.watched.entry(topic).or_default().subscribe()
    }

    /// For a statement that depends on order: it sees every event timed after this, with no holes.
    pub fn since(&self, statement: &Statement) -> Result<Option<Timestamp>, NodeError> {
        if !statement.needs_order() {
            return Ok(None);
        }
        Ok(Some(stored(&*self.shared.log, Position::Since(statement.id.0))?.unwrap_or(Timestamp::EARLIEST)))
    }

    /// Why a statement has stopped, if it has.
    pub fn suspension(&self, statement: &Statement) -> Option<Overrun> {
        let (version, overrun) = *self.shared.suspended.get(&statement.id)?;
        (version >= statement.version).then_some(overrun)
    }

    /// The slower stream that a source must wait for before more of it is read.
    pub fn held_up_by(&self, source: StreamId) -> Option<StreamId> {
        self.shared.held_up.lock().get(&source).copied()
    }

    pub fn counts(&self, statement: &Statement) -> Result<Counts, NodeError> {
        let stats = self.shared.streams.get(&statement.id).map(|stats| *stats).unwrap_or_default();
        let records = self.shared.log.kept(Self::topic_of(statement))?.end;
        Ok(Counts { records, dead_letters: stats.dead_letters, null_keys: stats.null_keys, mark: stats.mark })
    }

    /// The partial matches, windows and keys that a statement holds. `None` if a cell is too busy to say.
    pub async fn held_by(&self, statement: StreamId) -> Option<usize> {
        let mut held = 0;
        for matcher in &self.matchers {
            let visit = Visit(Box::new(move |matcher: &mut Matcher| matcher.held_by(statement)));
            held += matcher.send(visit).timeout(VISITOR_PATIENCE).await.ok()??;
        }
        Some(held)
    }

    /// What is failing, if anything is.
    pub fn faults(&self) -> Vec<String> {
        let mut faults: Vec<_> =
            self.shared.faults.lock().iter().map(|(actor, fault)| format!("{actor}: {fault}")).collect();
        let mailboxes = self.shared.mailboxes.wait();
        let connected = [self.keeper.connected(), mailboxes.dispatcher.connected(), mailboxes.committer.connected()];
        if connected.into_iter().chain(self.matchers.iter().map(Addr::connected)).any(|connected| !connected) {
            faults.push("an actor has died".to_owned());
        }
        faults
    }

    /// Whether every actor is back where it was when the node last stopped.
    pub fn has_recovered(&self) -> bool {
        self.shared.dispatched_version.borrow().is_some()
            && self.shared.cells.lock().iter().all(|cell| cell.is_recovered)
    }

    /// Tells probes and long readers that the end is near.
    pub fn begin_stopping(&self) {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.is_stopping.load(Ordering::Relaxed)
    }

    /// Takes last snapshots, which only make the next start quicker, and closes the log.
    pub async fn stop(&self) {
        self.begin_stopping();
        for matcher in &self.matchers {
            _ = matcher.send(Visit(Box::new(Matcher::snapshot_soon))).await;
            _ = matcher.send(Wake).await;
        }
        // The committer is last, so that none of the others is left waiting for it.
        for arbiter in std::mem::take(&mut *self.arbiters.lock()) {
            arbiter.stop();
            _ = arbiter.join();
        }
        self.shared.log.close();
    }
}

fn settle_grid(log: &dyn Log, settings: &Settings) -> Result<Grid, NodeError> {
    let found: Option<Grid> = stored(log, Position::Grid)?;
    let usual = found.unwrap_or(Grid::SINGLE);
    let wanted = Grid { rows: settings.rows.unwrap_or(usual.rows), columns: settings.columns.unwrap_or(usual.columns) };
    match found {
        Some(found) if found != wanted => return Err(NodeError::OtherGrid(found)),
        Some(_) => {}
        None => log.commit(&[vec![Operation::Set(Position::Grid, encode(&wanted))]], now().micros())?,
    }
    Ok(wanted)
}
