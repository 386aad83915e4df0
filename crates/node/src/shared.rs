//! What one node's actors and its API have in common. The log is the truth; all of this is a view that speeds
//! them up. No reference into a `DashMap` outlives the statement that takes it, since two at once can deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use surmise_engine::{Change, Grid, Overrun, Statement, Status, Suspension};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Log, Position, Role};
use tokio::sync::watch;

use crate::actors::Vitals;
use crate::actors::specialists::Staff;
use crate::dead_letter::Reason;
use crate::error::NodeError;
use crate::fold::View;
use crate::metrics::Metrics;
use crate::notes::{self, Suspended, Told};
use crate::settings::Settings;

/// How long an actor that is starting waits for this node to read the catalog as far as another has.
const CATALOG_PATIENCE: Duration = Duration::from_secs(60);

/// The wall clock, which the engine is only ever told of.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Of the requests that this process has taken for a source.
#[derive(Debug, Default)]
pub(crate) struct StreamStats {
    /// The bytes that it and each of its replays have yet to read. Kafka is its own buffer, so there it is empty.
    pub(crate) backlogs: BTreeMap<StreamId, u64>,
    pub(crate) rejected: u64,
}

pub(crate) struct Shared {
    pub(crate) log: Arc<dyn Log>,
    pub(crate) settings: Settings,
    pub(crate) grid: Grid,
    /// Of this process, among the nodes.
    pub(crate) id: u64,
    pub(crate) metrics: Metrics,
    pub(crate) view: View,
    /// The version of the catalog when this node started.
    pub(crate) version_at_start: Version,
    /// How much of the catalog log is in the view.
    pub(crate) folded: watch::Sender<u64>,
    /// The catalog version that the row logs have been told of.
    pub(crate) told: watch::Sender<Version>,
    /// These two change when the board's questions and answers do.
    pub(crate) asked: watch::Sender<()>,
    pub(crate) answered: watch::Sender<()>,
    pub(crate) streams: DashMap<StreamId, StreamStats>,
    /// By seat.
    pub(crate) suspended: DashMap<u32, Suspended>,
    actors: Mutex<Vec<Weak<Vitals>>>,
    pub(crate) staff: Arc<Staff>,
    pub(crate) is_stopping: AtomicBool,
}

impl Shared {
    pub(crate) fn new(log: Arc<dyn Log>, settings: Settings, view: View) -> Arc<Self> {
        let shape = log.shape();
        let version_at_start = view.catalog.read().version();
        let shared = Arc::new(Self {
            log,
            settings,
            grid: Grid { rows: shape.rows, columns: shape.columns },
            id: fastrand::u64(..),
            metrics: Metrics::new(),
            view,
            version_at_start,
            folded: watch::Sender::default(),
            told: watch::Sender::default(),
            asked: watch::Sender::default(),
            answered: watch::Sender::default(),
            streams: DashMap::new(),
            suspended: DashMap::new(),
            actors: Mutex::default(),
            staff: Arc::default(),
            is_stopping: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&shared);
        shared.log.board().listen(move |position| weak.upgrade().iter().for_each(|shared| shared.notice(position)));
        (0..shape.cells()).map(Position::Suspended).chain([Position::Timekeeper]).for_each(|at| shared.notice(at));
        shared
    }

    fn notice(&self, position: Position) {
        match position {
            Position::Progress(..) => self.wake(|role| role == Role::Timekeeper),
            Position::Plan(_) => self.wake(|role| matches!(role, Role::Dispatcher(_))),
            Position::Timekeeper => {
                // Both happen under the channel's lock, so that an older value cannot overwrite a newer.
                self.told
                    .send_modify(|told| *told = self.note::<Told>(position).ok().flatten().unwrap_or_default().version);
                self.wake(|role| matches!(role, Role::Dispatcher(_)));
            }
            Position::Suspended(seat) => {
                *self.suspended.entry(seat).or_default() = self.note(position).ok().flatten().unwrap_or_default();
            }
            Position::Questions(_) => self.asked.send_replace(()),
            Position::Answers(_) => self.answered.send_replace(()),
            _ => {}
        }
    }

    pub(crate) fn note<T: DeserializeOwned>(&self, position: Position) -> Result<Option<T>, NodeError> {
        notes::read(self.log.board(), position)
    }

    /// All the notes of one kind that this build can read.
    pub(crate) fn notes<T: DeserializeOwned>(&self, kind: fn(u64) -> Position) -> Vec<(Position, T)> {
        let all = self.log.board().range(kind(0)..=kind(u64::MAX));
        all.into_iter().filter_map(|(at, bytes)| Some((at, crate::records::decode(&bytes).ok()?))).collect()
    }

    /// Why the statement is suspended: as the catalog says, or as a cell does while the catalog has yet to.
    pub(crate) fn suspension(&self, statement: &Statement) -> Option<Suspension> {
        match &statement.status {
            Status::Running => self.overrun(statement).map(Suspension::OverBudget),
            status => status.suspension().cloned(),
        }
    }

    /// The statements that some cell has stopped. They may have been replaced or deleted since.
    pub(crate) fn stopped_by_cells(&self) -> BTreeSet<StreamId> {
        self.suspended.iter().flat_map(|cell| Vec::from_iter(cell.statements.keys().copied())).collect()
    }

    pub(crate) fn overrun(&self, statement: &Statement) -> Option<Overrun> {
        let mut cells = self.suspended.iter().filter(|cell| cell.version >= statement.version);
        cells.find_map(|cell| cell.statements.get(&statement.id).copied())
    }

    pub(crate) fn seats(&self) -> u32 {
        self.log.shape().cells()
    }

    pub(crate) fn enrol(&self, vitals: &Arc<Vitals>) {
        let mut actors = self.actors.lock();
        actors.retain(|actor| actor.strong_count() > 0);
        actors.push(Arc::downgrade(vitals));
    }

    pub(crate) fn actors(&self) -> Vec<Arc<Vitals>> {
        self.actors.lock().iter().filter_map(Weak::upgrade).filter(|actor| !actor.is_retired()).collect()
    }

    pub(crate) fn wake(&self, is_concerned: impl Fn(Role) -> bool) {
        let actors = self.actors.lock();
        actors.iter().filter_map(Weak::upgrade).filter(|actor| is_concerned(actor.role)).for_each(|actor| actor.wake());
    }

    pub(crate) fn change_after(&self, version: Version) -> Result<Option<Arc<Change>>, NodeError> {
        self.view.history.lock().after(version)
    }

    /// The changes that make this version from nothing.
    pub(crate) fn changes_up_to(&self, version: Version) -> Result<Vec<Arc<Change>>, NodeError> {
        let give_up = Instant::now() + CATALOG_PATIENCE;
        while Instant::now() < give_up {
            if let Some(changes) = self.view.history.lock().up_to(version)? {
                return Ok(changes);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(NodeError::Unavailable(format!("this node has yet to read version {} of the catalog", version.0)))
    }

    pub(crate) fn count_dead_letters(&self, reasons: &[Reason]) {
        reasons.iter().for_each(|reason| self.metrics.dead_letters.with_label_values(&[reason.label()]).inc());
    }
}
