//! Health and metrics, which need no token and tell nothing of any call.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};

use crate::{metrics, runtime::Runtime};

pub fn routes(runtime: Arc<Runtime>) -> Router {
    Router::new()
        .route(
            "/healthz",
            get(async |State(runtime): State<Arc<Runtime>>| verdict(runtime.is_alive(), "a worker is stuck\n")),
        )
        .route(
            "/readyz",
            get(async |State(runtime): State<Arc<Runtime>>| verdict(runtime.is_ready(), "not taking calls\n")),
        )
        .route("/metrics", get(async || metrics::scrape()))
        .with_state(runtime)
}

fn verdict(well: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}
