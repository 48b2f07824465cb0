//! `/metrics/cadvisor`: cAdvisor's names and labels, for cgroups that are read when asked for.
//!
//! The format wants each metric's samples together. So all cgroups are read first, into rows of
//! numbers, and the text, which is many times as large, is made while it is sent.

mod disks;
mod families;
mod limits;
mod machine;
mod processes;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, OnceLock};

use hyper::{HeaderMap, StatusCode};
use podwright_core::{pod::PodExt, resources::qos_class, sync::lock};
use podwright_host::Cgroup;
use tokio::{sync::Semaphore, time::timeout};

use self::{limits::KeptLimits, machine::Machine, rows::Subject};
use super::{SCRAPE_PATIENCE, Stats, exposition::CONTENT_TYPE};
use crate::{
    pipe,
    reply::{Problem, Response},
};

/// Each takes a thread, and the compressor's memory.
const MAX_SCRAPES: usize = 4;

pub(super) struct Shared {
    turns: Arc<Semaphore>,
    machine: OnceLock<Machine>,
    /// Only the threads of scrapes lock it.
    limits: Mutex<KeptLimits>,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(MAX_SCRAPES)),
            machine: OnceLock::new(),
            limits: Mutex::default(),
        }
    }
}

impl Stats {
    pub(super) async fn cadvisor(&self, request: &HeaderMap) -> Result<Response, Problem> {
        let shared = self.cadvisor.clone();
        let Ok(Ok(turn)) = timeout(SCRAPE_PATIENCE, shared.turns.clone().acquire_owned()).await
        else {
            let message = format!("{MAX_SCRAPES} other scrapes are still being answered");
            return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, message));
        };
        let subjects = timeout(SCRAPE_PATIENCE, self.subjects()).await.ok().flatten();
        let config = self.config.clone();
        Ok(pipe::written(CONTENT_TYPE, request, move |out| {
            let _turn = turn;
            let machine = shared.machine.get_or_init(|| Machine::read(&config.root_dir));
            let has_failed = subjects.is_none();
            let (system, pods) = subjects.unwrap_or_default();
            let rows = rows::read(
                Cgroup::new("/"),
                Cgroup::own(),
                system,
                pods,
                &mut lock(&shared.limits),
            );
            out.write_all(machine.page(has_failed).text.as_bytes())?;
            families::write(out, &rows, &disks::Disks::read())
        }))
    }

    /// The cgroups of all pods and of the QoS classes, and the pods. `None` if the runtime cannot
    /// tell where they are, which takes a call only the first time.
    async fn subjects(&self) -> Option<(Vec<Cgroup>, Vec<Subject>)> {
        let mut system = vec![Cgroup::new(self.runtime.cgroup_of(None).await?)];
        for class in ["Burstable", "BestEffort"] {
            system.push(Cgroup::new(self.runtime.cgroup_of(Some(("", class))).await?.parent()?));
        }
        let mut pods = Vec::new();
        for snapshot in self.running() {
            let (pod, status, observed) = (snapshot.pod, snapshot.status, snapshot.observed);
            let path = self.runtime.cgroup_of(Some((pod.uid(), qos_class(&pod)))).await?;
            pods.push(Subject { cgroup: Cgroup::new(path), pod, status, observed });
            tokio::task::consume_budget().await;
        }
        Some((system, pods))
    }
}
