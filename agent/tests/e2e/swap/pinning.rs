//! Both agents pin a pod alike, and each takes over the other's.

use std::fs;

use podwright_core::id_set;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Turns, identity, pod, shell};
use crate::support::{Lab, NODE, Namespace, PODWRIGHT, stdout_of, wait_until};

const CHECKPOINTS: [&str; 2] =
    ["/var/lib/kubelet/cpu_manager_state", "/var/lib/kubelet/memory_manager_state"];
const SHOW: &str = "grep -h Cpus_allowed_list";
/// No other test's container runs this.
const SHARED: &str = "sleep 36015";

struct Node<'a> {
    turns: Turns<'a>,
    /// All CPUs but the last.
    reserved: String,
}

impl Node<'_> {
    async fn start(&self, agent: &[&str]) {
        let reserved = format!("--reserved-cpus={}", self.reserved);
        let flags = [
            "--cpu-manager-policy=static",
            &reserved,
            "--memory-manager-policy=Static",
            "--reserved-memory=0:memory=100Mi",
            "--topology-manager-policy=single-numa-node",
        ];
        self.turns.lab.script(&[agent, &flags].concat()).await;
        let is_ours = agent.contains(&PODWRIGHT);
        let path = "-o=jsonpath={.status.allocatable.cpu} {.status.nodeInfo.kubeletVersion}";
        wait_until("the agent offers one CPU", async || {
            let shown = self.turns.lab.kubectl(&["get", "node", NODE, path]).await;
            shown.starts_with("1 ") && shown.contains("podwright") == is_ours
        })
        .await;
    }

    /// Returns its identity. The scheduler holds it back until other tests' pods have gone.
    async fn run_pinned(&self) -> Value {
        let mut pinned = whole_cpu("pinned");
        let mut init = pinned["spec"]["containers"][0].clone();
        let other = stdout_of(Command::new("pgrep").args(["-xf", SHARED]), b"").await;
        let look = format!("{SHOW} /proc/self/status /proc/{}/status", other.trim());
        (init["name"], init["command"]) = ("init".into(), json!(["sh", "-c", look]));
        init["resources"]["limits"]["memory"] = "96Mi".into();
        let spec = &mut pinned["spec"];
        (spec["initContainers"], spec["hostPID"], spec["nodeName"]) =
            (json!([init]), true.into(), "".into());
        self.turns.namespace.apply(&pinned.to_string()).await;
        identity(&self.turns.namespace.wait_for_ready("pinned").await)
    }

    /// What a user sees, and both checkpoints but for what depends on the pod's UID.
    async fn view(&self) -> Value {
        let namespace = self.turns.namespace;
        wait_until("the other pod has left the CPU", async || {
            cpus_of(namespace, "shared").await == self.reserved
        })
        .await;
        let quota =
            "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu.max 2>/dev/null; true";
        let [cpus, memory] = checkpoints().map(|mut checkpoint| {
            let pods = checkpoint["entries"].as_object().into_iter().flat_map(|it| it.values());
            checkpoint["entries"] = pods.cloned().collect();
            checkpoint["checksum"].take();
            checkpoint
        });
        json!([
            cpus_of(namespace, "pinned").await,
            shell(namespace, "pinned", quota).await,
            cpus,
            memory
        ])
    }

    async fn rejection(&self, name: &str) -> Value {
        self.turns.namespace.apply(&whole_cpu(name).to_string()).await;
        let status = json!(self.turns.namespace.wait_for_phase(name, "Failed").await.status);
        json!([status["reason"], status["message"]])
    }
}

fn whole_cpu(name: &str) -> Value {
    let mut pod = pod(name, json!([]));
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "1", "memory": "64Mi"}});
    pod
}

async fn cpus_of(namespace: &Namespace, pod: &str) -> String {
    shell(namespace, pod, &format!("{SHOW} /proc/self/status | cut -f2")).await.trim().into()
}

fn checkpoints() -> [Value; 2] {
    let read = |path| serde_json::from_slice(&fs::read(path).ok()?).ok();
    CHECKPOINTS.map(|path| read(path).unwrap_or_default())
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pinned_pod_keeps_its_cpu_under_either_agent() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("pinning").await;
    let all = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    let mut cpus = id_set::parse(&all).unwrap();
    let last = cpus.pop_last().unwrap().to_string();
    assert!(!cpus.is_empty(), "this test needs two CPUs");
    let node =
        Node { turns: Turns { lab: &lab, namespace: &namespace }, reserved: id_set::format(&cpus) };
    let now = async || identity(&namespace.wait_for_ready("pinned").await);

    let mut shared = pod("shared", json!([]));
    shared["spec"]["containers"][0]["command"][2] =
        format!("trap exit TERM; {SHARED} & wait").into();
    namespace.apply(&shared.to_string()).await;
    let shared = identity(&namespace.wait_for_ready("shared").await);

    node.start(&["agent", PODWRIGHT]).await;
    let ours = node.run_pinned().await;
    let at_its_start = namespace.kubectl(&["logs", "pinned", "-c=init"]).await;
    let seen = Vec::from_iter(at_its_start.lines().filter_map(|line| line.split('\t').nth(1)));
    assert_eq!(seen, [&last, &node.reserved]);
    let (view, rejection) = (node.view().await, node.rejection("second").await);
    assert_eq!(view[0], last);

    node.start(&["kubelet"]).await;
    assert_eq!(node.rejection("third").await, rejection);
    // After any restart, it books the memory of the finished init container once more.
    let mut taken_over = node.view().await;
    assert_eq!(taken_over[3]["entries"][0]["main"], view[3]["entries"][0]["main"]);
    taken_over[3] = view[3].clone();
    assert_eq!((&taken_over, now().await), (&view, ours));
    namespace.kubectl(&["delete", "pod", "pinned"]).await;
    let theirs = node.run_pinned().await;
    assert_eq!(node.view().await, view);

    let written = checkpoints();
    node.start(&["agent", PODWRIGHT]).await;
    assert_eq!(node.rejection("fourth").await, rejection);
    assert_eq!((node.view().await, now().await), (view, theirs.clone()));

    lab.kill("node").await;
    CHECKPOINTS.iter().for_each(|path| fs::write(path, "damaged").unwrap());
    lab.again("node").await;
    wait_until("the checkpoints are rebuilt", async || checkpoints() == written).await;

    node.turns.podwright().await;
    wait_until("the checkpoints pin nothing", async || checkpoints()[1]["policyName"] == "None")
        .await;
    for pod in ["shared", "pinned"] {
        assert_eq!(cpus_of(&namespace, pod).await, all.trim());
    }
    assert_eq!(
        (identity(&namespace.wait_for_ready("shared").await), now().await),
        (shared, theirs)
    );
    namespace.kubectl(&["delete", "pods", "--all"]).await;
}
