use std::time::Duration;

use pod_manager::{
    Allocatable,
    resources::Capacity,
    runtime::{Feature, RuntimeStatus},
};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::{
    features::Features,
    health::{Health, Readiness},
    *,
};
use crate::{
    Config,
    api::Api,
    events::Events,
    fake::{Seen, Server, accepted, refused},
    json::condition,
};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

struct Rig {
    server: Server,
    lease_lapsed: Arc<Notify>,
    node: watch::Sender<Lookup<Node>>,
    health: watch::Sender<Option<Health>>,
}

impl Rig {
    fn renew_lease(&self, api: Api) {
        let (node, lapsed) = (self.node.subscribe(), self.lease_lapsed.clone());
        tokio::spawn(async move { lease::renew_for_ever(&api, &config(), node, &lapsed).await });
    }
}

fn template() -> Value {
    json!({
        "metadata": {"name": "n", "labels": {"kubernetes.io/os": "linux", "chosen": "yes"}},
        "status": {"capacity": {"cpu": "2000m"}},
    })
}

fn config() -> Config {
    Config::new(serde_json::from_value(template()).unwrap())
}

fn health(readiness: Readiness) -> Option<Health> {
    Some(Health { readiness, runtime_version: Some("cri://1".into()), ..Health::default() })
}

/// The Node as the server keeps it after an earlier run, with others' additions.
fn stored() -> Value {
    let ready = health(Readiness::Ready).unwrap();
    let mut status = patch::status(&template(), &ready, &Value::Null, &LONG_AGO.into());
    status["capacity"] = json!({"cpu": "2", "example.com/gpu": "1"});
    status["allocatable"] = json!({"example.com/gpu": "1"});
    status["conditions"].as_array_mut().unwrap().push(json!({"type": "Theirs", "status": "True"}));
    let metadata = json!({"name": "n", "uid": "u", "resourceVersion": "1", "labels": {"kubernetes.io/os": "linux"}});
    json!({"metadata": metadata, "status": status})
}

fn present(node: Value) -> Lookup<Node> {
    Lookup::Present(serde_json::from_value(node).unwrap())
}

fn start(node: Lookup<Node>, readiness: Readiness) -> Rig {
    start_with(config(), node, readiness)
}

fn start_with(config: Config, node: Lookup<Node>, readiness: Readiness) -> Rig {
    let rig = Rig {
        server: Server::new(),
        lease_lapsed: Arc::default(),
        node: watch::Sender::new(node),
        health: watch::Sender::new(health(readiness)),
    };
    let (api, node, health) = (rig.server.api(), rig.node.subscribe(), rig.health.subscribe());
    let lapsed = Arc::clone(&rig.lease_lapsed);
    tokio::spawn(async move {
        Writer::new(&api, &config, &Events::default()).run(node, health, &lapsed).await;
    });
    rig
}

fn ready(request: &Seen) -> &Value {
    condition(&request.body["status"], "Ready")
}

#[tokio::test(start_paused = true)]
async fn a_restart_writes_nothing_until_the_heartbeat_which_keeps_the_transition_times() {
    let rig = start(present(stored()), Readiness::Undecided);
    assert!(rig.server.seen().await.is_empty());
    rig.health.send_replace(health(Readiness::Ready));
    assert!(rig.server.seen().await.is_empty());

    let [heartbeat] = &rig.server.seen_after(Duration::from_secs(200)).await[..] else {
        panic!("not one request")
    };
    assert_eq!(ready(heartbeat)["lastTransitionTime"], LONG_AGO);
    assert_ne!(ready(heartbeat)["lastHeartbeatTime"], LONG_AGO);
}

