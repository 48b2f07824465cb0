//! Real hooks, on pods that are fed by hand.

use std::{fs, process::Command, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use pod_source::{Feed, PodSource, Source};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::watch, task::JoinHandle};

use super::*;
use crate::{Settings, Status, context::silent_client};

/// Appends the binding context to the file `seen`.
const RECORD: &str = r#"cat "$BINDING_CONTEXT_PATH" >> .seen"#;

struct Bench {
    folder: TempDir,
    pods: Feed,
    settings: watch::Sender<Settings>,
    status: Status,
    running: JoinHandle<Result<(), BoxError>>,
}

impl Bench {
    /// Each hook is a name, its configuration and a script.
    fn start(hooks: &[(&str, &str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, config, script) in hooks {
            let config = format!("echo '{{configVersion: v1, {config}}}'");
            let text = format!("#!/bin/sh\n[ $# = 0 ] || exec {config}\n{script}\n");
            // A file that this process has open for writing may be busy when another test forks.
            let write = ["-c", r#"printf %s "$1" > "$0"; chmod +x "$0""#, name, &text];
            assert!(
                Command::new("sh").args(write).current_dir(&folder).status().unwrap().success()
            );
        }
        let (source, pods) = PodSource::builder().by_hand(Source::Api);
        let (context, settings) = Context::by_hand(silent_client(), source.handle());
        tokio::spawn(source.run());
        pods.replace([pod("old", "1")]);
        let (status, starting) = (context.status.clone(), context.status.block("hooks"));
        let running = tokio::spawn(run(folder.path().into(), context, starting));
        Self { folder, pods, settings, status, running }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    async fn lines(&self, file: &str, count: usize) -> Vec<String> {
        until(|| self.read(file).matches('\n').count() >= count).await;
        self.read(file).lines().map(String::from).collect()
    }

    async fn contexts(&self, count: usize) -> Vec<Value> {
        let only = |line: &String| serde_json::from_str::<[Value; 1]>(line).unwrap()[0].take();
        self.lines(".seen", count).await.iter().map(only).collect()
    }

    async fn wait_for_metric(&self, line: &str) {
        until(|| self.status.metrics().contains(&format!("podwright_hook_{line}\n"))).await;
    }
}

fn pod(name: &str, version: &str) -> Pod {
    let metadata = json!({"namespace": "web", "name": name, "labels": {"version": version}});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never came to hold");
}

fn is_running(pid: &str) -> bool {
    podwright_host::process::Process::is_running(pid.parse().unwrap())
}

#[tokio::test]
async fn a_hook_gets_each_context_alone_and_in_order() {
    let config = "onStartup: 1, kubernetes: [{name: pods, kind: Pod, jqFilter: .metadata.labels.version, \
        keepFullObjectsInMemory: false, labelSelector: {matchExpressions: [{key: version, operator: NotIn, values: [out]}]}}]";
    let bench = Bench::start(&[("hook", config, RECORD)]);
    bench.status.ready().await;
    let mut same_result = pod("new", "2");
    same_result.metadata.finalizers = Some(vec!["a".into()]);
    for pod in [pod("new", "2"), same_result, pod("new", "$(3)"), pod("new", "out")] {
        bench.pods.apply(pod);
    }
    let event = |change, result| json!({"binding": "pods", "type": "Event", "watchEvent": change, "filterResult": result});
    let expected = [
        json!({"binding": "onStartup"}),
        json!({"binding": "pods", "type": "Synchronization", "objects": [{"filterResult": "1"}]}),
        event("Added", "2"),
        event("Modified", "$(3)"),
        event("Deleted", "$(3)"),
    ];
    assert_eq!(bench.contexts(5).await, expected);
}

#[tokio::test]
async fn a_snapshot_of_pods_is_never_older_than_the_event() {
    let config = "kubernetes: [{kind: Pod, includeSnapshotsFrom: [names]}, {name: names, kind: Pod, \
        jqFilter: \"last(range(5000)) as $slow | .metadata.name\", keepFullObjectsInMemory: false, \
        executeHookOnEvent: [], executeHookOnSynchronization: false}]";
    let bench = Bench::start(&[("hook", config, RECORD)]);
    bench.status.ready().await;
    bench.pods.apply(pod("new", "1"));
    let names = json!([{"filterResult": "new"}, {"filterResult": "old"}]);
    assert_eq!(bench.contexts(2).await[1]["snapshots"]["names"], names);
}

#[tokio::test]
async fn a_large_spec_counts_against_the_queue() {
    let bench = Bench::start(&[("hook", "kubernetes: [{kind: Pod}]", "")]);
    bench.status.ready().await;
    bench.settings.send_modify(|settings| settings.hooks_paused = true);
    let spec = json!({"containers": [{"name": "a", "args": ["x".repeat(1 << 20)]}]});
    for version in 0..16 {
        let spec = serde_json::from_value(spec.clone()).unwrap();
        bench.pods.apply(Pod { spec, ..pod("large", &version.to_string()) });
    }
    bench.wait_for_metric(r#"queue_overflows_total{queue="main"} 1"#).await;
}

#[tokio::test]
async fn a_failure_holds_up_its_own_queue_unless_it_is_allowed() {
    let binding =
        |more| format!("kubernetes: [{{kind: Pod, executeHookOnSynchronization: false, {more}}}]");
    let bench = Bench::start(&[
        ("allowed", &binding("allowFailure: true, queue: other"), "exit 1"),
        ("strict", &binding(""), &format!("[ -e .mended ] && {RECORD}")),
    ]);
    bench.status.ready().await;
    bench.pods.apply(pod("a", "1"));
    bench.pods.apply(pod("b", "1"));
    bench.wait_for_metric(r#"runs_total{hook="allowed",outcome="failed"} 2"#).await;
    bench.wait_for_metric(r#"runs_total{hook="strict",outcome="failed"} 2"#).await;
    fs::write(bench.folder.path().join(".mended"), "").unwrap();
    let seen = bench.contexts(2).await;
    assert_eq!(Vec::from_iter(seen.iter().map(|it| &it["object"]["metadata"]["name"])), ["a", "b"]);
    bench.wait_for_metric(r#"runs_total{hook="allowed",outcome="failed"} 2"#).await;
}

#[tokio::test]
async fn a_shortened_time_out_kills_a_running_hook_with_its_children() {
    let script = "sleep 600 & echo $! >> .pids
        (sleep 600 & echo $! >> .pids)
        setsid sh -c 'echo $$ >> .pids; exec sleep 600' &
        (setsid sh -c 'echo $$ >> .pids; exec sleep 600' &)
        trap '' TERM; echo $$ >> .pids; wait";
    let bench = Bench::start(&[("hook", "kubernetes: [{kind: Pod, allowFailure: true}]", script)]);
    let pids = bench.lines(".pids", 5).await;
    assert!(pids.iter().all(|pid| is_running(pid)));
    bench.settings.send_modify(|settings| settings.hook_timeout = Duration::from_millis(100));
    bench.wait_for_metric(r#"runs_total{hook="hook",outcome="timed_out"} 1"#).await;
    until(|| !pids.iter().any(|pid| is_running(pid))).await;
}

#[tokio::test]
async fn stopping_kills_a_running_hook_and_removes_its_files() {
    let script = r#"printf '%s\n' $$ "$BINDING_CONTEXT_PATH" "$NODE_NAME" > .run; exec sleep 600"#;
    let bench = Bench::start(&[("hook", "onStartup: 1", script)]);
    let run = bench.lines(".run", 3).await;
    assert!(Path::new(&run[1]).exists());
    assert_eq!((&*run[2], bench.status.blockers()), ("node", vec!["hooks"]));
    bench.running.abort();
    until(|| !is_running(&run[0]) && !Path::new(&run[1]).exists()).await;
}

#[tokio::test]
async fn paused_hooks_keep_their_events() {
    let bench = Bench::start(&[("hook", "kubernetes: [{kind: Pod}]", RECORD)]);
    bench.status.ready().await;
    bench.settings.send_modify(|settings| settings.hooks_paused = true);
    bench.pods.apply(pod("a", "1"));
    bench.pods.delete("web/a");
    bench.wait_for_metric(r#"queue_length{queue="main"} 2"#).await;
    assert_eq!(bench.contexts(1).await.len(), 1);
    bench.settings.send_modify(|settings| settings.hooks_paused = false);
    let seen = bench.contexts(3).await;
    assert_eq!([&seen[1]["watchEvent"], &seen[2]["watchEvent"]], ["Added", "Deleted"]);
}

#[tokio::test]
async fn an_object_that_the_filter_fails_on_is_still_seen() {
    let config = "kubernetes: [{kind: Pod, jqFilter: .metadata.labels.version|tonumber}]";
    let bench = Bench::start(&[("hook", config, RECORD)]);
    bench.status.ready().await;
    for version in ["none", "2", "none", "still none"] {
        bench.pods.apply(pod("new", version));
    }
    bench.pods.delete("web/new");
    let seen = bench.contexts(6).await;
    let seen =
        seen[1..].iter().map(|it| json!([it["watchEvent"], it["filterResult"], it["filterError"]]));
    let failed = |change| json!([change, null, "cannot parse as number"]);
    let passed = json!(["Modified", 2, null]);
    let expected =
        [failed("Added"), passed, failed("Modified"), failed("Modified"), failed("Deleted")];
    assert_eq!(Vec::from_iter(seen), expected);
    bench.wait_for_metric(r#"filter_errors_total{hook="hook"} 4"#).await;
}

#[tokio::test]
async fn a_schedule_runs_the_hook_and_its_metrics_add_up() {
    let script =
        r#"echo '{"name": "ticks_total", "add": 1} {"name": "1st", "set": 1}' > "$METRICS_PATH""#;
    let config = r#"schedule: [{name: often, crontab: "* * * * * *"}]"#;
    let bench =
        Bench::start(&[("hook", config, &format!("{script}; [ -e .seen ] && rm hook; {RECORD}"))]);
    let tick = json!({"binding": "often", "type": "Schedule"});
    assert_eq!(bench.contexts(2).await, [tick.clone(), tick]);
    bench.wait_for_metric(r#"metric_errors_total{hook="hook"} 2"#).await;
    assert!(bench.status.metrics().contains("\nticks_total{hook=\"hook\"} 2.0\n"));
}

#[tokio::test]
async fn a_hook_with_a_rate_gets_what_has_gathered_in_one_run() {
    let config =
        "settings: {executionMinInterval: 1h, executionBurst: 2}, kubernetes: [{kind: Pod}]";
    let bench = Bench::start(&[
        ("hook", config, RECORD),
        ("other", "kubernetes: [{kind: Pod, queue: q}]", ""),
    ]);
    bench.status.ready().await;
    bench.settings.send_modify(|settings| settings.hooks_paused = true);
    for name in ["a", "b", "c"] {
        bench.pods.apply(pod(name, "1"));
    }
    bench.wait_for_metric(r#"queue_length{queue="main"} 3"#).await;
    bench.settings.send_modify(|settings| settings.hooks_paused = false);
    let batch: Vec<Value> = serde_json::from_str(&bench.lines(".seen", 2).await[1]).unwrap();
    assert_eq!(
        Vec::from_iter(batch.iter().map(|it| &it["object"]["metadata"]["name"])),
        ["a", "b", "c"]
    );
    bench.pods.apply(pod("d", "1"));
    bench.wait_for_metric(r#"runs_total{hook="other",outcome="succeeded"} 5"#).await;
    bench.wait_for_metric(r#"queue_length{queue="main"} 1"#).await;
}

#[tokio::test]
async fn a_patch_that_is_wrong_or_too_large_fails_the_run() {
    let config = "kubernetes: [{kind: Pod, allowFailure: true}]";
    let bench = Bench::start(&[
        ("blank", config, r#"echo > "$KUBERNETES_PATCH_PATH""#),
        ("large", config, r#"yes '' | head -c 4194305 > "$KUBERNETES_PATCH_PATH""#),
        ("wrong", config, r#"echo '{}' > "$KUBERNETES_PATCH_PATH""#),
    ]);
    bench.wait_for_metric(r#"runs_total{hook="blank",outcome="succeeded"} 1"#).await;
    bench.wait_for_metric(r#"runs_total{hook="large",outcome="failed"} 1"#).await;
    bench.wait_for_metric(r#"runs_total{hook="wrong",outcome="failed"} 1"#).await;
}

#[tokio::test]
async fn every_refused_hook_is_named_and_none_runs() {
    let mut bench = Bench::start(&[
        ("a", "kubernetesMutating: []", ""),
        ("b", "onStartup: 1", RECORD),
        ("c", "", ""),
    ]);
    assert_eq!(
        (&mut bench.running).await.unwrap().unwrap_err().to_string(),
        "a --config: kubernetesMutating: podwright does not support it; \
         c --config: it has neither onStartup nor a binding"
    );
    assert_eq!(bench.read(".seen"), "");
}
