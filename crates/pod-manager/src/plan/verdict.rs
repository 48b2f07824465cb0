//! Why the node fails a pod.

use super::{Disruption, Reason};

/// Why the node fails a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Rejected(Reason),
    DeadlineExceeded,
    Disrupted(Box<Disruption>),
}

impl Verdict {
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::Rejected(reason) => reason.clone(),
            Self::DeadlineExceeded => Reason::new(
                "DeadlineExceeded",
                "Pod was active on the node longer than the specified deadline",
            ),
            Self::Disrupted(disruption) => disruption.why.clone(),
        }
    }
}
