//! A container's restart policy and restart rules.

use k8s_openapi::api::core::v1::{Container, Pod};

use crate::{
    pod::{PodExt, is_sidecar},
    since,
};

/// What a rule asks for when its container exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// That container runs again.
    Restart,
    /// The pod begins again with its first init container, in the same sandbox.
    RestartAllContainers,
}

/// One of a container's `restartPolicyRules`.
#[derive(Clone, Copy, Debug)]
pub struct Rule<'a> {
    /// What it asks for.
    pub action: Action,
    /// Whether it is for the `codes`, or for all others.
    is_in: bool,
    codes: &'a [i32],
}

impl<'a> Rule<'a> {
    /// `None` for an action or an operator that is not known.
    pub fn new(action: &str, operator: &str, codes: &'a [i32]) -> Option<Self> {
        let action = match action {
            "Restart" => Action::Restart,
            "RestartAllContainers" => Action::RestartAllContainers,
            _ => return None,
        };
        matches!(operator, "In" | "NotIn").then_some(Self {
            action,
            is_in: operator == "In",
            codes,
        })
    }
}

/// The container's rules, in order.
pub fn rules(container: &Container) -> Vec<Rule<'_>> {
    let rules = since!(1.34, {
        let known = crate::pod::items(&container.restart_policy_rules).iter().filter_map(|rule| {
            let codes = rule.exit_codes.as_ref()?;
            Rule::new(&rule.action, &codes.operator, crate::pod::items(&codes.values))
        });
        Some(Vec::from_iter(known))
    });
    rules.unwrap_or_default()
}

/// What the first rule that matches an exit code asks for. Without one, the [`policy`] decides.
pub fn action(container: &Container, exit_code: i32) -> Option<Action> {
    let matches = |rule: &Rule<'_>| rule.codes.contains(&exit_code) == rule.is_in;
    rules(container).into_iter().find(matches).map(|rule| rule.action)
}

/// Whether one of the container's rules restarts the whole pod.
pub fn may_restart_all(container: &Container) -> bool {
    rules(container).iter().any(|rule| rule.action == Action::RestartAllContainers)
}

/// The container's own restart policy, or else its pod's.
pub fn policy<'a>(pod: &'a Pod, container: &'a Container) -> &'a str {
    container.restart_policy.as_deref().or(pod.spec().restart_policy.as_deref()).unwrap_or("Always")
}

/// Whether a regular container that has exited by itself with this code runs again.
pub fn restarts_after(pod: &Pod, container: &Container, exit_code: i32) -> bool {
    action(container, exit_code).is_some()
        || match policy(pod, container) {
            "Never" => false,
            "OnFailure" => exit_code != 0,
            _ => true,
        }
}

/// Whether none of the pod's containers, save for its sidecars, ever runs twice.
pub fn is_one_shot(pod: &Pod) -> bool {
    let init = pod.init_containers().iter().filter(|container| !is_sidecar(container));
    pod.all_containers().all(|container| rules(container).is_empty())
        && init.chain(&pod.spec().containers).all(|container| policy(pod, container) == "Never")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(policy: &str, init: Value, container: Value) -> Pod {
        let spec =
            json!({"restartPolicy": policy, "initContainers": init, "containers": [container]});
        from_value(json!({"spec": spec})).unwrap()
    }

    fn rule(action: &str, operator: &str, values: &[i32]) -> Value {
        json!({"action": action, "exitCodes": {"operator": operator, "values": values}})
    }

    #[test]
    fn the_first_rule_that_matches_decides_and_else_the_containers_policy() {
        let rules = [rule("Restart", "In", &[7]), rule("RestartAllContainers", "NotIn", &[0, 1])];
        let own = json!({"restartPolicy": "Never", "restartPolicyRules": rules});
        let pod = pod("Always", json!([]), own);
        let container = &pod.spec().containers[0];
        assert_eq!(
            [0, 7, 8].map(|code| action(container, code)),
            [None, Some(Action::Restart), Some(Action::RestartAllContainers)]
        );
        assert_eq!([1, 7].map(|code| restarts_after(&pod, container, code)), [false, true]);
    }

    #[test]
    fn a_pod_is_one_shot_by_its_containers_and_not_by_its_sidecars() {
        let (never, always) =
            (json!({"restartPolicy": "Never"}), json!({"restartPolicy": "Always"}));
        assert!(is_one_shot(&pod("Never", json!([always]), json!({}))));
        assert!(is_one_shot(&pod("Always", json!([]), never)));
        assert!(!is_one_shot(&pod("Never", json!([]), always)));
        let with_rule = json!({"restartPolicyRules": [rule("Restart", "In", &[7])]});
        assert!(!is_one_shot(&pod("Never", json!([]), with_rule)));
    }
}
