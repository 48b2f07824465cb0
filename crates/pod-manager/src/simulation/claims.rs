//! ResourceClaims, with the agent killed at any instant and drivers that fail, hang and go.

use std::{cell::RefCell, collections::BTreeSet, future::pending, path::PathBuf};

use async_trait::async_trait;
use podwright_core::resources::Amounts;

use super::*;
use crate::{
    resources::{
        Allocator, Rejection, Request, ReservationId,
        claims::{
            ApiFailure, Claims, Plugin, ResourceApi, ResourceClaim, Slices,
            dra::{ClaimRef, Device, DeviceHealth, DriverError, Drivers, Presence, Service},
        },
    },
    runtime::ContainerSpec,
};

const SEEDS: u64 = 150;
const GRACE: i64 = 1;
/// Each claim's driver and device. The last two want one device.
const CLAIMS: [(&str, &str, &str); 4] =
    [("shared", "gpu", "0"), ("net", "nic", "0"), ("solo", "gpu", "1"), ("heir", "gpu", "1")];

/// All that outlives an agent. A simulation has a thread to itself.
#[derive(Default)]
struct World {
    checkpoint: PathBuf,
    runtime: Option<Arc<SimRuntime>>,
    drivers: Drivers,
    present: BTreeMap<&'static str, Presence>,
    plugins_started: u64,
    /// The claims of each pod there has been, by its label.
    pods: BTreeMap<String, Vec<&'static str>>,
    unreserved: BTreeSet<String>,
    prepared: BTreeSet<String>,
    /// Such as `prepare shared`.
    calls: Vec<String>,
    hanging: BTreeSet<&'static str>,
    is_api_away: bool,
    /// How many calls in a hundred fail, before or after they take effect.
    failure_rate: u8,
    rng: fastrand::Rng,
}

thread_local!(static WORLD: RefCell<World> = RefCell::default());

fn world<T>(with: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(with)
}

fn allocation(claim: &str) -> (&'static str, &'static str) {
    CLAIMS.iter().find(|it| it.0 == claim).map(|it| (it.1, it.2)).unwrap()
}

fn cdi_name(claim: &str) -> String {
    format!("example.com/claim={claim}")
}

impl World {
    fn forbid(&self, happened: bool, what: String) {
        self.runtime.as_ref().unwrap().state().violations.extend(happened.then_some(what));
    }

    fn users<'a>(&'a self, claim: &'a str) -> impl Iterator<Item = &'a String> {
        self.pods.iter().filter(move |(_, claims)| claims.contains(&claim)).map(|it| it.0)
    }

    fn is_in_use(&self, claim: &str) -> bool {
        let state = self.runtime.as_ref().unwrap().state();
        let mut alive = state.processes.iter().filter(|it| it.run.is_alive());
        alive.any(|it| self.users(claim).any(|pod| it.label == format!("{pod}/app")))
    }

    fn maybe_fail(&mut self) -> Result<(), DriverError> {
        let fails = self.rng.u8(..100) < self.failure_rate;
        if fails { Err(DriverError::Refused("injected".into())) } else { Ok(()) }
    }

    fn start_driver(&mut self, name: &'static str) {
        self.plugins_started += 1;
        let (id, endpoint) = (self.plugins_started, PathBuf::new());
        let plugin = Plugin { id, name: name.into(), endpoint, versions: Vec::new() };
        self.hanging.remove(name);
        self.present.insert(name, self.drivers.add(&plugin, FakeDriver(name)));
    }
}

struct FakeApi;

#[async_trait]
impl ResourceApi for FakeApi {
    async fn claim(&self, _: &str, name: &str) -> Result<ResourceClaim, ApiFailure> {
        wait_millis(2).await;
        world(|world| {
            if world.is_api_away {
                return Err(ApiFailure::Unknown("away".into()));
            }
            let users = world.users(name).filter(|pod| !world.unreserved.contains(*pod));
            let users = Vec::from_iter(users.map(|pod| json!({"uid": format!("uid-{pod}")})));
            let (driver, device) = allocation(name);
            let results = json!([{"driver": driver, "pool": "pool", "device": device}]);
            let status =
                json!({"reservedFor": users, "allocation": {"devices": {"results": results}}});
            let claim = json!({"metadata": {"uid": format!("uid-of-{name}")}, "status": status});
            Ok(serde_json::from_value(claim).unwrap())
        })
    }

    async fn delete_slices(&self, _: &Slices) -> Result<(), ApiFailure> {
        Ok(())
    }
}

