//! The node's methods that report on one statement: its counts, start time, suspension, webhook and model.

use std::sync::Arc;
use std::time::Duration;

use surmise_access::{Caller, Role};
use surmise_dataflow::{
    CellQuery, CellReply, NodeError, PartitionProgress, SOURCE_PLANS, START_TIMES, SourcePlan, StatementCounts,
};
use surmise_engine::{Statement, Status, StepCounts, Suspension};
use surmise_event::{StreamId, Timestamp};
use surmise_lang::plan::Start;
use surmise_log::Topic;
use surmise_predict::{ModelView, Subject};
use tokio::time::timeout;

use crate::actors::edge_controller::EDGE_PROGRESS;
use crate::actors::webhook_sink::{WEBHOOK_PROGRESS, WebhookProgress};
use crate::clock::now;
use crate::node::Node;
use crate::shared::REBUILT_ROWS;
use crate::status::live_nodes;
use crate::stream_time::StreamTime;

const PROGRESS_TIMEOUT: Duration = Duration::from_millis(500);

/// The counters of one statement, summed over the cluster. A query's first three fields are `None` if one of the cells
/// cannot reply.
#[derive(Clone, Copy, Debug, Default)]
pub struct StatementStats {
    /// The total of a stream's events, or of a query's rows.
    pub records: Option<u64>,
    /// How many partial matches, windows and keys the statement holds.
    pub state_size: Option<usize>,
    /// How many of the statement's events or rows a reader skipped because its key was null.
    pub null_keys: Option<u64>,
    pub dead_letters: u64,
    /// How many of the dead letters were late events.
    pub late: u64,
    /// A source's watermark: an event before this time is late.
    pub watermark: Option<Timestamp>,
    /// If a source is paused, the slower source that it waits for. That is the source itself if it waits for one of its
    /// own partitions.
    pub held_up_by: Option<StreamId>,
    /// Set for a source.
    pub time: Option<StreamTime>,
}

impl Node {
    /// The time after which the statement sees every event. `None` if the statement is not running, or does not depend
    /// on order.
    pub fn start_time(&self, statement: &Statement) -> Result<Option<Timestamp>, NodeError> {
        if !statement.needs_order() || !statement.status.is_running() {
            return Ok(None);
        }
        let all = START_TIMES.get(self.shared.metadata(), statement.version)?.unwrap_or_default();
        let own = all.into_iter().find(|(timeline, _)| *timeline == statement.timeline);
        let since = own.map_or(Timestamp::EARLIEST, |(_, since)| since);
        Ok(Some(
            match statement.query().and_then(|query| query.start()).filter(|_| statement.born == statement.version) {
                Some(Start::Earliest) => Timestamp::EARLIEST,
                Some(Start::At(time)) => since.min(time),
                _ => since,
            },
        ))
    }

    /// The version of the latest message to any edge.
    pub fn last_edge_message(&self) -> Result<u64, NodeError> {
        Ok(EDGE_PROGRESS.get(self.shared.metadata(), ())?.unwrap_or_default().version)
    }

    /// Why a statement is suspended, if it is.
    pub fn suspension(&self, statement: &Statement) -> Option<Suspension> {
        self.shared.suspension(statement)
    }

    /// Why the caller may not send the statement's undelivered rows again, or `None` if they may.
    pub fn redelivery_denial(&self, statement: &Arc<Statement>, caller: &Caller) -> Option<String> {
        match &statement.status {
            Status::PausedByAdmin if caller.role() != Role::Admin => Some("an admin has paused it".to_owned()),
            Status::Suspended(suspension) if !statement.status.allows_delivery() => Some(suspension.to_string()),
            _ => self.shared.access_denial(statement, &self.catalog()),
        }
    }

    /// The progress of a statement's webhook, and the secret that signs its requests. `None` if the statement has no
    /// webhook. The secret is `None` if this node's settings allow no webhooks.
    pub fn webhook(&self, statement: &Statement) -> Result<Option<(WebhookProgress, Option<String>)>, NodeError> {
        let progress = WEBHOOK_PROGRESS.get(self.shared.metadata(), statement.id)?.unwrap_or_default();
        let secret = self.shared.settings.webhooks.as_ref().and_then(|settings| settings.secret(statement));
        Ok(statement.webhook().map(|_| (progress, secret.map(|secret| secret.reveal()))))
    }

    /// A model's beliefs for one key, and a page of its learned distributions that starts after the skipped ones.
    pub async fn model_view(
        &self,
        model: &Statement,
        subject: Subject,
        skipped_distributions: usize,
    ) -> Result<ModelView, NodeError> {
        let grid = self.shared.grid();
        let task_slot = model
            .query()
            .map_or(0, |query| grid.index(grid.cell_of(query, subject.key.as_deref().unwrap_or_default())));
        let query =
            CellQuery::ModelView { task_slot, model: model.id, version: model.version, subject, skipped_distributions };
        match self.peer_exchange.query_cells(query).await.and_then(|mut replies| replies.next()) {
            Some(CellReply::ModelView(view)) => Ok(view),
            _ => Err(NodeError::Unavailable("the cell that has this key is moving, or too busy to say".to_owned())),
        }
    }

