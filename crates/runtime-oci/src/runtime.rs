//! The `Runtime` trait, call by call.

use std::{
    io,
    net::TcpStream,
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{pod::PodExt, sync::lock};
use podwright_host::{
    cgroup::{Driver, Hierarchy, Manager},
    process::watch_exit,
};
use podwright_runtime::{
    ContainerSpec, Cpusets, Credentials, ExecOutput, Feature, FoundPod, Image, ImageCollection,
    ImageStore, Observed, Operations, Part, Refusal, Resizing, Runtime, RuntimeError,
    RuntimeStatus, SandboxSpec, Session, Sessions, Source, Stats, Streams, Variables, async_trait,
};
use podwright_supervisor::{Handover, Pods, Store, failed};
use runtime_linux::Cgroups;

use crate::{
    Config, check,
    forker::Job,
    node::{Node, described, remove_leftovers},
    resizing::Bundle,
    rootless,
    tool::Installed,
    usage::Layers,
};

/// Pulls images, and has crun or runc run them.
pub struct OciRuntime {
    pub(crate) pods: Pods<Node>,
    pub(crate) cgroups: Cgroups,
    pub(crate) layers: Arc<Layers>,
    pub(crate) operations: Operations,
    /// A resize and a change of CPUs rewrite the same file.
    pub(crate) updates: tokio::sync::Mutex<()>,
}

impl OciRuntime {
    /// A runtime that adopts whatever its folder has on record. It blocks, and fails with the cure
    /// on a machine where no container could run.
    pub fn open(config: Config) -> io::Result<Self> {
        let runtime = Self::inspect(config)?;
        runtime.pods.backend().make_folders()?;
        remove_leftovers(&runtime.pods.backend().config.pods_dir());
        runtime.pods.backend().images()?;
        Ok(runtime)
    }

    /// The same, but it changes nothing. It serves to tell what the runtime would refuse.
    pub fn inspect(config: Config) -> io::Result<Self> {
        match (check::of_machine(&config), Installed::all(&config)) {
            (problems, Ok(tools)) if problems.is_empty() => Ok(Self::new(Node::new(config, tools))),
            (mut problems, tools) => {
                problems.extend(tools.err().map(|error| error.to_string()));
                Err(io::Error::other(problems.join(". ")))
            }
        }
    }

    fn new(node: Node) -> Self {
        Self {
            pods: Pods::new(Store(node.config.pods_dir()), node),
            cgroups: Cgroups::default(),
            layers: Arc::default(),
            operations: Operations::default(),
            updates: tokio::sync::Mutex::default(),
        }
    }

    /// Ends all pods, as [`Pods::stop_all`] describes. No manager may be running.
    pub async fn stop_all(config: Config) -> Vec<Result<String, RuntimeError>> {
        // The records say which programs their pods need.
        let runtime = Self::new(Node::new(config, Default::default()));
        runtime.pods.stop_all(async |id| runtime.stop_sandbox_and_cgroup(id).await).await
    }

    /// With no manager, nothing else would release the pod.
    async fn stop_sandbox_and_cgroup(&self, id: &str) -> Result<(), RuntimeError> {
        let sandbox = id.to_owned();
        let cgroup = self.pods.on_disk(move |node, _| node.pod_cgroup(&sandbox)).await?;
        self.stop_sandbox(id).await?;
        let Some(path) = cgroup else { return Ok(()) };
        let driver = if path.ends_with(".slice") { Driver::Systemd } else { Driver::Cgroupfs };
        Manager::new(Hierarchy::mounted(), driver).remove(&[path]).await.map_err(failed)
    }

    /// `None` without root.
    pub(crate) fn pod_cgroups(&self) -> Option<runtime_linux::Session<'_>> {
        let config = &self.pods.backend().config;
        self.has_root().then(|| self.cgroups.session(&config.linux, config.linux.cgroup_driver))
    }

    fn has_root(&self) -> bool {
        !self.pods.backend().config.is_rootless()
    }

    /// Counts a call under the kubelet's name for it.
    pub(crate) async fn counted<T>(
        &self,
        name: &'static str,
        call: impl Future<Output = Result<T, RuntimeError>>,
    ) -> Result<T, RuntimeError> {
        let began = Instant::now();
        let outcome = call.await;
        self.operations.record(name, began.elapsed(), outcome.is_err());
        outcome
    }

    async fn on_images<T: Send + 'static>(
        &self,
        work: impl FnOnce(&podwright_images::Store) -> Result<T, podwright_images::Error>
        + Send
        + 'static,
    ) -> Result<T, RuntimeError> {
        self.pods.on_disk(|node, _| work(node.images()?).map_err(described)).await
    }

    async fn end_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let Some(entry) = self.pods.entry(id) else { return Ok(()) };
        self.pods.stop_sandbox(id).await?;
        self.pods.on_disk(move |node, _| node.tear_down(&entry)).await
    }
}

