use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use clap::Args;
use tokio::net::TcpListener;

use crate::{config::Settings, runtime::Runtime, server};

#[derive(Args)]
pub struct Serve {
    /// Where to serve gRPC
    #[arg(long, env = "DUPLEXD_GRPC", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    grpc: String,

    /// Where to serve /healthz and /readyz
    #[arg(long, env = "DUPLEXD_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8000")]
    http: String,

    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub async fn execute(self) -> Result<()> {
        tracing_subscriber::fmt().with_writer(stderr).with_ansi(stderr().is_terminal()).with_target(false).init();
        let threads = self.settings.threads();
        let runtime = Runtime::load(self.settings)?;
        let grpc =
            TcpListener::bind(&self.grpc).await.with_context(|| format!("cannot listen on --grpc {}", self.grpc))?;
        let http =
            TcpListener::bind(&self.http).await.with_context(|| format!("cannot listen on --http {}", self.http))?;
        let about = runtime.describe();
        tracing::info!(grpc = %grpc.local_addr()?, http = %http.local_addr()?, about.model, about.precision, threads, "serving");
        server::serve(runtime, grpc, http).await
    }
}
