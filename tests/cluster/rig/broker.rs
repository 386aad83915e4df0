//! Kafka brokers for tests: the one that most tests share, and private brokers for tests that stop or reconfigure one.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Child, Command, Stdio};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::proxy::Proxy;
use crate::support::{Finished, Scratch, eventually};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka");
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs `scripts/kafka`, and returns what it prints.
fn kafka_script(action: &str, variables: &[(&str, &str)]) -> String {
    let finished = Finished::from(Command::new(SCRIPT).arg(action).envs(variables.iter().copied()).output().unwrap());
    assert_eq!(finished.status, Some(0), "scripts/kafka {action} failed: {}", finished.stderr);
    finished.stdout.trim_end().to_owned()
}

/// Waits for an admin request by polling it, since the tests have no async runtime.
fn block_on<T>(request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    eventually("Kafka's answer", || match request.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(response) => Some(response),
        Poll::Pending => None,
    })
}

/// The address of a running broker, with the administrative calls that tests make on it.
#[derive(Clone)]
pub(crate) struct Broker {
    pub(crate) address: String,
    /// The client settings with which to log in. They are empty if the broker needs no login.
    pub(crate) login: Vec<(&'static str, String)>,
}

impl Broker {
    /// The broker that `KAFKA_BROKERS` names.
    pub(crate) fn shared() -> Self {
        let address = std::env::var("KAFKA_BROKERS").unwrap_or_default();
        assert!(
            !address.is_empty(),
            "this test needs Kafka: run scripts/test, which starts a broker, or set KAFKA_BROKERS to one's address"
        );
        let broker = Self { address, login: Vec::new() };
        if let Err(error) = broker.admin().inner().fetch_metadata(None, REQUEST_TIMEOUT) {
            panic!("KAFKA_BROKERS names {}, but no broker answers there: {error}", broker.address);
        }
        broker
    }

    pub(super) fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("reconnect.backoff.max.ms", "500");
        for (key, value) in &self.login {
            config.set(*key, value);
        }
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client_config().create().unwrap()
    }

    /// Runs a program of `tests/cluster/java`, which uses Kafka's own client, with `input` as its standard input.
    pub(crate) fn run_java(&self, program: &str, input: &str) {
        let scratch = Scratch::with(&[("input", input)]);
        let source = format!("{}/tests/cluster/java/{program}.java", env!("CARGO_MANIFEST_DIR"));
        let output = Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-cp", &kafka_script("classpath", &[]), &source, &self.address])
            .stdin(File::open(scratch.join("input")).unwrap())
            .output();
        let finished = Finished::from(output.unwrap());
        assert_eq!(finished.status, Some(0), "{program}.java, which needs a JDK, failed: {}", finished.stderr);
    }

    pub(crate) fn create_topic(&self, topic: &str, partitions: i32) {
        self.create_topic_with(topic, partitions, &[]);
    }

    pub(crate) fn create_topic_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(topic, partitions, TopicReplication::Fixed(-1)) };
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    /// Raises the topic's number of partitions to `partitions`.
    pub(crate) fn grow_topic(&self, topic: &str, partitions: i32) {
        let new = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin().create_partitions([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    fn await_partitions(&self, topic: &str, partitions: i32) {
        eventually("the change of partitions", || (self.offsets(topic).len() == partitions as usize).then_some(()));
    }

    /// Removes all that the topic holds, as retention might.
    pub(crate) fn delete_records(&self, topic: &str) {
        let mut ends = TopicPartitionList::new();
        for (partition, range) in (0..).zip(self.offsets(topic)) {
            ends.add_partition_offset(topic, partition, Offset::Offset(range.end)).unwrap();
        }
        let outcomes = block_on(self.admin().delete_records(&ends, &AdminOptions::new())).unwrap();
        for outcome in outcomes.elements() {
            outcome.error().unwrap();
        }
    }

    pub(crate) fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, 0);
    }

    pub(super) fn delete_topics(&self, prefix: &str) {
        let admin = self.admin();
        let metadata = admin.inner().fetch_metadata(None, REQUEST_TIMEOUT).unwrap();
        let names = metadata.topics().iter().map(|topic| topic.name());
        let matching: Vec<_> = names.filter(|name| name.starts_with(prefix)).collect();
        _ = block_on(admin.delete_topics(&matching, &AdminOptions::new()));
    }

    /// The offsets that a consumer group has committed for the topic's partitions.
    pub(crate) fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let consumer: BaseConsumer = self.client_config().set("group.id", group).create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(topic, 0, self.offsets(topic).len() as i32 - 1);
        let committed = consumer.committed_offsets(partitions, REQUEST_TIMEOUT).unwrap();
        committed.elements().iter().map(|element| element.offset().to_raw().filter(|offset| *offset >= 0)).collect()
    }

    /// The offsets that each partition holds, open transactions included. A missing topic has no partitions.
    pub(crate) fn offsets(&self, topic: &str) -> Vec<std::ops::Range<i64>> {
        let consumer: BaseConsumer = self.client_config().set("isolation.level", "read_uncommitted").create().unwrap();
        eventually(&format!("the offsets of {topic}"), || {
            let count = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT).ok()?.topics()[0].partitions().len();
            let offsets = |partition| consumer.fetch_watermarks(topic, partition, REQUEST_TIMEOUT).ok();
            (0..count as i32).map(|partition| offsets(partition).map(|(low, high)| low..high)).collect()
        })
    }
}

