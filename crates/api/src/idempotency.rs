//! Reads the `Idempotency-Key` header of draft-ietf-httpapi-idempotency-key-header.

use actix_web::HttpRequest;

use crate::error::{ApiError, Code};

const MAX_KEY_BYTES: usize = 255;

/// The draft puts a key in double quotes and most clients do not, so both are the same key.
pub(crate) fn key_of(request: &HttpRequest) -> Result<Option<&[u8]>, ApiError> {
    let mut values = request.headers().get_all("idempotency-key").map(|value| value.as_bytes());
    let Some(value) = values.next() else { return Ok(None) };
    let key = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value);
    if values.next().is_some() || !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let cause = format!("a request may have one Idempotency-Key, of 1 to {MAX_KEY_BYTES} bytes");
        return Err(ApiError::new(Code::BadRequest, cause));
    }
    Ok(Some(key))
}
