//! Gives edges their filters and probes. It reads each thinned stream beside the dispatchers, and commits its messages
//! with the offsets that it has reached, so whoever takes over hears every reading that has not been answered.

mod vigil;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use surmise_edge::{Message, Order};
use surmise_engine::Statement;
use surmise_event::{StreamId, Timestamp, Version};
use surmise_log::{Batch, Operation, Position, Reader, Topic, Transaction};
use surmise_spmon::{Charter, Directive};

use super::{Post, Worker};
use crate::error::NodeError;
use crate::notes::{self, Since};
use crate::shared::Shared;
use vigil::{Trail, Vigil};

/// Offsets with no message to go with them are committed at most this often.
const SAVING_INTERVAL: Duration = Duration::from_secs(1);
/// Only an object with a very long name has a longer message. It gets none, and so sends everything.
const MOST_MESSAGE_BYTES: usize = 8 << 10;

/// The versions of a stream and of its monitors. Filters hold only for those that they were made for.
type Basis = Vec<Version>;

/// The actor's position.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Thinning {
    /// Of the last message.
    pub(crate) version: u64,
    /// What it has followed.
    catalog: Version,
    streams: BTreeMap<StreamId, (Basis, Option<Trail>)>,
}

/// The streams that may be thinned at one version of the catalog.
struct Commission {
    catalog: Version,
    streams: BTreeMap<StreamId, (Arc<Statement>, Basis, Charter)>,
}

pub(crate) struct Thinner {
    post: Post,
    reader: Box<dyn Reader>,
    position: Thinning,
    vigils: BTreeMap<StreamId, Vigil>,
    /// As the board has it.
    quietened: BTreeSet<StreamId>,
    /// The last version of the catalog that it has looked at, and what it found, until the cells have that version.
    noticed: Option<Version>,
    commission: Option<Commission>,
    /// These two are of the transaction that is under way.
    messages: BTreeMap<StreamId, Batch>,
    kinds: Vec<&'static str>,
    saved: Instant,
    is_unsaved: bool,
    has_more: bool,
}

/// The kinds of message, as metrics name them.
pub(crate) const KINDS: [&str; 6] = ["filter", "probe", "withdraw", "unanswered", "silent", "back"];

fn kind_of(order: &Order) -> &'static str {
    let [filter, probe, withdraw, unanswered, silent, back] = KINDS;
    match order {
        Order::Filter(_) => filter,
        Order::Probe { .. } => probe,
        Order::Withdraw { .. } => withdraw,
        Order::Unanswered { .. } => unanswered,
        Order::Silent => silent,
        Order::Back | Order::Other => back,
    }
}

/// The `since` of each timeline of this stream that gained statements at these versions.
fn sinces(shared: &Shared, stream: StreamId, first: Version, last: Version) -> Result<Vec<Timestamp>, NodeError> {
    let mut times = Vec::new();
    for (_, bytes) in shared.log.board().range(Position::Since(first.0)..=Position::Since(last.0.max(first.0))) {
        let timelines = crate::records::decode::<Since>(&bytes)?.into_iter();
        times.extend(timelines.filter(|(timeline, _)| timeline.sources.contains(&stream)).map(|(_, since)| since));
    }
    Ok(times)
}

impl Thinner {
    fn notice_changes(&mut self) {
        let catalog = self.post.shared.view.catalog.read();
        if self.commission.is_some() || self.noticed.replace(catalog.version()) == Some(catalog.version()) {
            return;
        }
        let thinned = catalog.monitored().filter_map(|id| {
            let (stream, charter) = (catalog.get(id)?.clone(), catalog.charter(id).ok()?);
            let basis = [stream.version].into_iter().chain(catalog.monitors_of(id).map(|monitor| monitor.version));
            Some((id, (stream.clone(), basis.collect(), charter)))
        });
        self.commission = Some(Commission { catalog: catalog.version(), streams: thinned.collect() });
    }

    /// Withdraws the filters of each stream whose statements have changed, or that it has just taken over.
    fn follow(&mut self, Commission { catalog, mut streams }: Commission) -> Result<(), NodeError> {
        let (shared, before) = (self.post.shared.clone(), std::mem::take(&mut self.position.streams));
        let mut ids: Vec<_> = before.keys().chain(streams.keys()).copied().collect();
        ids.sort_unstable();
        ids.dedup();
        for id in ids {
            let (old, new) = (before.get(&id), streams.remove(&id));
            let is_same = old.map(|(basis, _)| basis) == new.as_ref().map(|(_, basis, _)| basis);
            let trail = self.vigils.get(&id).and_then(Vigil::trail).or_else(|| old?.1.clone());
            self.position.streams.extend(new.as_ref().map(|(_, basis, _)| (id, (basis.clone(), trail.clone()))));
            if is_same && self.vigils.contains_key(&id) {
                continue;
            }
            self.vigils.remove(&id);
            self.is_unsaved = true;
            let Some(stream) = shared.view.catalog.read().get(id).cloned() else { continue };
            // A new statement is owed the readings that are held back, from where it begins.
            let owed = sinces(&shared, id, Version(self.position.catalog.0 + 1), catalog)?.into_iter().min();
            let newest = shared.note::<notes::Plan>(Position::Plan(id.0))?.map(|plan| plan.newest);
            let from = owed.or(newest).filter(|_| !is_same).map(|time| Timestamp::clamped(time.micros()).micros() + 1);
            self.withdraw(&stream, from);
            if let Some((stream, basis, charter)) = new {
                let mut unseen_until = Timestamp::BEGINNING;
                for &version in &basis[1..] {
                    unseen_until =
                        sinces(&shared, id, version, version)?.into_iter().fold(unseen_until, Timestamp::max);
                }
                let thinner = surmise_spmon::Thinner::new(charter, self.position.version, unseen_until);
                self.vigils.insert(id, Vigil::new(stream, thinner, trail));
            }
        }
        self.position.catalog = catalog;
        Ok(())
    }

