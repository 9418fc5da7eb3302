//! The server's side of TLS.

use std::io::Cursor;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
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
    fingerprint: [u8; 32],
    required: bool,
}

impl ServerTls {
    /// With a certificate, TLS is required. Without, it is offered under one made for this run.
    pub fn new(files: &Tls) -> Result<Self> {
        let provider = tls_provider();
        let given = tls_identity(files, &provider)?;
        let required = given.is_some();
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
            required,
        })
    }

    pub fn is_required(&self) -> bool {
        self.required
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

    /// MariaDB 11.4 and later trust a self-signed certificate if the login ends with this digest,
    /// which takes the password's hash to compute.
    pub fn proof_of_certificate(&self, password_hash: &[u8], nonce: &[u8]) -> Vec<u8> {
        let digest = Sha256::digest([password_hash, nonce, &self.fingerprint].concat());
        [&[1], hex::encode_upper(digest).as_bytes()].concat()
    }
}

/// A certificate that never expires, for a new P-256 key.
fn self_signed(provider: &CryptoProvider) -> Result<CertifiedKey> {
    const COMMON_NAME: &[u8] = b"\x06\x03\x55\x04\x03";
    const EC_PUBLIC_KEY: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01";
    const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    const ECDSA_WITH_SHA256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
    const VERSION_3_SERIAL_1: &[u8] = b"\xa0\x03\x02\x01\x02\x02\x01\x01";
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let set = |member: &[u8]| der(0x31, &[member]);
    let bits = |bytes: &[u8]| der(0x03, &[&[0], bytes]);
    let text = |text: &str| der(0x0c, &[text.as_bytes()]);

    let (random, kind) = (SystemRandom::new(), &ECDSA_P256_SHA256_ASN1_SIGNING);
    let secret = EcdsaKeyPair::generate_pkcs8(kind, &random).map_err(|error| anyhow!(error))?;
    let key = EcdsaKeyPair::from_pkcs8(kind, secret.as_ref(), &random);
    let key = key.map_err(|error| anyhow!(error))?;

    let name = sequence(&[&set(&sequence(&[
        COMMON_NAME,
        &text(env!("CARGO_PKG_NAME")),
    ]))]);
    let algorithm = sequence(&[ECDSA_WITH_SHA256]);
    let validity = sequence(&[b"\x17\x0d200101000000Z", b"\x18\x0f99991231235959Z"]);
    let key_kind = sequence(&[EC_PUBLIC_KEY, P256]);
    let public_key = sequence(&[&key_kind, &bits(key.public_key().as_ref())]);
    let signed = sequence(&[
        VERSION_3_SERIAL_1,
        &algorithm,
        &name,
        &validity,
        &name,
        &public_key,
    ]);
    let signature = key.sign(&random, &signed).map_err(|error| anyhow!(error))?;
    let certificate = sequence(&[&signed, &algorithm, &bits(signature.as_ref())]);

    let secret = PrivatePkcs8KeyDer::from(secret.as_ref().to_vec()).into();
    Ok(CertifiedKey::from_der(
        vec![certificate.into()],
        secret,
        provider,
    )?)
}

/// One DER element of under 64 KB.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let header = match (contents.len() as u16).to_be_bytes() {
        [0, short @ 0..0x80] => vec![tag, short],
        [0, length] => vec![tag, 0x81, length],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [header, contents].concat()
}
