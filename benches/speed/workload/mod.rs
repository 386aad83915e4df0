//! Seeded workloads: a stream of quotes, and the subscriptions that read it. `logs` and `processes` have the
//! workloads of text, and `bursts` has that of latency.
//!
//! As subscriptions grow in number their first steps narrow, so the work that an event must cause stays level and
//! any slowdown is the engine's own.

pub(crate) mod bursts;
mod draw;
pub(crate) mod logs;
mod processes;
mod quotes;
mod shape;

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use serde::Serialize;

pub(crate) use processes::Processes;
pub(crate) use quotes::{Quote, Quotes, symbol_name};
pub(crate) use shape::Shape;

const SEED: u64 = 1;
const CONFIDENCE: f64 = 0.5;

/// The kind of a workload. `shape.rs` has the queries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Kind {
    Sequence,
    Rebound,
    Many,
    Ranges,
    Filters,
    Window,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A kind of workload, with its size and its options.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    pub(crate) kind: Kind,
    /// The number of subscriptions in `many`, `ranges` and `filters`. The other kinds have one.
    pub(crate) count: usize,
    /// For `window`: the pattern's `WITHIN`.
    pub(crate) within_ms: u32,
    /// For `window`: whether its last step is sometimes true, so that there are rows to compare.
    pub(crate) completes: bool,
    /// Whether each quote has a probability, and each subscription a confidence.
    pub(crate) uncertain: bool,
}

/// One subscription of a workload. It serializes as the constants from which a peer builds the same subscription.
#[derive(Serialize)]
pub(crate) struct Subscription {
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) shape: Shape,
    #[serde(skip)]
    pub(crate) query: String,
}

impl Subscription {
    pub(crate) fn statement(&self) -> String {
        format!("CREATE SUBSCRIPTION {} AS {};\n", self.name, self.query)
    }
}

impl Workload {
    pub(crate) const fn new(kind: Kind) -> Self {
        let count = if matches!(kind, Kind::Many | Kind::Ranges | Kind::Filters) { 1_000 } else { 1 };
        Self { kind, count, within_ms: 100, completes: false, uncertain: false }
    }

    pub(crate) const fn sized(kind: Kind, count: usize) -> Self {
        Self { count, ..Self::new(kind) }
    }

    pub(crate) const fn window(within_ms: u32) -> Self {
        Self { within_ms, ..Self::new(Kind::Window) }
    }

    pub(crate) const fn window_with_rows() -> Self {
        Self { completes: true, ..Self::window(50) }
    }

    /// The statement that creates the stream `quotes`.
    pub(crate) fn stream(&self) -> String {
        let columns = "ts TIMESTAMP FORMAT 'epoch_ms', symbol TEXT, price FLOAT, volume INT, venue TEXT";
        if self.uncertain {
            format!("CREATE STREAM quotes ({columns}, trust FLOAT) WITH (probability = trust);\n")
        } else {
            format!("CREATE STREAM quotes ({columns});\n")
        }
    }

    /// The workload's subscriptions. No two have the same query, so an engine gains nothing by merging equal ones.
    pub(crate) fn subscriptions(self) -> impl Iterator<Item = Subscription> {
        let mut rng = seeded_rng("subscriptions");
        let floors = quotes::band_floors();
        let hasher = RandomState::new();
        let mut seen = HashSet::new();
        (0..self.count).map(move |index| {
            loop {
                let shape = draw::shape(&self, index, &floors, &mut rng);
                let mut query = shape.query();
                if seen.insert(hasher.hash_one(&query)) {
                    if self.uncertain {
                        query += &format!(" CONFIDENCE {CONFIDENCE}");
                    }
                    return Subscription { name: format!("{}_{index}", self.kind), shape, query };
                }
            }
        })
    }

    /// An endless sequence of quotes, which is the same for every kind.
    pub(crate) fn quotes(&self) -> Quotes {
        Quotes::new(self.uncertain)
    }

    pub(crate) fn write_program(&self, path: &Path) -> Result<()> {
        let statements = self.subscriptions().map(|subscription| subscription.statement());
        write_file(path, [self.stream()].into_iter().chain(statements))
    }

    pub(crate) fn write_quotes(&self, path: &Path, events: usize) -> Result<()> {
        write_file(path, self.quotes().take(events).map(|quote| format!("{quote}\n")))
    }
}

/// The workload's label in a table.
impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            Kind::Sequence | Kind::Rebound => write!(out, "`{}`", self.kind),
            Kind::Window if self.completes => write!(out, "`window` with rows"),
            Kind::Window if self.within_ms.is_multiple_of(1_000) => {
                write!(out, "`window`, {} s", self.within_ms / 1_000)
            }
            Kind::Window => write!(out, "`window`, {} ms", self.within_ms),
            _ => write!(out, "`{}`, {}", self.kind, crate::figures::with_commas(self.count as f64)),
        }
    }
}

/// Writes the subscriptions' constants as JSON Lines, for the peers.
pub(crate) fn write_constants(path: &Path, subscriptions: &[Subscription]) -> Result<()> {
    write_file(path, subscriptions.iter().map(|subscription| format!("{}\n", serde_json::json!(subscription))))
}

pub(crate) fn write_file(path: &Path, pieces: impl IntoIterator<Item = String>) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    pieces.into_iter().try_for_each(|piece| file.write_all(piece.as_bytes()))?;
    Ok(file.flush()?)
}

/// A generator for one purpose, so that drawing more numbers for one purpose changes no other.
fn seeded_rng(purpose: &str) -> Rng {
    Rng::with_seed(purpose.bytes().fold(SEED, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into())))
}
