//! Assigns the task slots to nodes. Each slot is a partition of an empty `seats` topic, and one consumer group shares
//! those out. The group only says which node should work. Fencing of the writers is what keeps two from committing.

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
use super::client::{Heartbeat, KafkaContext, create};
use super::threads::spawn;
use crate::{LogError, RebalanceListener, WriterScope};

/// The task slots that this node holds. The group's thread updates them, and writers check them as they commit.
#[derive(Default)]
pub(super) struct Assignment {
    task_slots: Mutex<BTreeSet<u32>>,
    /// The topic to subscribe to, and its number of task slots. Any further partitions are ignored.
    seats: Mutex<(Arc<str>, u32)>,
    /// Beats for as long as the group's consumer responds.
    pub(super) heartbeat: Heartbeat,
    /// Why the group refuses this node, if it does.
    pub(super) fault: Mutex<Option<String>>,
}

impl Assignment {
    /// Fails unless this node holds the task slot of `scope`. A hung consumer would not learn of a lost slot, so it is
    /// taken to hold none.
    pub(super) fn check(&self, scope: WriterScope) -> Result<(), LogError> {
        let is_held = |task_slot| self.task_slots.lock().contains(&task_slot) && !self.heartbeat.has_stopped();
        if scope.task_slot().is_none_or(is_held) { Ok(()) } else { Err(LogError::Fenced) }
    }

    /// Makes the group share out the task slots of this topic. If it does already, returns those that this node holds.
    pub(super) fn choose_seats(&self, topic: Arc<str>, count: u32) -> Option<Vec<u32>> {
        let (mut seats, mut task_slots) = (self.seats.lock(), self.task_slots.lock());
        if std::mem::replace(&mut *seats, (topic.clone(), count)).0 == topic {
            return Some(task_slots.iter().copied().collect());
        }
        task_slots.clear();
        None
    }

    fn remove(&self, task_slots: &[u32]) {
        self.task_slots.lock().retain(|task_slot| !task_slots.contains(task_slot));
    }
}

/// The context of the group's consumer, which passes rebalances on to the listener.
struct GroupMember {
    context: KafkaContext,
    assignment: Arc<Assignment>,
    listener: Arc<dyn RebalanceListener>,
}

/// The task slots in a list, without those of an earlier grid's topic.
fn task_slots_in(list: &TopicPartitionList, (topic, count): &(Arc<str>, u32)) -> Vec<u32> {
    let partitions = list.elements_for_topic(topic);
    partitions.iter().map(|element| element.partition() as u32).filter(|task_slot| task_slot < count).collect()
}

impl GroupMember {
    /// Lost slots are removed first, which stops their writers at once. Other slots stay held while the listener runs,
    /// so that their actors can commit a last time.
    fn revoke(&self, task_slots: &[u32], are_lost: bool) {
        if are_lost {
            self.assignment.remove(task_slots);
        }
        self.listener.on_revoked(task_slots, are_lost);
        self.assignment.remove(task_slots);
    }
}

impl ClientContext for GroupMember {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ConsumerContext for GroupMember {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            let task_slots = task_slots_in(list, &self.assignment.seats.lock());
            self.revoke(&task_slots, consumer.assignment_lost());
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            *self.assignment.fault.lock() = None;
            // The topic has no records to fetch.
            _ = consumer.pause(list);
            let seats = self.assignment.seats.lock();
            let (task_slots, count) = (task_slots_in(list, &seats), seats.1);
            self.assignment.task_slots.lock().extend(&task_slots);
            drop(seats);
            self.listener.on_assigned(&task_slots, count);
        }
    }
}

/// Joins the group, and polls it on a new thread until the log is closed. The returned channel carries no message, and
/// disconnects once the node has left the group.
pub(super) fn join(
    brokers: &Arc<Brokers>,
    assignment: &Arc<Assignment>,
    listener: Arc<dyn RebalanceListener>,
) -> Result<Receiver<()>, LogError> {
    let brokers = brokers.clone();
    let assignment = assignment.clone();
    let (config, login) = (brokers.settings.for_member(), brokers.login.clone());
    let new_consumer = move || {
        let (assignment, listener) = (assignment.clone(), listener.clone());
        let member = GroupMember { context: KafkaContext::default(), assignment, listener };
        create::<_, BaseConsumer<GroupMember>>(&config, member, &login)
    };
    let mut consumer = new_consumer()?;
    let (left, has_left) = channel();
    spawn("kafka-slots", move || {
        let mut subscribed = None;
        while !brokers.is_closed() {
            // The node stays in the group meanwhile, since a broker delays the first rebalance of an empty group.
            let (topic, count) = consumer.context().assignment.seats.lock().clone();
            if subscribed.as_ref() != Some(&topic) {
                let outcome = consumer.subscribe(&[&topic]);
                *consumer.context().assignment.fault.lock() = outcome.as_ref().err().map(ToString::to_string);
                subscribed = outcome.ok().map(|()| topic);
            }
            // Unlike a poll, this call needs an answer from the client's own thread, so it shows that the client is
            // alive.
            if consumer.assignment().is_ok() {
                consumer.context().assignment.heartbeat.beat();
            }
            let Some(Err(error)) = consumer.poll(Duration::from_millis(100)) else { continue };
            let is_outage = matches!(
                error.rdkafka_error_code(),
                Some(Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve)
            );
            let is_refusal = matches!(
                error.rdkafka_error_code(),
                Some(Code::InvalidSessionTimeout | Code::GroupAuthorizationFailed | Code::InconsistentGroupProtocol)
            );
            if is_refusal {
                *consumer.context().assignment.fault.lock() =
                    Some(format!("the group that deals out the cells refuses this node: {error}"));
            }
            if !is_outage {
                tracing::warn!(%error, "the group that deals out the cells reports an error");
            }
            // A consumer cannot recover from a fatal error, so all slots are lost and a new consumer joins.
            if consumer.client().fatal_error().is_some() {
                let task_slots = Vec::from_iter(0..count);
                consumer.context().revoke(&task_slots, true);
                std::thread::sleep(Duration::from_secs(1));
                consumer = new_consumer().unwrap_or(consumer);
                subscribed = None;
            }
        }
        // Closing the consumer leaves the group, which must be done before the channel disconnects.
        drop(consumer);
        drop(left);
    })?;
    Ok(has_left)
}
