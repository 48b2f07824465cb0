//! Lookups on a real node. `scripts/test` runs these with podwright as the node, and again with the
//! stock kubelet.

#[allow(dead_code, reason = "its `main` is not called here")]
#[path = "../../../crates/pod-source/examples/log_shipper.rs"]
mod log_shipper;

use std::{
    fs::{self, File},
    io::{Read, Seek, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, PostParams},
};
use nix::sched::{CloneFlags, unshare};
use pod_source::{Found, HostPaths, Lookup, Op, PodFilter, PodSource, PodView, Reader, Removal};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::support::{BUSYBOX, DEADLINE, Lab, NODE, NODE_IP, Namespace, deployment, wait_for};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Lasting,
    ShortLived,
    Static,
    PostStart,
    Init,
}

const KINDS: [Kind; 5] =
    [Kind::Lasting, Kind::ShortLived, Kind::Static, Kind::PostStart, Kind::Init];
const AT_ONCE: usize = 5;

/// Each way to look up has a source of its own, so that none learns from another.
struct Readers {
    pid: Reader<PodView>,
    cgroup: Reader<PodView>,
    cgroup_id: Reader<PodView>,
    log: Reader<PodView>,
    sandbox: Reader<PodView>,
    without_bundles: Reader<PodView>,
    /// It knows only what the statuses tell.
    without_files: Reader<PodView>,
}

async fn reader(lab: &Lab, paths: HostPaths) -> Reader<PodView> {
    let builder = PodSource::builder().api(lab.node_client().await, PodFilter::node(NODE));
    let source = builder.build_compact().expect("a source");
    let handle = source.handle();
    tokio::spawn(source.run());
    handle.synced().await.expect("a first list");
    handle.reader().with_host(paths)
}

/// `LOOKUP_CONTAINERS` says how many. Each one's first act is to tell its PID and wait.
#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn each_new_container_is_found_at_the_first_try() {
    let count = std::env::var("LOOKUP_CONTAINERS").map_or(KINDS.len(), |it| it.parse().unwrap());
    let lab = Lab::shared().await;
    let namespace = lab.namespace("lookups").await;
    let usual = async || reader(&lab, HostPaths::default()).await;
    let mut links = HostPaths::default();
    links.bundles.clear();
    let readers = Readers {
        pid: usual().await,
        cgroup: usual().await,
        cgroup_id: usual().await,
        log: usual().await,
        sandbox: usual().await,
        without_bundles: reader(&lab, links).await,
        without_files: reader(&lab, HostPaths::under(lab.path("nowhere"))).await,
    };
    let tries = stream::iter(0..count).map(|number| try_one(&lab, &namespace, &readers, number));
    let had_status: Vec<_> = tries.buffer_unordered(AT_ONCE).collect().await;
    let early = had_status.iter().filter(|had| !**had).count();
    println!("{count} containers found at the first try, {early} of them before any status");
}

