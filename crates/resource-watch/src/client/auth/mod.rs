//! The credentials that go with each request.
//!
//! kube's own layer would run a plugin on the calling thread at first, and then as part of
//! whichever request finds the token old, so that the run is lost when that request is given up.

mod exec;
mod plugin;
mod token;

use std::{
    fs,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use kube::config::AuthInfo;
use rustls::{
    SignatureScheme,
    client::ResolvesClientCert,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::ExposeSecret;
use tower::BoxError;

use self::{exec::Exec, plugin::Plugin, token::TokenFile};
use crate::{error::quote, lock};

/// Why there are no credentials for a request: the `exec` plugin or the token file has given none.
/// It is the source of a [`kube::Error::Service`], and a later request may fare better.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CredentialError {
    message: Arc<str>,
    is_pending: bool,
}

impl CredentialError {
    fn new(message: &str) -> Self {
        Self { message: quote(message).into(), is_pending: false }
    }

    /// Whether the plugin has not failed, but is still on its first run.
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }
}

#[derive(Clone)]
pub(super) struct Credential {
    pub(super) header: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
}

pub(super) enum Auth {
    Fixed(Credential),
    /// With what the configuration itself holds.
    File(TokenFile, Credential),
    Plugin(Plugin),
}

impl Auth {
    /// As in client-go, a token file wins over a token, and a plugin is the last resort.
    pub(super) fn of(user: &AuthInfo, provider: &Arc<CryptoProvider>) -> Result<Self, BoxError> {
        let fixed =
            Credential { header: header_of(user)?, certificate: certificate_of(user, provider)? };
        Ok(match (&user.token_file, &user.exec) {
            (Some(path), _) => Self::File(TokenFile::new(path.into()), fixed),
            (None, Some(exec)) if fixed.header.is_none() && fixed.certificate.is_none() => {
                Self::Plugin(Plugin::start(Exec::new(exec, provider.clone())?))
            }
            (None, _) => Self::Fixed(fixed),
        })
    }

    pub(super) async fn credential(&self) -> Result<Credential, CredentialError> {
        match self {
            Self::Fixed(fixed) => Ok(fixed.clone()),
            Self::File(file, fixed) => {
                let header = file.header().or_else(|error| fixed.header.clone().ok_or(error))?;
                Ok(Credential { header: Some(header), certificate: fixed.certificate.clone() })
            }
            // Boxed, so that only a plugin's users keep room for the wait.
            Self::Plugin(plugin) => Box::pin(plugin.credential()).await,
        }
    }

    /// The API server has answered 401 to this credential.
    pub(super) fn rejected(&self, credential: &Credential) {
        match self {
            Self::Fixed(_) => {}
            Self::File(file, _) => file.expire(),
            Self::Plugin(plugin) => plugin.rejected(credential),
        }
    }
}

impl Credential {
    fn chain(&self) -> Option<&[CertificateDer<'static>]> {
        self.certificate.as_ref().map(|pair| &pair.cert[..])
    }
}

/// The client certificate that new connections present.
#[derive(Debug, Default)]
pub(super) struct Identity(Mutex<Option<Arc<CertifiedKey>>>);

impl Identity {
    /// Returns whether open connections have presented another one.
    pub(super) fn change_to(&self, credential: &Credential) -> bool {
        let old = std::mem::replace(&mut *lock(&self.0), credential.certificate.clone());
        old.as_ref().map(|pair| &pair.cert[..]) != credential.chain()
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }

    fn has_certs(&self) -> bool {
        lock(&self.0).is_some()
    }
}

fn header_of(user: &AuthInfo) -> Result<Option<HeaderValue>, BoxError> {
    let token = match &user.auth_provider {
        Some(provider) if provider.name == "oidc" => {
            Some(&**provider.config.get("id-token").ok_or("the auth-provider has no id-token")?)
        }
        Some(provider) => {
            let cure = "as in kubectl; use an exec plugin";
            return Err(format!("the auth-provider {:?} is gone, {cure}", provider.name).into());
        }
        None => user.token.as_ref().map(ExposeSecret::expose_secret),
    };
    let header = match (token, user.username.as_ref().zip(user.password.as_ref())) {
        (Some(token), _) => authorization("Bearer", token),
        (None, Some((name, password))) => {
            let both = format!("{name}:{}", password.expose_secret());
            authorization("Basic", &BASE64_STANDARD.encode(both))
        }
        (None, None) => return Ok(None),
    };
    Ok(Some(header.ok_or("the token is not one line of text")?))
}

fn authorization(scheme: &str, secret: &str) -> Option<HeaderValue> {
    let secret = Some(secret.trim()).filter(|secret| !secret.is_empty())?;
    let mut header = HeaderValue::try_from(format!("{scheme} {secret}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

fn certificate_of(
    user: &AuthInfo,
    provider: &CryptoProvider,
) -> Result<Option<Arc<CertifiedKey>>, BoxError> {
    let part = |field: &str, data: Option<&str>, path: &Option<String>| match (data, path) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data)
            .map(Some)
            .map_err(|_| format!("{field}-data is not base64")),
        (None, Some(path)) => {
            fs::read(path).map(Some).map_err(|error| format!("cannot read {path}: {error}"))
        }
        (None, None) => Ok(None),
    };
    let chain = user.client_certificate_data.as_deref();
    let key = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let chain = part("client-certificate", chain, &user.client_certificate)?;
    let key = part("client-key", key, &user.client_key)?;
    Ok(key_pair(chain.as_deref(), key.as_deref(), provider)?)
}

/// No error quotes the PEM text.
fn key_pair(
    chain: Option<&[u8]>,
    key: Option<&[u8]>,
    provider: &CryptoProvider,
) -> Result<Option<Arc<CertifiedKey>>, &'static str> {
    let (chain, key) = match (chain, key) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        _ => return Err("there is only one of the client certificate and its key"),
    };
    let chain = Vec::from_iter(CertificateDer::pem_slice_iter(chain).map_while(Result::ok));
    if chain.is_empty() {
        return Err("the client certificate is not in PEM form");
    }
    let key = PrivateKeyDer::from_pem_slice(key).ok();
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
    let key = key.ok_or("the client key is not an unencrypted key of a known kind in PEM form")?;
    let pair = CertifiedKey::new(chain, key);
    match pair.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err("the client key is not that of the certificate")
        }
        // Any other error only says that rustls would not trust it, as with X.509 version 1.
        _ => Ok(Some(Arc::new(pair))),
    }
}
