//! Decides whether edges may filter a stream, and gathers the constraints that the stream's monitors put on each
//! object.
//!
//! An **object** is what a sensor measures. Its **identity** is its values of the monitors' `PARTITION BY` and `PER`
//! columns.

use std::collections::BTreeSet;
use std::sync::Arc;

use surmise_edge::Object;
use surmise_event::{Duration, Key, Schema, StreamId, Text, Value};
use surmise_lang::plan::{EdgeFiltering, KeyPart, Query, Source, Template};

use crate::constraint::{MeasurementSource, RangeConstraint};

const MAX_MONITORS: usize = 100;
/// The min lateness of a stream that needs probes. A probe's answer must arrive within the lateness, and takes about
/// half this long through Kafka.
const MIN_LATENESS: Duration = Duration::from_secs(1);

/// Why edges may not filter a stream. The API shows the message to users.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnfilteredReason {
    #[error("it has thinning = NEVER")]
    Disabled,
    #[error("no monitor reads it")]
    Unmonitored,
    #[error("other statements read it too; WITH (thinning = ALWAYS) lets them miss readings")]
    OtherReaders,
    #[error("it has no time column, so a reading cannot be sent later than it was taken")]
    NoTimeColumn,
    #[error("more than {MAX_MONITORS} monitors read it")]
    TooManyMonitors,
    #[error("the monitor `{0}` has WHERE, LOOKUP or an expression in its key")]
    MonitorSkipsEvents(Text),
    #[error("the monitor `{0}` tells objects apart by other columns than an earlier one does")]
    DifferentObjectColumns(Text),
    #[error("a constraint on a difference needs a lateness of {MIN_LATENESS} or more, for the answers to probes")]
    LatenessTooShort,
}

/// One monitor that reads the stream.
#[derive(Debug)]
struct MonitorEntry {
    template: Arc<Template>,
    measurement_source: MeasurementSource,
    /// The index in an object's identity of the monitor's `PER` column, which has the object's name.
    per: usize,
}

/// Identifies a constraint, by the index of its monitor and its index in that monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConstraintId {
    monitor: usize,
    band: usize,
}

/// What the edge controller needs to know about a stream that may be filtered, and about its monitors. The catalog
/// builds it with `of`, and it holds until the stream or its readers change.
#[derive(Debug)]
pub struct FilterPolicy {
    pub schema: Arc<Schema>,
    /// The stream's lateness, which is also the time that a probe and its answer have.
    pub lateness: Duration,
    /// The max event time for which one filter holds.
    pub heartbeat: Duration,
    /// The columns whose values are an object's identity, in ascending order.
    identity_columns: Vec<usize>,
    monitors: Vec<MonitorEntry>,
}

