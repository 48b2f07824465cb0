//! A pod with a ResourceClaim on the lab's DRA driver.

use std::{
    fs,
    process::{Command, Stdio},
};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Lab, manifests, pace::Pace};
use crate::{
    process::{Owned, lab_plugin},
    results::{Measure, Recorder},
};

const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";

pub(super) async fn measure(lab: &Lab<'_>, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("one ResourceClaim at a time");
    let driver = lab.names(1).concat();
    let program = lab_plugin("lab-dra-driver")?;
    let mut command = Command::new(program);
    command.args([&driver, &format!("{}/dra/{driver}", lab.folder)]);
    let _process = Owned(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?);
    // A kubelet that finds the driver missing tries again only after a minute.
    sleep(lab.scale.settle).await;

    let mut pace = Pace::new(lab.scale);
    while pace.wants_more() {
        let pod = lab.names(1);
        let request = json!({"name": "one", "exactly": {"deviceClassName": driver}});
        let claim =
            json!({"metadata": {"name": pod[0]}, "spec": {"devices": {"requests": [request]}}});
        lab.api.post(CLAIMS, &claim.to_string()).await?;
        pace.record(out, Measure::DraCreate, lab.start_pods(&pod, claiming_pod).await?).await;
        lab.delete_pods(&pod).await?;
        lab.api.delete(&format!("{CLAIMS}/{}", pod[0])).await?;
    }
    // The next column's agent would keep trying to register it.
    Ok(fs::remove_file(format!("/var/lib/kubelet/plugins_registry/{driver}-reg.sock"))?)
}

/// Uses the claim of its own name. Only the scheduler allocates a claim, so its time is included.
fn claiming_pod(name: &str) -> Value {
    let mut pod = manifests::plain_pod(name);
    pod["spec"]["nodeName"] = "".into();
    pod["spec"]["resourceClaims"] = json!([{"name": "device", "resourceClaimName": name}]);
    pod["spec"]["containers"][0]["resources"] = json!({"claims": [{"name": "device"}]});
    pod
}
