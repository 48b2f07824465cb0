//! Static pods, on a node whose API server never answers.

use super::*;

impl Sim {
    pub(super) async fn with_files(pods: Vec<Pod>) -> Self {
        let mut sim = Self::new(0);
        sim.restart_with_files(pods).await;
        sim
    }

    /// Replaces the agent with one that finds these pods in its files.
    pub(super) async fn restart_with_files(&mut self, pods: Vec<Pod>) {
        self.kill_agent().await;
        (self.cluster, self.sources) = (Arc::default(), &[Source::Api, Source::File]);
        self.start_unsynced_agent();
        self.send(Op::Add, Source::File, pods);
        wait(1).await;
    }

    pub(super) fn send(&self, op: Op, source: Source, pods: Vec<Pod>) {
        self.api().watcher.as_ref().unwrap().try_send(PodUpdate::new(op, source, pods)).unwrap();
    }
}

/// The pod `web`, which takes 10 s to stop. `version` is its UID and its container's name.
pub(super) fn web(version: &str) -> Vec<Pod> {
    let stubborn = container(version, json!({"command": ["ignore-term"]}));
    static_pod(version, json!({"terminationGracePeriodSeconds": 10, "containers": [stubborn]}))
}

pub(super) fn static_pod(uid: &str, spec: Value) -> Vec<Pod> {
    let mut pod = test_pod(spec);
    pod.metadata.uid = Some(uid.into());
    pod.metadata.annotations = Some([("kubernetes.io/config.source".into(), "file".into())].into());
    vec![pod]
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_is_admitted_by_the_nodes_own_labels() {
    let mut sim = Sim::new(0);
    sim.config.node_labels = [("zone".into(), "a".into())].into();
    let in_zone = |zone: &str| {
        let mut pod = web(zone).remove(0);
        pod.spec.as_mut().unwrap().node_selector = Some([("zone".into(), zone.into())].into());
        pod
    };
    sim.restart_with_files(vec![in_zone("a"), in_zone("b")]).await;
    wait(5).await;
    assert_eq!(sim.journal("start"), ["start web/a"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_the_url_waits_while_a_file_has_its_name() {
    let sim = Sim::with_files(web("a")).await;
    sim.send(Op::Add, Source::Http, web("b"));
    wait(30).await;
    assert_eq!(sim.journal("start"), ["start web/a"]);
    sim.send(Op::Remove, Source::File, web("a"));
    wait(30).await;
    assert_eq!(sim.journal("start"), ["start web/a", "start web/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_the_api_server_that_is_annotated_as_static_holds_up_no_static_pod() {
    let sim = Sim::with_files(Vec::new()).await;
    sim.send(Op::Add, Source::Api, web("a"));
    sim.send(Op::Add, Source::Http, web("b"));
    wait(30).await;
    assert_eq!(sim.times("start web/b").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_last_of_several_edits_starts_once_the_old_pod_has_stopped() {
    let sim = Sim::with_files(web("a")).await;
    for (old, new) in [("a", "b"), ("b", "c")] {
        sim.send(Op::Remove, Source::File, web(old));
        sim.send(Op::Add, Source::File, web(new));
        wait(1).await;
    }
    wait(30).await;
    assert_eq!(sim.journal("start"), ["start web/a", "start web/c"]);
    assert_eq!([sim.times("kill web/a"), sim.times("start web/c")], [[11], [11]]);
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_whose_last_status_is_lost_is_as_old_as_its_sandbox() {
    let mut pods = web("a");
    pods[0].spec.as_mut().unwrap().active_deadline_seconds = Some(3600);
    let mut sim = Sim::with_files(pods.clone()).await;
    sim.runtime.state().sandboxes[0].1.created_at -= seconds(3500);
    std::fs::remove_file(sim.status_file()).unwrap();
    sim.restart_with_files(pods).await;
    wait(50).await;
    assert_eq!(sim.journal("term"), [""; 0]);
    wait(60).await;
    assert_eq!(sim.journal("term"), ["term web/a"]);
}

/// kubernetes/kubernetes#104648
#[tokio::test(start_paused = true)]
async fn a_file_that_is_put_back_while_its_pod_stops_starts_it_again() {
    let sim = Sim::with_files(web("a")).await;
    sim.send(Op::Remove, Source::File, web("a"));
    wait(1).await;
    sim.send(Op::Add, Source::File, web("a"));
    wait(30).await;
    assert_eq!([sim.times("kill web/a"), sim.times("start web/a")], [vec![11], vec![0, 11]]);
}

/// kubernetes/kubernetes#112814
#[tokio::test(start_paused = true)]
async fn a_pod_that_changed_while_the_agent_was_down_stops_before_the_new_one_starts() {
    let mut sim = Sim::with_files(web("a")).await;
    sim.restart_with_files(web("a")).await;
    assert_eq!(sim.journal("term"), [""; 0]);
    sim.restart_with_files(web("b")).await;
    wait(30).await;
    assert_eq!([sim.times("kill web/a"), sim.times("start web/b")], [[12], [12]]);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_pod_waits_for_the_one_that_it_replaces_too() {
    let mut sim = Sim::with_files(web("b")).await;
    // An earlier version, whose cleanup had not ended when the agent did.
    std::fs::create_dir(sim.config.pod_dir("a")).unwrap();
    sim.restart_with_files(web("a")).await;
    wait(30).await;
    assert_eq!([sim.times("kill web/b"), sim.times("start web/a")], [[11], [11]]);
}
