//! The listeners: gRPC and a WebSocket for calls, the console, and the probes.

mod access;
mod grpc;
mod probes;
mod routing;
mod tls;
mod turn;
mod web;

use std::{sync::Arc, time::Duration};

pub use access::Access;
use anyhow::Result;
use axum_server::tls_rustls::RustlsConfig;
pub use tls::Tls;
use tokio::{net::TcpListener, time::sleep};

use crate::runtime::{Phase, Runtime};

/// How long clients have to read the last of a server that has closed.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Listeners {
    pub grpc: TcpListener,
    pub http: TcpListener,
    /// For probes and metrics alone.
    pub probes: Option<TcpListener>,
    pub access: Access,
    pub tls: Option<Tls>,
}

/// Serves until the runtime has drained, or a listener fails.
pub async fn serve(runtime: Arc<Runtime>, Listeners { grpc, http, probes, access, tls }: Listeners) -> Result<()> {
    let (grpc_tls, http_tls) = tls.map(|tls| (tls.grpc, RustlsConfig::from_config(tls.http))).unzip();
    let site = web::routes(runtime.clone(), access.clone()).merge(probes::routes(runtime.clone())).into_make_service();
    let site = async {
        let server = axum_server::from_tcp(http.into_std()?)?;
        let acceptor = axum_server::accept::NoDelayAcceptor;
        match http_tls {
            Some(tls) => {
                server.acceptor(axum_server::tls_rustls::RustlsAcceptor::new(tls).acceptor(acceptor)).serve(site).await
            }
            None => server.acceptor(acceptor).serve(site).await,
        }
    };
    let probes = async {
        let Some(listener) = probes else { return std::future::pending().await };
        axum::serve(listener, probes::routes(runtime.clone())).await
    };
    // tonic alone would wait for ever on a peer that has stalled, or that watches the health service.
    let closed = async {
        runtime.reaches(Phase::Closed).await;
        sleep(LAST_WORDS).await;
    };
    tokio::select! {
        result = grpc::serve(runtime.clone(), grpc, access, grpc_tls) => result,
        result = site => Ok(result?),
        result = probes => Ok(result?),
        () = closed => Ok(()),
    }
}
