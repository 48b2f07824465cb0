//! A TLS client that offers all that the kubelet's prober does. It accepts any certificate, since
//! probes and hooks have no CA to check it by.

mod cbc;
mod groups;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio_rustls::TlsConnector;

use crate::error::ProbeError;

/// The name of HTTP/2 in a handshake.
pub(super) const H2: &[u8] = b"h2";

pub(super) fn connector() -> Result<TlsConnector, ProbeError> {
    static CONFIG: OnceLock<Arc<ClientConfig>> = OnceLock::new();
    if let Some(config) = CONFIG.get() {
        return Ok(config.clone().into());
    }
    let default = CryptoProvider::get_default().ok_or(ProbeError::NoCryptoProvider)?;
    // The additions come last, so that their code runs only for a server that asks for it.
    let mut provider = CryptoProvider::clone(default);
    provider.cipher_suites.extend(cbc::suites_like(&default.cipher_suites));
    provider.kx_groups.extend(groups::missing_from(&default.kx_groups));
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AcceptAny))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![H2.into(), b"http/1.1".into()];
    Ok(CONFIG.get_or_init(|| Arc::new(config)).clone().into())
}

fn random<const N: usize>() -> Result<[u8; N], rustls::Error> {
    let provider = CryptoProvider::get_default().ok_or(rustls::Error::FailedToGetRandomBytes)?;
    let mut bytes = [0; N];
    provider.secure_random.fill(&mut bytes)?;
    Ok(bytes)
}

/// A signature by a key that nobody vouches for proves nothing, so it is not checked either. That
/// also admits the version 1 certificates that `openssl` makes by default.
#[derive(Debug)]
struct AcceptAny;

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::*;
        vec![
            RSA_PSS_SHA256,
            ECDSA_NISTP256_SHA256,
            ED25519,
            RSA_PSS_SHA384,
            RSA_PSS_SHA512,
            RSA_PKCS1_SHA256,
            RSA_PKCS1_SHA384,
            RSA_PKCS1_SHA512,
            ECDSA_NISTP384_SHA384,
            ECDSA_NISTP521_SHA512,
            RSA_PKCS1_SHA1,
            ECDSA_SHA1_Legacy,
        ]
    }
}
