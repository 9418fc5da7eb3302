//! Decides whether a server's certificate meets what the settings ask for.
//!
//! The recipe in the servers' manuals yields version 1 certificates that name their host only in
//! the subject. The `mysql` client accepts those and rustls does not read them.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime,
};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use webpki::RawPublicKeyEntity;
use x509_parser::prelude::{X509Certificate, X509Version};

use super::files;
use crate::connection::{Failure, Security};
use crate::dialect::Dialect;
use crate::settings::{Tls, TlsMode};

#[derive(Debug)]
pub struct Verifier {
    mode: TlsMode,
    algorithms: WebPkiSupportedAlgorithms,
    authorities: Vec<CertificateDer<'static>>,
    /// Absent when nothing is trusted.
    chains: Option<Arc<WebPkiServerVerifier>>,
    checks_revocation: bool,
    accepts_proof_by_password: bool,
    unproven: OnceLock<[u8; 32]>,
}

impl Verifier {
    pub fn new(
        tls: &Tls,
        dialect: Dialect,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, Failure> {
        let (authorities, revocations) = if tls.mode >= TlsMode::VerifyCa {
            (files::authorities(tls)?, files::revocations(tls)?)
        } else {
            Default::default()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let checks_revocation = !revocations.is_empty();
        let chains = (!roots.is_empty())
            .then(|| {
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                    .with_crls(revocations)
                    .build()
            })
            .transpose()
            .map_err(|error| Failure::Unusable(format!("cannot use ssl-crl: {error}")))?;
        Ok(Self {
            mode: tls.mode,
            algorithms: provider.signature_verification_algorithms,
            authorities,
            chains,
            checks_revocation,
            accepts_proof_by_password: !tls.names_authority()
                && dialect.proves_certificate_by_password(),
            unproven: OnceLock::new(),
        })
    }

    /// What a handshake that left no unproven certificate has established.
    pub fn security(&self) -> Security {
        match self.mode {
            TlsMode::VerifyIdentity => Security::VerifiedIdentity,
            TlsMode::VerifyCa => Security::VerifiedCa,
            _ => Security::Encrypted,
        }
    }

    pub fn unproven_fingerprint(&self) -> Option<[u8; 32]> {
        self.unproven.get().copied()
    }

    fn verify_authority(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let certificate = parse(der)?;
        let trusted_itself = self.authorities.iter().any(|authority| authority == der);
        if trusted_itself || certificate.version() == X509Version::V1 {
            if !trusted_itself && !self.is_signed_by_a_root(&certificate) {
                return Err(CertificateError::UnknownIssuer.into());
            }
            if self.checks_revocation {
                return Err(CertificateError::UnknownRevocationStatus.into());
            }
            return check_dates(&certificate, now);
        }
        let chains = self
            .chains
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?;
        // The name is checked last, so this error means that the chain is good.
        match chains.verify_server_cert(der, intermediates, name, &[], now) {
            Ok(_)
            | Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn is_signed_by_a_root(&self, certificate: &X509Certificate<'_>) -> bool {
        let signed_part = certificate.tbs_certificate.as_ref();
        let signature = certificate.signature_value.as_ref();
        (self.authorities.iter())
            .filter_map(|der| parse(der).ok())
            .filter(|root| root.subject().as_raw() == certificate.issuer().as_raw())
            .filter(|root| matches!(root.name_constraints(), Ok(None)))
            .any(|root| is_signed(self.algorithms.all, &root, signed_part, signature))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode >= TlsMode::VerifyCa {
            match self.verify_authority(der, intermediates, name, now) {
                Ok(()) if self.mode == TlsMode::VerifyIdentity => verify_name(der, name)?,
                Ok(()) => {}
                Err(_) if self.accepts_proof_by_password => {
                    self.unproven.get_or_init(|| Sha256::digest(der).into());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms);
        if is_signed(algorithms, &parse(der)?, message, signed.signature()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.tbs_certificate.subject_pki.raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn verify_name(der: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    let listed = ParsedCertificate::try_from(der)
        .and_then(|parsed| rustls::client::verify_server_name(&parsed, name));
    if listed.is_ok() || has_common_name(&parse(der)?, &name.to_str()) {
        Ok(())
    } else {
        Err(CertificateError::NotValidForName.into())
    }
}

/// The subject's common name counts only without alternative names.
fn has_common_name(certificate: &X509Certificate<'_>, host: &str) -> bool {
    let mut names = certificate.subject().iter_common_name();
    matches!(certificate.subject_alternative_name(), Ok(None))
        && names.any(|name| name.as_slice().eq_ignore_ascii_case(host.as_bytes()))
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), Error> {
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet.into())
    } else if now > certificate.validity().not_after.timestamp() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

fn is_signed<'a>(
    algorithms: impl IntoIterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    signer: &X509Certificate<'_>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(&signer.public_key().raw.into()).is_ok_and(|key| {
        (algorithms.into_iter()).any(|it| key.verify_signature(*it, message, signature).is_ok())
    })
}
