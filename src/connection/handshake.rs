//! What the server's side of a login needs, wherever we play that part.

use mysql_common::constants::{CapabilityFlags, StatusFlags};
use mysql_common::packets::HandshakePacket;
use mysql_common::proto::MySerialize;
use sha2::{Digest, Sha256};

pub const UTF8MB4_GENERAL_CI: u8 = 45;

pub type Nonce = [u8; 20];

/// Printable, since some clients take it for a C string.
pub fn draw_nonce() -> std::io::Result<Nonce> {
    let mut random = Nonce::default();
    getrandom::fill(&mut random).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(random.map(|byte| b'0' + byte % 64))
}

pub fn greeting(
    version: &str,
    nonce: &Nonce,
    capabilities: CapabilityFlags,
    plugin: &[u8],
) -> Vec<u8> {
    let mut payload = Vec::new();
    HandshakePacket::new(
        10,
        version.as_bytes(),
        0,
        std::array::from_fn(|at| nonce[at]),
        Some([&nonce[8..], &[0]].concat()),
        capabilities,
        UTF8MB4_GENERAL_CI,
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        Some(plugin),
    )
    .serialize(&mut payload);
    payload
}

/// MariaDB 11.4 and later trust a self-signed certificate if the login ends with this message,
/// which takes the password's hash to compute.
pub fn certificate_proof(password_hash: &[u8], nonce: &[u8], fingerprint: &[u8]) -> Vec<u8> {
    let digest = Sha256::digest([password_hash, nonce, fingerprint].concat());
    [&[1], hex::encode_upper(digest).as_bytes()].concat()
}
