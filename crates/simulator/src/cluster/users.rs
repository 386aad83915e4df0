//! What the publishers and subscribers of a simulated cluster do.

use surmise_dataflow::{COMPLETIONS, Completion, Role, task_slot_of};
use surmise_engine::Completeness;
use surmise_log::{OffsetSpec, Topic, WriterScope};

use super::Cluster;
use crate::check::Published;
use crate::faults::{CATALOG_CHANGE, REPARTITION};
use crate::scenario::Action;

impl Cluster {
    /// Creates the topics, and the statements that last for the whole run.
    pub(super) fn create_program(&mut self) {
        let counts = self.scenario.streams.iter().map(|&(name, count)| (name.to_owned(), count));
        self.broker.lock().partition_counts.extend(counts);
        std::mem::take(&mut self.scenario.prelude).into_iter().for_each(|action| self.act(action));
        self.create(&self.scenario.program.clone());
    }

    pub(super) fn act(&mut self, action: Action) {
        match action {
            Action::Publish { stream, partition, events } => {
                let count = self.broker.lock().partition_counts[stream];
                for ahead in events {
                    let partition = partition.unwrap_or_else(|| self.faults.rng.u32(..count));
                    self.publish(stream, partition, ahead);
                }
            }
            Action::Create(text) => {
                self.faults.tally.note(CATALOG_CHANGE, 1);
                self.create(&text);
            }
            Action::Delete(name) => {
                self.faults.tally.note(CATALOG_CHANGE, 1);
                let change = self.catalog.find(&name).and_then(|statement| self.catalog.propose_removal(statement));
                self.request(&change.expect("no statement reads an added one"));
            }
            Action::SetStatus(name, status) => {
                if let Some(statement) = self.catalog.find(name).filter(|it| it.status != status).cloned() {
                    self.request(
                        &self.catalog.propose_statuses(vec![(statement, status)]).expect("it was valid before"),
                    );
                }
            }
            Action::Rescale(grid) => self.pin_grid(grid),
            Action::AddPartition => {
                self.faults.tally.note(REPARTITION, 1);
                self.broker.lock().partition_counts.entry("s".to_owned()).and_modify(|count| *count += 1);
            }
        }
    }

    fn create(&mut self, text: &str) {
        let proposal = self.catalog.propose(text).unwrap_or_else(|refusal| panic!("{}", refusal.errors[0].message));
        self.request(&proposal.change);
    }

    /// Publishes an event that is dated this many microseconds ahead of the clock, or else a malformed record.
    fn publish(&mut self, stream: &'static str, partition: u32, ahead: Option<i64>) {
        let n = self.history.events.len();
        let (k, v) = (self.faults.rng.u8(..4), self.faults.rng.u8(..10));
        let json = match ahead.map(|ahead| (self.wall_micros() + ahead) / 1_000) {
            Some(ts) => format!(r#"{{"ts":{ts},"n":{n},"k":{k},"v":{v},"unread":"text"}}"#),
            None => "{".to_owned(),
        };
        let offset = self.append_event(stream, partition, &json);
        let applied_version = self.applied_version();
        self.history.events.push(Published {
            stream,
            partition,
            offset,
            json,
            applied_version,
            at: self.wall_micros(),
        });
    }

    /// Publishes an event to each partition that only moves its time, past all that the other events can give.
    pub(super) fn close_streams(&mut self) {
        let json = format!(r#"{{"ts":{}}}"#, self.wall_micros() / 1_000 - 200);
        for (stream, _) in self.scenario.streams.clone() {
            let count = self.broker.lock().partition_counts[stream];
            for partition in 0..count {
                self.append_event(stream, partition, &json);
            }
        }
    }

    /// Says that each stream has had its last event, as the API does.
    pub(super) fn complete_streams(&mut self) {
        let mut broker = self.broker.lock();
        for &(name, partitions) in &self.scenario.streams {
            let end = |partition| broker.offset(&Topic::User(name.into(), partition), OffsetSpec::End);
            let completion = Completion {
                completeness: Completeness::Final,
                topic: name.into(),
                ends: (0..partitions).map(end).collect(),
            };
            let key = COMPLETIONS.key(self.catalog.find(name).expect("the program has made it").id);
            broker.metadata.entry(WriterScope::Node).or_default().push((key, Some(COMPLETIONS.encode(&completion))));
        }
        drop(broker);
        for node in &self.nodes {
            node.follow_metadata(WriterScope::Node, usize::MAX);
        }
    }

    fn append_event(&mut self, stream: &str, partition: u32, json: &str) -> u64 {
        let topic = Topic::User(stream.into(), partition);
        // A transactional publisher leaves offsets that hold no record.
        if self.faults.rng.u8(..10) == 0 {
            self.broker.lock().append(&topic, None);
        }
        let offset = self.broker.lock().append(&topic, Some(json.as_bytes()));
        let task_slots = self.observer.layout().grid.cell_count();
        let reader = self.catalog.find(stream).map(|source| task_slot_of(source.id, partition, task_slots));
        self.wake(|host| Some(host.role) == reader.map(Role::Dispatcher));
        offset
    }
}
