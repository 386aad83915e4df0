//! The JSON bodies that the server writes, and that the command-line client and the edge read.
//!
//! Fields and enum values may be added, but none may be renamed or removed. A reader ignores unknown fields, and keeps
//! an unknown enum value in an [`OpenEnum`]. A body that no Rust client reads is declared beside its route.
//!
//! The doc comments here are also the texts of `/openapi.json`, where `#[schema(as = ...)]` gives a type's name.

mod changes;
mod cluster;
mod edge;
mod error;
mod events;
mod statements;
mod steps;
mod time;
mod usage;

use serde::{Deserialize, Serialize};

pub use changes::*;
pub use cluster::*;
pub use edge::*;
pub use error::*;
pub use events::*;
pub use statements::*;
pub use steps::*;
pub use time::*;
pub use usage::*;

/// A value of the enum `T`, or the name of a value that a later release has added to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OpenEnum<T> {
    Known(T),
    Unknown(String),
}

impl<T> From<T> for OpenEnum<T> {
    fn from(value: T) -> Self {
        Self::Known(value)
    }
}

impl<T: PartialEq> OpenEnum<T> {
    pub fn is(&self, value: T) -> bool {
        *self == Self::Known(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_fields_and_enum_values_are_tolerated() {
        let json = r#"{"name":"s","kind":"table","status":"running","added_later":[1]}"#;
        let summary: StatementSummary = serde_json::from_str(json).unwrap();
        assert!(summary.kind == OpenEnum::Unknown("table".to_owned()));
        assert!(summary.status.is(StatementStatus::Running));
        assert_eq!(serde_json::to_string(&summary).unwrap(), r#"{"name":"s","kind":"table","status":"running"}"#);
    }

    #[test]
    fn fields_that_the_server_omits_are_read_as_empty() {
        let error: ApiError = serde_json::from_str(r#"{"error":"not_found","cause":"no such stream"}"#).unwrap();
        assert!(error.error.is(ErrorCode::NotFound) && error.errors.is_empty());
        let response: PublishResponse = serde_json::from_str(r#"{"accepted":1,"rejected":0,"errors":[]}"#).unwrap();
        assert!(response.warnings.is_empty());
    }
}
