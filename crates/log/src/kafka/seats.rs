//! One consumer group deals out the seats, as the partitions of a topic that stays empty.
//! It only says who should work. That two never do is up to the fencing of their writers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, TopicPartitionList};

use super::brokers::Brokers;
use super::client::{Context, Heartbeat, create, spawn, unavailable};
use super::layout::Layout;
use crate::{LogError, Usher};

#[derive(Default)]
pub(super) struct Held {
    seats: Mutex<BTreeSet<u32>>,
    pub(super) member: Heartbeat,
    /// Why the group will not have this node.
    pub(super) fault: Mutex<Option<String>>,
}

impl Held {
    /// A member that hangs would not hear that it has lost them.
    pub(super) fn contains(&self, seat: u32) -> bool {
        self.seats.lock().contains(&seat) && !self.member.has_stopped()
    }

    fn remove(&self, seats: &[u32]) {
        self.seats.lock().retain(|seat| !seats.contains(seat));
    }
}

struct Member {
    context: Context,
    held: Arc<Held>,
    usher: Arc<dyn Usher>,
    seats: u32,
}

impl Member {
    fn seats_in(&self, list: &TopicPartitionList) -> Vec<u32> {
        list.elements().iter().map(|element| element.partition() as u32).filter(|&seat| seat < self.seats).collect()
    }

    fn give_up(&self, seats: &[u32], are_lost: bool) {
        if are_lost {
            self.held.remove(seats);
        }
        self.usher.give_up(seats, are_lost);
        self.held.remove(seats);
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            self.give_up(&self.seats_in(list), consumer.assignment_lost());
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            *self.held.fault.lock() = None;
            _ = consumer.pause(list);
            let seats = self.seats_in(list);
            self.held.seats.lock().extend(&seats);
            self.usher.take(&seats);
        }
    }
}

/// Stays in the group until the log is closed. The receiver is cut off once the node has left.
pub(super) fn join(
    brokers: &Arc<Brokers>,
    layout: &Arc<Layout>,
    held: &Arc<Held>,
    usher: Arc<dyn Usher>,
) -> Result<Receiver<()>, LogError> {
    let (brokers, layout, held) = (brokers.clone(), layout.clone(), held.clone());
    let config = brokers.settings.for_member();
    let subscribe = move || {
        let member = Member {
            context: Context::default(),
            held: held.clone(),
            usher: usher.clone(),
            seats: layout.shape.cells(),
        };
        let consumer: BaseConsumer<Member> = create(&config, member)?;
        consumer.subscribe(&[&layout.seats]).map_err(unavailable).map(|()| consumer)
    };
    let (mut consumer, (left, has_left)) = (subscribe()?, channel());
    spawn("kafka-seats", move || {
        while !brokers.is_closed() {
            // Unlike a poll, this needs an answer from the client's own thread.
            if consumer.assignment().is_ok() {
                consumer.context().held.member.beat();
            }
            let Some(Err(error)) = consumer.poll(Duration::from_millis(100)) else { continue };
            let is_outage = matches!(
                error.rdkafka_error_code(),
                Some(Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve)
            );
            if matches!(
                error.rdkafka_error_code(),
                Some(Code::InvalidSessionTimeout | Code::GroupAuthorizationFailed | Code::InconsistentGroupProtocol)
            ) {
                *consumer.context().held.fault.lock() =
                    Some(format!("the group that deals out the cells refuses this node: {error}"));
            }
            if !is_outage {
                tracing::warn!(%error, "the group that deals out the cells reports an error");
            }
            if consumer.client().fatal_error().is_some() {
                let seats = Vec::from_iter(0..consumer.context().seats);
                consumer.context().give_up(&seats, true);
                std::thread::sleep(Duration::from_secs(1));
                consumer = subscribe().unwrap_or(consumer);
            }
        }
        drop(consumer);
        drop(left);
    })?;
    Ok(has_left)
}
