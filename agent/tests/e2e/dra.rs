//! Dynamic resource allocation, where the kubelet's outcome cannot be recorded. The rest is among
//! the differential scenarios.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::support::{BUSYBOX, Lab, NODE, Namespace, PODWRIGHT, wait_until};

/// `lab-dra-driver`, named as a namespace in which it has the claim `gpu`, with two requests.
pub(crate) struct Driver {
    folder: PathBuf,
    socket: PathBuf,
    _process: Child,
}

impl Driver {
    pub(crate) async fn start(lab: &Lab, namespace: &Namespace, options: &[&str]) -> Self {
        let (name, folder) = (namespace.name(), lab.path("dra").join(namespace.name()));
        let mut command = Command::new(Path::new(PODWRIGHT).with_file_name("lab-dra-driver"));
        command.arg(name).arg(&folder).args(options).kill_on_drop(true);
        let process = command.spawn().expect("lab-dra-driver, built beside podwright");
        let request = |request| json!({"name": request, "exactly": {"deviceClassName": name}});
        let spec = json!({"devices": {"requests": [request("left"), request("right")]}});
        let claim = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "gpu"}, "spec": spec});
        namespace.apply(&claim.to_string()).await;
        let socket = format!("/var/lib/kubelet/plugins_registry/{name}-reg.sock").into();
        Self { folder, socket, _process: process }
    }

    pub(crate) fn journal(&self) -> String {
        fs::read_to_string(self.folder.join("journal")).unwrap_or_default()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _absent = fs::remove_file(&self.socket);
    }
}

/// Each container, by name, logs the devices that it was given, and idles.
pub(crate) fn pod(name: &str, containers: &[(&str, Value)]) -> String {
    let script = "echo $(env | grep ^DEV_ | sort); trap exit TERM; sleep 3600 & wait";
    let container = |(name, claims): &(&str, Value)| json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], "resources": {"claims": claims}});
    let spec = json!({
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}],
        "containers": Vec::from_iter(containers.iter().map(container)),
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}).to_string()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn each_container_gets_the_cdi_devices_of_its_requests_or_does_not_start() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("cdi").await;
    let driver = Driver::start(&lab, &namespace, &["--cdi"]).await;
    let containers = [
        ("none", json!([])),
        ("right", json!([{"name": "gpu", "request": "right"}])),
        ("whole", json!([{"name": "gpu"}])),
    ];
    let mut user: Value = serde_json::from_str(&pod("user", &containers)).expect("a pod");
    user["spec"]["securityContext"] = json!({"runAsUser": 1000, "runAsGroup": 2000});
    namespace.apply(&user.to_string()).await;

    let runtime = ["get", "node", NODE, "-o=jsonpath={.status.nodeInfo.containerRuntimeVersion}"];
    if lab.kubectl(&runtime).await.starts_with("containerd://1.6") {
        let is_told = |status: &Value| {
            let message = status["state"]["waiting"]["message"].as_str();
            message.is_some_and(|it| it.contains("would leave out the CDI device"))
        };
        let is_settled = |pod: &_| {
            let all = &json!(pod)["status"]["containerStatuses"];
            all[0]["ready"] == true && is_told(&all[1]) && is_told(&all[2])
        };
        namespace.wait_for_pod("user", is_settled).await;
    } else {
        namespace.wait_for_ready("user").await;
        for (container, given) in
            [("none", "\n"), ("right", "DEV_1=given\n"), ("whole", "DEV_0=given DEV_1=given\n")]
        {
            let log = async || namespace.kubectl(&["logs", "user", "-c", container]).await;
            wait_until("the container has logged", async || !log().await.is_empty()).await;
            assert_eq!(log().await, given);
        }
        // Had the cgroup or the file's mode denied the device, the error would be another.
        let script = "cat /dev/dev-* 2>&1; stat -c '%u:%g %a' /dev/dev-*; ls /driver/hooked-*";
        assert_eq!(
            namespace.kubectl(&["exec", "user", "-c", "right", "--", "sh", "-c", script]).await,
            "cat: can't open '/dev/dev-1': No such device or address\n\
             1000:2000 600\n\
             /driver/hooked-dev-0\n/driver/hooked-dev-1\n"
        );
    }
    namespace.kubectl(&["delete", "pod", "user"]).await;
    assert_eq!(driver.journal(), "prepare gpu\nunprepare gpu\n");
}

/// The lab's API server drops the field, so the node itself is asked.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_devices_health_follows_its_driver() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("health").await;
    let driver = Driver::start(&lab, &namespace, &[]).await;
    namespace.apply(&pod("user", &[("main", json!([{"name": "gpu", "request": "left"}]))])).await;
    let uid = namespace.wait_for_ready("user").await.metadata.uid;

    let id = format!("{}/pool/dev-0", namespace.name());
    let shows = async |health: &str| {
        let pods =
            lab.kubectl(&["get", "--raw", &format!("/api/v1/nodes/{NODE}/proxy/pods")]).await;
        let pods: Value = serde_json::from_str(&pods).expect("a list of pods");
        let expected = json!([{"name": "claim:gpu/left", "resources": [{"resourceID": id, "health": health}]}]);
        pods["items"].as_array().into_iter().flatten().any(|pod| {
            pod["metadata"]["uid"] == json!(uid)
                && pod["status"]["containerStatuses"][0]["allocatedResourcesStatus"] == expected
        })
    };
    wait_until("it is healthy", async || shows("Healthy").await).await;
    fs::write(driver.folder.join("unhealthy-dev-0"), "").expect("a writable folder");
    wait_until("it is unhealthy", async || shows("Unhealthy").await).await;
    drop(driver);
    wait_until("its health is unknown", async || shows("Unknown").await).await;

    let driver = Driver::start(&lab, &namespace, &[]).await;
    namespace.kubectl(&["delete", "pod", "user"]).await;
    assert_eq!(driver.journal(), "prepare gpu\nunprepare gpu\n");
}
