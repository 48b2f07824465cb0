//! Whether a pod may run on this node, decided as the kubelet decides it.

pub(crate) mod conditions;
pub(crate) mod devices;
mod ledger;
mod placement;
pub(crate) mod preemption;
mod security;
#[cfg(test)]
mod tests;

pub(crate) use ledger::{Ledger, Reservation};

/// Why a pod may not run here. It fails for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    pub(crate) reason: String,
    /// What follows "Pod was rejected: " in the pod's status.
    pub(crate) message: String,
}

impl Rejection {
    fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    /// The failure of one of the scheduler's filters, which the node applies again.
    fn predicate(name: &str, problem: &str) -> Self {
        Self::new(name, format!("Predicate {name} failed: {problem}"))
    }
}
