mod recorded;

use std::{
    collections::HashMap,
    os::unix::fs::{MetadataExt, PermissionsExt},
    sync::Mutex,
    time::SystemTime,
};

use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Secret, Service},
    node::v1::RuntimeClass,
};
use pod_manager::{ClusterError, Lookup, Subscription, Token, async_trait};
use pod_source::UnreadablePod;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use super::{need::Need, *};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/offline/fixture-v1");
const SECRET: &str = "secret_ns_key.json";

/// The object in one of a copy's files.
fn saved(folder: &str, stem: &str) -> Value {
    let file = fs::read(format!("{folder}/{stem}.json")).unwrap();
    serde_json::from_slice::<Value>(&file).unwrap()["object"].take()
}

fn fixture<T: DeserializeOwned>(stem: &str, pointer: &str) -> T {
    T::deserialize(saved(FIXTURE, stem).pointer(pointer).unwrap()).unwrap()
}

/// A cluster that says nothing until it has `come_up`, and then has the fixture's objects.
struct Real {
    node: watch::Sender<Lookup<Node>>,
    services: watch::Sender<Lookup<Vec<Arc<Service>>>>,
    config_maps: HashMap<&'static str, watch::Sender<Lookup<ConfigMap>>>,
    secret: watch::Sender<Lookup<Secret>>,
    /// `None` while it is down.
    token: Mutex<Option<&'static str>>,
}

impl Real {
    fn come_up(&self) {
        self.node.send_replace(Lookup::Present(fixture("node", "")));
        self.services.send_replace(Lookup::Present(fixture("services_default", "")));
        self.config_maps["settings"]
            .send_replace(Lookup::Present(fixture("configmap_ns_settings", "")));
        self.config_maps["missing"].send_replace(Lookup::Absent);
        self.secret.send_replace(Lookup::Present(fixture("secret_ns_key", "")));
        *self.token.lock().unwrap() = Some("saved-token");
    }

    fn if_up(&self) -> Result<&'static str, ClusterError> {
        self.token.lock().unwrap().ok_or_else(|| ClusterError::new("connection refused"))
    }
}

#[async_trait]
impl Cluster for Real {
    fn node(&self) -> Subscription<Node> {
        self.node.subscribe()
    }

    fn services(&self) -> Subscription<Vec<Arc<Service>>> {
        self.services.subscribe()
    }

    fn config_map(&self, _: &str, name: &str) -> Subscription<ConfigMap> {
        self.config_maps[name].subscribe()
    }

    fn secret(&self, _: &str, _: &str) -> Subscription<Secret> {
        self.secret.subscribe()
    }

    async fn token(&self, _: &str, _: &str, _: TokenRequestSpec) -> Result<Token, ClusterError> {
        Ok(Token::new(self.if_up()?.into(), SystemTime::now()))
    }

    async fn claim(&self, _: &str, _: &str) -> Result<PersistentVolumeClaim, ClusterError> {
        self.if_up().map(|_| fixture("claim_ns_disk", "/0"))
    }

    async fn volume(&self, _: &str) -> Result<PersistentVolume, ClusterError> {
        self.if_up().map(|_| fixture("claim_ns_disk", "/1"))
    }

    async fn runtime_class(&self, _: &str) -> Result<RuntimeClass, ClusterError> {
        self.if_up().map(|_| fixture("runtimeclass_vm", ""))
    }
}

/// One run of an agent.
struct Rig {
    real: Arc<Real>,
    cluster: Arc<dyn Cluster>,
    source: mpsc::Sender<PodUpdate>,
    manager: mpsc::Receiver<PodUpdate>,
    shutting_down: watch::Sender<bool>,
}

