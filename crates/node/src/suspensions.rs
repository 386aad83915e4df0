//! Finds the statements that the catalog must mark as suspended: those that exceeded their budget in a cell, those
//! whose owner has lost access, and those in a stored cycle of topics. Once a suspension is in the catalog, it reaches
//! every cell, and the statement no longer holds up any stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_access::Tokens;
use surmise_engine::{Catalog, Statement, Status, Suspension};
use surmise_event::Version;
use tokio::sync::watch;

use crate::shared::Shared;

impl Shared {
    /// Why this node's current tokens do not allow the statement to run, or `None` if they do.
    pub(crate) fn access_denial(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<String> {
        let by_scope = self.settings.tokens.as_ref()?.borrow().owners.denial(statement, catalog);
        by_scope.or_else(|| self.settings.foreign_prefix_refusal(statement.owner.as_ref()?, statement.output_topic()?))
    }

    /// Why the statement's rows must no longer be delivered, or `None` if they may be. A new token reaches the nodes
    /// one at a time. So a denial does not count if this node has never seen the owner have access, and the statement
    /// was made after this node started.
    pub(crate) fn revocation(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<String> {
        let cause = self.access_denial(statement, catalog)?;
        let has_known_access = self.settings.tokens.as_ref()?.borrow().past_owners.denial(statement, catalog).is_none();
        (has_known_access || statement.version <= self.version_at_start).then_some(cause)
    }

    /// Whether delivery must stop, even if the catalog has not suspended the statement yet. The caller must not hold
    /// the catalog's lock.
    pub(crate) fn is_revoked(&self, statement: &Arc<Statement>) -> bool {
        statement.owner.is_some() && self.revocation(statement, &self.view.catalog.read()).is_some()
    }
}

/// The catalog manager's search for statements to suspend. It checks access again only for new statements, or when the
/// tokens change.
pub(crate) struct SuspensionFinder {
    tokens: Option<watch::Receiver<Tokens>>,
    /// Up to this catalog version, no statement is revoked under the current tokens.
    checked_version: Option<Version>,
    /// Whether no running statement is in a cycle. That stays true, since no change may close one.
    is_free_of_cycles: bool,
}

impl SuspensionFinder {
    pub(crate) fn new(shared: &Shared) -> Self {
        Self { tokens: shared.settings.tokens.clone(), checked_version: None, is_free_of_cycles: false }
    }

    /// Returns each statement to suspend, with its new status. A statement is returned again until the catalog has
    /// suspended it.
    pub(crate) fn find(&mut self, shared: &Shared, catalog: &Catalog) -> Vec<(Arc<Statement>, Status)> {
        let mut found = BTreeMap::new();
        if !self.is_free_of_cycles {
            for statement in catalog.after(None).filter(|it| it.status.is_running() && catalog.is_in_cycle(it)) {
                found.insert(statement.id, (statement.clone(), Suspension::Cycle));
            }
            self.is_free_of_cycles = found.is_empty();
        }
        for statement in shared.suspended_by_cells().into_iter().filter_map(|id| catalog.get(id)) {
            if let Some(overrun) = shared.overrun(statement).filter(|_| statement.status.is_running()) {
                found.insert(statement.id, (statement.clone(), Suspension::OverBudget(overrun)));
            }
        }
        for (statement, cause) in self.revoked(shared, catalog) {
            found.insert(statement.id, (statement, Suspension::AccessLost(cause)));
        }
        found.into_values().map(|(statement, suspension)| (statement, Status::Suspended(suspension.into()))).collect()
    }

    /// The queries whose owners have lost access, each with the cause.
    fn revoked(&mut self, shared: &Shared, catalog: &Catalog) -> Vec<(Arc<Statement>, String)> {
        let Some(tokens) = &mut self.tokens else { return Vec::new() };
        if tokens.borrow_and_update().has_changed() {
            self.checked_version = None;
        }
        let unchecked = self.checked_version.and_then(|version| added_after(version, shared, catalog));
        let unchecked = unchecked.unwrap_or_else(|| catalog.after(None).collect());
        let revoked: Vec<_> = unchecked
            .into_iter()
            .filter(|statement| statement.query().is_some() && statement.status.allows_delivery())
            .filter_map(|statement| Some((statement.clone(), shared.revocation(statement, catalog)?)))
            .collect();
        if revoked.is_empty() {
            self.checked_version = Some(catalog.version());
        }
        revoked
    }
}

/// The statements added or replaced since `version` that still exist. `None` if the history no longer goes back that
/// far.
fn added_after<'a>(mut version: Version, shared: &Shared, catalog: &'a Catalog) -> Option<Vec<&'a Arc<Statement>>> {
    let mut added = Vec::new();
    while let Some(change) = shared.view.history.lock().after(version).ok()? {
        added.extend(change.added.iter().filter_map(|statement| catalog.get(statement.id)));
        version = change.version;
    }
    Some(added)
}
