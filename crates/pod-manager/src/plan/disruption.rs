//! Why the node takes back what it gave an admitted pod, in the kubelet's words.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, PodCondition, PodStatus};
use podwright_core::pod::{PodExt, items, text};

use super::Reason;
use crate::runtime::{Observed, Run};

pub(super) const DISRUPTION: &str = "DisruptionTarget";
pub(super) const BY_KUBELET: &str = "TerminationByKubelet";
const PREEMPTING: &str = "Preempting";
pub(super) const TERMINATED: &str = "Terminated";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Disruption {
    pub(crate) why: Reason,
    /// The message of the condition which tells a Job that the pod is not to blame.
    pub(crate) target_message: Option<String>,
    /// Cuts the pod's own grace period short.
    pub(crate) grace: Option<Duration>,
}

impl Disruption {
    pub(crate) const EVICTED: &str = "Evicted";

    pub(crate) fn over_limit(message: String) -> Self {
        Self { target_message: None, ..Self::pressure(message, Some(Duration::ZERO)) }
    }

    pub(crate) fn pressure(message: String, grace: Option<Duration>) -> Self {
        Self { why: Reason::new(Self::EVICTED, &message), target_message: Some(message), grace }
    }

    pub(crate) fn preemption() -> Self {
        let disruption = "Pod was preempted by Kubelet to accommodate a critical pod.";
        let why = Reason::new(PREEMPTING, "Preempted in order to admit critical pod");
        Self { why, target_message: Some(disruption.into()), grace: None }
    }

    pub(crate) fn shutdown(grace: Duration) -> Self {
        let message = "Pod was terminated in response to imminent node shutdown.";
        let why = Reason::new(TERMINATED, message);
        Self { why, target_message: Some(message.into()), grace: Some(grace) }
    }

    /// The one that an earlier agent had begun to carry out.
    pub(super) fn shown_in(status: &PodStatus) -> Option<Self> {
        Self::named_in(status).filter(|_| matches!(text(&status.phase), "Pending" | "Running"))
    }

    /// Whether it was for a shutdown, and the pod can take up its work again after the boot.
    ///
    /// Unless the policy is `Always`, an exit with 0 at the shutdown's signal would pass for the
    /// end of that work, and so would any exit under `Never`.
    pub(crate) fn ends_with_boot(&self, pod: &Pod, observed: &Observed) -> bool {
        let has_failed = |container: &Container| {
            let exit = observed.newest_run(&container.name).and_then(Run::exit);
            exit.is_none_or(|exit| exit.code != 0)
        };
        self.why.reason == TERMINATED
            && pod.spec().containers.iter().all(|it| {
                match podwright_core::restart::policy(pod, it) {
                    "Never" => false,
                    "OnFailure" => has_failed(it),
                    _ => true,
                }
            })
    }

    pub(super) fn named_in(status: &PodStatus) -> Option<Self> {
        let reason = text(&status.reason);
        was_disrupted(status).then(|| Self {
            why: Reason::new(reason, text(&status.message)),
            target_message: disruption_target(status)
                .and_then(|condition| condition.message.clone()),
            grace: (reason == Self::EVICTED).then_some(Duration::ZERO),
        })
    }
}

pub(super) fn was_disrupted(status: &PodStatus) -> bool {
    [Disruption::EVICTED, PREEMPTING, TERMINATED].contains(&text(&status.reason))
}

/// Others set the same condition, with other reasons.
pub(super) fn is_own_disruption(condition: &PodCondition) -> bool {
    condition.type_ == DISRUPTION && text(&condition.reason) == BY_KUBELET
}

pub(super) fn disruption_target(status: &PodStatus) -> Option<&PodCondition> {
    items(&status.conditions).iter().find(|condition| is_own_disruption(condition))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        runtime::{Exit, RunState},
        test_cluster::test_pod,
    };

    #[test]
    fn only_a_shutdown_ends_with_the_boot_and_only_if_the_work_goes_on() {
        let shutdown = Disruption::shutdown(Duration::ZERO);
        for (disruption, policy, code, expected) in [
            (&shutdown, "Always", 0, true),
            (&shutdown, "OnFailure", 143, true),
            (&shutdown, "OnFailure", 0, false),
            (&shutdown, "Never", 143, false),
            (&Disruption::preemption(), "Always", 143, false),
        ] {
            let pod = test_pod(json!({"restartPolicy": policy, "containers": [{"name": "app"}]}));
            let state = RunState::Exited(Exit { code, ..Exit::default() });
            let runs = vec![Run { name: "app".into(), state, ..Run::default() }];
            let observed = Observed { runs, ..Observed::default() };
            assert_eq!(disruption.ends_with_boot(&pod, &observed), expected, "{policy} {code}");
        }
    }
}