impl Rig {
    fn open(folder: &TempDir, node: &str) -> io::Result<Self> {
        let real = Arc::new(Real {
            node: watch::Sender::new(Lookup::Pending),
            services: watch::Sender::new(Lookup::Pending),
            config_maps: ["settings", "missing"]
                .map(|it| (it, watch::Sender::new(Lookup::Pending)))
                .into(),
            secret: watch::Sender::new(Lookup::Failed(ClusterError::new("connection refused"))),
            token: Mutex::default(),
        });
        let copy = OfflineCopy::open(folder.path(), node, real.clone())?;
        let ((source, updates), (passed_on, manager)) = (mpsc::channel(8), mpsc::channel(8));
        let cluster = copy.cluster();
        let (shutting_down, shutdown) = watch::channel(false);
        tokio::spawn(copy.with_shutdown(shutdown).run(updates, passed_on));
        Ok(Self { real, cluster, source, manager, shutting_down })
    }

    fn new(folder: &TempDir) -> Self {
        Self::open(folder, "n").unwrap()
    }

    /// What the manager has been sent, once all has settled.
    async fn sent(&mut self) -> Vec<String> {
        sleep(6 * HEAD_START).await;
        let describe = |update: PodUpdate| {
            let op = if update.is_restored { "RESTORE" } else { update.op.as_str() };
            Vec::from_iter([op].into_iter().chain(update.pods.iter().map(PodEntry::uid))).join(" ")
        };
        std::iter::from_fn(|| self.manager.try_recv().ok()).map(describe).collect()
    }

    async fn send(&mut self, op: Op, pods: &[PodEntry]) -> Vec<String> {
        self.source.send(PodUpdate::new(op, Source::Api, pods.to_vec())).await.unwrap();
        self.sent().await
    }

    async fn token(&self, pod: &PodEntry) -> Token {
        let mut needs = BTreeMap::new();
        need::add_all(pod, &mut needs);
        let Some((_, Need::Token { request, .. })) = needs.pop_last() else { panic!("no token") };
        self.cluster.token("ns", "default", *request).await.unwrap()
    }
}

fn web() -> PodEntry {
    web_with(|_| {})
}

fn web_with(edit: impl FnOnce(&mut Value)) -> PodEntry {
    let mut pod = fixture("pod_u1", "");
    edit(&mut pod);
    let mut entry = PodEntry::from_json(&pod.to_string()).unwrap();
    entry.changes.deletion = entry.metadata.deletion_timestamp.is_some();
    entry
}

fn names(folder: impl AsRef<Path>) -> BTreeSet<String> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

fn copy_of(original: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in names(original) {
        fs::copy(Path::new(original).join(&name), folder.path().join(name)).unwrap();
    }
    folder
}

fn shown<T: serde::Serialize>(subscription: &Subscription<T>) -> Value {
    match &*subscription.borrow() {
        Lookup::Present(object) => json!(object),
        Lookup::Absent => "absent".into(),
        _ => "unknown".into(),
    }
}

#[tokio::test(start_paused = true)]
async fn version_1_is_restored_with_all_that_its_pod_needs_until_the_api_server_answers() {
    let folder = copy_of(FIXTURE);
    let mut rig = Rig::new(&folder);
    assert_eq!(rig.sent().await, ["RESTORE u1"]);
    let cluster = rig.cluster.clone();
    let secret = cluster.secret("ns", "key");
    assert_eq!(shown(&secret)["data"]["a"], "c2F2ZWQ=");
    assert_eq!(shown(&cluster.config_map("ns", "settings"))["data"]["a"], "saved");
    assert_eq!(shown(&cluster.config_map("ns", "missing")), "absent");
    assert_eq!(shown(&cluster.node())["metadata"]["labels"]["zone"], "a");
    assert_eq!(shown(&cluster.services())[0]["spec"]["clusterIP"], "10.96.0.1");
    assert_eq!(json!(cluster.claim("ns", "disk").await.unwrap())["spec"]["volumeName"], "pv");
    assert_eq!(json!(cluster.volume("pv").await.unwrap())["spec"]["local"]["path"], "/data");
    assert_eq!(cluster.runtime_class("vm").await.unwrap().handler, "kata");
    assert_eq!(rig.token(&web()).await.value, "saved-token");
    assert_eq!(shown(&cluster.secret("other", "key")), "unknown");

    rig.real.secret.send_replace(Lookup::Absent);
    assert_eq!(rig.send(Op::Add, &[web()]).await, ["ADD u1"]);
    assert_eq!(shown(&secret), "absent");
    cluster.claim("ns", "disk").await.unwrap_err();
    assert!(!fs::read_to_string(folder.path().join(SECRET)).unwrap().contains("c2F2ZWQ="));
}

