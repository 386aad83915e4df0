//! Hosts the workers of a simulated cluster, and does their I/O piece by piece, so that a fault can fall between any two
//! pieces.

use std::time::Duration;

use surmise_dataflow::{Effects, Layout, Now, Query, Report, Role, TICK_INTERVAL};
use surmise_event::Timestamp;
use surmise_log::{Batch, LogError, Operation, Topic, Transaction, WriterScope};

use super::Cluster;
use crate::actor::{self, Actor};
use crate::faults::{CRASH, HANDOVER, OUTAGE, PARTIAL_COMMIT, TORN_APPEND, UNKNOWN_COMMIT, ZOMBIE};

/// One instance of a worker.
pub(super) struct Host {
    pub(super) role: Role,
    pub(super) layout: Layout,
    pub(super) node: usize,
    actor: Box<dyn Actor>,
    /// The epoch of the instance's transactional writer.
    epoch: u64,
    /// The time of the next step. `None` while the last step's appends are under way.
    next_step: Option<u64>,
}

/// What follows a step once its appends are durable.
struct Sequel {
    host: usize,
    effects: Effects,
}

impl Cluster {
    /// Starts a new instance of the role on any node. An earlier instance may still be running.
    pub(super) fn start_instance(&mut self, role: Role, layout: Layout) {
        if layout.epoch < self.stopped_layouts {
            return;
        }
        let node = self.faults.rng.usize(..self.nodes.len());
        let epoch = self.broker.lock().fence(role.writer());
        for writer in role.followed_writers().into_iter().chain([role.writer()]) {
            self.nodes[node].follow_metadata(writer.scope, usize::MAX);
        }
        let actor = actor::start(role, layout, &self.nodes[node], &self.scenario, &mut self.faults.rng);
        let index = self.hosts.len();
        self.hosts.push(Some(Host { role, layout, node, actor, epoch, next_step: None }));
        self.holders.insert((layout.epoch, role), index);
        self.schedule_step(index, 0);
    }

    /// Ends an instance. Unless it has been replaced already, a new one starts after a while.
    fn end_instance(&mut self, index: usize) {
        if let Some(Host { role, layout, .. }) = self.hosts[index].take() {
            self.replace_instance(role, layout, index);
        }
    }

    fn replace_instance(&mut self, role: Role, layout: Layout, index: usize) {
        let delay = self.faults.long_delay();
        self.after(delay, move |cluster| {
            if cluster.holders[&(layout.epoch, role)] == index {
                cluster.start_instance(role, layout);
            }
        });
    }

    /// Makes the instances that pass the test take a step soon.
    pub(super) fn wake(&mut self, is_concerned: impl Fn(&Host) -> bool) {
        for index in 0..self.hosts.len() {
            if self.hosts[index].as_ref().is_some_and(&is_concerned) {
                self.wake_instance(index);
            }
        }
    }

    fn wake_instance(&mut self, index: usize) {
        let delay = self.faults.rng.u64(10..1_000);
        let next_step = self.hosts[index].as_ref().and_then(|host| host.next_step);
        if next_step.is_some_and(|next_step| next_step > self.clock + 1_000) {
            self.schedule_step(index, delay);
        }
    }

    /// Sets the time of an instance's next step, which cancels any other.
    fn schedule_step(&mut self, index: usize, delay: u64) {
        let Some(host) = &mut self.hosts[index] else { return };
        host.next_step = Some(self.clock + delay);
        self.after(delay, move |cluster| cluster.step(index));
    }

    fn step(&mut self, index: usize) {
        let wall_micros = self.wall_micros();
        let Some(host) = self.hosts[index].as_mut().filter(|host| host.next_step == Some(self.clock)) else { return };
        let (role, layout, node) = (host.role, host.layout, host.node);
        let is_replaced = self.holders[&(layout.epoch, role)] != index || layout.epoch < self.started_layout;
        let wall = Timestamp::clamped(wall_micros + self.nodes[node].skew);
        host.next_step = None;
        let mut effects = match host.actor.step(Now { wall, steady: self.start + Duration::from_micros(self.clock) }) {
            Ok(effects) => effects,
            // An instance that has been replaced may find its logs trimmed.
            Err(error) if error.is_transient() || is_replaced => return self.end_instance(index),
            Err(error) => return self.failure = Some(format!("{role:?} failed: {error}")),
        };
        let appends = std::mem::take(&mut effects.appends);
        // Faults are aimed at the steps that write, since those are where a protocol can go wrong.
        let is_writing = !appends.is_empty() || effects.commit.is_some() || self.faults.rng.u8(..20) == 0;
        let mut stall = 0;
        if is_writing && self.faults.strikes(HANDOVER) {
            host.actor.begin_stopping();
            effects.wake_after = Some(Duration::ZERO);
        } else if is_writing && self.faults.strikes(CRASH) {
            return self.end_instance(index);
        } else if is_writing && self.faults.strikes(ZOMBIE) {
            self.replace_instance(role, layout, index);
            stall = self.faults.long_delay();
        } else if is_writing && self.faults.strikes(OUTAGE) {
            self.nodes[node].view.lock().is_cut_off = true;
            let duration = self.faults.long_delay();
            self.after(duration, move |cluster| cluster.nodes[node].view.lock().is_cut_off = false);
        }
        if !appends.is_empty() && self.faults.strikes(TORN_APPEND) {
            self.tear_appends(appends);
            return self.end_instance(index);
        }
        self.send_appends(appends, stall, Sequel { host: index, effects });
    }