#[tokio::test(start_paused = true)]
async fn a_recovery_is_written_even_while_the_watch_still_shows_the_old_state() {
    let rig = start(present(stored()), Readiness::NotReady("down".into()));
    let seen = rig.server.seen().await;
    assert!(seen.len() == 1 && ready(&seen[0])["status"] == "False", "{seen:?}");
    rig.health.send_replace(health(Readiness::Ready));
    let seen = rig.server.seen().await;
    assert!(seen.len() == 1 && ready(&seen[0])["status"] == "True", "{seen:?}");
    assert_ne!(ready(&seen[0])["lastTransitionTime"], LONG_AGO);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_judged_lost_is_put_right_at_once() {
    let rig = start(present(stored()), Readiness::Ready);
    assert!(rig.server.seen().await.is_empty());
    let mut lost = stored();
    lost["status"]["conditions"][3]["status"] = "Unknown".into();
    rig.node.send_replace(present(lost));
    assert_eq!(ready(&rig.server.seen_after(Duration::from_millis(1)).await[0])["status"], "True");
}

#[tokio::test(start_paused = true)]
async fn registration_is_retried_but_a_deleted_node_stays_deleted() {
    let rig = start(Lookup::Pending, Readiness::Ready);
    assert!(rig.server.seen().await.is_empty(), "unknown is not absent");
    rig.server.answer(|_| refused(403, "Forbidden", "no"));
    rig.node.send_replace(Lookup::Absent);
    assert!(rig.server.seen().await.len() > 1);
    rig.server.answer(|_| accepted());
    let [created] = &rig.server.seen().await[..] else { panic!("not one request") };
    assert_eq!(created.line, "POST /api/v1/nodes");
    assert_eq!(created.body["metadata"]["labels"]["chosen"], "yes");

    for state in [present(stored()), Lookup::Absent] {
        rig.node.send_replace(state);
        assert!(rig.server.seen().await.is_empty());
    }
    assert!(rig.server.seen_after(Duration::from_secs(3600)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_renewal_sends_the_whole_lease_only_at_first_and_after_a_failure() {
    let rig = start(present(stored()), Readiness::Ready);
    rig.renew_lease(rig.server.api());
    let whole = |seen: Vec<Seen>| {
        let renewals = seen.into_iter().filter(|one| one.body["spec"]["renewTime"].is_string());
        Vec::from_iter(renewals.map(|one| one.body["metadata"]["ownerReferences"].is_array()))
    };

    assert_eq!(whole(rig.server.seen().await)[..3], [true, false, false]);
    rig.server.answer(|_| refused(503, "ServiceUnavailable", "away"));
    rig.server.seen().await;
    rig.server.answer(|_| accepted());
    assert_eq!(whole(rig.server.seen().await)[..2], [true, false]);
}

#[tokio::test(start_paused = true)]
async fn after_the_lease_has_run_out_the_status_does_not_wait_for_the_watch() {
    let rig = start(present(stored()), Readiness::Ready);
    rig.renew_lease(rig.server.api());
    let statuses = |seen: &[Seen]| seen.iter().filter(|one| one.line.ends_with("/status")).count();

    let healthy = rig.server.seen().await;
    assert_eq!((healthy.len(), statuses(&healthy)), (6, 0));
    rig.server.answer(|_| refused(503, "ServiceUnavailable", "away"));
    rig.server.seen().await;
    rig.server.answer(|_| accepted());
    assert_eq!(statuses(&rig.server.seen_after(Duration::from_secs(8)).await), 1);
}

#[tokio::test(start_paused = true)]
async fn behind_a_slow_webhook_the_lease_is_still_renewed_in_time() {
    let (rig, server) = (start(present(stored()), Readiness::Ready), Server::new());
    rig.renew_lease(server.api().with_slow_webhook("/leases/"));
    assert_eq!(server.seen_after(Duration::from_secs(41)).await.len(), 1);
    for _ in 0..10 {
        assert!(!server.seen_after(Duration::from_secs(31)).await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_address_is_published_but_none_replaces_a_cloud_controllers() {
    let [ours, theirs] =
        ["192.0.2.1", "192.0.2.2"].map(|ip| json!({"type": "InternalIP", "address": ip}));
    for external_cloud in [false, true] {
        let ips = watch::Sender::new(Vec::new());
        let config = Config { node_ips: Some(ips.subscribe()), external_cloud, ..config() };
        let with = |address: &Value, version: &str| {
            let mut node = stored();
            node["status"]["addresses"] = json!([address]);
            node["metadata"]["resourceVersion"] = version.into();
            present(node)
        };
        let rig = start_with(config, with(&theirs, "1"), Readiness::Ready);
        assert!(rig.server.seen().await.is_empty(), "unknown is not empty");
        rig.node.send_replace(with(&json!({"type": "Hostname", "address": "n"}), "2"));
        assert!(rig.server.seen().await.is_empty());

        ips.send_replace(vec![[192, 0, 2, 1].into()]);
        let [write] = &rig.server.seen().await[..] else { panic!("not one request") };
        assert_eq!(write.body["status"]["addresses"][0], ours);
        assert_eq!(write.body["metadata"]["resourceVersion"] == "2", external_cloud);
        rig.node.send_replace(with(&theirs, "3"));
        assert_eq!(rig.server.seen().await.is_empty(), external_cloud);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_capacity_is_published_at_once() {
    let capacity = Capacity::new(Allocatable::default(), Allocatable::default());
    let config = Config { capacity: Some(capacity.clone()), ..config() };
    let rig = start_with(config, present(stored()), Readiness::Ready);
    rig.server.seen().await;
    capacity.update(|node| {
        (node.capacity.cpu_millis, node.allocatable.cpu_millis) = (4000, 3500);
        node.extended.insert("example.com/gpu".into(), 2);
    });
    let [write] = &rig.server.seen_after(Duration::from_millis(1)).await[..] else {
        panic!("not one request")
    };
    let listed = |name| ["capacity", "allocatable"].map(|list| &write.body["status"][list][name]);
    assert_eq!(listed("cpu"), ["4000m", "3500m"]);
    assert_eq!(listed("example.com/gpu"), ["2", "2"]);
}

#[test]
fn only_what_can_be_served_stays_on_offer() {
    let stored = json!({
        "capacity": {"a.io/gpu": "2", "a.io/seat": "3", "hugepages-2Mi": "1Gi"},
        "allocatable": {"a.io/gpu": "2", "a.io/gone": "1", "hugepages-2Mi": "1Gi"},
        "declaredFeatures": ["Resize"],
    });
    let corrected = |devices| {
        let mut status = json!({});
        offers::correct(&mut status, &stored, devices);
        assert!(patch::changes(&status, &stored) && !patch::changes(&status, &status));
        status
    };
    let expected = json!({
        "capacity": {"a.io/gpu": "0", "hugepages-2Mi": "0"},
        "allocatable": {"a.io/gpu": "0", "a.io/seat": "3", "a.io/gone": null, "hugepages-2Mi": "0"},
        "declaredFeatures": null,
    });
    assert_eq!(corrected(Some(["a.io/gpu".into()].into())), expected);
    let unsure = corrected(None);
    assert_eq!(unsure["capacity"], json!({"hugepages-2Mi": "0"}));
    assert_eq!(unsure["allocatable"]["a.io/seat"], "0");
}

#[test]
fn the_runtimes_features_are_told_once_it_has_answered() {
    let status = |health: &Health| patch::status(&template(), health, &Value::Null, &json!(0));
    assert_eq!(status(&Health::default()).get("runtimeHandlers"), None);
    let mut known = health(Readiness::Ready).unwrap();
    let mut runtime = RuntimeStatus::default();
    (runtime.handlers, runtime.has_strict_groups) = ([("runc".into(), true)].into(), true);
    let lacking = Feature::UserNamespacesOnHostNetwork;
    known.features = Features::new(&runtime, false, &|feature, _| feature != lacking);
    let declared = json!(["RestartAllContainersOnContainerExits", "VolumeBindMountOptions"]);
    assert_eq!(status(&known)["declaredFeatures"], declared);
    let features = json!({"recursiveReadOnlyMounts": true, "userNamespaces": true});
    assert_eq!(status(&known)["runtimeHandlers"], json!([{"name": "runc", "features": features}]));
    assert_eq!(status(&known)["features"], json!({"supplementalGroupsPolicy": true}));

    // WebSockets are declared only for a runtime with sessions. The list is sorted.
    for (has_sessions, first) in
        [(true, "ExtendWebSocketsToKubelet"), (false, "RestartAllContainersOnContainerExits")]
    {
        known.features = Features::new(&RuntimeStatus::default(), has_sessions, &|_, _| true);
        assert_eq!(status(&known)["declaredFeatures"][0], first);
    }
}

#[test]
fn features_that_the_server_drops_are_no_reason_to_write_again() {
    let status = json!({"features": {"supplementalGroupsPolicy": true}, "runtimeHandlers": [{"name": "runc"}]});
    assert!(!patch::changes(&status, &json!({})));
    assert!(patch::changes(&status, &json!({"runtimeHandlers": [{"name": "gone"}]})));
}
