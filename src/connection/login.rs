//! From the server's greeting to its first OK.

use std::fmt::Display;
use std::path::Path;

use bytes::BufMut;
use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags as Capability;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, HandshakePacket};
use secrecy::ExposeSecret;

use super::Failure;
use super::handshake::UTF8MB4_GENERAL_CI;
use super::tls::{self, Unproven};
use super::transport::{self, Link, Security};
use super::wire::{Wire, server_error, take_length, take_string};
use crate::dialect::Dialect;
use crate::settings::{Endpoint, TlsMode};
use crate::small_file;

/// The largest `max_allowed_packet` that a server can have.
pub const MAX_PACKET: usize = 1 << 30;
const MAX_LOGIN_PACKET: usize = 1 << 16;
const NONCE_LENGTH: usize = 20;

/// `mysql_async` takes over some of our connections, so it must know each of these.
const CAPABILITIES: Capability = Capability::CLIENT_LONG_PASSWORD
    .union(Capability::CLIENT_PROTOCOL_41)
    .union(Capability::CLIENT_SECURE_CONNECTION)
    .union(Capability::CLIENT_TRANSACTIONS)
    .union(Capability::CLIENT_MULTI_STATEMENTS)
    .union(Capability::CLIENT_MULTI_RESULTS)
    .union(Capability::CLIENT_PS_MULTI_RESULTS)
    .union(Capability::CLIENT_DEPRECATE_EOF)
    .union(Capability::CLIENT_PLUGIN_AUTH);

/// What the login settled.
#[derive(Clone, Debug)]
pub struct LoginResult {
    /// As in the greeting, unless the server turns out to be of another version.
    pub server_version: String,
    pub dialect: Dialect,
    pub capabilities: Capability,
    pub link: Link,
}

struct Greeting {
    version: String,
    dialect: Dialect,
    capabilities: Capability,
    nonce: Vec<u8>,
    plugin: AuthPlugin<'static>,
}

pub async fn log_in(endpoint: &Endpoint) -> Result<(Wire, LoginResult), Failure> {
    match attempt(endpoint, endpoint.tls.mode).await {
        // Old servers offer only TLS versions and ciphers that are no longer spoken.
        Err(Failure::Tls(reason)) if endpoint.tls.mode == TlsMode::Preferred => {
            tracing::warn!(
                "connecting to {endpoint} without encryption, because TLS failed: {reason}"
            );
            attempt(endpoint, TlsMode::Disabled).await
        }
        outcome => outcome,
    }
}

async fn attempt(endpoint: &Endpoint, mode: TlsMode) -> Result<(Wire, LoginResult), Failure> {
    let (transport, mut link) = transport::connect(&endpoint.address).await?;
    let mut wire = Wire::new(transport, MAX_LOGIN_PACKET);
    let greeting = read_greeting(&mut wire).await?;
    let capabilities = greeting.capabilities & CAPABILITIES;

    let offered = greeting.capabilities.contains(Capability::CLIENT_SSL);
    let encrypt = match mode {
        TlsMode::Disabled => false,
        TlsMode::Preferred => offered && link.security != Security::Socket,
        _ if offered => true,
        _ => {
            return Err(Failure::Tls(
                "TLS is required, and the server does not offer it".into(),
            ));
        }
    };
    let mut response = response_header(capabilities, encrypt);
    let mut unproven = None;
    if encrypt {
        let client = tls::TlsClient::new(endpoint, greeting.dialect)?;
        wire.write(&response).await?;
        wire = wire.wrap(|transport| client.handshake(transport)).await?;
        (link.security, unproven) = client.outcome();
    }

    let mut exchange = Exchange {
        password: endpoint
            .password
            .as_ref()
            .map_or("", ExposeSecret::expose_secret)
            .as_bytes(),
        nonce: greeting.nonce.clone(),
        server_key: match &endpoint.server_public_key {
            Some(path) if link.security == Security::Plain => Some(read_server_key(path)?),
            _ => None,
        },
        security: link.security,
        awaiting_proof: unproven.is_some(),
    };
    let mut method = exchange.choose(&greeting.plugin)?;
    let first = exchange
        .answer(&mut method, &greeting.nonce)?
        .unwrap_or_default();
    response.put_slice(endpoint.user.as_bytes());
    response.put_slice(&[0, first.len() as u8]);
    response.put_slice(&first);
    response.put_slice(greeting.plugin.as_bytes());
    response.put_u8(0);
    wire.write(&response).await?;
    let message = exchange.finish(&mut wire, &mut method).await?;

    if let Some(certificate) = unproven {
        let hash = method
            .password_hash(&exchange)
            .filter(|_| !exchange.password.is_empty());
        link.security = judge_self_signed(
            endpoint,
            link,
            &certificate,
            hash,
            &greeting.nonce,
            &message,
        )?;
    }
    wire.codec.set_limit(MAX_PACKET);
    Ok((
        wire,
        LoginResult {
            server_version: greeting.version,
            dialect: greeting.dialect,
            capabilities,
            link,
        },
    ))
}

