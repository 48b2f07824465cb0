use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::{
    Lookup,
    test_cluster::{TestCluster, config, test_pod},
};

fn cluster() -> Arc<TestCluster> {
    let cluster = TestCluster::default();
    let map = json!({"data": {"a": "1", "b": "$(a)"}, "binaryData": {"blob": "AA=="}});
    cluster.config_maps.put("map", map);
    cluster.secrets.put("key", json!({"data": {"a": "c2VjcmV0"}}));
    cluster.secrets.put("raw", json!({"data": {"nul": "YQBi", "latin1": "6Q=="}}));
    Arc::new(cluster)
}

/// The variables of the pod's first container, as `NAME=VALUE`.
async fn vars_in(cluster: Arc<TestCluster>, pod: &Pod) -> Result<Vec<String>, String> {
    let pod_ips = ["2001:db8::7", "192.0.2.7"].map(|ip| ip.parse().unwrap());
    let references = References::new(cluster, "default");
    let env = resolve(pod, &pod.spec().containers[0], &pod_ips, &config(), &references).await;
    let env = env.map_err(|error| error.to_string())?;
    Ok(env.vars.iter().map(|(name, value)| format!("{name}={value}")).collect())
}

async fn vars(container: Value) -> Result<Vec<String>, String> {
    vars_in(cluster(), &test_pod(json!({"containers": [container]}))).await
}

fn from(source: Value) -> Value {
    json!({"env": [{"name": "V", "valueFrom": source}]})
}

#[tokio::test]
async fn later_sources_win_and_values_see_only_earlier_ones() {
    let container = json!({
        "envFrom": [
            {"configMapRef": {"name": "map"}},
            {"secretRef": {"name": "key"}},
            {"configMapRef": {"name": "map"}, "prefix": "p_"},
            {"secretRef": {"name": "none", "optional": true}},
        ],
        "env": [
            {"name": "c", "value": "$(a) $(b) $(d) $$(a)"},
            {"name": "d", "valueFrom": {"configMapKeyRef": {"name": "map", "key": "b"}}},
            {"name": "a", "value": "$(a)!"},
            {"name": "a", "valueFrom": {"secretKeyRef": {"name": "key", "key": "x", "optional": true}}},
        ],
    });
    let expected =
        ["a=secret!", "b=$(a)", "c=secret $(a) $(d) $(a)", "d=$(a)", "p_a=1", "p_b=$(a)"];
    assert_eq!(vars(container).await.unwrap(), expected);
}

