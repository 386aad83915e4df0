//! Serves the web console's static files, which are embedded in the binary. They hold no data, so they need no token.

use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};

use crate::operations::no_route;
use crate::wire::ApiError;

/// Forbids loading anything from another origin, and turning text into markup or script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Pairs each file name with the contents of that file.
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
    "views/usage.js",
    "views/write.js",
];

fn respond(media_type: &str, text: &'static str) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(format!("{media_type}; charset=utf-8"))
        .insert_header(("Content-Security-Policy", CONTENT_SECURITY_POLICY))
        .insert_header(("Cache-Control", "no-cache"))
        .body(text)
}

/// `GET /`
pub(crate) async fn page() -> HttpResponse {
    respond("text/html", include_str!("../console/index.html"))
}

/// `GET /console/{file}`
pub(crate) async fn asset(name: Path<String>, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    match FILES.iter().find(|(known, _)| *known == *name) {
        Some((_, text)) => Ok(respond(media_type, text)),
        None => no_route(request).await,
    }
}