    /// A query's step counts, summed over the cells. `None` for a source, or if a cell cannot reply now.
    pub async fn step_counts(&self, statement: &Statement) -> Option<StepCounts> {
        let template = &statement.query()?.template;
        let members = match template.recognition() {
            Some(recognition) => vec![template.members().next()?; recognition.variables.len()],
            None => template.members().collect(),
        };
        let mut all = StepCounts { members: vec![(0, 0); members.len()], waiting_events: 0 };
        for reply in self.peer_exchange.query_cells(CellQuery::StepCounts(statement.id, statement.version)).await? {
            let CellReply::StepCounts(Some(cell_counts)) = reply else { continue };
            all.waiting_events += cell_counts.waiting_events;
            for ((sum, (events, runs)), member) in all.members.iter_mut().zip(cell_counts.members).zip(&members) {
                let (total_events, total_runs) = sum;
                // A lookup has no key, so every shard gets all its events, and a sum would count them repeatedly.
                *total_events = if member.key.is_empty() { events.max(*total_events) } else { *total_events + events };
                *total_runs += runs;
            }
        }
        Some(all)
    }

    /// Sums a query's counts over the cells. `None` if a cell cannot reply.
    pub(crate) async fn sum_counts(&self, statement: StreamId) -> Option<StatementCounts> {
        let replies = self.peer_exchange.query_cells(CellQuery::Counts(statement)).await?;
        let cell_counts =
            replies.filter_map(|reply| if let CellReply::Counts(counts) = reply { Some(counts) } else { None });
        cell_counts.reduce(|a, b| StatementCounts {
            rows: a.rows + b.rows,
            state_size: a.state_size + b.state_size,
            null_keys: a.null_keys + b.null_keys,
        })
    }

    /// The progress of a source's partitions. Saved progress trails the rows, so it serves only if the dispatchers do
    /// not reply promptly.
    async fn latest_progress(&self, source: StreamId, plan: &SourcePlan) -> Result<Vec<PartitionProgress>, NodeError> {
        let replies = timeout(PROGRESS_TIMEOUT, self.peer_exchange.query_cells(CellQuery::Progress(source))).await;
        let mut partitions = plan.all_progress(self.shared.metadata(), source)?;
        for reply in replies.into_iter().flatten().flatten() {
            let CellReply::Progress(latest) = reply else { continue };
            for (partition, latest) in latest {
                let saved = partitions.get_mut(partition as usize);
                if let Some(saved) = saved.filter(|saved| saved.epoch == latest.epoch && saved.events <= latest.events)
                {
                    *saved = latest;
                }
            }
        }
        Ok(partitions)
    }

    /// A query's counters come from the cells, and a source's from the progress of its partitions.
    pub async fn counts(&self, statement: &Statement) -> Result<StatementStats, NodeError> {
        let shared = &*self.shared;
        let id = statement.id;
        if statement.source().is_none() {
            let counts = self.sum_counts(id).await;
            let rebuilt = REBUILT_ROWS.get(shared.metadata(), id)?.unwrap_or_default();
            let (records, held) = counts.map(|counts| (counts.rows + rebuilt, counts.state_size)).unzip();
            return Ok(StatementStats {
                records,
                state_size: held,
                null_keys: counts.map(|counts| counts.null_keys),
                ..StatementStats::default()
            });
        }
        let Some(plan) = SOURCE_PLANS.get(shared.metadata(), id)? else {
            return Ok(StatementStats::default());
        };
        let partitions = self.latest_progress(id, &plan).await?;
        let reached = partitions.iter().map(|partition| partition.time.watermark.watermark).min();
        let rejected: u64 = live_nodes(shared).iter().filter_map(|node| node.rejected.get(&id)).sum();
        // A stream's own topic holds only that stream's events. A user's topic or a replay may start before the
        // stream does, so there the count is of the events that were read.
        let records = if !shared.log.capabilities().has_user_topics && statement.replay.is_none() {
            self.end_offset(&Topic::Source(id.0))?
        } else {
            partitions.iter().map(|partition| partition.events).sum()
        };
        Ok(StatementStats {
            records: Some(records),
            state_size: Some(0),
            null_keys: Some(partitions.iter().map(|partition| partition.null_keys).sum()),
            dead_letters: rejected + partitions.iter().map(|partition| partition.dead_letters).sum::<u64>(),
            late: partitions.iter().map(|partition| partition.late).sum(),
            watermark: reached
                .max(Some(plan.wanted_watermark.late_before()))
                .filter(|&watermark| watermark > Timestamp::BEGINNING),
            time: Some(StreamTime::of(statement, &plan, &partitions, now())),
            held_up_by: plan
                .pauses_for
                .map(|(_, slowest)| slowest)
                .filter(|_| partitions.iter().any(|partition| partition.is_held_up)),
        })
    }
}
