//! The actors that write to the log. Their writers' names and numbers are stored, and must never change.

use surmise_log::{WriterId, WriterScope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    CatalogManager,
    Committer,
    Coordinator,
    EdgeController,
    WebhookSink,
    /// The dispatcher of the task slot with this number.
    Dispatcher(u32),
    /// The matcher of the task slot with this number.
    Cell(u32),
}

impl Role {
    pub fn writer(self) -> WriterId {
        let (name, scope) = match self {
            Self::CatalogManager => ("keeper", WriterScope::Node),
            Self::Committer => ("publisher", WriterScope::Node),
            Self::Coordinator => ("timekeeper", WriterScope::Cluster { number: 0 }),
            Self::EdgeController => ("thinner", WriterScope::Cluster { number: 1 }),
            Self::WebhookSink => ("courier", WriterScope::Cluster { number: 2 }),
            Self::Dispatcher(task_slot) => ("dispatcher", WriterScope::TaskSlot { task_slot, number: 0 }),
            Self::Cell(task_slot) => {
                ("cell", WriterScope::TaskSlot { task_slot, number: WriterScope::LAZILY_FOLLOWED })
            }
        };
        WriterId { name, scope }
    }

    /// The other writers of whose metadata a new instance must know as much as its predecessor did. A dispatcher that
    /// went on under an older catalog version or plan would write batches that the cells have already passed. A
    /// dispatcher or a cell that went on under an older layout would overwrite its successor's records.
    pub fn followed_writers(self) -> Vec<WriterId> {
        if let Self::Dispatcher(_) | Self::Cell(_) = self { vec![Self::Coordinator.writer()] } else { Vec::new() }
    }
}
