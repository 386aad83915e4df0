//! The catalog manager, which keeps this node's view of the catalog current and makes the changes that this node is
//! asked for.
//!
//! It checks each change, writes it to the catalog log, and replies once it has read the entry back as accepted. If
//! another node's entry came first, it checks the change again. On the coordinator's node it also moves catch-ups on.
//! When most of the log is obsolete, it writes a checkpoint and trims the log.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use surmise_access::{Caller, Role as CallerRole};
use surmise_dataflow::{FeedHandle, Io, NodeError, Now, Pending, Role, Worker, due_steps};
use surmise_engine::{Catalog, Change, Outcome, Refusal, Statement, Status, Suspension};
use surmise_lang::Diagnostic;
use surmise_log::{OffsetSpec, Operation, Topic};
use tokio::sync::oneshot;

use crate::author::Author;
use crate::catalog_log::{CatalogLog, PendingEntry};
use crate::shared::Shared;
use crate::suspensions::SuspensionFinder;

const MAX_NAMES_PER_AUDIT_LINE: usize = 1_000;

/// The result of a successful create: what happened to each statement, and the checker's warnings.
#[derive(Debug)]
pub struct CreateOutcome {
    pub outcomes: Vec<(Arc<Statement>, Outcome)>,
    pub warnings: Vec<Diagnostic>,
    /// `None` if nothing has changed.
    pub(crate) change: Option<Arc<Change>>,
}

/// What can be done to a statement by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Delete,
    Pause,
    /// Restarts a paused or suspended statement.
    Resume,
}

/// The result of an [`Action`].
#[derive(Debug)]
pub enum ActionOutcome {
    /// The action was carried out, or the statement was already in that state.
    Done,
    NoSuchStatement,
    /// The caller may see the statement, but not change it.
    NotOwner,
    /// An admin paused the statement, so a subscriber may not resume it.
    PausedByAdmin,
    /// The statement cannot be resumed because it would be suspended at once, for this cause.
    CannotRun(Suspension),
    /// The statement is a stream, which cannot be paused or resumed.
    NotAQuery,
    /// The statement cannot be deleted while others read it. Holds a few of the readers' names, and the number of all
    /// readers.
    StillRead(Vec<String>, usize),
}

impl Action {
    /// The change that carries out the action. If nothing is to change, the error is the outcome to reply with.
    pub(crate) fn propose(
        self,
        name: &str,
        caller: &Caller,
        shared: &Shared,
        catalog: &Catalog,
    ) -> Result<Change, ActionOutcome> {
        let statement =
            catalog.find(name).filter(|found| caller.may_see(found)).ok_or(ActionOutcome::NoSuchStatement)?;
        match self {
            _ if !caller.may_change(statement) => Err(ActionOutcome::NotOwner),
            Self::Delete => catalog.propose_removal(statement).ok_or_else(|| {
                let visible = catalog.readers(statement.id).filter(|reader| caller.may_see(reader));
                let readers = visible.take(5).map(|reader| reader.name().to_owned()).collect();
                ActionOutcome::StillRead(readers, catalog.reader_count(statement.id))
            }),
            _ if statement.query().is_none() => Err(ActionOutcome::NotAQuery),
            Self::Pause => pause(statement, caller, catalog),
            Self::Resume => resume(statement, caller, shared, catalog),
        }
    }
}

fn pause(statement: &Arc<Statement>, caller: &Caller, catalog: &Catalog) -> Result<Change, ActionOutcome> {
    let status = if caller.role() == CallerRole::Admin { Status::PausedByAdmin } else { Status::PausedByOwner };
    if statement.status == status || statement.status == Status::PausedByAdmin {
        return Err(ActionOutcome::Done);
    }
    catalog.propose_statuses(vec![(statement.clone(), status)]).map_err(|_| ActionOutcome::NotAQuery)
}

fn resume(
    statement: &Arc<Statement>,
    caller: &Caller,
    shared: &Shared,
    catalog: &Catalog,
) -> Result<Change, ActionOutcome> {
    if statement.status.is_running() && shared.overrun(statement).is_none() {
        return Err(ActionOutcome::Done);
    }
    if statement.status == Status::PausedByAdmin && caller.role() != CallerRole::Admin {
        return Err(ActionOutcome::PausedByAdmin);
    }
    if let Some(cause) = shared.access_denial(statement, catalog) {
        return Err(ActionOutcome::CannotRun(Suspension::AccessLost(cause)));
    }
    if catalog.is_in_cycle(statement) {
        return Err(ActionOutcome::CannotRun(Suspension::Cycle));
    }
    catalog.propose_statuses(vec![(statement.clone(), Status::Running)]).map_err(|_| ActionOutcome::NotAQuery)
}