    /// Delivers each topic's records after a delay of their own, and then goes on with the step.
    fn send_appends(&mut self, appends: Vec<(Topic, Batch)>, stall: u64, mut sequel: Sequel) {
        let mut last_arrival = stall;
        for (topic, batch) in appends {
            let delay = stall + self.faults.delay();
            last_arrival = last_arrival.max(delay);
            self.after(delay, move |cluster| cluster.append(&topic, batch.iter()));
        }
        if last_arrival == 0 {
            self.finish_step(sequel);
        } else {
            // Anything may wake the instance while it waits.
            sequel.effects.wake_after = Some(Duration::ZERO);
            self.after(last_arrival, move |cluster| cluster.finish_step(sequel));
        }
    }

    /// Delivers some first part of each topic's records, perhaps long after their writer has ended.
    fn tear_appends(&mut self, appends: Vec<(Topic, Batch)>) {
        for (topic, batch) in appends {
            let count = self.faults.rng.usize(..=batch.len() as usize);
            let delay = self.faults.long_delay();
            self.after(delay, move |cluster| cluster.append(&topic, batch.iter().take(count)));
        }
    }

    fn append<'a>(&mut self, topic: &Topic, records: impl Iterator<Item = &'a [u8]>) {
        for record in records {
            self.broker.lock().append(topic, Some(record));
        }
        self.wake(|Host { role, layout, .. }| {
            matches!(role, Role::Cell(task_slot) if Topic::Shard(task_slot / layout.grid.statement_groups) == *topic)
        });
    }

    fn finish_step(&mut self, Sequel { host: index, effects }: Sequel) {
        let Some(host) = &self.hosts[index] else { return };
        let (role, node, epoch, is_finished) = (host.role, host.node, host.epoch, host.actor.is_finished());
        for report in effects.reports {
            if let (Report::Settled(_, load), Role::Cell(task_slot)) = (report, role)
                && self.holders[&(host.layout.epoch, role)] == index
            {
                self.announced.lock().insert((host.layout.epoch, task_slot), load.offset);
            }
        }
        if is_finished {
            return self.end_instance(index);
        }
        let wake_after = effects.wake_after.unwrap_or(TICK_INTERVAL).min(TICK_INTERVAL);
        self.schedule_step(index, wake_after.as_micros() as u64 + 10);
        if let Some(transaction) = effects.commit {
            self.commit(index, role, epoch, transaction);
        }
        for query in effects.queries {
            self.ask(index, node, query);
        }
    }

    fn ask(&mut self, index: usize, node: usize, query: Query) {
        self.soon(move |cluster| {
            query(&*cluster.nodes[node]);
            cluster.wake_instance(index);
        });
    }

    /// Opens a transaction, commits it, and tells its instance, each after a delay.
    fn commit(&mut self, index: usize, role: Role, epoch: u64, transaction: Transaction) {
        let appends_to = |is_wanted: fn(&Topic) -> bool| {
            transaction.iter().filter_map(Operation::appended).any(|(topic, _)| is_wanted(topic))
        };
        if appends_to(|topic| matches!(topic, Topic::Snapshots(_)))
            && appends_to(|topic| matches!(topic, Topic::Output(_)))
        {
            self.faults.tally.note(PARTIAL_COMMIT, 1);
        }
        let writer = role.writer();
        self.soon(move |cluster| {
            let outcome = cluster.broker.lock().begin(writer, epoch, transaction);
            // An instance that gives up on its commit leaves the transaction open, and it may yet be committed.
            let is_unknown = cluster.faults.strikes(UNKNOWN_COMMIT);
            if is_unknown {
                cluster.end_instance(index);
                if cluster.faults.rng.bool() {
                    return;
                }
            }
            cluster.soon(move |cluster| {
                let outcome = outcome.and_then(|()| cluster.broker.lock().commit(writer, epoch));
                if outcome.is_ok() {
                    (0..cluster.nodes.len()).for_each(|node| cluster.spread_metadata(node, writer.scope, role));
                    if role == Role::Coordinator {
                        cluster.follow_layout();
                    }
                }
                cluster.soon(move |cluster| cluster.finish_commit(index, outcome));
            });
        });
    }

    fn finish_commit(&mut self, index: usize, outcome: Result<(), LogError>) {
        match (&mut self.hosts[index], outcome) {
            (Some(host), Ok(())) => {
                host.actor.finish_commit();
                self.wake_instance(index);
            }
            _ => self.end_instance(index),
        }
    }

    /// Brings a writer's metadata to a node, which may see the start of a transaction before its end.
    fn spread_metadata(&mut self, node: usize, scope: WriterScope, writer: Role) {
        self.soon(move |cluster| {
            let max_changes = if cluster.faults.rng.u8(..4) == 0 { 1 } else { usize::MAX };
            if !cluster.nodes[node].follow_metadata(scope, max_changes) {
                cluster.spread_metadata(node, scope, writer);
            }
            cluster.wake(|host| match (writer, host.role) {
                (Role::Coordinator, Role::Dispatcher(_)) | (Role::Dispatcher(_), Role::Coordinator) => {
                    host.node == node
                }
                _ => false,
            });
        });
    }
}
