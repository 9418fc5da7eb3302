//! The server's side of a login, from the greeting to the verdict.

use bytes::Buf;
use mysql_common::auth::plugins::caching_sha2_password::scramble_sha256;
use mysql_common::auth::plugins::mysql_native_password::scramble_native;
use mysql_common::constants::CapabilityFlags as Capability;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use super::{Front, packets};
use crate::connection::handshake::{Nonce, certificate_proof, draw_nonce, greeting};
use crate::connection::{Failure, Transport, Wire};
use crate::dialect::Dialect;

/// All that a stranger can make us hold. A replica's login takes a few hundred bytes.
const MAX_LOGIN_PACKET: usize = 8 * 1024;
/// Leaves room for a GTID set with a long history.
const MAX_COMMAND_PACKET: usize = 16 << 20;
const ACCESS_DENIED: u16 = 1045;
const FAST_PATH_SUCCEEDED: [u8; 2] = [1, 3];
/// The capabilities, a packet limit, a collation and padding. A request for TLS ends here.
const FIXED_PART: usize = 32;

/// With `CLIENT_LONG_PASSWORD` set, MariaDB looks for no capabilities of its own.
const CAPABILITIES: Capability = Capability::CLIENT_LONG_PASSWORD
    .union(Capability::CLIENT_LONG_FLAG)
    .union(Capability::CLIENT_PROTOCOL_41)
    .union(Capability::CLIENT_SSL)
    .union(Capability::CLIENT_TRANSACTIONS)
    .union(Capability::CLIENT_SECURE_CONNECTION)
    .union(Capability::CLIENT_PLUGIN_AUTH);

/// We know the password, so it does not matter which method the account has on the source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AuthPlugin {
    Native,
    CachingSha2,
}

pub enum Rejection {
    Refused(String),
    /// It went away, or speaks something else.
    Broken,
}

impl From<Failure> for Rejection {
    fn from(_: Failure) -> Self {
        Self::Broken
    }
}

/// A client that has proven the password, and awaits the answer.
pub struct Accepted {
    wire: Wire,
    welcome: Vec<Vec<u8>>,
}

/// What a client says about itself.
struct LoginRequest<'a> {
    user: &'a [u8],
    proof: &'a [u8],
    method: Option<AuthPlugin>,
}

pub async fn check(front: &Front, transport: Transport) -> Result<Accepted, Rejection> {
    let version = front.source_version().clone();
    let dialect = Dialect::from_version(&version).ok_or(Rejection::Broken)?;
    let offered = match dialect.has_caching_sha2() {
        true => AuthPlugin::CachingSha2,
        false => AuthPlugin::Native,
    };
    let nonce = draw_nonce().map_err(Failure::Io)?;
    let mut wire = Wire::new(transport, MAX_LOGIN_PACKET);
    wire.write(&greeting(&version, &nonce, CAPABILITIES, offered.name()))
        .await?;

    let mut response = wire.read().await?;
    let encrypted = capabilities(&response).contains(Capability::CLIENT_SSL);
    if encrypted {
        wire = front.tls.accept(wire).await?;
        response = wire.read().await?;
    }
    let claim = LoginRequest::parse(&response).ok_or(Rejection::Broken)?;
    if front.tls.is_required && !encrypted {
        return Err(deny(wire, "the proxy requires TLS").await);
    }
    let (method, proof) = match claim.method {
        // A client that expected another method answers the greeting with nothing.
        Some(method) if !claim.proof.is_empty() => (method, claim.proof.to_vec()),
        _ => {
            let switch = [&[0xfe], offered.name(), &[0], &nonce, &[0]];
            wire.write(&switch.concat()).await?;
            (offered, wire.read().await?.to_vec())
        }
    };

    let password = front.account.password.expose_secret().as_bytes();
    let proven = match method.scramble(&nonce, password) {
        Some(expected) => proof.ct_eq(&expected).into(),
        None => matches!(proof[..], [] | [0]),
    };
    if !proven || claim.user != front.account.user.as_bytes() {
        let user = String::from_utf8_lossy(&claim.user[..claim.user.len().min(80)]);
        let why = format!("Access denied for user '{}'", user.escape_debug());
        return Err(deny(wire, &why).await);
    }

    let mut welcome = Vec::new();
    let mut message = Vec::new();
    match method {
        _ if password.is_empty() => {}
        AuthPlugin::CachingSha2 => welcome.push(FAST_PATH_SUCCEEDED.to_vec()),
        AuthPlugin::Native if encrypted && dialect.replicas_may_ask_for_password_proof() => {
            let sha1 = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
            let hash = sha1(sha1(password).as_ref());
            message = certificate_proof(hash.as_ref(), &nonce, &front.tls.fingerprint);
        }
        AuthPlugin::Native => {}
    }
    welcome.push(packets::ok(&message));
    Ok(Accepted { wire, welcome })
}

