//! A cluster with default settings on topics of its own. It publishes events to the cluster, and measures the nodes'
//! work and the arrival of the rows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::broker::Broker;
use super::rows::{Row, ensure_same};
use super::server::Server;
use super::{TIMEOUT, wait_until};
use crate::bench::Bench;
use crate::usage::cpu_seconds_of;
use crate::workload::Workload;

/// The number of partitions of the topic of quotes.
pub(super) const PARTITIONS: usize = 4;

/// Running nodes and their topics. Dropping it kills the nodes and deletes the topics.
pub(super) struct Cluster<'a> {
    broker: &'a Broker,
    name: String,
    nodes: Vec<Server>,
}

/// The counters of one node, or their growth over a measurement.
#[derive(Clone, Copy)]
pub(super) struct NodeCounters {
    pub(super) cpu_seconds: f64,
    /// The events that its dispatchers have handled.
    pub(super) decoded: f64,
    /// The events that its cells have handled.
    pub(super) matched: f64,
    pub(super) transactions: f64,
}

/// What was measured from the start of publishing until the last row.
pub(super) struct PublishOutcome {
    /// The work of each node.
    pub(super) work: Vec<NodeCounters>,
    pub(super) started: Instant,
    /// The rows, in the order in which a `read_committed` consumer got them.
    pub(super) rows: Vec<Row>,
    /// When each of `rows` arrived.
    pub(super) arrivals: Vec<Instant>,
}

impl<'a> Cluster<'a> {
    /// Starts the nodes, and waits until they share the cells evenly.
    pub(super) fn start(bench: &Bench, broker: &'a Broker, nodes: usize) -> Result<Self> {
        let mut cluster = Self { broker, name: format!("surmise-bench-{:016x}", fastrand::u64(..)), nodes: Vec::new() };
        broker.create_topic(&cluster.source(), PARTITIONS as i32)?;
        for node in (0..nodes).map(|index| format!("{}-{index}", cluster.name)) {
            let flags = ["--kafka", &broker.address, "--cluster", &cluster.name, "--node-name", &node];
            cluster.nodes.push(Server::start(bench, &bench.path(&node), &flags)?);
        }
        wait_until("the nodes to share the cells evenly", || {
            let view = cluster.nodes[0].get_json("/v1/cluster")?;
            let all = |part: &str| view[part].as_array().cloned().unwrap_or_default();
            let is_even = all("nodes").iter().all(|node| node["cells"] == all("cells").len() / nodes);
            Ok(all("nodes").len() == nodes && is_even && all("cells").iter().all(|cell| cell["state"] == "running"))
        })?;
        Ok(cluster)
    }

    /// The name of the topic of quotes.
    pub(super) fn source(&self) -> String {
        format!("{}.quotes", self.name)
    }

    /// Creates the stream and the subscriptions, and waits until the cells have them.
    pub(super) fn create(&self, workload: &Workload, subscriptions: &str) -> Result<()> {
        self.nodes[0].create(&(super::stream_on(workload, &self.source()) + subscriptions))?;
        self.nodes[0].await_no_lag()
    }

    /// Each node's counters since it started.
    pub(super) fn work(&self) -> Result<Vec<NodeCounters>> {
        let work = |node: &Server| {
            Ok(NodeCounters {
                cpu_seconds: cpu_seconds_of(node.pid())?,
                decoded: node.metric("events_dispatched_total")?,
                matched: node.metric("cell_events_total")?,
                transactions: node.metric("commit_duration_seconds_count")?,
            })
        };
        self.nodes.iter().map(work).collect()
    }

    /// Makes all the events visible to the nodes at once, by publishing them in one transaction.
    pub(super) fn publish_at_once(&self, events: &[String], wanted: &[Row]) -> Result<PublishOutcome> {
        let producer: BaseProducer = self.broker.client_config().set("transactional.id", self.source()).create()?;
        producer.init_transactions(TIMEOUT)?;
        producer.begin_transaction()?;
        let topic = self.source();
        events.iter().enumerate().try_for_each(|(index, event)| send(&producer, &topic, index, event))?;
        producer.flush(TIMEOUT)?;
        self.observe(wanted, |_| Ok(producer.commit_transaction(TIMEOUT)?))
    }

