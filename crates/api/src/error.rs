//! Builds the API's errors from the node's, and turns them into HTTP responses.

use actix_web::error::BlockingError;
use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};
use surmise_access::{Caller, Role};
use surmise_engine::{Catalog, RefusalKind};
use surmise_lang::Diagnostic;
use surmise_node::{BadRecord, ChangeError, NodeError};

use crate::wire::{ApiError, ErrorCode, OpenEnum, Problem};

/// How many statements are searched for a name that resembles an unknown one.
const MAX_NAMES_SEARCHED: usize = 10_000;

impl Problem {
    pub(crate) fn from_diagnostics(diagnostics: &[Diagnostic], source: &str) -> Vec<Self> {
        let problem = |diagnostic: &Diagnostic| {
            let (line, column) = diagnostic.line_and_column(source);
            let help = diagnostic.help.as_deref().map(Box::from);
            Self { cause: diagnostic.message.clone(), line: line.try_into().ok(), column: column.try_into().ok(), help }
        };
        diagnostics.iter().map(problem).collect()
    }

    pub(crate) fn from_bad_records(records: &[BadRecord]) -> Vec<Self> {
        records
            .iter()
            .map(|record| Self { cause: record.cause.clone(), line: record.line.try_into().ok(), ..Self::default() })
            .collect()
    }
}

impl ApiError {
    pub(crate) fn new(error: ErrorCode, cause: impl Into<String>) -> Self {
        Self {
            error: error.into(),
            first: Problem { cause: cause.into(), ..Problem::default() },
            errors: Vec::new(),
            warnings: Box::default(),
        }
    }

    /// The first of `errors` becomes the error's cause.
    pub(crate) fn from_problems(error: ErrorCode, errors: Vec<Problem>) -> Self {
        Self {
            error: error.into(),
            first: errors.first().cloned().unwrap_or_default(),
            errors,
            warnings: Box::default(),
        }
    }

    /// Converts the failure to create the statements in `source`, with the line and column of each problem.
    pub(crate) fn from_change_error(error: ChangeError, source: &str) -> Self {
        let ChangeError::Refused(refusal) = error else { return error.into() };
        let code = match refusal.kind {
            RefusalKind::Conflict => ErrorCode::Conflict,
            RefusalKind::Forbidden => ErrorCode::Forbidden,
            RefusalKind::Invalid => ErrorCode::InvalidStatement,
        };
        Self::from_problems(code, Problem::from_diagnostics(&refusal.errors, source))
    }

    pub(crate) fn no_statement() -> Self {
        Self::new(ErrorCode::InvalidStatement, "the text has no statement")
    }

    pub(crate) fn not_owner(name: &str, caller: &Caller) -> Self {
        Self::new(ErrorCode::Forbidden, format!("`{name}` does not belong to `{}`", caller.name()))
    }

    /// Suggests a similar name, from among the statements that the caller may see.
    pub(crate) fn not_found(name: &str, catalog: &Catalog, caller: &Caller) -> Self {
        let known = catalog.after(None).take(MAX_NAMES_SEARCHED).filter(|statement| caller.may_see(statement));
        let near = surmise_lang::nearest_name(name, known.map(|statement| statement.name()));
        let scope = if caller.role() == Role::Admin { "" } else { " that this token may see" };
        let error = Self::new(ErrorCode::NotFound, format!("there is no stream or statement named `{name}`{scope}"));
        match near {
            Some(near) => error.with_help(&format!("did you mean `{near}`?")),
            None => error,
        }
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_retryable(&self) -> bool {
        use ErrorCode::{IdempotencyKeyInProgress, Overloaded, Unavailable};
        matches!(self.error, OpenEnum::Known(Overloaded | Unavailable | IdempotencyKeyInProgress))
    }

    pub(crate) fn with_help(mut self, help: &str) -> Self {
        self.first.help = Some(help.into());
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
        // Only a client can hold an unknown code.
        let OpenEnum::Known(code) = self.error else { return StatusCode::INTERNAL_SERVER_ERROR };
        match code {
            ErrorCode::BadRequest | ErrorCode::InvalidStatement | ErrorCode::InvalidEvents => StatusCode::BAD_REQUEST,
            ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
            ErrorCode::Forbidden => StatusCode::FORBIDDEN,
            ErrorCode::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            ErrorCode::NotFound => StatusCode::NOT_FOUND,
            ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            ErrorCode::Conflict | ErrorCode::OverCapacity | ErrorCode::IdempotencyKeyInProgress => StatusCode::CONFLICT,
            ErrorCode::IdempotencyKeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorCode::CursorExpired => StatusCode::GONE,
            ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::UnsupportedEncoding => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            ErrorCode::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            ErrorCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if self.is_retryable() {
            response.insert_header(("Retry-After", "1"));
        }
        if self.error.is(ErrorCode::Unauthorized) {
            response.insert_header(("WWW-Authenticate", "Bearer"));
        }
        response.json(self)
    }
}

impl From<NodeError> for ApiError {
    fn from(error: NodeError) -> Self {
        Self::new(ErrorCode::Unavailable, error.to_string())
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(_) => Self::new(ErrorCode::InvalidStatement, error.to_string()),
            ChangeError::OverCapacity(cause) => Self::new(ErrorCode::OverCapacity, cause).with_help(
                "narrow its conditions, shorten its WITHIN or give it a BUDGET; GET /v1/capacity shows the load",
            ),
            ChangeError::Node(error) => error.into(),
        }
    }
}

impl From<BlockingError> for ApiError {
    fn from(error: BlockingError) -> Self {
        Self::new(ErrorCode::Unavailable, error.to_string())
    }
}
