//! Why a node, or one of its actors, cannot go on.

use surmise_engine::Grid;
use surmise_log::LogError;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("the data was created with rows = {} and columns = {}, which cannot change", .0.rows, .0.columns)]
    OtherGrid(Grid),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the node cannot write: {0}")]
    Unavailable(String),
}

impl From<postcard::Error> for NodeError {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
