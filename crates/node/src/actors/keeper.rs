//! Keeps this node's view of the catalog, and makes the changes that this node is asked for: it checks each,
//! writes it to the catalog log, and answers once it has met it there. Once most of the log is of statements that
//! are gone, a checkpoint replaces it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use surmise_access::{Caller, Role as CallerRole};
use surmise_engine::{Catalog, Change, Outcome, Refusal, Statement, Status, Suspension};
use surmise_lang::Diagnostic;
use surmise_log::{At, Feed, Operation, Position, Role, Topic, Transaction};
use tokio::sync::oneshot;

use super::snapshots::CellPosition;
use super::{Post, Worker};
use crate::author::Author;
use crate::error::NodeError;
use crate::fold::{Bid, Fold};
use crate::shared::Shared;
use crate::suspensions::SuspensionFinder;

const NAMES_IN_A_LINE: usize = 1_000;

#[derive(Debug)]
pub struct Created {
    pub outcomes: Vec<(Arc<Statement>, Outcome)>,
    pub warnings: Vec<Diagnostic>,
}

/// What can be done to a statement by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Delete,
    Pause,
    /// For one that is paused or suspended.
    Resume,
}

#[derive(Debug)]
pub enum Handling {
    Done,
    NoSuchStatement,
    NotYours,
    /// A subscriber may not resume it.
    PausedByAdmin,
    /// It cannot be resumed, for this cause.
    AccessLost(String),
    /// It is a stream, which is never paused.
    NoQuery,
    /// Some of the statements that read it, and how many there are.
    StillRead(Vec<String>, usize),
}

impl Action {
    /// Fails with the answer, if nothing is to change.
    pub(crate) fn propose(
        self,
        name: &str,
        caller: &Caller,
        shared: &Shared,
        catalog: &Catalog,
    ) -> Result<Change, Handling> {
        let statement = catalog.find(name).filter(|found| caller.may_see(found)).ok_or(Handling::NoSuchStatement)?;
        match self {
            _ if !caller.may_change(statement) => Err(Handling::NotYours),
            Self::Delete => catalog.propose_removal(statement).ok_or_else(|| {
                let seen = catalog.readers(statement.id).filter(|reader| caller.may_see(reader));
                let readers = seen.take(5).map(|reader| reader.name().to_owned()).collect();
                Handling::StillRead(readers, catalog.reader_count(statement.id))
            }),
            _ if statement.query().is_none() => Err(Handling::NoQuery),
            Self::Pause => pause(statement, caller, catalog),
            Self::Resume => resume(statement, caller, shared, catalog),
        }
    }
}

fn pause(statement: &Arc<Statement>, caller: &Caller, catalog: &Catalog) -> Result<Change, Handling> {
    let status = if caller.role() == CallerRole::Admin { Status::PausedByAdmin } else { Status::Paused };
    if statement.status == status || statement.status == Status::PausedByAdmin {
        return Err(Handling::Done);
    }
    catalog.propose_statuses(vec![(statement.clone(), status)]).map_err(|_| Handling::NoQuery)
}

fn resume(statement: &Arc<Statement>, caller: &Caller, shared: &Shared, catalog: &Catalog) -> Result<Change, Handling> {
    if statement.status.is_running() && shared.overrun(statement).is_none() {
        return Err(Handling::Done);
    }
    if statement.status == Status::PausedByAdmin && caller.role() != CallerRole::Admin {
        return Err(Handling::PausedByAdmin);
    }
    if let Some(cause) = shared.denial(statement, catalog) {
        return Err(Handling::AccessLost(cause));
    }
    catalog.propose_statuses(vec![(statement.clone(), Status::Running)]).map_err(|_| Handling::NoQuery)
}

pub(crate) enum Request {
    Create(Arc<str>, Caller, oneshot::Sender<Result<Created, Refusal>>),
    Act(Action, String, Caller, oneshot::Sender<Handling>),
}

impl Request {
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Create(.., reply) => reply.is_closed(),
            Self::Act(.., reply) => reply.is_closed(),
        }
    }
}

/// Says who has changed what. A statement's text is left out, since a webhook's URL may be a secret.
fn audit<'a>(caller: &Caller, action: &str, names: impl Iterator<Item = &'a str>) {
    let names: Vec<_> = names.collect();
    for statements in names.chunks(NAMES_IN_A_LINE) {
        tracing::info!(target: "audit", by = caller.name(), action, ?statements, "changed the catalog");
    }
}

fn audit_revocations(change: &Change) {
    for statement in &change.added {
        if let Some(Suspension::AccessLost(cause)) = statement.status.suspension() {
            tracing::info!(target: "audit", statement = statement.name(), cause, "suspended");
        }
    }
}

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    fold: Arc<Mutex<Fold>>,
    feed: Box<dyn Feed>,
    pub(crate) requests: VecDeque<Request>,
    bid: Option<Bid>,
    /// The request that the bid is for, and for a create, its answer should the bid win.
    bidder: Option<(Request, Option<Created>)>,
    has_read: bool,
    suspensions: SuspensionFinder,
}

