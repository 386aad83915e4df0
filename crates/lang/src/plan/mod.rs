//! Checked statements, in the form that the engine runs.
//!
//! A [`Definition`] is a [`Source`] or a [`Query`]. A query is a [`Template`] and its constants, so that queries that
//! differ only in constants share everything that is compiled from the template.

mod input;
mod junction_tree;
mod key;
mod lookup;
mod memory;
mod model;
mod monitor;
mod options;
mod pattern;
mod read_columns;
mod recognition;
mod recovery;
mod register;
pub(crate) mod regular;
mod states;
pub mod tables;
mod timing;
mod window;

use std::sync::Arc;

use surmise_event::{Duration, Schema, Text, Value};

use crate::expr::Expr;
pub use input::Input;
pub use junction_tree::{Clique, JunctionTree, carried_nodes};
pub(crate) use junction_tree::{families, table_size};
pub use key::{ComputedKey, KeyPart, lookup_key};
pub use lookup::{Attachment, LookupMode, LookupTable, TableId};
pub use memory::Memory;
pub use model::{
    Clock, Each, Model, Number, Observation, Parent, Prediction, Rule, SparseDistribution, Table, Variable,
};
pub use monitor::{Band, Monitor};
pub use options::{QueryOptions, Start, StatementBudget, TOPIC_NAME_RULE, is_topic_name};
pub use pattern::{Connector, Emit, Member, Pattern, Purpose, Repeat, Sequence, Step, Unless};
pub use read_columns::ReadColumns;
pub use recognition::{
    Accessor, Position, Read, Reading, Recognition, RowAutomaton, RowVariable, RowsPerMatch, Skip, Target, Tracker,
    TrackerKind, Trackers, VariableSet,
};
pub use recovery::{Recovery, RecoveryInput, SelectionMethod, Signature};
pub use register::{Fold, Register, Registers, Supplied};
pub use states::{Fault, MemberSet, StateGraph, Transitions, Wait};
pub use timing::{Constraint, Edge, Join, Pruned, Timing};
pub use window::{Aggregate, Aggregation, Bounds, Ranking, RunningFunction, Window, WindowSlot};

/// A checked `CREATE` statement, as the catalog keeps it.
#[derive(Clone, Debug)]
pub struct Definition {
    pub name: Text,
    /// The statement as it was written, without the closing `;`.
    pub text: Box<str>,
    /// A stable hash of the definition that ignores spacing and comments.
    pub fingerprint: u64,
    /// As `fingerprint`, but without `START FROM`, `INTO` and `BUDGET`, which change no row. Row ids depend on it.
    pub id_seed: u64,
    pub body: Body,
}

/// What a statement defines: a stream that publishers write, or a query over other streams.
#[derive(Clone, Debug)]
pub enum Body {
    Source(Box<Source>),
    Query(Query),
}

/// A checked `CREATE STREAM`: a stream that publishers write.
#[derive(Clone, Debug)]
pub struct Source {
    pub schema: Arc<Schema>,
    pub topic: Text,
    pub start: Start,
    /// How far out of order an event may arrive before it is late. With `None`, that is learned from the stream.
    pub lateness: Option<Duration>,
    pub idle: Idle,
    pub edge_filtering: EdgeFiltering,
    /// The maximum time for which an edge filter stays in force.
    pub heartbeat: Duration,
    /// The schema of Avro or Protobuf records that carry no schema id.
    pub schema_file: Option<SchemaFile>,
}

impl Source {
    /// A learned lateness is never less than this.
    pub const MIN_LEARNED_LATENESS: Duration = Duration::from_secs(1);

    /// How far out of order an event may always arrive.
    pub fn min_lateness(&self) -> Duration {
        self.lateness.unwrap_or(Self::MIN_LEARNED_LATENESS)
    }
}

/// How long a partition may have no events before time moves on without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    Learned,
    After(Duration),
    Never,
}

/// The file that holds a stream's Avro or Protobuf schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaFile {
    /// The path below the server's `schema_dir`. It ends in `.avsc` or `.proto`.
    pub path: Text,
    /// The message to read from a `.proto` file. `None` means the file's first message.
    pub message: Option<Text>,
}