/// A broker that one test starts with `scripts/kafka`. It stops when it is dropped.
pub(crate) struct PrivateBroker {
    pub(crate) broker: Broker,
    directory: PathBuf,
    /// A shell that stops the broker when its standard input closes, which happens even if the tests are killed.
    stopper: Child,
    _scratch: Scratch,
}

impl PrivateBroker {
    /// Starts a broker. If there is a password, the broker accepts only SCRAM over TLS.
    pub(crate) fn start(password: Option<&str>) -> Self {
        Self::launch(password, None)
    }

    /// Starts a broker, and a proxy for it. A client that first connects to the proxy makes all its connections there.
    pub(crate) fn start_with_proxy() -> (Self, Proxy) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let kafka = Self::launch(None, Some(("KAFKA_PROXY", &listener.local_addr().unwrap().to_string())));
        let proxy = Proxy::start(listener, kafka.second_address());
        (kafka, proxy)
    }

    /// Starts a broker that refuses most topic configs, and that takes `OAUTHBEARER` at its second address.
    pub(crate) fn start_hosted() -> Self {
        let policy = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/java/HostedPolicy.java");
        Self::launch(None, Some(("KAFKA_TOPIC_POLICY", policy)))
    }

    pub(crate) fn second_address(&self) -> SocketAddr {
        let first: SocketAddr = self.broker.address.parse().unwrap();
        SocketAddr::new(first.ip(), first.port() + 2)
    }

    fn launch(password: Option<&str>, variable: Option<(&str, &str)>) -> Self {
        let scratch = Scratch::with(&[]);
        let directory = scratch.join("broker");
        let stopper = Command::new("sh")
            .args(["-c", r#"read -r _; exec "$0" stop"#, SCRIPT])
            .env("KAFKA_DIR", &directory)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let login = password.into_iter().flat_map(|password| {
            [
                ("security.protocol", "SASL_SSL".to_owned()),
                ("ssl.ca.location", directory.join("certificate.pem").display().to_string()),
                ("sasl.mechanism", "SCRAM-SHA-512".to_owned()),
                ("sasl.username", "surmise".to_owned()),
                ("sasl.password", password.to_owned()),
            ]
        });
        let variables = [("KAFKA_DIR", directory.to_str().unwrap()), ("KAFKA_SCRAM_PASSWORD", password.unwrap_or(""))];
        let variables = Vec::from_iter(variables.into_iter().chain(variable));
        let broker = Broker { address: kafka_script("start", &variables), login: login.collect() };
        Self { broker, directory, stopper, _scratch: scratch }
    }

    /// Runs `scripts/kafka` on this broker.
    pub(crate) fn script(&self, action: &str) {
        kafka_script(action, &[("KAFKA_DIR", self.directory.to_str().unwrap())]);
    }

    /// Writes all the broker's data to a gzipped tar file.
    pub(crate) fn pack(&self, archive: &Path) {
        self.script("halt");
        self.tar("-czf", archive);
        self.script("resume");
    }

    /// Replaces the broker's data with an archive that `pack` wrote.
    pub(crate) fn unpack(&self, archive: &Path) {
        self.script("halt");
        fs::remove_dir_all(self.directory.join("data")).unwrap();
        self.tar("-xzf", archive);
        self.script("resume");
    }

    fn tar(&self, action: &str, archive: &Path) {
        let status = Command::new("tar").arg(action).arg(archive).arg("data").current_dir(&self.directory).status();
        assert!(status.unwrap().success(), "tar {action} {} failed", archive.display());
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let id = fs::read_to_string(self.directory.join("pid")).unwrap().trim().parse().unwrap();
        kill(Pid::from_raw(id), signal).unwrap();
    }
}

impl Drop for PrivateBroker {
    fn drop(&mut self) {
        // `wait` closes the shell's standard input, which makes it stop the broker.
        _ = self.stopper.wait();
    }
}
