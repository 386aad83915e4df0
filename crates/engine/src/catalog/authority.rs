//! What the author of a change may see and do. It is asked when a change is proposed, and never when one is read back.

use std::sync::Arc;

use surmise_event::Text;

use super::{Catalog, Statement};

pub trait Authority {
    /// Whom its new statements belong to, and the most that they may have.
    fn owner(&self) -> Option<(&Arc<Text>, usize)>;

    /// Any other is as if it did not exist, except that its name is taken.
    fn may_see(&self, statement: &Statement) -> bool;

    fn may_change(&self, statement: &Statement) -> bool;

    /// What one of its own statements reads, though it may no longer see that.
    fn lost_input(&self, statement: &Arc<Statement>, catalog: &Catalog) -> Option<Arc<Statement>>;

    /// Why it may not make this statement, if it may not.
    fn objection(&self, statement: &Statement) -> Option<String>;

    /// Why it could not run there, whoever made it.
    fn flaw(&self, _: &Statement) -> Option<String> {
        None
    }
}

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

    fn objection(&self, _: &Statement) -> Option<String> {
        None
    }
}
