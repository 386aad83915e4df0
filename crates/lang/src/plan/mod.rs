//! Checked statements. A query is a template and its constants, so that queries that differ only in constants
//! share everything that is compiled from the template.

mod ends;
mod junction_tree;
mod model;
mod monitor;
mod pattern;
mod reading;
mod recovery;
mod timing;
mod window;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use surmise_event::{Duration, Schema, StreamId, Text, Value};

use crate::expr::Expr;
pub use ends::{Allowance, Ends, Start, TOPIC_NAME_RULE, is_topic_name};
pub(crate) use junction_tree::entries;
pub use junction_tree::{Clique, JunctionTree, joint};
pub use model::{Chances, Model, Number, Observation, Parent, Prediction, Rule, Table, Variable};
pub use monitor::{Band, Monitor};
pub use pattern::{Attachment, Connector, Emit, Member, Pattern, Purpose, Repeat, Step, Unless};
pub use reading::{Fold, Reading, Readings};
pub use recovery::{Method, Recovery, Selected, Signature};
pub use timing::{Constraint, Edge, Join, Pruned, Timing};
pub use window::{Aggregate, Aggregation, Bounds, Running, Window, WindowSlot};

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: Text,
    /// As it was written, without the closing `;`.
    pub text: Box<str>,
    /// The same for the same definition, however it is spaced and commented.
    pub fingerprint: u64,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Source(Box<Source>),
    Query(Query),
}

/// A stream that publishers write.
#[derive(Clone, Debug)]
pub struct Source {
    pub schema: Arc<Schema>,
    pub topic: Text,
    pub start: Start,
    pub lateness: Duration,
    /// `None`: its silence never moves time.
    pub idle: Option<Duration>,
    pub thinning: Thinning,
    /// The longest that an edge filter stays in force.
    pub heartbeat: Duration,
    /// Set where the records are Avro or Protobuf with no id of their schema.
    pub schema_file: Option<SchemaFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaFile {
    /// Below the server's directory of schemas. It ends in `.avsc` or `.proto`.
    pub path: Text,
    /// Of a `.proto`. With none, its first.
    pub message: Option<Text>,
}

/// When edges may hold back readings that would change no monitor's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thinning {
    /// While only monitors read the stream.
    Auto,
    Always,
    Never,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub template: Arc<Template>,
    pub constants: Arc<[Value]>,
    pub within: Duration,
    pub confidence: f64,
    /// The same for queries whose first steps are written alike, which belong in one column of a cluster.
    pub affinity: u64,
    pub ends: Option<Box<Ends>>,
}

/// Patterns find events, and the output makes rows of them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// The first is the `FROM` clause. The output may have more, as for the events that open a `DURING` window.
    /// Last come those for `UNLESS PRECEDED BY` and each `LOOKUP`.
    pub patterns: Vec<Arc<Pattern>>,
    pub output: Output,
    /// The selected items, and after them the row's time unless an item is named `time`.
    pub schema: Arc<Schema>,
    /// Whether a row's probability can be under 1.
    pub uncertain: bool,
    pub throttle: Option<Duration>,
}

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
}

/// `WHERE condition FOR length`. Its patterns find the events that can begin or end an episode.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Episode {
    pub condition: Expr,
    pub length: Duration,
    pub projection: Projection,
}

impl Output {
    /// What becomes of the events that a pattern of one step finds for it, in a few words.
    pub fn use_of(&self, pattern: usize) -> &'static str {
        match self {
            Self::Matches(_) => "one step, so it holds no runs",
            Self::Windows(_) if pattern > 0 => "its events open windows",
            Self::Windows(_) => "its events go into windows",
            Self::Timing(_) => "its events fill roles",
            Self::Join(_) => "its events are a side of the join",
            Self::Model(_) => "each of its events is a step of the model",
            Self::Monitor(_) => "its events are readings of objects",
            Self::Recovery(_) => "its events give the inputs their values",
            Self::Episode(_) => "its events begin and end episodes",
        }
    }

    /// The names that its rows have as values.
    pub(crate) fn labels(&self) -> Vec<&Text> {
        match self {
            Self::Matches(_) | Self::Windows(_) | Self::Join(_) | Self::Episode(_) => Vec::new(),
            Self::Timing(timing) => timing.constraints.iter().map(|constraint| &constraint.name).collect(),
            Self::Model(model) => model.variables[model.prediction.variable].states.iter().collect(),
            Self::Monitor(monitor) => monitor.bands.iter().map(|band| &band.name).collect(),
            Self::Recovery(recovery) => recovery.signatures.iter().map(|signature| &signature.name).collect(),
        }
    }
}