#[tokio::test(start_paused = true)]
async fn the_first_list_removes_the_restored_pods_that_it_lacks() {
    let folder = copy_of(FIXTURE);
    let mut rig = Rig::new(&folder);
    rig.source.send(PodUpdate::new(Op::Add, Source::File, Vec::<PodEntry>::new())).await.unwrap();
    assert_eq!(rig.sent().await, ["ADD", "RESTORE u1"]);
    let successor = web_with(|pod| pod["metadata"]["uid"] = "u2".into());
    assert_eq!(rig.send(Op::Add, &[successor]).await, ["REMOVE u1", "ADD u2"]);
    assert!(names(&folder).iter().all(|name| !name.contains("u1")));
}

#[tokio::test(start_paused = true)]
async fn a_restored_pod_that_cannot_be_decoded_stays_until_it_is_deleted() {
    let folder = copy_of(FIXTURE);
    let mut rig = Rig::new(&folder);
    rig.sent().await;
    for (op, sent, files) in
        [(Op::Add, &["ADD"][..], 10), (Op::Remove, &["REMOVE u1", "REMOVE"], 0)]
    {
        let mut update = PodUpdate::new(op, Source::Api, Vec::<PodEntry>::new());
        update.unreadable = vec![UnreadablePod::new("u1", "ns", "web")];
        rig.source.send(update).await.unwrap();
        assert_eq!(rig.sent().await, sent);
        assert_eq!(names(&folder).len(), files);
    }
}

#[tokio::test(start_paused = true)]
async fn the_pods_stay_as_a_shutdown_found_them_unless_it_is_cancelled() {
    for (is_cancelled, restored) in [(false, "RESTORE u1"), (true, "RESTORE u2")] {
        let folder = copy_of(FIXTURE);
        let mut rig = Rig::new(&folder);
        assert!(rig.cluster.is_offline());
        rig.send(Op::Add, &[web()]).await;
        assert!(!rig.cluster.is_offline());
        rig.shutting_down.send_replace(true);
        rig.send(Op::Update, &[web_with(|pod| pod["status"]["phase"] = "Failed".into())]).await;
        rig.send(Op::Remove, &[web()]).await;
        rig.send(Op::Add, &[web_with(|pod| pod["metadata"]["uid"] = "u2".into())]).await;
        assert_eq!(names(&folder), names(FIXTURE));
        rig.shutting_down.send_replace(!is_cancelled);
        rig.sent().await;
        assert_eq!(Rig::new(&folder).sent().await, [restored]);
    }
}

/// kubernetes/kubernetes#60478
#[tokio::test(start_paused = true)]
async fn nothing_is_restored_if_the_api_server_answers_in_time_or_on_another_node() {
    let folder = copy_of(FIXTURE);
    assert_eq!(Rig::open(&folder, "clone").unwrap().sent().await, [""; 0]);
    let mut rig = Rig::new(&folder);
    sleep(HEAD_START - Duration::from_secs(1)).await;
    assert_eq!(rig.send(Op::Add, &[]).await, ["ADD"]);
    assert_eq!(names(&folder), BTreeSet::new());
}