async fn deny(mut wire: Wire, why: &str) -> Rejection {
    let _ = wire.write(&packets::error(ACCESS_DENIED, why)).await;
    Rejection::Refused(why.to_owned())
}

impl Accepted {
    pub async fn welcome(mut self) -> Result<Wire, Failure> {
        for payload in &self.welcome {
            self.wire.write(payload).await?;
        }
        self.wire.codec.set_limit(MAX_COMMAND_PACKET);
        Ok(self.wire)
    }

    pub async fn fail(mut self, code: u16, message: &str) -> Result<(), Failure> {
        self.wire.write(&packets::error(code, message)).await
    }
}

impl AuthPlugin {
    fn name(self) -> &'static [u8] {
        match self {
            Self::Native => b"mysql_native_password",
            Self::CachingSha2 => b"caching_sha2_password",
        }
    }

    /// `None` for an empty password.
    fn scramble(self, nonce: &Nonce, password: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Native => scramble_native(nonce, password).map(Vec::from),
            Self::CachingSha2 => scramble_sha256(nonce, password).map(Vec::from),
        }
    }
}

impl<'a> LoginRequest<'a> {
    fn parse(response: &'a [u8]) -> Option<Self> {
        let mut rest = response.get(FIXED_PART..)?;
        let user = take_terminated(&mut rest)?;
        let length = rest.try_get_u8().ok()?;
        let proof = rest.split_off(..length.into())?;
        // Clients claim capabilities that were not offered, so the last fields are searched.
        let mut fields = rest.split(|byte| *byte == 0).take(2);
        let method = match capabilities(response).contains(Capability::CLIENT_PLUGIN_AUTH) {
            true => fields.find_map(|field| {
                let mut methods = [AuthPlugin::Native, AuthPlugin::CachingSha2].into_iter();
                methods.find(|method| method.name() == field)
            }),
            false => Some(AuthPlugin::Native),
        };
        Some(Self {
            user,
            proof,
            method,
        })
    }
}

fn capabilities(mut response: &[u8]) -> Capability {
    Capability::from_bits_truncate(response.try_get_u32_le().unwrap_or(0))
}

fn take_terminated<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let field = input.split_off(..=memchr::memchr(0, input)?)?;
    field.strip_suffix(&[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_that_is_cut_short_names_no_method_or_is_none() {
        let mut response = CAPABILITIES.bits().to_le_bytes().to_vec();
        response.resize(FIXED_PART, 0);
        response.extend(b"repl\0\x03abcschema\0caching_sha2_password");
        let claim = LoginRequest::parse(&response).unwrap();
        assert_eq!((claim.user, claim.proof), (&b"repl"[..], &b"abc"[..]));
        assert!(claim.method == Some(AuthPlugin::CachingSha2));
        for length in 0..response.len() {
            let claim = LoginRequest::parse(&response[..length]);
            assert!(claim.is_none_or(|claim| claim.method.is_none()));
        }
    }
}
