//! Puts the node's HTTPS API together from the settings.

use std::{convert::Infallible, future, path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow};
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use node_api::{
    Authorization, ReviewError, Reviewer, Server, ServingCertificate, async_trait, read_chain,
};
use node_sync::{Reviews, credentials::FileStore};
use pod_manager::{Pods, runtime::Runtime};
use podwright_config::Settings;
use podwright_core::error::chain;
use rustls::crypto::CryptoProvider;
use tokio::net::TcpListener;
use tracing::info;

/// The API before it serves, or nothing if it is turned off.
pub(super) struct NodeApi(Option<Bound>);

struct Bound {
    config: node_api::Config,
    certificate: ServingCertificate,
    client_ca_file: Option<PathBuf>,
    listener: TcpListener,
}

impl NodeApi {
    /// Reads the certificates and takes the port, so that a mistake shows before any pod is touched.
    pub(super) fn bind(settings: &Settings) -> Result<Self> {
        let provider = crypto_provider();
        let server = &settings.server;
        if !server.enabled {
            return Ok(Self(None));
        }
        let mut config = node_api::Config::new(&settings.pods.node_name);
        if let Some(path) = &server.client_ca_file {
            config.client_cas = read_chain(path)?;
        }
        config.accept_tokens = server.token_review;
        if !server.access_review {
            config.authorization = Authorization::AlwaysAllow;
        }
        config.token_ttl = server.token_cache_ttl;
        config.allowed_ttl = server.allowed_cache_ttl;
        config.denied_ttl = server.denied_cache_ttl;
        config.tls13_only = server.tls13_only;
        config.tls12_cipher_suites.clone_from(&server.cipher_suites);
        config.debugging_handlers = server.debugging_handlers;
        config.tls_groups.clone_from(&settings.tls_groups);
        config.shown_settings = settings.configz();

        let address = server.listen;
        let listener = node_api::listen(address).map_err(|error| {
            anyhow!(
                "cannot listen on {address}: {error}; stop any kubelet, or set address and port"
            )
        })?;
        let mut certificate = match server.tls_files.clone() {
            Some((chain, key)) => ServingCertificate::load(chain, key, provider)?,
            None => {
                let (folder, ips) =
                    (&settings.credentials.cert_dir, settings.pods.node_ips.borrow());
                ServingCertificate::self_signed(folder, &settings.pods.node_name, &ips, provider)?
            }
        };
        if settings.credentials.requests_serving {
            certificate.prefer(FileStore::serving(&settings.credentials.cert_dir).current_path());
        }
        info!("serving the node's API on {address}");
        let client_ca_file = server.client_ca_file.clone();
        Ok(Self(Some(Bound { config, certificate, client_ca_file, listener })))
    }

    /// Reads the certificates as [`Self::bind`] does, but makes none.
    pub(super) fn check_files(settings: &Settings) -> [Result<()>; 2] {
        let server = &settings.server;
        let load = |(chain, key)| ServingCertificate::load(chain, key, crypto_provider()).map(drop);
        let clients = server.client_ca_file.as_deref().map(read_chain).transpose();
        [
            clients
                .map(drop)
                .map_err(|why| anyhow!("{}; check authentication.x509.clientCAFile", chain(&why))),
            server
                .tls_files
                .clone()
                .map_or(Ok(()), load)
                .map_err(|why| anyhow!("{}; check tlsCertFile and tlsPrivateKeyFile", chain(&why))),
        ]
    }

    /// Returns the future that serves.
    pub(super) fn serve(
        self,
        client: Option<kube::Client>,
        pods: Pods,
        runtime: Arc<dyn Runtime>,
        stats: node_api::Stats,
    ) -> Result<impl Future<Output = Infallible>> {
        let serving = self.0.zip(client).map(|(bound, client)| {
            let Bound { config, certificate, client_ca_file, listener } = bound;
            let reviewer = Arc::new(ClusterReviewer(Reviews::new(client)));
            let mut server = Server::new(config, Arc::new(certificate), reviewer, pods, runtime)?;
            if let Some(path) = client_ca_file {
                server = server
                    .with_client_cas(move || read_chain(&path).map_err(|error| chain(&error)));
            }
            anyhow::Ok(server.with_stats(stats).serve(listener))
        });
        let serving = serving.transpose()?;
        Ok(async {
            match serving {
                Some(serving) => serving.await,
                None => future::pending().await,
            }
        })
    }
}

/// The process's default provider, which this installs if need be.
pub(super) fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "it has no post-quantum key exchange, but kube links it anyway")]
    let ring = rustls::crypto::ring::default_provider();
    let _already_chosen = ring.clone().install_default();
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring))
}

struct ClusterReviewer(Reviews);

#[async_trait]
impl Reviewer for ClusterReviewer {
    async fn authenticate(&self, token: &str) -> Result<Option<UserInfo>, ReviewError> {
        Ok(self.0.authenticate(token).await?)
    }

    async fn authorize(
        &self,
        user: &UserInfo,
        action: &ResourceAttributes,
    ) -> Result<bool, ReviewError> {
        Ok(self.0.authorize(user, action).await?)
    }
}