/// Returns whether a status had the container's ID by the time that it was found.
async fn try_one(lab: &Lab, namespace: &Namespace, readers: &Readers, number: usize) -> bool {
    let kind = KINDS[number % KINDS.len()];
    let (main, hook) = (Caller::listen().await, Caller::listen().await);
    let name = format!("pod-{number}");
    let pod = manifest(kind, namespace.name(), &name, &main, &hook);
    let file = Manifest(lab.path(&format!("manifests/{}-{name}.json", namespace.name())));
    let name = if kind == Kind::Static {
        let draft = lab.path(&format!("{}-{name}", namespace.name()));
        fs::write(&draft, pod.to_string())
            .and_then(|()| fs::rename(draft, &file.0))
            .expect("a file");
        format!("{name}-{NODE}")
    } else {
        let pod = serde_json::from_value(pod).expect("a valid pod");
        namespace.api::<Pod>().create(&PostParams::default(), &pod).await.expect("a new pod");
        name
    };

    let (pid, call) = main.accept().await;
    let (controller, cgroup, folder) = cgroup_of(pid);
    let id = folder.metadata().expect("the cgroup").ino();
    let by_id =
        controller.map_or(Lookup::CgroupId(id), |controller| Lookup::CgroupV1Id { controller, id });
    let log = entry("/var/log/pods", &format!("{}_{name}_", namespace.name())).join("app/0.log");
    let (by_pid, by_cgroup, by_id, by_log) = tokio::join!(
        first_try(&readers.pid, Lookup::Pid(pid)),
        first_try(&readers.cgroup, Lookup::Cgroup(&cgroup)),
        first_try(&readers.cgroup_id, by_id),
        first_try(&readers.log, Lookup::Log(&log)),
    );
    let id = by_pid.container_id().expect("an ID").to_owned();
    let has_status = async || {
        readers.without_files.lookup(Lookup::Container(&id)).await.expect("an answer").is_some()
    };
    let had_status = has_status().await;
    let mut answers = vec![by_pid, by_cgroup, by_id];
    check_sandbox(&readers.sandbox, &folder, &name).await;

    match kind {
        Kind::PostStart => {
            let (pid, _call) = hook.accept().await;
            let link = entry("/var/log/containers", &format!("{name}_{}_app-", namespace.name()));
            answers.push(first_try(&readers.without_bundles, Lookup::Pid(pid)).await);
            answers.push(first_try(&readers.log, Lookup::Log(&link)).await);
            assert!(!has_status().await, "a status came while the hook ran");
        }
        Kind::Lasting => answers.push(from_a_cgroup_namespace(&readers.pid, pid)),
        _ => {}
    }
    drop(call);

    let has_exited = matches!(kind, Kind::ShortLived | Kind::Init);
    let (pod, true_id) = wait_for("the container's status", async || {
        let pod = namespace.api::<Pod>().get(&name).await.ok()?;
        let mut statuses = podwright_core::status::containers(pod.status.as_ref()?);
        let status = statuses.find(|it| it.name == "app")?.clone();
        let is_due = status.state?.terminated.is_some() || !has_exited;
        Some((pod.clone(), status.container_id.filter(|_| is_due)?))
    })
    .await;
    // To this reader the container is new, and by now it may have left only its link.
    answers.push(first_try(&readers.without_bundles, Lookup::Cgroup(&cgroup)).await);
    let uid = pod.uid().expect("a UID");
    for found in answers.iter().chain([&by_log]) {
        let told = (found.namespace(), found.name(), found.uid(), found.container(), found.image());
        assert_eq!(told, (namespace.name(), &*name, &*uid, Some("app"), Some(BUSYBOX)), "{kind:?}");
    }
    let true_id = Some(podwright_core::status::bare_id(&true_id));
    assert!(answers.iter().all(|found| found.container_id() == true_id), "{answers:?}");
    assert!([None, true_id].contains(&by_log.container_id()), "{by_log:?}");
    if kind != Kind::Static {
        namespace.api::<Pod>().delete(&name, &DeleteParams::default()).await.expect("a deletion");
    }
    had_status
}

async fn first_try(reader: &Reader<PodView>, what: Lookup<'_>) -> Found {
    match reader.lookup(what).await {
        Ok(Some(found)) => found,
        other => panic!("{what:?} gave {other:?}"),
    }
}

/// The sandbox's cgroup is the one other in the pod's.
async fn check_sandbox(reader: &Reader<PodView>, container: &Path, pod: &str) {
    let all = container.parent().and_then(|it| it.read_dir().ok()).expect("the pod's cgroup");
    let other = all.flatten().map(|it| it.path()).find(|it| it.is_dir() && it != container);
    let id = other.as_ref().and_then(|it| it.file_name()?.to_str()).expect("the sandbox's cgroup");
    let found = first_try(reader, Lookup::Container(&id[..12])).await;
    assert_eq!((found.name(), found.sandbox_id(), found.container()), (pod, Some(id), None));
}

/// On a thread that has a cgroup namespace of its own, as a container has.
fn from_a_cgroup_namespace(reader: &Reader<PodView>, pid: u32) -> Found {
    let reader = reader.clone().with_host(HostPaths::default());
    let thread = std::thread::spawn(move || {
        unshare(CloneFlags::CLONE_NEWCGROUP).expect("a cgroup namespace");
        reader.blocking_lookup(Lookup::Pid(pid)).expect("an answer").expect("the pod")
    });
    thread.join().expect("an answer")
}

