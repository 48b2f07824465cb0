//! The checkpoint: the kubelet's, ours, and damaged ones.

use std::{fs, path::PathBuf};

use super::{
    super::checkpoint::{Checkpoint, NAME},
    *,
};

/// Made by kubelet 1.34.3. NUMA nodes 2 and 10 sort one way as numbers, and another as JSON keys.
const KUBELETS: [&str; 2] =
    [include_str!("written-by-1.34.json"), include_str!("written-by-1.34-unused.json")];

impl Fixture {
    fn path(&self) -> PathBuf {
        self.folder.path().join(NAME)
    }

    /// The pod as the runtime would show it, with one run of each container.
    fn found(&self, pod: &Pod, is_running: bool) -> FoundPod {
        let run = |container: &Container| FoundContainer {
            name: container.name.clone(),
            is_running,
            devices: self.devices.0.ledger.borrow().record_of(pod.uid(), &container.name),
            ..FoundContainer::default()
        };
        FoundPod {
            uid: pod.uid().into(),
            namespace: pod.namespace().into(),
            name: pod.name().into(),
            live: Vec::from_iter(is_running.then(String::new)),
            containers: pod.all_containers().map(run).collect(),
            ..FoundPod::default()
        }
    }
}

#[test]
fn the_kubelets_checkpoint_is_believed_and_is_written_again_with_the_same_checksum() {
    for text in KUBELETS {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        fs::write(&path, text).unwrap();
        let checkpoint = Checkpoint::read(&path).unwrap();
        checkpoint.grants().unwrap();
        Checkpoint::write(&path, checkpoint.data).unwrap();
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&fs::read_to_string(&path).unwrap()), json(text));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_has_the_same_devices_whatever_becomes_of_one_record() {
    let intact: fn(String) -> Option<String> = Some;
    let damages: [fn(String) -> Option<String>; 4] = [
        intact,
        |_| None,
        |text| Some(text[..text.len() / 2].into()),
        |text| Some(text.replace("c1", "a0")),
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        for is_running in [true, false] {
            let (mut node, old, new) =
                (Fixture::with("a0 b c1"), pod("old", "i1 c2"), pod("new", "c1"));
            node.start(&old).await;
            // A reboot may wipe the runtime.
            let found = Some(node.found(&old, is_running)).filter(|_| is_running || index > 0);
            match damage(fs::read_to_string(node.path()).unwrap()) {
                Some(text) => fs::write(node.path(), text).unwrap(),
                None => fs::remove_file(node.path()).unwrap(),
            }
            node.restart(found.as_slice());
            node.restore(&old);
            assert_eq!((node.shown(&old).as_str(), node.count()), ("c1 bc1", (0, 0)));
            node.step(&old, Step::Prepare).await.unwrap();
            assert!(
                node.step(&old, Step::Create("1")).await.unwrap_err().contains("yet to register")
            );

            node.list("a0 b c1");
            node.step(&old, Step::Create("1")).await.unwrap();
            node.start(&new).await;
            assert_eq!(node.shown(&new), "a0");
            assert_eq!(Checkpoint::read(&node.path()).unwrap().grants().unwrap().len(), 3);
            assert_eq!(podwright_core::file::aside(&node.path()).exists(), index > 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_record_of_a_finished_pod_takes_no_device_from_its_successor() {
    let (mut node, done, next) = (Fixture::with("a"), pod("done", "c1"), pod("next", "c1"));
    node.start(&done).await;
    let finished = node.found(&done, false);
    node.step(&done, Step::Release).await.unwrap();
    node.start(&next).await;
    fs::write(node.path(), "").unwrap();
    node.restart(&[finished, node.found(&next, true)]);
    [&done, &next].into_iter().for_each(|pod| node.restore(pod));
    assert_eq!([node.shown(&done), node.shown(&next)], ["", "a"]);
}

#[tokio::test(start_paused = true)]
async fn no_device_is_handed_out_while_a_kubelets_container_may_have_it() {
    let (mut node, old, new) = (Fixture::new(), pod("old", "c1"), pod("new", "c1"));
    let mut found = node.found(&old, true);
    found.containers[0].is_foreign = true;
    fs::write(node.path(), "{").unwrap();
    node.restart(&[found]);
    node.list("a b");
    node.admit(&new, None).unwrap();
    for _before_and_after in 0..2 {
        let why = node.step(&new, Step::Prepare).await.unwrap_err();
        assert!(why.ends_with("no record says which devices the pod ns/old has; delete that pod"));
        node.restore(&old);
    }
    node.step(&old, Step::Prepare).await.unwrap();
    node.step(&old, Step::Create("0")).await.unwrap();
    node.step(&new, Step::Prepare).await.unwrap();
    assert_eq!([node.shown(&old), node.shown(&new)], ["b", "a"]);
}

#[tokio::test(start_paused = true)]
async fn after_damage_a_resource_is_taken_for_a_counted_one_only_once_plugins_have_had_time() {
    let (mut node, pod) = (Fixture::new(), pod("p", "c1"));
    node.step(&pod, Step::Admit).await.unwrap();
    fs::write(node.path(), "{").unwrap();
    node.restart(&[]);
    tokio::spawn(node.devices.clone().run());
    node.step(&pod, Step::Admit).await.unwrap_err();
    sleep(recovery::DOUBT).await;
    node.step(&pod, Step::Admit).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_container_is_created_before_its_devices_are_on_disk() {
    let (mut node, pod) = (Fixture::with("a"), pod("p", "c1"));
    fs::create_dir(node.path()).unwrap();
    node.admit(&pod, None).unwrap();
    for step in [Step::Prepare, Step::Create("0")] {
        assert!(node.step(&pod, step).await.unwrap_err().contains("cannot write the checkpoint"));
    }
    fs::remove_dir(node.path()).unwrap();
    node.step(&pod, Step::Create("0")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_kubelets_orphan_holds_up_allocation_if_the_checkpoint_is_missing() {
    let (mut node, orphan, new) = (Fixture::new(), pod("orphan", "c1"), pod("new", "c1"));
    let mut found = node.found(&orphan, true);
    found.containers[0].is_foreign = true;
    node.restart(&[found]);
    node.list("a");
    node.admit(&new, None).unwrap();
    assert!(node.step(&new, Step::Prepare).await.unwrap_err().contains("ns/orphan"));
    node.step(&orphan, Step::Release).await.unwrap();
    node.step(&new, Step::Prepare).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_resource_stays_a_plugins_when_the_checkpoint_is_deleted() {
    let (mut node, pod) = (Fixture::with("a"), pod("p", "c1"));
    node.start(&self::pod("earlier", "c1")).await;
    fs::remove_file(node.path()).unwrap();
    node.restart(&[]);
    tokio::spawn(node.devices.clone().run());
    sleep(recovery::DOUBT * 2).await;
    assert_eq!(node.count(), (0, 0));
    assert!(node.step(&pod, Step::Admit).await.unwrap_err().contains("yet to register"));
}

#[tokio::test(start_paused = true)]
async fn a_missing_checkpoint_casts_doubt_only_where_there_were_plugins() {
    let (mut node, pod) = (Fixture::new(), pod("p", "c1"));
    node.restart(&[]);
    tokio::spawn(node.devices.clone().run());
    node.step(&pod, Step::Admit).await.unwrap();
    node.devices.expect_plugins();
    node.step(&pod, Step::Admit).await.unwrap_err();
    sleep(recovery::DOUBT).await;
    node.step(&pod, Step::Admit).await.unwrap();
    assert_eq!(fs::read_dir(node.folder.path()).unwrap().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_resource_is_remembered_for_a_pod_that_waits_but_not_for_one_that_has_gone() {
    let mut node = Fixture::with("a");
    node.start(&pod("gone", "c1")).await;
    node.restart(&[]);
    tokio::spawn(node.devices.clone().run());
    let is_remembered = async |node: &Fixture| {
        sleep(store::GRACE * 2).await;
        Ledger::load(&node.path(), &BTreeSet::new()).pools.contains_key(GPU)
    };
    assert!(!is_remembered(&node).await);
    let task = node.devices.task(&pod("p", "c1"), Step::Admit, &Warnings::channel().0);
    let waiting = tokio::spawn(task.unwrap());
    assert!(is_remembered(&node).await);
    waiting.abort();
    assert!(!is_remembered(&node).await);
}

#[tokio::test(start_paused = true)]
async fn a_large_answer_stays_out_of_the_annotation_and_its_device_is_not_given_twice() {
    let ids = ["a", "b"].map(|it| it.repeat(recovery::MAX_RECORD_BYTES)).join(" ");
    let (mut node, old, new) = (Fixture::with(&ids), pod("old", "c1"), pod("new", "c1"));
    node.start(&old).await;
    let (found, held) = ([node.found(&old, true)], node.held(&old));
    assert!(found[0].containers[0].devices.as_ref().unwrap().len() < 200);
    node.restart(&found);
    node.restore(&old);
    assert_eq!(node.held(&old), held);

    fs::remove_file(node.path()).unwrap();
    node.restart(&found);
    node.restore(&old);
    node.list(&ids);
    node.admit(&new, None).unwrap();
    assert!(node.step(&new, Step::Prepare).await.unwrap_err().contains("ns/old"));
    node.step(&old, Step::Create("0")).await.unwrap();
    node.step(&new, Step::Prepare).await.unwrap();
    assert_eq!(node.held(&old)[0].len(), 1);
    assert_ne!(node.held(&old), node.held(&new));
}
