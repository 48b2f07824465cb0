//! The handshake with one plugin.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use podwright_core::{backoff::Backoff, text::printable};
use podwright_grpc::{Client, Method};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::messages::*;

#[allow(missing_docs, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/pluginregistration.rs"));
}

/// Asks a plugin what it is.
pub const GET_INFO: Method<(), PluginInfo> =
    Method::new("/pluginregistration.Registration/GetInfo");
/// Tells a plugin whether it was accepted.
pub const NOTIFY: Method<RegistrationStatus, ()> =
    Method::new("/pluginregistration.Registration/NotifyRegistrationStatus");

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A socket shows a moment before it listens, so the first retries come soon.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(5), max: Duration::from_secs(120) };
/// Earlier failures are not worth a line in the log.
const FAILURES_TO_WARN: u32 = 8;

/// Why a plugin is not accepted. The plugin is told.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// A plugin, as it introduced itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plugin {
    /// Tells it from others of its name. A newer socket has a higher one.
    pub id: u64,
    /// Its name, not yet checked.
    pub name: String,
    /// The socket of its own service.
    pub endpoint: PathBuf,
    /// The versions of that service that it has.
    pub versions: Vec<String>,
}

/// Takes the plugins of one kind. Calls about different plugins may overlap.
#[async_trait]
pub trait Handler: Send + Sync {
    /// A plugin has come. After an error it is offered again, with a back-off. The future is
    /// dropped if the plugin leaves meanwhile.
    async fn register(&self, plugin: &Plugin) -> Result<(), HandlerError>;

    /// The socket of a plugin that was offered has gone.
    async fn deregister(&self, plugin: &Plugin);

    /// Each socket that was there at the start has had one try.
    fn synced(&self) {}
}

pub(crate) type Handlers = BTreeMap<&'static str, Arc<dyn Handler>>;

/// One socket in the registry.
pub(crate) struct Registration<'a> {
    pub(crate) socket: PathBuf,
    pub(crate) id: u64,
    pub(crate) handlers: &'a Handlers,
    pub(crate) offered: Option<(&'a dyn Handler, Plugin)>,
}

impl Registration<'_> {
    /// Registers the plugin, and deregisters it once it is `gone`. Drops `untried` after one try.
    pub(crate) async fn run(mut self, gone: CancellationToken, untried: impl Send) {
        gone.run_until_cancelled(self.persist(untried)).await;
        gone.cancelled().await;
        if let Some((handler, plugin)) = self.offered {
            tracing::info!(name = ?plugin.name, socket = ?self.socket, "a plugin has left");
            handler.deregister(&plugin).await;
        }
    }

    async fn persist(&mut self, untried: impl Send) {
        let (mut untried, mut failures) = (Some(untried), 0_u32);
        while let Err(error) = self.attempt().await {
            untried.take();
            failures = failures.saturating_add(1);
            if failures == FAILURES_TO_WARN {
                let error = printable(&error.to_string());
                tracing::warn!(socket = ?self.socket, "cannot register a plugin, and will keep trying: {error}");
            }
            sleep(BACKOFF.after(failures)).await;
        }
    }

    async fn attempt(&mut self) -> Result<(), HandlerError> {
        let client = Client::new(self.socket.clone());
        let info = client.call(GET_INFO, &(), TIME_LIMIT).await?;
        let verdict = self.offer(info).await;
        let error = verdict.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let status = RegistrationStatus { plugin_registered: verdict.is_ok(), error };
        let told = client.call(NOTIFY, &status, TIME_LIMIT).await;
        verdict.and(told.map_err(Into::into))
    }

    async fn offer(&mut self, info: PluginInfo) -> Result<(), HandlerError> {
        let PluginInfo { r#type: kind, name, endpoint, supported_versions: versions } = info;
        let handler = self.handlers.get(kind.as_str());
        let handler = handler.ok_or_else(|| format!("no handler for plugins of type {kind:?}"))?;
        let endpoint = if endpoint.is_empty() { &self.socket } else { Path::new(&endpoint) };
        let plugin = Plugin { id: self.id, name, endpoint: endpoint.into(), versions };
        // A plugin that answers under another name each time must not leave the former behind.
        if let Some((handler, former)) = self.offered.take_if(|(_, former)| *former != plugin) {
            handler.deregister(&former).await;
        }
        let (handler, plugin) = self.offered.insert((&**handler, plugin));
        handler.register(plugin).await?;
        tracing::info!(kind, name = ?plugin.name, socket = ?self.socket, "a plugin has registered");
        Ok(())
    }
}
