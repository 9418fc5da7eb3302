//! The server's side of TLS.

use std::io::Cursor;
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{CertificateParams, DnType, KeyPair};
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::connection::{Failure, Wire, tls_identity, tls_provider};
use crate::settings::Tls;

pub struct ServerTls {
    acceptor: TlsAcceptor,
    pub fingerprint: [u8; 32],
    pub is_required: bool,
}

impl ServerTls {
    /// With a certificate, TLS is required. Without, it is offered under one made for this run.
    pub fn new(files: &Tls) -> Result<Self> {
        let provider = tls_provider();
        let given = tls_identity(files, &provider)?;
        let is_required = given.is_some();
        let identity = match given {
            Some(identity) => identity,
            None => self_signed(&provider).context("cannot make a TLS certificate")?,
        };
        let fingerprint = Sha256::digest(identity.end_entity_cert()?).into();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: TlsAcceptor::from(Arc::new(config)),
            fingerprint,
            is_required,
        })
    }

    pub async fn accept(&self, mut wire: Wire) -> Result<Wire, Failure> {
        // A client does not wait after its request, so its hello may have been read with that.
        let hello = Cursor::new(wire.received.split());
        wire.wrap(|transport| async {
            let (reader, writer) = tokio::io::split(transport);
            let stream = tokio::io::join(hello.chain(reader), writer);
            Ok(Box::new(self.acceptor.accept(stream).await?) as _)
        })
        .await
    }
}

/// A certificate that never expires, for a new P-256 key.
fn self_signed(provider: &CryptoProvider) -> Result<CertifiedKey> {
    let key = KeyPair::generate()?;
    let mut fields = CertificateParams::default();
    (fields.distinguished_name).push(DnType::CommonName, env!("CARGO_PKG_NAME"));
    let chain = vec![fields.self_signed(&key)?.into()];
    let secret = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    Ok(CertifiedKey::from_der(chain, secret, provider)?)
}
