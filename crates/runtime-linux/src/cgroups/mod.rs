//! The cgroups above the containers, in the kubelet's layout: `kubepods`, one for each of the two
//! lower QoS classes, and one for each pod.

mod check;
mod durations;
mod huge_pages;
mod names;
mod protection;
#[cfg(test)]
mod tests;

use std::io;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{compute, pod::PodExt, resources::qos_class};
use podwright_host::cgroup::{Hierarchy, Limits, Manager, Shares};
use podwright_runtime::SandboxSpec;
use tokio::sync::Mutex;

pub use self::check::cgroup_problems;
pub(crate) use self::huge_pages::huge_page_limits;
use self::names::{QOS_CLASSES, pod_path};
use crate::{Budget, CgroupDriver, Config};

/// What is known of the node's cgroups.
#[derive(Default)]
pub struct Cgroups {
    /// The shares of each Burstable pod, whose class weighs as much as they do. `None` until the
    /// classes' cgroups have been set up.
    burstable: Mutex<Option<Shares>>,
    durations: durations::Durations,
}

/// One piece of work on the cgroups. No connection outlasts it, so an idle node holds none.
pub struct Session<'a> {
    known: &'a Cgroups,
    config: &'a Config,
    manager: Manager,
}

impl Cgroups {
    /// How long the work on them takes.
    pub fn metric(&self) -> &podwright_core::metric::Metric {
        &self.durations.0
    }

    /// Begins a piece of work.
    pub fn session<'a>(&'a self, config: &'a Config, driver: CgroupDriver) -> Session<'a> {
        let manager = Manager::new(Hierarchy::mounted(), driver);
        Session { known: self, config, manager }
    }
}

impl Session<'_> {
    /// Sets the limits of all pods together, and of the cgroups that resources are reserved for.
    pub async fn prepare_node(&mut self) -> io::Result<()> {
        let _timer = self.known.durations.0.timer(&["update"]);
        self.prepare_classes().await?;
        let config = self.config;
        let mut outcome = self.enforce(&self.class_path("Guaranteed"), config.pods_budget).await;
        for (name, budget) in &config.reserved_cgroups {
            let path = names::given_path(name, self.manager.driver());
            outcome = outcome.and(if self.manager.has(&path) {
                self.enforce(&path, *budget).await
            } else {
                Err(io::Error::other(format!("the cgroup {path} does not exist")))
            });
        }
        outcome
    }

    async fn enforce(&mut self, path: &str, budget: Budget) -> io::Result<()> {
        self.manager.limit_without_killing(path, limits_of(budget)).await
    }

    /// Before the sandbox, so that nothing of the pod runs without its limits.
    pub async fn create_pod(&mut self, sandbox: &SandboxSpec) -> io::Result<()> {
        let _timer = self.known.durations.0.timer(&["create"]);
        let pod = &*sandbox.pod;
        let mut limits = Limits { pids: self.config.pod_pids_limit, ..self.pod_limits(pod) };
        limits.cpu_quota = limits.cpu_quota.filter(|_| sandbox.unthrottled.is_empty());
        self.add_pod(sandbox.qos_class, pod.uid(), limits).await?;
        // containerd by default passes over its containers' limits, so these are what holds.
        let huge_pages = huge_page_limits(podwright_core::huge_pages::of_pod(pod));
        if !huge_pages.is_empty() {
            self.manager.limit_huge_pages(&self.path_of(pod), huge_pages).await?;
        }
        Ok(())
    }

    /// Makes room for containers of the pod's new size, and leaves it for those of the old.
    pub async fn grow_pod(&mut self, pod: &Pod) -> io::Result<()> {
        let _timer = self.known.durations.0.timer(&["update"]);
        self.manager.raise(&self.path_of(pod), self.pod_limits(pod)).await
    }

    /// Once all its containers have the pod's new size.
    pub async fn fit_pod(&mut self, pod: &Pod) -> io::Result<()> {
        let _timer = self.known.durations.0.timer(&["update"]);
        let (path, limits) = (self.path_of(pod), self.pod_limits(pod));
        self.manager.limit_without_killing(&path, limits).await?;
        if qos_class(pod) == "Burstable" {
            self.prepare_classes().await?;
            self.weigh_burstable(path, limits.cpu_shares).await?;
        }
        Ok(())
    }

    fn pod_limits(&self, pod: &Pod) -> Limits {
        let compute = compute::Compute::of_pod(pod);
        let mut limits = Limits::of(compute);
        limits.cpu_quota = limits.cpu_quota.filter(|_| self.config.cpu_cfs_quota);
        self.config.qos.of_pod(limits, compute)
    }

    fn path_of(&self, pod: &Pod) -> String {
        pod_path(&self.config.cgroup_root, self.manager.driver(), qos_class(pod), pod.uid())
    }

    async fn add_pod(&mut self, class: &str, uid: &str, limits: Limits) -> io::Result<()> {
        self.prepare_classes().await?;
        let path = pod_path(&self.config.cgroup_root, self.manager.driver(), class, uid);
        self.manager.create(&path, limits).await?;
        if class == "Burstable" {
            self.weigh_burstable(path, limits.cpu_shares).await?;
        }
        Ok(())
    }

    /// Kills what is left in its cgroup.
    pub async fn remove_pod(&mut self, uid: &str) -> io::Result<()> {
        let _timer = self.known.durations.0.timer(&["destroy"]);
        let paths = self.config.pod_cgroups(self.manager.driver(), uid);
        self.manager.remove(&paths).await?;
        let [_, burstable, _] = paths;
        self.weigh_burstable(burstable, None).await
    }

    async fn prepare_classes(&mut self) -> io::Result<()> {
        let known = self.known;
        let mut burstable = known.burstable.lock().await;
        let [all, middle, lowest] = QOS_CLASSES.map(|class| self.class_path(class));
        if burstable.is_some() && self.manager.has(&middle) {
            return Ok(());
        }
        let mut limits = limits_of(self.config.pods_budget);
        if self.manager.has(&all) {
            // Pods may be using more. That is for `prepare_node`, and must not hold up a pod.
            (limits.memory, limits.pids) = (None, None);
        }
        self.manager.create(&all, limits).await?;
        self.manager.create(&lowest, Limits::of_shares(compute::cpu_shares(0))).await?;
        let shares = self.manager.shares_of_children(&middle).await?;
        self.manager.create(&middle, Limits::of_shares(shares.values().sum())).await?;
        *burstable = Some(shares);
        Ok(())
    }

    /// Counts a pod's shares toward its class, or no longer.
    async fn weigh_burstable(&mut self, pod: String, shares: Option<i64>) -> io::Result<()> {
        let known = self.known;
        let mut burstable = known.burstable.lock().await;
        let Some(pods) = burstable.as_mut().filter(|pods| pods.get(&pod) != shares.as_ref()) else {
            return Ok(());
        };
        let others: i64 = pods.iter().filter(|(path, _)| **path != pod).map(|(_, it)| it).sum();
        let class = self.class_path("Burstable");
        self.manager.limit(&class, Limits::of_shares(others + shares.unwrap_or(0))).await?;
        match shares {
            Some(shares) => pods.insert(pod, shares),
            None => pods.remove(&pod),
        };
        Ok(())
    }

    fn class_path(&self, class: &str) -> String {
        names::class_path(&self.config.cgroup_root, self.manager.driver(), class)
    }
}

fn limits_of(Budget { cpu_millis, memory, pids }: Budget) -> Limits {
    Limits { cpu_shares: cpu_millis.map(compute::cpu_shares), memory, pids, ..Limits::default() }
}
