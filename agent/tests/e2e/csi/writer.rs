//! A pod that keeps writing to a claim.

use std::fs;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::{
    support::{CsiDriver, Namespace, wait_until},
    swap::{identity, pod},
};

/// Counts into the file `/disk/POD`, and fails if it cannot.
const SCRIPT: &str = "set -e; trap 'exit 0' TERM; n=0
                      while :; do n=$((n + 1)); echo $n >>/disk/$HOSTNAME; sleep 0.2; done";

pub(crate) struct Writer<'a> {
    namespace: &'a Namespace,
    name: &'a str,
    claim: &'a str,
    /// The pod and the node's mounts of the volume, once it has started.
    first: Option<(Pod, Vec<String>)>,
}

impl<'a> Writer<'a> {
    pub(crate) async fn create(namespace: &'a Namespace, name: &'a str, claim: &'a str) -> Self {
        let volume = json!({"name": "disk", "persistentVolumeClaim": {"claimName": claim}});
        let mut pod = pod(name, json!([volume]));
        pod["spec"]["containers"][0]["command"][2] = SCRIPT.into();
        namespace.apply(&pod.to_string()).await;
        Self { namespace, name, claim, first: None }
    }

    pub(crate) async fn started(self, driver: &CsiDriver) -> Self {
        let pod = self.namespace.wait_for_ready(self.name).await;
        wait_until("the pod writes", async || !self.written(driver).is_empty()).await;
        Self { first: Some((pod, driver.mounts())), ..self }
    }

    /// It still writes, from the same container, and nothing of its volume has been undone.
    pub(crate) async fn assert_undisturbed(&self, driver: &CsiDriver) {
        let (first, mounts) = self.first.as_ref().expect("it has started");
        let count = self.written(driver).len();
        wait_until("the pod writes on", async || self.written(driver).len() > count).await;
        assert_eq!(identity(&self.namespace.wait_for_ready(self.name).await), identity(first));
        let uid = first.metadata.uid.as_deref().expect("a UID");
        let own = mounts.iter().find(|point| point.contains(uid)).expect("a published volume");
        assert_eq!(driver.mounts().iter().filter(|point| *point == own).count(), 1);
        for call in driver.calls().iter().filter(|call| call.volume == self.claim) {
            let is_for_another_pod = call.name == "NodeUnpublishVolume"
                && !call.arguments.iter().any(|argument| argument.contains(uid));
            assert!(!call.name.contains("Un") || is_for_another_pod, "{} was called", call.name);
        }
        let in_use = driver.in_use().await;
        assert!(in_use.iter().any(|name| name.ends_with(self.claim)), "{in_use:?}");
    }

    /// The volume has every number, from one run of the container.
    pub(crate) fn assert_nothing_lost(&self, driver: &CsiDriver) {
        let written = self.written(driver);
        assert!(
            !written.is_empty() && written.iter().copied().eq(1..=written.len()),
            "{written:?}"
        );
    }

    fn written(&self, driver: &CsiDriver) -> Vec<usize> {
        let file = driver.path(&format!("volumes/{}/{}", self.claim, self.name));
        let text = fs::read_to_string(file).unwrap_or_default();
        text.lines().map(|line| line.parse().expect("a number")).collect()
    }
}
