//! The body of every error response.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::OpenEnum;

/// The kind of an error, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Code)]
pub enum ErrorCode {
    BadRequest,
    InvalidStatement,
    InvalidEvents,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    IdempotencyKeyInProgress,
    IdempotencyKeyReused,
    OverCapacity,
    CursorExpired,
    TooLarge,
    UnsupportedEncoding,
    Overloaded,
    Unavailable,
}

/// An error: a fixed code for programs, and a cause for people.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Error)]
pub struct ApiError {
    #[schema(value_type = ErrorCode)]
    pub error: OpenEnum<ErrorCode>,
    /// The first problem.
    #[serde(flatten)]
    pub first: Problem,
    /// Up to 20 problems, including the first, if the request had a text of statements or a body of events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub errors: Vec<Problem>,
    /// For a body of events, the warnings that a 202 would have. One says if rejected records were stored.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    #[schema(required = false, value_type = Vec<String>)]
    pub warnings: Box<[String]>,
}

/// An error or a warning, with its position in the request body if it has one.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Remark)]
pub struct Problem {
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The column, in characters. Lines and columns count from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub help: Option<Box<str>>,
}
