//! Whether a stream may be thinned, and what its monitors then ask of each object.

use std::collections::BTreeSet;
use std::sync::Arc;

use surmise_edge::Object;
use surmise_event::{Duration, Key, Schema, StreamId, Text, Value};
use surmise_lang::plan::{Query, Source, Template, Thinning};

use crate::chance::{Gauge, Test};

const MOST_MONITORS: usize = 100;
/// A probe's answer must be in time, and takes about half as long through Kafka.
const LEAST_LATENESS: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unthinned {
    #[error("it has thinning = NEVER")]
    Forbidden,
    #[error("no monitor reads it")]
    Unmonitored,
    #[error("other statements read it too; WITH (thinning = ALWAYS) lets them miss readings")]
    Shared,
    #[error("it has no time column, so a reading cannot be sent later than it was taken")]
    Untimed,
    #[error("more than {MOST_MONITORS} monitors read it")]
    Crowded,
    #[error("the monitor `{0}` has WHERE or START FROM")]
    Selective(Text),
    #[error("the monitor `{0}` tells objects apart by other columns than an earlier one does")]
    OtherObjects(Text),
    #[error("a constraint on a difference needs a lateness of {LEAST_LATENESS} or more, for the answers to probes")]
    Hurried,
}

/// One monitor.
#[derive(Debug)]
struct Client {
    template: Arc<Template>,
    gauge: Gauge,
    /// Where an object's identity has its name.
    per: usize,
}

/// One constraint of one monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    client: usize,
    band: usize,
}

#[derive(Debug)]
pub struct Charter {
    pub schema: Arc<Schema>,
    pub lateness: Duration,
    pub heartbeat: Duration,
    /// The columns whose values are an object's identity.
    identity: Vec<usize>,
    clients: Vec<Client>,
}

impl Charter {
    /// `readers` counts all that read the stream, these monitors among them.
    pub fn of<'a>(
        (stream, source): (StreamId, &Source),
        monitors: impl Iterator<Item = (&'a str, &'a Query)>,
        readers: usize,
    ) -> Result<Self, Unthinned> {
        let (schema, lateness, heartbeat) = (source.schema.clone(), source.lateness, source.heartbeat);
        let mut charter = Self { schema, lateness, heartbeat, identity: Vec::new(), clients: Vec::new() };
        if source.thinning == Thinning::Never {
            return Err(Unthinned::Forbidden);
        }
        monitors.into_iter().try_for_each(|(name, query)| charter.admit(stream, name, query))?;
        match charter.clients.len() {
            0 => Err(Unthinned::Unmonitored),
            count if count < readers && source.thinning == Thinning::Auto => Err(Unthinned::Shared),
            _ if source.schema.time.is_none() => Err(Unthinned::Untimed),
            _ if charter.has_differences() && lateness < LEAST_LATENESS => Err(Unthinned::Hurried),
            _ => Ok(charter),
        }
    }

    fn admit(&mut self, stream: StreamId, name: &str, query: &Query) -> Result<(), Unthinned> {
        let Some(monitor) = query.template.monitor() else { return Ok(()) };
        let member = &query.template.patterns[0].members[0];
        let identity = Vec::from_iter(BTreeSet::from_iter(member.key.iter().copied().chain([monitor.per])));
        match self.clients.len() {
            MOST_MONITORS => return Err(Unthinned::Crowded),
            _ if member.input.id != stream || !member.conjuncts.is_empty() || !member.attachments.is_empty() => {
                return Err(Unthinned::Selective(name.into()));
            }
            1.. if identity != self.identity => return Err(Unthinned::OtherObjects(name.into())),
            _ => self.identity = identity,
        }
        let per = self.identity.partition_point(|&column| column < monitor.per);
        self.clients.push(Client { template: query.template.clone(), gauge: Gauge::of(query, monitor.value), per });
        Ok(())
    }

    /// Only those need probes.
    pub fn has_differences(&self) -> bool {
        let monitors = self.clients.iter().filter_map(|client| client.template.monitor());
        monitors.flat_map(|monitor| &monitor.bands).any(|band| band.objects.len() == 2)
    }

    pub(crate) fn name_of(&self, column: usize) -> String {
        self.schema.columns[column].name.to_string()
    }

    pub fn object_columns(&self) -> Vec<String> {
        self.identity.iter().map(|&column| self.name_of(column)).collect()
    }

    pub fn value_columns(&self) -> BTreeSet<String> {
        self.clients.iter().map(|client| self.name_of(client.gauge.column)).collect()
    }

    pub fn spread_columns(&self) -> BTreeSet<String> {
        self.clients.iter().filter_map(|client| Some(self.name_of(client.gauge.spread_column()?))).collect()
    }

    /// `None` if it has a null, so that no monitor takes the event.
    pub(crate) fn identity_of(&self, event: &[Value]) -> Option<Key> {
        self.identity.iter().map(|&column| Some(event[column].clone()).filter(|value| !value.is_null())).collect()
    }

    pub(crate) fn object(&self, identity: &Key) -> Object {
        self.object_columns().into_iter().zip(identity.iter().map(surmise_format::as_json)).collect()
    }

    /// Each rule that concerns the object, with the identities of all that it concerns there.
    pub(crate) fn rules_of<'a>(&'a self, identity: &'a Key) -> impl Iterator<Item = (Rule, Vec<Key>)> + 'a {
        let monitors = self.clients.iter().enumerate();
        let monitors = monitors.filter_map(|(place, client)| Some((place, client.per, client.template.monitor()?)));
        monitors.flat_map(move |(client, per, monitor)| {
            let renamed = move |name: &Value| {
                let mut other = identity.clone();
                other[per] = name.clone();
                other
            };
            let each = monitor.each.iter().map(|&band| (band, vec![identity.clone()]));
            let named = monitor.naming(&identity[per]);
            let named = named.map(move |band| (band, monitor.bands[band].objects.iter().map(renamed).collect()));
            each.chain(named).map(move |(band, objects)| (Rule { client, band }, objects))
        })
    }

    pub(crate) fn gauge(&self, rule: Rule) -> &Gauge {
        &self.clients[rule.client].gauge
    }

    pub(crate) fn test(&self, rule: Rule) -> Option<Test> {
        Some(Test::of(&self.clients[rule.client].template.monitor()?.bands[rule.band], self.gauge(rule)))
    }
}
