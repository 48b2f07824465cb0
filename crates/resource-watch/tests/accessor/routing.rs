//! From pods to the Jobs that own them.

use resource_watch::{Accessor, Feed};
use serde_json::{Value, json};

use crate::{Log, NOTHING, job, key, pod};

/// The feeds of the Jobs, which are `a` and `b`, and of the pods.
async fn start() -> (Accessor<Value>, Feed, Feed, Log) {
    let ((jobs, job_feed), (pods, pod_feed)) = (Accessor::by_hand(), Accessor::<Value>::by_hand());
    let log = Log::of(jobs.handler("jobs").expect("a free name").owns(&pods));
    for name in ["a", "b"] {
        job_feed.put(&job(name, name, 0)).expect("a valid Job");
    }
    job_feed.sync();
    assert_eq!(log.take().await, NOTHING, "a Job must not be judged before its pods are known");
    pod_feed.sync();
    assert_eq!(log.take().await, ["present a 0", "present b 0"]);
    (jobs, job_feed, pod_feed, log)
}

#[tokio::test(start_paused = true)]
async fn each_event_on_a_pod_enqueues_its_owner_and_a_change_of_owner_both() {
    let (_, _, pods, log) = start().await;
    pods.put(&pod("pod", "a", "a")).unwrap();
    assert_eq!(log.take().await, ["present a 0"]);
    pods.put(&pod("pod", "b", "b")).unwrap();
    assert_eq!(log.take().await, ["present b 0", "present a 0"]);
    pods.disconnect();
    pods.delete(&key("pod"));
    pods.sync();
    assert_eq!(log.take().await, ["present b 0"], "a missed deletion counts");
}

#[tokio::test(start_paused = true)]
async fn group_kind_name_uid_and_namespace_must_match_but_not_the_version() {
    let (jobs, _, pods, log) = start().await;
    for (path, value, routed) in [
        ("ownerReferences/0/apiVersion", json!("batch/v2"), true),
        ("ownerReferences/0/apiVersion", json!("batch.volcano.sh/v1"), false),
        ("ownerReferences/0/apiVersion", json!("v1"), false),
        ("ownerReferences/0/kind", json!("CronJob"), false),
        ("ownerReferences/0/name", json!("b"), false),
        ("ownerReferences/0/uid", json!("earlier"), false),
        ("ownerReferences/0/controller", json!(false), false),
        ("namespace", json!("other"), false),
    ] {
        let mut pod = pod("pod", "a", "a");
        *pod["metadata"].pointer_mut(&format!("/{path}")).unwrap() = value;
        pods.put(&pod).unwrap();
        pods.delete(&key("pod"));
        assert_eq!(log.take().await.len(), usize::from(routed), "{pod}");
        let metadata = serde_json::from_value(pod["metadata"].clone()).unwrap();
        jobs.enqueue_owner("jobs", &metadata).unwrap();
        assert_eq!(log.take().await.len(), usize::from(routed), "{pod}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_may_come_before_its_owner_and_the_owner_may_be_cluster_scoped() {
    let (_, jobs, pods, log) = start().await;
    pods.put(&pod("pod", "late", "late")).unwrap();
    assert_eq!(log.take().await, NOTHING);
    let mut late = job("late", "late", 0);
    late["metadata"]["namespace"] = "".into();
    jobs.put(&late).unwrap();
    assert_eq!(log.take().await, ["present late 0"]);
    pods.delete(&key("pod"));
    assert_eq!(log.take().await, ["present late 0"]);
}
