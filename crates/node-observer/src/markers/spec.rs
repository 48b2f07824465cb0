//! The `spec` and `status` of a `PodProbeMarker`. The doc comments of their fields are the CRD's descriptions.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Probe, apimachinery::pkg::apis::meta::v1::LabelSelector};
use serde::{Deserialize, Serialize};

pub(super) type Pairs = BTreeMap<String, String>;

/// Which pods to probe, and how to mark them.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Spec {
    /// The pods, in the marker's namespace. An empty or missing selector matches none.
    #[serde(default)]
    #[cfg_attr(test, schemars(schema_with = "crate::crds::label_selector"))]
    pub(super) selector: Option<LabelSelector>,
    /// The probes to run on each pod.
    pub(super) probes: Vec<MarkerProbe>,
}

/// The counts are missing while the marker is invalid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    /// The generation of the spec that was counted for.
    pub(super) observed_generation: Option<i64>,
    /// The selected pods that are initialized, and have neither finished nor begun to terminate.
    pub(super) matched_pods: Option<i64>,
    /// The matched pods on which every probe is in the state Succeeded.
    pub(super) passing_pods: Option<i64>,
}

/// A probe of one container, and the marks that show its state.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub(super) struct MarkerProbe {
    /// A name that is unique within the marker.
    pub(super) name: String,
    /// The container or sidecar to probe.
    pub(super) container_name: String,
    /// A probe as in a container's readinessProbe, without a host.
    #[cfg_attr(test, schemars(schema_with = "crate::crds::probe"))]
    pub(super) probe: Probe,
    /// A pod condition that is True while the state is Succeeded, and False while it is Failed.
    #[serde(default)]
    pub(super) pod_condition_type: String,
    /// The labels and annotations for each state.
    #[serde(default)]
    pub(super) marker_policy: Vec<Policy>,
}

/// What a pod carries while a probe is in one state.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Policy {
    /// Succeeded or Failed.
    pub(super) state: State,
    /// Labels for the pod.
    #[serde(default)]
    pub(super) labels: Pairs,
    /// Annotations for the pod.
    #[serde(default)]
    pub(super) annotations: Pairs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) enum State {
    Succeeded,
    Failed,
}

#[cfg(test)]
mod tests {
    use crate::crds::{self, Names};

    #[test]
    fn the_crd_is_that_of_these_types() {
        let names = Names {
            kind: "PodProbeMarker",
            plural: "podprobemarkers",
            namespaced: true,
            description: "Probes pods, and shows the results in their labels, annotations and \
                          conditions. Whoever may write one can run commands in its namespace's pods.",
        };
        let columns = [
            ["Matched", "integer", ".status.matchedPods"],
            ["Passing", "integer", ".status.passingPods"],
        ];
        for (group, folder) in
            [("podwright.io", "base/crds"), (super::super::kruise::GROUP, "kruise/crd")]
        {
            let mut crd = crds::make::<super::Spec>(group, &names, &columns);
            let version = &mut crd["spec"]["versions"][0];
            version["subresources"] = serde_json::json!({"status": {}});
            version["schema"]["openAPIV3Schema"]["properties"]["status"] =
                crds::schema::<super::Status>();
            crds::compare(&format!("deploy/{folder}/{}.yaml", names.plural), crd);
        }
    }
}