impl FilterPolicy {
    /// `monitors` has the name and query of each monitor of the stream. `readers` counts all statements that read the
    /// stream, including those monitors.
    pub fn of<'a>(
        stream: StreamId,
        source: &Source,
        monitors: impl Iterator<Item = (&'a str, &'a Query)>,
        readers: usize,
    ) -> Result<Self, UnfilteredReason> {
        let schema = source.schema.clone();
        let lateness = source.min_lateness();
        let heartbeat = source.heartbeat;
        let mut policy = Self { schema, lateness, heartbeat, identity_columns: Vec::new(), monitors: Vec::new() };
        if source.edge_filtering == EdgeFiltering::Never {
            return Err(UnfilteredReason::Disabled);
        }
        for (name, query) in monitors {
            policy.add_monitor(stream, name, query)?;
        }
        if policy.monitors.is_empty() {
            return Err(UnfilteredReason::Unmonitored);
        }
        if policy.monitors.len() < readers && source.edge_filtering == EdgeFiltering::Auto {
            return Err(UnfilteredReason::OtherReaders);
        }
        if source.schema.time.is_none() {
            return Err(UnfilteredReason::NoTimeColumn);
        }
        if policy.has_differences() && lateness < MIN_LATENESS {
            return Err(UnfilteredReason::LatenessTooShort);
        }
        Ok(policy)
    }

    /// Adds a monitor, unless it rules out filtering.
    fn add_monitor(&mut self, stream: StreamId, name: &str, query: &Query) -> Result<(), UnfilteredReason> {
        let Some(monitor) = query.template.monitor() else { return Ok(()) };
        let member = &query.template.patterns[0].members[0];
        let identity = Vec::from_iter(BTreeSet::from_iter(
            member.key.iter().flat_map(|part| part.columns()).copied().chain([monitor.per]),
        ));
        if self.monitors.len() == MAX_MONITORS {
            return Err(UnfilteredReason::TooManyMonitors);
        }
        let skips_events = member.input.id != stream || !member.conjuncts.is_empty() || !member.attachments.is_empty();
        // Several values of a column may give one key, and an edge knows only columns.
        if skips_events || member.key.iter().any(|part| matches!(part, KeyPart::Computed(_))) {
            return Err(UnfilteredReason::MonitorSkipsEvents(name.into()));
        }
        if !self.monitors.is_empty() && identity != self.identity_columns {
            return Err(UnfilteredReason::DifferentObjectColumns(name.into()));
        }
        self.identity_columns = identity;
        let per = self.identity_columns.partition_point(|&column| column < monitor.per);
        self.monitors.push(MonitorEntry {
            template: query.template.clone(),
            measurement_source: MeasurementSource::of(query, monitor.value),
            per,
        });
        Ok(())
    }

    /// Whether some constraint is on the difference of two objects. Only such constraints need probes.
    pub fn has_differences(&self) -> bool {
        let monitors = self.monitors.iter().filter_map(|entry| entry.template.monitor());
        monitors.flat_map(|monitor| &monitor.bands).any(|band| band.objects.len() == 2)
    }

    pub(crate) fn column_name(&self, column: usize) -> String {
        self.schema.columns[column].name.to_string()
    }

    /// The names of the columns that identify an object.
    pub fn object_columns(&self) -> Vec<String> {
        self.identity_columns.iter().map(|&column| self.column_name(column)).collect()
    }

    /// The names of the columns that the monitors constrain.
    pub fn value_columns(&self) -> BTreeSet<String> {
        self.monitors.iter().map(|entry| self.column_name(entry.measurement_source.column)).collect()
    }

    /// The names of the columns that give the spread of those values' noise.
    pub fn spread_columns(&self) -> BTreeSet<String> {
        self.monitors
            .iter()
            .filter_map(|entry| Some(self.column_name(entry.measurement_source.spread_column()?)))
            .collect()
    }

    /// The identity of the event's object. `None` if part of it is null, since no monitor takes such an event.
    pub(crate) fn identity_of(&self, event: &[Value]) -> Option<Key> {
        self.identity_columns
            .iter()
            .map(|&column| Some(event[column].clone()).filter(|value| !value.is_null()))
            .collect()
    }

    /// The identity in the form that messages to edges use.
    pub(crate) fn object(&self, identity: &Key) -> Object {
        self.object_columns().into_iter().zip(identity.iter().map(surmise_format::as_json)).collect()
    }

    /// Each constraint that applies to the object, with the identities of the constraint's one or two objects, in
    /// order.
    pub(crate) fn constraints_of<'a>(
        &'a self,
        identity: &'a Key,
    ) -> impl Iterator<Item = (ConstraintId, Vec<Key>)> + 'a {
        let monitors = self.monitors.iter().enumerate();
        let monitors = monitors.filter_map(|(index, entry)| Some((index, entry.per, entry.template.monitor()?)));
        monitors.flat_map(move |(monitor_index, per, monitor)| {
            let identity_with_name = move |name: &Value| {
                let mut other = identity.clone();
                other[per] = name.clone();
                other
            };
            let each = monitor.each_bands.iter().map(|&band| (band, vec![identity.clone()]));
            let named = monitor.bands_naming(&identity[per]);
            let named =
                named.map(move |band| (band, monitor.bands[band].objects.iter().map(identity_with_name).collect()));
            each.chain(named).map(move |(band, objects)| (ConstraintId { monitor: monitor_index, band }, objects))
        })
    }

    /// Where the constraint's monitor finds a measurement in an event.
    pub(crate) fn measurement_source(&self, constraint_id: ConstraintId) -> &MeasurementSource {
        &self.monitors[constraint_id.monitor].measurement_source
    }

    /// The bounds and confidence of a constraint.
    pub(crate) fn constraint(&self, constraint_id: ConstraintId) -> Option<RangeConstraint> {
        let monitor = self.monitors[constraint_id.monitor].template.monitor()?;
        Some(RangeConstraint::of(&monitor.bands[constraint_id.band], self.measurement_source(constraint_id)))
    }
}