/// A caller's request to change the catalog, with the channel for the reply.
pub(crate) enum ChangeRequest {
    /// Creates the statements of this CEPSL text.
    Create(Arc<str>, Caller, oneshot::Sender<Result<CreateOutcome, Refusal>>),
    /// Applies an action to the statement with this name. The reply has the change, if one was made.
    Act(Action, String, Caller, oneshot::Sender<(ActionOutcome, Option<Arc<Change>>)>),
}

impl ChangeRequest {
    /// Whether the caller has stopped waiting for the reply.
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Create(.., reply) => reply.is_closed(),
            Self::Act(.., reply) => reply.is_closed(),
        }
    }
}

/// Logs who changed which statements. Their text is left out, since a webhook's URL may be a secret.
fn audit<'a>(caller: &Caller, action: &str, names: impl Iterator<Item = &'a str>) {
    let names: Vec<_> = names.collect();
    for statements in names.chunks(MAX_NAMES_PER_AUDIT_LINE) {
        tracing::info!(target: "audit", by = caller.name(), action, ?statements, "changed the catalog");
    }
}

/// Logs the statements that a change suspends because their owners have lost access.
fn audit_revocations(change: &Change) {
    for statement in &change.added {
        if let Some(Suspension::AccessLost(cause)) = statement.status.suspension() {
            tracing::info!(target: "audit", statement = statement.name(), cause, "suspended");
        }
    }
}

/// The actor that reads and writes the catalog log. Callers push to `requests`, which are served one at a time.
pub(crate) struct CatalogManager {
    shared: Arc<Shared>,
    catalog_log: Arc<Mutex<CatalogLog>>,
    feed: FeedHandle,
    pub(crate) requests: VecDeque<ChangeRequest>,
    /// The entry that has been written and not yet read back.
    pending: Option<PendingEntry>,
    /// The request that `pending` serves, and for a create, the reply to send if the entry is accepted. `None` if the
    /// entry is the node's own.
    pending_request: Option<(ChangeRequest, Option<CreateOutcome>)>,
    suspensions: SuspensionFinder,
}

impl CatalogManager {
    /// Returns the change that a request asks for. A request that is refused or changes nothing gets its reply at once.
    fn check_request(&mut self, request: ChangeRequest) -> Option<Change> {
        let catalog = self.shared.view.catalog.read();
        match request {
            ChangeRequest::Create(source, caller, reply) => {
                match catalog.propose_as(&source, &Author { caller: &caller, settings: &self.shared.settings }) {
                    Ok(proposal) => {
                        let created =
                            CreateOutcome { outcomes: proposal.outcomes, warnings: proposal.warnings, change: None };
                        if !proposal.change.is_empty() {
                            self.pending_request = Some((ChangeRequest::Create(source, caller, reply), Some(created)));
                            return Some(proposal.change);
                        }
                        _ = reply.send(Ok(created));
                    }
                    Err(refusal) => _ = reply.send(Err(refusal)),
                }
            }
            ChangeRequest::Act(action, name, caller, reply) => {
                match action.propose(&name, &caller, &self.shared, &catalog) {
                    Ok(change) => {
                        self.pending_request = Some((ChangeRequest::Act(action, name, caller, reply), None));
                        return Some(change);
                    }
                    Err(outcome) => _ = reply.send((outcome, None)),
                }
            }
        }
        None
    }

    /// The next change to make. Suspensions come first, then the steps of catch-ups, and then requests.
    fn next_change(&mut self) -> Result<Option<Change>, NodeError> {
        let catalog = self.shared.view.catalog.read();
        let suspensions = self.suspensions.find(&self.shared, &catalog);
        if !suspensions.is_empty() {
            return catalog.propose_statuses(suspensions).map(Some).map_err(NodeError::Damaged);
        }
        if self.shared.runs_coordinator()
            && let Some(steps) = due_steps(&catalog, self.shared.metadata(), self.shared.layout())?
        {
            return Ok(Some(catalog.propose_steps(steps)));
        }
        drop(catalog);
        let request = self.requests.pop_front().filter(|request| !request.is_abandoned());
        Ok(request.and_then(|request| self.check_request(request)))
    }

    /// Applies new records of the catalog log to the view, and wakes the actors that follow the catalog. Returns
    /// whether there were any.
    fn read_catalog_log(&mut self) -> Result<bool, NodeError> {
        let shared = &self.shared;
        let Some(fetched) = self.feed.take()? else { return Ok(false) };
        let mut catalog_log = self.catalog_log.lock();
        fetched.records().try_for_each(|record| catalog_log.process(&shared.view, record, &mut self.pending))?;
        catalog_log.offset = fetched.next_offset;
        shared.catalog_offset.send_if_modified(|catalog_offset| {
            std::mem::replace(catalog_offset, catalog_log.offset) != catalog_log.offset
        });
        shared.wake(|role| !matches!(role, Role::CatalogManager | Role::Committer));
        Ok(true)
    }

