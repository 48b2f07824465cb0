//! All of a node's allocators, asked as one.

pub(crate) mod resize;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;
use podwright_core::{resources::Amounts, sync::lock};
use podwright_runtime::{ContainerSpec, FoundPod};

use crate::{
    Allocator, Assigned, Capacity, Pinning, Rejection, Request, ReservationId, Step, Warning,
    Warnings, counted::Counted, host_ports::HostPorts, topology::TopologyManager,
};

/// A node's allocators, in the order in which they may reject a pod. Clones share them.
#[derive(Clone)]
pub struct Allocators(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    allocators: Vec<Box<dyn Allocator>>,
    last_id: u64,
    topology: Arc<TopologyManager>,
    /// It is also the first of `allocators`.
    pinning: Option<Pinning>,
    resizes: resize::Queue,
}

/// A pod's share of the node, which is free again once this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    allocators: Allocators,
    id: ReservationId,
}

impl Allocators {
    /// The built-in allocators, with nothing reserved.
    pub fn new(capacity: Capacity) -> Self {
        Self(Arc::default()).with(Counted::new(capacity)).with(HostPorts::default())
    }

    /// Adds an allocator. It is not told of earlier reservations.
    #[must_use]
    pub fn with(self, allocator: impl Allocator) -> Self {
        self.lock().allocators.push(Box::new(allocator));
        self
    }

    /// Pins pods, and has all allocators follow its topology policy.
    #[must_use]
    pub fn with_pinning(self, pinning: Option<Pinning>) -> Self {
        if let Some(pinning) = pinning {
            let mut state = self.lock();
            state.topology = pinning.topology();
            state.allocators.insert(0, Box::new(pinning.clone()));
            state.pinning = Some(pinning);
        }
        self
    }

    /// What [`with_pinning`](Self::with_pinning) was given.
    pub fn pinning(&self) -> Option<Pinning> {
        self.lock().pinning.clone()
    }

    /// What [`reserve`](Self::reserve) would find, with nothing reserved.
    pub fn check(&self, request: &Request) -> Result<Amounts, Rejection> {
        self.lock().check(request)
    }

    /// Reserves the pod's share from every allocator, or from none. The amounts are those by which
    /// it has [overbooked](Request::overbooks) the node.
    pub fn reserve(&self, request: &Request) -> Result<(Reservation, Amounts), Rejection> {
        let mut state = self.lock();
        let lacking = state.check(request)?;
        let id = state.add(|allocator, id| allocator.reserve(id, request.pod));
        let State { allocators, topology, .. } = &mut *state;
        if let Err(rejection) = topology.allocate(allocators, request.pod) {
            for allocator in &mut state.allocators {
                allocator.abandon(request.pod);
                allocator.release(id);
            }
            return Err(rejection);
        }
        Ok((Reservation { allocators: self.clone(), id }, lacking))
    }

    /// Reserves the share of a pod that already runs, whether or not it fits.
    pub fn restore(&self, pod: &Pod) -> Reservation {
        let id = self.lock().add(|allocator, id| allocator.restore(id, pod));
        Reservation { allocators: self.clone(), id }
    }

    /// Gives a container that is about to be created its part of the pod's share.
    pub fn configure(&self, pod: &Pod, container: &mut ContainerSpec) {
        self.lock().allocators.iter().for_each(|allocator| allocator.configure(pod, container));
    }

    /// Whether every allocator would let a pod change to the resources of `resized`.
    pub fn check_resize(&self, pod: &Pod, resized: &Pod) -> Result<(), Rejection> {
        self.lock().allocators.iter().try_for_each(|it| it.check_resize(pod, resized))
    }

    /// Tells of all the pods that have anything on the node, before any is restored or admitted.
    pub fn reconcile(&self, found: &[FoundPod]) {
        self.lock().allocators.iter_mut().for_each(|it| it.reconcile(found));
    }

    /// Whether there is anything to [`run`](Self::run) for this pod's [`Step::Prepare`].
    pub fn prepares(&self, pod: &Pod) -> bool {
        self.lock().allocators.iter().any(|it| it.prepares(pod))
    }

    /// Runs the allocators' tasks for a step, all at once and each to its end. An error that
    /// would have to wait for another task is also sent to `warnings`, as it occurs.
    pub async fn run(&self, pod: &Pod, step: Step<'_>, warnings: &Warnings) -> Result<(), Warning> {
        let task = |allocator: &mut Box<dyn Allocator>| allocator.task(pod, step, warnings);
        let mut tasks =
            FuturesUnordered::from_iter(self.lock().allocators.iter_mut().filter_map(task));
        let mut outcome = Ok(());
        while let Some(result) = tasks.next().await {
            let Err(error) = result else { continue };
            if !tasks.is_empty() {
                warnings.send(Warning::new(error.reason, error.to_string()));
            }
            outcome = Err(error);
        }
        outcome
    }

    /// What the container of this name has been given.
    pub fn assigned(&self, pod: &Pod, container: &str) -> Assigned {
        let mut assigned = Assigned::default();
        self.lock().allocators.iter().for_each(|it| it.assigned(pod, container, &mut assigned));
        assigned
    }

    /// All that could be given, whether or not it is free.
    pub fn allocatable(&self) -> Assigned {
        let mut assigned = Assigned::default();
        self.lock().allocators.iter().for_each(|it| it.allocatable(&mut assigned));
        assigned
    }

    /// Each tells when the health of the pod's devices may have changed.
    pub fn health_changes(&self, pod: &Pod) -> Vec<tokio::sync::watch::Receiver<()>> {
        self.lock().allocators.iter().filter_map(|it| it.health_changes(pod)).collect()
    }

    /// The pods that still need [`Step::Release`], from before this process.
    pub fn unreleased(&self) -> Vec<FoundPod> {
        self.lock().allocators.iter().flat_map(|it| it.unreleased()).collect()
    }

    /// Whether a pod may have ResourceClaims.
    pub fn serves_claims(&self) -> bool {
        self.lock().allocators.iter().any(|it| it.serves_claims())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn check(&self, request: &Request) -> Result<Amounts, Rejection> {
        let mut lacking = Amounts::new();
        for allocator in &self.allocators {
            // The kubelet pins a pod before it counts, so it gives that reason first.
            let or_unpinned = |rejection| {
                self.pinning.as_ref().and_then(|it| it.rejection(request.pod)).unwrap_or(rejection)
            };
            lacking.append(&mut allocator.check(request).map_err(or_unpinned)?);
        }
        Ok(lacking)
    }

    fn add(&mut self, take: impl Fn(&mut dyn Allocator, ReservationId)) -> ReservationId {
        self.last_id += 1;
        let id = ReservationId(self.last_id);
        self.allocators.iter_mut().for_each(|allocator| take(allocator.as_mut(), id));
        id
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.allocators.lock();
        state.allocators.iter_mut().for_each(|it| it.release(self.id));
        state.grant_resizes();
    }
}

impl fmt::Debug for Allocators {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocators").finish_non_exhaustive()
    }
}
