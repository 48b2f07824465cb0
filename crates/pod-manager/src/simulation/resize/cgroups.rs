//! The simulated runtime's cgroups, and its part in a resize.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Container;
use podwright_core::compute::Compute;

use super::*;
use crate::{
    runtime::{ContainerUsage, Memory, Resized, Resizing, RuntimeError, Stats},
    simulation::runtime_state::State,
};

#[derive(Default)]
pub(crate) struct Cgroups {
    /// By a pod's UID or a container's ID.
    pub(super) limits: BTreeMap<String, Compute>,
    /// The memory in use, by `POD/CONTAINER`. While it is empty, the runtime measures nothing.
    pub(crate) used: BTreeMap<String, u64>,
    /// The runtime cannot resize.
    pub(crate) is_rigid: bool,
}

impl State {
    pub(crate) fn size_pod(&mut self, pod: &Pod) {
        self.sizes.limits.insert(pod.uid().into(), Compute::of_pod(pod));
        self.check_sizes(pod.uid());
    }

    pub(crate) fn size_container(&mut self, id: &str, container: &Container) {
        self.sizes.limits.insert(id.into(), Compute::of_container(container));
    }

    /// The kernel refuses a container more CPU than its pod has.
    pub(crate) fn check_sizes(&mut self, uid: &str) {
        let limit = |key: &str| self.sizes.limits.get(key).map_or(0, |it| it.cpu_limit);
        let mut alive = self.processes.iter().filter(|it| it.uid == uid && it.run.is_alive());
        if limit(uid) > 0 && alive.any(|it| limit(&it.run.id) > limit(uid)) {
            self.violations.push(format!("a container of {uid} has more CPU than the pod"));
        }
    }
}

#[async_trait]
impl Resizing for SimRuntime {
    async fn grow_pod(&self, Resized { pod, .. }: &Resized<'_>) -> Result<(), RuntimeError> {
        self.call(|state| {
            let (old, new) = (state.sizes.limits.get_mut(pod.uid()), Compute::of_pod(pod));
            let old = old.ok_or("no cgroup")?;
            old.cpu_limit = old.cpu_limit.max(new.cpu_limit);
            old.memory_limit = old.memory_limit.max(new.memory_limit);
            Ok(())
        })
        .await
    }

    async fn resize_container(
        &self,
        resized: &Resized<'_>,
        id: &str,
        container: &Container,
    ) -> Result<(), RuntimeError> {
        self.call(|state| {
            let process = state.processes.iter().find(|it| it.run.id == id && it.run.is_alive());
            state.note(format!("resize {}", process.ok_or("not running")?.label));
            state.size_container(id, container);
            state.check_sizes(resized.pod.uid());
            Ok(())
        })
        .await
    }

    async fn fit_pod(&self, resized: &Resized<'_>) -> Result<(), RuntimeError> {
        self.call(|state| {
            state.size_pod(resized.pod);
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Stats for SimRuntime {
    async fn container_usage(&self, _: Option<&str>) -> Result<Vec<ContainerUsage>, RuntimeError> {
        self.call(|state| {
            let usages = state.processes.iter().map(|process| {
                let used = state.sizes.used.get(&process.label);
                let memory = used.map(|used| Memory { working_set: *used, ..Memory::default() });
                ContainerUsage { id: process.run.id.clone(), memory, ..ContainerUsage::default() }
            });
            Ok(usages.collect())
        })
        .await
    }
}