/// A stream's `thinning` option: when edges may hold back readings that would change no monitor's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeFiltering {
    /// Edges filter only while every reader of the stream is a monitor.
    Auto,
    Always,
    Never,
}

/// A checked statement that reads streams and gives rows: any kind but `CREATE STREAM`.
#[derive(Clone, Debug)]
pub struct Query {
    pub template: Arc<Template>,
    /// The literals, which [`Expr::Constant`] refers to by index.
    pub constants: Arc<[Value]>,
    /// The `WITHIN`, or zero if there is none. For an [`Episode`] it is the maximum duration.
    pub within: Duration,
    /// The minimum probability of a row.
    pub confidence: f64,
    /// A stable hash of the first step's tokens. It places the query on the grid, so that queries with the same first
    /// step are in the same statement group and share the work of matching it.
    pub first_step_hash: u64,
    /// `None` if the query has no `START FROM`, `INTO` or `BUDGET`, as most do not.
    pub options: Option<Box<QueryOptions>>,
}

/// A query without its constants. The patterns find events, and the output makes rows of them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// The first pattern is the `FROM` clause. The output may need more, such as one for the events that open a
    /// `DURING` window. Last come the patterns for `UNLESS PRECEDED BY` and for each ordered `LOOKUP`.
    pub patterns: Vec<Arc<Pattern>>,
    /// The tables of the other `LOOKUP`s.
    pub tables: Vec<LookupTable>,
    pub output: Output,
    pub read_columns: Arc<ReadColumns>,
    /// The selected items, the row's time unless an item is named `time`, and last a filter's hidden columns.
    pub schema: Arc<Schema>,
    /// Whether a row's probability can be under 1.
    pub uncertain: bool,
    /// Whether the rows would be certain but for the noise or delay that an input has inherited.
    pub is_doubt_inherited: bool,
    /// Whether it reads the rows of filters as if they were source events.
    pub ignores_inheritance: bool,
    /// The `THROTTLE`: the minimum time between two rows of one key.
    pub throttle: Option<Duration>,
    /// The `FORGET AFTER`: a key that has not been used for this long starts afresh.
    pub forget_after: Option<Duration>,
}

/// The operator that turns the matches of a template's patterns into rows.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Output {
    Matches(Projection),
    Windows(Window),
    Timing(Timing),
    Join(Box<Join>),
    Model(Box<Model>),
    Monitor(Box<Monitor>),
    Recovery(Box<Recovery>),
    Episode(Box<Episode>),
    Forecast(Box<Forecast>),
    Recognition(Box<Recognition>),
}

/// `FORECAST EVERY`: a row at each checkpoint of an open run, with the learned chance that the run will match.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Forecast {
    pub every: Duration,
    /// In a row, `progress`, `elapsed` and `support` follow its items.
    pub projection: Projection,
}

/// `WHERE condition FOR length`: a row for each stretch of time in which the condition holds that long. The template's
/// patterns find the events that can begin or end such a stretch.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Episode {
    pub condition: Expr,
    pub length: Duration,
    pub projection: Projection,
}

impl Output {
    /// Whether all keys learn from each other, and so must be in one cell.
    pub(crate) fn is_undivided(&self) -> bool {
        matches!(self, Self::Forecast(_)) || matches!(self, Self::Model(model) if model.is_shared())
    }

