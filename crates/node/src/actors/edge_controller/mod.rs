//! The edge controller actor, which sends edges their filters and probes.
//!
//! It reads each filtered stream independently of the dispatchers, through an [`EdgeListener`]. It commits its messages
//! together with the offsets that it has reached, so its successor sees every reading that has not been responded to.

mod listener;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_dataflow::{Io, NodeError, Now, SOURCE_PLANS, START_TIMES, SUPPRESSED_STREAMS, Table, Worker};
use surmise_edge::{Command, Message};
use surmise_engine::Statement;
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Batch, Operation, Topic};
use surmise_spmon::{FilterPolicy, ObjectCommand};

use crate::metrics::EDGE_MESSAGE_KINDS;
use crate::shared::Shared;
use listener::{EdgeListener, ListenerPosition};

pub(crate) const EDGE_PROGRESS: Table<(), EdgeControllerState> = Table::new(11);
/// Offsets are committed at most this often when there is no message to commit with them.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// A longer message is not sent. Only an object with a very long name has one, and its edge then sends every reading.
const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// The catalog version of a stream, followed by those of its monitors. Filters are valid only for the versions that
/// they were made for.
type StatementVersions = Vec<Version>;

/// What the edge controller keeps in the metadata store.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct EdgeControllerState {
    /// The version number of the latest message to any edge.
    pub(crate) version: u64,
    /// The catalog version that `streams` reflects.
    catalog: Version,
    /// For each filterable stream, its statements' versions and how far it has been read.
    streams: BTreeMap<StreamId, (StatementVersions, Option<ListenerPosition>)>,
}

/// The streams that edges may filter at one catalog version, each with its filter policy.
struct FilterableStreams {
    catalog: Version,
    streams: BTreeMap<StreamId, (Arc<Statement>, StatementVersions, FilterPolicy)>,
}

/// The cluster's one edge controller. Each step follows the catalog, polls every listener, and commits the resulting
/// messages.
pub(crate) struct EdgeControllerActor {
    shared: Arc<Shared>,
    position: EdgeControllerState,
    listeners: BTreeMap<StreamId, EdgeListener>,
    /// The streams whose edges may be suppressing readings, as the metadata store has them.
    suppressed_streams: BTreeSet<StreamId>,
    /// The latest catalog version that has been searched for filterable streams.
    noticed_version: Option<Version>,
    /// The result of that search, until the version's barrier is in the shard logs.
    pending_streams: Option<FilterableStreams>,
    /// The messages of the current transaction, by stream.
    messages: BTreeMap<StreamId, Batch>,
    /// The kind of each of those messages, for the metrics.
    kinds: Vec<&'static str>,
    last_save: Instant,
    /// Whether `position` has changed since it was last stored.
    is_unsaved: bool,
}

fn kind_of(command: &Command) -> &'static str {
    let [filter, probe, withdraw, unanswered, silent, back] = EDGE_MESSAGE_KINDS;
    match command {
        Command::Filter(_) => filter,
        Command::Probe { .. } => probe,
        Command::Withdraw { .. } => withdraw,
        Command::Unanswered { .. } => unanswered,
        Command::Silent => silent,
        Command::Back | Command::Other => back,
    }
}

/// The start time of each timeline that reads this stream and gained statements in the catalog versions `first..=last`.
fn start_times(shared: &Shared, stream: StreamId, first: Version, last: Version) -> Result<Vec<Timestamp>, NodeError> {
    let timelines = START_TIMES.range(shared.metadata(), first..=last.max(first))?.into_iter().flat_map(|(_, all)| all);
    Ok(timelines.filter(|(timeline, _)| timeline.sources.contains(&stream)).map(|(_, since)| since).collect())
}

impl EdgeControllerActor {
    /// Finds the filterable streams of a new catalog version, unless an earlier result is still pending.
    fn notice_changes(&mut self) {
        let catalog = self.shared.view.catalog.read();
        if self.pending_streams.is_some() || self.noticed_version.replace(catalog.version()) == Some(catalog.version())
        {
            return;
        }
        let filterable = catalog.monitored().filter_map(|id| {
            let stream = catalog.get(id)?.clone();
            let policy = catalog.filter_policy(id).ok()?;
            let versions = [stream.version].into_iter().chain(catalog.monitors_of(id).map(|monitor| monitor.version));
            Some((id, (stream.clone(), versions.collect(), policy)))
        });
        self.pending_streams = Some(FilterableStreams { catalog: catalog.version(), streams: filterable.collect() });
    }

