//! What one caller may do with one statement.

use std::sync::Arc;

use surmise_engine::{Catalog, Statement};
use surmise_event::Text;

use crate::{Grant, Role};

#[derive(Clone, Debug)]
pub struct Caller(pub(crate) Option<Arc<Grant>>);

impl Caller {
    /// Whoever reaches a node that has no tokens. They are an admin.
    pub const ANONYMOUS: Self = Self(None);

    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("(anonymous)", |grant| &grant.name)
    }

    pub fn role(&self) -> Role {
        self.0.as_ref().map_or(Role::Admin, |grant| grant.role)
    }

    /// Whom its statements belong to, and how many they may be. An admin's belong to nobody.
    pub fn owner(&self) -> Option<(&Arc<Text>, usize)> {
        let grant = self.0.as_ref().filter(|grant| grant.role == Role::Subscriber)?;
        Some((&grant.name, grant.most_statements()))
    }

    /// No scope reaches another subscriber's statements.
    pub fn may_see(&self, statement: &Statement) -> bool {
        let is_in_scope =
            self.0.as_ref().is_some_and(|grant| statement.owner.is_none() && grant.covers(statement.name()));
        match self.role() {
            Role::Admin => true,
            Role::Publisher => is_in_scope && statement.source().is_some() && statement.replay.is_none(),
            Role::Subscriber => is_in_scope && statement.replay.is_none() || self.may_change(statement),
        }
    }

    pub fn may_change(&self, statement: &Statement) -> bool {
        self.role() == Role::Admin || self.owner().is_some_and(|(name, _)| statement.owner.as_ref() == Some(name))
    }

    /// A stream that one of its own statements reads, directly or through others of its own, and that it may no
    /// longer see. It may then not have that statement's rows either.
    pub fn lost_input(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<Arc<Statement>> {
        self.owner().and(statement.owner.as_ref())?;
        let own = catalog.with_inputs(std::slice::from_ref(statement)).into_iter().filter(|read| self.may_change(read));
        own.flat_map(|own| own.inputs()).filter_map(|id| catalog.get(id)).find(|input| !self.may_see(input)).cloned()
    }

    /// Whether it may list and replay the statement's dead letters.
    pub fn answers_for(&self, statement: &Statement) -> bool {
        if self.role() == Role::Publisher { self.may_see(statement) } else { self.may_change(statement) }
    }
}
