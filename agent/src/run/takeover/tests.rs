use std::os::unix::net::UnixListener;

use clap::Parser;
use pod_source::{Op, PodEntry, PodUpdate};
use podwright_config::Flags;
use tempfile::TempDir;

use super::{
    preflight::{Listed, Preflight},
    *,
};

#[derive(Parser)]
struct Run {
    #[command(flatten)]
    flags: Flags,
}

/// A root folder that a kubelet has used. The runtime's socket would be `cri.sock` in it.
fn node() -> (TempDir, Settings) {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join(KUBELET_FOLDER)).unwrap();
    let path = root.path().display();
    let run = Run::parse_from([
        "run",
        "--hostname-override=n",
        "--node-ip=127.0.0.1",
        &format!("--root-dir={path}"),
        &format!("--container-runtime-endpoint={path}/cri.sock"),
    ]);
    (root, Settings::read(&run.flags).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_hangs_ends_the_start_before_systemd_would() {
    let (root, settings) = node();
    let _silent = UnixListener::bind(root.path().join("cri.sock")).unwrap();
    let start = Instant::now();
    let error = begin(&settings, None).await.unwrap_err().to_string();
    assert!(error.starts_with("cannot tell which pods are running"), "{error}");
    assert!(start.elapsed() < Duration::from_secs(90), "{:?}", start.elapsed());
    assert!(!podwright_config::private_dir(root.path()).exists());
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_starts_during_the_survey_is_noticed() {
    let (root, settings) = node();
    let kubelet = async {
        sleep(Duration::from_secs(10)).await;
        UnixListener::bind(root.path().join(KUBELET_FOLDER).join("kubelet.sock")).unwrap()
    };
    let (outcome, _listening) = tokio::join!(begin(&settings, None), kubelet);
    let error = outcome.unwrap_err().to_string();
    assert!(error.starts_with("a kubelet is using"), "{error}");
}

/// There is no runtime, so a second takeover would fail.
#[tokio::test(start_paused = true)]
async fn a_takeover_that_the_first_release_recorded_holds_until_another_kubelet_starts() {
    let (root, settings) = node();
    socket::create_private_dir(root.path()).unwrap();
    let saved = r#"{"kubelet":[1798890936,346587616],"version":1}"#;
    fs::write(root.path().join("podwright/takeover.json"), saved).unwrap();
    let folder = fs::File::open(root.path().join(KUBELET_FOLDER)).unwrap();
    for (seconds, holds) in [(1_798_890_936, true), (1_798_890_937, false)] {
        folder.set_modified(std::time::UNIX_EPOCH + Duration::new(seconds, 346_587_616)).unwrap();
        assert_eq!(begin(&settings, None).await.is_ok(), holds);
    }
}

/// There is no runtime, so a takeover would fail.
#[tokio::test(start_paused = true)]
async fn an_agent_that_is_killed_as_it_opens_its_socket_is_not_taken_for_a_kubelet() {
    let (root, settings) = node();
    let folder = root.path().join(KUBELET_FOLDER);
    drop(PodResourcesServer::listen(root.path()).unwrap());
    begin(&settings, None).await.unwrap();
    drop(UnixListener::bind(folder.join(".draft")).unwrap());
    begin(&settings, None).await.unwrap();

    let listener = PodResourcesServer::listen(root.path()).unwrap();
    assert!(kubelet_runs(root.path()));
    drop(listener);
    fs::remove_file(folder.join("kubelet.sock")).unwrap();
    drop(UnixListener::bind(folder.join("kubelet.sock")).unwrap());
    begin(&settings, None).await.unwrap_err();
}

#[test]
fn no_running_pod_is_stopped_in_silence_or_for_an_outdated_manifest() {
    let namesake = json!({
        "metadata": {"namespace": "ns", "name": "web", "uid": "other"},
        "spec": {"containers": []},
    });
    let namesake = PodEntry::from_json(&namesake.to_string()).unwrap();
    // The numbers of obstacles and of warnings.
    for (source, has_rejected_files, expected) in
        [(Source::Api, false, (0, 1)), (Source::File, false, (0, 1)), (Source::File, true, (1, 0))]
    {
        let mut pod = FoundPod::default();
        (pod.namespace, pod.name, pod.uid) = ("ns".into(), "web".into(), "runs".into());
        pod.source = Some(source.as_str().into());
        let update = PodUpdate::new(Op::Add, source, [namesake.clone()]);
        let mut preflight = Preflight::default();
        preflight.judge_unlisted(&pod, &Listed { update, has_rejected_files });
        assert_eq!((preflight.obstacles.len(), preflight.warnings.len()), expected, "{source:?}");
    }
}
