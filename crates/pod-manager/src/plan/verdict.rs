//! Why the node fails a pod.

use super::{Disruption, Reason};

/// Why the node fails a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It was rejected, or has passed its deadline.
    Failed(Reason),
    Disrupted(Box<Disruption>),
}

impl Verdict {
    pub(crate) fn reason(&self) -> &Reason {
        match self {
            Self::Failed(reason) => reason,
            Self::Disrupted(disruption) => &disruption.why,
        }
    }
}
