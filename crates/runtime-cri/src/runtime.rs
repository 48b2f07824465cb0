//! The `Runtime` trait, call by call.

mod images;
mod resize;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::sync::lock;
use podwright_host::cgroup::Cgroup;
use podwright_runtime::{
    ContainerSpec, ContainerUsage, Credentials, ExecOutput, FoundPod, Image, ImageCollection,
    LogRotation, Observed, Operation, Part, Refusal, Runtime, RuntimeError, RuntimeStatus,
    SandboxSpec, Source, Stats, StreamRequest, Streaming, Streams, Variables, async_trait,
};
use runtime_linux::{CgroupDriver, Cgroups, Session};
use tonic::Code;

use crate::{
    Config,
    client::{CallError, Client, ImageClient, found, whole_seconds},
    cri::{self, Empty},
    exec,
    exits::Exits,
    features::Features,
    observe,
    relist::POLL_PERIOD,
    request::Translator,
    stragglers::Stragglers,
    usage::{self, Layers},
};

/// Old runtimes wait for ever on a registry that has gone silent.
const MAX_PULL_TIME: Duration = Duration::from_secs(3600);

/// containerd, CRI-O or any other runtime that serves CRI v1 on a Unix socket.
pub struct CriRuntime {
    config: Config,
    client: Client,
    images: ImageClient,
    exits: Exits,
    stragglers: Stragglers,
    layers: Layers,
    cgroups: Cgroups,
    /// Forgotten when the runtime goes away, since it may come back as another version.
    features: Mutex<Option<Arc<Features>>>,
}

impl CriRuntime {
    /// A runtime that connects on first use, and again whenever the connection is lost.
    pub fn new(config: Config) -> Self {
        Self {
            client: Client::new(&config),
            images: ImageClient::new(&config),
            exits: Exits::default(),
            stragglers: Stragglers::default(),
            layers: Layers::default(),
            cgroups: Cgroups::default(),
            features: Mutex::default(),
            config,
        }
    }

    /// What would keep pods from getting their cgroups, each with its cure. It changes nothing.
    pub async fn cgroup_problems(&self) -> Vec<String> {
        let features = self.features().await.ok();
        let driver = features.as_ref().map(|it| it.cgroup_driver);
        let is_containerd_1 = features.is_some_and(|it| {
            it.version.runtime_name == "containerd"
                && it.version.runtime_version.trim_start_matches('v').starts_with("1.")
        });
        let driver = driver.unwrap_or(self.config.linux.cgroup_driver);
        let mut problems = runtime_linux::cgroup_problems(&self.config.linux, driver).await;
        if is_containerd_1 {
            problems.extend(crate::driver::mismatch(&self.client, driver).await);
        }
        problems
    }

    fn cgroups(&self, features: &Features) -> Session<'_> {
        self.cgroups.session(&self.config.linux, features.cgroup_driver)
    }

    async fn features(&self) -> Result<Arc<Features>, RuntimeError> {
        if let Some(features) = lock(&self.features).clone() {
            return Ok(features);
        }
        let version = self.client.version(Empty {}).await?;
        let status = self.client.status(cri::StatusRequest::default()).await?;
        let named_driver = match self.client.runtime_config(Empty {}).await {
            Err(error) if error.code == Code::Unimplemented => None,
            reply => reply?.linux.map(|linux| linux.cgroup_driver()),
        };
        let driver = named_driver.map_or(self.config.linux.cgroup_driver, |driver| match driver {
            cri::CgroupDriver::Systemd => CgroupDriver::Systemd,
            cri::CgroupDriver::Cgroupfs => CgroupDriver::Cgroupfs,
        });
        let features = Arc::new(Features::new(version, status, driver, &self.config));
        *lock(&self.features) = Some(features.clone());
        Ok(features)
    }
}

