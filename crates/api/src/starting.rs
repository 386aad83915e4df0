//! Answers while there is no node yet, so that probes hear the truth from one that waits for Kafka.

use std::io;
use std::net::TcpListener;

use actix_web::dev::Server;
use actix_web::http::KeepAlive;
use actix_web::{App, HttpServer, web};
use surmise_node::Metrics;
use tokio::sync::watch;

use crate::error::{ApiError, Code};
use crate::operations::metrics_response;

/// `/healthz` and `/metrics` are 200, and all else is 503 with the latest cause.
pub fn serve_while_starting(listener: TcpListener, cause: watch::Receiver<String>) -> io::Result<Server> {
    let app = move || {
        let cause = cause.clone();
        let refuse =
            move || std::future::ready(Err::<&str, _>(ApiError::new(Code::Unavailable, cause.borrow().clone())));
        App::new()
            .route("/healthz", web::get().to(async || "ok\n"))
            .route("/metrics", web::get().to(async || metrics_response(Metrics::while_starting())))
            .default_service(web::to(refuse))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().keep_alive(KeepAlive::Disabled).shutdown_timeout(1);
    Ok(server.listen(listener)?.run())
}
