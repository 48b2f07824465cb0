//! Describing a source.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;

use crate::{
    Feed, Handle, PodSource, Source, handle::Monitors, hub::Hub, index::Retention, source::Input,
};

/// Why a [`PodSource`] cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The builder was given nowhere to take pods from.
    #[error("no source of pods is configured")]
    NoSource,
    /// The node's name is empty.
    #[error("the node name is empty, which would select every unscheduled pod")]
    EmptyNodeName,
    /// No node or namespace can have this name, so nothing would ever be found.
    #[error("{name:?} is not a valid {of} name: use lower-case letters, digits and '-'")]
    #[non_exhaustive]
    InvalidName {
        /// `node` or `namespace`.
        of: &'static str,
        /// The name as given.
        name: String,
    },
    /// The manifest path is empty, or is relative to a folder that is gone.
    #[error("cannot use {path:?} as the manifest path: {cause}")]
    #[non_exhaustive]
    ManifestPath {
        /// The path as given.
        path: PathBuf,
        /// Why not.
        cause: String,
    },
    /// The state folder was written by a later release.
    #[error(
        "{path:?} has format version {found}, and this release reads up to {known}; \
         run a newer release, or delete the file"
    )]
    #[non_exhaustive]
    NewerState {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u64,
        /// The newest that this release reads.
        known: u64,
    },
}