impl Keeper {
    /// The change that a request asks for. One that asks for none is answered at once.
    fn consider(&mut self, request: Request) -> Option<Change> {
        let catalog = self.shared.view.catalog.read();
        match request {
            Request::Create(source, caller, reply) => {
                match catalog.propose_as(&source, &Author(&caller, &self.shared.settings)) {
                    Ok(proposal) => {
                        let created = Created { outcomes: proposal.outcomes, warnings: proposal.warnings };
                        if !proposal.change.is_empty() {
                            self.bidder = Some((Request::Create(source, caller, reply), Some(created)));
                            return Some(proposal.change);
                        }
                        _ = reply.send(Ok(created));
                    }
                    Err(refusal) => _ = reply.send(Err(refusal)),
                }
            }
            Request::Act(action, name, caller, reply) => match action.propose(&name, &caller, &self.shared, &catalog) {
                Ok(change) => {
                    self.bidder = Some((Request::Act(action, name, caller, reply), None));
                    return Some(change);
                }
                Err(answer) => _ = reply.send(answer),
            },
        }
        None
    }

    /// The next change to make. Suspensions come before requests.
    fn next_change(&mut self) -> Result<Option<Change>, NodeError> {
        let catalog = self.shared.view.catalog.read();
        let suspensions = self.suspensions.find(&self.shared, &catalog);
        if !suspensions.is_empty() {
            return catalog.propose_statuses(suspensions).map(Some).map_err(NodeError::Damaged);
        }
        drop(catalog);
        let request = self.requests.pop_front().filter(|request| !request.is_abandoned());
        Ok(request.and_then(|request| self.consider(request)))
    }

    fn read(&mut self) -> Result<(), NodeError> {
        let (shared, fetched, mut fold) = (&self.shared, self.feed.read(4 << 20)?, self.fold.lock());
        fetched.records().try_for_each(|record| fold.take(&shared.view, record, &mut self.bid))?;
        (fold.offset, self.has_read) = (fetched.next, !fetched.is_empty());
        shared.folded.send_if_modified(|folded| std::mem::replace(folded, fold.offset) != fold.offset);
        if self.has_read {
            shared.wake(|role| !matches!(role, Role::Keeper | Role::Publisher));
        }
        Ok(())
    }

    fn settle_bid(&mut self) {
        let Some(bid) = self.bid.take_if(|bid| bid.has_won.is_some()) else { return };
        let Some((request, created)) = self.bidder.take() else {
            if bid.has_won == Some(true) {
                audit_revocations(&bid.change);
            }
            return;
        };
        if bid.has_won == Some(false) {
            return self.requests.push_front(request);
        }
        match (request, created) {
            (Request::Create(_, caller, reply), Some(created)) => {
                for (action, wanted) in [("create", Outcome::Created), ("replace", Outcome::Replaced)] {
                    let changed = created.outcomes.iter().filter(|(_, outcome)| *outcome == wanted);
                    audit(&caller, action, changed.map(|(statement, _)| statement.name()));
                }
                _ = reply.send(Ok(created));
            }
            (Request::Act(action, name, caller, reply), _) => {
                audit(&caller, &format!("{action:?}").to_lowercase(), std::iter::once(name.as_str()));
                _ = reply.send(Handling::Done);
            }
            (Request::Create(..), None) => {}
        }
    }

    /// One node is enough to write checkpoints and to trim, but every node lets go of its own history.
    fn compact(&mut self) -> Result<Option<Operation>, NodeError> {
        let (shared, mut fold) = (&self.shared, self.fold.lock());
        let is_in_charge = || shared.actors().iter().any(|actor| actor.role == Role::Timekeeper);
        let Some((keep_from, whole)) = fold.checkpoint.clone() else {
            if !fold.is_mostly_garbage() || !self.requests.is_empty() || !is_in_charge() {
                return Ok(None);
            }
            let (bid, append) = fold.bid_checkpoint(&shared.view);
            self.bid = Some(bid);
            return Ok(Some(append));
        };
        for seat in 0..shared.seats() {
            if shared.note::<CellPosition>(Position::Cell(seat))?.unwrap_or_default().older.version < whole.version {
                return Ok(None);
            }
        }
        fold.checkpoint = None;
        shared.view.history.lock().condense(whole);
        Ok(is_in_charge().then_some(Operation::Trim(Topic::Catalog, keep_from)))
    }
}

impl Worker for Keeper {
    type Seat = Arc<Mutex<Fold>>;

    fn recover(post: Post, fold: Self::Seat) -> Result<Self, NodeError> {
        let shared = post.shared.clone();
        // This node was away while another trimmed the log.
        if shared.log.offset(&Topic::Catalog, At::Start)? > fold.lock().offset {
            let (loaded, view) = Fold::load(&*shared.log)?;
            *fold.lock() = loaded;
            *shared.view.catalog.write() = view.catalog.into_inner();
            *shared.view.history.lock() = view.history.into_inner();
        }
        let feed = post.reader().open(Topic::Catalog, fold.lock().offset)?;
        let suspensions = SuspensionFinder::new(&shared);
        Ok(Self {
            shared,
            fold,
            feed,
            suspensions,
            requests: VecDeque::new(),
            bid: None,
            bidder: None,
            has_read: false,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        self.read()?;
        self.settle_bid();
        if self.bid.is_some() || self.has_read {
            return Ok(Vec::new());
        }
        if let Some(compaction) = self.compact()? {
            return Ok(vec![compaction]);
        }
        let Some(change) = self.next_change()? else { return Ok(Vec::new()) };
        let (bid, append) = self.fold.lock().bid(change);
        self.bid = Some(bid);
        Ok(vec![append])
    }

    fn committed(&mut self) -> bool {
        self.has_read || self.bid.is_none() && !self.requests.is_empty()
    }
}
