//! Putting the parts together.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, FutureExt};
use pod_source::{PodFilter, PodSource};
use tokio::sync::watch;
use tokio_stream::{StreamExt, StreamMap};

use crate::{
    Blocker, BoxError, Context, Settings, Status, invalid,
    node_config::{self, NodeConfigs, SetLogLevel},
    settings,
    status::Alive,
};

/// A part at work. It ends early only with an error.
type Running = BoxFuture<'static, Result<(), BoxError>>;
type Start = Box<dyn FnOnce(Context, Blocker) -> Running + Send>;

/// Why an [`Observer`] cannot start, or go on.
#[derive(Debug, thiserror::Error)]
#[error("{subject}: {cause}")]
pub struct Error {
    subject: &'static str,
    cause: BoxError,
}

impl Error {
    fn new(subject: &'static str, cause: impl Into<BoxError>) -> Self {
        Self { subject, cause: cause.into() }
    }
}

/// Describes an [`Observer`]. Start with [`Observer::builder`].
#[must_use]
pub struct Builder {
    client: kube::Client,
    node: Arc<str>,
    settings: Settings,
    probe_concurrency: Option<usize>,
    has_node_config: bool,
    source: pod_source::Builder,
    set_log_level: SetLogLevel,
    parts: Vec<(&'static str, Start)>,
}

impl Builder {
    /// How long one run of a hook may take, from 100 ms to 24 hours; 5 minutes by default.
    pub fn hook_timeout(mut self, time: Duration) -> Self {
        self.settings.hook_timeout = time;
        self
    }

    /// How many of the markers' probes may run at once, from 1 to 1,024; 16 by default.
    pub fn probe_concurrency(mut self, probes: usize) -> Self {
        self.probe_concurrency = Some(probes);
        self
    }

    /// Lets the cluster's `NodeConfig` objects override the settings. No other part starts until
    /// they are known. It needs the verbs `list` and `watch` on `nodes` and `nodeconfigs`.
    pub fn node_config(mut self) -> Self {
        self.has_node_config = true;
        self
    }

    /// Calls `set` when a `NodeConfig` asks for a log level, and with `None` when none does any
    /// more. The logger is the application's, so without this `logLevel` does nothing.
    pub fn on_log_level(
        mut self,
        set: impl Fn(Option<tracing::Level>) + Send + Sync + 'static,
    ) -> Self {
        self.set_log_level = Box::new(set);
        self
    }

    /// Lets lookups through [`Observer::pods`] find up to `pods` removed pods, each for `time`.
    pub fn retain_removed(mut self, pods: usize, time: Duration) -> Self {
        self.source = self.source.retain_removed(pods, time);
        self
    }

    /// Turns a part on, in place of any of that name. It drops the blocker once it is ready.
    pub(crate) fn part(
        mut self,
        name: &'static str,
        start: impl FnOnce(Context, Blocker) -> Running + Send + 'static,
    ) -> Self {
        self.parts.retain(|(other, _)| *other != name);
        self.parts.push((name, Box::new(start)));
        self
    }

    /// Builds the observer. Nothing is read until it is [run](Observer::run).
    ///
    /// # Errors
    /// If the node's name is not valid, or a setting is out of its range.
    pub fn build(self) -> Result<Observer, Error> {
        let Self { client, node, settings: mut flags, probe_concurrency, parts, .. } = self;
        settings::check_hook_timeout(flags.hook_timeout)
            .map_err(|cause| Error::new("the hook time-out", cause))?;
        if let Some(probes) = probe_concurrency {
            flags.probe_concurrency =
                settings::check_probe_concurrency(probes.try_into().unwrap_or(i64::MAX))
                    .map_err(|cause| Error::new("the probe concurrency", cause))?;
        }
        // Hooks and markers read whole pods. The pods socket passes their text on.
        let source = if parts.is_empty() { self.source } else { self.source.keep_decoded() };
        let source = source.api(client.clone(), PodFilter::node(&*node)).build();
        let source = source.map_err(|cause| Error::new("cannot watch pods", cause))?;
        let (pods, (reports, queued)) = (source.handle(), invalid::Reports::new());
        let (change, settings) = watch::channel(flags);
        let status = Status::new(pods.clone());
        let context = Context { client, node, pods, settings, status: status.clone(), reports };

        let (pods, listing) = (context.pods.clone(), status.block("pods"));
        let events = invalid::send(queued, context.client.clone(), context.node.clone());
        let open = change.clone();
        let watching = async move {
            // The parts need not tell settings that are fixed from a channel that has closed.
            let _open = open;
            let listed = async {
                if pods.synced().await.is_ok() {
                    drop(listing);
                }
            };
            tokio::join!(source.run(), listed, events);
            Ok(())
        };
        let mut running: Vec<(_, Running)> = vec![("pods", Box::pin(watching))];
        if self.has_node_config {
            let (configs, name) = (NodeConfigs::new(change, self.set_log_level), node_config::PART);
            running.push((name, Box::pin(configs.run(context.clone(), status.block(name)))));
        }
        for (name, start) in parts {
            let (part, status) = (start(context.clone(), status.block(name)), status.clone());
            let configured = async move {
                // A hook that is paused must not run because the observer has restarted.
                status.cleared(node_config::PART).await;
                part.await
            };
            running.push((name, Box::pin(configured)));
        }
        Ok(Observer { alive: Alive(status), pods: context.pods, running })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("node", &self.node).finish_non_exhaustive()
    }
}

/// The watch on one node's pods, and the parts that act on them.
#[must_use = "an observer does nothing unless it is run"]
pub struct Observer {
    alive: Alive,
    pods: pod_source::Handle,
    running: Vec<(&'static str, Running)>,
}

impl Observer {
    /// An observer of the node `node`. It needs the verbs `list` and `watch` on `pods`.
    pub fn builder(client: kube::Client, node: &str) -> Builder {
        Builder {
            client,
            node: node.into(),
            settings: Settings::default(),
            probe_concurrency: None,
            has_node_config: false,
            source: PodSource::builder(),
            set_log_level: Box::new(drop),
            parts: Vec::new(),
        }
    }

    /// Its readiness and metrics.
    pub fn status(&self) -> Status {
        self.alive.0.clone()
    }

    /// Its watch on the node's pods, which others may share.
    pub fn pods(&self) -> pod_source::Handle {
        self.pods.clone()
    }

    /// Works until it is dropped. Failures of the API server are retried for ever.
    ///
    /// Returns only if a part cannot go on, as when a hook's configuration is refused.
    pub async fn run(self) -> Error {
        let parts = self.running.into_iter().map(|(name, part)| (name, part.into_stream()));
        let mut failures = StreamMap::from_iter(parts)
            .filter_map(|(name, outcome)| Some(Error::new(name, outcome.err()?)));
        failures.next().await.expect("the watch on pods never ends")
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}