#[async_trait]
impl Runtime for OciRuntime {
    async fn status(&self) -> Result<RuntimeStatus, RuntimeError> {
        let (node, has_root) = (self.pods.backend(), self.has_root());
        let network = self.pods.on_disk(move |node, _| Ok(has_root.then(|| node.network(""))));
        let handlers =
            node.tools.iter().map(|(name, it)| (name.clone(), it.has_recursive_read_only));
        Ok(RuntimeStatus {
            name: "oci".into(),
            version: format!(
                "{}+{}",
                env!("CARGO_PKG_VERSION"),
                node.tool("").map_err(failed)?.version
            ),
            fault: None,
            network_fault: self
                .counted("status", network)
                .await?
                .and_then(Result::err)
                .map(|error| error.to_string()),
            handlers: handlers.collect(),
            has_strict_groups: true,
        })
    }

    fn refusal(&self, pod: &Pod, source: Source) -> Option<Refusal> {
        rootless::refusal(pod, source).filter(|_| !self.has_root())
    }

    fn supports(&self, feature: Feature, _handler: Option<&str>) -> bool {
        match feature {
            Feature::UserNamespaces => {
                self.has_root()
                    && self.pods.backend().config.linux.user_namespaces
                    && check::kernel_is_at_least(check::MAPS_TMPFS)
            }
            Feature::ImageVolumes
            | Feature::ImageVolumeSubPaths
            | Feature::StopSignals
            | Feature::BindMountOptions
            | Feature::RestartAllContainers => true,
            _ => false,
        }
    }

    async fn set_pod_cidrs(&self, cidrs: &[String]) -> Result<(), RuntimeError> {
        *lock(&self.pods.backend().pod_cidrs) = cidrs.into();
        Ok(())
    }

    async fn prepare_node(&self) -> Result<(), RuntimeError> {
        let Some(mut cgroups) = self.pod_cgroups() else { return Ok(()) };
        cgroups.prepare_node().await.map_err(failed)
    }

    async fn protect_memory(&self, guaranteed: i64, burstable: i64) -> Result<(), RuntimeError> {
        let Some(mut cgroups) = self.pod_cgroups() else { return Ok(()) };
        cgroups.protect_memory([guaranteed, burstable]).await.map_err(failed)
    }

    async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError> {
        self.pods.inventory().await
    }

    async fn observe(&self, uid: &str, _known: &Observed) -> Result<Observed, RuntimeError> {
        self.pods.observe(uid).await
    }

    async fn exited(&self, part: Part<'_>) {
        let pause_ends = async {
            if let Part::Sandbox(id) = part
                && let Some(entry) = self.pods.entry(id)
                && let Ok(Some(Some(pause))) =
                    self.pods.on_disk(move |node, _| Ok(node.readiness(&entry.id))).await
                && let Some(Ok(pause)) = pause.open().map(watch_exit)
                && pause.readable().await.is_ok()
            {
                return;
            }
            std::future::pending().await
        };
        tokio::select! {
            // In this order, a pause process that has gone is seen by one or the other.
            biased;
            () = Box::pin(pause_ends) => {}
            () = self.pods.exited(part) => {}
        }
    }

    async fn start_sandbox(&self, sandbox: &SandboxSpec) -> Result<(), RuntimeError> {
        if let Some(mut cgroups) = self.pod_cgroups() {
            cgroups.create_pod(sandbox).await.map_err(failed)?;
        } else if sandbox.attempt == 0 && rootless::has_limits(&sandbox.pod) {
            tracing::warn!(pod = ?sandbox.pod.name(), "resources.limits is not enforced without root");
        }
        let spec = sandbox.clone();
        let start = self.pods.on_disk(move |node, store| node.start_sandbox(store, &spec));
        self.counted("run_podsandbox", start).await
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        self.counted("stop_podsandbox", self.end_sandbox(id)).await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        // Its record is all that knows of its address.
        self.end_sandbox(id).await?;
        self.counted("remove_podsandbox", self.pods.remove_sandbox(id)).await
    }

