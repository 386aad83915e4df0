//! What a node can say of one statement.

use surmise_engine::{Funnel, Row, Statement, Suspension};
use surmise_event::{Key, StreamId, Timestamp};
use surmise_log::{Position, Topic};
use surmise_predict::Portrait;

use crate::actors::courier;
use crate::actors::thinner::Thinning;
use crate::error::NodeError;
use crate::news::{Answer, Question, Tally};
use crate::node::Node;
use crate::notes::{Plan, Since};
use crate::status::live_nodes;

/// How one statement is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// A stream's events, or a subscription's rows, ever. These three are `None` if a cell cannot say.
    pub records: Option<u64>,
    pub held: Option<usize>,
    pub null_keys: Option<u64>,
    pub dead_letters: u64,
    pub late: u64,
    /// For a source: an event before this is late.
    pub mark: Option<Timestamp>,
    /// For a source: the slower one, or itself for a slower partition, that it must wait for.
    pub held_up_by: Option<StreamId>,
}

pub(crate) fn lineage_of(row: &Row) -> String {
    let mut json = Vec::new();
    row.write_lineage(&mut json);
    String::from_utf8_lossy(&json).into_owned()
}

impl Node {
    /// For a statement that depends on order: it sees every event timed after this, with no holes.
    pub fn since(&self, statement: &Statement) -> Result<Option<Timestamp>, NodeError> {
        if !statement.needs_order() || !statement.status.is_running() {
            return Ok(None);
        }
        let all: Since = self.shared.note(Position::Since(statement.version.0))?.unwrap_or_default();
        let own = all.into_iter().find(|(timeline, _)| *timeline == statement.timeline);
        Ok(Some(own.map_or(Timestamp::EARLIEST, |(_, since)| since)))
    }

    /// The version of the latest message to any edge.
    pub fn last_edge_message(&self) -> Result<u64, NodeError> {
        Ok(self.shared.note::<Thinning>(Position::Thinning)?.unwrap_or_default().version)
    }

    /// Why a statement has stopped, if it has.
    pub fn suspension(&self, statement: &Statement) -> Option<Suspension> {
        self.shared.suspension(statement)
    }

    /// For a statement with a webhook: how that is doing, and the secret that its requests are signed with.
    pub fn webhook(&self, statement: &Statement) -> Result<Option<(courier::Progress, Option<String>)>, NodeError> {
        let progress = self.shared.note(Position::Delivered(statement.id.0))?.unwrap_or_default();
        let secret = self.shared.settings.webhooks.as_ref().and_then(|settings| settings.secret(statement));
        Ok(statement.webhook().map(|_| (progress, secret.map(|secret| secret.reveal()))))
    }

    /// What a model believes of a key, and a page of what it has learned.
    pub async fn portrait(
        &self,
        model: &Statement,
        key: Option<Key>,
        skipped_rows: usize,
    ) -> Result<Portrait, NodeError> {
        let grid = self.shared.grid;
        let seat = model.query().map_or(0, |query| grid.index(grid.cell_of(query, key.as_deref().unwrap_or_default())));
        let question = Question::Portrait { seat, model: model.id, version: model.version, key, skipped_rows };
        match self.gossip.ask(question).await.and_then(|mut answers| answers.next()) {
            Some(Answer::Portrait(portrait)) => Ok(portrait),
            _ => Err(NodeError::Unavailable("the cell that has this key is moving, or too busy to say".to_owned())),
        }
    }

    /// Added up over the cells. `None` if one cannot say now.
    pub async fn funnel(&self, statement: &Statement) -> Option<Funnel> {
        let members: Vec<_> = statement.query()?.template.members().collect();
        let mut all = Funnel { members: vec![(0, 0); members.len()], waiting_events: 0 };
        for answer in self.gossip.ask(Question::Funnel(statement.id, statement.version)).await? {
            let Answer::Funnel(Some(funnel)) = answer else { continue };
            all.waiting_events += funnel.waiting_events;
            for ((sum, own), member) in all.members.iter_mut().zip(funnel.members).zip(&members) {
                // A lookup has no key, and every row of the grid takes all its events.
                *sum = (if member.key.is_empty() { sum.0.max(own.0) } else { sum.0 + own.0 }, sum.1 + own.1);
            }
        }
        Some(all)
    }

    /// As JSON, if the cell that made the row still has it.
    pub async fn lineage(&self, statement: &Statement, row: u128) -> Option<String> {
        let mut answers = self.gossip.ask(Question::Lineage(statement.id, row)).await?;
        answers.find_map(|answer| if let Answer::Lineage(lineage) = answer { lineage } else { None })
    }

    async fn tally(&self, statement: StreamId) -> Option<Tally> {
        let answers = self.gossip.ask(Question::Tally(statement)).await?;
        let tallies = answers.filter_map(|answer| if let Answer::Tally(tally) = answer { Some(tally) } else { None });
        tallies.reduce(|a, b| Tally {
            rows: a.rows + b.rows,
            held: a.held + b.held,
            null_keys: a.null_keys + b.null_keys,
        })
    }

    pub async fn counts(&self, statement: &Statement) -> Result<Counts, NodeError> {
        let (shared, id) = (&*self.shared, statement.id);
        if statement.source().is_none() {
            let tally = self.tally(id).await;
            let (records, held) = tally.map(|tally| (tally.rows, tally.held)).unzip();
            return Ok(Counts { records, held, null_keys: tally.map(|tally| tally.null_keys), ..Counts::default() });
        }
        let Some(plan) = shared.note::<Plan>(Position::Plan(id.0))? else { return Ok(Counts::default()) };
        let partitions = plan.all_progress(shared.log.board(), id)?;
        let rejected: u64 = live_nodes(shared).iter().filter_map(|node| node.rejected.get(&id)).sum();
        // A stream of an embedded log has had all that its topic has, and one on Kafka what it has read.
        let records = match shared.log.cluster().is_none() && statement.replay.is_none() {
            true => self.end_of(&Topic::Source(id.0))?,
            false => partitions.iter().map(|partition| partition.events).sum(),
        };
        Ok(Counts {
            records: Some(records),
            held: Some(0),
            null_keys: Some(partitions.iter().map(|partition| partition.null_keys).sum()),
            dead_letters: rejected + partitions.iter().map(|partition| partition.dead_letters).sum::<u64>(),
            late: partitions.iter().map(|partition| partition.late).sum(),
            mark: Some(plan.wanted.late_before()).filter(|&mark| mark > Timestamp::BEGINNING),
            held_up_by: plan
                .wait
                .map(|(_, slowest)| slowest)
                .filter(|_| partitions.iter().any(|partition| partition.is_held_up)),
        })
    }
}
