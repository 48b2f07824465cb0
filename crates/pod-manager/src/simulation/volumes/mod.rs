//! CSI volumes, with a driver that fails in every way and an agent that is killed at every step.

mod driver;

use std::{convert::Infallible, fs, ops::Deref, path::PathBuf};

use podwright_plugins::Registry;
use tokio_util::task::AbortOnDropHandle;

use self::driver::{Driver, Fault, NAME, PASSWORD, unique_name};
use super::*;
use crate::csi::{Csi, SeLinuxMount};

/// The paused clock jumps to the next timer even while bytes are on their way through a socket.
const LONGEST_JUMP: Duration = Duration::from_millis(20);

struct Storage {
    sim: Sim,
    driver: Driver,
    server: Option<AbortOnDropHandle<Infallible>>,
    /// The registry and the writer of `volumesInUse`, which die with the agent.
    wiring: Option<AbortOnDropHandle<()>>,
    _ticker: AbortOnDropHandle<()>,
}

impl Deref for Storage {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

impl Storage {
    /// With a driver, and the claims `a`, `b` and `solo`, whose volumes are attached.
    async fn new(seed: u64) -> Self {
        let ticker = tokio::spawn(async {
            loop {
                sleep(LONGEST_JUMP).await;
            }
        });
        let (sim, driver, _ticker) =
            (Sim::new(seed), Driver::default(), AbortOnDropHandle::new(ticker));
        for (name, mode) in
            [("a", "ReadWriteOnce"), ("b", "ReadWriteMany"), ("solo", "ReadWriteOncePod")]
        {
            let secret = json!({"name": "key", "namespace": "default"});
            let csi = json!({"driver": NAME, "volumeHandle": name, "nodeStageSecretRef": secret, "nodePublishSecretRef": secret});
            let spec = json!({"claimRef": {"uid": name}, "accessModes": [mode], "csi": csi});
            sim.cluster.volumes.put(name, json!({"spec": spec}));
            let claim = json!({"metadata": {"uid": name}, "spec": {"volumeName": name}, "status": {"phase": "Bound"}});
            sim.cluster.claims.put(name, claim);
        }
        driver.is_attached.send_replace(true);
        let mut storage = Self { sim, driver, server: None, wiring: None, _ticker };
        storage.start_driver();
        storage.restart_agent().await;
        storage
    }

    fn socket(&self) -> PathBuf {
        self.config.root_dir.join("plugins_registry/disks.sock")
    }

    fn start_driver(&mut self) {
        self.server = Some(AbortOnDropHandle::new(self.driver.serve(&self.socket())));
    }

    async fn stop_driver(&mut self) {
        self.server = None;
        let _absent = fs::remove_file(self.socket());
        wait_millis(200).await;
    }

    async fn kill_agent(&mut self) {
        self.wiring = None;
        self.sim.kill_agent().await;
        // The driver notices that its caller has gone.
        wait_millis(200).await;
    }

    fn start_agent(&mut self) {
        let (root_dir, driver) = (&self.sim.config.root_dir, self.driver.clone());
        let csi = Csi::new("node-1", root_dir, SeLinuxMount::Disabled, Arc::new(driver.clone()));
        let (registry, mut in_use) = (csi.register(Registry::new(root_dir)), csi.volumes_in_use());
        let report = async move {
            loop {
                let listed = driver.state().in_use.clone();
                if let Some(wanted) = in_use.wanted(|name| listed.contains(name)) {
                    wait_millis(30).await;
                    while driver.state().api_is_away {
                        wait(1).await;
                    }
                    driver.list_in_use(wanted.clone());
                    in_use.listed(wanted);
                }
                in_use.changed().await;
            }
        };
        let wiring = tokio::spawn(async {
            tokio::join!(registry.run(), report);
        });
        (self.wiring, self.sim.config.csi) = (Some(AbortOnDropHandle::new(wiring)), Some(csi));
        self.sim.start_agent();
    }

