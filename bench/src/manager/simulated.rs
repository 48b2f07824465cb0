//! A runtime and a cluster that answer at once, at a cost that does not depend on the number of pods.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use k8s_openapi::{
    api::{
        authentication::v1::TokenRequestSpec,
        core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Secret, Service},
        node::v1::RuntimeClass,
    },
    jiff::Timestamp,
};
use pod_manager::{
    Cluster, ClusterError, Lookup, Subscription, Token, async_trait,
    runtime::{
        ContainerSpec, ContainerUsage, Credentials, ExecOutput, Exit, FoundPod, Image, Observed,
        Part, Run, RunState, Runtime, RuntimeError, RuntimeStatus, Sandbox, SandboxSpec, Stats,
    },
};
use tokio::sync::watch;

type Answer<T = ()> = Result<T, RuntimeError>;

/// A sandbox's ID is its pod's UID, and a container's is `UID.ATTEMPT`.
#[derive(Default)]
pub(super) struct InstantRuntime {
    pods: Mutex<HashMap<String, watch::Sender<Observed>>>,
    /// Once it is set, the runtime has stats. A pod's cgroup is right below it, named by the UID.
    pub(super) cgroup: OnceLock<PathBuf>,
}

impl InstantRuntime {
    pub(super) fn end_container(&self, uid: &str) {
        self.pod(uid).send_modify(|pod| pod.runs.iter_mut().for_each(end));
    }

    fn pod(&self, id: &str) -> watch::Sender<Observed> {
        let uid = id.split('.').next().unwrap_or_default();
        self.pods
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(uid.into())
            .or_default()
            .clone()
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Observed)) -> Answer {
        self.pod(id).send_modify(change);
        Ok(())
    }

    fn change_run(&self, id: &str, change: fn(&mut Run)) -> Answer {
        self.change(id, |pod| pod.runs.iter_mut().filter(|run| run.id == id).for_each(change))
    }
}

fn end(run: &mut Run) {
    let mut exit = Exit::default();
    (exit.code, exit.finished_at) = (1, Some(Timestamp::now()));
    run.state = RunState::Exited(exit);
}

fn live(pod: &Observed) -> impl Iterator<Item = &String> {
    let runs = pod.runs.iter().filter(|run| run.state == RunState::Running);
    pod.ready_sandbox().map(|sandbox| &sandbox.id).into_iter().chain(runs.map(|run| &run.id))
}

#[async_trait]
impl Runtime for InstantRuntime {
    async fn status(&self) -> Answer<RuntimeStatus> {
        Ok(RuntimeStatus::default())
    }

    async fn inventory(&self) -> Answer<Vec<FoundPod>> {
        let pods = self.pods.lock().unwrap_or_else(PoisonError::into_inner);
        let present = pods.iter().filter(|(_, pod)| !pod.borrow().sandboxes.is_empty());
        let describe = |(uid, pod): (&String, &watch::Sender<Observed>)| {
            let mut found = FoundPod::default();
            (found.uid, found.live) = (uid.clone(), live(&pod.borrow()).cloned().collect());
            found
        };
        Ok(present.map(describe).collect())
    }

    async fn observe(&self, uid: &str, _: &Observed) -> Answer<Observed> {
        Ok(self.pod(uid).borrow().clone())
    }

    async fn exited(&self, part: Part<'_>) {
        let (Part::Sandbox(id) | Part::Container(id)) = part;
        let _ended =
            self.pod(id).subscribe().wait_for(|pod| live(pod).all(|it| it != id)).await.is_ok();
    }

    async fn start_sandbox(&self, spec: &SandboxSpec) -> Answer {
        let uid = spec.pod.metadata.uid.clone().unwrap_or_default();
        let mut sandbox = Sandbox::default();
        (sandbox.id, sandbox.attempt, sandbox.ready) = (uid.clone(), spec.attempt, true);
        (sandbox.created_at, sandbox.ips) = (Timestamp::now(), vec![[10, 1, 0, 1].into()]);
        self.change(&uid, |pod| pod.sandboxes = vec![sandbox])
    }

