//! Decides what the sender of a request may do with a statement.

use std::sync::Arc;

use surmise_engine::{Catalog, Statement};
use surmise_event::Text;

use crate::{Grant, Role};

/// The sender of a request: the grant of its token, or `None` on a node that has no tokens.
#[derive(Clone, Debug)]
pub struct Caller(pub(crate) Option<Arc<Grant>>);

impl Caller {
    /// Any caller of a node that has no tokens. Such a caller is an admin.
    pub const ANONYMOUS: Self = Self(None);

    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("(anonymous)", |grant| &grant.name)
    }

    pub fn role(&self) -> Role {
        self.0.as_ref().map_or(Role::Admin, |grant| grant.role)
    }

    /// For a subscriber, returns the name that owns its statements and the max number of those. Returns `None` for
    /// other roles: an admin's statements have no owner.
    pub fn owner(&self) -> Option<(&Arc<Text>, usize)> {
        let grant = self.0.as_ref().filter(|grant| grant.role == Role::Subscriber)?;
        Some((&grant.name, grant.statement_limit()))
    }

    /// Whether the caller may know of the statement. An admin sees all. A publisher sees the sources in its token's
    /// scopes. A subscriber sees its own statements, and those in its scopes that have no owner. A scope never covers a
    /// replay.
    pub fn may_see(&self, statement: &Statement) -> bool {
        let is_in_scope =
            self.0.as_ref().is_some_and(|grant| statement.owner.is_none() && grant.covers(statement.name()));
        match self.role() {
            Role::Admin => true,
            Role::Publisher => is_in_scope && statement.source().is_some() && statement.replay.is_none(),
            Role::Subscriber => is_in_scope && statement.replay.is_none() || self.may_change(statement),
        }
    }

    /// An admin may change any statement, and a subscriber its own.
    pub fn may_change(&self, statement: &Statement) -> bool {
        self.role() == Role::Admin || self.owner().is_some_and(|(name, _)| statement.owner.as_ref() == Some(name))
    }

    /// For a subscriber's statement, returns an input that the caller may no longer see, if there is one. The search
    /// also follows the caller's own statements that this one reads. With such an input, the caller may not have the
    /// statement's rows either.
    pub fn lost_input(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<Arc<Statement>> {
        if self.owner().is_none() || statement.owner.is_none() {
            return None;
        }
        let own = catalog.with_inputs(std::slice::from_ref(statement)).into_iter().filter(|read| self.may_change(read));
        own.flat_map(|own| own.inputs()).filter_map(|id| catalog.get(id)).find(|input| !self.may_see(input)).cloned()
    }

    /// Whether the caller may list and replay the statement's dead letters.
    pub fn may_handle_dead_letters(&self, statement: &Statement) -> bool {
        if self.role() == Role::Publisher { self.may_see(statement) } else { self.may_change(statement) }
    }
}