#[async_trait]
impl Runtime for CriRuntime {
    async fn status(&self) -> Result<RuntimeStatus, RuntimeError> {
        let reply = self.client.status(cri::StatusRequest::default()).await;
        let conditions = reply
            .inspect_err(|_| *lock(&self.features) = None)?
            .status
            .unwrap_or_default()
            .conditions;
        let fault = |kind: &str| match conditions.iter().find(|condition| condition.r#type == kind)
        {
            Some(condition) if condition.status => None,
            Some(it) => Some(format!("{kind}=false reason:{} message:{}", it.reason, it.message)),
            None => Some(format!("the runtime reports no {kind} condition")),
        };
        let mut status = RuntimeStatus::default();
        self.features().await?.describe(&mut status);
        (status.fault, status.network_fault) = (fault("RuntimeReady"), fault("NetworkReady"));
        Ok(status)
    }

    fn refusal(&self, pod: &Pod, _source: Source) -> Option<Refusal> {
        lock(&self.features).as_ref()?.refusal(pod)
    }

    fn supports(&self, feature: podwright_runtime::Feature, handler: Option<&str>) -> bool {
        lock(&self.features).as_ref().is_none_or(|it| it.has(feature, handler))
    }

    async fn set_pod_cidrs(&self, cidrs: &[String]) -> Result<(), RuntimeError> {
        let network_config = Some(cri::NetworkConfig { pod_cidr: cidrs.join(",") });
        let request = cri::UpdateRuntimeConfigRequest {
            runtime_config: Some(cri::RuntimeConfig { network_config }),
        };
        self.client.update_runtime_config(request).await?;
        Ok(())
    }

    async fn prepare_node(&self) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        self.cgroups(features).prepare_node().await.map_err(failed)
    }

    async fn protect_memory(&self, guaranteed: i64, burstable: i64) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        let mut session = self.cgroups(features);
        session.protect_memory([guaranteed, burstable]).await.map_err(failed)
    }

    async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError> {
        Ok(observe::inventory(&self.client).await?)
    }

    async fn observe(&self, uid: &str, known: &Observed) -> Result<Observed, RuntimeError> {
        Ok(observe::pod(&self.client, uid, known).await?)
    }

    async fn exited(&self, part: Part<'_>) {
        let features = loop {
            match Box::pin(self.features()).await {
                Ok(features) => break features,
                Err(_) => tokio::time::sleep(POLL_PERIOD).await,
            }
        };
        self.exits.wait(&self.client, &features, part).await;
    }

    async fn start_sandbox(&self, sandbox: &SandboxSpec) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        // The pod may have come while the runtime was away and could not be asked.
        if let Some(refusal) = features.refusal(&sandbox.pod) {
            return Err(RuntimeError::Failed(refusal.to_string()));
        }
        let config = Some(Translator::new(&self.config, features, sandbox)?.sandbox_config());
        self.cgroups(features).create_pod(sandbox).await.map_err(failed)?;
        let request =
            cri::RunPodSandboxRequest { config, runtime_handler: sandbox.handler.clone() };
        // It may have to pull the sandbox's own image.
        self.client.run_sandbox(request, Some(self.config.request_timeout)).await?;
        Ok(())
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let reply = self.client.stop_sandbox(cri::Id { id: id.into() }).await;
        self.exits.sandbox_may_have_ended(id);
        disposed(reply)
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        let reply = self.client.remove_sandbox(cri::Id { id: id.into() }).await;
        self.exits.sandbox_may_have_ended(id);
        disposed(reply)
    }

    async fn release_pod(&self, uid: &str) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        self.cgroups(features).remove_pod(uid).await.map_err(failed)
    }

    async fn image(&self, name: &str) -> Result<Option<Image>, RuntimeError> {
        self.image_for(name, "").await
    }

    async fn image_for(&self, name: &str, handler: &str) -> Result<Option<Image>, RuntimeError> {
        let handler = if self.config.images_by_handler { handler } else { "" };
        Ok(images::find(&self.images, name, handler).await?)
    }

    async fn pull_image(
        &self,
        name: &str,
        login: Option<&Credentials>,
        sandbox: &SandboxSpec,
    ) -> Result<Image, RuntimeError> {
        let features = &self.features().await?;
        let config = Translator::new(&self.config, features, sandbox)?.sandbox_config();
        let annotations = config.annotations.clone();
        let request = cri::PullImageRequest {
            image: Some(cri::ImageSpec {
                image: name.to_owned(),
                annotations,
                user_specified_image: name.to_owned(),
                runtime_handler: match self.config.images_by_handler {
                    true => sandbox.handler.clone(),
                    false => String::new(),
                },
            }),
            auth: login.map(|it| cri::AuthConfig {
                username: it.username.clone(),
                password: it.password.clone(),
            }),
            sandbox_config: Some(config),
        };
        let pulled = self
            .images
            .pull_image(request, Some(MAX_PULL_TIME))
            .await
            .map_err(CallError::with_code)?;
        self.image_for(&pulled.id, &sandbox.handler)
            .await?
            .ok_or_else(|| RuntimeError::Failed(format!("{name} was removed right after its pull")))
    }

    async fn create_container(
        &self,
        sandbox: &SandboxSpec,
        container: &ContainerSpec,
    ) -> Result<String, RuntimeError> {
        let features = self.features().await?;
        crate::cdi::require(&self.client, &features.version, &container.allocation).await?;
        let translator = Translator::new(&self.config, &features, sandbox)?;
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: container.sandbox_id.clone(),
            config: Some(translator.container_config(container)?),
            sandbox_config: Some(translator.sandbox_config()),
        };
        Ok(self.client.create_container(request).await?.id)
    }

    async fn start_container(&self, id: &str) -> Result<(), RuntimeError> {
        Ok(self.client.start_container(cri::Id { id: id.into() }).await?)
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError> {
        let request = cri::StopContainerRequest {
            container_id: id.to_owned(),
            timeout: whole_seconds(grace),
        };
        disposed(self.client.stop_container(request, Some(grace)).await)
    }

    async fn remove_container(&self, id: &str) -> Result<(), RuntimeError> {
        disposed(self.client.remove_container(cri::Id { id: id.into() }).await)
    }

    async fn exec(
        &self,
        id: &str,
        command: &[String],
        timeout: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        let has_shim = !self.features().await?.is_cri_o();
        exec::run(&self.stragglers, &self.client, has_shim, id, command, timeout).await
    }

    async fn environment(&self, id: &str) -> Result<Option<Variables>, RuntimeError> {
        crate::environment::read(&self.client, id).await
    }

    fn image_collection(&self) -> Option<&dyn ImageCollection> {
        Some(self)
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }

    fn cpusets(&self) -> Option<&dyn podwright_runtime::Cpusets> {
        Some(&self.client)
    }

    fn resizing(&self) -> Option<&dyn podwright_runtime::Resizing> {
        Some(self)
    }

    fn streaming(&self) -> Option<&dyn Streaming> {
        Some(self)
    }

    fn log_rotation(&self) -> Option<&dyn LogRotation> {
        Some(self)
    }
}