    /// For `explain`: what this output does with the events of the one-step pattern at index `pattern`.
    pub fn describe_pattern(&self, pattern: usize) -> &'static str {
        match self {
            Self::Matches(_) | Self::Forecast(_) => "one step, so it holds no runs",
            Self::Windows(_) if pattern > 0 => "its events open windows",
            Self::Windows(_) => "its events go into windows",
            Self::Recognition(_) => "its events are rows for MATCH_RECOGNIZE",
            Self::Timing(_) => "its events fill roles",
            Self::Join(_) => "its events are a side of the join",
            Self::Model(model) if model.collects_events() => "its events are the evidence of the model's steps",
            Self::Model(_) => "each of its events is a step of the model",
            Self::Monitor(_) => "its events are readings of objects",
            Self::Recovery(_) => "its events give the inputs their values",
            Self::Episode(_) => "its events begin and end episodes",
        }
    }

    /// The names from the statement that its rows carry as values: constraints, states or signatures.
    pub(crate) fn row_labels(&self) -> Vec<&Text> {
        match self {
            Self::Matches(_) | Self::Windows(_) | Self::Join(_) | Self::Episode(_) | Self::Forecast(_) => Vec::new(),
            Self::Recognition(recognition) => recognition.variables.iter().map(|variable| &variable.name).collect(),
            Self::Timing(timing) => timing.constraints.iter().map(|constraint| &constraint.name).collect(),
            Self::Model(model) => model.target().states.iter().collect(),
            Self::Monitor(monitor) => monitor.bands.iter().map(|band| &band.name).collect(),
            Self::Recovery(recovery) => recovery.signatures.iter().map(|signature| &signature.name).collect(),
        }
    }
}

/// A `SELECT` that makes a row of each match. Its expressions read the last bound event, the registers and the running
/// functions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Projection {
    pub registers: Registers,
    /// The running functions, each after those that its arguments call.
    pub running: Vec<RunningFunction>,
    pub items: Vec<Expr>,
    /// Whether the statement has `EMIT CHANGES`.
    pub only_changes: bool,
    /// Whether each row stands for the source event of the one that it is made of, as a filter's does.
    pub stands_for_source: bool,
    /// The input's columns that the last of the hidden columns copy.
    pub hidden_copies: Vec<usize>,
}

impl Projection {
    /// Whether a row depends on earlier events of its key, so that the operator keeps state for each key.
    pub fn has_keyed_state(&self) -> bool {
        self.only_changes || !self.running.is_empty()
    }
}

impl Query {
    /// The query's `START FROM`, if it has one.
    pub fn start(&self) -> Option<Start> {
        self.options.as_ref()?.start
    }

    /// Whether an event that has yet to arrive could undo a row, as it can undo an absence or a count.
    pub fn rests_on_absence(&self) -> bool {
        let pattern = &self.template.patterns[0];
        let forbids = pattern.steps.iter().any(|step| matches!(step.connector, Connector::Next | Connector::ThenNot));
        forbids
            || !pattern.is_flat()
            || pattern.unless.is_some()
            || !matches!(self.template.output, Output::Matches(_) | Output::Join(_))
    }

    /// The query's own `BUDGET`, which is unlimited if it has none.
    pub fn budget(&self) -> StatementBudget {
        self.options.as_ref().map_or(StatementBudget::UNLIMITED, |ends| ends.budget)
    }

    /// How long after its own time a row may be emitted. The watermark of its readers is held back by as much.
    pub fn watermark_lag(&self) -> Duration {
        match &self.template.output {
            Output::Recovery(recovery) if recovery.interpolates() => self.within,
            Output::Recovery(_) | Output::Matches(_) | Output::Windows(_) | Output::Episode(_) => Duration::ZERO,
            Output::Timing(_) | Output::Join(_) | Output::Model(_) | Output::Monitor(_) => Duration::ZERO,
            Output::Forecast(_) | Output::Recognition(_) => Duration::ZERO,
        }
    }

    /// How far past the last event time must move to complete every row. Unlike `max_row_delay`, it is zero for a
    /// pattern that only an event can complete.
    pub fn max_deadline(&self) -> Duration {
        let awaits_no_deadline =
            matches!(self.template.output, Output::Matches(_)) && !self.template.patterns[0].may_end_at_deadline();
        if awaits_no_deadline { Duration::ZERO } else { self.max_row_delay() }
    }

