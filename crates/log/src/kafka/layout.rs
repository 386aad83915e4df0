//! A cluster's own topics: how they are made, and which partition holds what.

use std::cell::Cell;
use std::sync::Arc;

use super::brokers::{Brokers, Place};
use super::settings::LEAST_MESSAGE_BYTES;
use crate::{At, LogError, Position, RECEIPT_TTL, Role, Shape, Topic};

/// Covers the topics, their partitions, and the keys and headers in them.
const FORMAT: u64 = 1;
const USUAL_SHAPE: Shape = Shape { rows: 4, columns: 1 };
/// On each record of the matches, filters and webhooks topics: the id of its statement, in decimal.
pub(super) const STATEMENT_HEADER: &str = "surmise-statement";

#[derive(Clone, Copy)]
enum Keeping {
    UntilTrimmed,
    LatestOfEachKey,
    ByRetention,
    ForReceiptTtl,
}

#[derive(Clone)]
pub(super) struct Layout {
    pub(super) shape: Shape,
    /// As first found. Partitions that are added later stay empty, so that no cursor changes its meaning.
    matches_partitions: u32,
    /// The largest message that all of them take.
    pub(super) message_bytes: usize,
    catalog: Arc<str>,
    rows: Arc<str>,
    snapshots: Arc<str>,
    matches: Arc<str>,
    dead_letters: Arc<str>,
    filters: Arc<str>,
    webhooks: Arc<str>,
    positions: Arc<str>,
    receipts: Arc<str>,
    pub(super) seats: Arc<str>,
}

impl Layout {
    /// Makes the topics that are missing. Of nodes that race with different wishes, the first to make each wins.
    pub(super) fn settle(brokers: &Brokers) -> Result<Self, LogError> {
        check_whole(brokers)?;
        let (wanted, most) = (brokers.settings.wish.or(USUAL_SHAPE), &Cell::new(brokers.settings.message_bytes()));
        let (rows, row_count) = make(brokers, most, "rows", wanted.rows, Keeping::UntilTrimmed)?;
        let (seats, cells) = make(brokers, most, "seats", row_count * wanted.columns, Keeping::ByRetention)?;
        let (matches, matches_partitions) = make(brokers, most, "matches", cells, Keeping::ByRetention)?;
        let exact = |suffix, partitions, keeping| match make(brokers, most, suffix, partitions, keeping)? {
            (name, found) if found < partitions => {
                Err(LogError::Settings(format!("the topic {name} has {found} partitions, but needs {partitions}")))
            }
            (name, _) => Ok(name),
        };
        Ok(Self {
            shape: Shape { rows: row_count, columns: (cells / row_count).max(1) },
            matches_partitions,
            catalog: exact("catalog", 1, Keeping::UntilTrimmed)?,
            snapshots: exact("snapshots", cells, Keeping::UntilTrimmed)?,
            dead_letters: exact("dead-letters", 1, Keeping::ByRetention)?,
            filters: exact("filters", 1, Keeping::ByRetention)?,
            webhooks: exact("webhooks", 1, Keeping::ByRetention)?,
            positions: exact("positions", 4 + 2 * cells, Keeping::LatestOfEachKey)?,
            receipts: exact("receipts", 1, Keeping::ForReceiptTtl)?,
            message_bytes: most.get(),
            rows,
            matches,
            seats,
        })
    }

    pub(super) fn topics(&self) -> Vec<&str> {
        vec![
            &self.catalog,
            &self.rows,
            &self.snapshots,
            &self.matches,
            &self.dead_letters,
            &self.filters,
            &self.webhooks,
            &self.positions,
            &self.receipts,
            &self.seats,
        ]
    }

    /// What the board is to keep, since partitions can be added.
    pub(super) fn stored(&self) -> Vec<u8> {
        let numbers = (FORMAT, self.shape.rows, self.shape.columns, self.matches_partitions);
        postcard::to_stdvec(&numbers).expect("memory takes four numbers")
    }

    pub(super) fn restore(&mut self, stored: &[u8]) -> Result<(), LogError> {
        let damaged = |error| LogError::Store(format!("the cluster's shape is damaged: {error}"));
        let (found, rest) = postcard::take_from_bytes(stored).map_err(damaged)?;
        if found > FORMAT {
            return Err(LogError::FormatTooNew { found, newest: FORMAT });
        }
        (self.shape.rows, self.shape.columns, self.matches_partitions) = postcard::from_bytes(rest).map_err(damaged)?;
        Ok(())
    }

    /// All of a statement's rows are in one partition, so that one offset is a cursor.
    pub(super) fn place(&self, topic: &Topic) -> Place {
        match topic {
            Topic::Catalog => (self.catalog.clone(), 0),
            Topic::Named(name, partition) => (name.clone(), *partition as i32),
            Topic::Row(row) => (self.rows.clone(), *row as i32),
            Topic::Output(id) => (self.matches.clone(), (id % u64::from(self.matches_partitions)) as i32),
            Topic::DeadLetters => (self.dead_letters.clone(), 0),
            Topic::Filters(_) => (self.filters.clone(), 0),
            Topic::Outbox(_) => (self.webhooks.clone(), 0),
            Topic::Snapshots(cell) => (self.snapshots.clone(), *cell as i32),
            Topic::Source(_) => unreachable!("only an embedded log names such a topic"),
        }
    }