/// The controller if it is on v1, the path, and the folder.
fn cgroup_of(pid: u32) -> (Option<&'static str>, String, PathBuf) {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).expect("the process");
    let after = |prefix| lines.lines().find_map(|line| Some(line.split_once(prefix)?.1.to_owned()));
    let (controller, path) = match after(":pids:") {
        Some(path) => (Some("pids"), path),
        None => (None, after("0::").expect("a cgroup")),
    };
    let folder = format!("/sys/fs/cgroup/{}{path}", controller.unwrap_or_default());
    (controller, path, folder.into())
}

fn entry(folder: &str, prefix: &str) -> PathBuf {
    let mut entries = fs::read_dir(folder).expect("a folder").flatten();
    let entry = entries.find(|it| it.file_name().to_string_lossy().starts_with(prefix));
    entry.unwrap_or_else(|| panic!("{folder} has no {prefix}*")).path()
}

fn manifest(kind: Kind, namespace: &str, name: &str, main: &Caller, hook: &Caller) -> Value {
    let lasting = "trap exit TERM; sleep 3600 & wait";
    let container =
        |name, run: &str| json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", run]});
    let mut spec = json!({
        "nodeName": NODE, "hostPID": true, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "containers": [container("app", &format!("{}; {lasting}", main.command))],
    });
    match kind {
        Kind::Lasting | Kind::Static => {}
        Kind::ShortLived => spec["containers"][0] = container("app", &main.command),
        Kind::PostStart => {
            let exec = json!({"command": ["sh", "-c", hook.command]});
            spec["containers"][0]["lifecycle"] = json!({"postStart": {"exec": exec}});
        }
        Kind::Init => {
            spec["initContainers"] = json!([container("app", &main.command)]);
            spec["containers"][0] = container("after", "true");
        }
    }
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Where a process tells its PID. It goes on when the connection is closed.
struct Caller {
    listener: TcpListener,
    command: String,
}

impl Caller {
    async fn listen() -> Self {
        let listener = TcpListener::bind((NODE_IP, 0)).await.expect("a port");
        let port = listener.local_addr().expect("an address").port();
        // Kubernetes takes `$$` in a container's command for `$`, but leaves this form alone.
        Self { listener, command: format!("echo ${{$}} | nc {NODE_IP} {port}") }
    }

    async fn accept(&self) -> (u32, BufReader<TcpStream>) {
        let accepted = timeout(DEADLINE, self.listener.accept()).await.expect("a call in time");
        let (mut call, mut line) = (BufReader::new(accepted.expect("a call").0), String::new());
        call.read_line(&mut line).await.expect("a line");
        (line.trim().parse().expect("a PID"), call)
    }
}

/// A static pod's file, which is removed even if the test fails.
struct Manifest(PathBuf);

impl Drop for Manifest {
    fn drop(&mut self) {
        let _absent = fs::remove_file(&self.0);
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_log_shipper_enriches_a_containers_first_line() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("shipper").await;
    let mut out = tempfile::NamedTempFile::new().unwrap();
    let shipper = log_shipper::run(lab.client(), NODE, "/".as_ref(), out.reopen().unwrap());
    let mut lines_of = async |container: &str, count| {
        wait_for("the container's lines", async || {
            let mut text = String::new();
            out.rewind().and_then(|()| out.read_to_string(&mut text)).unwrap();
            let ours = text.lines().filter(|line| line.contains(namespace.name()));
            let lines = ours.map(|line| serde_json::from_str::<Value>(line).unwrap());
            let file = format!("/{container}/");
            let lines = lines.filter(|line| line["file"].as_str().unwrap().contains(&file));
            Some(lines.collect::<Vec<_>>()).filter(|lines| lines.len() >= count)
        })
        .await
    };
    let story = async {
        // While the hook waits, the kubelet sends no status. The long line is written in two pieces.
        let hook = Caller::listen().await;
        let say = "echo first; printf '%020000d\\n' 7 >&2; trap exit TERM; sleep 3600 & wait";
        let spec = json!({
            "nodeName": NODE, "hostPID": true, "terminationGracePeriodSeconds": 1,
            "initContainers": [{"name": "brief", "image": BUSYBOX, "command": ["echo", "only"]}],
            "containers": [{
                "name": "app", "image": BUSYBOX, "command": ["sh", "-c", say],
                "lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", hook.command]}}},
            }],
        });
        namespace.apply(&deployment(1, spec).to_string()).await;
        let _call = hook.accept().await;
        let mut lines = [lines_of("brief", 1).await, lines_of("app", 2).await].concat();
        lines.sort_by_key(|line| line["log"].as_str().unwrap().len());
        let expected = [("brief", "only"), ("app", "first"), ("app", &format!("{:020000}", 7))];
        assert_eq!(lines.len(), expected.len());
        for (line, (container, text)) in lines.iter().zip(expected) {
            let pod = &line["kubernetes"];
            assert_eq!(
                [&line["log"], &pod["container"], &pod["image"]],
                [text, container, BUSYBOX]
            );
            assert_eq!([&pod["owner"]["kind"], &pod["labels"]["app"]], ["Deployment", "web"]);
            assert_eq!(pod["namespaceLabels"]["kubernetes.io/metadata.name"], namespace.name());
            assert_eq!(pod["nodeLabels"]["kubernetes.io/hostname"], NODE);
        }
    };
    tokio::select! {
        ended = shipper => panic!("the shipper ended: {ended:?}"),
        () = story => {}
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_log_shipper_ships_each_line_of_a_rotated_file_once() {
    let (lab, root) = (Lab::shared().await, tempfile::tempdir().unwrap());
    let (folder, out) = (root.path().join("var/log/pods/a_b_c/app"), root.path().join("out"));
    fs::create_dir_all(&folder).unwrap();
    let shipper = log_shipper::run(lab.client(), NODE, root.path(), File::create(&out).unwrap());
    let shipped = async |expected: &[&str]| {
        let lines = wait_for("the lines", async || {
            let lines = fs::read_to_string(&out).unwrap();
            let text = |line| serde_json::from_str::<Value>(line).unwrap()["log"].take();
            Some(lines.lines().map(text).collect::<Vec<_>>())
                .filter(|it| it.len() >= expected.len())
        });
        assert_eq!(lines.await, expected);
    };
    let story = async {
        let (current, rotated) = (folder.join("0.log"), folder.join("0.log.20270102-150405"));
        let mut old = File::create(&current).unwrap();
        write!(old, "t stdout F one\nt stdout P tw\nt std").unwrap();
        shipped(&["one"]).await;
        fs::rename(&current, &rotated).unwrap();
        writeln!(old, "out F o").unwrap();
        shipped(&["one", "two"]).await;
        fs::copy(&rotated, rotated.with_added_extension("gz")).unwrap();
        fs::write(&current, "t stdout F three\n").unwrap();
        shipped(&["one", "two", "three"]).await;
    };
    tokio::select! {
        ended = shipper => panic!("the shipper ended: {ended:?}"),
        () = story => {}
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_that_stops_matching_a_field_selector_is_filtered_out() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("fields").await;
    // No such node exists, so only the test changes the pod.
    let filter = PodFilter::node(namespace.name()).fields("status.phase!=Succeeded");
    let source = PodSource::builder().api(lab.client(), filter).build().unwrap();
    let mut updates = source.subscribe();
    tokio::spawn(source.run());
    let mut next = async || {
        let update = timeout(DEADLINE, updates.recv()).await.unwrap().unwrap();
        (update.op, update.pods.iter().map(|pod| pod.removal).collect::<Vec<_>>())
    };
    assert_eq!(next().await, (Op::Add, vec![]));
    let on_node = json!({"spec": {"nodeName": namespace.name()}}).to_string();
    namespace.kubectl(&["run", "job", "--image", BUSYBOX, "--overrides", &on_node]).await;
    assert_eq!(next().await, (Op::Add, vec![None]));
    let done = r#"{"status": {"phase": "Succeeded"}}"#;
    namespace.kubectl(&["patch", "pod", "job", "--subresource=status", "-p", done]).await;
    assert_eq!(next().await, (Op::Remove, vec![Some(Removal::Filtered)]));
}
