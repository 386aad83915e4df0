//! How a cell suspends statements: those that its guards choose, those that its engines find over their budgets, and in
//! a replay those that it suspended before.

use surmise_engine::{Instance, Overrun};

use super::Matcher;
use super::budgets::Stop;
use crate::error::NodeError;
use crate::io::{Io, Now};

impl Matcher {
    /// Carries out what the guards decide. Returns whether the cell may match in this step.
    pub(super) fn enforce_budgets(&mut self, now: Now, io: &mut Io) -> Result<bool, NodeError> {
        let verdict = self.budgets.check(&mut self.state.driver, &self.snapshots, now, io)?;
        if verdict.needs_memory {
            self.snapshots.cancel(&mut self.state);
        }
        for (instance, overrun) in verdict.victims {
            let Some((engine, statement)) = self.state.driver.running(instance) else { continue };
            if overrun == Overrun::Withdrawn {
                // A paused statement's committed rows may be what other statements have built their state from.
                if self.is_replaying() && self.context.node.statement(statement.id).is_some() {
                    continue;
                }
                self.barriers.withdrawn.insert(statement.id, engine.waiting_events(statement));
            } else {
                tracing::warn!(statement = statement.name(), %overrun, "suspended");
            }
            self.budgets.stops.add((self.reader.offset, self.state.version), instance, overrun);
            self.suspend(instance, overrun, now);
        }
        if verdict.needs_memory {
            self.budgets.free_memory(&mut self.state.driver);
        }
        Ok(!verdict.holds)
    }

    /// Suspends the statements that an earlier instance of the cell had suspended by this place.
    pub(super) fn obey_stops(&mut self, now: Now) {
        while let Some(Stop { instance, overrun, .. }) =
            self.budgets.stops.take_due((self.reader.offset, self.state.version))
        {
            self.suspend(instance, overrun, now);
        }
    }

    fn suspend(&mut self, instance: Instance, overrun: Overrun, now: Now) {
        self.state.driver.suspend(instance, overrun);
        self.suspensions_changed = true;
        self.snapshots.is_outdated = true;
        self.unsettle(now);
    }

    /// Notes the statements that the latest slice has suspended.
    pub(super) fn note_overruns(&mut self) {
        for (statement, overrun) in &self.output.suspended {
            tracing::warn!(statement = statement.name(), %overrun, "suspended");
            let is_private = !self.state.driver.shared().all_suspended().contains_key(&statement.id);
            let instance = Instance { statement: statement.id, is_private };
            self.budgets.stops.add((self.reader.offset, self.state.version), instance, *overrun);
            self.suspensions_changed = true;
            self.snapshots.is_outdated = true;
        }
    }
}
