//! The Kafka broker that a section runs on, with the few administrative calls that the benchmark needs.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::wait_until;
use crate::PROJECT;
use crate::bench::Bench;
use crate::usage::cpu_seconds_of;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Broker {
    pub(super) address: String,
    /// The broker's directory, if the benchmark started the broker and so must stop it.
    directory: Option<PathBuf>,
    /// The broker's process, if it is known.
    pid: Option<u32>,
}

/// A name for a topic or a cluster that nothing else on the broker has.
pub(super) fn unique_name() -> String {
    format!("surmise-bench-{:016x}", fastrand::u64(..))
}

/// The process of the broker that `scripts/kafka` runs in `directory`, if that broker has this address.
fn pid_in(directory: &Path, address: &str) -> Option<u32> {
    let read = |name| fs::read_to_string(directory.join(name)).ok();
    read("address").filter(|found| found.trim_end() == address)?;
    read("pid")?.trim_end().parse().ok()
}

/// Runs `scripts/kafka`, and returns what it prints.
fn kafka_script(action: &str, directory: &Path) -> Result<String> {
    let output = Command::new(format!("{PROJECT}/scripts/kafka")).arg(action).env("KAFKA_DIR", directory).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

impl Broker {
    /// Uses the broker that `KAFKA_BROKERS` names, or else starts a new one.
    pub(super) fn find(bench: &Bench) -> Result<Self> {
        if let Some(address) = env::var("KAFKA_BROKERS").ok().filter(|address| !address.is_empty()) {
            let pid = env::var_os("KAFKA_DIR").and_then(|directory| pid_in(directory.as_ref(), &address));
            return Ok(Self { address, directory: None, pid });
        }
        let directory = bench.path("broker");
        let address = kafka_script("start", &directory)?;
        Ok(Self { pid: pid_in(&directory, &address), address, directory: Some(directory) })
    }

    /// Returns the broker's CPU seconds during `work` if its process is known, and the result of `work`.
    pub(super) fn cpu_seconds_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(Option<f64>, T)> {
        let so_far = || self.pid.map(cpu_seconds_of).transpose();
        let before = so_far()?;
        let result = work()?;
        Ok((so_far()?.zip(before).map(|(after, before)| after - before), result))
    }

    pub(super) fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("socket.nagle.disable", "true");
        config
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.client_config().create()?)
    }

    pub(super) fn create_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        let admin = self.admin()?;
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
        for outcome in block_on(admin.create_topics([&new], &AdminOptions::new()))? {
            outcome.map_err(|(_, code)| anyhow!("cannot create the topic {topic}: {code}"))?;
        }
        let has_leader = |partition| admin.inner().fetch_watermarks(topic, partition, REQUEST_TIMEOUT).is_ok();
        wait_until("the new topic", || Ok((0..partitions).all(has_leader)))
    }

    pub(super) fn delete_topics(&self, prefix: &str) -> Result<()> {
        let admin = self.admin()?;
        let metadata = admin.inner().fetch_metadata(None, REQUEST_TIMEOUT)?;
        let names = metadata.topics().iter().map(|topic| topic.name());
        let names = Vec::from_iter(names.filter(|name| name.starts_with(prefix)));
        block_on(admin.delete_topics(&names, &AdminOptions::new()))?;
        Ok(())
    }

    /// A consumer of the committed records of the whole topic, from its start.
    pub(super) fn consumer(&self, topic: &str) -> Result<BaseConsumer> {
        let consumer: BaseConsumer = (self.client_config())
            .set("isolation.level", "read_committed")
            .set("group.id", format!("{topic}.reader"))
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // By default a full queue stops fetching for a second, and a long queue outgrows the CPU's cache.
            .set("fetch.queue.backoff.ms", "10")
            .set("queued.max.messages.kbytes", "4096")
            .create()?;
        let mut partitions = TopicPartitionList::new();
        for found in consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?.topics() {
            for partition in found.partitions() {
                partitions.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
            }
        }
        consumer.assign(&partitions)?;
        Ok(consumer)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.directory.as_ref().map(|directory| kafka_script("stop", directory)) {
            eprintln!("The broker may still be running: {error}");
        }
    }
}