/// Makes a row of each match. Its expressions see the last bound event, the readings, and the running functions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Projection {
    pub readings: Readings,
    /// Inner ones come first.
    pub running: Vec<Running>,
    pub items: Vec<Expr>,
    pub only_changes: bool,
}

impl Projection {
    pub fn remembers_keys(&self) -> bool {
        self.only_changes || !self.running.is_empty()
    }
}

impl Query {
    pub fn allowance(&self) -> Allowance {
        self.ends.as_ref().map_or(Allowance::ANY, |ends| ends.budget)
    }

    /// How long after its own time a row may come, which the statements that read it must allow for.
    pub fn lag(&self) -> Duration {
        match &self.template.output {
            Output::Recovery(recovery) if recovery.interpolates() => self.within,
            Output::Recovery(_) | Output::Matches(_) | Output::Windows(_) | Output::Episode(_) => Duration::ZERO,
            Output::Timing(_) | Output::Join(_) | Output::Model(_) | Output::Monitor(_) => Duration::ZERO,
        }
    }

    /// The longest that a row can come after the last event that it depends on.
    pub fn reach(&self) -> Duration {
        match &self.template.output {
            Output::Matches(_) => {
                let quiet_for = self.template.patterns[0].quiet_for.unwrap_or_default();
                Duration::from_micros(self.within.micros() + quiet_for.micros())
            }
            Output::Timing(_) => self.within,
            Output::Episode(episode) => episode.length,
            Output::Join(_) | Output::Model(_) | Output::Monitor(_) => Duration::ZERO,
            Output::Recovery(recovery) if recovery.every.is_none() => self.lag(),
            Output::Recovery(_) => Duration::from_micros(self.within.micros() + self.lag().micros()),
            Output::Windows(window) => match &window.bounds {
                Bounds::Hop { size, empty_for, .. } => *size.max(empty_for),
                Bounds::Sliding(size) | Bounds::Session(size) => *size,
                Bounds::Rows(_) | Bounds::State(_) => Duration::ZERO,
                Bounds::During(Expr::Constant(index)) if let Value::Duration(length) = self.constants[*index] => length,
                Bounds::During(_) => Duration::LONGEST,
            },
        }
    }
}

impl Template {
    /// How many columns a row's `data` has.
    pub fn width(&self) -> usize {
        self.schema.time.unwrap_or(self.schema.columns.len())
    }

    /// About how many plain events one of its events is worth, in work.
    pub fn effort(&self) -> usize {
        1 + match &self.output {
            Output::Model(model) => model.step_cost / 500,
            Output::Timing(timing) => timing.pairs_for_an_event as usize / 20,
            Output::Recovery(recovery) => recovery.window * recovery.signatures.len() / 500,
            _ => 0,
        }
    }

    /// False for a plain filter, which takes events as they come.
    pub fn needs_order(&self) -> bool {
        match &self.output {
            Output::Matches(projection) => {
                let is_plain = matches!(&self.patterns[..], [only] if only.is_filter());
                !is_plain || projection.remembers_keys() || self.throttle.is_some()
            }
            _ => true,
        }
    }

    pub fn model(&self) -> Option<&Model> {
        if let Output::Model(model) = &self.output { Some(model) } else { None }
    }

    pub fn monitor(&self) -> Option<&Monitor> {
        if let Output::Monitor(monitor) = &self.output { Some(monitor) } else { None }
    }

    pub fn recovery(&self) -> Option<&Recovery> {
        if let Output::Recovery(recovery) = &self.output { Some(recovery) } else { None }
    }

    /// Every member of every pattern.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.patterns.iter().flat_map(|pattern| &pattern.members)
    }
}

impl Definition {
    pub fn schema(&self) -> &Arc<Schema> {
        match &self.body {
            Body::Source(source) => &source.schema,
            Body::Query(query) => &query.template.schema,
        }
    }

    pub fn model(&self) -> Option<&Model> {
        if let Body::Query(query) = &self.body { query.template.model() } else { None }
    }

    /// Whether its events may not have happened.
    pub fn uncertain(&self) -> bool {
        match &self.body {
            Body::Source(source) => source.schema.probability.is_some(),
            Body::Query(query) => query.template.uncertain,
        }
    }
}

/// What a statement knows of a stream that it reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub id: StreamId,
    pub name: Text,
    pub schema: Arc<Schema>,
    pub uncertain: bool,
}

impl Hash for Input {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
