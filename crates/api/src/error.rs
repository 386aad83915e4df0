//! Every refusal has one shape: a fixed code for programs, and a cause for people.

use actix_web::error::BlockingError;
use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use surmise_access::{Caller, Role};
use surmise_engine::{Catalog, Ground};
use surmise_node::{ChangeError, NodeError};
use utoipa::ToSchema;

use crate::wire::Remark;

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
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

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub(crate) struct ApiError {
    error: Code,
    /// The first thing that is wrong.
    #[serde(flatten)]
    first: Remark,
    /// All that is wrong with a text of statements or a body of events, up to 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    errors: Vec<Remark>,
}

impl ApiError {
    pub(crate) fn new(error: Code, cause: impl Into<String>) -> Self {
        Self { error, first: Remark { cause: cause.into(), ..Remark::default() }, errors: Vec::new() }
    }

    pub(crate) fn of_all(error: Code, errors: Vec<Remark>) -> Self {
        Self { error, first: errors.first().cloned().unwrap_or_default(), errors }
    }

    /// For a change that was asked for by this text.
    pub(crate) fn of_text(error: ChangeError, source: &str) -> Self {
        let ChangeError::Refused(refusal) = error else { return error.into() };
        let code = match refusal.ground {
            Ground::Conflict => Code::Conflict,
            Ground::Forbidden => Code::Forbidden,
            Ground::Invalid => Code::InvalidStatement,
        };
        Self::of_all(code, Remark::of_diagnostics(&refusal.errors, source))
    }

    pub(crate) fn no_statement() -> Self {
        Self::new(Code::InvalidStatement, "the text has no statement")
    }

    pub(crate) fn not_found(name: &str, catalog: &Catalog, caller: &Caller) -> Self {
        const MOST_SEARCHED: usize = 10_000;
        let known = catalog.after(None).take(MOST_SEARCHED).filter(|statement| caller.may_see(statement));
        let near = surmise_lang::nearest(name, known.map(|statement| statement.name()));
        let scope = if caller.role() == Role::Admin { "" } else { " that this token may see" };
        Self::new(Code::NotFound, format!("there is no stream or statement named `{name}`{scope}"))
            .help(near.map(|near| format!("did you mean `{near}`?")))
    }

    pub(crate) fn may_pass(&self) -> bool {
        matches!(self.error, Code::Overloaded | Code::Unavailable | Code::IdempotencyKeyInProgress)
    }

    pub(crate) fn help(mut self, help: Option<String>) -> Self {
        self.first.help = help.map(String::into_boxed_str);
        self
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.first.cause)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        match self.error {
            Code::BadRequest | Code::InvalidStatement | Code::InvalidEvents => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Code::Conflict | Code::OverCapacity | Code::IdempotencyKeyInProgress => StatusCode::CONFLICT,
            Code::IdempotencyKeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Code::CursorExpired => StatusCode::GONE,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::UnsupportedEncoding => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Code::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if self.may_pass() {
            response.insert_header(("Retry-After", "1"));
        }
        if matches!(self.error, Code::Unauthorized) {
            response.insert_header(("WWW-Authenticate", "Bearer"));
        }
        response.json(self)
    }
}

impl From<NodeError> for ApiError {
    fn from(error: NodeError) -> Self {
        Self::new(Code::Unavailable, error.to_string())
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(_) => Self::new(Code::InvalidStatement, error.to_string()),
            ChangeError::OverCapacity(cause) => Self::new(Code::OverCapacity, cause).help(Some(
                "narrow its conditions, shorten its WITHIN or give it a BUDGET; GET /v1/capacity shows the load"
                    .to_owned(),
            )),
            ChangeError::Node(error) => error.into(),
        }
    }
}

impl From<BlockingError> for ApiError {
    fn from(error: BlockingError) -> Self {
        Self::new(Code::Unavailable, error.to_string())
    }
}
