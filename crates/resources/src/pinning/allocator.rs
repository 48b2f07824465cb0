//! [`Pinning`]'s part in admission, and in the creation of containers.

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::{error::chain, pod::PodExt, resources::Amounts, sync::lock};
use podwright_runtime::{ContainerSpec, Cpuset, FoundPod};

use super::{Pinning, REASON};
use crate::{
    Allocator, Assigned, Demand, NumaMask, Rejection, Request, ReservationId, Step, Task, Warning,
    Warnings, cpus::Cpus, memory::Memory,
};

impl Pinning {
    /// Why the pod's CPUs and memory could not be had, devices aside.
    pub(crate) fn rejection(&self, pod: &Pod) -> Option<Rejection> {
        let before = self.books().clone();
        self.books().release(pod.uid());
        let outcome = before.topology.allocate(&mut [Box::new(self.clone())], pod);
        *self.books() = before;
        outcome.err()
    }

    fn holds(&self, uid: &str) -> bool {
        self.books().pods().any(|held| held == uid)
    }
}

impl Allocator for Pinning {
    fn check(&self, _: &Request) -> Result<Amounts, Rejection> {
        Ok(Amounts::new())
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        lock(&self.0.reservations).insert(id, pod.uid().into());
        self.forget(pod.uid());
    }

    fn demands(&self, pod: &Pod, container: Option<&Container>) -> Vec<Demand> {
        self.books().demands(pod, container)
    }

    fn allocate(
        &mut self,
        pod: &Pod,
        container: &Container,
        affinity: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        self.books().allocate(pod, container, affinity)?;
        if self.holds(pod.uid()) {
            // The others can move while its sandbox is set up.
            self.0.changed.notify_one();
        }
        Ok(())
    }

    fn check_resize(&self, pod: &Pod, resized: &Pod) -> Result<(), Rejection> {
        let books = self.books();
        let is_exclusive = |pod: &Pod| pod.all_containers().any(|it| Cpus::wanted(pod, it) > 0);
        let sizes = |pod: &Pod| {
            Vec::from_iter(pod.all_containers().map(|it| Memory::wanted(pod, Some(it))))
        };
        let manager = if books.cpus.is_some() && (is_exclusive(pod) || is_exclusive(resized)) {
            r#"CPU Manager policy "static""#
        } else if books.memory.is_some() && sizes(pod) != sizes(resized) {
            r#"Memory Manager policy "Static""#
        } else {
            return Ok(());
        };
        let message = format!("Resize is infeasible for Guaranteed Pods alongside {manager}");
        Err(Rejection::new("Infeasible", message))
    }

    fn reconcile(&mut self, found: &[FoundPod]) {
        let held = Vec::from_iter(self.books().pods().cloned());
        let gone = held.iter().filter(|uid| found.iter().all(|pod| pod.uid != **uid));
        gone.for_each(|uid| self.forget(uid));
    }

    fn task(&mut self, pod: &Pod, step: Step<'_>, _: &Warnings) -> Option<Task> {
        let Step::Create(name) = step else { return None };
        self.books().memory.iter_mut().for_each(|memory| memory.release_ended(pod, name));
        let shared = self.holds(pod.uid()).then(|| self.0.clone())?;
        Some(Box::pin(async move {
            shared.store.save(&shared.books).await.map_err(|it| Warning::new(REASON, chain(&it)))
        }))
    }

    fn assigned(&self, pod: &Pod, container: &str, assigned: &mut Assigned) {
        let books = self.books();
        assigned.cpus.extend(books.exclusive(pod.uid(), container).into_iter().flatten());
        assigned
            .memory
            .extend(books.memory.iter().flat_map(|it| it.assigned(pod.uid(), container)));
    }

    fn allocatable(&self, assigned: &mut Assigned) {
        let books = self.books();
        assigned.cpus.extend(books.cpus.iter().flat_map(Cpus::assignable));
        assigned.memory.extend(books.memory.iter().flat_map(Memory::allocatable));
    }

    fn restore(&mut self, id: ReservationId, pod: &Pod) {
        lock(&self.0.reservations).insert(id, pod.uid().into());
        let was_held = self.holds(pod.uid());
        if let Err(why) = self.books().restore(pod) {
            tracing::warn!(pod = pod.describe(), "a running pod is left partly unpinned: {why}");
        }
        if was_held || self.holds(pod.uid()) {
            self.0.changed.notify_one();
        }
    }

    fn configure(&self, pod: &Pod, container: &mut ContainerSpec) {
        let Cpuset { cpus, memory_nodes } =
            self.books().cpusets()(pod.uid(), &container.container.name);
        (container.allocation.cpus, container.allocation.memory_nodes) = (cpus, memory_nodes);
    }

    /// A pod that was deleted by force may still run. It is moved to the shared CPUs.
    fn release(&mut self, id: ReservationId) {
        let mut reservations = lock(&self.0.reservations);
        let uid = reservations.remove(&id).filter(|uid| reservations.values().all(|it| it != uid));
        uid.iter().for_each(|uid| self.forget(uid));
    }
}