    async fn restart_agent(&mut self) {
        self.kill_agent().await;
        self.start_agent();
    }

    fn create_with(&self, label: &str, claims: &[&str]) {
        let name = |index| format!("v{index}");
        let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
        for (index, claim) in claims.iter().enumerate() {
            volumes
                .push(json!({"name": name(index), "persistentVolumeClaim": {"claimName": claim}}));
            mounts.push(json!({"name": name(index), "mountPath": name(index)}));
        }
        let app = container("app", json!({"volumeMounts": mounts}));
        self.create(label, json!({"volumes": volumes, "containers": [app]}));
    }

    fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.driver.state().calls)
    }

    fn fail(&self, method: &'static str, fault: Option<Fault>) {
        self.driver.state().faults = fault.map(|it| (method, it)).into_iter().collect();
    }

    fn in_use(&self) -> Vec<String> {
        Vec::from_iter(self.driver.state().in_use.clone())
    }

    async fn until(&self, what: &str, seconds: u64, holds: impl Fn(&Self) -> bool) {
        for _ in 0..seconds * 10 {
            if holds(self) {
                return;
            }
            wait_millis(100).await;
        }
        panic!("{what} has taken {seconds} s: {:?} {:?}", self.calls(), self.api().events);
    }

    async fn until_running(&self, name: &str, seconds: u64) {
        self.until(name, seconds, |it| it.phase(name) == "Running").await;
    }

    /// Each running container has all its volumes, with their data.
    fn assert_mounted(&self) {
        let state = self.runtime.state();
        for process in state.processes.iter().filter(|it| it.run.is_alive()) {
            let uid = format!("uid-{}", process.label.split('/').next().unwrap());
            let published = &self.driver.state().published;
            let own = published.keys().filter(|it| it.starts_with(self.config.pod_dir(&uid)));
            let folders = fs::read_dir(self.config.pod_dir(&uid).join("volumes/kubernetes.io~csi"));
            assert_eq!(
                own.filter(|it| it.join("data").exists()).count(),
                folders.unwrap().count(),
                "{uid}"
            );
        }
    }

    async fn assert_all_goes(&self, seconds: u64) {
        let records = self.config.root_dir.join("plugins/kubernetes.io/csi").join(NAME);
        let is_empty = |dir: &PathBuf| fs::read_dir(dir).into_iter().flatten().next().is_none();
        let has_gone = |it: &Self| {
            it.in_use().is_empty()
                && it.api().pods.is_empty()
                && [&records, &it.config.pods_dir()].into_iter().all(is_empty)
        };
        self.until("the cleanup", seconds, has_gone).await;
        let state = self.driver.state();
        assert!(state.staged.is_empty() && state.published.is_empty(), "{:?}", state.calls);
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.driver.state().violations, [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_waits_for_its_attach_and_is_staged_once_for_all_its_pods() {
    let storage = Storage::new(0).await;
    storage.driver.is_attached.send_replace(false);
    storage.create_with("one", &["a", "a"]);
    storage.create_with("two", &["a"]);
    wait(100).await;
    assert_eq!((storage.calls(), storage.in_use()), (vec![], vec![unique_name("a")]));

    storage.driver.is_attached.send_replace(true);
    storage.until_running("one", 2).await;
    storage.until_running("two", 2).await;
    assert_eq!(storage.calls(), ["stage a", "publish a", "publish a"]);
    storage.delete("one", 1);
    wait(90).await;
    assert_eq!(storage.calls(), ["unpublish a"]);
    storage.delete("two", 1);
    storage.assert_all_goes(3).await;
    assert_eq!(storage.calls(), ["unpublish a", "unstage a"]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_driver_holds_up_only_its_own_pods_and_only_until_it_registers() {
    let (log, mut storage) = (Log::capture(), Storage::new(0).await);
    storage.stop_driver().await;
    storage.create_with("db", &["a"]);
    storage.create("web", json!({"containers": [app()]}));
    storage.until_running("web", 1).await;
    wait(200).await;
    assert!(storage.has_event("db FailedMount"));
    assert!(log.text().contains(&format!("driver name {NAME} not found")), "{}", log.text());
    storage.start_driver();
    storage.until_running("db", 2).await;

    storage.stop_driver().await;
    storage.delete("db", 1);
    wait(200).await;
    assert!(storage.has_event("db FailedUnmount"));
    assert!(storage.api().pods.contains_key("db"));
    assert_eq!(storage.in_use(), [unique_name("a")]);
    storage.start_driver();
    storage.delete("web", 1);
    storage.assert_all_goes(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_have_taken_effect_is_undone_and_one_that_was_refused_is_not() {
    for (method, fault, undone) in [
        ("stage", Fault::Refuse, &[][..]),
        ("stage", Fault::HangAfter, &["unstage a"]),
        ("stage", Fault::FailAfter, &["unstage a"]),
        ("publish", Fault::Refuse, &["unstage a"]),
        ("publish", Fault::Hang, &["unpublish a", "unstage a"]),
        ("publish", Fault::FailAfter, &["unpublish a", "unstage a"]),
        ("publish", Fault::Lie, &["unpublish a", "unstage a"]),
    ] {
        let (log, storage) = (Log::capture(), Storage::new(0).await);
        storage.fail(method, Some(fault));
        storage.create_with("db", &["a"]);
        storage.until("a failure", 130, |it| it.has_event("db FailedMount")).await;
        assert!(!log.text().contains(PASSWORD), "{}", log.text());
        storage.delete("db", 1);
        storage.assert_all_goes(130).await;
        let calls = Vec::from_iter(storage.calls().into_iter().filter(|it| it.starts_with("un")));
        assert_eq!(calls, undone, "{method} {fault:?}");
        assert_eq!(storage.journal("start"), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_undo_deletes_nothing_and_keeps_the_volume_in_use() {
    for method in ["unpublish", "unstage"] {
        for fault in [Fault::Refuse, Fault::Lie] {
            let mut storage = Storage::new(0).await;
            storage.create_with("db", &["a"]);
            storage.until_running("db", 2).await;
            storage.fail(method, Some(fault));
            storage.delete("db", 1);
            wait(20).await;
            storage.restart_agent().await;
            wait(20).await;
            assert_eq!(storage.api().pods.contains_key("db"), method == "unpublish");
            assert_eq!(storage.in_use(), [unique_name("a")]);
            storage.fail(method, None);
            storage.assert_all_goes(35).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_for_one_pod_goes_to_the_next_when_the_first_has_gone() {
    let storage = Storage::new(0).await;
    storage.create_with("first", &["solo"]);
    storage.until_running("first", 2).await;
    storage.create_with("second", &["solo"]);
    wait(60).await;
    assert_eq!((storage.phase("second"), storage.calls().len()), ("Pending".into(), 2));
    storage.delete("first", 1);
    storage.until_running("second", 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_volume_is_published_again_with_tokens_and_a_failure_then_harms_nothing() {
    let storage = Storage::new(0).await;
    storage.driver.state().spec = json!({
        "requiresRepublish": true,
        "tokenRequests": [{"audience": "vault"}],
        "volumeLifecycleModes": ["Persistent"],
    });
    storage.create_with("db", &["a"]);
    wait(130).await;
    assert_eq!(storage.calls(), ["stage a", "publish a", "publish a", "publish a"]);
    let tokens =
        storage.driver.state().last_context["csi.storage.k8s.io/serviceAccount.tokens"].clone();
    assert_eq!(serde_json::from_str::<Value>(&tokens).unwrap()["vault"]["token"], "jwt");

    storage.fail("publish", Some(Fault::Refuse));
    wait(70).await;
    storage.crash("db/app");
    wait(2).await;
    assert!(storage.has_event("db FailedMount"));
    assert_eq!(storage.journal("start"), ["start db/app"; 2]);
    storage.assert_mounted();
}

#[tokio::test(start_paused = true)]
async fn the_disk_alone_tells_the_next_agent_of_a_volume_wherever_the_last_was_killed() {
    for step in 0..50 {
        let mut storage = Storage::new(0).await;
        storage.create_with("db", &["a"]);
        wait_millis(step.min(25) * 40).await;
        if step > 25 {
            storage.until_running("db", 2).await;
            storage.api().remove("db");
            wait_millis((step - 26) * 30).await;
        }
        storage.kill_agent().await;
        storage.api().remove("db");
        storage.cluster.claims.fail("a");
        storage.api().go_away();
        storage.calls();
        storage.start_agent();
        wait(2).await;
        assert!(
            !storage.calls().contains(&"unpublish a".into()),
            "nobody knew that the pod had gone"
        );
        storage.api().come_back();
        storage.assert_all_goes(5).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_whose_staging_has_lost_its_record_is_unstaged_all_the_same() {
    let mut storage = Storage::new(0).await;
    storage.create_with("db", &["a"]);
    storage.until_running("db", 2).await;
    storage.kill_agent().await;
    let staged = storage.driver.state().staged.keys().next().unwrap().clone();
    fs::write(staged.with_file_name("vol_data.json"), "").unwrap();
    storage.api().remove("db");
    storage.start_agent();
    storage.assert_all_goes(5).await;
}

#[tokio::test(start_paused = true)]
async fn many_pods_that_wait_for_an_attach_keep_no_other_from_its_turn() {
    let storage = Storage::new(0).await;
    storage.driver.is_attached.send_replace(false);
    let many = crate::manager::start_slots().min(8) * 12;
    (0..many).for_each(|index| storage.create_with(&format!("db-{index}"), &["b"]));
    wait(7).await;
    storage.create("web", json!({"containers": [app()]}));
    storage.until_running("web", 1).await;
}

#[test]
fn random_histories_lose_nothing_and_leave_nothing() {
    random::play_seeds(0..40, play);
}

async fn play(seed: u64) {
    let (mut storage, mut rng) = (Storage::new(seed).await, fastrand::Rng::with_seed(seed));
    storage.driver.state().chance = Some(rng.fork());
    for step in 0..25 {
        let name = ["p", "q", "r"][rng.usize(..3)];
        match rng.u8(..10) {
            0..4 if !storage.api().pods.contains_key(name) => {
                let claims = [&["a"][..], &["b"], &["a", "b"]][rng.usize(..3)];
                storage.create_with(&format!("{name}#{step}"), claims);
            }
            0..3 => storage.delete(name, 1),
            3 => storage.api().remove(name),
            4 | 5 => storage.restart_agent().await,
            6 => storage.stop_driver().await,
            7 | 8 => {
                storage.stop_driver().await;
                storage.start_driver();
            }
            _ => storage.driver.state().api_is_away ^= true,
        }
        wait_millis(rng.u64(..10).pow(4)).await;
        storage.assert_mounted();
    }
    storage.stop_driver().await;
    storage.start_driver();
    storage.driver.state().chance = None;
    storage.driver.state().api_is_away = false;
    let names = Vec::from_iter(storage.api().pods.keys().cloned());
    let is_settled = |it: &Storage, name: &String| {
        let pod = it.api().pods.get(name).cloned();
        pod.is_none_or(|pod| {
            pod.metadata.deletion_timestamp.is_none() && it.phase(name) == "Running"
        })
    };
    storage.until("settling", 160, |it| names.iter().all(|name| is_settled(it, name))).await;
    storage.assert_mounted();
    names.iter().for_each(|name| storage.delete(name, 1));
    storage.assert_all_goes(160).await;
}
