//! Accessors and owner routing.

#[allow(dead_code, reason = "its `main` is not called here")]
#[path = "../../../../crates/resource-watch/examples/jobs.rs"]
mod example;

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
    core::{DynamicObject, GroupVersionResource, Selector},
};
use resource_watch::{Accessor, Change, ErrorKind, Query, ReadError};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};

use crate::support::{Cleanup, DEADLINE, Lab, Namespace, PAUSE, wait_for, wait_until};

/// The kind `Widget`, in a group of the test's own. Removed when dropped.
pub(crate) struct Widgets {
    pub(super) group: String,
    _removal: Cleanup,
}

impl Widgets {
    pub(crate) fn group(namespace: &Namespace) -> String {
        format!("{}.test.podwright.io", namespace.name())
    }

    pub(crate) async fn install(namespace: &Namespace, scope: &str) -> Self {
        let group = Self::group(namespace);
        let name = format!("widgets.{group}");
        let _removal = Cleanup::new("kubectl", &["delete", "crd", &name, "--timeout=60s"]);
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        namespace.apply(&definition.to_string()).await;
        let path = format!("/apis/{group}/v1");
        wait_until("widgets are served", async || {
            namespace.try_kubectl(&["get", "--raw", &path]).await.status.success()
        })
        .await;
        Self { group, _removal }
    }

    pub(crate) fn object(&self, name: &str, size: u32) -> Value {
        let version = format!("{}/v1", self.group);
        json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": name}, "size": size})
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_crd_is_waited_for_when_it_comes_late_and_after_it_is_removed() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("accessor").await;
    let resource = GroupVersionResource::gvr(&Widgets::group(&namespace), "v1", "widgets");
    let accessor = Accessor::<DynamicObject>::dynamic(lab.client(), &resource, Query::all());
    let (note, mut told) = mpsc::unbounded_channel();
    tokio::spawn(accessor.run());
    tokio::spawn(accessor.handler("log").unwrap().run(move |key, change| {
        std::future::ready(note.send(match change {
            Change::Present(widget) => format!("present {} {}", key.name, widget.data["size"]),
            Change::Deleted(last) => format!("deleted {} {}", key.name, last.data["size"]),
            Change::Absent => format!("absent {}", key.name),
        }))
    }));
    let mut next = async || timeout(DEADLINE, told.recv()).await.unwrap().unwrap();
    let missing = async || {
        let health = accessor.monitor().health();
        !health.watching && health.last_error.is_some_and(|e| e.kind() == ErrorKind::NotFound)
    };
    let count = || accessor.list(None, &Selector::default()).map(|found| found.len());

    wait_until("the server says that it has no widgets", missing).await;
    assert_eq!(count(), Err(ReadError::NotSynced));
    for scope in ["Namespaced", "Cluster"] {
        let widgets = Widgets::install(&namespace, scope).await;
        for size in [1, 2] {
            // kubectl's cached discovery would still have the earlier scope.
            namespace.try_kubectl(&["api-resources", "--api-group", &widgets.group]).await;
            namespace.apply(&widgets.object("a", size).to_string()).await;
            assert_eq!((next().await, count()), (format!("present a {size}"), Ok(1)));
        }
        drop(widgets);
        assert_eq!((next().await, count()), ("deleted a 2".into(), Ok(0)));
        wait_until("the server says again that it has no widgets", missing).await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_example_reconciles_a_job_from_its_pods() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("accessor").await;
    let (name, pods) = (namespace.name(), namespace.api::<Pod>());
    // No scheduler takes these pods, and the Job does not change when one of them starts to run.
    let containers = json!([{"name": "main", "image": PAUSE}]);
    let pod = json!({"schedulerName": "none", "restartPolicy": "Never", "containers": containers});
    let spec = json!({"parallelism": 2, "template": {"spec": pod}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec});
    let counted = async |expected: &str| {
        wait_until(expected, async || {
            let job = namespace.api::<Job>().get("work").await.unwrap();
            job.annotations().get("example.podwright.io/pods").is_some_and(|now| now == expected)
        })
        .await;
    };
    let story = async {
        namespace.apply(&job.to_string()).await;
        counted("Pending=2").await;
        let first = wait_for("a pod", async || {
            pods.list(&ListParams::default()).await.unwrap().items.pop()
        });
        let running = Patch::Merge(json!({"status": {"phase": "Running"}}));
        pods.patch_status(&first.await.name_any(), &PatchParams::default(), &running)
            .await
            .unwrap();
        counted("Pending=1,Running=1").await;
        namespace.kubectl(&["patch", "job", "work", "-p", r#"{"spec":{"suspend":true}}"#]).await;
        counted("none").await;
    };
    tokio::select! {
        ended = example::run(lab.client(), name) => panic!("the example ended: {ended:?}"),
        () = story => {}
    }
}
