use std::time::Duration;

use pod_source::PodEntry;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::*;
use crate::fake::{Server, refused};

const CREATE: &str = "POST /api/v1/namespaces/ns/pods";
const DELETE: &str = "DELETE /api/v1/namespaces/ns/pods/web-n";

struct Rig {
    server: Server,
    mirrors: Mirrors,
    writer: Statuses,
    updates: mpsc::Sender<PodUpdate>,
    _node: watch::Sender<Lookup<Node>>,
}

impl Rig {
    fn new() -> Self {
        let (server, (updates, received)) = (Server::new(), mpsc::channel(1));
        let node = serde_json::from_value(json!({"metadata": {"uid": "node-uid"}})).unwrap();
        let (_node, node) = watch::channel(Lookup::Present(node));
        let stream = PodStream { updates: received, unsynced: vec![Source::Api, Source::File] };
        let mirrors = Mirrors::new(server.api(), Some(stream), node);
        Self { mirrors, writer: Statuses::new(server.api()), server, updates, _node }
    }

    /// The requests that an update brings about at once.
    async fn after(&mut self, op: Op, source: Source, pods: &[Arc<Pod>]) -> Vec<(String, Value)> {
        let pods = pods.iter().cloned().map(PodEntry::from);
        self.updates.send(PodUpdate::new(op, source, pods)).await.unwrap();
        self.mirrors.follow(&mut self.writer).await;
        let seen = self.server.seen_after(Duration::from_secs(1)).await;
        seen.into_iter().map(|seen| (seen.line, seen.body)).collect()
    }
}

fn pod(metadata: Value) -> Arc<Pod> {
    let mut pod = json!({"metadata": metadata, "spec": {"nodeName": "n", "containers": []}});
    (pod["metadata"]["namespace"], pod["metadata"]["name"]) = (json!("ns"), json!("web-n"));
    serde_json::from_value(pod).unwrap()
}

fn static_pod(uid: &str) -> Arc<Pod> {
    pod(json!({"uid": uid, "annotations": {"kubernetes.io/config.source": "file"}}))
}

fn mirror(of: &str) -> Arc<Pod> {
    pod(json!({"uid": format!("mirror-{of}"), "resourceVersion": "1", "annotations": {MIRROR: of}}))
}

#[tokio::test(start_paused = true)]
async fn a_mirror_is_left_alone_until_the_files_have_been_read() {
    let mut rig = Rig::new();
    assert_eq!(rig.after(Op::Add, Source::Api, &[mirror("a")]).await, []);
    assert_eq!(rig.after(Op::Add, Source::File, &[static_pod("a")]).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_url_that_is_silent_does_not_hold_up_the_mirror_of_a_file() {
    let mut rig = Rig::new();
    rig.mirrors.stream.as_mut().unwrap().unsynced.push(Source::Http);
    rig.after(Op::Add, Source::File, &[static_pod("a")]).await;
    assert_eq!(rig.after(Op::Add, Source::Api, &[]).await[0].0, CREATE);
}

#[tokio::test(start_paused = true)]
async fn of_two_static_pods_of_one_name_the_one_that_runs_has_the_mirror() {
    let mut rig = Rig::new();
    rig.after(Op::Add, Source::File, &[static_pod("a")]).await;
    rig.after(Op::Add, Source::Api, &[mirror("a")]).await;
    for op in [Op::Add, Op::Remove, Op::Add] {
        assert_eq!(rig.after(op, Source::Http, &[static_pod("b")]).await, []);
    }
    assert_eq!(rig.after(Op::Remove, Source::File, &[static_pod("a")]).await[0].0, DELETE);
    let seen = rig.after(Op::Remove, Source::Api, &[mirror("a")]).await;
    assert_eq!(seen[0].1["metadata"]["annotations"][MIRROR], "b");
}

#[tokio::test(start_paused = true)]
async fn an_outdated_mirror_is_deleted_by_uid_and_then_created_anew() {
    let mut rig = Rig::new();
    rig.after(Op::Add, Source::File, &[static_pod("new")]).await;
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": "mirror-old"}});
    assert_eq!(rig.after(Op::Add, Source::Api, &[mirror("old")]).await, [(DELETE.into(), options)]);

    let seen = rig.after(Op::Remove, Source::Api, &[mirror("old")]).await;
    let [(line, body)] = &seen[..] else { panic!("{seen:?}") };
    let metadata = &body["metadata"];
    assert_eq!((&**line, &metadata["annotations"][MIRROR]), (CREATE, &json!("new")));
    assert_eq!(
        (&metadata["uid"], &metadata["ownerReferences"][0]["uid"]),
        (&json!(null), &json!("node-uid"))
    );

    rig.after(Op::Add, Source::Api, &[mirror("new")]).await;
    assert!(rig.server.seen().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_mirror_is_tried_again_until_its_file_goes() {
    let mut rig = Rig::new();
    rig.server.answer(|_| refused(404, "NotFound", "namespaces \"ns\" not found"));
    rig.after(Op::Add, Source::Api, &[]).await;
    assert!(rig.after(Op::Add, Source::File, &[static_pod("a")]).await.len() > 1);
    rig.after(Op::Remove, Source::File, &[static_pod("a")]).await;
    assert!(rig.server.seen().await.is_empty());
}

#[test]
fn a_pod_of_the_api_server_cannot_pose_as_a_static_one() {
    let mut poser = Pod::clone(&static_pod("a"));
    assert!(is_static(&poser));
    poser.metadata.resource_version = Some("1".into());
    assert!(!is_static(&poser));
}
