//! The runtimes, against the contract of `Runtime`.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Toleration;
use pod_manager::runtime::contract::{Contract, Violation};
use runtime_cri::CriRuntime;
use runtime_process::{ProcessRuntime, TAINT_KEY};

use crate::support::{BUSYBOX, CONTAINERD, Lab, PODWRIGHT};

#[tokio::test]
async fn the_process_runtime_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    // Longer than the path of a socket may be.
    let state_dir = folder.path().join("long".repeat(30));
    let mut config = runtime_process::Config::new(&state_dir);
    config.supervisor = PODWRIGHT.into();
    let connect = move || Arc::new(ProcessRuntime::new(config.clone())) as _;
    let contract = Contract::new(connect, "none", folder.path()).with_spec(|spec| {
        spec.host_pid = Some(true);
        spec.tolerations =
            Some(vec![Toleration { key: Some(TAINT_KEY.into()), ..Default::default() }]);
    });
    assert_eq!(contract.run().await, []);
    assert_eq!(std::fs::read_dir(state_dir).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_cri_runtime_keeps_the_contract() {
    let lab = Lab::exclusive().await;
    // It would take the suite's pods for leftovers.
    lab.stop("node").await;
    let folder = tempfile::tempdir().unwrap();
    let mut config = runtime_cri::Config::new(CONTAINERD).unwrap();
    config.linux.cgroup_root = std::env::var("LAB_CGROUP").unwrap();
    let connect = move || Arc::new(CriRuntime::new(config.clone())) as _;
    let contract = Contract::new(connect, BUSYBOX, folder.path());

    // At an exit, containerd before 1.6.22 may close a pipe that still holds output, and logs that
    // it has. No client can prevent it, so such a run does not count. The last run always counts.
    for runs_left in (0..4).rev() {
        let violations = contract.run().await;
        let log = std::fs::read_to_string(lab.path("log/containerd.log")).unwrap();
        let log = log.replace('\\', "");
        // Both name it as `stdout of container "ID"`.
        let was_cut = |violation: &Violation| {
            let text = violation.to_string();
            text.split(": ").nth(1).is_some_and(|it| log.contains(&format!("Failed to pipe {it}")))
        };
        if runs_left == 0 || violations.is_empty() || !violations.iter().all(was_cut) {
            return assert_eq!(violations, []);
        }
    }
}
