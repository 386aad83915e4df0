//! Who is asking. A route says whom it serves by the permit that it takes, so no spelling of a path gets round that.

use std::future::{Ready, ready};
use std::net::IpAddr;
use std::ops::Deref;

use actix_web::dev::Payload;
use actix_web::http::uri::Authority;
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest};
use surmise_access::{Caller, Role, Tokens};

use crate::error::{ApiError, Code};
use crate::{Access, Api};

/// An admin has every permit.
pub(crate) struct Permit<const PUBLISHERS: bool, const SUBSCRIBERS: bool>(pub(crate) Caller);

pub(crate) type Admin = Permit<false, false>;
pub(crate) type Publisher = Permit<true, false>;
pub(crate) type Subscriber = Permit<false, true>;
pub(crate) type Member = Permit<true, true>;

impl<const PUBLISHERS: bool, const SUBSCRIBERS: bool> Deref for Permit<PUBLISHERS, SUBSCRIBERS> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}

impl<const PUBLISHERS: bool, const SUBSCRIBERS: bool> FromRequest for Permit<PUBLISHERS, SUBSCRIBERS> {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let caller = match request.app_data::<Data<Api>>().map(|api| &api.gate.access) {
            Some(Access::ByToken(tokens)) => bearer(request, &tokens.borrow()),
            Some(Access::Open { takes_any_host }) => {
                refuse_other_sites(request, *takes_any_host).map(|()| Caller::ANONYMOUS)
            }
            None => Err(ApiError::new(Code::Unavailable, "the node is starting")),
        };
        ready(caller.and_then(|caller| match caller.role() {
            Role::Admin => Ok(Self(caller)),
            Role::Publisher if PUBLISHERS => Ok(Self(caller)),
            Role::Subscriber if SUBSCRIBERS => Ok(Self(caller)),
            role => {
                Err(ApiError::new(Code::Forbidden, format!("`{}` is a {role}, and so may not do this", caller.name())))
            }
        }))
    }
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn bearer(request: &HttpRequest, tokens: &Tokens) -> Result<Caller, ApiError> {
    let parts = header(request, "authorization").and_then(|value| value.split_once(' '));
    let Some((_, token)) = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(ApiError::new(Code::Unauthorized, "this node needs a token")
            .help(Some("send the header `Authorization: Bearer TOKEN`".to_owned())));
    };
    tokens.caller(token.trim()).ok_or_else(|| ApiError::new(Code::Unauthorized, "this node does not know the token"))
}

/// A browser names the page's origin on every request that can change something. A page can also have its own name
/// point here, and so pass for this origin: its name is then the `Host`.
fn refuse_other_sites(request: &HttpRequest, takes_any_host: bool) -> Result<(), ApiError> {
    let host = header(request, "host").or(request.uri().authority().map(Authority::as_str));
    let is_own = |origin: &str| {
        origin.split_once("://").zip(host).is_some_and(|((_, place), host)| place.eq_ignore_ascii_case(host))
    };
    let is_local = |host: &str| {
        let name = host.parse::<Authority>().map_or(String::new(), |whole| whole.host().to_ascii_lowercase());
        name == "localhost" || name.ends_with(".localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let (cause, help) = match header(request, "origin") {
        Some(origin) if !is_own(origin) => {
            ("a node with no tokens takes no request from another origin's page", "set tokens_file")
        }
        _ if !takes_any_host && host.is_some_and(|host| !is_local(host)) => (
            "a node with no tokens answers only to localhost and to IP addresses",
            "set tokens_file, or allow_no_tokens",
        ),
        _ => return Ok(()),
    };
    Err(ApiError::new(Code::Forbidden, cause).help(Some(help.to_owned())))
}