    async fn release_pod(&self, uid: &str) -> Result<(), RuntimeError> {
        let Some(mut cgroups) = self.pod_cgroups() else { return Ok(()) };
        cgroups.remove_pod(uid).await.map_err(failed)
    }

    async fn image(&self, name: &str) -> Result<Option<Image>, RuntimeError> {
        let name = name.to_owned();
        self.on_images(move |images| images.find(&name)).await
    }

    async fn pull_image(
        &self,
        name: &str,
        login: Option<&Credentials>,
        _sandbox: &SandboxSpec,
    ) -> Result<Image, RuntimeError> {
        let images = self.on_images(|images| Ok(images.clone())).await?;
        let pull = images.pull(name, login);
        self.counted("pull_image", async { pull.await.map_err(described).map_err(failed) }).await
    }

    async fn create_container(
        &self,
        sandbox: &SandboxSpec,
        container: &ContainerSpec,
    ) -> Result<String, RuntimeError> {
        let (sandbox, spec) = (sandbox.clone(), container.clone());
        let create =
            self.pods.on_disk(move |node, store| node.create_container(store, &sandbox, &spec));
        self.counted("create_container", create).await
    }

    async fn start_container(&self, id: &str) -> Result<(), RuntimeError> {
        let start = self.pods.start_container(id, |node, Handover { entry, listener, stderr }| {
            let job = Job::Supervise(entry.folder.clone());
            node.forker.fork(&job, [listener.as_fd(), stderr.as_fd()])
        });
        self.counted("start_container", start).await
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError> {
        self.counted("stop_container", self.pods.stop_container(id, grace)).await
    }

    async fn remove_container(&self, id: &str) -> Result<(), RuntimeError> {
        self.counted("remove_container", self.pods.remove_container(id)).await
    }

    async fn exec(
        &self,
        id: &str,
        command: &[String],
        limit: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        self.counted("exec_sync", self.pods.exec(id, command, limit)).await
    }

    async fn environment(&self, id: &str) -> Result<Option<Variables>, RuntimeError> {
        let entry = self.pods.container(id)?;
        let bundle = self.pods.on_disk(move |_, _| Bundle::read(&entry)).await?;
        Ok(bundle.map(|bundle| crate::spec::variables(&bundle.spec)))
    }

    fn image_collection(&self) -> Option<&dyn ImageCollection> {
        Some(self)
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }

    fn cpusets(&self) -> Option<&dyn Cpusets> {
        self.has_root().then_some(self)
    }

    fn resizing(&self) -> Option<&dyn Resizing> {
        self.has_root().then_some(self)
    }

    fn sessions(&self) -> Option<&dyn Sessions> {
        Some(self)
    }
}

#[async_trait]
impl Sessions for OciRuntime {
    async fn exec_session(
        &self,
        container: &str,
        command: &[String],
        streams: Streams,
    ) -> Result<Session, RuntimeError> {
        self.counted("exec", self.pods.session(container, Some(command), streams)).await
    }

    async fn attach(&self, container: &str, streams: Streams) -> Result<Session, RuntimeError> {
        self.counted("attach", self.pods.session(container, None, streams)).await
    }

    async fn connect(&self, sandbox: &str, port: u16) -> Result<TcpStream, RuntimeError> {
        let entry = self.pods.container(sandbox)?;
        self.pods.on_disk(move |node, _| node.connect(&entry, port)).await
    }
}

#[async_trait]
impl ImageCollection for OciRuntime {
    async fn image_store(&self) -> Result<Option<ImageStore>, RuntimeError> {
        let path = self.pods.backend().config.state_dir.clone();
        Ok(Some(ImageStore { path, used: self.on_images(|images| images.usage()).await? }))
    }

    async fn images(&self) -> Result<Vec<Image>, RuntimeError> {
        self.on_images(|images| images.list()).await
    }

    async fn images_in_use(&self) -> Result<Vec<String>, RuntimeError> {
        self.on_images(|images| images.leased()).await
    }

    async fn remove_image(&self, id: &str) -> Result<(), RuntimeError> {
        let id = id.to_owned();
        self.counted("remove_image", self.on_images(move |images| images.remove(&id))).await
    }
}
