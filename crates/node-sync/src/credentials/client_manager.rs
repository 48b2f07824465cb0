//! Gets the node's client certificate, and renews it.

use std::{convert::Infallible, future, path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use podwright_core::{error::chain, pem, text::printable};
use podwright_host::wall_clock;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{
    backoff::RequestBackoff,
    client_credentials::{ClientCredentials, kubeconfig_from},
    config::Config,
    error::{Error, Result},
    kubeconfig,
    metrics::Metrics,
    pair::{CertKeyPair, Hosts, node_user},
    rotating_client::{Failure, RotatingClient},
    store::FileStore,
};
use crate::certificates::{CertificateError, CertificateUse};

/// While the API server rejects the node or cannot be reached, its files are read again this often.
const REREAD_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct ClientCertificateManager {
    kubeconfig: PathBuf,
    settings: Config,
    node_name: String,
    loaded: ClientCredentials,
    rotating: RotatingClient,
    pub(super) metrics: Arc<Metrics>,
    /// Why the files could not be used when they were last read.
    last_problem: Option<String>,
}

impl ClientCertificateManager {
    pub(super) fn load(kubeconfig: PathBuf, settings: Config, node_name: String) -> Result<Self> {
        let loaded = ClientCredentials::read(&kubeconfig, &settings)?;
        let metrics = Arc::new(Metrics::new());
        let rotating = RotatingClient::new(metrics.clone());
        rotating.connect(&loaded)?;
        Ok(Self { kubeconfig, settings, node_name, loaded, rotating, metrics, last_problem: None })
    }

    pub(super) fn client(&self) -> Client {
        self.rotating.client.clone()
    }

    pub(super) async fn run(mut self) -> Infallible {
        self.store_first_pair();
        let mut backoff = RequestBackoff::new("get a client certificate");
        self.metrics.client.errors.add(&[], 0.0);
        loop {
            let renew_at = self.renew_at();
            let due = async {
                match renew_at {
                    Some(time) => wall_clock::until(time).await,
                    None => future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = due => {}
                failure = self.rotating.failure() => {
                    self.reread(Some(failure));
                    if self.renew_at().is_none_or(|time| time > Timestamp::now()) {
                        sleep(REREAD_PERIOD).await;
                    }
                    continue;
                }
            }
            let outcome = self.renew().await;
            let has_failed = outcome.is_err();
            self.metrics.client.errors.add(&[], has_failed.into());
            backoff.after(outcome).await;
            if has_failed {
                self.reread(None);
            }
        }
    }

    /// `kubeadm init` embeds the first certificate, and then looks for it in the store.
    fn store_first_pair(&self) {
        let store = FileStore::client(&self.settings.cert_dir);
        if self.settings.rotates_client
            && let Some(pair) = &self.loaded.pair
            && store.current().is_none()
            && let Err(error) = store.save(pair)
        {
            warn!("{}", chain(&error));
        }
    }

    fn renew_at(&self) -> Option<Timestamp> {
        let Config { rotates_client, bootstrap_kubeconfig, .. } = &self.settings;
        let may_bootstrap = bootstrap_kubeconfig.as_ref().is_some_and(|path| path.exists());
        let now = Some(Timestamp::MIN);
        match &self.loaded.pair {
            _ if !self.loaded.has_joined => now,
            None if *rotates_client || may_bootstrap => now,
            None => None,
            Some(pair) if *rotates_client && pair.user != node_user(&self.node_name) => now,
            Some(pair) if *rotates_client => Some(pair.renew_at),
            Some(pair) => bootstrap_kubeconfig.as_ref().map(|_| pair.not_after),
        }
    }

    async fn renew(&mut self) -> Result<()> {
        let store = FileStore::client(&self.settings.cert_dir);
        // Made first, since kubeadm removes the bootstrap kubeconfig when it thinks that all is done.
        let bootstrap = self.settings.bootstrap_kubeconfig.as_ref().filter(|path| path.exists());
        let needs_kubeconfig = !self.loaded.has_joined || !self.settings.rotates_client;
        let kubeconfig = bootstrap.filter(|_| needs_kubeconfig);
        let kubeconfig = kubeconfig.map(|path| kubeconfig_from(path, &store)).transpose()?;

        let pair = self.request().await?;
        // A full disk is waited out, since the cluster may not sign twice without being asked to.
        let mut backoff = RequestBackoff::new("keep the new client certificate");
        while let Err(error) = self.save(&store, &pair, kubeconfig.as_deref()) {
            if self.loaded.pair.as_ref() != Some(&pair) {
                self.present(pair.clone())?;
            }
            self.metrics.client.errors.add(&[], 1.0);
            backoff.after(Err(error)).await;
        }
        info!("has a new client certificate, which expires at {}", pair.not_after);
        if pair.renew_at <= Timestamp::now() {
            warn!("the new client certificate is already due for renewal; check the clock");
        }
        self.reread(None);
        self.present(pair)
    }

    fn save(&self, store: &FileStore, pair: &CertKeyPair, kubeconfig: Option<&str>) -> Result<()> {
        store.save(pair)?;
        kubeconfig
            .map_or(Ok(()), |text| pem::write(&self.kubeconfig, text.as_bytes(), 0o600))
            .map_err(Error::WriteKubeconfig)
    }

    /// Asks as the node if it can, and else with the bootstrap credentials alone.
    async fn request(&self) -> Result<CertKeyPair> {
        let ask = async |client| {
            CertKeyPair::request(client, CertificateUse::Client, &self.node_name, &Hosts::new())
                .await
        };
        let is_unauthorized =
            |error: &Error| matches!(error, Error::Request(CertificateError::Unauthorized(_)));
        let mut outcome = Err(CertificateError::Unauthorized("no credentials".into()).into());
        // Even an expired certificate is tried, since only the API server's clock counts.
        if self.loaded.has_joined && self.settings.rotates_client {
            outcome = ask(self.client()).await;
        }
        if outcome.as_ref().is_err_and(is_unauthorized)
            && let Some(path) = self.settings.bootstrap_kubeconfig.as_ref().filter(|it| it.exists())
        {
            let client = kubeconfig::load_config(path).and_then(kubeconfig::connect);
            outcome = ask(client.map_err(Error::BootstrapClient)?).await;
        }
        match outcome {
            Err(Error::Request(source @ CertificateError::Unauthorized(_))) => {
                let expired = self.loaded.pair.as_ref().filter(|pair| pair.has_expired());
                Err(Error::NotAccepted { source, expired_at: expired.map(|pair| pair.not_after) })
            }
            outcome => outcome,
        }
    }

    fn present(&mut self, pair: CertKeyPair) -> Result<()> {
        self.loaded.pair = Some(pair);
        self.rotating.connect(&self.loaded)
    }

    /// Takes up what an operator, or another program, has put in the files.
    fn reread(&mut self, failure: Option<Failure>) {
        let outcome =
            ClientCredentials::read(&self.kubeconfig, &self.settings).and_then(|loaded| {
                // A new connection may reach an API server that accepts the node. But a new client
                // would start its plugin over, which the present one has already been told to run.
                let is_worth_a_try = failure == Some(Failure::Rejected) && !loaded.has_plugin();
                if is_worth_a_try || !loaded.is_like(&self.loaded) {
                    self.rotating.connect(&loaded)?;
                    self.loaded = loaded;
                }
                Ok(())
            });
        let problem = outcome.err().map(|error| printable(&chain(&error)));
        if let Some(new) = problem.as_ref().filter(|_| problem != self.last_problem) {
            warn!("keeping the last credentials: {new}");
        }
        self.last_problem = problem;
    }
}