    pub(super) fn receipts(&self) -> Place {
        (self.receipts.clone(), 0)
    }

    /// Each role has a partition of the positions to itself, so that no open transaction hides another's.
    /// Announcements are in the first.
    pub(super) fn positions_of(&self, role: Option<Role>) -> Place {
        let partition = match role {
            None | Some(Role::Keeper | Role::Publisher) => 0,
            Some(Role::Timekeeper) => 1,
            Some(Role::Thinner) => 2,
            Some(Role::Courier) => 3,
            Some(Role::Dispatcher(seat)) => 4 + 2 * seat,
            Some(Role::Cell(seat)) => 5 + 2 * seat,
        };
        (self.positions.clone(), partition as i32)
    }

    pub(super) fn all_positions(&self) -> Vec<Place> {
        (0..4 + 2 * self.shape.cells() as i32).map(|partition| (self.positions.clone(), partition)).collect()
    }
}

pub(super) fn key_of(position: Position) -> Vec<u8> {
    postcard::to_stdvec(&position.key()).expect("memory takes three numbers")
}

pub(super) fn position_of(key: &[u8]) -> Option<Position> {
    Position::of_key(postcard::from_bytes(key).ok()?)
}

/// Once a cluster has begun, a topic of its state that was made again empty would have rows repeated or lost.
fn check_whole(brokers: &Brokers) -> Result<(), LogError> {
    let names = ["catalog", "rows", "snapshots", "positions"].map(|suffix| brokers.settings.name(suffix));
    let names = names.each_ref().map(String::as_str);
    let found = names.into_iter().zip(brokers.partitions(&names)?).filter(|(_, count)| *count > Some(0));
    let ends = brokers.offsets(&Vec::from_iter(found.map(|(name, _)| (name.into(), 0))), At::End)?;
    // Asked again, since another node may have made them all and begun in the meantime.
    let missing = names.into_iter().zip(brokers.partitions(&names)?).find(|(_, count)| *count == Some(0));
    match missing.filter(|_| ends.iter().any(|&end| end > 0)) {
        Some((name, _)) => Err(LogError::Settings(format!(
            "the topic {name} is missing from a cluster that has state; restore it, or delete the cluster's other topics too"
        ))),
        None => Ok(()),
    }
}

/// Returns the topic's name and how many partitions it has, and lowers `most` to the largest message that it takes.
fn make(
    brokers: &Brokers,
    most: &Cell<usize>,
    suffix: &str,
    partitions: u32,
    keeping: Keeping,
) -> Result<(Arc<str>, u32), LogError> {
    let (settings, text) = (&brokers.settings, str::to_owned);
    let vital = match keeping {
        Keeping::UntilTrimmed => {
            vec![("cleanup.policy", text("delete")), ("retention.ms", text("-1")), ("retention.bytes", text("-1"))]
        }
        Keeping::LatestOfEachKey => vec![("cleanup.policy", text("compact"))],
        Keeping::ByRetention | Keeping::ForReceiptTtl => vec![("cleanup.policy", text("delete"))],
    };
    // Only whole segments are freed or compacted, and the newest never is.
    let segment_bytes = |bytes: u64| ("segment.bytes", bytes.max(2 * settings.message_bytes() as u64).to_string());
    let usual = match keeping {
        Keeping::UntilTrimmed => vec![segment_bytes(64 << 20)],
        Keeping::LatestOfEachKey => vec![
            segment_bytes(0),
            ("segment.ms", text("600000")),
            ("min.cleanable.dirty.ratio", text("0.1")),
            ("delete.retention.ms", text("3600000")),
        ],
        Keeping::ByRetention => vec![
            segment_bytes((settings.retention_bytes / 4).min(1 << 30)),
            ("retention.ms", settings.retention.as_millis().min(i64::MAX as u128).to_string()),
            ("retention.bytes", settings.retention_bytes.min(i64::MAX as u64).to_string()),
        ],
        Keeping::ForReceiptTtl => vec![
            segment_bytes(64 << 20),
            ("segment.ms", text("600000")),
            // Twice as long, since the brokers' clocks may be ahead of the nodes'.
            ("retention.ms", (2 * RECEIPT_TTL).as_millis().to_string()),
            ("retention.bytes", (1_u64 << 30).to_string()),
        ],
    };
    let (name, largest) = (settings.name(suffix), ("max.message.bytes", settings.message_bytes().to_string()));
    let count = brokers.ensure(&name, Some(partitions), &[&vital[..], &usual, &[largest]].concat());
    let count = count.map_err(|error| match error {
        LogError::Refused(refusal) => LogError::Settings(refusal.to_string()),
        other => other,
    })?;
    // It may have been made by hand, and the broker would then discard state in silence.
    let found = brokers.options_of(&name);
    most.set(found.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(usize::MAX).min(most.get()));
    if most.get() < LEAST_MESSAGE_BYTES {
        return Err(LogError::Settings(format!(
            "the topic {name} needs a max.message.bytes of {LEAST_MESSAGE_BYTES} or more"
        )));
    }
    match vital.iter().find(|(key, value)| found.get(*key).is_some_and(|found| found != value)) {
        Some((key, value)) => {
            Err(LogError::Settings(format!("the topic {name} has {key}={}, but needs {value}", found[*key])))
        }
        None => Ok((name.into(), count)),
    }
}
