//! The cgroups above the containers, in the kubelet's layout: `kubepods`, one for each of the two
//! lower QoS classes, and one for each pod.

mod check;
mod files;
mod limits;
mod names;
mod systemd;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, io, time::Duration};

use podwright_core::compute;
use podwright_runtime::SandboxSpec;
use tokio::sync::Mutex;

pub(crate) use self::{check::problems, names::pod_path};
use self::{files::Hierarchy, limits::Limits, systemd::Systemd};
use crate::{Budget, CgroupDriver, Config, features::Features};

const QOS_CLASSES: [&str; 3] = ["Guaranteed", "Burstable", "BestEffort"];

/// The CPU shares of each Burstable pod, by its cgroup. Their class weighs as much as they do.
type Shares = BTreeMap<String, i64>;

/// What is known of the node's cgroups.
#[derive(Default)]
pub(crate) struct Cgroups {
    /// `None` until the classes' cgroups have been set up.
    burstable: Mutex<Option<Shares>>,
}

/// One piece of work on the cgroups. No connection outlasts it, so an idle node holds none.
pub(crate) struct Session<'a> {
    known: &'a Cgroups,
    config: &'a Config,
    driver: CgroupDriver,
    hierarchy: Hierarchy,
    systemd: Systemd,
}

impl Cgroups {
    pub(crate) fn session<'a>(&'a self, config: &'a Config, features: &Features) -> Session<'a> {
        Session {
            known: self,
            config,
            driver: features.cgroup_driver,
            hierarchy: Hierarchy::mounted(features.cgroup_v2),
            systemd: Systemd::new(features.cgroup_v2),
        }
    }
}

impl Session<'_> {
    /// Sets the limits of all pods together, and of the cgroups that resources are reserved for.
    pub(crate) async fn prepare_node(&mut self) -> io::Result<()> {
        self.prepare_classes().await?;
        let config = self.config;
        let mut outcome = self.enforce(&self.class_path("Guaranteed"), config.pods_budget).await;
        for (name, budget) in &config.reserved_cgroups {
            let path = names::given_path(name, self.driver);
            outcome = outcome.and(if self.hierarchy.has(&path) {
                self.enforce(&path, *budget).await
            } else {
                Err(io::Error::other(format!("the cgroup {path} does not exist")))
            });
        }
        outcome
    }

    async fn enforce(&mut self, path: &str, budget: Budget) -> io::Result<()> {
        let limits = Limits::of_budget(budget);
        self.on_files(path, move |it, path| it.check_room(path, limits)).await?;
        self.limit(path, limits).await
    }

    /// Before the sandbox, so that nothing of the pod runs without its limits.
    pub(crate) async fn create_pod(&mut self, sandbox: &SandboxSpec) -> io::Result<()> {
        let uid = sandbox.pod.metadata.uid.as_deref().unwrap_or_default();
        let limits = Limits::of_pod(compute::Compute::of_pod(&sandbox.pod), self.config);
        self.add_pod(sandbox.qos_class, uid, limits).await
    }

    async fn add_pod(&mut self, class: &str, uid: &str, limits: Limits) -> io::Result<()> {
        self.prepare_classes().await?;
        let path = pod_path(&self.config.cgroup_root, self.driver, class, uid);
        self.create(&path, limits).await?;
        if class == "Burstable" {
            self.weigh_burstable(path, limits.cpu_shares).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_pod(&mut self, uid: &str) -> io::Result<()> {
        let paths = QOS_CLASSES.map(|it| pod_path(&self.config.cgroup_root, self.driver, it, uid));
        for path in &paths {
            if self.driver == CgroupDriver::Systemd && self.hierarchy.has(path) {
                self.stop_slice(path).await?;
            }
        }
        // On version 1, runc makes folders in hierarchies that systemd does not manage.
        let (hierarchy, [_, burstable, _]) = (self.hierarchy.clone(), paths.clone());
        tokio::task::spawn_blocking(move || hierarchy.remove(&paths)).await??;
        self.weigh_burstable(burstable, None).await
    }

    /// systemd must see a scope's cgroup empty before it goes, or it waits out the scope's time-out.
    async fn stop_slice(&mut self, path: &str) -> io::Result<()> {
        self.systemd.stop(path).await?;
        for doublings in 0..11 {
            if !self.hierarchy.has_unit(path) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1 << doublings)).await;
        }
        Ok(())
    }

    async fn prepare_classes(&mut self) -> io::Result<()> {
        let known = self.known;
        let mut burstable = known.burstable.lock().await;
        let [all, middle, lowest] = QOS_CLASSES.map(|class| self.class_path(class));
        if burstable.is_some() && self.hierarchy.has(&middle) {
            return Ok(());
        }
        let mut limits = Limits::of_budget(self.config.pods_budget);
        if self.hierarchy.has(&all) {
            // Pods may be using more. That is for `prepare_node`, and must not hold up a pod.
            (limits.memory, limits.pids) = (None, None);
        }
        self.create(&all, limits).await?;
        self.create(&lowest, Limits::of_shares(compute::cpu_shares(0))).await?;
        let shares = self.on_files(&middle, |it, path| Ok(it.shares_of_pods(path))).await?;
        self.create(&middle, Limits::of_shares(shares.values().sum())).await?;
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
        self.limit(&class, Limits::of_shares(others + shares.unwrap_or(0))).await?;
        match shares {
            Some(shares) => pods.insert(pod, shares),
            None => pods.remove(&pod),
        };
        Ok(())
    }

    fn class_path(&self, class: &str) -> String {
        names::class_path(&self.config.cgroup_root, self.driver, class)
    }

    async fn create(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        match self.driver {
            CgroupDriver::Cgroupfs => self.on_files(path, |it, path| it.create(path)).await?,
            CgroupDriver::Systemd => self.systemd.start(path).await?,
        }
        self.limit(path, limits).await
    }

    /// What is written behind systemd's back is lost when it reloads.
    async fn limit(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        match self.driver {
            CgroupDriver::Cgroupfs => {
                self.on_files(path, move |it, path| it.limit(path, limits)).await
            }
            CgroupDriver::Systemd => self.systemd.limit(path, limits).await,
        }
    }

    async fn on_files<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(Hierarchy, &str) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (hierarchy, path) = (self.hierarchy.clone(), path.to_owned());
        tokio::task::spawn_blocking(move || work(hierarchy, &path)).await?
    }
}
