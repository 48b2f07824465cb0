//! `podwright watch --owners`.

use std::time::Duration;

use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tokio::{
    io::{BufReader, Lines},
    process::{Child, ChildStdout},
    time::{Instant, timeout},
};

use super::{
    accessor::Widgets,
    cli::{next, start},
};
use crate::support::{DEADLINE, Lab, Namespace, PAUSE, deployment, lines, pod_with, wait_for};

/// Watches the made-up node that has the namespace's name.
struct Watcher<'a> {
    namespace: &'a Namespace,
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl<'a> Watcher<'a> {
    fn start(namespace: &'a Namespace, args: &[&str]) -> Self {
        let name = namespace.name();
        let mut child = start(&[&["--owners", "--node", name, "-n", name], args].concat());
        Self { namespace, stdout: lines(&mut child.stdout), child }
    }

    /// Reads until a line is `wanted`. A busy server may answer too late for a message, so the pods
    /// are touched whenever nothing comes.
    async fn until(&mut self, wanted: impl Fn(&str) -> bool) {
        let (start, mut seen) = (Instant::now(), Vec::new());
        while !seen.last().is_some_and(|line: &String| wanted(line)) {
            assert!(start.elapsed() < DEADLINE, "only {seen:#?}");
            match timeout(Duration::from_secs(3), self.stdout.next_line()).await {
                Ok(line) => seen.push(line.expect("text").expect("one more line")),
                Err(_) => {
                    let touch = format!("touched={}", start.elapsed().as_nanos());
                    let args = ["annotate", "pods", "--all", "--overwrite", &touch];
                    self.namespace.try_kubectl(&args).await;
                }
            }
        }
    }

    /// Reads JSON until a pod has this chain.
    async fn until_chain(&mut self, chain: &Value) {
        self.until(|line| {
            let message: Value = serde_json::from_str(line).expect("JSON");
            let pods = message["pods"].as_array().expect("pods").iter();
            (pods.filter_map(|pod| pod["metadata"]["uid"].as_str()))
                .any(|uid| message["owners"][uid] == *chain)
        })
        .await;
    }
}

fn pod_spec(namespace: &Namespace) -> Value {
    json!({"nodeName": namespace.name(), "containers": [{"name": "app", "image": PAUSE}]})
}

/// The first object that `kubectl get` lists, as a link of a chain.
async fn link(namespace: &Namespace, what: &str) -> Value {
    let found = wait_for(what, async || {
        let text = namespace.kubectl(&["get", what, "-o", "json"]).await;
        let found: Value = serde_json::from_str(&text).expect("JSON");
        found.get("items").map_or(Some(&found), |items| items.get(0)).cloned()
    });
    let found = found.await;
    let (name, uid) = (&found["metadata"]["name"], &found["metadata"]["uid"]);
    json!({"apiVersion": found["apiVersion"], "kind": found["kind"], "name": name, "uid": uid})
}

async fn apply_owned(namespace: &Namespace, mut object: Value, owner: &Value) {
    object["metadata"]["ownerReferences"] = json!([owner]);
    object["metadata"]["ownerReferences"][0]["controller"] = true.into();
    namespace.apply(&object.to_string()).await;
}

/// Returns the chain of its pod.
async fn deploy(namespace: &Namespace) -> [Value; 2] {
    namespace.apply(&deployment(1, pod_spec(namespace)).to_string()).await;
    [link(namespace, "replicasets").await, link(namespace, "deployments").await]
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_chains_of_deployments_and_cron_jobs_are_shown() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("owners").await;
    let web = deploy(&namespace).await;
    let mut spec = pod_spec(&namespace);
    spec["restartPolicy"] = "Never".into();
    let spec = json!({"schedule": "@yearly", "suspend": true, "jobTemplate": {"spec": {"template": {"spec": spec}}}});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec});
    namespace.apply(&cron.to_string()).await;
    namespace.kubectl(&["create", "job", "now", "--from=cronjob/report"]).await;
    let report = json!([link(&namespace, "jobs").await, link(&namespace, "cronjobs").await]);
    super::Pods::new(lab.client(), namespace.name(), namespace.name()).create("bare").await;

    let mut watcher = Watcher::start(&namespace, &["-o", "json"]);
    for chain in [json!(web), report, json!([])] {
        watcher.until_chain(&chain).await;
    }
    let mut watcher = Watcher::start(&namespace, &[]);
    watcher.until(|line| line.split_whitespace().skip(7).eq(["OWNERS", "DETAIL"])).await;
    watcher.until(|line| line.split_whitespace().nth(7) == Some("Job/now,CronJob/report")).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn custom_kinds_are_followed_until_they_form_a_cycle() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("owners").await;
    let widgets = Widgets::install(&namespace, "Cluster").await;
    let mut chain = Vec::new();
    for name in ["a", "b"] {
        namespace.apply(&widgets.object(name, 1).to_string()).await;
        chain.push(link(&namespace, &format!("widgets.{}/{name}", widgets.group)).await);
    }
    apply_owned(&namespace, widgets.object("a", 1), &chain[1]).await;
    apply_owned(&namespace, widgets.object("b", 1), &chain[0]).await;
    apply_owned(&namespace, pod_with("p", pod_spec(&namespace)), &chain[0]).await;
    Watcher::start(&namespace, &["-o", "json"]).until_chain(&json!(chain)).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_403_shortens_the_chain_and_names_the_missing_right() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("owners").await;
    let [replica_set, _] = deploy(&namespace).await;
    let role = ["create", "role", "pods", "--verb=list,watch", "--resource=pods"];
    namespace.kubectl(&role).await;
    namespace.kubectl(&["create", "rolebinding", "pods", "--role=pods", "--user=viewer"]).await;
    let mut kubeconfig = Kubeconfig::read_from(lab.path("admin.kubeconfig")).unwrap();
    kubeconfig.auth_infos[0].auth_info.as_mut().unwrap().impersonate = Some("viewer".into());
    let file = tempfile::NamedTempFile::new_in(lab.path("")).unwrap();
    serde_json::to_writer(&file, &kubeconfig).unwrap();

    let args = ["-o", "json", "--kubeconfig", file.path().to_str().unwrap()];
    let mut watcher = Watcher::start(&namespace, &args);
    watcher.until_chain(&json!([replica_set])).await;
    let mut stderr = lines(&mut watcher.child.stderr);
    while !next(&mut stderr).await.contains(r#"grant the verb "get" on "replicasets""#) {}
    namespace.kubectl(&["label", "pods", "--all", "still=watched"]).await;
    watcher
        .until(|line| line.contains(r#""still":"watched""#) && !line.contains("Deployment"))
        .await;
}
