//! Decides what a statement's owner may read when there is no request, and so no single token. The owner has the rights
//! of all the tokens of that name together.

use std::collections::BTreeMap;
use std::sync::Arc;

use surmise_engine::{Catalog, Statement};
use surmise_event::Text;

use crate::{Caller, Grant, Role};

/// One merged grant for each subscriber's or admin's name. Replacing a token with an equal one changes no rights.
#[derive(Clone, Debug, Default)]
pub struct Owners(BTreeMap<Text, Arc<Grant>>);

impl Owners {
    /// Merges a token's grant into that of its name. Publishers own no statements, so they are left out.
    pub(crate) fn add(&mut self, grant: &Grant) {
        if grant.role == Role::Publisher {
            return;
        }
        let merged = self.0.entry(Text::clone(&grant.name)).or_insert_with(|| Arc::new(grant.clone()));
        let merged = Arc::make_mut(merged);
        if grant.role == Role::Admin {
            merged.role = Role::Admin;
        }
        merged.streams.extend_from_slice(&grant.streams);
        merged.streams.sort();
        merged.streams.dedup();
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = &Grant> {
        self.0.values().map(|grant| &**grant)
    }

    pub fn has_subscriber(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|grant| grant.role == Role::Subscriber)
    }

    /// Returns why the statement's owner may not have its rows. Returns `None` if the owner may, or if there is no
    /// owner.
    pub fn denial(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<String> {
        let owner = statement.owner.as_deref()?;
        let Some(grant) = self.0.get(owner) else {
            return Some(format!("its owner `{owner}` no longer has a subscriber's token"));
        };
        let input = Caller(Some(grant.clone())).lost_input(statement, catalog)?;
        Some(format!("its owner `{owner}` may no longer read `{}`", input.name()))
    }
}
