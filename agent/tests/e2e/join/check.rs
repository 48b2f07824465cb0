//! `podwright check`.

use std::{fs, net::TcpListener, path::Path};

use serde_json::json;
use tokio::process::Command;

use super::newcomer::Newcomer;
use crate::support::{Lab, NODE, NODE_IP, PODWRIGHT, output_of, pod_with, wait_until};

pub(crate) struct Report(pub(crate) String);

impl Report {
    /// It fails exactly if it reports a problem.
    async fn of(command: &mut Command) -> Self {
        let output = output_of(command, b"").await;
        let [report, errors] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).expect("text"));
        let failure = usize::from(report.contains("PROBLEM"));
        let seen = (output.status.code(), errors.lines().count());
        assert_eq!(seen, (Some(failure as i32), failure), "{report}{errors}");
        Self(report)
    }

    /// With the flags of the lab's node, and then these.
    pub(crate) async fn of_node(lab: &Lab, more: &[&str]) -> Self {
        let mut check = Command::new(PODWRIGHT);
        check.args(["check", "--config=kubelet.yaml", "--kubeconfig=node.kubeconfig"]);
        check.args(["--hostname-override", NODE, "--node-ip", NODE_IP]).args(more);
        Self::of(check.current_dir(lab.path(""))).await
    }

    /// There is one problem for each of these texts, and no other.
    #[track_caller]
    pub(crate) fn assert_problems(&self, expected: &[&str]) {
        let problems: Vec<_> = self.0.lines().filter(|line| line.starts_with("PROBLEM")).collect();
        let are_named = problems.iter().zip(expected).all(|(line, text)| line.contains(text));
        assert!(problems.len() == expected.len() && are_named, "{}", self.0);
    }
}

fn count_files(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| 1 + count_files(&entry.path())).sum()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_node_that_works_has_no_problem_while_its_agent_runs() {
    // Other tests leave rejected manifests about.
    let lab = Lab::exclusive().await;
    let report = Report::of_node(&lab, &["--rotate-certificates"]).await;
    report.assert_problems(&[]);
    for line in ["rights of the node lab-node", "containerd", "10250 is in use", "takeover"] {
        assert!(report.0.contains(line), "{}", report.0);
    }
    let report = Report::of_node(&lab, &["--cgroup-driver=systemd"]).await;
    let is_containerd_1 = report.0.contains("containerd 1.");
    assert_eq!(report.0.contains("containerd's is cgroupfs"), is_containerd_1, "{}", report.0);
    Report::of_node(&lab, &["--hostname-override=another"])
        .await
        .assert_problems(&["system:node:lab-node may not list/watch nodes"]);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn every_problem_is_reported_at_once_and_nothing_is_changed() {
    let lab = Lab::shared().await;
    let folder = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let container = json!({"name": "main", "image": "a"});
    let spec = json!({"containers": [container], "volumes": [{"name": "v", "gitRepo": {}}]});
    fs::write(folder.path().join("a.json"), pod_with("a", spec).to_string()).unwrap();
    fs::write(folder.path().join("b.yaml"), "kind: [").unwrap();
    let flags = format!(
        "--max-pods=many --runonce --root-dir={0}/root --cert-dir={0}/b.yaml/pki \
         --client-ca-file={0}/a.json --port={1} --healthz-port=0 --pod-manifest-path={0} \
         --container-runtime-endpoint={0}/dead.sock --enforce-node-allocatable=pods,kube-reserved \
         --kube-reserved-cgroup=/no-such-cgroup",
        folder.path().display(),
        taken.local_addr().unwrap().port(),
    );
    Report::of_node(&lab, &Vec::from_iter(flags.split(' '))).await.assert_problems(&[
        "--max-pods",
        "--runonce",
        "change --cert-dir",
        "a.json holds no certificate",
        "Address already in use",
        "dead.sock",
        "/no-such-cgroup does not exist",
        "b.yaml",
        "gitRepo",
    ]);
    assert_eq!(count_files(folder.path()), 2);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn credentials_are_tried_and_no_certificate_is_asked_for() {
    let lab = Lab::shared().await;
    let node = Newcomer::new(&lab, "tested");
    let check = async || {
        let mut check = Command::from(node.command("check"));
        Report::of(check.arg("--bootstrap-kubeconfig=bootstrap.conf")).await
    };
    check().await.assert_problems(&["nor can --bootstrap-kubeconfig replace it"]);
    node.write_certificate(-7200, -3600);
    check().await.assert_problems(&["the client certificate expired at"]);
    node.write_kubeconfig("bootstrap.conf", json!({"token": node.token()}));
    check().await.assert_problems(&["does not accept the credentials"]);

    node.admit().await;
    let before = count_files(&node.path(""));
    wait_until("the token passes", async || !check().await.0.contains("PROBLEM")).await;
    assert_eq!((count_files(&node.path("")), node.requests().await.len()), (before, 0));
}

#[tokio::test]
#[ignore = "needs the lab's kubelet and kubeadm: run scripts/test"]
async fn the_kubelets_flags_and_kubeadms_file_are_all_known() {
    let lab = Lab::shared().await;
    let help = output_of(Command::new("kubelet").arg("--help"), b"").await.stdout;
    let help = String::from_utf8(help).unwrap();
    let flags = help.lines().filter_map(|line| line.split_whitespace().next());
    let flags = flags.filter(|word| word.starts_with("--") && *word != "--version");
    let flags: Vec<_> = flags.collect();
    assert!(flags.len() > 100, "{help}");
    for flag in flags {
        let mut run = Command::new(PODWRIGHT);
        let parsed = output_of(run.args(["check", &format!("{flag}=1"), "--help"]), b"").await;
        assert!(parsed.status.success(), "{}", String::from_utf8_lossy(&parsed.stderr));
    }

    let print = ["config", "print", "init-defaults", "--component-configs=KubeletConfiguration"];
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, output_of(Command::new("kubeadm").args(print), b"").await.stdout).unwrap();
    let config = format!("--config={}", file.path().display());
    let report =
        Report::of_node(&lab, &[&config, "--fail-swap-on=false", "--cgroup-driver=cgroupfs"]).await;
    let about_config: Vec<_> =
        report.0.lines().filter(|line| line[8..].starts_with("config")).collect();
    assert!(matches!(about_config[..], [line] if line.starts_with("ok")), "{}", report.0);
}
