//! Sums what the cells say that statements and owners take.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_dataflow::{CellQuery, CellReply, NodeError, Usage, UsageReport};
use surmise_engine::Statement;
use surmise_event::Text;

use crate::node::Node;

/// A statement that is spread over the cells may rank low in each, so each cell lists this many more.
const SPARE_STATEMENTS: usize = 100;

/// Both lists have the greatest first.
pub struct Ranking {
    pub statements: Vec<(Arc<Statement>, Usage)>,
    /// `None` stands for the statements without an owner.
    pub owners: Vec<(Option<Text>, Usage)>,
}

impl Node {
    /// The `count` running statements that take the most by one of [`Usage::MEASURES`], of one owner or of all.
    pub async fn rank(
        &self,
        owner: Option<Text>,
        measure: fn(&Usage) -> f64,
        count: usize,
    ) -> Result<Ranking, NodeError> {
        let replies = self.peer_exchange.query_cells(CellQuery::Usage(owner, count + SPARE_STATEMENTS)).await;
        let mut sums = UsageReport::default();
        for reply in replies.ok_or_else(|| self.unavailable("a cell is moving, recovering or too busy to say"))? {
            if let CellReply::Usage(UsageReport { statements, owners }) = reply {
                add_all(&mut sums.statements, statements);
                add_all(&mut sums.owners, owners);
            }
        }
        let catalog = self.catalog();
        let known = sums.statements.into_iter().filter_map(|(id, usage)| Some((catalog.get(id)?.clone(), usage)));
        let mut ranking = Ranking { statements: known.collect(), owners: sums.owners.into_iter().collect() };
        ranking.statements.sort_by(|(_, a), (_, b)| measure(b).total_cmp(&measure(a)));
        ranking.statements.truncate(count);
        ranking.owners.sort_by(|(_, a), (_, b)| measure(b).total_cmp(&measure(a)));
        Ok(ranking)
    }
}

fn add_all<K: Ord>(sums: &mut BTreeMap<K, Usage>, more: BTreeMap<K, Usage>) {
    more.into_iter().for_each(|(key, usage)| *sums.entry(key).or_default() += usage);
}
