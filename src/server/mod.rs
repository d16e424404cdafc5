//! The listeners: gRPC for calls, and HTTP for probes.

mod grpc;

use std::sync::Arc;

use anyhow::Result;
use axum::{Router, routing::get};
use tokio::net::TcpListener;

use crate::runtime::Runtime;

/// Serves until a listener fails. The models are loaded by now, so the server starts out ready.
pub async fn serve(runtime: Runtime, grpc: TcpListener, http: TcpListener) -> Result<()> {
    let probes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"));
    tokio::select! {
        result = grpc::serve(Arc::new(runtime), grpc) => result,
        result = axum::serve(http, probes) => Ok(result?),
    }
}
