//! How a cell replies to queries.

use surmise_event::Timestamp;

use super::Matcher;
use super::queries::{self, CellQuery, CellReply, Reach, StatementCounts};

impl Matcher {
    /// Replies to a query about a statement. Returns `None` until the cell has recovered, and once its layout has ended.
    pub fn reply(&self, query: &CellQuery) -> Option<CellReply> {
        let engine_of = |statement| self.state.driver.engine_of(statement);
        match *query {
            _ if self.is_replaying() || self.share_writer.is_some() => None,
            CellQuery::Progress(_) => None,
            CellQuery::Usage(ref owner, count) => {
                Some(CellReply::Usage(self.budgets.usage(&self.state.driver, owner.as_ref(), count)))
            }
            CellQuery::Left(statement, version) => Some(CellReply::Left(
                (self.state.version >= version).then(|| self.barriers.left_by(statement, version)),
            )),
            CellQuery::Reach(statement) => Some(CellReply::Reach(self.open_record.is_none().then(|| Reach {
                offset: self.reader.offset,
                watermark: engine_of(statement).watermark(statement).unwrap_or(Timestamp::END),
                rows: self.state.counts.get(&statement).map_or(0, |counts| counts.rows),
            }))),
            CellQuery::Counts(statement) => {
                let counts = self.state.counts.get(&statement).copied().unwrap_or_default();
                let uncommitted =
                    self.unsettled.iter().map(|it| &it.rows).chain(self.in_flight.iter().map(|it| &it.rows));
                let rows = counts.rows.saturating_sub(uncommitted.filter_map(|rows| rows.get(&statement)).sum());
                let state_size = engine_of(statement).state_size(statement);
                Some(CellReply::Counts(StatementCounts { rows, state_size, null_keys: counts.null_keys }))
            }
            CellQuery::StepCounts(statement, version) => {
                Some(CellReply::StepCounts(engine_of(statement).step_counts(statement, version)))
            }
            CellQuery::Lineage(statement, id) => {
                Some(CellReply::Lineage(self.lineage_cache.find(statement, id).map(queries::cell_lineage_json)))
            }
            CellQuery::ModelView { model, version, ref subject, skipped_distributions, .. } => {
                engine_of(model).model_view(model, version, subject, skipped_distributions).map(CellReply::ModelView)
            }
        }
    }
}
