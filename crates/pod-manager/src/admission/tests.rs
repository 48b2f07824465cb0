use k8s_openapi::api::core::v1::Node;
use podwright_core::resources::{self, qos_class};
use podwright_resources::Capacity;
use serde_json::{Value, json};

use super::*;
use crate::test_cluster::{self, test_pod};

fn admit(allocators: &Allocators, spec: Value) -> Result<Reservation, Rejection> {
    let node: Node = serde_json::from_value(json!({
        "metadata": {"name": "edge", "labels": {"zone": "a", "cores": "4"}},
        "spec": {"taints": [{"key": "slow", "effect": "NoSchedule"}]},
        "status": {"allocatable": {"example.com/dongle": "1"}},
    }))
    .unwrap();
    let allowed = ["kernel/msg*".into(), "vm.*".into()];
    let admitted = super::admit(allocators, &Request::new(&test_pod(spec), &node), &allowed);
    admitted.map(|(reservation, _)| reservation)
}

fn allocators() -> Allocators {
    let mut offered = test_cluster::config().allocatable();
    (offered.ephemeral_storage, offered.pods) = (1 << 30, 3);
    Allocators::new(Capacity::new(offered, offered))
}

fn rejection(spec: Value) -> Option<Rejection> {
    admit(&allocators(), spec).err()
}

fn asking(requests: Value) -> Value {
    json!({"name": "c", "resources": {"requests": requests}})
}

#[test]
fn classes_quality_of_service() {
    let class = |resources: &[Value]| {
        let containers: Vec<_> =
            resources.iter().map(|r| json!({"name": "c", "resources": r})).collect();
        qos_class(&test_pod(json!({"containers": containers})))
    };
    let exact = json!({
        "requests": {"cpu": "1", "memory": "1Gi"},
        "limits": {"cpu": "1000m", "memory": "1024Mi"},
    });
    assert_eq!(class(&[json!({"requests": {"cpu": "0", "ephemeral-storage": "1"}})]), "BestEffort");
    assert_eq!(class(&[exact.clone(), json!({})]), "Burstable");
    assert_eq!(class(&[exact]), "Guaranteed");
}

#[test]
fn a_dropped_reservation_makes_room() {
    let allocators = allocators();
    let spec = json!({"containers": [asking(json!({"cpu": "1500m"}))]});
    let first = admit(&allocators, spec.clone()).unwrap();
    let message =
        "Node didn't have enough resource: cpu, requested: 1500, used: 1500, capacity: 2000";
    assert_eq!(admit(&allocators, spec.clone()).unwrap_err(), Rejection::new("OutOfcpu", message));
    drop(first);
    assert!(admit(&allocators, spec).is_ok());
}

#[test]
fn adopted_pods_count_even_past_capacity() {
    let allocators = allocators();
    let huge = test_pod(json!({"containers": [asking(json!({"memory": "1e99"}))]}));
    let mut held = vec![allocators.restore(&huge), allocators.restore(&huge)];
    held.push(admit(&allocators, json!({"containers": []})).unwrap());
    assert_eq!(admit(&allocators, json!({"containers": []})).unwrap_err().reason, "OutOfpods");
    held.clear();
    assert!(admit(&allocators, json!({"containers": [asking(json!({"memory": "1Gi"}))]})).is_ok());
}

#[test]
fn an_init_container_runs_beside_only_the_sidecars_before_it() {
    let cpu = |amount: &str| asking(json!({"cpu": amount}));
    let mut sidecar = cpu("1");
    sidecar["restartPolicy"] = "Always".into();
    let peak = |init: [&Value; 2]| {
        let spec =
            json!({"initContainers": init, "containers": [cpu("2")], "overhead": {"cpu": "1m"}});
        resources::peak_requests(&test_pod(spec))["cpu"]
    };
    assert_eq!(peak([&sidecar, &cpu("5")]), 6001);
    assert_eq!(peak([&cpu("5"), &sidecar]), 5001);
    assert_eq!(peak([&cpu("1"), &sidecar]), 3001);
}

#[test]
fn counts_only_the_extended_resources_that_the_node_lists() {
    let two = |name: &str| rejection(json!({"containers": [asking(json!({name: "2"}))]}));
    assert_eq!(two("example.com/dongle").unwrap().reason, "OutOfexample.com/dongle");
    assert_eq!(two("example.com/licence"), None);
}

#[test]
fn host_ports_clash_by_protocol_and_address() {
    let allocators = allocators();
    let bind = |address: &str, protocol: &str| {
        let port =
            json!({"containerPort": 1, "hostPort": 80, "hostIP": address, "protocol": protocol});
        admit(&allocators, json!({"containers": [{"name": "c", "ports": [port]}]}))
    };
    let held = bind("127.0.0.1", "").unwrap();
    assert!(bind("127.0.0.2", "TCP").is_ok() && bind("", "UDP").is_ok());
    assert_eq!(bind("127.0.0.1", "TCP").unwrap_err().reason, "NodePorts");
    assert_eq!(bind("", "TCP").unwrap_err().reason, "NodePorts");
    drop(held);
    let _everywhere = bind("", "TCP").unwrap();
    assert_eq!(bind("127.0.0.2", "TCP").unwrap_err().reason, "NodePorts");
}

