//! Describing a source.

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;

use crate::{
    ConfigError, Feed, Handle, PodSource, PodView, Shape, Source, cache::PodCache,
    handle::Monitors, index::Retention, record::Form, source::Input, transform::Transform,
};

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
    form: Form,
    retention: Option<Retention>,
    transform: Transform,
}

impl PodSource {
    /// Starts to describe a source.
    pub fn builder() -> Builder {
        Builder {
            #[cfg(feature = "api")]
            api: None,
            #[cfg(feature = "file")]
            files: None,
            #[cfg(feature = "file")]
            existing: None,
            capacity: 128,
            form: Form::Packed,
            retention: None,
            transform: Transform::default(),
        }
    }
}

impl Builder {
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
        self.transform = Transform::new(Arc::new(trim));
        self
    }

    /// Caches whole pods decoded, and not as their JSON. Choose this if your program holds on to
    /// the pods anyway, or reads most of them through a [`Reader`](crate::Reader): the cache then
    /// shares them with you, and keeps no text beside them.
    pub fn keep_decoded(mut self) -> Self {
        self.form = Form::Decoded;
        self
    }

    /// Builds the source. Nothing but a state folder is read until it is [run](PodSource::run).
    ///
    /// # Errors
    /// If no source is configured, a name is empty or invalid, or the state is from a later release.
    pub fn build(self) -> Result<PodSource, ConfigError> {
        self.build_as()
    }

    /// Builds a source that decodes and caches only each pod's [`PodView`], and sends an UPDATE
    /// only when that changes. With a [`transform`](Self::transform), each pod is first decoded whole.
    ///
    /// # Errors
    /// As for [`build`](Self::build).
    pub fn build_compact(mut self) -> Result<PodSource<PodView>, ConfigError> {
        self.form = Form::Compact;
        self.build_as()
    }

    #[allow(unused_mut, reason = "each source is a feature")]
    fn build_as<P: Shape>(self) -> Result<PodSource<P>, ConfigError> {
        let (mut starts, mut monitors) = (Vec::<(Source, Start)>::new(), Monitors::default());
        #[cfg(feature = "api")]
        if let Some((client, filter)) = self.api {
            let decoder = crate::api::Decoder::new(self.form, self.transform.clone());
            let api = crate::api::ApiInput::new(client, &filter, decoder)?;
            monitors = api.monitors();
            starts.push((Source::Api, Box::new(|cache| Box::pin(api.run(cache)))));
        }
        #[cfg(feature = "file")]
        if let Some(manifests) = self.files {
            let files = crate::file::FileInput::new(manifests, self.transform)?;
            monitors.manifests = files.problems.clone();
            let existing = self.existing.and_then(|it| it.into_inner().ok());
            starts.push((Source::File, Box::new(|cache| Box::pin(files.run(cache, existing)))));
        }
        if starts.is_empty() {
            return Err(ConfigError::NoSource);
        }
        let sources = starts.iter().map(|(source, _)| *source).collect();
        let cache = Arc::new(PodCache::new(sources, self.capacity, self.form, self.retention));
        let inputs = starts.into_iter().map(|(_, start)| start(cache.clone())).collect();
        Ok(PodSource::new(Handle::new(cache, monitors), inputs))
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
        let cache = Arc::new(PodCache::new(vec![source], self.capacity, self.form, self.retention));
        let handle = Handle::new(cache.clone(), Monitors::default());
        (PodSource::new(handle, Vec::new()), Feed { cache, source, transform: self.transform })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

type Start = Box<dyn FnOnce(Arc<PodCache>) -> Input>;
