//! The client's side of a running sidecar.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use crate::{
    config::{Settings, Token},
    proto::{duplex_client::DuplexClient, routing_client::RoutingClient},
};

pub type Client = DuplexClient<InterceptedService<Channel, Bearer>>;

/// The server's own words, without the status's code and metadata.
pub fn explain(status: Status) -> anyhow::Error {
    anyhow!("{}", status.message())
}

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

#[derive(Clone)]
pub struct Remote {
    endpoint: Endpoint,
    bearer: Bearer,
}

impl Remote {
    /// `server` is an address or a URL. An `https` one uses TLS.
    pub fn new(server: &str, token: Option<&Token>, tls_ca: Option<&Path>) -> Result<Self> {
        let url = if server.contains("://") { server.into() } else { format!("http://{server}") };
        let mut endpoint = Endpoint::from_shared(url).with_context(|| format!("{server:?} is no address"))?;
        if endpoint.uri().scheme_str() == Some("https") {
            let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
            endpoint = endpoint.tls_config(match tls_ca.map(read).transpose()? {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            })?;
        }
        let bearer = token.map(|token| format!("Bearer {}", token.secret()).parse()).transpose()?;
        Ok(Self { endpoint, bearer: Bearer(bearer) })
    }

    /// With the token of the settings.
    pub fn of(server: &str, settings: &Settings) -> Result<Self> {
        Self::new(server, settings.token.as_ref(), settings.tls_ca.as_deref())
    }

    async fn channel(&self) -> Result<Channel> {
        self.endpoint.connect().await.with_context(|| format!("cannot reach {}", self.endpoint.uri()))
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(DuplexClient::with_interceptor(self.channel().await?, self.bearer.clone()))
    }

    /// Its token must be the admin token.
    pub async fn routing(&self) -> Result<RoutingClient<InterceptedService<Channel, Bearer>>> {
        Ok(RoutingClient::with_interceptor(self.channel().await?, self.bearer.clone()))
    }
}
