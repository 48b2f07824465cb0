//! What is refused, and in which words.

use super::*;

fn problem(pointer: &str, value: Value) -> String {
    let mut marker = idle();
    *marker.pointer_mut(pointer).unwrap() = value;
    let marker = Marker::new(&marker);
    assert_eq!(marker.problem.is_some(), marker.probes.is_none());
    marker.problem.unwrap_or_default()
}

#[test]
fn each_mistake_is_named_by_its_field() {
    let valid = idle()["spec"]["probes"][0].clone();
    let mut renamed = valid.clone();
    renamed["name"] = "other".into();
    let cases = json!([
        ["", null, "spec: invalid type"],
        ["/selector", null, "spec.selector: is empty"],
        ["/selector", {"matchLabels": {}}, "spec.selector: is empty"],
        ["/selector", {"matchExpressions": [{"key": "a", "operator": "Is"}]}, "[0].operator"],
        ["/probes", [], "spec.probes: must have 1 to 16"],
        ["/probes", vec![valid.clone(); 17], "spec.probes: must have 1 to 16"],
        ["/probes", [valid, valid], "spec.probes[1].name: is used twice"],
        ["/probes", [valid, renamed], "spec.probes[1].podConditionType: Idle is used twice"],
        ["/probes/0/name", "", "spec.probes[0].name"],
        ["/probes/0/containerName", "", "spec.probes[0].containerName"],
        ["/probes/0/podConditionType", "Ready", "Ready belongs to the kubelet"],
        ["/probes/0/podConditionType", "a b", "podConditionType: the name in \"a b\""],
        ["/probes/0/probe", {}, "probe: must have exactly one"],
        ["/probes/0/probe", {"grpc": {"port": 1}, "tcpSocket": {"port": 1}}, "exactly one"],
        ["/probes/0/probe/exec", {}, "probe.exec.command"],
        ["/probes/0/probe", {"httpGet": {"port": 1, "host": "localhost"}}, "probe.httpGet.host"],
        ["/probes/0/probe", {"tcpSocket": {"port": 1, "host": "::1"}}, "probe.tcpSocket.host"],
        ["/probes/0/probe", {"httpGet": {"port": 1, "scheme": "FTP"}}, "probe.httpGet.scheme"],
        ["/probes/0/probe", {"httpGet": {"port": 1, "httpHeaders": [{"name": "A", "value": "\n"}]}}, "httpHeaders[0]"],
        ["/probes/0/probe", {"grpc": {"port": 65536}}, "probe.grpc.port"],
        ["/probes/0/probe", {"grpc": {"port": 1}, "timeoutSeconds": 61}, "at most 60"],
        ["/probes/0/probe", {"grpc": {"port": 1}, "terminationGracePeriodSeconds": 1}, "never stops"],
        ["/probes/0/probe/periodSeconds", -1, "probe.periodSeconds: must not be negative"],
        ["/probes/0/probe/periodSeconds", 1_i64 << 40, "expected i32"],
        ["/probes/0/markerPolicy/0/state", "Unknown", "unknown variant `Unknown`"],
        ["/probes/0/markerPolicy/0/state", "Failed", "markerPolicy[1].state: is used twice"],
        ["/probes/0/markerPolicy/1/labels", {}, "markerPolicy[1]: has no labels"],
        ["/probes/0/markerPolicy/1/labels", {"a": "b c"}, "markerPolicy[1].labels: the value of a"],
        ["/probes/0/markerPolicy/0/annotations", {"a": "x".repeat(4096)}, "more than 4096 bytes"],
        ["/probes/0/markerPolicy/0/annotations", {managed::ANNOTATION: ""}, "is reserved"],
        ["/probes/0/markerPolicy/0/annotations", {"container.apparmor.security.beta.kubernetes.io/main": "unconfined"}, "is reserved"],
        ["/probes/0/probe/exec/command", ["sh", "-c", "x".repeat(8192)], "probe: has more than 8192 bytes"],
    ]);
    for case in cases.as_array().unwrap() {
        let found = problem(&format!("/spec{}", case[0].as_str().unwrap()), case[1].clone());
        assert!(found.contains(case[2].as_str().unwrap()), "{case}: {found:?}");
    }
    assert_eq!(problem("/spec/probes/0/markerPolicy", json!([])), "");
    assert_eq!(problem("/spec/probes/0/probe", json!({"httpGet": {"port": "web"}})), "");
}

#[test]
fn a_deletion_cost_is_one_that_the_api_server_takes() {
    let problem = |cost: &&str| {
        let annotations = json!({"controller.kubernetes.io/pod-deletion-cost": cost});
        problem("/spec/probes/0/markerPolicy/0/annotations", annotations)
    };
    for cost in &["0", "10", "-10", "-08", "2147483647"] {
        assert_eq!(problem(cost), "", "{cost}");
    }
    for cost in &["", "low", "+10", "08", "1.5", "2147483648"] {
        assert!(problem(cost).contains("must be a 32-bit integer"), "{cost}");
    }
}

#[test]
fn the_admission_policy_guards_the_same_conditions() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/markers/policy.yaml");
    let policy = std::fs::read_to_string(path).unwrap();
    let list = policy.split_once("name: kubeletConditions").unwrap().1.split_once(']').unwrap().0;
    let names: Vec<_> = list.split('\'').skip(1).step_by(2).collect();
    assert_eq!(names, validate::KUBELET_CONDITIONS);
}
