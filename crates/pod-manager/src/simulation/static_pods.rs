//! Static pods, on a node whose API server never answers.

use super::*;

impl Sim {
    /// Replaces the agent with one that finds these pods in its files.
    pub(super) async fn restart_with_files(&mut self, pods: Vec<Pod>) -> mpsc::Sender<PodUpdate> {
        self.kill_agent().await;
        let cluster = Arc::new(TestCluster::default());
        let manager = PodManager::new(self.config.clone(), self.runtime.clone(), cluster);
        self.shutdown = Some(manager.shutdown());
        let ((files, updates), (reports, mut reported)) = (mpsc::channel(16), mpsc::channel(16));
        let api = self.api.clone();
        tokio::spawn(async move {
            while let Some(report) = reported.recv().await {
                api.lock().unwrap().write(report);
            }
        });
        self.agent =
            Some(tokio::spawn(manager.run(updates, &[Source::Api, Source::File], reports)));
        send(&files, Op::Add, pods);
        wait(1).await;
        files
    }
}

pub(super) fn send(files: &mpsc::Sender<PodUpdate>, op: Op, pods: Vec<Pod>) {
    files.try_send(PodUpdate::new(op, Source::File, pods)).unwrap();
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
    let _files = sim.restart_with_files(vec![in_zone("a"), in_zone("b")]).await;
    wait(5).await;
    assert_eq!(sim.journal("start"), ["start web/a"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_the_url_waits_while_a_file_has_its_name() {
    let mut sim = Sim::new(0);
    let sources = sim.restart_with_files(web("a")).await;
    sources.try_send(PodUpdate::new(Op::Add, Source::Http, web("b"))).unwrap();
    wait(30).await;
    assert_eq!(sim.journal("start"), ["start web/a"]);
    send(&sources, Op::Remove, web("a"));
    wait(30).await;
    assert_eq!(sim.journal("start"), ["start web/a", "start web/b"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_the_api_server_that_is_annotated_as_static_holds_up_no_static_pod() {
    let mut sim = Sim::new(0);
    let sources = sim.restart_with_files(Vec::new()).await;
    sources.try_send(PodUpdate::new(Op::Add, Source::Api, web("a"))).unwrap();
    sources.try_send(PodUpdate::new(Op::Add, Source::Http, web("b"))).unwrap();
    wait(30).await;
    assert_eq!(sim.times("start web/b").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_last_of_several_edits_starts_once_the_old_pod_has_stopped() {
    let mut sim = Sim::new(0);
    let files = sim.restart_with_files(web("a")).await;
    for (old, new) in [("a", "b"), ("b", "c")] {
        send(&files, Op::Remove, web(old));
        send(&files, Op::Add, web(new));
        wait(1).await;
    }
    wait(30).await;
    assert_eq!(sim.journal("start"), ["start web/a", "start web/c"]);
    assert_eq!([sim.times("kill web/a"), sim.times("start web/c")], [[11], [11]]);
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_whose_last_status_is_lost_is_as_old_as_its_sandbox() {
    let mut sim = Sim::new(0);
    let mut pods = web("a");
    pods[0].spec.as_mut().unwrap().active_deadline_seconds = Some(3600);
    let _files = sim.restart_with_files(pods.clone()).await;
    sim.runtime.state().sandboxes[0].1.created_at -= seconds(3500);
    std::fs::remove_file(sim.status_file()).unwrap();
    let _files = sim.restart_with_files(pods).await;
    wait(50).await;
    assert_eq!(sim.journal("term"), [""; 0]);
    wait(60).await;
    assert_eq!(sim.journal("term"), ["term web/a"]);
}

/// kubernetes/kubernetes#104648
#[tokio::test(start_paused = true)]
async fn a_file_that_is_put_back_while_its_pod_stops_starts_it_again() {
    let mut sim = Sim::new(0);
    let files = sim.restart_with_files(web("a")).await;
    send(&files, Op::Remove, web("a"));
    wait(1).await;
    send(&files, Op::Add, web("a"));
    wait(30).await;
    assert_eq!([sim.times("kill web/a"), sim.times("start web/a")], [vec![11], vec![0, 11]]);
}

/// kubernetes/kubernetes#112814
#[tokio::test(start_paused = true)]
async fn a_pod_that_changed_while_the_agent_was_down_stops_before_the_new_one_starts() {
    let mut sim = Sim::new(0);
    let _files = sim.restart_with_files(web("a")).await;
    let _files = sim.restart_with_files(web("a")).await;
    assert_eq!(sim.journal("term"), [""; 0]);
    let _files = sim.restart_with_files(web("b")).await;
    wait(30).await;
    assert_eq!([sim.times("kill web/a"), sim.times("start web/b")], [[12], [12]]);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_pod_waits_for_the_one_that_it_replaces_too() {
    let mut sim = Sim::new(0);
    let _files = sim.restart_with_files(web("b")).await;
    // An earlier version, whose cleanup had not ended when the agent did.
    std::fs::create_dir(sim.config.pod_dir("a")).unwrap();
    let _files = sim.restart_with_files(web("a")).await;
    wait(30).await;
    assert_eq!([sim.times("kill web/b"), sim.times("start web/a")], [[11], [11]]);
}
