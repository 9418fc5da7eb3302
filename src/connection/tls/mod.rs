//! The client side of TLS, with the `mysql` client's levels of verification.

mod files;
mod verifier;

use std::io;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{self, CertificateError, ClientConfig};

pub use self::files::identity;
use self::verifier::Verifier;
use super::Failure;
use super::handshake::certificate_proof;
use super::transport::{Security, Transport};
use crate::dialect::Dialect;
use crate::settings::{Address, Endpoint};

#[expect(
    deprecated,
    reason = "mysql_async is built on ring too; the alternative would add aws-lc"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// One TLS handshake. Files are read each time, so a daemon picks up renewed certificates.
pub struct TlsClient {
    connector: TlsConnector,
    name: ServerName<'static>,
    verifier: Arc<Verifier>,
}

impl TlsClient {
    pub fn new(endpoint: &Endpoint, dialect: Dialect) -> Result<Self, Failure> {
        let provider = provider();
        let verifier = Arc::new(Verifier::new(&endpoint.tls, dialect, &provider)?);
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| Failure::Tls(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let mut config = match files::identity(&endpoint.tls, &provider)? {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        let host = match &endpoint.address {
            Address::Tcp { host, .. } => host,
            Address::Socket(_) => "localhost",
        };
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Failure::Tls(format!("{host} is not a name that a certificate can carry"))
        })?;
        Ok(Self {
            connector: TlsConnector::from(Arc::new(config)),
            name,
            verifier,
        })
    }

    pub async fn handshake(&self, transport: Transport) -> Result<Transport, Failure> {
        match self.connector.connect(self.name.clone(), transport).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// What the handshake established, and the certificate that the login must still prove.
    pub fn outcome(&self) -> (Security, Option<Unproven>) {
        match self.verifier.unproven_fingerprint() {
            Some(fingerprint) => (Security::Encrypted, Some(Unproven { fingerprint })),
            None => (self.verifier.security(), None),
        }
    }

    /// Only an answer in TLS counts as a TLS failure. A connection that is merely cut is tried
    /// again, and is never a reason to go without encryption.
    fn explain(&self, error: io::Error) -> Failure {
        let Some(cause) = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<rustls::Error>())
        else {
            return error.into();
        };
        Failure::Tls(match cause {
            rustls::Error::InvalidCertificate(problem) => {
                let problem = match problem {
                    CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                        "is not signed by a trusted authority (ssl-ca)".into()
                    }
                    CertificateError::NotValidForName
                    | CertificateError::NotValidForNameContext { .. } => {
                        format!("does not name the host {}", self.name.to_str())
                    }
                    CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
                        "has expired".into()
                    }
                    CertificateError::Revoked => "is revoked".into(),
                    other => format!("is not acceptable: {other}"),
                };
                format!("the server's certificate {problem}")
            }
            other => format!("the TLS handshake failed: {other}"),
        })
    }
}

/// A certificate that no authority vouches for. MariaDB 11.4 and later generate one, and end the
/// login with a digest that only a holder of the password's hash can compute for it.
pub struct Unproven {
    fingerprint: [u8; 32],
}

impl Unproven {
    pub fn is_proven_by(&self, message: &[u8], password_hash: &[u8], nonce: &[u8]) -> bool {
        message.eq_ignore_ascii_case(&certificate_proof(password_hash, nonce, &self.fingerprint))
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn a_proof_holds_for_one_certificate_password_and_login() {
        let digest = Sha256::digest([&b"hash"[..], b"nonce", &[1; 32]].concat());
        let message = format!("\u{1}{}", hex::encode_upper(digest)).into_bytes();
        let [genuine, interposed] = [1, 2].map(|byte| Unproven {
            fingerprint: [byte; 32],
        });
        assert!(genuine.is_proven_by(&message, b"hash", b"nonce"));
        assert!(!interposed.is_proven_by(&message, b"hash", b"nonce"));
        assert!(!genuine.is_proven_by(&message, b"other", b"nonce"));
        assert!(!genuine.is_proven_by(&message, b"hash", b"other"));
        assert!(!genuine.is_proven_by(b"", b"hash", b"nonce"));
    }
}