/// Asking the server for its key instead would hand the password to whoever answers.
fn read_server_key(path: &Path) -> Result<Vec<u8>, Failure> {
    let unusable = |cause: &dyn Display| {
        Failure::Unusable(format!(
            "cannot use server-public-key-path {}: {cause}; name a copy of the server's public_key.pem",
            path.display()
        ))
    };
    let key = small_file::read(path, small_file::SETTINGS_MIB).map_err(|error| unusable(&error))?;
    match mysql_common::crypto::encrypt(b"", &key) {
        Ok(_) => Ok(key),
        Err(_) => Err(unusable(&"it contains no RSA public key in PEM format")),
    }
}

async fn read_greeting(wire: &mut Wire) -> Result<Greeting, Failure> {
    let stranger =
        || Failure::Unusable("what answers there is not a MySQL or MariaDB server".into());
    let payload = wire.read().await.map_err(|failure| match failure {
        Failure::Unusable(_) => stranger(),
        other => other,
    })?;
    if let Some(error) = server_error(&payload) {
        return Err(error);
    }
    let packet: HandshakePacket = ParseBuf(&payload).parse(()).map_err(|_| stranger())?;
    let version = packet.server_version_str().into_owned();
    let mut nonce = packet.nonce();
    nonce.resize(NONCE_LENGTH, 0);
    Ok(Greeting {
        dialect: Dialect::from_version(&version).ok_or_else(stranger)?,
        version,
        capabilities: packet.capabilities(),
        nonce,
        // The server asks for a switch if the account needs another method.
        plugin: match packet.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        },
    })
}

/// The whole of a TLS request, and the beginning of the login packet.
fn response_header(mut capabilities: Capability, encrypt: bool) -> Vec<u8> {
    capabilities.set(Capability::CLIENT_SSL, encrypt);
    let mut header = Vec::new();
    header.put_u32_le(capabilities.bits());
    header.put_u32_le(MAX_PACKET as u32);
    header.put_u8(UTF8MB4_GENERAL_CI);
    header.put_bytes(0, 23);
    header
}

/// Without a password there is nothing to prove with. MariaDB's own clients then accept a
/// self-signed certificate only from this host, and so do we.
fn judge_self_signed(
    endpoint: &Endpoint,
    link: Link,
    certificate: &Unproven,
    password_hash: Option<Vec<u8>>,
    nonce: &[u8],
    message: &[u8],
) -> Result<Security, Failure> {
    match password_hash {
        Some(hash) if certificate.is_proven_by(message, &hash, nonce) => Ok(Security::VerifiedByPassword),
        None if link.ends_on_this_host => {
            tracing::warn!("the connection to {endpoint} is encrypted, not verified: the account has no password");
            Ok(Security::Encrypted)
        }
        _ => Err(Failure::Tls(
            "the server's certificate comes from no trusted authority, and the server did not prove it by the password".into(),
        )),
    }
}

/// The challenges and responses of one login.
struct Exchange<'a> {
    password: &'a [u8],
    nonce: Vec<u8>,
    /// Without one, the server is asked for its own.
    server_key: Option<Vec<u8>>,
    security: Security,
    /// The certificate is yet to be verified, so the password itself must not be sent.
    awaiting_proof: bool,
}

