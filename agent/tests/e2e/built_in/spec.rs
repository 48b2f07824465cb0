//! The defaults are at least as tight as containerd's.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use super::{Node, named};
use crate::support::{Lab, container_id, ctr, pod_with};

/// The system calls that containerd has allowed since its version 1.6.
const SINCE_1_6: &str = "cachestat fchmodat2 futex_requeue futex_wait futex_wake getxattrat \
    listmount listxattrat map_shadow_stack mseal name_to_handle_at process_vm_readv \
    process_vm_writev removexattrat setxattrat statmount uretprobe";
/// Those that it allows only on the architectures that have them.
const OF_OTHER_MACHINES: &str = "arch_prctl arm_fadvise64_64 arm_sync_file_range breakpoint \
    cacheflush modify_ldt riscv_flush_icache riscv_hwprobe set_tls swapcontext sync_file_range2";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn words(list: &Value) -> BTreeSet<&str> {
    items(list).filter_map(Value::as_str).collect()
}

/// Each call that a filter allows, with its conditions.
fn allowed(spec: &Value) -> BTreeSet<(&str, String)> {
    let filter = &spec["linux"]["seccomp"];
    assert_eq!(filter["defaultAction"], "SCMP_ACT_ERRNO");
    let rules = items(&filter["syscalls"]).filter(|rule| rule["action"] == "SCMP_ACT_ALLOW");
    let of_rule = |rule| {
        let condition = |it: &Value| format!("{} {} {}", it["index"], it["op"], it["value"]);
        let rule: &Value = rule;
        let conditions: String = items(&rule["args"]).map(condition).collect();
        words(&rule["names"]).into_iter().map(move |name| (name, conditions.clone()))
    };
    rules.flat_map(of_rule).collect()
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_container_gets_no_more_than_under_containerd() {
    let (lab, mut node) = (Lab::exclusive().await, Node::new("compared", 5));
    let spec = json!({
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 0,
        "containers": [named("main", "echo up; sleep 999")],
    });
    let namespace = lab.namespace("compared").await;
    let id = container_id(&namespace.start(&pod_with("compared", spec.clone())).await);
    let theirs: Value = serde_json::from_str(&ctr(&["containers", "info", &id]).await).unwrap();
    let theirs = &theirs["Spec"];
    lab.stop("node").await;
    node.host.add_pod("compared", spec);
    node.start(&[]);
    node.host.await_line("main", "up").await;
    let bundle = node.record("main", "container.json").await["bundle"].take();
    let ours = fs::read(format!("{}/config.json", bundle.as_str().unwrap())).unwrap();
    let ours: &Value = &serde_json::from_slice(&ours).unwrap();
    node.empty(&[]).await;

    let both = |pointer: &str| [ours, theirs].map(|it| it.pointer(pointer).unwrap_or(&Value::Null));
    for set in ["bounding", "effective", "permitted", "inheritable", "ambient"] {
        let [ours, theirs] = both(&format!("/process/capabilities/{set}")).map(words);
        assert_eq!(ours, theirs, "{set}");
    }
    for pointer in ["/linux/maskedPaths", "/linux/readonlyPaths"] {
        let [ours, theirs] = both(pointer).map(words);
        assert!(!theirs.is_empty() && ours.is_superset(&theirs), "{pointer}: {ours:?}");
    }
    for pointer in ["/process/user", "/process/oomScoreAdj", "/linux/resources/devices"] {
        let [ours, theirs] = both(pointer);
        assert_eq!(ours, theirs, "{pointer}");
    }
    assert_eq!(ours["linux"]["devices"], json!([]));
    let kinds = |list| BTreeSet::from_iter(items(list).filter_map(|it| it["type"].as_str()));
    let [our_kinds, their_kinds] = both("/linux/namespaces").map(kinds);
    assert_eq!(our_kinds, their_kinds);

    let [our_mounts, their_mounts] = both("/mounts").map(|list| Vec::from_iter(items(list)));
    assert_eq!(our_mounts.len(), their_mounts.len());
    for mount in their_mounts {
        let ours = our_mounts.iter().find(|it| it["destination"] == mount["destination"]).unwrap();
        assert_eq!(ours["type"], mount["type"]);
        assert!(words(&ours["options"]).is_superset(&words(&mount["options"])), "{ours} {mount}");
    }

    let theirs = allowed(theirs);
    let is_excused =
        |name| [SINCE_1_6, OF_OTHER_MACHINES].join(" ").split(' ').any(|it| it == name);
    let is_wider = |(name, _): &(&str, String)| !theirs.contains(&(*name, String::new()));
    let ours = allowed(ours);
    let wider = ours.difference(&theirs).filter(|it| is_wider(it) && !is_excused(it.0));
    let wider = Vec::from_iter(wider);
    assert!(wider.is_empty(), "{wider:?}");
}
