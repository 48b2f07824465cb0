//! The format of a scenario.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// What happens is in the order of the fields, from `requires` to `finally`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scenario {
    /// Why podwright means to differ from the kubelet here.
    pub(super) differs: Option<String>,
    /// It disturbs the node, so nothing else may run meanwhile.
    pub(super) alone: bool,
    /// Lines that hold one of these depend on a race, and are left out.
    pub(super) ignore: Vec<String>,
    /// Shell on the node. The scenario is skipped if it exits with 1.
    pub(super) requires: Option<String>,
    /// Image configurations, pushed as `127.0.0.1:5000/$NAMESPACE/NAME:1`.
    pub(super) images: BTreeMap<String, Value>,
    /// Shell on the node.
    pub(super) setup: Option<String>,
    pub(super) driver: Option<Driver>,
    /// The spec of a volume of the driver, which the claim `disk` is bound to.
    pub(super) claim: Option<Value>,
    pub(super) objects: Vec<Value>,
    /// The metadata of the pod named `subject`.
    pub(super) metadata: Option<Value>,
    /// That pod's spec.
    pub(super) pod: Option<Value>,
    /// That pod's first container.
    pub(super) main: Option<Value>,
    /// By default, see the pod succeed.
    pub(super) steps: Option<Vec<Step>>,
    /// Shell on the node, however the steps ended.
    pub(super) finally: Option<String>,
}

/// A CSI driver whose folder is `$SCRATCH`. The calls that no step has shown end the outcome.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Driver {
    /// By default, `$NAMESPACE`.
    pub(super) name: Option<String>,
    /// Those of `lab-csi-driver`.
    pub(super) options: String,
    /// That of the CSIDriver.
    pub(super) spec: Value,
    /// It does not run until a `start` step.
    pub(super) late: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    /// Waits until the pod's view meets a condition.
    Wait(Condition),
    /// Waits likewise, and compares the whole view.
    See(Condition),
    /// Compares the field of the pod at a JSON pointer.
    Field(String),
    /// Runs shell in the container `main`, and compares its output.
    Exec(String),
    /// Runs shell on the node, once, and compares its output.
    Show(String),
    /// The same, but repeats it until the output has settled.
    Look(String),
    /// Runs shell on the node, which must succeed.
    Do(String),
    /// Runs shell on the node until it succeeds.
    Until(String),
    /// Creates or changes an object.
    Apply(Value),
    /// A strategic merge patch of the pod, its status or its ephemeral containers.
    Patch(Value),
    /// Deletes `Kind/name`, without waiting.
    Delete(String),
    /// Turns later steps to another pod.
    Focus(String),
    /// Waits until the driver's new calls meet a condition, and compares them.
    Calls(Condition),
    /// Starts a process of the driver, with further options.
    Start(String),
    /// Stops the oldest process of the driver.
    Stop,
}

/// The beginnings of lines that a view must all have.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Condition {
    One(String),
    All(Vec<String>),
}

impl Condition {
    pub(super) fn beginnings(&self) -> &[String] {
        match self {
            Self::One(beginning) => std::slice::from_ref(beginning),
            Self::All(beginnings) => beginnings,
        }
    }

    pub(super) fn is_met_by(&self, lines: &[String]) -> bool {
        self.beginnings().iter().all(|wanted| lines.iter().any(|line| line.starts_with(wanted)))
    }
}