struct FakeDriver(&'static str);

impl FakeDriver {
    /// The agent can be killed before the effect, and between the effect and the answer.
    async fn call(&self, name: String, effect: impl FnOnce(&mut World)) -> Result<(), DriverError> {
        wait_millis(2).await;
        if world(|world| world.hanging.contains(self.0)) {
            pending::<()>().await;
        }
        world(|world| world.maybe_fail().map(|()| (effect(world), world.calls.push(name))))?;
        wait_millis(2).await;
        world(World::maybe_fail)
    }
}

#[async_trait]
impl Service for FakeDriver {
    async fn prepare(&self, claim: &ClaimRef) -> Result<Vec<Device>, DriverError> {
        let name = &claim.name;
        let effect = |world: &mut World| {
            let on_disk = std::fs::read_to_string(&world.checkpoint).unwrap_or_default();
            world.forbid(!on_disk.contains(&claim.uid), format!("{name} is prepared unrecorded"));
            world.prepared.insert(name.clone());
        };
        self.call(format!("prepare {name}"), effect).await?;
        Ok(vec![Device {
            pool_name: "pool".into(),
            device_name: allocation(name).1.into(),
            cdi_device_ids: vec![cdi_name(name)],
            ..Device::default()
        }])
    }

    async fn unprepare(&self, ClaimRef { name, .. }: &ClaimRef) -> Result<(), DriverError> {
        let effect = |world: &mut World| {
            world.forbid(world.is_in_use(name), format!("{name} is unprepared while in use"));
            world.prepared.remove(name);
        };
        self.call(format!("unprepare {name}"), effect).await
    }
}

/// Looks at each container that is about to be created.
struct Inspector;

impl Allocator for Inspector {
    fn check(&self, _: &Request) -> Result<Amounts, Rejection> {
        Ok(Amounts::new())
    }

    fn reserve(&mut self, _: ReservationId, _: &Pod) {}

    fn configure(&self, pod: &Pod, container: &mut ContainerSpec) {
        let given = BTreeSet::from_iter(container.allocation.cdi_devices.iter().cloned());
        world(|world| {
            let claims = &world.pods[&pod.uid()["uid-".len()..]];
            let is_right = given == claims.iter().map(|it| cdi_name(it)).collect()
                && claims.iter().all(|it| world.prepared.contains(*it));
            world.forbid(!is_right, format!("{} is created with {given:?}", pod.uid()));
        });
    }

    fn release(&mut self, _: ReservationId) {}
}

impl Sim {
    fn with_drivers(seed: u64) -> Self {
        Self::with(seed, |sim| {
            let root_dir = sim.config.root_dir.clone();
            std::fs::create_dir_all(&root_dir).unwrap();
            let checkpoint = root_dir.join("dra_manager_state");
            let (runtime, rng) = (Some(sim.runtime.clone()), fastrand::Rng::with_seed(seed));
            WORLD.set(World { checkpoint, runtime, rng, ..World::default() });
            world(|world| ["gpu", "nic"].map(|name| world.start_driver(name)));
            sim.wiring = Box::new(move |manager| {
                let claims = Claims::open(&root_dir, FakeApi, world(|it| it.drivers.clone()));
                manager.with_allocator(claims).with_allocator(Inspector)
            });
        })
    }

    fn create_with_claims(&self, label: &str, claims: &[&'static str], mut app: Value) {
        world(|world| world.pods.insert(label.into(), claims.into()));
        app["resources"]["claims"] = claims.iter().map(|it| json!({"name": it})).collect();
        let named =
            Vec::from_iter(claims.iter().map(|it| json!({"name": it, "resourceClaimName": it})));
        let spec = json!({"containers": [app], "resourceClaims": named, "restartPolicy": "OnFailure", "terminationGracePeriodSeconds": GRACE});
        self.create(label, spec);
    }

    /// Once no unfinished pod has a claim, its devices are given away.
    fn assert_only_unfinished_pods_hold_claims(&self) {
        let is_unfinished = |label: &String| {
            self.api().pods.contains_key(label) && !status::is_finished(&self.status(label))
        };
        world(|world| {
            for claim in &world.prepared {
                assert!(world.users(claim).any(is_unfinished), "{claim} outlives its pods");
            }
        });
    }

    fn assert_no_claim_left(&self) {
        self.assert_nothing_left();
        world(|world| {
            assert_eq!(world.prepared, BTreeSet::new());
            let on_disk = std::fs::read_to_string(&world.checkpoint).unwrap_or_default();
            assert!(!on_disk.contains("uid-"), "{on_disk}");
        });
    }
}

fn calls() -> Vec<String> {
    world(|world| std::mem::take(&mut world.calls))
}

fn damage_checkpoint(_: &Sim) {
    world(|world| std::fs::write(&world.checkpoint, r#"{"Data": "{}", "Checksum": 1}"#).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_shared_claim_is_prepared_once_and_unprepared_before_its_last_pod_is_finished() {
    let sim = Sim::with_drivers(0);
    sim.create_with_claims("a", &["shared"], app());
    sim.create_with_claims("b", &["shared"], exits("app", 0, 10));
    wait(2).await;
    sim.delete("a", GRACE);
    wait(2).await;
    assert_eq!(calls(), ["prepare shared"]);

    world(|world| world.present.remove("gpu"));
    wait(300).await;
    assert_eq!(sim.phase("b"), "Running");
    assert!(sim.has_event("b FailedUnprepareDynamicResources"));
    world(|world| world.start_driver("gpu"));
    wait_millis(100).await;
    assert_eq!((sim.phase("b"), calls()), ("Succeeded".into(), vec!["unprepare shared".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_missing_or_hung_driver_holds_up_only_its_own_pods_and_only_until_it_registers() {
    for hangs in [false, true] {
        let sim = Sim::with_drivers(0);
        world(|world| {
            if hangs { world.hanging.insert("nic") } else { world.present.remove("nic").is_some() }
        });
        sim.create_with_claims("both", &["shared", "net"], app());
        wait(1).await;
        sim.create_with_claims("other", &["shared"], app());
        wait(200).await;
        assert!(sim.is_ready("other") && sim.journal("sandbox both").is_empty());
        world(|world| world.start_driver("nic"));
        wait_millis(100).await;
        assert!(sim.is_ready("both") && sim.has_event("both FailedPrepareDynamicResources"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_never_prepared_goes_without_its_driver() {
    let mut sim = Sim::with_drivers(0);
    world(|world| (world.present.remove("nic"), world.unreserved.insert("thief".into())));
    sim.create_with_claims("early", &["shared", "net"], app());
    sim.create_with_claims("thief", &["solo"], app());
    wait(100).await;
    sim.kill_and(|_| ()).await;
    wait(1).await;
    for pod in ["early", "thief"] {
        assert!(sim.has_event(&format!("{pod} FailedPrepareDynamicResources")));
        sim.delete(pod, GRACE);
    }
    wait(1).await;
    assert_eq!((calls(), sim.journal("sandbox")), (vec![], vec![]));
    sim.assert_no_claim_left();
}

/// A kubelet removes the folder of a deleted pod without waiting for its claims.
#[tokio::test(start_paused = true)]
async fn a_pod_that_only_the_checkpoint_knows_is_unprepared_once_its_source_has_synced() {
    let mut sim = Sim::with_drivers(0);
    world(|world| world.hanging.insert("nic"));
    sim.create_with_claims("a", &["shared", "net"], app());
    wait(2).await;
    sim.kill_agent().await;
    sim.api().pods.clear();
    std::fs::remove_dir_all(sim.config.pods_dir()).unwrap();
    world(|world| world.start_driver("nic"));
    sim.start_unsynced_agent();
    wait(100).await;
    assert_eq!(calls(), ["prepare shared"]);
    sim.api().sync();
    wait(1).await;
    sim.assert_no_claim_left();
}

#[tokio::test(start_paused = true)]
async fn a_restart_needs_neither_driver_nor_api_server_but_a_reboot_prepares_again() {
    let mut sim = Sim::with_drivers(0);
    sim.create_with_claims("a", &["shared"], app());
    wait(2).await;
    world(|world| (world.present.clear(), world.calls.clear(), world.is_api_away = true));
    sim.kill_and(|sim| sim.crash("a/app")).await;
    wait(2).await;
    assert_eq!((sim.journal("start a").len(), calls()), (2, vec![]));

    world(|world| (world.start_driver("gpu"), world.prepared.clear(), world.is_api_away = false));
    sim.kill_and(Sim::end_all_processes).await;
    wait(30).await;
    assert_eq!((sim.journal("start a").len(), calls()), (3, vec!["prepare shared".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_checkpoint_is_rebuilt_even_for_pods_that_were_deleted_meanwhile() {
    let mut sim = Sim::with_drivers(0);
    sim.create_with_claims("a", &["shared", "net"], app());
    sim.create_with_claims("b", &["shared", "solo"], stubborn());
    wait(2).await;
    calls();
    sim.kill_and(|sim| (damage_checkpoint(sim), sim.delete("a", 30), sim.delete("b", 30)).0).await;
    wait(5).await;
    assert_eq!(calls(), ["unprepare net"]);
    wait(60).await;
    sim.assert_no_claim_left();
}

#[tokio::test(start_paused = true)]
async fn a_device_waits_for_the_pod_that_had_it_and_was_deleted_by_force() {
    let sim = Sim::with_drivers(0);
    sim.create_with_claims("old", &["solo"], stubborn());
    wait(2).await;
    sim.api().remove("old");
    sim.create_with_claims("new", &["heir"], app());
    wait(3).await;
    assert_eq!(calls(), ["prepare solo", "unprepare solo", "prepare heir"]);
    assert!(sim.is_ready("new"));
}

#[tokio::test(start_paused = true)]
async fn a_devices_health_shows_at_once_and_does_not_flap_at_a_restart() {
    let mut sim = Sim::with_drivers(0);
    let report = |is_healthy| {
        let health = DeviceHealth { is_healthy, ..DeviceHealth::default() };
        world(|it| it.present["gpu"].set_health([(("pool".into(), "0".into()), health)].into()));
    };
    let shown = async |sim: &Sim| {
        wait_millis(100).await;
        let status = json!(sim.container("a", "app").allocated_resources_status);
        assert_eq!(status[0]["name"], "claim:shared");
        status[0]["resources"][0]["health"].clone()
    };
    sim.create_with_claims("a", &["shared"], app());
    assert_eq!(shown(&sim).await, "Unknown");
    report(Some(false));
    assert_eq!(shown(&sim).await, "Unhealthy");

    sim.kill_and(|_| report(None)).await;
    assert_eq!(shown(&sim).await, "Unhealthy");
    wait(10).await;
    assert_eq!(shown(&sim).await, "Unknown");
    report(Some(true));
    assert_eq!(shown(&sim).await, "Healthy");
}

#[tokio::test(start_paused = true)]
async fn nothing_leaks_at_whichever_step_of_a_start_or_stop_the_agent_is_killed() {
    // No step of a driver or of the runtime is shorter than 2 ms.
    for (moment, is_forced) in (0..1000).step_by(2).flat_map(|it| [(it, false), (it, true)]) {
        let mut sim = Sim::with_drivers(0);
        let delete = |sim: &Sim| ["a", "b"].map(|pod| sim.delete(pod, GRACE));
        sim.create_with_claims("a", &["shared", "net"], app());
        sim.create_with_claims("b", &["shared"], app());
        let mut is_deleted = false;
        for _ in 0..moment {
            if !is_deleted && sim.is_ready("a") && sim.is_ready("b") {
                delete(&sim);
                is_deleted = true;
            }
            wait_millis(1).await;
            sim.assert_only_unfinished_pods_hold_claims();
        }
        if is_deleted && sim.runtime.state().sandboxes.is_empty() {
            return;
        }
        sim.kill_and(|sim| sim.api().pods.retain(|_, _| !is_forced)).await;
        wait(2).await;
        sim.assert_only_unfinished_pods_hold_claims();
        delete(&sim);
        wait(5).await;
        sim.assert_no_claim_left();
        sim.kill_agent().await;
    }
    panic!("the pods never came and went");
}

#[tokio::test(start_paused = true)]
async fn no_seeded_history_takes_a_claim_from_its_pod_or_leaks_one() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let (mut sim, mut rng) = (Sim::with_drivers(seed), fastrand::Rng::with_seed(!seed));
        world(|world| world.failure_rate = rng.u8(..25));
        for step in 0..25 {
            let driver = rng.choice(["gpu", "nic"]).unwrap();
            let pod =
                rng.choice(Vec::from_iter(sim.api().pods.keys().cloned())).unwrap_or_default();
            match rng.u8(..16) {
                0..4 => {
                    let claims = ["shared", "net", "solo"].into_iter().filter(|_| rng.bool());
                    let claims = Vec::from_iter(claims);
                    let app = if rng.bool() { app() } else { exits("app", 0, rng.u32(..2)) };
                    sim.create_with_claims(&format!("p{step}"), &claims, app);
                }
                4..6 => sim.delete(&pod, GRACE),
                6 => sim.api().remove(&pod),
                7 => sim.crash(&format!("{pod}/app")),
                8 => world(|world| drop(world.present.remove(driver))),
                9 => world(|world| world.hanging.extend([driver])),
                10 | 11 => world(|world| (world.start_driver(driver), world.is_api_away = false).0),
                12 => world(|world| world.is_api_away = true),
                13 => sim.kill_and(|sim| drop(sim.api().pods.remove(&pod))).await,
                _ => sim.kill_and(|_| ()).await,
            }
            let longest = rng.choice([10, 10, 40, 3000]).unwrap();
            wait_millis(rng.u64(..longest)).await;
        }

        world(|world| (world.failure_rate, world.is_api_away) = (0, false));
        world(|world| ["gpu", "nic"].map(|name| world.start_driver(name)));
        wait(400).await;
        sim.assert_only_unfinished_pods_hold_claims();
        let pods = Vec::from_iter(sim.api().pods.keys().cloned());
        for pod in &pods {
            assert!(sim.is_ready(pod) || sim.phase(pod) == "Succeeded", "{:?}", sim.status(pod));
            sim.delete(pod, GRACE);
        }
        wait(10).await;
        sim.assert_no_claim_left();
        sim.kill_agent().await;
    }
}