    async fn stop_sandbox(&self, id: &str) -> Answer {
        self.change(id, |pod| pod.sandboxes.iter_mut().for_each(|sandbox| sandbox.ready = false))
    }

    async fn remove_sandbox(&self, id: &str) -> Answer {
        self.change(id, |pod| *pod = Observed::default())
    }

    async fn image(&self, _: &str) -> Answer<Option<Image>> {
        Ok(Some(Image::default()))
    }

    async fn pull_image(&self, _: &str, _: Option<&Credentials>, _: &SandboxSpec) -> Answer<Image> {
        Ok(Image::default())
    }

    async fn create_container(&self, _: &SandboxSpec, spec: &ContainerSpec) -> Answer<String> {
        let id = format!("{}.{}", spec.sandbox_id, spec.attempt);
        let mut run = Run::default();
        (run.id, run.sandbox_id, run.state) =
            (id.clone(), spec.sandbox_id.clone(), RunState::Created);
        (run.name, run.spec_image) = (spec.container.name.clone(), spec.container.image.clone());
        (run.attempt, run.crash_streak) = (spec.attempt, spec.crash_streak);
        self.change(&id, |pod| pod.runs.push(run)).map(|()| id)
    }

    async fn start_container(&self, id: &str) -> Answer {
        self.change_run(id, |run| {
            (run.state, run.started_at) = (RunState::Running, Some(Timestamp::now()))
        })
    }

    async fn stop_container(&self, id: &str, _: Duration) -> Answer {
        self.change_run(id, end)
    }

    async fn remove_container(&self, id: &str) -> Answer {
        self.change(id, |pod| pod.runs.retain(|run| run.id != id))
    }

    async fn exec(&self, _: &str, _: &[String], _: Option<Duration>) -> Answer<ExecOutput> {
        Ok(ExecOutput::default())
    }

    fn stats(&self) -> Option<&dyn Stats> {
        self.cgroup.get().map(|_| self as _)
    }
}

#[async_trait]
impl Stats for InstantRuntime {
    async fn container_usage(&self, _: Option<&str>) -> Answer<Vec<ContainerUsage>> {
        let ids = self.inventory().await?.into_iter().flat_map(|pod| pod.live);
        let (cpu_time, memory) = (Some(Duration::ZERO), Some(Default::default()));
        Ok(ids.map(|id| ContainerUsage { id, cpu_time, memory, ..Default::default() }).collect())
    }

    async fn cgroup_of(&self, pod: Option<(&str, &str)>) -> Option<PathBuf> {
        Some(self.cgroup.get()?.join(pod.map_or("", |(uid, _)| uid)))
    }
}

/// Holds a Node, and nothing else.
pub(super) struct EmptyCluster {
    node: watch::Sender<Lookup<Node>>,
    services: watch::Sender<Lookup<Vec<Arc<Service>>>>,
}

impl EmptyCluster {
    pub(super) fn new() -> Self {
        Self {
            node: watch::Sender::new(Lookup::Present(Arc::default())),
            services: watch::Sender::new(Lookup::Present(Arc::default())),
        }
    }
}

fn absent<T>() -> Result<T, ClusterError> {
    Err(ClusterError::new("the simulated cluster is empty"))
}

#[async_trait]
impl Cluster for EmptyCluster {
    fn node(&self) -> Subscription<Node> {
        self.node.subscribe()
    }

    fn services(&self) -> Subscription<Vec<Arc<Service>>> {
        self.services.subscribe()
    }

    fn config_map(&self, _: &str, _: &str) -> Subscription<ConfigMap> {
        watch::channel(Lookup::Absent).1
    }

    fn secret(&self, _: &str, _: &str) -> Subscription<Secret> {
        watch::channel(Lookup::Absent).1
    }

    async fn token(&self, _: &str, _: &str, _: TokenRequestSpec) -> Result<Token, ClusterError> {
        absent()
    }

    async fn claim(&self, _: &str, _: &str) -> Result<PersistentVolumeClaim, ClusterError> {
        absent()
    }

    async fn volume(&self, _: &str) -> Result<PersistentVolume, ClusterError> {
        absent()
    }

    async fn runtime_class(&self, _: &str) -> Result<RuntimeClass, ClusterError> {
        absent()
    }
}