#[tokio::test(start_paused = true)]
async fn the_copy_is_private_and_is_written_only_when_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let mut rig = Rig::new(&folder);
    rig.send(Op::Add, &[web()]).await;
    rig.real.come_up();
    sleep(Duration::from_secs(120)).await;
    assert_eq!(names(&folder), names(FIXTURE));
    // Held open, so that no new file can get the inode of an old one.
    let files = Vec::from_iter(
        names(&folder).iter().map(|it| fs::File::open(folder.path().join(it)).unwrap()),
    );
    let replaced = || files.iter().filter(|file| file.metadata().unwrap().nlink() == 0).count();
    assert!(files.iter().all(|it| it.metadata().unwrap().permissions().mode() & 0o777 == 0o600));

    drop(rig);
    let mut rig = Rig::new(&folder);
    rig.real.come_up();
    rig.send(Op::Add, &[web()]).await;
    let mut node: Value = fixture("node", "");
    node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    rig.real.node.send_replace(Lookup::Present(serde_json::from_value(node).unwrap()));
    *rig.real.token.lock().unwrap() = Some("next-token");
    assert_eq!(rig.token(&web()).await.value, "next-token");
    rig.sent().await;
    assert_eq!(replaced(), 0);

    rig.real.config_maps["settings"].send_replace(Lookup::Present(Arc::default()));
    rig.sent().await;
    assert_eq!(replaced(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_refused_for_the_same_fields_once_restored() {
    let folder = tempfile::tempdir().unwrap();
    Rig::new(&folder).send(Op::Add, &[web_with(|pod| pod["spec"]["future"] = true.into())]).await;
    let restored = Rig::new(&folder).manager.recv().await.unwrap();
    assert_eq!(restored.pods[0].unknown_fields, ["spec.future"]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_leaves_the_disk_with_its_last_user_and_so_do_its_remains() {
    let finished = web_with(|pod| pod["status"]["phase"] = "Succeeded".into());
    let deleted =
        web_with(|pod| pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into());
    for (op, last, left) in
        [(Op::Remove, web(), 0), (Op::Update, finished, 0), (Op::Update, deleted, 1)]
    {
        let folder = copy_of(FIXTURE);
        for remains in
            ["secret_ns_key.json.bad", "secret_ns_key.json.tmp", "secret_ns_old.json.tmp"]
        {
            fs::write(folder.path().join(remains), "secret").unwrap();
        }
        let mut rig = Rig::new(&folder);
        let other = web_with(|pod| pod["metadata"]["uid"] = "u2".into());
        rig.send(Op::Add, &[web(), other.clone()]).await;
        rig.send(Op::Remove, &[other]).await;
        assert!(names(&folder).contains(SECRET));
        rig.send(op, &[last]).await;
        assert_eq!(Vec::from_iter(names(&folder)), ["pod_u1.json"][..left]);
        assert_eq!(rig.real.secret.receiver_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn any_damaged_file_is_set_aside_and_costs_only_itself() {
    for name in names(FIXTURE) {
        let whole = fs::read(Path::new(FIXTURE).join(&name)).unwrap();
        let wrong_type = br#"{"version": 1, "object": 7}"#;
        for content in [&whole[..whole.len() / 2], b"", &[0xff, 0], wrong_type] {
            let folder = copy_of(FIXTURE);
            fs::write(folder.path().join(&name), content).unwrap();
            let restored = Rig::new(&folder).sent().await.len();
            assert_eq!(restored, usize::from(name != "pod_u1.json"), "{name}");
            assert_eq!(fs::read(folder.path().join(format!("{name}.bad"))).unwrap(), content);
            assert_eq!(names(&folder).len(), names(FIXTURE).len());
        }
    }
}

#[tokio::test]
async fn a_newer_version_is_refused_by_name() {
    let folder = copy_of(FIXTURE);
    fs::write(folder.path().join(SECRET), r#"{"version": 2, "sealed": ""}"#).unwrap();
    let error = Rig::open(&folder, "n").err().unwrap().to_string();
    assert!(error.contains("secret_ns_key.json\" has format version 2"), "{error}");
    assert_eq!(names(&folder), names(FIXTURE));
}

#[test]
fn any_name_gives_a_file_name_of_its_own() {
    let long = "a".repeat(252);
    let names =
        ["../x", "a_b", "..", "\0", &format!("{long}1"), &format!("{long}2"), &"é".repeat(200)];
    let files = BTreeSet::from_iter(names.map(|name| need::file("secret", &["ns", name])));
    assert_eq!(files.len(), names.len());
    assert!(files.iter().all(|it| it.len() + ".tmp".len() <= 255 && !it.contains(['/', '\0'])));
    assert_ne!(need::file("secret", &["a_b", "c"]), need::file("secret", &["a", "b_c"]));
}