impl Exchange<'_> {
    fn choose(&self, plugin: &AuthPlugin<'_>) -> Result<AuthProc, Failure> {
        let name = String::from_utf8_lossy(plugin.as_bytes());
        let refuse =
            |why: &str| Failure::Unusable(format!("the account logs in with {name}, {why}"));
        let trusted = matches!(
            self.security,
            Security::Socket | Security::VerifiedCa | Security::VerifiedIdentity
        );
        match plugin {
            _ if self.awaiting_proof && !plugin.supports_password_hash() => Err(refuse(
                "which cannot verify a self-signed certificate; set ssl-ca",
            )),
            AuthPlugin::MysqlClearPassword if !trusted => Err(refuse(
                "which sends the password as it is; use the socket, or set ssl-ca",
            )),
            AuthPlugin::MysqlOldPassword => Err(refuse("which is not safe; use another account")),
            _ => AuthProc::init(plugin)
                .map_err(|_| refuse("which is not supported; use another account")),
        }
    }

    fn answer(&self, method: &mut AuthProc, challenge: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        match method.run(self, challenge) {
            Ok(response) => Ok(response.data().map(<[u8]>::to_vec)),
            Err(error) => Err(Failure::Unusable(format!("the login failed: {error}"))),
        }
    }

    /// Answers challenges until the server accepts, and returns the message in its OK.
    async fn finish(&mut self, wire: &mut Wire, method: &mut AuthProc) -> Result<Vec<u8>, Failure> {
        loop {
            let payload = wire.read().await?;
            if let Some(error) = server_error(&payload) {
                return Err(error);
            }
            let challenge = match &payload[..] {
                [0x00, ok @ ..] => return Ok(ok_message(ok).unwrap_or_default().to_vec()),
                [0xfe, switch @ ..] => {
                    let (name, nonce) = split_switch(switch);
                    *method = self.choose(&AuthPlugin::from_bytes(name))?;
                    self.nonce = nonce.to_vec();
                    nonce
                }
                [0x01, challenge @ ..] | challenge => challenge,
            };
            if let Some(response) = self.answer(method, challenge)? {
                wire.write(&response).await?;
            }
        }
    }
}

/// The method and the nonce of a request to switch. A 20-byte nonce ends in a NUL; a 32-byte one
/// has none, though its own last byte may be zero.
fn split_switch(request: &[u8]) -> (&[u8], &[u8]) {
    let Some(end) = memchr::memchr(0, request) else {
        return (b"mysql_old_password", &[]);
    };
    let nonce = &request[end + 1..];
    (
        &request[..end],
        if nonce.len() == NONCE_LENGTH + 1 {
            &nonce[..NONCE_LENGTH]
        } else {
            nonce
        },
    )
}

fn ok_message(mut ok: &[u8]) -> Option<&[u8]> {
    let _affected_rows = take_length(&mut ok)?;
    let _last_insert_id = take_length(&mut ok)?;
    let _status_and_warnings = ok.split_off(..4)?;
    take_string(&mut ok)
}

impl Context for &Exchange<'_> {
    fn pass(&self) -> &[u8] {
        self.password
    }

    fn is_ipc_transport(&self) -> bool {
        self.security == Security::Socket
    }

    fn is_tls_transport(&self) -> bool {
        !matches!(self.security, Security::Socket | Security::Plain)
    }

    fn scramble(&self) -> &[u8] {
        &self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        self.server_key.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_nonce_loses_its_final_zero() {
        let request = |name: &str, nonce: &[u8]| [name.as_bytes(), &[0], nonce].concat();
        assert_eq!(
            split_switch(&request("client_ed25519", &[0; 32])).1.len(),
            32
        );
        assert_eq!(
            split_switch(&request("mysql_native_password", &[0; 21]))
                .1
                .len(),
            20
        );
    }

    #[test]
    fn the_password_itself_never_goes_to_an_unverified_server() {
        let exchange = |security, awaiting_proof| Exchange {
            password: b"x",
            nonce: Vec::new(),
            server_key: None,
            security,
            awaiting_proof,
        };
        assert!(
            exchange(Security::Encrypted, true)
                .choose(&AuthPlugin::CachingSha2Password)
                .is_err()
        );
        assert!(
            exchange(Security::Encrypted, true)
                .choose(&AuthPlugin::Ed25519)
                .is_ok()
        );
        assert!(
            exchange(Security::Encrypted, false)
                .choose(&AuthPlugin::MysqlClearPassword)
                .is_err()
        );
        assert!(
            exchange(Security::VerifiedCa, false)
                .choose(&AuthPlugin::MysqlClearPassword)
                .is_ok()
        );
    }
}
