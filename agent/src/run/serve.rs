//! Puts the node's HTTPS API together from the settings.

use std::{convert::Infallible, future, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow};
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use node_api::{
    Authorization, ReadOnlyServer, ReviewError, Reviewer, Server, ServingCertificate, async_trait,
    read_chain,
};
use node_sync::{Reviews, credentials::FileStore};
use pod_manager::{Heartbeat, Pods, runtime::Runtime};
use podwright_config::Settings;
use podwright_core::error::chain;
use rustls::crypto::CryptoProvider;
use tokio::net::TcpListener;
use tracing::info;

/// The API before it serves. A port that is turned off is `None`.
pub(super) struct NodeApi {
    secure: Option<Bound>,
    read_only: Option<TcpListener>,
}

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
        let read_only = server.read_only.map(|it| listen(it, "readOnlyPort")).transpose()?;
        if let Some(address) = server.read_only {
            info!("serving pods and metrics on {address}, to anyone who reaches it");
        }
        if !server.enabled {
            return Ok(Self { secure: None, read_only });
        }
        let mut config = node_api::Config::new(&settings.pods.node_name);
        if let Some(path) = &server.client_ca_file {
            config.client_cas = read_chain(path)?;
        }
        config.accept_tokens = server.token_review;
        config.accept_anonymous = server.anonymous;
        if !server.access_review {
            config.authorization = Authorization::AlwaysAllow;
        }
        config.token_ttl = server.token_cache_ttl;
        config.allowed_ttl = server.allowed_cache_ttl;
        config.denied_ttl = server.denied_cache_ttl;
        config.tls13_only = server.tls13_only;
        config.tls12_cipher_suites.clone_from(&server.cipher_suites);
        config.debugging_handlers = server.debugging_handlers;
        config.system_logs.take_if(|_| !server.system_log_handler);
        config.system_log_query = server.system_log_query;
        config.tls_groups.clone_from(&settings.tls_groups);
        config.shown_settings = settings.configz();

        let address = server.listen;
        let listener = listen(address, "port")?;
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
        Ok(Self {
            secure: Some(Bound { config, certificate, client_ca_file, listener }),
            read_only,
        })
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
        heartbeat: Heartbeat,
    ) -> Result<impl Future<Output = Infallible>> {
        let stats = Arc::new(stats);
        let read_only = self.read_only.map(|listener| {
            ReadOnlyServer::new(pods.clone(), stats.clone(), heartbeat.clone()).serve(listener)
        });
        let serving = self.secure.zip(client).map(|(bound, client)| {
            let Bound { config, certificate, client_ca_file, listener } = bound;
            let reviewer = Arc::new(ClusterReviewer(Reviews::new(client)));
            let mut server = Server::new(config, Arc::new(certificate), reviewer, pods, runtime)?;
            if let Some(path) = client_ca_file {
                server = server
                    .with_client_cas(move || read_chain(&path).map_err(|error| chain(&error)));
            }
            anyhow::Ok(server.with_stats(stats).with_heartbeat(heartbeat).serve(listener))
        });
        let serving = serving.transpose()?;
        Ok(async {
            tokio::select! {
                Some(never) = async { Some(serving?.await) } => never,
                Some(never) = async { Some(read_only?.await) } => never,
                else => future::pending().await,
            }
        })
    }
}

fn listen(address: SocketAddr, key: &str) -> Result<TcpListener> {
    node_api::listen(address).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; stop any kubelet, or set address and {key}")
    })
}

/// The process's default provider, which this installs if need be.
pub(crate) fn crypto_provider() -> Arc<CryptoProvider> {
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