    fn withdraw(&mut self, stream: &Statement, from: Option<i64>) {
        self.position.version += 1;
        let (version, order) = (self.position.version, Order::Withdraw { from });
        self.publish(
            stream.id,
            &Message { version, stream: stream.name().to_owned(), edge: None, object: None, order },
        );
    }

    fn publish(&mut self, stream: StreamId, message: &Message) {
        let text = serde_json::to_string(message).expect("memory takes any message");
        if text.len() > MOST_MESSAGE_BYTES {
            return;
        }
        if matches!(message.order, Order::Unanswered { .. } | Order::Silent) {
            tracing::warn!(report = text, "an edge has failed");
        }
        self.kinds.push(kind_of(&message.order));
        let batch = self.messages.entry(stream).or_default();
        batch.key.get_or_insert_with(|| message.stream.as_str().into());
        batch.push(text.as_bytes());
    }
}

impl Worker for Thinner {
    type Seat = ();

    fn recover(post: Post, (): ()) -> Result<Self, NodeError> {
        let (vigils, noticed, commission, messages, kinds, is_unsaved, has_more) = Default::default();
        let (reader, position) = (post.reader(), post.shared.note(Position::Thinning)?.unwrap_or_default());
        let (quietened, saved) = (post.shared.note(Position::Quietened)?.unwrap_or_default(), Instant::now());
        Ok(Self {
            post,
            reader,
            position,
            vigils,
            quietened,
            noticed,
            commission,
            messages,
            kinds,
            saved,
            is_unsaved,
            has_more,
        })
    }

    fn step(&mut self) -> Result<Transaction, NodeError> {
        self.notice_changes();
        let told = *self.post.shared.told.borrow();
        let commission = self.commission.take_if(|commission| commission.catalog <= told);
        // This node's view of the catalog may be behind its predecessor's.
        if let Some(commission) = commission.filter(|commission| commission.catalog >= self.position.catalog) {
            self.follow(commission)?;
        }
        let (mut vigils, shared) = (std::mem::take(&mut self.vigils), self.post.shared.clone());
        self.has_more = false;
        for (&id, vigil) in &mut vigils {
            let round = vigil.keep(&shared, &mut *self.reader, &mut self.position.version)?;
            for Directive { version, edge, object, order } in round.directives {
                let stream = vigil.stream.name().to_owned();
                self.publish(id, &Message { version, stream, edge, object: Some(object), order });
            }
            self.has_more |= round.has_read;
            if let Some(trail) = vigil.trail().filter(|_| round.has_read) {
                self.position.streams.entry(id).and_modify(|(_, known)| *known = Some(trail));
                self.is_unsaved = true;
            }
            // Readings are lost, so it starts again as if the stream's statements had changed.
            if round.has_gap {
                self.position.streams.insert(id, (Basis::new(), None));
                self.noticed = None;
            }
        }
        self.vigils = vigils;
        let messages = std::mem::take(&mut self.messages).into_iter();
        let mut transaction: Vec<_> =
            messages.map(|(id, batch)| Operation::Append(Topic::Filters(id.0), batch)).collect();
        let quietened = self.vigils.iter().filter(|(_, vigil)| vigil.is_quietened).map(|(id, _)| *id);
        if self.commission.is_none() && !quietened.clone().eq(self.quietened.iter().copied()) {
            self.quietened = quietened.collect();
            transaction.push(notes::set(Position::Quietened, &self.quietened));
        }
        if !transaction.is_empty() || self.is_unsaved && self.saved.elapsed() > SAVING_INTERVAL {
            transaction.push(notes::set(Position::Thinning, &self.position));
            (self.saved, self.is_unsaved) = (Instant::now(), false);
        }
        Ok(transaction)
    }

    fn committed(&mut self) -> bool {
        self.kinds.drain(..).for_each(|kind| self.post.shared.metrics.edge_messages.with_label_values(&[kind]).inc());
        self.has_more
    }
}
