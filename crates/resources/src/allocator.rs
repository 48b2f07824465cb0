//! What it takes to hand out one kind of resource.

use k8s_openapi::api::core::v1::{Container, Node, Pod};
use podwright_core::resources::Amounts;
use podwright_runtime::{ContainerSpec, FoundPod};

use crate::{
    assigned::Assigned,
    step::{Step, Task, Warnings},
    topology::{Demand, NumaMask},
};

/// Hands out one kind of resource. All allocators are called under one lock, so none may block.
pub trait Allocator: Send + 'static {
    /// Whether the pod can have what it asks for. Only for a request that
    /// [overbooks](Request::overbooks) may it name amounts that other pods must first free.
    fn check(&self, request: &Request) -> Result<Amounts, Rejection>;

    /// Sets aside the share of a pod that every allocator has just accepted.
    fn reserve(&mut self, id: ReservationId, pod: &Pod);

    /// What it needs of the NUMA nodes to serve one container of a reserved pod, or for `None` the
    /// whole pod. A resource that has no place on the machine makes no demand.
    fn demands(&self, _pod: &Pod, _container: Option<&Container>) -> Vec<Demand> {
        Vec::new()
    }

    /// Chooses one container's part of a reserved pod's share, from the given NUMA nodes if there
    /// are any. Init containers come first. After a rejection, the reservation is
    /// [abandoned](Self::abandon).
    fn allocate(
        &mut self,
        _pod: &Pod,
        _container: &Container,
        _affinity: Option<NumaMask>,
    ) -> Result<(), Rejection> {
        Ok(())
    }

    /// Forgets what was allocated to a pod that was then rejected, and so never used it.
    fn abandon(&mut self, _pod: &Pod) {}

    /// Whether a pod that holds its share may change to the resources of `resized` at all.
    fn check_resize(&self, _pod: &Pod, _resized: &Pod) -> Result<(), Rejection> {
        Ok(())
    }

    /// Changes a share to one that covers each of these sizes of its pod. Only growth may fail.
    fn resize(&mut self, _id: ReservationId, _sizes: &[&Pod]) -> Result<(), Unfit> {
        Ok(())
    }

    /// Tells of all the pods that have anything on the node, before any is restored or admitted.
    /// What a checkpoint holds for other pods is a leftover.
    fn reconcile(&mut self, _found: &[FoundPod]) {}

    /// Whether it has a [`task`](Self::task) for this pod's [`Step::Prepare`].
    fn prepares(&self, _pod: &Pod) -> bool {
        false
    }

    /// What it must do, or wait for, before the pod goes on.
    fn task(&mut self, _pod: &Pod, _step: Step<'_>, _warnings: &Warnings) -> Option<Task> {
        None
    }

    /// Adds what the container of this name has been given.
    fn assigned(&self, _pod: &Pod, _container: &str, _assigned: &mut Assigned) {}

    /// Adds all that it could give, whether or not that is free.
    fn allocatable(&self, _assigned: &mut Assigned) {}

    /// For a pod that may be [assigned](Self::assigned) devices, tells when their health may have
    /// changed. The pod's status then shows it.
    fn health_changes(&self, _pod: &Pod) -> Option<tokio::sync::watch::Receiver<()>> {
        None
    }

    /// The pods for which an earlier agent began something that only [`Step::Release`] undoes.
    /// They get that step even if the runtime and their source have forgotten them.
    fn unreleased(&self) -> Vec<FoundPod> {
        Vec::new()
    }

    /// Whether it prepares ResourceClaims. If none does, a pod that has one is refused.
    fn serves_claims(&self) -> bool {
        false
    }

    /// Takes up the share of a pod that already runs, whether or not it fits.
    fn restore(&mut self, id: ReservationId, pod: &Pod) {
        self.reserve(id, pod);
    }

    /// Gives a container that is about to be created its part of the pod's share.
    fn configure(&self, _pod: &Pod, _container: &mut ContainerSpec) {}

    /// Frees whatever was reserved or restored under this ID.
    fn release(&mut self, id: ReservationId);
}

/// Names one [`Reservation`](crate::Reservation) for as long as the process lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReservationId(pub(crate) u64);

/// A pod that asks for its share of a node.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The pod.
    pub pod: &'a Pod,
    /// The Node, on which an operator may list extended resources.
    pub node: &'a Node,
    /// Whether other pods will be preempted to make up for what is lacking.
    pub overbooks: bool,
}

impl<'a> Request<'a> {
    /// A request that must fit in what is free.
    pub fn new(pod: &'a Pod, node: &'a Node) -> Self {
        Self { pod, node, overbooks: false }
    }
}

/// Why a pod may not run on this node. It fails for good.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Rejection {
    /// The reason in the pod's status and event.
    pub reason: String,
    /// What follows "Pod was rejected: " in the pod's status.
    pub message: String,
}

impl Rejection {
    pub(crate) const OUT_OF: &str = "OutOf";

    /// A rejection in the given words.
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    /// The failure of one of the scheduler's filters, which the node applies again.
    pub fn predicate(name: &str, problem: &str) -> Self {
        Self::new(name, format!("Predicate {name} failed: {problem}"))
    }

    /// An allocator cannot give a container what it asks for.
    pub fn unexpected(cause: impl std::fmt::Display) -> Self {
        let message = format!("Allocate failed due to {cause}, which is unexpected");
        Self::new("UnexpectedAdmissionError", message)
    }

    /// Whether the node has too little of a counted resource.
    pub fn is_shortage(&self) -> bool {
        self.reason.starts_with(Self::OUT_OF)
    }
}

/// Why a pod cannot have another size. It keeps the one that it has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// Other pods hold the room.
    #[error("{0}")]
    Deferred(String),
    /// The node could not grant it even with no other pod.
    #[error("{0}")]
    Infeasible(String),
}
