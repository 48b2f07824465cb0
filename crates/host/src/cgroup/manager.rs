//! One way to change cgroups, whichever the version and the driver.

use std::{io, time::Duration};

use podwright_core::huge_pages::HugePages;

use super::{
    hierarchy::{Hierarchy, Shares},
    limits::Limits,
    systemd::Systemd,
};

/// Who creates cgroups, and so how they are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// The runtime makes folders.
    Cgroupfs,
    /// The runtime asks systemd for slices and scopes.
    Systemd,
}

/// Creates, limits and removes cgroups, and blocks no thread of the caller's.
///
/// It keeps its connection to systemd until it is dropped, so make one for each piece of work.
pub struct Manager {
    hierarchy: Hierarchy,
    driver: Driver,
    systemd: Systemd,
}

impl Manager {
    /// It connects to systemd on first use, if that is the driver.
    pub fn new(hierarchy: Hierarchy, driver: Driver) -> Self {
        Self { systemd: Systemd::new(hierarchy.is_v2), hierarchy, driver }
    }

    /// Its driver.
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Whether the cgroup exists.
    pub fn has(&self, path: &str) -> bool {
        self.hierarchy.has(path)
    }

    /// Limits a cgroup that is in use, unless it already holds more memory than it would get.
    pub async fn limit_without_killing(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        self.on_files(path, move |it, path| it.check_room(path, limits)).await?;
        self.limit(path, limits).await
    }

    /// Raises a cgroup's limits on CPU time and memory to these, and lowers none.
    pub async fn raise(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        match self.on_files(path, move |it, path| Ok(it.increases(path, limits))).await? {
            Limits { cpu_quota: None, memory: None, .. } => Ok(()),
            increases => self.limit(path, increases).await,
        }
    }

    /// Sets how much a cgroup may have in huge pages of these sizes.
    pub async fn limit_huge_pages(&self, path: &str, limits: HugePages) -> io::Result<()> {
        self.on_files(path, move |it, path| it.limit_huge_pages(path, &limits)).await
    }

    /// The CPU shares of the cgroups right below one.
    pub async fn shares_of_children(&self, path: &str) -> io::Result<Shares> {
        self.on_files(path, |it, path| Ok(it.shares_of_children(path))).await
    }

    /// Removes those of these cgroups that exist, and kills what is left in them.
    pub async fn remove(&mut self, paths: &[String]) -> io::Result<()> {
        for path in paths {
            if self.driver == Driver::Systemd && self.has(path) {
                self.stop_slice(path).await?;
            }
        }
        // On version 1, runc makes folders in hierarchies that systemd does not manage.
        let (hierarchy, paths) = (self.hierarchy.clone(), paths.to_vec());
        tokio::task::spawn_blocking(move || hierarchy.remove(&paths)).await?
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

    /// Creates a cgroup unless it exists, and limits it.
    pub async fn create(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        match self.driver {
            Driver::Cgroupfs => self.on_files(path, |it, path| it.create(path)).await?,
            Driver::Systemd => self.systemd.start(path).await?,
        }
        self.limit(path, limits).await
    }

    /// Sets a cgroup's limits. What is written behind systemd's back is lost when it reloads.
    pub async fn limit(&mut self, path: &str, limits: Limits) -> io::Result<()> {
        match self.driver {
            Driver::Cgroupfs => self.on_files(path, move |it, path| it.limit(path, limits)).await,
            Driver::Systemd => self.systemd.limit(path, limits).await,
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