#[tokio::test]
async fn a_bad_reference_is_named_and_its_value_is_not() {
    let cases = [
        ("configMap", "none", "a", r#"configmap "none" not found"#),
        ("secret", "none", "a", r#"secret "none" not found"#),
        ("configMap", "map", "blob", "couldn't find key blob in ConfigMap default/map"),
        ("secret", "key", "x", "couldn't find key x in Secret default/key"),
        ("secret", "raw", "nul", r#"the value of environment variable "V" contains a NUL byte"#),
        ("secret", "raw", "latin1", r#"the value of environment variable "V" is not valid UTF-8"#),
    ];
    for (kind, name, key, message) in cases {
        let source = json!({format!("{kind}KeyRef"): {"name": name, "key": key}});
        assert_eq!(vars(from(source)).await.unwrap_err(), message);
    }
}

#[tokio::test]
async fn an_optional_object_that_cannot_be_read_is_not_taken_for_absent() {
    let cluster = cluster();
    cluster.secrets.fail("key");
    let container = json!({"envFrom": [{"secretRef": {"name": "key", "optional": true}}]});
    let pod = test_pod(json!({"containers": [container]}));
    assert_eq!(vars_in(cluster, &pod).await.unwrap_err(), "connection refused");
}

#[tokio::test]
async fn fields_put_the_primary_address_family_first() {
    let cases = [
        ("metadata.uid", "uid-1"),
        ("metadata.labels['none']", ""),
        ("spec.nodeName", "node-1"),
        ("status.hostIP", "192.0.2.1"),
        ("status.hostIPs", "192.0.2.1,2001:db8::1"),
        ("status.podIP", "192.0.2.7"),
        ("status.podIPs", "192.0.2.7,2001:db8::7"),
    ];
    for (path, value) in cases {
        let found = vars(from(json!({"fieldRef": {"fieldPath": path}}))).await;
        assert_eq!(found.unwrap(), [format!("V={value}")], "{path}");
    }
}

#[test]
fn no_variable_holds_the_nodes_address_before_it_has_one() {
    let config = Config::new("node-1", crate::Allocatable::default());
    for (path, on_host, is_known) in [
        ("status.hostIP", false, false),
        ("status.podIPs", true, false),
        ("status.podIP", false, true),
    ] {
        let pod = test_pod(json!({"hostNetwork": on_host, "containers": []}));
        let value = downward::field(path, &pod, &[[192, 0, 2, 7].into()], &node_info(&config));
        assert_eq!(value.is_ok(), is_known, "{path}");
    }
}

#[tokio::test]
async fn resources_round_up_and_limits_default_to_the_node() {
    let cases = [
        ("limits.cpu", "0", "2"),
        ("limits.cpu", "1m", "1250"),
        ("requests.cpu", "1", "0"),
        ("limits.memory", "1Mi", "1024"),
        ("requests.memory", "1Ki", "2"),
    ];
    for (resource, divisor, value) in cases {
        let mut container =
            from(json!({"resourceFieldRef": {"resource": resource, "divisor": divisor}}));
        container["resources"] =
            json!({"limits": {"cpu": "1250m"}, "requests": {"memory": "1025"}});
        assert_eq!(vars(container).await.unwrap(), [format!("V={value}")], "{resource}");
    }
}

#[tokio::test]
async fn services_are_linked_within_a_namespace_and_the_api_always() {
    let service = |namespace, name, ip| {
        let ports = json!([{"name": "dns-udp", "port": 53, "protocol": "UDP"}]);
        json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"clusterIP": ip, "ports": ports}})
    };
    let cluster = cluster();
    let services = [
        service("default", "kubernetes", "192.0.2.2"),
        service("default", "my-db", "2001:db8::3"),
        service("default", "headless", "None"),
        service("other", "hidden", "192.0.2.4"),
    ];
    cluster.services.put("", json!(services));
    let container = json!({"env": [{"name": "URL", "value": "$(KUBERNETES_PORT)"}]});

    let linked = vars_in(cluster.clone(), &test_pod(json!({"containers": [container]}))).await;
    let expected = [
        "MY_DB_PORT=udp://[2001:db8::3]:53",
        "MY_DB_PORT_53_UDP=udp://[2001:db8::3]:53",
        "MY_DB_PORT_53_UDP_ADDR=2001:db8::3",
        "MY_DB_PORT_53_UDP_PORT=53",
        "MY_DB_PORT_53_UDP_PROTO=udp",
        "MY_DB_SERVICE_HOST=2001:db8::3",
        "MY_DB_SERVICE_PORT=53",
        "MY_DB_SERVICE_PORT_DNS_UDP=53",
        "URL=udp://192.0.2.2:53",
    ];
    assert_eq!(linked.unwrap()[8..], expected);

    let pod = test_pod(json!({"containers": [container], "enableServiceLinks": false}));
    assert_eq!(vars_in(cluster, &pod).await.unwrap()[8..], ["URL=udp://192.0.2.2:53"]);
}

#[tokio::test]
async fn only_a_static_pod_starts_without_the_services() {
    let cluster = cluster();
    let mut pod = test_pod(json!({"containers": [{}]}));
    cluster.services.fail("");
    let error = vars_in(cluster.clone(), &pod).await.unwrap_err();
    assert_eq!(error, "services have not yet been read at least once, cannot construct envvars");

    cluster.services.set("", Lookup::Pending);
    pod.metadata.annotations = Some([("kubernetes.io/config.source".into(), "file".into())].into());
    assert_eq!(vars_in(cluster, &pod).await, Ok(Vec::new()));
}

#[tokio::test]
async fn runaway_expansion_is_refused() {
    let doubling = |times: usize| {
        let mut env = vec![json!({"name": "A", "value": "x"})];
        env.resize(times + 1, json!({"name": "A", "value": "$(A)$(A)"}));
        env
    };
    let in_args = json!({"env": doubling(16), "args": vec!["$(A)"; 1000]});
    for container in [json!({"env": doubling(64)}), in_args] {
        let error = vars(container).await.unwrap_err();
        assert_eq!(error, "the environment, command and arguments exceed 8 MiB");
    }
}
