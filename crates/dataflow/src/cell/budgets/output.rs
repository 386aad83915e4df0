//! Bounds what each owner writes to a partition that has the rows of others, since retention there removes the oldest
//! rows, whoever wrote them.
//!
//! A **level** is a count of written bytes that decays. While an owner's level is under half of what the partition
//! keeps, that owner cannot fill the partition within `HORIZON`.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_engine::{Instance, Overrun, Statement};
use surmise_event::{Duration, StreamId, Text, Timestamp};
use surmise_log::{Operation, Topic};

use super::Victims;
use crate::context::Context;
use crate::error::NodeError;
use crate::table::Table;

/// An owner and a shared partition.
type Account = (Arc<Text>, u32);
type Levels = BTreeMap<Account, f64>;

/// By task slot: the levels that matter to other cells, as of a time.
const LEVELS: Table<u32, (Timestamp, Levels)> = Table::new(24);
/// As long as a webhook is retried by default.
const HORIZON: Duration = Duration::from_secs(900);
/// The levels are judged each time that owners have written this fraction of what a partition keeps.
const CHECKS_PER_PARTITION: u64 = 64;

#[derive(Default)]
struct Writer {
    level: f64,
    has_written: bool,
}

pub(super) struct OutputGuard {
    task_slot: u32,
    /// `None` stands for what this cell's earlier instances wrote.
    writers: BTreeMap<Account, BTreeMap<Option<StreamId>, Writer>>,
    judged_at: Timestamp,
    unjudged_bytes: u64,
    update: Option<Operation>,
}

/// The share of a level that is left after the time between these two.
fn decay(from: Timestamp, to: Timestamp) -> f64 {
    (-to.since(from).seconds().max(0.0) / HORIZON.seconds()).exp()
}

impl OutputGuard {
    pub(super) fn load(context: &Context, task_slot: u32, now: Timestamp) -> Result<Self, NodeError> {
        let (judged_at, levels) = LEVELS.get(&context.metadata, task_slot)?.unwrap_or((now, Levels::new()));
        let writers =
            levels.into_iter().map(|(account, level)| (account, [(None, Writer { level, has_written: false })].into()));
        Ok(Self { task_slot, writers: writers.collect(), judged_at, unjudged_bytes: 0, update: None })
    }

    pub(super) fn count(
        &mut self,
        statement: &Statement,
        topic: &Topic,
        bytes: usize,
        context: &Context,
        now: Timestamp,
    ) {
        if let Some((owner, partition)) = statement.owner.as_ref().zip(context.log.shared_partition(topic)) {
            if now.since(self.judged_at) > Duration::from_secs(60) {
                self.decay_to(now);
            }
            let writer =
                self.writers.entry((owner.clone(), partition)).or_default().entry(Some(statement.id)).or_default();
            *writer = Writer { level: writer.level + bytes as f64, has_written: true };
            self.unjudged_bytes += bytes as u64;
        }
    }

    fn decay_to(&mut self, now: Timestamp) {
        let share = decay(std::mem::replace(&mut self.judged_at, now), now);
        self.writers.retain(|_, writers| {
            writers.retain(|_, writer| {
                writer.level *= share;
                writer.level >= 1.0
            });
            !writers.is_empty()
        });
    }

    pub(super) fn check(&mut self, context: &Context, now: Timestamp, victims: &mut Victims) {
        let kept = context.settings.retention_bytes;
        if self.unjudged_bytes <= kept / CHECKS_PER_PARTITION {
            return;
        }
        self.unjudged_bytes = 0;
        self.decay_to(now);
        let mut others = LEVELS.all(&context.metadata);
        others.retain(|(task_slot, _)| *task_slot != self.task_slot);
        let mut levels = Levels::new();
        for (account, writers) in &mut self.writers {
            let own: f64 = writers.values().map(|writer| writer.level).sum();
            levels.extend((own >= (kept / CHECKS_PER_PARTITION) as f64).then(|| (account.clone(), own)));
            let elsewhere = others.iter().filter_map(|(_, (at, levels))| Some(levels.get(account)? * decay(*at, now)));
            let written = (own + elsewhere.sum::<f64>()) as u64;
            let is_over = written > kept / 2 && is_shared(account, context);
            // The owner's small writers go on, unless the level keeps rising.
            let largest = writers.values().map(|writer| writer.level).fold(0.0, f64::max);
            let least = if written > kept / 4 * 3 { 0.0 } else { largest / 4.0 };
            let overrun = Overrun::Output { written, minutes: HORIZON.seconds() as u64 / 60, kept };
            for (id, writer) in writers {
                let is_offender = std::mem::take(&mut writer.has_written) && is_over && writer.level >= least;
                let instances =
                    |statement| [false, true].map(|is_private| (Instance { statement, is_private }, overrun));
                victims.extend(id.filter(|_| is_offender).into_iter().flat_map(instances));
            }
        }
        self.update = Some(LEVELS.set(self.task_slot, &(now, levels)));
    }

    pub(super) fn take_update(&mut self) -> Option<Operation> {
        self.update.take()
    }
}

/// Whether a statement of another owner has its rows in the account's partition.
fn is_shared((owner, partition): &Account, context: &Context) -> bool {
    context.node.has_statement(&|other| {
        let topics =
            [other.query().map(|_| Topic::Output(other.id.0)), other.webhook().map(|_| Topic::Outbox(other.id.0))];
        other.owner.as_ref() != Some(owner)
            && topics.iter().flatten().any(|topic| context.log.shared_partition(topic) == Some(*partition))
    })
}