/// Describes a [`PodSource`]. Start with [`PodSource::builder`].
#[must_use]
pub struct Builder {
    #[cfg(feature = "api")]
    api: Option<(crate::kube::Client, crate::PodFilter)>,
    #[cfg(feature = "file")]
    files: Option<crate::Manifests>,
    #[cfg(feature = "file")]
    existing: Option<std::sync::Mutex<crate::file::Existing>>,
    capacity: usize,
    retention: Option<Retention>,
    transform: Transform,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            #[cfg(feature = "api")]
            api: None,
            #[cfg(feature = "file")]
            files: None,
            #[cfg(feature = "file")]
            existing: None,
            capacity: 128,
            retention: None,
            transform: Transform(None),
        }
    }

    /// Takes pods from the API server. It needs the verbs `list` and `watch` on `pods`.
    #[cfg(feature = "api")]
    pub fn api(mut self, client: crate::kube::Client, filter: crate::PodFilter) -> Self {
        self.api = Some((client, filter));
        self
    }

    /// Takes static pods from manifest files. The tokio runtime must have I/O enabled.
    #[cfg(feature = "file")]
    pub fn files(mut self, manifests: crate::Manifests) -> Self {
        self.files = Some(manifests);
        self
    }

    /// Keeps another agent's static pods from being replaced: no static pod is sent until `existing`
    /// has told which the node has. One whose manifest is older than the existing pod of its name
    /// takes that pod's UID, until the manifest changes. A state folder keeps that over restarts.
    #[cfg(feature = "file")]
    pub fn adopt(
        mut self,
        existing: impl Future<Output = Vec<crate::ExistingPod>> + Send + 'static,
    ) -> Self {
        // The lock only keeps the builder `Sync`.
        self.existing = Some(std::sync::Mutex::new(Box::pin(existing)));
        self
    }

    /// How many messages each subscriber's channel holds, from 1 to 65,536; 128 by default.
    /// A subscriber that is further behind than that gets its updates merged.
    pub fn capacity(mut self, messages: usize) -> Self {
        self.capacity = messages.clamp(1, 1 << 16);
        self
    }

    /// Lets lookups find up to `pods` removed pods, each for `time`: a container's last log
    /// lines are often read after its pod has gone.
    pub fn retain_removed(mut self, pods: usize, time: Duration) -> Self {
        self.retention = Some(Retention { pods, time });
        self
    }

    /// Trims each pod before it is cached. A change to what was trimmed sends no UPDATE, and
    /// lookups cannot use it. The UID, name, namespace, deletion time and `hostNetwork: true` are
    /// always kept.
    ///
    /// ```
    /// let builder = pod_source::PodSource::builder().transform(|pod| pod.metadata.annotations = None);
    /// ```
    pub fn transform(mut self, trim: impl Fn(&mut Pod) + Send + Sync + 'static) -> Self {
        self.transform = Transform(Some(Arc::new(trim)));
        self
    }

    /// Builds the source. Nothing but a state folder is read until it is [run](PodSource::run).
    ///
    /// # Errors
    /// If no source is configured, a name is empty or invalid, or the state is from a later release.
    #[allow(unused_mut, reason = "each source is a feature")]
    pub fn build(self) -> Result<PodSource, ConfigError> {
        let (mut starts, mut monitors) = (Vec::<(Source, Start)>::new(), Monitors::default());
        #[cfg(feature = "api")]
        if let Some((client, filter)) = self.api {
            let api = crate::api::ApiInput::new(client, &filter, self.transform.clone())?;
            monitors = api.monitors();
            starts.push((Source::Api, Box::new(|hub| Box::pin(api.run(hub)))));
        }
        #[cfg(feature = "file")]
        if let Some(manifests) = self.files {
            let files = crate::file::FileInput::new(manifests, self.transform)?;
            monitors.manifests = files.problems.clone();
            let existing = self.existing.and_then(|it| it.into_inner().ok());
            starts.push((Source::File, Box::new(|hub| Box::pin(files.run(hub, existing)))));
        }
        if starts.is_empty() {
            return Err(ConfigError::NoSource);
        }
        let sources = starts.iter().map(|(source, _)| *source).collect();
        let hub = Arc::new(Hub::new(sources, self.capacity, self.retention));
        let inputs = starts.into_iter().map(|(_, start)| start(hub.clone())).collect();
        Ok(PodSource::new(Handle::new(hub, monitors), inputs))
    }

    /// Builds a source whose only pods are those given to the [`Feed`], in the name of `source`.
    ///
    /// # Panics
    /// If the builder was given another source of pods, which would never be read.
    pub fn by_hand(self, source: Source) -> (PodSource, Feed) {
        #[cfg(feature = "api")]
        assert!(self.api.is_none(), "by_hand cannot be combined with api");
        #[cfg(feature = "file")]
        assert!(self.files.is_none(), "by_hand cannot be combined with files");
        let hub = Arc::new(Hub::new(vec![source], self.capacity, self.retention));
        let handle = Handle::new(hub.clone(), Monitors::default());
        (PodSource::new(handle, Vec::new()), Feed { hub, source, transform: self.transform })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

type Start = Box<dyn FnOnce(Arc<Hub>) -> Input>;
type Trim = dyn Fn(&mut Pod) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Transform(Option<Arc<Trim>>);

impl Transform {
    #[cfg(feature = "file")]
    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn apply(&self, pod: &mut Pod) {
        let Some(trim) = &self.0 else { return };
        let meta = &pod.metadata;
        let kept = (
            meta.uid.clone(),
            meta.namespace.clone(),
            meta.name.clone(),
            meta.deletion_timestamp.clone(),
        );
        let on_host_network = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
        trim(pod);
        // Without it, the node's IP would pass for the pod's own.
        if on_host_network {
            pod.spec.get_or_insert_default().host_network = Some(true);
        }
        let meta = &mut pod.metadata;
        (meta.uid, meta.namespace, meta.name, meta.deletion_timestamp) = kept;
    }
}

#[cfg(any(feature = "api", feature = "file"))]
pub(crate) fn check_node_name(name: &str) -> Result<(), ConfigError> {
    if name.trim().is_empty() {
        Err(ConfigError::EmptyNodeName)
    } else if podwright_core::names::is_dns_subdomain(name) {
        Ok(())
    } else {
        Err(ConfigError::InvalidName { of: "node", name: name.into() })
    }
}
