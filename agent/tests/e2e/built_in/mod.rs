//! `podwright run --runtime oci`, as a standalone agent beside the lab's node. What it has in common
//! with any runtime is in the differential test.

mod faults;
mod features;
mod rootless;
mod spec;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    process::Host,
    support::{Lab, sh, wait_for, wait_until},
};

/// An agent with root, which has a cgroup root and a bridge of its own.
struct Node {
    host: Host,
    name: &'static str,
}

impl Node {
    /// The number tells its subnet from those of other tests.
    fn new(name: &'static str, number: u8) -> Self {
        let host = Host::root().with_built_in_runtime();
        let ipam = json!({
            "type": "host-local", "subnet": format!("10.204.{number}.0/24"), "dataDir": host.path("ipam"),
        });
        let plugins = json!([
            {"type": "bridge", "bridge": name, "isGateway": true, "ipam": ipam},
            {"type": "bandwidth", "capabilities": {"bandwidth": true}},
        ]);
        let network = json!({"cniVersion": "1.0.0", "name": name, "plugins": plugins});
        fs::create_dir(host.path("cni")).expect("a folder");
        host.write("cni/10.conflist", &network.to_string());
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "cgroupRoot": Self::cgroup_root(name), "podLogsDir": host.path("root/logs/pods"),
            "healthzPort": 0, "oomScoreAdj": 0, "failSwapOn": false,
            "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
        });
        host.write("config.yaml", &config.to_string());
        Self { host, name }
    }

    fn cgroup_root(name: &str) -> String {
        format!("{}/{name}", std::env::var("LAB_CGROUP").expect("a lab"))
    }

    fn start(&mut self, more: &[&str]) {
        let own = ["--root-dir", "root", "--config", "config.yaml", "--cni-conf-dir", "cni"];
        self.host.start(&[&own, more].concat());
    }

    /// The records of its sandboxes and containers.
    fn entries(&self) -> Vec<PathBuf> {
        let children = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
        let pods = children(self.host.path("root/oci/pods"));
        pods.flat_map(|pod| children(pod.path())).map(|entry| entry.path()).collect()
    }

    /// The data of a container's record, or of another file beside it.
    async fn record(&self, container: &str, file: &str) -> Value {
        let data = |path: PathBuf| {
            Some(serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok()?["data"].take())
        };
        wait_for(&format!("{container} has {file}"), async || {
            let is_it = |it: &PathBuf| {
                data(it.join("container.json")).is_some_and(|it| it["name"] == container)
            };
            data(self.entries().into_iter().find(is_it)?.join(file))
        })
        .await
    }

    /// The addresses, links and cgroups that its pods hold, and the mounts of these sandboxes.
    async fn holdings(&self, sandboxes: &[String]) -> Vec<String> {
        let (name, ipam) = (self.name, self.host.path("ipam"));
        let (ipam, cgroup) = (ipam.display(), Self::cgroup_root(name));
        let mounts = sandboxes.iter().map(|id| format!("grep {id} /proc/mounts;"));
        let script = format!(
            "exec 2>/dev/null; set +e; find {ipam} -name '10.*'; ip -o link show master {name};
             find /sys/fs/cgroup{cgroup} /sys/fs/cgroup/*{cgroup} -name 'pod*'; {} true",
            String::from_iter(mounts)
        );
        let lines = sh(&script).await;
        lines
            .lines()
            .map(String::from)
            .chain(self.entries().iter().map(|it| it.display().to_string()))
            .collect()
    }

    /// Takes all manifests away, and waits until nothing is left of their pods.
    async fn empty(&self, sandboxes: &[String]) {
        sh(&format!("rm -f {}/*", self.host.path("manifests").display())).await;
        wait_until("nothing is left", async || self.holdings(sandboxes).await.is_empty()).await;
    }

    async fn sandbox_of(&self, container: &str) -> String {
        self.record(container, "container.json").await["sandbox_id"].as_str().expect("an ID").into()
    }
}

/// A container of this name, which runs a script.
fn named(name: &str, text: &str) -> Value {
    let mut container = crate::support::script(&text.replace('$', "$$"));
    container["name"] = name.into();
    container
}

/// The node's own agent is stopped, since two would fight over the folder of device plugins.
async fn lab_without_node() -> impl std::ops::Deref<Target = Lab> {
    let lab = Lab::exclusive().await;
    lab.stop("node").await;
    lab
}
