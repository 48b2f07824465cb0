//! The work grows with the size of an environment, and not with its square.

use std::{future::poll_fn, pin::pin, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Map, Value, json};

use super::*;
use crate::{
    Lookup,
    test_cluster::{TestCluster, config, test_pod},
};

/// The thread's own time on a CPU, which the machine's load does not stretch as it does a clock's.
async fn cost(work: impl Future) -> Duration {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let before = spent();
    work.await;
    spent() - before
}

/// At 32 times the size, linear work costs 32 times as much, and quadratic work 1,024 times.
async fn assert_linear(cost_at: impl AsyncFn(usize) -> Duration) {
    let (small, large) = (cost_at(500).await, cost_at(16_000).await);
    assert!(large < small * 200, "{small:?} grew to {large:?}");
}

/// A pod with this container, and a ConfigMap `map` with the keys `k0`, `k1` and so on.
fn with_keys(count: usize, container: Value) -> (Pod, References) {
    let cluster = TestCluster::default();
    let data: Map<_, _> = (0..count).map(|index| (format!("k{index}"), "v".into())).collect();
    cluster.config_maps.put("map", json!({"data": data}));
    (test_pod(json!({"containers": [container]})), References::new(Arc::new(cluster), "default"))
}

async fn resolved(pod: &Pod, references: &References) -> Environment {
    resolve(pod, &pod.spec().containers[0], &[], &config(), references).await.unwrap()
}

#[tokio::test]
async fn many_references_to_many_variables() {
    assert_linear(async |count| {
        let container = json!({"envFrom": [{"configMapRef": {"name": "map"}}]});
        let (pod, references) = with_keys(count, container);
        let word: String = (0..count).map(|index| format!("$(k{index})")).collect();
        let environment = resolved(&pod, &references).await;
        cost(async { assert_eq!(environment.expand(&word).unwrap().len(), count) }).await
    })
    .await;
}

#[tokio::test]
async fn many_keys_of_one_object() {
    assert_linear(async |count| {
        let to = |key: String| json!({"name": key, "valueFrom": {"configMapKeyRef": {"name": "map", "key": key}}});
        let env: Vec<_> = (0..count).map(|index| to(format!("k{index}"))).collect();
        let (pod, references) = with_keys(count, json!({"env": env}));
        cost(async { assert_eq!(resolved(&pod, &references).await.vars.len(), count) }).await
    })
    .await;
}

#[tokio::test]
async fn many_objects_that_come_one_by_one_while_the_pod_waits() {
    assert_linear(async |count| {
        let cluster = Arc::new(TestCluster::default());
        let references = References::new(cluster.clone(), "default");
        cost(async {
            for index in 0..count {
                references.secret(&index.to_string()).await.unwrap();
                assert!(references.changed().now_or_never().is_none());
            }
            (0..count).for_each(|index| cluster.secrets.set(&index.to_string(), Lookup::Absent));
            references.changed().await;
        })
        .await
    })
    .await;
}

#[tokio::test]
async fn other_tasks_run_while_variables_are_set() {
    let (pod, references) =
        with_keys(10_000, json!({"envFrom": [{"configMapRef": {"name": "map"}}]}));
    let (mut work, mut polls) = (pin!(resolved(&pod, &references)), 0);
    poll_fn(|context| {
        polls += 1;
        work.as_mut().poll(context)
    })
    .await;
    assert!(polls > 10, "{polls}");
}
