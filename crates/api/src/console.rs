//! Serves the console, whose files are in the binary as they were written. They hold no data, so they need no token.

use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};

use crate::error::ApiError;
use crate::operations::no_route;

/// Nothing is loaded from elsewhere, and no text can become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "icon.svg",
    "style.css",
    "main.js",
    "api.js",
    "dom.js",
    "format.js",
    "parts/chart.js",
    "parts/editor.js",
    "parts/feed.js",
    "parts/highlight.js",
    "parts/history.js",
    "parts/lineage.js",
    "parts/rows.js",
    "parts/steps.js",
    "views/cluster.js",
    "views/graph.js",
    "views/letters.js",
    "views/statement.js",
    "views/statements.js",
    "views/write.js",
];

fn respond(kind: &str, text: &'static str) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(format!("{kind}; charset=utf-8"))
        .insert_header(("Content-Security-Policy", POLICY))
        .insert_header(("Cache-Control", "no-cache"))
        .body(text)
}

pub(crate) async fn page() -> HttpResponse {
    respond("text/html", include_str!("../console/index.html"))
}

pub(crate) async fn asset(name: Path<String>, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    match FILES.iter().find(|(known, _)| *known == *name) {
        Some((_, text)) => Ok(respond(kind, text)),
        None => no_route(request).await,
    }
}
