//! What nodes announce and ask of each other. None of it lasts, and a node passes over what it cannot read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use surmise_engine::Funnel;
use surmise_event::{Key, StreamId, Timestamp, Version};
use surmise_predict::Portrait;

use crate::meter::Rates;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CellStatus {
    /// Whether it has been through all that was committed before it last started.
    pub(crate) is_recovered: bool,
    pub(crate) offset: u64,
    pub(crate) partial_matches: usize,
    pub(crate) waiting_events: usize,
    pub(crate) clusters: usize,
    pub(crate) snapshot_bytes: usize,
    pub(crate) rates: Rates,
}

/// What a node announces of itself. Nothing that must be right depends on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub(crate) name: String,
    pub(crate) release: String,
    pub(crate) at: Timestamp,
    /// Resident, in whole mebibytes, so that an idle node has no news.
    pub(crate) memory_bytes: u64,
    pub(crate) cells: BTreeMap<u32, CellStatus>,
    /// By stream: the records of this node's requests that were dead letters at once.
    pub(crate) rejected: BTreeMap<StreamId, u64>,
}

/// What some cells know of one statement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) rows: u64,
    /// Partial matches, windows and keys.
    pub(crate) held: usize,
    /// Its rows that a reader skipped for a null in its key.
    pub(crate) null_keys: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    /// For every cell.
    Tally(StreamId),
    Portrait {
        seat: u32,
        model: StreamId,
        version: Version,
        key: Option<Key>,
        skipped_rows: usize,
    },
    /// These two are for every cell. The number is a row's id.
    Funnel(StreamId, Version),
    Lineage(StreamId, u128),
}

impl Question {
    pub(crate) fn concerns(&self, seat: u32) -> bool {
        match self {
            Self::Tally(_) | Self::Funnel(..) | Self::Lineage(..) => true,
            Self::Portrait { seat: asked, .. } => *asked == seat,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Tally(Tally),
    Portrait(Portrait),
    Funnel(Option<Funnel>),
    /// As JSON.
    Lineage(Option<String>),
}

/// What a node asks of the cells, each by a number that no other question has.
pub(crate) type Questions = BTreeMap<u64, Question>;
/// By question and seat.
pub(crate) type Answers = BTreeMap<u64, BTreeMap<u32, Answer>>;
