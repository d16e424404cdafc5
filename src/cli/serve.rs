use std::{collections::BTreeMap, fs, io::stderr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{
    config::{Settings, parse_split},
    runtime::{Runtime, Service},
    server::{self, Access, Listeners, Tls},
};

#[derive(Args)]
pub struct Serve {
    /// Where to serve gRPC
    #[arg(long, env = "DUPLEXD_GRPC", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    grpc: String,

    /// Where to serve the /turn WebSocket, the console, the probes and the metrics
    #[arg(long, env = "DUPLEXD_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8000")]
    http: String,

    /// Where else to serve /healthz, /readyz and /metrics, with no token or TLS
    #[arg(long, env = "DUPLEXD_PROBES", value_name = "ADDR")]
    probes: Option<String>,

    /// A PEM certificate chain, for TLS on --grpc and --http
    #[arg(long, env = "DUPLEXD_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "DUPLEXD_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// How long open calls may go on after SIGTERM
    #[arg(long, env = "DUPLEXD_DRAIN_MS", default_value_t = 25_000)]
    drain_ms: u32,

    /// Share calls out by these weights, such as interleaved=90,dual-head=10 [default: all to --engine]
    #[arg(long, env = "DUPLEXD_SPLIT", value_parser = parse_split)]
    split: Option<BTreeMap<String, u32>>,

    /// An engine that hears each live call too, and decides nothing
    #[arg(long, env = "DUPLEXD_SHADOW", value_name = "ENGINE")]
    shadow: Option<String>,

    /// Keep every call's audio and transcripts in this folder, for `run` and `compare` to replay
    #[arg(long, env = "DUPLEXD_RECORD", value_name = "DIR")]
    record: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

async fn bind(flag: &str, address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {flag} {address}"))
}

impl Serve {
    pub async fn execute(self) -> Result<()> {
        tracing_subscriber::fmt().json().flatten_event(true).with_writer(stderr).with_target(false).init();
        let listeners = self.listen().await?;
        let threads = self.settings.threads();
        if let Some(folder) = &self.record {
            fs::create_dir_all(folder).with_context(|| format!("cannot record in {}", folder.display()))?;
        }
        let shadow = self.shadow.filter(|name| name != "none");
        let service = Service { split: self.split.unwrap_or_default(), shadow, record: self.record };
        let runtime = Arc::new(Runtime::load(self.settings, Some(service))?);
        runtime.warm_up().await?;

        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let draining = runtime.clone();
        tokio::spawn(async move {
            let patience_ms = tokio::select! {
                _ = terminate.recv() => self.drain_ms,
                _ = interrupt.recv() => 0,
            };
            tracing::info!(patience_ms, "draining");
            draining.drain(sleep(Duration::from_millis(patience_ms.into()))).await;
        });
        let about = runtime.describe();
        tracing::info!(
            grpc = %listeners.grpc.local_addr()?,
            http = %listeners.http.local_addr()?,
            probes = listeners.probes.as_ref().map(|at| at.local_addr().map(|at| at.to_string())).transpose()?,
            engines = about.engines.join(","),
            model = about.model,
            precision = about.precision,
            max_calls = about.max_calls,
            threads,
            "serving"
        );
        server::serve(runtime, listeners).await
    }

    /// Done first, so that a mistake here shows before a model is downloaded.
    async fn listen(&self) -> Result<Listeners> {
        let (grpc, http) = (bind("--grpc", &self.grpc).await?, bind("--http", &self.http).await?);
        let addresses = [("--grpc", grpc.local_addr()?), ("--http", http.local_addr()?)];
        let tls = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls::load(certificate, key)?),
            (None, None) => None,
            _ => anyhow::bail!("--tls-cert and --tls-key must be given together"),
        };
        let probes = match &self.probes {
            Some(address) => Some(bind("--probes", address).await?),
            None => None,
        };
        Ok(Listeners { access: Access::new(&self.settings, &addresses)?, grpc, http, probes, tls })
    }
}
