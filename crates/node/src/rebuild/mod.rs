//! Rebuilds: reruns a statement over the kept events on this node, beside the live statement, and emits the rows that
//! the live one has missed.
//!
//! Invariant: a rebuild emits no row that the cells could still emit, and none that is in the statement's output. Each
//! of its commits takes a receipt for the number of rows rebuilt so far, so only one of two rebuilds can go on.

mod comparison;
mod job;
mod scope;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use surmise_access::Caller;
use surmise_dataflow::{CellQuery, CellReply, NodeError, Reach, outgoing_batch, row_appends};
use surmise_engine::{Change, Row, Statement};
use surmise_event::Timestamp;
use surmise_log::{Batch, OffsetSpec, Operation, ReceiptKey, Topic};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::catch_ups::CatchUpPhase;
use crate::node::Node;
use crate::shared::REBUILT_ROWS;
use job::Job;
use scope::Scope;

/// Each of an outcome's lists has at most this many rows, and about this many bytes.
const MAX_LISTED_ROWS: usize = 10_000;
const MAX_LISTED_BYTES: usize = 8 << 20;
const MAX_TRANSACTION_BYTES: usize = 4 << 20;
/// How long a rebuild waits for the cells to process the events that it will read.
const CELL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// No idempotency key has this scope, except by a collision of hashes.
const RECEIPT_SCOPE: u64 = 0;

#[derive(Debug, thiserror::Error)]
pub enum RebuildError {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Node(#[from] NodeError),
}

/// What a rebuild has found.
pub struct Rebuilt {
    /// The times of the rows that it has compared. They end with `Timestamp::END` for a filter.
    pub times: Range<Timestamp>,
    pub events: u64,
    /// How many rows had been missed, and the first of them as JSON.
    pub missed: (u64, Batch),
    /// The same for the emitted rows that no longer hold.
    pub outdated: (u64, Batch),
    pub warnings: Vec<String>,
}

fn list((count, rows): &mut (u64, Batch), json: &[u8]) {
    *count += 1;
    if rows.len() < MAX_LISTED_ROWS as u64 && rows.byte_len() < MAX_LISTED_BYTES {
        rows.push(json);
    }
}

async fn block<T: Send + 'static, E: From<NodeError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    spawn_blocking(work).await.map_err(|_| NodeError::Panic)?
}

impl Node {
    /// Rebuilds the statement's rows from this time on. A `dry_run` emits none.
    pub async fn rebuild(
        &self,
        statement: &Arc<Statement>,
        from: Timestamp,
        dry_run: bool,
        caller: &Caller,
    ) -> Result<Rebuilt, RebuildError> {
        let program = Change::of(statement.version, self.catalog().with_inputs(std::slice::from_ref(statement))).added;
        self.check_rebuildable(&program)?;
        let mut rebuilt_rows = REBUILT_ROWS.get(self.shared.metadata(), statement.id)?.unwrap_or_default();
        let busy = |_| self.unavailable("the cells have yet to process the statement's events");
        let (scope, until, [judged_end, output_end]) =
            timeout(CELL_TIMEOUT, self.settle(&program, from)).await.map_err(busy)??;
        let (missed, outdated) = Default::default();
        let mut rebuilt =
            Rebuilt { times: scope.from..until, events: 0, missed, outdated, warnings: scope.warnings.clone() };
        let (shared, own_program) = (self.shared.clone(), program.clone());
        let mut job = block(move || Job::new(shared, &own_program, &scope, until, output_end)).await?;
        let mut has_ended = false;
        while !has_ended {
            let missed;
            (job, (missed, has_ended)) = block(move || job.step().map(|outcome| (job, outcome))).await?;
            self.check_rebuildable(&program)?;
            let mut rows = missed.iter().peekable();
            while rows.peek().is_some() {
                let batches = self.encode_missed(statement, &mut rows, &mut rebuilt);
                if !dry_run {
                    self.emit(statement, batches, &mut rebuilt_rows).await?;
                }
            }
        }
        tracing::info!(target: "audit", by = caller.name(), statement = statement.name(), dry_run, rows = rebuilt.missed.0, "rebuilt");
        rebuilt.events = job.rerun.events;
        rebuilt
            .warnings
            .extend((job.late > 0).then(|| format!("{} events are too far out of order even for a rebuild", job.late)));
        if rebuilt.missed.0 > 0 && self.catalog().reader_count(statement.id) > 0 {
            rebuilt
                .warnings
                .push(format!("the statements that read `{}` get no rebuilt rows; rebuild them too", statement.name()));
        }
        // A later row may be of an event that the rerun has not read.
        block(move || Ok(job.list_outdated(judged_end, |json| list(&mut rebuilt.outdated, json)).map(|()| rebuilt)?))
            .await
    }

    fn check_rebuildable(&self, program: &[Arc<Statement>]) -> Result<(), RebuildError> {
        for statement in program {
            let is_current = self.catalog().get(statement.id).is_some_and(|current| {
                current.version == statement.version
                    && current.definition.fingerprint == statement.definition.fingerprint
            });
            let cause = match self.catch_up_progress(statement)? {
                _ if !is_current => "has been changed meanwhile",
                _ if !statement.status.is_running() || self.suspension(statement).is_some() => "is not running",
                Some(progress) if progress.phase != CatchUpPhase::Joining => "is still catching up",
                _ => continue,
            };
            return Err(RebuildError::Refused(format!("`{}` {cause}", statement.name())));
        }
        Ok(())
    }

