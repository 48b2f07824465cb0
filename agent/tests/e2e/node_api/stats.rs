//! The node's figures. The stock kubelet passes all but the last test, as it answers an unknown
//! path with 404 whoever asks.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::access::{bearer, call, token_with_get};
use crate::support::{BUSYBOX, Lab, NODE, Namespace, wait_for, wait_until};

const MIB: u64 = 1 << 20;

/// Starts the pod `app`, whose container `main` fills its layer, volumes and log, and `busy` spins.
async fn start(namespace: &Namespace) {
    let fill = "fill() { dd if=/dev/zero of=$1/x bs=1M count=$2; }; fill /tmp 3; fill /disk 2; \
                fill /memory 1; seq 1000; exec sleep 999";
    let main = json!({
        "name": "main", "image": BUSYBOX, "command": ["sh", "-c", fill],
        "resources": {"limits": {"memory": "64Mi"}},
        "volumeMounts": [{"name": "disk", "mountPath": "/disk"}, {"name": "memory", "mountPath": "/memory"}],
    });
    let busy = json!({
        "name": "busy", "image": BUSYBOX, "command": ["sh", "-c", "while :; do :; done"],
        "resources": {"limits": {"cpu": "50m"}},
    });
    let spec = json!({
        "terminationGracePeriodSeconds": 1,
        "initContainers": [{"name": "done", "image": BUSYBOX, "command": ["true"]}],
        "containers": [main, busy],
        "volumes": [{"name": "disk", "emptyDir": {}}, {"name": "memory", "emptyDir": {"medium": "Memory"}}],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
    namespace.apply(&pod.to_string()).await;
    namespace.wait_for_ready("app").await;
}

async fn get(lab: &Lab, path: &str) -> String {
    lab.kubectl(&["get", "--raw", &format!("/api/v1/nodes/{NODE}/proxy/{path}")]).await
}

/// The node's part of a summary, and that of the namespace's pod.
async fn summary(lab: &Lab, namespace: &Namespace, query: &str) -> Option<(Value, Value)> {
    let all: Value =
        serde_json::from_str(&get(lab, &format!("stats/summary{query}")).await).expect("JSON");
    let pod =
        all["pods"].as_array()?.iter().find(|it| it["podRef"]["namespace"] == namespace.name());
    Some((all["node"].clone(), pod?.clone()))
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

fn number(value: &Value, pointer: &str) -> u64 {
    let found = value.pointer(pointer).and_then(Value::as_u64);
    found.unwrap_or_else(|| panic!("no {pointer} in {value:#}"))
}

/// Each series with its value and its time. Fails on a line that Prometheus would refuse.
fn samples(page: &str) -> BTreeMap<String, (f64, Option<i64>)> {
    let mut all = BTreeMap::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let end = line.rfind('}').map_or_else(|| line.find(' ').expect(line), |brace| brace + 1);
        let mut numbers = line[end..].split_whitespace();
        let value = numbers.next().and_then(|value| value.parse().ok()).expect(line);
        let time = numbers.next().map(|time| time.parse().expect(line));
        assert!(all.insert(line[..end].to_owned(), (value, time)).is_none(), "twice: {line}");
    }
    all
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_summary_shows_what_a_pod_uses() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("summary").await;
    start(&namespace).await;
    // Volumes are walked only once a minute, so not before they are full.
    wait_until("the files are written", async || {
        namespace.kubectl(&["logs", "app", "-c", "main"]).await.ends_with("1000\n")
    })
    .await;
    let (node, pod) = wait_for("the layer and the volumes are measured", async || {
        summary(&lab, &namespace, "").await.filter(|(_, pod)| {
            named(&pod["containers"], "main")["rootfs"]["usedBytes"].as_u64() >= Some(3 * MIB)
                && named(&pod["volume"], "memory")["usedBytes"] == MIB
                && named(&pod["containers"], "busy")["cpu"]["usageNanoCores"].as_u64() > Some(0)
        })
    })
    .await;

    let [main, busy] = ["main", "busy"].map(|name| named(&pod["containers"], name));
    assert_eq!(pod["containers"].as_array().unwrap().len(), 2, "{pod:#}");
    assert_eq!(
        number(main, "/memory/workingSetBytes") + number(main, "/memory/availableBytes"),
        64 * MIB
    );
    assert!(number(main, "/memory/workingSetBytes") >= MIB, "{main:#}");
    assert!(number(main, "/logs/usedBytes") > 30_000, "{main:#}");
    assert!(number(busy, "/cpu/usageNanoCores") < 500_000_000, "{busy:#}");
    assert_eq!(number(named(&pod["volume"], "disk"), "/usedBytes") / MIB, 2);
    assert_eq!(number(&pod, "/ephemeral-storage/usedBytes") / MIB, 5);
    assert_eq!((&pod["network"]["name"], &node["nodeName"]), (&json!("eth0"), &json!(NODE)));
    assert_eq!(number(&pod, "/process_stats/process_count"), 2);
    assert_eq!(number(main, "/logs/inodesUsed"), 1);
    for part in [&node, &pod, main] {
        assert!(part["swap"]["swapUsageBytes"].is_u64(), "{part:#}");
    }
    let all_pods = named(&node["systemContainers"], "pods");
    for (part, pointers) in [
        (all_pods, "/cpu/usageCoreNanoSeconds /memory/workingSetBytes /memory/availableBytes"),
        (&pod, "/cpu/usageCoreNanoSeconds /memory/workingSetBytes"),
        (&node, "/cpu/usageNanoCores /memory/availableBytes /fs/usedBytes /rlimit/curproc"),
        (&node, "/runtime/imageFs/usedBytes /runtime/containerFs/capacityBytes"),
    ] {
        assert!(pointers.split(' ').all(|pointer| number(part, pointer) > 0), "{part:#}");
    }

    let (node, pod) = summary(&lab, &namespace, "?only_cpu_and_memory=true").await.unwrap();
    assert!(number(&pod, "/containers/0/memory/workingSetBytes") > 0);
    assert!(
        [&node["fs"], &pod["volume"], &pod["containers"][0]["rootfs"]]
            .iter()
            .all(|it| it.is_null())
    );
}

/// It drops a pod in which a container lacks CPU or memory, and divides by the samples' times.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn metrics_server_gets_what_it_needs_and_prometheus_the_kubelets_names() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("metrics").await;
    start(&namespace).await;
    let pod = format!(r#"namespace="{}",pod="app""#, namespace.name());
    let of = |name, container| format!(r#"container_{name}{{container="{container}",{pod}}}"#);
    let mut needed = vec![
        "node_cpu_usage_seconds_total".to_owned(),
        "node_memory_working_set_bytes".into(),
        format!("pod_cpu_usage_seconds_total{{{pod}}}"),
        format!("pod_memory_working_set_bytes{{{pod}}}"),
    ];
    for container in ["main", "busy"] {
        needed.extend(
            ["cpu_usage_seconds_total", "memory_working_set_bytes"].map(|it| of(it, container)),
        );
    }
    let scrape = async || samples(&get(&lab, "metrics/resource").await);
    let first = wait_for("every series has a value and a time", async || {
        let all = scrape().await;
        let is_there =
            |series| all.get(series).is_some_and(|(value, time)| *value > 0.0 && time.is_some());
        needed.iter().all(is_there).then_some(all)
    })
    .await;
    assert_eq!(first["resource_scrape_error"].0, 0.0);
    assert!(first.contains_key(&of("swap_usage_bytes", "main")));
    assert!(!first.contains_key(&of("cpu_usage_seconds_total", "done")));

    let cpu = of("cpu_usage_seconds_total", "busy");
    let (before, then) = (first[&cpu].0, first[&cpu].1.unwrap() as f64 / 1000.0);
    assert!((0.0..600.0).contains(&(then - first[&of("start_time_seconds", "busy")].0)));
    let cores = wait_for("a reading two seconds later", async || {
        let (after, now) = scrape().await[&cpu];
        let seconds = now? as f64 / 1000.0 - then;
        (seconds >= 2.0 && after > before).then(|| (after - before) / seconds)
    })
    .await;
    assert!(cores < 0.1, "{cores} cores under a limit of 0.05");

    let all = samples(&get(&lab, "metrics").await);
    let uid = namespace.wait_for_ready("app").await.metadata.uid.unwrap();
    for series in [
        r#"kubelet_node_name{node="lab-node"}"#,
        "kubelet_running_pods",
        r#"kubelet_active_pods{static=""}"#,
        r#"kubelet_running_containers{container_state="exited"}"#,
        r#"kubelet_runtime_operations_total{operation_type="run_podsandbox"}"#,
        r#"kubelet_runtime_operations_duration_seconds_bucket{operation_type="status",le="745.0580596923828"}"#,
        &format!(
            r#"kubelet_container_log_filesystem_used_bytes{{container="main",{pod},uid="{uid}"}}"#
        ),
        "process_cpu_seconds_total",
        "process_max_fds",
        "process_resident_memory_bytes",
    ] {
        assert!(all.get(series).is_some_and(|(value, _)| *value > 0.0), "{series}: {all:#?}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn cadvisors_page_shows_a_pods_use_limits_and_throttling() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("cadvisor").await;
    start(&namespace).await;
    let of_pod = format!(r#"namespace="{}""#, namespace.name());
    // Of a metric's one series that has this label.
    let value = |all: &BTreeMap<String, (f64, Option<i64>)>, name: &str, label: &str| {
        let name = format!("container_{name}{{");
        let is_meant =
            |it: &str| it.starts_with(&name) && it.contains(&of_pod) && it.contains(label);
        let found = Vec::from_iter(all.iter().filter(|(series, _)| is_meant(series)));
        if let [(_, (value, _))] = found[..] { Some(*value) } else { None }
    };
    let (main, busy, pod) = (r#"container="main""#, r#"container="busy""#, r#"image="""#);
    let all = wait_for("busy is throttled, and main has filled its volumes", async || {
        let all = samples(&get(&lab, "metrics/cadvisor").await);
        let is_throttled = value(&all, "cpu_cfs_throttled_periods_total", busy)? > 0.0;
        let is_full =
            [main, pod].map(|it| value(&all, "memory_working_set_bytes", it) >= Some(MIB as f64));
        (is_throttled && is_full == [true; 2]).then_some(all)
    })
    .await;
    for (name, label, expected) in [
        ("spec_memory_limit_bytes", main, Some((64 * MIB) as f64)),
        ("spec_memory_limit_bytes", busy, Some(0.0)),
        ("spec_cpu_quota", busy, Some(5000.0)),
        ("spec_cpu_quota", main, None),
        ("processes", busy, Some(1.0)),
        ("sockets", busy, Some(0.0)),
        ("oom_events_total", main, Some(0.0)),
        ("last_seen", r#"container="done""#, None),
        ("network_transmit_errors_total", r#"interface="eth0""#, Some(0.0)),
    ] {
        assert_eq!(value(&all, name, label), expected, "{name} with {label}: {all:#?}");
    }
    assert!(value(&all, "cpu_usage_seconds_total", busy) > Some(0.0));
    assert_eq!(all["container_scrape_error"].0, 0.0);
    for (name, label) in [
        ("machine_memory_bytes{", "boot_id="),
        ("container_memory_working_set_bytes{", r#"id="/","#),
        ("container_cpu_usage_seconds_total{", r#"burstable"#),
    ] {
        let mut series = all.iter().filter(|(it, _)| it.starts_with(name) && it.contains(label));
        assert!(series.any(|(_, (value, _))| *value > 0.0), "{name} with {label}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_claim_shows_the_figures_of_its_file_system() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("claim-stats").await;
    let (name, folder) = (namespace.name(), tempfile::tempdir_in(lab.path("run")).unwrap());
    let (modes, size) = (["ReadWriteOnce"], json!({"storage": "1Mi"}));
    let on_linux = json!({"key": "kubernetes.io/os", "operator": "Exists"});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
        "accessModes": modes, "capacity": size, "local": {"path": folder.path()}, "storageClassName": name,
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_linux]}]}},
    }});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "store"},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "storageClassName": name}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "store"}}],
        "containers": [{"name": "main", "image": BUSYBOX, "command": ["sleep", "999"],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    }});
    namespace.apply(&format!("{volume}\n{claim}\n{pod}")).await;
    namespace.wait_for_ready("app").await;
    lab.kubectl(&["delete", "persistentvolume", name, "--wait=false"]).await;

    let figures = wait_for("the claim is measured", async || {
        let (_, pod) = summary(&lab, &namespace, "").await?;
        Some(named(&pod["volume"], "data").clone()).filter(|it| !it.is_null())
    })
    .await;
    assert_eq!(figures["pvcRef"], json!({"name": "store", "namespace": name}));
    let disk = nix::sys::statvfs::statvfs(folder.path()).unwrap();
    let capacity = disk.blocks() * disk.fragment_size();
    assert_eq!(figures["capacityBytes"], capacity);
    let series = format!(
        r#"kubelet_volume_stats_capacity_bytes{{namespace="{name}",persistentvolumeclaim="store"}}"#
    );
    assert_eq!(samples(&get(&lab, "metrics").await)[&series].0, capacity as f64);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn stats_and_metrics_each_take_their_own_right() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("stats-rights").await;
    for (subresource, expected) in [
        ("stats", [200, 403, 403, 403, 403]),
        ("metrics", [403, 200, 200, 404, 403]),
        ("proxy", [403, 403, 403, 403, 200]),
    ] {
        let token = bearer(&token_with_get(&namespace, subresource).await);
        let paths = ["/stats/summary", "/metrics", "/metrics/resource", "/metrics/absent", "/pods"];
        for (path, expected) in paths.into_iter().zip(expected) {
            assert_eq!(call(&token, path, &[]).await.0, expected, "{path} with {subresource}");
        }
        let name = format!("{}-{subresource}", namespace.name());
        lab.kubectl(&["delete", "clusterrole,clusterrolebinding", &name]).await;
    }
}
