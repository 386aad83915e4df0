//! Every row of every kind of statement passes here: it is throttled, and given its id.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use surmise_event::{Key, Order, StreamId};
use surmise_matcher::{Budget, Overrun};
use surmise_window::Throttle;

use super::originals::Originals;
use crate::catalog::Statement;
use crate::lineage::Tracer;
use crate::row::{Draft, Row, RowMaker};
use crate::stage::Overruns;

/// The event that a row was made at. With none, it was the passing of its time.
pub(crate) type Cause = Option<Order>;

#[derive(Default)]
pub(crate) struct Outlet {
    pub(crate) maker: RowMaker,
    pub(crate) originals: Originals,
    pub(crate) fresh: Vec<Row>,
    pub(crate) throttles: BTreeMap<StreamId, Throttle>,
    pub(crate) tracer: Option<Box<Tracer>>,
    /// For each throttled key that has a fresh row: its cause, and its place.
    chosen: HashMap<(StreamId, Key), (Cause, usize)>,
}

impl Outlet {
    #[inline]
    pub(crate) fn add(&mut self, statement: &Arc<Statement>, mut draft: Draft<'_>, cause: Cause) {
        // A late row has no turn, and its origin is part of the ids of its readers' rows.
        if !draft.late {
            draft.origin = self.originals.of(draft.origin);
        }
        let mut make = |draft: Draft<'_>| {
            let lineage = self.tracer.as_mut().and_then(|tracer| tracer.lineage(statement, &draft));
            self.maker.make(statement, draft, lineage)
        };
        match statement.query().and_then(|query| query.template.throttle) {
            None => self.fresh.push(make(draft)),
            Some(length) => {
                let (throttle, key) =
                    (self.throttles.entry(statement.id).or_default(), (statement.id, draft.key.into()));
                if throttle.admits(draft.key, draft.time, length, statement.lag()) {
                    self.chosen.insert(key, (cause, self.fresh.len()));
                    self.fresh.push(make(draft));
                } else if let Some(&(_, place)) = self.chosen.get(&key).filter(|(own, _)| *own == cause) {
                    contest(&mut self.fresh[place], draft, make);
                }
            }
        }
    }

    /// To be called before the fresh rows are taken. Adds the statements that hold too many keys quiet.
    pub(crate) fn close(&mut self, budget: Budget, overruns: &mut Overruns) {
        if self.chosen.is_empty() {
            return;
        }
        overruns.extend(std::mem::take(&mut self.chosen).into_iter().filter_map(|((id, _), (_, place))| {
            let most = budget.within(self.fresh[place].statement.query()?.allowance()).runs;
            (self.throttles.get(&id)?.held() > most).then_some((id, Overrun::Runs(most)))
        }));
    }
}

/// The rows of one cause come in no order, so the likeliest is kept, and of those the one with the least id.
fn contest(kept: &mut Row, draft: Draft<'_>, make: impl FnOnce(Draft<'_>) -> Row) {
    if draft.time == kept.event.time() && draft.probability >= kept.event.probability() {
        let rival = make(draft);
        if rival.event.probability() > kept.event.probability() || rival.id < kept.id {
            *kept = rival;
        }
    }
}
