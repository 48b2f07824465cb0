//! The TLS settings, whose client CAs may change while connections are open.

use std::{
    error::Error,
    sync::{Arc, Mutex},
    time::Duration,
};

use podwright_core::sync::lock;
use rustls::{
    ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, UnixTime},
    server::{
        NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
        danger::ClientCertVerifier,
    },
    version::{TLS12, TLS13},
};
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::{Config, auth::Subject};

/// For sessions and followed logs, which make no further request.
const RECHECK_PERIOD: Duration = Duration::from_secs(5);

type Certificates = Vec<CertificateDer<'static>>;
type ReadCas = dyn Fn() -> Result<Certificates, Box<dyn Error + Send + Sync>> + Send + Sync;

/// The server's TLS settings are not usable.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The application has yet to choose one.
    #[error("no default rustls CryptoProvider is installed")]
    NoCryptoProvider,
    /// No cipher suite or key exchange suits the TLS versions.
    #[error(transparent)]
    Protocol(rustls::Error),
    /// One of the client CAs cannot be read.
    #[error("a client CA is not valid: {0}")]
    ClientCa(rustls::Error),
    /// The client CAs cannot be used together.
    #[error(transparent)]
    Verifier(#[from] rustls::server::VerifierBuilderError),
}

pub(super) struct Tls {
    builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    certificate: Arc<dyn ResolvesServerCert>,
    pub(super) read_cas: Option<Box<ReadCas>>,
    /// With the last problem that was logged.
    current: Mutex<(Arc<Trust>, Option<String>)>,
}

/// What follows from one set of client CAs.
pub(super) struct Trust {
    cas: Certificates,
    verifier: Arc<dyn ClientCertVerifier>,
    pub(super) acceptor: TlsAcceptor,
}

impl Tls {
    pub(super) fn new(
        config: &Config,
        certificate: Arc<dyn ResolvesServerCert>,
    ) -> Result<Self, SetupError> {
        let provider = CryptoProvider::get_default().ok_or(SetupError::NoCryptoProvider)?;
        let versions = if config.tls13_only { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
        let mut provider = CryptoProvider::clone(provider);
        if let Some(names) = &config.tls12_cipher_suites {
            provider.cipher_suites.retain(|suite| {
                suite.tls13().is_some()
                    || names.iter().any(|name| Some(&**name) == suite.suite().as_str())
            });
        }
        let groups = &config.tls_groups;
        provider.kx_groups.retain(|it| groups.is_empty() || groups.contains(&it.name().into()));
        let builder = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)
            .map_err(SetupError::Protocol)?;
        let first = Trust::new(config.client_cas.clone(), &builder, &certificate)?;
        Ok(Self { builder, certificate, read_cas: None, current: Mutex::new((first, None)) })
    }

    pub(super) fn trust(&self) -> Arc<Trust> {
        let (trust, logged) = &mut *lock(&self.current);
        let Some(read) = &self.read_cas else { return trust.clone() };
        let outcome = read().and_then(|cas| {
            if cas != trust.cas {
                *trust = Trust::new(cas, &self.builder, &self.certificate)?;
                tracing::info!("the client CAs have changed; there are now {}", trust.cas.len());
            }
            Ok(())
        });
        let problem = outcome.err().map(|error| error.to_string());
        if let Some(new) = problem.as_ref().filter(|_| problem != *logged) {
            tracing::warn!("keeping the last client CAs: {new}");
        }
        *logged = problem;
        trust.clone()
    }
}

impl Trust {
    fn new(
        cas: Certificates,
        builder: &ConfigBuilder<ServerConfig, WantsVerifier>,
        certificate: &Arc<dyn ResolvesServerCert>,
    ) -> Result<Arc<Self>, SetupError> {
        let mut roots = RootCertStore::empty();
        for ca in &cas {
            roots.add(ca.clone()).map_err(SetupError::ClientCa)?;
        }
        let verifier = if roots.is_empty() {
            WebPkiClientVerifier::no_client_auth()
        } else {
            // A caller without a certificate may still have a token.
            let provider = builder.crypto_provider().clone();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                .allow_unauthenticated()
                .build()?
        };
        let builder = builder.clone().with_client_cert_verifier(verifier.clone());
        let mut tls = builder.with_cert_resolver(certificate.clone());
        // With no resumption, every connection proves its certificate anew.
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;
        Ok(Arc::new(Self { cas, verifier, acceptor: Arc::new(tls).into() }))
    }

    fn accepts(&self, chain: &[CertificateDer<'_>]) -> bool {
        // The verifier for no CAs must not be asked.
        chain.split_first().filter(|_| !self.cas.is_empty()).is_some_and(|(own, rest)| {
            self.verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok()
        })
    }
}

/// A caller who has presented a certificate.
pub(super) struct Peer<'a> {
    tls: &'a Tls,
    chain: Certificates,
    subject: Subject,
    accepted_by: Mutex<Arc<Trust>>,
}

impl<'a> Peer<'a> {
    /// `trust` is that of the handshake.
    pub(super) fn new(
        tls: &'a Tls,
        trust: Arc<Trust>,
        chain: Option<&[CertificateDer<'static>]>,
    ) -> Option<Self> {
        let subject = Subject::of(chain?.first()?)?;
        Some(Self { tls, chain: chain?.to_vec(), subject, accepted_by: Mutex::new(trust) })
    }

    /// None once the certificate's CA has been taken out.
    pub(super) fn subject(&self) -> Option<&Subject> {
        let trust = self.tls.trust();
        let mut accepted_by = lock(&self.accepted_by);
        if !Arc::ptr_eq(&trust, &accepted_by) && !trust.accepts(&self.chain) {
            return None;
        }
        *accepted_by = trust;
        Some(&self.subject)
    }

    pub(super) async fn distrusted(&self) {
        loop {
            sleep(RECHECK_PERIOD).await;
            if self.subject().is_none() {
                return;
            }
        }
    }
}
