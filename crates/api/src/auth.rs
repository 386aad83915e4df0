//! Authenticates the caller of a request, and checks its role.
//!
//! A handler names the roles that it serves by the extractor that it takes. No check depends on how a path is written.

use std::future::{Ready, ready};
use std::net::IpAddr;
use std::ops::Deref;

use actix_web::dev::Payload;
use actix_web::http::uri::Authority;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use surmise_access::{Caller, Role, Tokens};

use crate::wire::{ApiError, ErrorCode};
use crate::{Access, Api};

/// Extracts a caller whose role is allowed. The parameters say whether publishers and subscribers are allowed, and
/// admins always are.
pub(crate) struct Authorized<const PUBLISHERS: bool, const SUBSCRIBERS: bool>(pub(crate) Caller);

pub(crate) type Admin = Authorized<false, false>;
pub(crate) type Publisher = Authorized<true, false>;
pub(crate) type Subscriber = Authorized<false, true>;
pub(crate) type AnyRole = Authorized<true, true>;

impl<const PUBLISHERS: bool, const SUBSCRIBERS: bool> Deref for Authorized<PUBLISHERS, SUBSCRIBERS> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

impl<const PUBLISHERS: bool, const SUBSCRIBERS: bool> FromRequest for Authorized<PUBLISHERS, SUBSCRIBERS> {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let caller = match request.app_data::<Data<Api>>().map(|api| &api.guard.access) {
            Some(Access::ByToken(tokens)) => authenticate_bearer(request, &tokens.borrow()),
            Some(Access::Open { allows_any_host }) => {
                refuse_cross_site(request, *allows_any_host).map(|()| Caller::ANONYMOUS)
            }
            None => Err(ApiError::new(ErrorCode::Unavailable, "the node is starting")),
        };
        ready(caller.and_then(|caller| match caller.role() {
            Role::Admin => Ok(Self(caller)),
            Role::Publisher if PUBLISHERS => Ok(Self(caller)),
            Role::Subscriber if SUBSCRIBERS => Ok(Self(caller)),
            role => Err(ApiError::new(
                ErrorCode::Forbidden,
                format!("`{}` is a {role}, and so may not do this", caller.name()),
            )),
        }))
    }
}

/// A header that is not ASCII is read as `?`, so that it fails checks and does not count as absent.
fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn authenticate_bearer(request: &HttpRequest, tokens: &Tokens) -> Result<Caller, ApiError> {
    let parts = header(request, "authorization").and_then(|value| value.split_once(' '));
    let Some((_, token)) = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(ApiError::new(ErrorCode::Unauthorized, "this node needs a token")
            .with_help("send the header `Authorization: Bearer TOKEN`"));
    };
    tokens
        .caller(token.trim())
        .ok_or_else(|| ApiError::new(ErrorCode::Unauthorized, "this node does not know the token"))
}

/// Protects a node without tokens from other sites' pages in a user's browser.
///
/// A browser sends the page's `Origin` with every request that can change something. With DNS rebinding a page can pass
/// for this origin, but its own name is then in the `Host` header.
fn refuse_cross_site(request: &HttpRequest, allows_any_host: bool) -> Result<(), ApiError> {
    let host = header(request, "host").or(request.uri().authority().map(Authority::as_str));
    let is_same_origin = |origin: &str| {
        origin.split_once("://").zip(host).is_some_and(|((_, authority), host)| authority.eq_ignore_ascii_case(host))
    };
    let is_local = |host: &str| {
        let name = host.parse::<Authority>().map_or(String::new(), |authority| authority.host().to_ascii_lowercase());
        name == "localhost" || name.ends_with(".localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let (cause, help) = match header(request, "origin") {
        Some(origin) if !is_same_origin(origin) => {
            ("a node with no tokens takes no request from another origin's page", "set tokens_file")
        }
        _ if !allows_any_host && host.is_some_and(|host| !is_local(host)) => (
            "a node with no tokens answers only to localhost and to IP addresses",
            "set tokens_file, or allow_no_tokens",
        ),
        _ => return Ok(()),
    };
    Err(ApiError::new(ErrorCode::Forbidden, cause).with_help(help))
}
