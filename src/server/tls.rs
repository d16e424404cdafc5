//! TLS for the listeners that carry calls.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tonic::transport::{Identity, ServerTlsConfig};

pub struct Tls {
    pub grpc: ServerTlsConfig,
    pub http: Arc<ServerConfig>,
}

impl Tls {
    /// Both files are PEM.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let (chain, secret) = (read(certificate)?, read(key)?);
        let http = || -> Result<_> {
            let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
            Ok(ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&secret)?)?)
        };
        let http = http().with_context(|| {
            format!("{} and {} are no certificate and its key", certificate.display(), key.display())
        })?;
        Ok(Self { grpc: ServerTlsConfig::new().identity(Identity::from_pem(chain, secret)), http: http.into() })
    }
}
