//! A real Prometheus scrapes podwright, and then the kubelet on the same pods.

mod prometheus;
mod tolerances;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use self::prometheus::Prometheus;
use super::{Turns, claim_disk, pod, set_settings, shell};
use crate::support::{
    DEADLINE, Lab, NODE, NODE_IP, Namespace, PODWRIGHT, stdout_of, wait_until, wait_within,
};

/// What the usual dashboards and alerts read, besides the metrics whose values are compared.
const ALSO_NEEDED: &str = "kubelet_cgroup_manager_duration_seconds_bucket \
    kubelet_pleg_last_seen_seconds kubelet_pleg_relist_duration_seconds_bucket \
    kubelet_pleg_relist_interval_seconds_bucket kubelet_pod_start_duration_seconds_bucket \
    kubelet_pod_worker_duration_seconds_bucket kubelet_runtime_operations_total \
    kubelet_runtime_operations_duration_seconds_bucket kubernetes_healthcheck \
    kubernetes_healthchecks_total prober_probe_duration_seconds_bucket prober_probe_total \
    process_cpu_seconds_total process_resident_memory_bytes rest_client_requests_total \
    rest_client_request_duration_seconds_bucket storage_operation_duration_seconds_bucket";

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn prometheus_sees_the_same_as_from_the_kubelet_and_its_alerts_fire() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("monitoring").await;
    let (name, turns) = (namespace.name(), Turns { lab: &lab, namespace });
    let certificates = certificates_for_a_day(&lab).await;
    let cert_dir = format!("--cert-dir={}", certificates.path().display());
    let flags = ["--rotate-certificates", "--rotate-server-certificates", &cert_dir];
    lab.script(&[&["agent", PODWRIGHT][..], &flags].concat()).await;
    let prometheus = Prometheus::start(&lab);
    // An increase needs a sample from before the eviction.
    prometheus.wait_for_data("kubelet_evictions").await;

    let disk = tempfile::tempdir_in(lab.path("run")).expect("a folder");
    start_pods(namespace, &disk).await;
    lab.kubectl(&["delete", "persistentvolume", name, "--wait=false"]).await;
    let throttled = format!(r#"alertname="Throttled", namespace="{name}", pod="busy""#);
    for labels in [
        &throttled,
        r#"alertname="Evicted", eviction_signal="emptydirfs.limit", node="lab-node""#,
        r#"alertname="ClientCertificateExpiring""#,
        r#"alertname="ServingCertificateExpiring""#,
    ] {
        prometheus.wait_for_data(&format!(r#"ALERTS{{alertstate="firing", {labels}}}"#)).await;
    }
    // The alert on the refused pod is pending or firing, depending on how long all this took.
    let others = format!(r#"alertname!="PodwrightPodsRefused", namespace=~"{name}|""#);
    // All that have fired, since a scrape that times out ends an alert for a moment.
    let others = format!(r#"max_over_time(ALERTS{{alertstate="firing", {others}}}[1h])"#);
    let firing = prometheus.query(&others).await;
    assert_eq!(firing.len(), 4, "{firing:#?}");
    for query in [
        r#"ALERTS{alertname="PodwrightPodsRefused"}"#,
        "kubelet_pod_start_duration_seconds_count >= 4",
        "sum(kubelet_evictions) == 1",
        &format!(r#"count(prober_probe_total{{namespace="{name}", pod="probed"}}) == 2"#),
    ] {
        prometheus.wait_for_data(query).await;
    }

    // From here on the pods rest, so that both agents have the same to measure.
    assert_eq!(shell(namespace, "busy", "touch /scratch/rest").await, "");
    namespace.kubectl(&["delete", "pod", "greedy", "refused"]).await;
    wait_until_other_tests_pods_are_gone(&lab).await;
    check_health(&lab).await;
    // A pod leaves the API server before the agent hears of it.
    let here = format!("--field-selector=spec.nodeName={NODE}");
    let pods = lab.kubectl(&["get", "pods", "-A", &here, "-o=name"]).await.lines().count();
    prometheus.wait_for_scrapes().await;
    prometheus.wait_for_data(&format!("sum(kubelet_desired_pods) == {pods}")).await;
    for query in queries_about_nodes() {
        prometheus.wait_for_data(&query).await;
    }
    // A scrape that times out hides its page until the next. What stays missing is reported below.
    let (mut ours, mut our_labels) = (Vec::new(), BTreeMap::new());
    wait_within(DEADLINE, async || {
        ours = tolerances::read(&prometheus, name).await;
        our_labels = labels(&prometheus).await;
        let has_labels = ALSO_NEEDED.split_whitespace().all(|it| our_labels.contains_key(it));
        (has_labels && ours.iter().all(|samples| !samples.is_empty())).then_some(())
    })
    .await;

    // By default it would measure the claim only after one to two minutes.
    lab.script(&[&["kubelet", "--volume-stats-agg-period=2s"][..], &flags].concat()).await;
    turns.await_version(|version| !version.contains("podwright")).await;
    prometheus.wait_for_scrapes().await;
    check_health(&lab).await;
    // The kubelet takes a while to find and measure it all.
    let mut differences = vec![String::from("the comparison never ended")];
    wait_within(DEADLINE, async || {
        // The deadline may come at any `await`, so none lies between the parts of a verdict.
        let (values, kubelets) =
            (tolerances::read(&prometheus, name).await, labels(&prometheus).await);
        differences = tolerances::differences(&ours, &values);
        for metric in ALSO_NEEDED.split_whitespace() {
            let (ours, kubelets) = (our_labels.get(metric), kubelets.get(metric));
            if ours.is_none() || ours != kubelets {
                differences.push(format!("{metric}: podwright {ours:?}, kubelet {kubelets:?}"));
            }
        }
        differences.is_empty().then_some(())
    })
    .await;
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    turns.podwright().await;
    namespace.kubectl(&["delete", "pods", "--all"]).await;
}

/// A `--cert-dir` whose client and serving certificates expire tomorrow.
async fn certificates_for_a_day(lab: &Lab) -> TempDir {
    let folder = tempfile::tempdir_in(lab.path("run")).expect("a folder");
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout - \
         -subj /O=system:nodes/CN=system:node:{NODE} -CA ca.crt -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
         -addext subjectAltName=DNS:{NODE},IP:{NODE_IP}"
    );
    let mut openssl = Command::new("openssl");
    let pair = stdout_of(openssl.args(request.split(' ')).current_dir(lab.path("pki")), b"").await;
    for usage in ["client", "server"] {
        let file = folder.path().join(format!("kubelet-{usage}-current.pem"));
        fs::write(file, &pair).expect("a certificate");
    }
    folder
}

/// `busy` is throttled, `greedy` outgrows its volume, `steady` holds memory and a claim, `probed` has
/// a probe that passes and one that fails, and `refused` has a kind of volume that podwright lacks.
async fn start_pods(namespace: &Namespace, disk: &TempDir) {
    let running = |name, volumes, script: &str, more: Value| {
        let mut pod = pod(name, volumes);
        let main = &mut pod["spec"]["containers"][0];
        main["command"][2] = format!("trap exit TERM; {script}; sleep 3600 & wait").into();
        main.as_object_mut().expect("a map").extend(more.as_object().expect("a map").clone());
        pod.to_string()
    };
    let scratch = |empty_dir: Value| json!([{"name": "scratch", "emptyDir": empty_dir}]);
    let limits = |limits: Value| json!({"resources": {"limits": limits}});
    // From the node to its etcd, so that the pod's own counters rest.
    let probe = |port| json!({"tcpSocket": {"host": NODE_IP, "port": port}, "periodSeconds": 2, "timeoutSeconds": 60});
    let volumes = json!([
        {"name": "scratch", "emptyDir": {"medium": "Memory"}},
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}},
    ]);
    let fill = "dd if=/dev/zero of=/scratch/x bs=1M count=16";
    let hold = format!("{fill}; held=$(seq 1000000); seq 1000; ping -c 2 -s 9999 {NODE_IP}");
    let spin = "until [ -e /scratch/rest ]; do :; done";
    let probes = json!({"livenessProbe": probe(2379), "readinessProbe": probe(1)});
    let greedy = running("greedy", scratch(json!({"sizeLimit": "1Mi"})), fill, json!({}));
    let busy = running("busy", scratch(json!({})), spin, limits(json!({"cpu": "50m"})));
    let refused = pod("refused", json!([{"name": "flex", "flexVolume": {"driver": "test/none"}}]));
    let probed = running("probed", json!([]), "true", probes);
    namespace.apply(&[greedy, busy, probed, refused.to_string()].join("\n")).await;
    set_settings(namespace, "1").await;
    claim_disk(namespace, json!({"local": {"path": disk.path()}})).await;
    namespace.apply(&running("steady", volumes, &hold, limits(json!({"memory": "128Mi"})))).await;
    namespace.wait_for_ready("steady").await;
    wait_until("steady rests", async || {
        namespace.kubectl(&["logs", "steady"]).await.contains("packets transmitted")
    })
    .await;
}

/// They count among the node's pods and volumes.
async fn wait_until_other_tests_pods_are_gone(lab: &Lab) {
    let names = async |what, selector, field| {
        let output = format!("-o=jsonpath={{.items[*].metadata.{field}}}");
        let all = lab.kubectl(&["get", what, "-A", "--field-selector", selector, &output]).await;
        BTreeSet::from_iter(all.split_whitespace().map(String::from))
    };
    let here = format!("spec.nodeName={NODE}");
    wait_until("the pods of deleted namespaces are gone", async || {
        let deleted = names("namespaces", "status.phase=Terminating", "name").await;
        deleted.is_disjoint(&names("pods", &here, "namespace").await)
    })
    .await;
}

/// `/metrics/slis` tells of the checks that someone has asked for.
async fn check_health(lab: &Lab) {
    lab.kubectl(&["get", "--raw", &format!("/api/v1/nodes/{NODE}/proxy/healthz")]).await;
}

/// Those of our dashboard, up to the row for observers.
fn queries_about_nodes() -> Vec<String> {
    let dashboard = include_str!("../../../../../deploy/monitoring/dashboard.json");
    let dashboard = dashboard.replace("$instance", ".*");
    let dashboard = dashboard.replace("$__rate_interval", "1m").replace("$__range", "1h");
    let dashboard: Value = serde_json::from_str(&dashboard).expect("JSON");
    let panels = dashboard["panels"].as_array().expect("panels").iter();
    let panels = panels.take_while(|panel| panel["title"] != "Observers");
    let targets = panels.flat_map(|panel| panel["targets"].as_array()).flatten();
    targets.map(|target| target["expr"].as_str().expect("a query").into()).collect()
}

/// The names of each metric's labels.
async fn labels(prometheus: &Prometheus) -> BTreeMap<String, BTreeSet<String>> {
    let query = format!(r#"{{__name__=~"{}"}}"#, ALSO_NEEDED.replace(' ', "|"));
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for series in prometheus.query(&query).await.into_keys() {
        all.entry(series["__name__"].clone()).or_default().extend(series.into_keys());
    }
    all
}
