//! Certificates, keys and revocation lists on disk.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer,
};
use tokio_rustls::rustls::sign::CertifiedKey;

use super::verifier::parse;
use crate::connection::Failure;
use crate::settings::Tls;
use crate::small_file;

/// The authorities that the settings name, or else the system's.
pub fn authorities(tls: &Tls) -> Result<Vec<CertificateDer<'static>>, Failure> {
    if tls.names_authority() {
        return read_all("ssl-ca", tls.ca.as_deref(), tls.ca_directory.as_deref());
    }
    Ok(rustls_native_certs::load_native_certs().certs)
}

pub fn revocations(tls: &Tls) -> Result<Vec<CertificateRevocationListDer<'static>>, Failure> {
    read_all(
        "ssl-crl",
        tls.revocations.as_deref(),
        tls.revocations_directory.as_deref(),
    )
}

/// The client's certificate and key. One file may hold both.
pub fn identity(tls: &Tls, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, Failure> {
    let (certificate, key) = match (&tls.certificate, &tls.key) {
        (None, None) => return Ok(None),
        (Some(both), None) | (None, Some(both)) => (both, both),
        (Some(certificate), Some(key)) => (certificate, key),
    };
    let chain: Vec<CertificateDer> = read_file("ssl-cert", certificate)?;
    let secret: PrivateKeyDer = read_file("ssl-key", key)?.swap_remove(0);
    let secret = provider
        .key_provider
        .load_private_key(secret)
        .map_err(|error| unusable("ssl-key", key, error))?;
    // rustls would compare the two itself, but cannot read version 1 certificates.
    if let (Some(own), Ok(leaf)) = (secret.public_key(), parse(&chain[0]))
        && own.as_ref() != leaf.public_key().raw
    {
        return Err(unusable(
            "ssl-key",
            key,
            format!("it is not the key of {}", certificate.display()),
        ));
    }
    Ok(Some(CertifiedKey::new(chain, secret)))
}

fn read_all<T: PemObject>(
    option: &str,
    file: Option<&Path>,
    directory: Option<&Path>,
) -> Result<Vec<T>, Failure> {
    let mut found = file
        .map(|file| read_file(option, file))
        .transpose()?
        .unwrap_or_default();
    if let Some(directory) = directory {
        let option = format!("{option}path");
        let entries =
            fs::read_dir(directory).map_err(|error| unusable(&option, directory, error))?;
        // Such directories also hold keys and other files that are none of our business.
        found.extend(
            entries
                .flatten()
                .filter_map(|entry| read_file(&option, &entry.path()).ok())
                .flatten(),
        );
    }
    Ok(found)
}

/// At least one item.
fn read_file<T: PemObject>(option: &str, path: &Path) -> Result<Vec<T>, Failure> {
    let bytes = small_file::read(path, small_file::SETTINGS_MIB)
        .map_err(|error| unusable(option, path, error))?;
    match T::pem_slice_iter(&bytes).collect::<Result<Vec<T>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => Err(unusable(
            option,
            path,
            "it contains nothing of that kind in unencrypted PEM form",
        )),
    }
}

fn unusable(option: &str, path: &Path, why: impl Display) -> Failure {
    Failure::Unusable(format!("cannot use {} as {option}: {why}", path.display()))
}
