//! The catalog's interface to access control. It is consulted when a change is proposed, and never when a stored change
//! is read back.

use std::sync::Arc;

use surmise_event::Text;

use super::{Catalog, Statement};

/// What the author of a change may see and do.
pub trait Authority {
    /// The owner of the author's new statements, and the maximum number of statements that the owner may have. `None`
    /// for an author whose statements have no owner, such as an admin.
    fn owner(&self) -> Option<(&Arc<Text>, usize)>;

    /// A statement that the author may not see is treated as if it did not exist, except that its name is taken.
    fn may_see(&self, statement: &Statement) -> bool;

    /// Whether the author may replace the statement.
    fn may_change(&self, statement: &Statement) -> bool;

    /// Finds a stream that the author may no longer see, but that a subscriber's `statement` reads, directly or through
    /// the author's own statements.
    fn lost_input(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<Arc<Statement>>;

    /// The reason why the author may not create this statement, or `None` if that is allowed.
    fn denial(&self, statement: &Statement) -> Option<String>;

    /// The reason why the statement could not run on this server, whoever its author is, or `None` if it can run.
    fn environment_error(&self, _: &Statement) -> Option<String> {
        None
    }
}

/// An author who may see and do everything.
pub(super) struct Unrestricted;

impl Authority for Unrestricted {
    fn owner(&self) -> Option<(&Arc<Text>, usize)> {
        None
    }

    fn may_see(&self, _: &Statement) -> bool {
        true
    }

    fn may_change(&self, _: &Statement) -> bool {
        true
    }

    fn lost_input(&self, _: &Arc<Statement>, _: &Catalog) -> Option<Arc<Statement>> {
        None
    }

    fn denial(&self, _: &Statement) -> Option<String> {
        None
    }
}