    /// Starts and stops listeners to match the streams. Withdraws the filters of each stream whose statements have
    /// changed, or that this actor has just taken over.
    fn apply_streams(
        &mut self,
        FilterableStreams { catalog, mut streams }: FilterableStreams,
        now: Now,
    ) -> Result<(), NodeError> {
        let shared = self.shared.clone();
        let before = std::mem::take(&mut self.position.streams);
        let mut ids: Vec<_> = before.keys().chain(streams.keys()).copied().collect();
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            let old = before.get(&id);
            let new = streams.remove(&id);
            let is_same = old.map(|(versions, _)| versions) == new.as_ref().map(|(_, versions, _)| versions);
            let listener_position = self.listeners.get(&id).and_then(|it| it.position(now)).or_else(|| old?.1.clone());
            if let Some((_, versions, _)) = &new {
                self.position.streams.insert(id, (versions.clone(), listener_position.clone()));
            }
            if is_same && self.listeners.contains_key(&id) {
                continue;
            }
            self.listeners.remove(&id);
            self.is_unsaved = true;
            let Some(stream) = shared.view.catalog.read().get(id).cloned() else { continue };
            // A new statement needs the suppressed readings from its start time on.
            let first_start_time =
                start_times(&shared, id, Version(self.position.catalog.0 + 1), catalog)?.into_iter().min();
            let newest = SOURCE_PLANS.get(shared.metadata(), id)?.map(|plan| plan.max_event_time);
            let from = first_start_time
                .or(newest)
                .filter(|_| !is_same)
                .map(|time| Timestamp::clamped(time.micros()).micros() + 1);
            self.withdraw(&stream, from);
            if let Some((stream, versions, policy)) = new {
                let mut unseen_until = Timestamp::BEGINNING;
                for &version in &versions[1..] {
                    unseen_until =
                        start_times(&shared, id, version, version)?.into_iter().fold(unseen_until, Timestamp::max);
                }
                let controller = surmise_spmon::EdgeController::new(policy, self.position.version, unseen_until);
                self.listeners.insert(id, EdgeListener::new(stream, controller, listener_position));
            }
        }
        self.position.catalog = catalog;
        Ok(())
    }

    /// Tells all of a stream's edges to drop their filters. `from` is the time in microseconds from which they must
    /// send the readings that they suppressed.
    fn withdraw(&mut self, stream: &Statement, from: Option<i64>) {
        self.position.version += 1;
        let version = self.position.version;
        let command = Command::Withdraw { from };
        self.publish(
            stream.id,
            &Message { version, stream: stream.name().to_owned(), edge: None, object: None, command },
        );
    }

    /// Adds a message to the current transaction, for the stream's topic of filters.
    fn publish(&mut self, stream: StreamId, message: &Message) {
        let text = serde_json::to_string(message).expect("memory takes any message");
        if text.len() > MAX_MESSAGE_BYTES {
            return;
        }
        if matches!(message.command, Command::Unanswered { .. } | Command::Silent) {
            tracing::warn!(report = text, "an edge has failed");
        }
        self.kinds.push(kind_of(&message.command));
        let batch = self.messages.entry(stream).or_default();
        batch.key.get_or_insert_with(|| message.stream.as_str().into());
        batch.push(text.as_bytes());
    }
}

impl Worker for EdgeControllerActor {
    type Args = Arc<Shared>;
    type Recovery = ();

    fn recover(shared: &Arc<Shared>, (): &mut (), now: Now, _: &mut Io) -> Result<Option<Self>, NodeError> {
        Ok(Some(Self {
            shared: shared.clone(),
            position: EDGE_PROGRESS.get(shared.metadata(), ())?.unwrap_or_default(),
            suppressed_streams: SUPPRESSED_STREAMS.get(shared.metadata(), ())?.unwrap_or_default(),
            listeners: BTreeMap::new(),
            noticed_version: None,
            pending_streams: None,
            messages: BTreeMap::new(),
            kinds: Vec::new(),
            last_save: now.steady,
            is_unsaved: false,
        }))
    }

    fn step(&mut self, now: Now, io: &mut Io) -> Result<(), NodeError> {
        if io.is_committing() {
            return Ok(());
        }
        self.notice_changes();
        let applied_version = *self.shared.applied_version.borrow();
        let pending_streams = self.pending_streams.take_if(|pending| pending.catalog <= applied_version);
        // This node's catalog may be behind that of the actor's previous node.
        if let Some(pending_streams) = pending_streams.filter(|pending| pending.catalog >= self.position.catalog) {
            self.apply_streams(pending_streams, now)?;
        }
        let mut listeners = std::mem::take(&mut self.listeners);
        let shared = self.shared.clone();
        for (&id, listener) in &mut listeners {
            let outcome = listener.poll(&shared, &mut self.position.version, now, io)?;
            for ObjectCommand { version, edge, object, command } in outcome.directives {
                let stream = listener.stream.name().to_owned();
                self.publish(id, &Message { version, stream, edge, object: Some(object), command });
            }
            if outcome.has_read {
                io.step_again();
            }
            if let Some(listener_position) = listener.position(now).filter(|_| outcome.has_read) {
                self.position.streams.entry(id).and_modify(|(_, known)| *known = Some(listener_position));
                self.is_unsaved = true;
            }
            // Readings were lost, so restart the stream as if its statements had changed.
            if outcome.has_gap {
                self.position.streams.insert(id, (StatementVersions::new(), None));
                self.noticed_version = None;
            }
        }
        self.listeners = listeners;
        let messages = std::mem::take(&mut self.messages).into_iter();
        let mut transaction: Vec<_> =
            messages.map(|(id, batch)| Operation::Append(Topic::Filters(id.0), batch)).collect();
        let suppressed_streams =
            self.listeners.iter().filter(|(_, listener)| listener.is_suppressed).map(|(id, _)| *id);
        if self.pending_streams.is_none() && !suppressed_streams.clone().eq(self.suppressed_streams.iter().copied()) {
            self.suppressed_streams = suppressed_streams.collect();
            transaction.push(SUPPRESSED_STREAMS.set((), &self.suppressed_streams));
        }
        if !transaction.is_empty() || self.is_unsaved && now.since(self.last_save) > SAVE_INTERVAL {
            transaction.push(EDGE_PROGRESS.set((), &self.position));
            self.last_save = now.steady;
            self.is_unsaved = false;
        }
        io.commit(transaction);
        Ok(())
    }

    fn committed(&mut self, _: Now, _: &mut Io) {
        for kind in self.kinds.drain(..) {
            self.shared.metrics.edge_messages.with_label_values(&[kind]).inc();
        }
    }
}
