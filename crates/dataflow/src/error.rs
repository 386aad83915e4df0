//! Why a node, or one of its actors, cannot go on.

use surmise_log::LogError;

/// The failure of a request to the node, or of an actor's step.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// Something that the node needs is not ready or not reachable. A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error("it panicked")]
    Panic,
}

impl NodeError {
    /// Whether the cause lies outside this node, and may end without a restart.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Log(LogError::Unavailable(_) | LogError::Fenced))
    }
}

impl From<postcard::Error> for NodeError {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Turns an unavailable log into `None`, since that only postpones the work.
pub(crate) fn if_available<T>(outcome: Result<T, NodeError>) -> Result<Option<T>, NodeError> {
    match outcome {
        Err(NodeError::Log(LogError::Unavailable(cause))) => {
            tracing::debug!(cause, "postponed");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
