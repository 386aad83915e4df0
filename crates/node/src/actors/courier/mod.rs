//! Gives rows to webhooks. Each statement has a task that posts its rows in order, so none waits for another. The
//! actor commits how far each has come with the dead letters of what it gave up, and a new one goes on from there.

mod post;
mod round;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::Arbiter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Operation, Position, Topic, Transaction};
use tokio::sync::watch;

use super::{Post, Worker};
use crate::dead_letter::{DeadLetters, Reason};
use crate::error::NodeError;
use crate::notes;
use crate::shared::Shared;
pub(crate) use post::OUTCOMES;
use round::Round;

/// Of one statement's webhook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// A version of the catalog that had the statement.
    version: Version,
    /// The rows before this are done with.
    offset: Option<u64>,
    pub delivered: u64,
    pub given_up: u64,
    /// Since when the row at hand has been tried in vain, and how the last try went.
    pub failing: Option<(Timestamp, String)>,
}

/// What the tasks have done since the last commit.
struct News {
    progress: BTreeMap<StreamId, Progress>,
    dead_letters: DeadLetters,
}

impl News {
    fn none(shared: &Shared) -> Self {
        Self { progress: BTreeMap::new(), dead_letters: DeadLetters::new(&*shared.log) }
    }
}

pub(crate) struct Courier {
    shared: Arc<Shared>,
    /// The tasks have a thread of their own, which no commit blocks. It is started with the first.
    thread: Option<Arbiter>,
    followed: Option<Version>,
    /// Each tells its task the version of its statement. The task ends when this is dropped.
    rounds: BTreeMap<StreamId, watch::Sender<Version>>,
    news: Arc<Mutex<News>>,
    reasons: Vec<Reason>,
}

impl Courier {
    /// Returns what removes the traces of deleted statements.
    fn follow_catalog(&mut self) -> Result<Transaction, NodeError> {
        let (shared, mut removals) = (&self.shared, Transaction::new());
        let catalog = shared.view.catalog.read();
        if self.followed.replace(catalog.version()) == Some(catalog.version()) {
            return Ok(removals);
        }
        for statement in catalog.webhooks() {
            if let Some(told) = self.rounds.get(&statement.id) {
                told.send_if_modified(|version| std::mem::replace(version, statement.version) != statement.version);
                continue;
            }
            let progress = shared.note(Position::Delivered(statement.id.0))?.unwrap_or_default();
            let (told, changes) = watch::channel(statement.version);
            let round = Round::new(shared, statement, progress, self.news.clone(), changes);
            self.thread.get_or_insert_with(Arbiter::new).spawn_fn(move || drop(actix::spawn(round.run())));
            self.rounds.insert(statement.id, told);
        }
        // One that has only lost its webhook keeps its task and its place, in case it gets another.
        self.rounds.retain(|&id, _| catalog.get(id).is_some());
        for (at, progress) in shared.notes::<Progress>(Position::Delivered) {
            // This node's view of the catalog may be behind its predecessor's.
            if let Position::Delivered(id) = at
                && progress.version <= catalog.version()
                && catalog.get(StreamId(id)).is_none()
            {
                removals.extend([Operation::Clear(at), Operation::Delete(Topic::Outbox(id))]);
            }
        }
        Ok(removals)
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.thread.iter().for_each(|thread| _ = thread.stop());
    }
}

impl Worker for Courier {
    type Seat = ();

    fn recover(Post { shared, .. }: Post, (): ()) -> Result<Self, NodeError> {
        let (thread, followed, rounds, reasons) = Default::default();
        Ok(Self { news: Arc::new(Mutex::new(News::none(&shared))), shared, thread, followed, rounds, reasons })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        let mut transaction = self.follow_catalog()?;
        let News { progress, dead_letters } = std::mem::replace(&mut *self.news.lock(), News::none(&self.shared));
        transaction.extend(dead_letters.finish(&mut self.reasons));
        let live = progress.iter().filter(|(id, _)| self.rounds.contains_key(id));
        transaction.extend(live.map(|(id, progress)| notes::set(Position::Delivered(id.0), progress)));
        Ok(transaction)
    }

    fn committed(&mut self) -> bool {
        self.shared.count_dead_letters(&std::mem::take(&mut self.reasons));
        false
    }
}
