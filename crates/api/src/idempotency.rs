//! Reads the `Idempotency-Key` header of draft-ietf-httpapi-idempotency-key-header.

use actix_web::HttpRequest;

use crate::wire::{ApiError, ErrorCode};

const MAX_KEY_BYTES: usize = 255;

/// Returns the request's key, if it has one. The draft puts a key in double quotes and most clients do not, so the
/// quotes are ignored.
pub(crate) fn key_of(request: &HttpRequest) -> Result<Option<&[u8]>, ApiError> {
    let mut values = request.headers().get_all("idempotency-key").map(|value| value.as_bytes());
    let Some(value) = values.next() else { return Ok(None) };
    let key = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value);
    if values.next().is_some() || !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let cause = format!("a request may have one Idempotency-Key, of 1 to {MAX_KEY_BYTES} bytes");
        return Err(ApiError::new(ErrorCode::BadRequest, cause));
    }
    Ok(Some(key))
}
