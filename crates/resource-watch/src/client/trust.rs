//! Which servers are taken for the API server.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use kube::Config;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tower::BoxError;
use x509_parser::{parse_x509_certificate, x509::X509Version};

use crate::lock;

type Certificates = Vec<CertificateDer<'static>>;

/// With no certificate authority in the configuration, the system's are trusted.
pub(super) fn of(
    config: &Config,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ServerCertVerifier>, BoxError> {
    let (file, is_insecure) = (config.root_cert_file.clone(), config.accept_invalid_certs);
    if config.root_cert.is_none() && file.is_none() && !is_insecure {
        return Ok(Arc::new(rustls_platform_verifier::Verifier::new(provider)?));
    }
    let given = config.root_cert.iter().flatten().cloned().map(CertificateDer::from);
    let algorithms = provider.signature_verification_algorithms;
    let trust = Trust { file, last: Mutex::new(given.collect()), is_insecure, algorithms };
    if trust.certificates().is_empty() && !is_insecure {
        return Err("the certificate authority holds no certificate in PEM form".into());
    }
    Ok(Arc::new(trust))
}

/// Follows Go, for which a certificate is good if it is a trusted one or a trusted CA has issued it.
#[derive(Debug)]
struct Trust {
    file: Option<PathBuf>,
    last: Mutex<Certificates>,
    is_insecure: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// A file that is being replaced, or was removed after the start, leaves the last ones in use.
    fn certificates(&self) -> Certificates {
        let read = |file| {
            let pem = fs::read(file).ok()?;
            let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
            CertificateDer::pem_slice_iter(pem).collect::<Result<Certificates, _>>().ok()
        };
        let mut last = lock(&self.last);
        if let Some(fresh) = self.file.as_ref().and_then(read).filter(|all| !all.is_empty()) {
            *last = fresh;
        }
        last.clone()
    }
}

/// rustls lets any trust anchor issue certificates. Those of version 1 cannot say whether they may.
fn is_ca(certificate: &CertificateDer<'_>) -> bool {
    parse_x509_certificate(certificate)
        .is_ok_and(|(_, certificate)| certificate.is_ca() || certificate.version == X509Version::V1)
}

/// What rustls checks of a server's certificate only on the way to its issuer.
fn check_own_terms(
    certificate: &CertificateDer<'_>,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let (_, certificate) =
        parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let usage = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < certificate.validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > certificate.validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let (parsed, trusted) = (ParsedCertificate::try_from(own)?, self.certificates());
        if trusted.iter().any(|trusted| trusted == own) {
            check_own_terms(own, now)?;
        } else {
            let mut cas = RootCertStore::empty();
            cas.add_parsable_certificates(trusted.into_iter().filter(is_ca));
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &cas, intermediates, now, all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.is_insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