#[async_trait]
impl Streaming for CriRuntime {
    async fn stream_url(&self, request: &StreamRequest) -> Result<String, RuntimeError> {
        let reply = match request.clone() {
            StreamRequest::Exec {
                container,
                command,
                streams: Streams { stdin, stdout, stderr, tty },
                ..
            } => {
                let request = cri::ExecRequest {
                    container_id: container,
                    cmd: command,
                    tty,
                    stdin,
                    stdout,
                    stderr,
                };
                self.client.exec(request).await?
            }
            StreamRequest::Attach {
                container,
                streams: Streams { stdin, stdout, stderr, tty },
                ..
            } => {
                let request =
                    cri::AttachRequest { container_id: container, stdin, tty, stdout, stderr };
                self.client.attach(request).await?
            }
            StreamRequest::PortForward { sandbox, ports, .. } => {
                let request = cri::PortForwardRequest {
                    pod_sandbox_id: sandbox,
                    port: ports.into_iter().map(i32::from).collect(),
                };
                self.client.port_forward(request).await?
            }
            _ => return Err(RuntimeError::Failed("CRI has no such session".into())),
        };
        Ok(reply.url)
    }
}

#[async_trait]
impl Stats for CriRuntime {
    async fn container_usage(
        &self,
        uid: Option<&str>,
    ) -> Result<Vec<ContainerUsage>, RuntimeError> {
        let features = &self.features().await?;
        if !features.is_cri_o() {
            return Ok(usage::containers(&self.client, uid).await?);
        }
        let cgroups = |uid: &str, id: &str| {
            usage::cri_o_paths(&self.config.linux, features.cgroup_driver, uid, id)
                .map(Cgroup::new)
                .into()
        };
        Ok(self.layers.with_counters(&self.client, uid, cgroups).await?)
    }

    async fn cgroup_of(&self, pod: Option<(&str, &str)>) -> Option<PathBuf> {
        let driver = self.features().await.ok()?.cgroup_driver;
        Some(self.config.linux.cgroup_of(driver, pod).into())
    }

    fn operations(&self) -> Vec<Operation> {
        self.client.operations(&self.images)
    }

    fn metrics(&self) -> Vec<&podwright_core::metric::Metric> {
        vec![self.cgroups.metric()]
    }
}

#[async_trait]
impl LogRotation for CriRuntime {
    async fn reopen_log(&self, id: &str) -> Result<(), RuntimeError> {
        self.client.reopen_container_log(cri::Id { id: id.into() }).await?;
        Ok(())
    }
}

/// For a stop or a removal, "not found" is success.
fn disposed(reply: Result<Empty, CallError>) -> Result<(), RuntimeError> {
    Ok(found(reply).map(drop)?)
}

fn failed(error: io::Error) -> RuntimeError {
    RuntimeError::Failed(error.to_string())
}
