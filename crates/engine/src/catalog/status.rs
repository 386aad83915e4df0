//! Whether a statement runs, and if not, who or what stopped it.

use serde::{Deserialize, Serialize};
use surmise_matcher::Overrun;

/// Whether a statement runs. A status is stored with its statement, so the variants must keep their order. Storage
/// format 1 has only the first two, as a boolean. It does not say who paused a statement, so its pauses count as an
/// admin's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Running,
    /// Paused by an admin. Only an admin may resume the statement.
    PausedByAdmin,
    /// Paused by its owner, who may resume it.
    PausedByOwner,
    Suspended(Box<Suspension>),
}

/// Why Surmise itself has stopped a statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Suspension {
    #[error(transparent)]
    OverBudget(Overrun),
    /// The statement's owner may no longer read its rows, or send them to their destination. The text gives the reason.
    #[error("{0}")]
    AccessLost(String),
    /// The statement reads its own rows. A change that would close such a cycle is refused, but a stored catalog may
    /// already hold one.
    #[error("its rows go to a topic that it reads through other statements, so they would go round for ever")]
    Cycle,
}

impl Status {
    pub fn is_running(&self) -> bool {
        *self == Self::Running
    }

    pub fn is_paused(&self) -> bool {
        matches!(self, Self::PausedByOwner | Self::PausedByAdmin)
    }

    pub fn suspension(&self) -> Option<&Suspension> {
        match self {
            Self::Suspended(suspension) => Some(suspension),
            _ => None,
        }
    }

    /// Whether the rows that the statement has already given may still go to its webhook.
    pub fn allows_delivery(&self) -> bool {
        self.is_running() || matches!(self.suspension(), Some(Suspension::OverBudget(_)))
    }

    /// The status of a statement's new definition. An owner who may replace a statement has access to it again.
    pub(super) fn after_replace(&self, is_by_owner: bool) -> Self {
        match self.suspension() {
            Some(Suspension::OverBudget(_) | Suspension::Cycle) => Self::Running,
            Some(Suspension::AccessLost(_)) if is_by_owner => Self::Running,
            _ => self.clone(),
        }
    }
}
