//! The whole part on a paused clock, with one pod, a scripted runtime and an API server in memory.

mod kruise;
mod ownership;
mod states;
mod validation;

use std::{convert::Infallible, sync::Mutex, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::client::Body;
use pod_source::{PodSource, Source};
use podwright_runtime::{ExecOutput, RuntimeError, async_trait};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use super::*;
use crate::lock;

/// It labels the pod `idle=yes` or `idle=no`, and sets the condition `Idle`.
fn idle() -> Value {
    json!({
        "metadata": {"namespace": "games", "name": "idle", "uid": "m1", "generation": 1},
        "spec": {"selector": {"matchLabels": {"app": "game"}}, "probes": [{
            "name": "idle",
            "containerName": "main",
            "probe": {"exec": {"command": ["idle"]}, "periodSeconds": 1, "failureThreshold": 1},
            "podConditionType": "Idle",
            "markerPolicy": [
                {"state": "Succeeded", "labels": {"idle": "yes"}, "annotations": {"cost": "-1"}},
                {"state": "Failed", "labels": {"idle": "no"}},
            ],
        }]},
    })
}

fn running(id: &str) -> Value {
    json!([{"name": "main", "containerID": format!("containerd://{id}"), "state": {"running": {}}}])
}

struct Cluster {
    pod: Value,
    stream: Option<pod_source::Feed>,
    /// The patches that were applied.
    writes: usize,
    /// The status with which every request fails.
    outage: Option<u16>,
    /// The requests that have failed so.
    refusals: usize,
    exit_code: Result<i32, RuntimeError>,
    /// The container of each exec.
    execs: Vec<String>,
}

impl Cluster {
    fn commit(&mut self) {
        let version = &mut self.pod["metadata"]["resourceVersion"];
        *version = format!("{}", version.as_str().unwrap().parse::<u32>().unwrap() + 1).into();
        if let Some(stream) = &self.stream {
            stream.apply(serde_json::from_value::<Pod>(self.pod.clone()).unwrap());
        }
    }

    fn answer(&mut self, body: &[u8]) -> (u16, Value) {
        let failure = |code| (code, json!({"status": "Failure", "code": code, "message": "no"}));
        if let Some(code) = self.outage {
            self.refusals += 1;
            return failure(code);
        }
        let Ok(patch) = serde_json::from_slice::<Value>(body) else {
            return (200, self.pod.clone());
        };
        let differs = |field: &str| patch["metadata"][field] != self.pod["metadata"][field];
        if differs("uid") || differs("resourceVersion") {
            return failure(409);
        }
        for field in ["labels", "annotations"] {
            let present = self.pod["metadata"][field].as_object_mut().unwrap();
            present.extend(patch["metadata"][field].as_object().cloned().unwrap_or_default());
            present.retain(|_, value| !value.is_null());
        }
        for condition in patch["status"]["conditions"].as_array().into_iter().flatten() {
            let present = self.pod["status"]["conditions"].as_array_mut().unwrap();
            present.retain(|it| it["type"] != condition["type"]);
            present.extend(condition["$patch"].is_null().then(|| condition.clone()));
        }
        self.writes += 1;
        self.commit();
        (200, json!({}))
    }
}

#[async_trait]
impl Exec for World {
    async fn exec(
        &self,
        id: &str,
        _: &[String],
        _: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        let (mut cluster, mut done) = (self.cluster(), ExecOutput::default());
        cluster.execs.push(id.into());
        (done.exit_code, done.output) = (cluster.exit_code.clone()?, "busy\x1b\n".into());
        Ok(done)
    }
}

#[derive(Clone)]
struct World(Arc<Mutex<Cluster>>);

/// It is killed when dropped.
struct Agent {
    markers: resource_watch::Feed,
    _tasks: JoinSet<()>,
}

impl World {
    fn new() -> Self {
        let pod = json!({
            "metadata": {
                "namespace": "games", "name": "game", "uid": "p1", "resourceVersion": "1",
                "labels": {"app": "game"}, "annotations": {},
            },
            "spec": {"containers": [{"name": "main"}]},
            "status": {
                "phase": "Running",
                "conditions": [{"type": "Initialized", "status": "True"}],
                "containerStatuses": running("c1"),
            },
        });
        let (stream, writes, outage, refusals, execs) = Default::default();
        let cluster = Cluster { pod, stream, writes, outage, refusals, exit_code: Ok(0), execs };
        Self(Arc::new(Mutex::new(cluster)))
    }

    fn cluster(&self) -> std::sync::MutexGuard<'_, Cluster> {
        lock(&self.0)
    }

    /// An agent that has listed the pod, but not the markers.
    fn boot(&self) -> Agent {
        let world = self.clone();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let world = world.clone();
            async move {
                assert_eq!(request.uri(), "/api/v1/namespaces/games/pods/game/status");
                let body = request.into_body().collect_bytes().await.unwrap();
                sleep(Duration::from_millis(10)).await;
                let (code, reply) = world.cluster().answer(&body);
                let reply = Body::from(reply.to_string().into_bytes());
                Ok::<_, Infallible>(http::Response::builder().status(code).body(reply).unwrap())
            }
        });
        let (source, stream) = PodSource::builder().by_hand(Source::Api);
        self.cluster().stream = Some(stream);
        self.edit(|_| {});
        let (context, _) = Context::by_hand(kube::Client::new(server, "default"), source.handle());
        let (accessor, markers) = Accessor::by_hand();
        let starting = context.status.block("markers");
        let shared = Shared::new(context, ProbeMarkers::default().exec(self.clone()));
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            drop(tokio::join!(source.run(), run(shared, Markers(vec![accessor]), starting)))
        });
        Agent { markers, _tasks: tasks }
    }

    async fn start(&self, markers: &[Value]) -> Agent {
        let agent = self.boot();
        markers.iter().for_each(|marker| agent.markers.put(marker).unwrap());
        agent.markers.sync();
        settle().await;
        agent
    }

    fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut cluster = self.cluster();
        change(&mut cluster.pod);
        cluster.commit();
    }

    /// Labels but `app`, annotations and conditions but `Initialized`. Their record shows as `+`.
    fn marks(&self) -> String {
        let pod = self.cluster().pod.clone();
        let pairs = ["labels", "annotations"].into_iter().flat_map(|field| {
            let pairs = pod["metadata"][field].as_object().unwrap();
            pairs.iter().map(|(key, value)| (key.as_str(), value))
        });
        let conditions = pod["status"]["conditions"].as_array().unwrap().iter();
        let conditions = conditions.map(|it| (it["type"].as_str().unwrap(), &it["status"]));
        let mut words: Vec<_> = (pairs.chain(conditions))
            .filter_map(|(key, value)| match key {
                "app" | "Initialized" => None,
                managed::ANNOTATION => Some("+".into()),
                _ => Some(format!("{key}={}", value.as_str().unwrap())),
            })
            .collect();
        words.sort();
        words.join(" ")
    }

    async fn settled_marks(&self) -> String {
        settle().await;
        self.marks()
    }
}

const SUCCEEDED: &str = "+ Idle=True cost=-1 idle=yes";
const FAILED: &str = "+ Idle=False idle=no";

async fn settle() {
    sleep(Duration::from_secs(10)).await;
}