#[test]
fn affinity_is_tested_after_the_counted_resources_and_before_the_ports() {
    let allocators = allocators();
    let admit = |cpu: &str, zone: &str| {
        let mut container = asking(json!({"cpu": cpu}));
        container["ports"] = json!([{"containerPort": 1, "hostPort": 80}]);
        admit(&allocators, json!({"containers": [container], "nodeSelector": {"zone": zone}}))
    };
    let _held = admit("1", "a").unwrap();
    let rejections = [admit("2", "b"), admit("1", "b"), admit("1", "a")];
    assert_eq!(
        rejections.map(|it| it.unwrap_err().reason),
        ["OutOfcpu", "NodeAffinity", "NodePorts"]
    );
}

#[test]
fn matches_selectors_affinity_and_os() {
    let fits = |terms: Value| {
        let required = json!({"nodeSelectorTerms": terms});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": required});
        rejection(json!({"containers": [], "affinity": {"nodeAffinity": affinity}})).is_none()
    };
    let label = |key: &str, operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    assert!(fits(json!([label("zone", "In", &["b"]), label("cores", "Gt", &["3"])])));
    assert!(fits(json!([label("gpu", "NotIn", &["yes"])])));
    assert!(!fits(json!([{}, label("cores", "Lt", &["4"]), label("zone", "DoesNotExist", &[])])));
    let name = json!({"key": "metadata.name", "operator": "In", "values": ["edge"]});
    assert!(fits(json!([{"matchFields": [name]}])));

    assert_eq!(
        rejection(json!({"containers": [], "nodeSelector": {"zone": "b"}})).unwrap().message,
        "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"
    );
    let windows = json!({"containers": [], "os": {"name": "windows"}});
    assert_eq!(rejection(windows).unwrap().reason, "PodOSNotSupported");
}

#[test]
fn a_no_execute_taint_needs_a_toleration() {
    let taints = json!([{"key": "k", "value": "v", "effect": "NoExecute"}]);
    let node: Node = serde_json::from_value(json!({"spec": {"taints": taints}})).unwrap();
    let tolerated = |toleration: Value| {
        let pod = test_pod(json!({"containers": [], "tolerations": [toleration]}));
        placement::check_taints(&pod, &node).is_ok()
    };
    assert!(tolerated(json!({"operator": "Exists"})));
    assert!(tolerated(json!({"key": "k", "value": "v"})));
    assert!(!tolerated(json!({"key": "k", "value": "w"})));
    assert!(!tolerated(json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"})));
}

#[test]
fn forbids_sysctls_that_reach_outside_the_pod() {
    let problem = |name: &str, host: bool| {
        let context = json!({"sysctls": [{"name": name, "value": "1"}]});
        rejection(json!({"containers": [], "hostNetwork": host, "securityContext": context}))
            .map(|rejection| rejection.message.replace("forbidden sysctl: ", ""))
    };
    assert_eq!(problem("net/ipv4/tcp_syncookies", false), None);
    assert_eq!(problem("kernel.msgmax", true), None);
    assert_eq!(problem("kernel.sem", false).unwrap(), r#""kernel.sem" not allowlisted"#);
    assert_eq!(problem("vm.swappiness", false).unwrap(), r#""vm.swappiness" not allowlisted"#);
    assert_eq!(
        problem("net.ipv4.tcp_rmem", true).unwrap(),
        r#""net.ipv4.tcp_rmem" not allowed with host Net enabled"#
    );
}

#[test]
fn a_sysctl_is_safe_from_the_kernel_that_gave_each_pod_its_own() {
    let is_safe = |name: &str, release| {
        let context = json!({"sysctls": [{"name": name, "value": "1"}]});
        let pod = test_pod(json!({"containers": [], "securityContext": context}));
        security::check_sysctls(&pod, &[], release).is_ok()
    };
    let releases: [fn() -> String; 4] =
        [String::new, || "4.9.0-19-amd64".into(), || "4.15-rc1".into(), || "6.1.0\n".into()];
    for (name, expected) in [
        ("net.ipv4.tcp_syncookies", [true; 4]),
        ("net.ipv4.tcp_notsent_lowat", [false, true, true, true]),
        ("net.ipv4.tcp_slow_start_after_idle", [false, false, true, true]),
    ] {
        assert_eq!(releases.map(|release| is_safe(name, release)), expected, "{name}");
    }
}

#[test]
fn an_app_armor_profile_needs_app_armor() {
    let confined = |kind: &str| {
        let context = json!({"appArmorProfile": {"type": kind}});
        test_pod(json!({"containers": [{"name": "c", "securityContext": context}]}))
    };
    assert!(security::check_app_armor(&confined("RuntimeDefault"), || false).is_err());
    assert!(security::check_app_armor(&confined("RuntimeDefault"), || true).is_ok());
    assert!(security::check_app_armor(&confined("Unconfined"), || false).is_ok());
}
