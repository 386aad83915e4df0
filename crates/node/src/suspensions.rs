//! Finds the statements that the catalog must mark as suspended: those that a cell has stopped for their budget, and
//! those whose owner has lost access. In the catalog a suspension reaches every cell, and holds up no stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_access::Tokens;
use surmise_engine::{Catalog, Statement, Status, Suspension};
use surmise_event::Version;
use tokio::sync::watch;

use crate::shared::Shared;

impl Shared {
    /// Why the statement may not be resumed, by the tokens that this node has now.
    pub(crate) fn denial(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<String> {
        let by_scope = self.settings.tokens.as_ref()?.borrow().owners.denial(statement, catalog);
        by_scope.or_else(|| self.settings.trespass(statement.owner.as_ref()?, statement.export()?))
    }

    /// Why none of the statement's rows may leave. A new token reaches the nodes one after another, so a node that
    /// has never known an owner's access does not hold that against a statement made while it runs.
    pub(crate) fn revocation(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<String> {
        let cause = self.denial(statement, catalog)?;
        let has_known_access = self.settings.tokens.as_ref()?.borrow().past_owners.denial(statement, catalog).is_none();
        (has_known_access || statement.version <= self.version_at_start).then_some(cause)
    }

    /// Covers the moment before a revocation is in the catalog. The caller must not hold the catalog.
    pub(crate) fn is_revoked(&self, statement: &Arc<Statement>) -> bool {
        statement.owner.is_some() && self.revocation(statement, &self.view.catalog.read()).is_some()
    }
}

pub(crate) struct SuspensionFinder {
    tokens: Option<watch::Receiver<Tokens>>,
    /// Up to this catalog version, no statement is revoked under the present tokens.
    checked: Option<Version>,
}

impl SuspensionFinder {
    pub(crate) fn new(shared: &Shared) -> Self {
        Self { tokens: shared.settings.tokens.clone(), checked: None }
    }

    /// It gives the same statements again until the catalog has suspended them.
    pub(crate) fn find(&mut self, shared: &Shared, catalog: &Catalog) -> Vec<(Arc<Statement>, Status)> {
        let mut found = BTreeMap::new();
        for statement in shared.stopped_by_cells().into_iter().filter_map(|id| catalog.get(id)) {
            if let Some(overrun) = shared.overrun(statement).filter(|_| statement.status.is_running()) {
                found.insert(statement.id, (statement.clone(), Suspension::OverBudget(overrun)));
            }
        }
        for (statement, cause) in self.revoked(shared, catalog) {
            found.insert(statement.id, (statement, Suspension::AccessLost(cause)));
        }
        found.into_values().map(|(statement, why)| (statement, Status::Suspended(why.into()))).collect()
    }

    fn revoked(&mut self, shared: &Shared, catalog: &Catalog) -> Vec<(Arc<Statement>, String)> {
        let Some(tokens) = &mut self.tokens else { return Vec::new() };
        if tokens.borrow_and_update().has_changed() {
            self.checked = None;
        }
        let unchecked = self.checked.and_then(|version| added_after(version, shared, catalog));
        let unchecked = unchecked.unwrap_or_else(|| catalog.after(None).collect());
        let revoked: Vec<_> = unchecked
            .into_iter()
            .filter(|statement| statement.query().is_some() && statement.status.allows_delivery())
            .filter_map(|statement| Some((statement.clone(), shared.revocation(statement, catalog)?)))
            .collect();
        if revoked.is_empty() {
            self.checked = Some(catalog.version());
        }
        revoked
    }
}

/// `None` if the history no longer goes back so far.
fn added_after<'a>(mut version: Version, shared: &Shared, catalog: &'a Catalog) -> Option<Vec<&'a Arc<Statement>>> {
    let mut added = Vec::new();
    while let Some(change) = shared.change_after(version).ok()? {
        added.extend(change.added.iter().filter_map(|statement| catalog.get(statement.id)));
        version = change.version;
    }
    Some(added)
}