    /// Decides what to read, and waits until the cells have committed its rows up to the time that it returns. Also
    /// returns where the output ended before the first of those, and after the second.
    async fn settle(
        &self,
        program: &[Arc<Statement>],
        from: Timestamp,
    ) -> Result<(Scope, Timestamp, [u64; 2]), RebuildError> {
        let statement = &program[program.len() - 1];
        let output = || vec![Topic::Output(statement.id.0)];
        let watermark = self.await_cells(statement, &[]).await;
        let judged_end = self.end_offsets(output()).await?[0];
        let (shared, own_program) = (self.shared.clone(), program.to_vec());
        let scope = block(move || Scope::of(&shared, &own_program, from)).await?;
        // A filter emits the row of any event that reaches it, however late.
        if !statement.needs_order() {
            for stream in program.iter().filter(|stream| statement.timeline.sources.contains(&stream.id)) {
                self.await_dispatch(stream).await?;
            }
            for _ in 0..statement.timeline.depth {
                let shard_logs = self.shared.grid().cells().map(|cell| Topic::Shard(cell.shard)).collect();
                self.await_cells(statement, &self.end_offsets(shard_logs).await?).await;
            }
        }
        let until = if program.iter().any(|it| it.needs_order()) { watermark } else { Timestamp::END };
        Ok((scope, until, [judged_end, self.end_offsets(output()).await?[0]]))
    }

    async fn end_offsets(&self, topics: Vec<Topic>) -> Result<Vec<u64>, NodeError> {
        let log = self.shared.log.clone();
        block(move || Ok(log.offsets(&topics, OffsetSpec::End)?)).await
    }

    /// Waits until the cells have reached these offsets, and have committed the statement's rows so far. Returns the
    /// time before which it has no more rows.
    async fn await_cells(&self, statement: &Statement, offsets: &[u64]) -> Timestamp {
        let reaches = loop {
            let replies = self.peer_exchange.query_cells(CellQuery::Reach(statement.id)).await;
            let reach_of = |reply| if let CellReply::Reach(reach) = reply { reach } else { None };
            let reaches: Option<Vec<Reach>> = replies.and_then(|replies| replies.map(reach_of).collect());
            match reaches.filter(|reaches| reaches.iter().zip(offsets).all(|(reach, &offset)| reach.offset >= offset)) {
                Some(reaches) => break reaches,
                None => sleep(POLL_INTERVAL).await,
            }
        };
        let made = reaches.iter().map(|reach| reach.rows).sum();
        while self.sum_counts(statement.id).await.is_none_or(|committed| committed.rows < made) {
            sleep(POLL_INTERVAL).await;
        }
        reaches.iter().map(|reach| reach.watermark).min().unwrap_or(Timestamp::BEGINNING)
    }

    /// Takes the rows for one transaction. Returns them as JSON, and as CloudEvents if the statement sends those.
    fn encode_missed<'a>(
        &self,
        statement: &Statement,
        rows: &mut impl Iterator<Item = &'a Row>,
        rebuilt: &mut Rebuilt,
    ) -> (Batch, Option<Batch>) {
        let mut batch = Batch::default();
        batch.key = Some(statement.name().into());
        let mut cloud_events = statement.sends_cloud_events().then(|| outgoing_batch(statement));
        while batch.byte_len() < MAX_TRANSACTION_BYTES
            && let Some(row) = rows.next()
        {
            let (mut json, mut cloud_event) = (Vec::new(), Vec::new());
            row.write_json(&mut json);
            cloud_events.iter().for_each(|_| row.write_cloud_event(&mut cloud_event));
            // The cells have made such a row a dead letter.
            if json.len().max(cloud_event.len()) <= self.shared.log.capabilities().max_record_bytes {
                list(&mut rebuilt.missed, &json);
                batch.push(&json);
                cloud_events.iter_mut().for_each(|batch| batch.push(&cloud_event));
            }
        }
        (batch, cloud_events)
    }

    /// Commits rows, unless another rebuild has committed any since the statement had this many `rebuilt_rows`.
    async fn emit(
        &self,
        statement: &Arc<Statement>,
        (json, cloud_events): (Batch, Option<Batch>),
        rebuilt_rows: &mut u64,
    ) -> Result<(), RebuildError> {
        let shared = &self.shared;
        let overtaken =
            || Err(RebuildError::Refused("another rebuild of it has emitted rows meanwhile; try again".to_owned()));
        if json.is_empty() {
            return Ok(());
        } else if REBUILT_ROWS.get(shared.metadata(), statement.id)? > Some(*rebuilt_rows) {
            return overtaken();
        }
        let digest = (u128::from(statement.id.0) << 64 | u128::from(*rebuilt_rows)).to_le_bytes();
        let count = json.len();
        *rebuilt_rows += count;
        let mut transaction = vec![
            Operation::Receipt(ReceiptKey { scope: RECEIPT_SCOPE, digest }, vec![0]),
            REBUILT_ROWS.set(statement.id, rebuilt_rows),
        ];
        transaction.extend(shared.clear_deleted(&REBUILT_ROWS, statement.id));
        transaction.extend(row_appends(statement, json, cloud_events.as_ref(), !shared.is_revoked(statement)));
        match self.try_commit(transaction, None).await? {
            Ok(()) => {
                shared.metrics.rows.inc_by(count);
                Ok(())
            }
            Err(refused) if refused.refusal.concerns_receipts() => overtaken(),
            Err(refused) => Err(RebuildError::Refused(refused.refusal.to_string())),
        }
    }
}