    /// Once the pending entry has been read back, replies to its request, or queues the request again if the entry was
    /// rejected.
    fn resolve_pending(&mut self) {
        let Some(pending) = self.pending.take_if(|pending| pending.is_accepted.is_some()) else { return };
        let Some((request, created)) = self.pending_request.take() else {
            if pending.is_accepted == Some(true) {
                audit_revocations(&pending.change);
            }
            return;
        };
        if pending.is_accepted == Some(false) {
            self.requests.push_front(request);
            return;
        }
        match (request, created) {
            (ChangeRequest::Create(_, caller, reply), Some(created)) => {
                for (action, wanted) in [("create", Outcome::Created), ("replace", Outcome::Replaced)] {
                    let changed = created.outcomes.iter().filter(|(_, outcome)| *outcome == wanted);
                    audit(&caller, action, changed.map(|(statement, _)| statement.name()));
                }
                _ = reply.send(Ok(CreateOutcome { change: Some(pending.change), ..created }));
            }
            (ChangeRequest::Act(action, name, caller, reply), _) => {
                audit(&caller, &format!("{action:?}").to_lowercase(), std::iter::once(name.as_str()));
                _ = reply.send((ActionOutcome::Done, Some(pending.change)));
            }
            (ChangeRequest::Create(..), None) => {}
        }
    }

    /// Returns the next operation of compaction, if one is due: writing a checkpoint, or trimming the log to it. Only
    /// the coordinator's node writes those, but every node compacts its own history.
    fn compact(&mut self) -> Result<Option<Operation>, NodeError> {
        let shared = &self.shared;
        let mut catalog_log = self.catalog_log.lock();
        let Some((keep_from, full_change)) = catalog_log.checkpoint.clone() else {
            if !catalog_log.is_mostly_garbage() || !self.requests.is_empty() || !shared.runs_coordinator() {
                return Ok(None);
            }
            let (pending, append) = catalog_log.prepare_checkpoint(&shared.view);
            self.pending = Some(pending);
            return Ok(Some(append));
        };
        // A cell recovers from its snapshot's catalog version, so the history must keep the versions of all snapshots.
        if shared.layout().positions(shared.metadata())?.iter().any(|it| it.oldest_version() < full_change.version) {
            return Ok(None);
        }
        catalog_log.checkpoint = None;
        shared.view.history.lock().compact(full_change);
        Ok(shared.runs_coordinator().then_some(Operation::Trim(Topic::Catalog, keep_from)))
    }
}

impl Worker for CatalogManager {
    type Args = (Arc<Shared>, Arc<Mutex<CatalogLog>>);
    type Recovery = Option<Pending<()>>;

    fn recover(
        (shared, catalog_log): &Self::Args,
        reload: &mut Self::Recovery,
        _: Now,
        io: &mut Io,
    ) -> Result<Option<Self>, NodeError> {
        let reload = reload.get_or_insert_with(|| {
            let (shared, catalog_log) = (shared.clone(), catalog_log.clone());
            // If another node has trimmed records that this node never read, start again from the checkpoint.
            io.ask(move |log| {
                if log.offset(&Topic::Catalog, OffsetSpec::Start)? > catalog_log.lock().offset {
                    let (loaded, view) = CatalogLog::load(log)?;
                    *catalog_log.lock() = loaded;
                    *shared.view.catalog.write() = view.catalog.into_inner();
                    *shared.view.column_readers.write() = view.column_readers.into_inner();
                    *shared.view.history.lock() = view.history.into_inner();
                }
                shared.catalog_offset.send_replace(catalog_log.lock().offset);
                Ok(())
            })
        });
        Ok(reload.get().transpose()?.map(|()| Self {
            shared: shared.clone(),
            catalog_log: catalog_log.clone(),
            feed: io.open(Topic::Catalog, catalog_log.lock().offset, 4 << 20),
            suspensions: SuspensionFinder::new(shared),
            requests: VecDeque::new(),
            pending: None,
            pending_request: None,
        }))
    }

    fn step(&mut self, _: Now, io: &mut Io) -> Result<(), NodeError> {
        if self.read_catalog_log()? {
            self.resolve_pending();
            io.step_again();
        } else if self.pending.is_none() && !io.is_committing() {
            if let Some(compaction) = self.compact()? {
                io.commit(vec![compaction]);
            } else if let Some(change) = self.next_change()? {
                let (pending, append) = self.catalog_log.lock().prepare_entry(change);
                self.pending = Some(pending);
                io.commit(vec![append]);
            } else if !self.requests.is_empty() {
                io.step_again();
            }
        }
        Ok(())
    }
}
