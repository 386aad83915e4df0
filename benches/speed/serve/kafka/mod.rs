//! The sections that measure a cluster from one Kafka topic to another, with exactly-once delivery.

mod avro;
mod backlog;
mod cluster;
mod flink;
pub(crate) mod latency;
pub(crate) mod nodes;
mod relay;
mod script;
mod subscriber;
pub(crate) mod throughput;
mod topic;