    /// Publishes `rate` events a second. The event at `index` is due `index / rate` seconds after the start.
    pub(super) fn publish_steadily(&self, events: &[String], rate: f64, wanted: &[Row]) -> Result<PublishOutcome> {
        // An idempotent producer that lingers less would take a core, and half of the broker's requests.
        let producer: BaseProducer = self.broker.client_config().set("linger.ms", "20").create()?;
        let topic = self.source();
        self.observe(wanted, |started| {
            let mut sent = 0;
            while sent < events.len() {
                let due = events.len().min((started.elapsed().as_secs_f64() * rate) as usize);
                (sent..due).try_for_each(|index| send(&producer, &topic, index, &events[index]))?;
                sent = due;
                producer.poll(Duration::from_millis(1));
            }
            Ok(producer.flush(TIMEOUT)?)
        })
    }

    /// Calls `publish` with the start time, while a consumer collects rows. Returns once the wanted rows have come, and
    /// fails if there are any others.
    fn observe(&self, wanted: &[Row], publish: impl FnOnce(Instant) -> Result<()>) -> Result<PublishOutcome> {
        let consumer = self.broker.consumer(&format!("{}.matches", self.name))?;
        // The pause lets the consumer start fetching before the first row.
        sleep(Duration::from_secs(1));
        let before = self.work()?;
        let has_failed = AtomicBool::new(false);
        let started = Instant::now();
        let consume = || {
            let mut records = Vec::new();
            let mut arrivals = Vec::new();
            while arrivals.len() < wanted.len() && !has_failed.load(Ordering::Relaxed) {
                ensure!(started.elapsed() < TIMEOUT, "{} of {} rows came", arrivals.len(), wanted.len());
                if let Some(record) = consumer.poll(Duration::from_millis(100)) {
                    records.extend_from_slice(record?.payload().unwrap_or_default());
                    arrivals.push(Instant::now());
                }
            }
            Ok((records, arrivals))
        };
        let (records, arrivals) = scope(|scope| {
            let subscriber = scope.spawn(consume);
            publish(started).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
            subscriber.join().map_err(|_| anyhow!("the subscriber panicked"))?
        })?;
        self.nodes[0].await_no_lag()?;
        let difference = |(now, then): (NodeCounters, NodeCounters)| NodeCounters {
            cpu_seconds: now.cpu_seconds - then.cpu_seconds,
            decoded: now.decoded - then.decoded,
            matched: now.matched - then.matched,
            transactions: now.transactions - then.transactions,
        };
        let work = self.work()?.into_iter().zip(before).map(difference).collect();
        let rows: Vec<Row> = serde_json::Deserializer::from_slice(&records).into_iter().collect::<Result<_, _>>()?;
        ensure_same(&rows, wanted)?;
        ensure!(consumer.poll(Duration::from_millis(500)).is_none(), "the cluster gave more rows than `surmise run`");
        Ok(PublishOutcome { work, started, rows, arrivals })
    }

    /// Kills the nodes. The topics stay until the cluster is dropped.
    pub(super) fn kill_nodes(&mut self) {
        self.nodes.clear();
    }
}

/// Sends the event to the partitions in round-robin order, and waits while the producer's queue is full.
fn send(producer: &BaseProducer, topic: &str, index: usize, event: &str) -> Result<()> {
    loop {
        match producer.send(BaseRecord::<(), _>::to(topic).partition((index % PARTITIONS) as i32).payload(event)) {
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                producer.poll(Duration::from_millis(1));
            }
            outcome => return Ok(outcome.map_err(|(error, _)| error)?),
        }
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.kill_nodes();
        _ = self.broker.delete_topics(&self.name);
    }
}