    /// The maximum time between the last event that a row depends on and the emission of the row.
    pub fn max_row_delay(&self) -> Duration {
        match &self.template.output {
            Output::Matches(_) => {
                let absence_timeout = self.template.patterns[0].absence_timeout.unwrap_or_default();
                Duration::from_micros(self.within.micros() + absence_timeout.micros())
            }
            Output::Timing(_) | Output::Forecast(_) => self.within,
            Output::Recognition(_) => self.within.max(self.template.forget_after.unwrap_or_default()),
            Output::Model(model) => model.clock.map_or(Duration::ZERO, |clock| clock.within),
            Output::Episode(episode) => episode.length,
            Output::Join(_) | Output::Monitor(_) => Duration::ZERO,
            Output::Recovery(recovery) if recovery.every.is_none() => self.watermark_lag(),
            Output::Recovery(_) => Duration::from_micros(self.within.micros() + self.watermark_lag().micros()),
            Output::Windows(window) => match &window.bounds {
                Bounds::Hop { size, empty_for, .. } => size.plus(*empty_for),
                Bounds::Sliding(size) | Bounds::Session(size) => *size,
                Bounds::Rows(_) | Bounds::State(_) => Duration::ZERO,
                Bounds::During(Expr::Constant(index)) if let Value::Duration(length) = self.constants[*index] => length,
                Bounds::During(_) => Duration::MAX,
            },
        }
    }
}

impl Template {
    /// How many columns a row's `data` has.
    pub fn width(&self) -> usize {
        self.schema.time.unwrap_or_else(|| self.schema.visible_columns().len())
    }

    /// For a filter, the stream whose source events its rows stand for.
    #[inline]
    pub fn filtered_input(&self) -> Option<&Input> {
        let is_filter = matches!(&self.output, Output::Matches(projection) if projection.stands_for_source);
        is_filter.then(|| &self.patterns[0].members[0].input)
    }

    /// The approximate cost of processing one event, where an event of a plain filter costs 1.
    pub fn cost_per_event(&self) -> usize {
        1 + match &self.output {
            Output::Model(model) => model.step_cost / 500,
            Output::Timing(timing) => timing.pairs_per_event as usize / 20,
            Output::Recovery(recovery) => recovery.window * recovery.signatures.len() / 500,
            _ => 0,
        }
    }

    /// Whether events must reach the query in time order. Only a plain filter can take them as they arrive.
    pub fn needs_order(&self) -> bool {
        match &self.output {
            Output::Matches(projection) => {
                let is_plain = matches!(&self.patterns[..], [only] if only.is_filter());
                let waits = self.throttle.is_some() || self.tables.iter().any(|table| table.is_awaited);
                !is_plain || projection.has_keyed_state() || waits
            }
            _ => true,
        }
    }

    pub fn model(&self) -> Option<&Model> {
        if let Output::Model(model) = &self.output { Some(model) } else { None }
    }

    #[inline]
    pub fn recognition(&self) -> Option<&Recognition> {
        if let Output::Recognition(recognition) = &self.output { Some(recognition) } else { None }
    }

    pub fn monitor(&self) -> Option<&Monitor> {
        if let Output::Monitor(monitor) = &self.output { Some(monitor) } else { None }
    }

    pub fn recovery(&self) -> Option<&Recovery> {
        if let Output::Recovery(recovery) = &self.output { Some(recovery) } else { None }
    }

    /// The streams of the ordered `LOOKUP`s.
    pub fn ordered_lookups(&self) -> impl Iterator<Item = &Input> {
        let lookups = self.patterns.iter().filter(|pattern| matches!(pattern.purpose, Purpose::Lookup { .. }));
        lookups.map(|pattern| &pattern.members[0].input)
    }

    /// Every member of every pattern.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.patterns.iter().flat_map(|pattern| &pattern.members)
    }
}

impl Definition {
    /// The columns of a source's events, or of a query's rows.
    pub fn schema(&self) -> &Arc<Schema> {
        match &self.body {
            Body::Source(source) => &source.schema,
            Body::Query(query) => &query.template.schema,
        }
    }

    pub fn model(&self) -> Option<&Model> {
        if let Body::Query(query) = &self.body { query.template.model() } else { None }
    }

    /// Whether the stream's events, or the query's rows, can have a probability under 1.
    pub fn uncertain(&self) -> bool {
        match &self.body {
            Body::Source(source) => source.schema.probability.is_some(),
            Body::Query(query) => query.template.uncertain,
        }
    }
}
